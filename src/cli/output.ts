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
