// How commands print numbers and JSON.

import { printable } from '../io/errors.js';

export function percent(share: number): string {
  return `${(100 * share).toFixed(1)}%`;
}

export function grouped(count: number): string {
  return Math.round(count).toLocaleString('en-US');
}

/** JSON escapes only ASCII's control characters, and a terminal obeys others too. */
export function printJson(value: object): void {
  console.log(JSON.stringify(value, undefined, 2).split('\n').map(printable).join('\n'));
}

/** A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. A number is left alone. */
export function csvCell(text: string): string {
  const shown = printable(text);
  const safe =
    /^\s*[=+\-@＝＋－＠]/.test(shown) && !/^[+-]?\d+(?:\.\d+)?(?:e[+-]?\d+)?$/.test(shown) ? `'${shown}` : shown;
  // Where semicolons are the delimiter, one would start a new cell, with a formula of its own.
  const whole = safe.replace(/;(?=[\s"]*[=+\-@])/g, ";'");
  return /[",;\t]/.test(whole) ? `"${whole.replaceAll('"', '""')}"` : whole;
}
