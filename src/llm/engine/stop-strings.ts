// Finds stop strings in text that arrives in pieces, and holds back what might be the start of one.

export class StopStrings {
  readonly #stops: readonly string[];
  #held = '';
  found = false;

  constructor(stops: readonly string[]) {
    this.#stops = stops;
  }

  /** The text that is now certain to come before any stop string. With `isLast`, nothing is held back. */
  push(piece: string, isLast: boolean): string {
    const text = this.#held + piece;
    const starts = this.#stops.map((stop) => text.indexOf(stop)).filter((start) => start >= 0);
    this.found = starts.length > 0;
    if (this.found) return text.slice(0, Math.min(...starts));
    let end = isLast ? text.length : 0;
    while (end < text.length && !this.#stops.some((stop) => stop.startsWith(text.slice(end)))) end++;
    this.#held = text.slice(end);
    return text.slice(0, end);
  }
}
