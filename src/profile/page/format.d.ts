// What the terminal's summary shares with the page, so that both round alike.

export function withUnit(value: number | undefined, units: readonly string[], step?: number): string;
