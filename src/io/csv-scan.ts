// Reads a line of plain numbers where it lies in the text. Making a string of each cell would take most of the time.

import type { Layout } from './csv-layout.js';
import { EXACT_DIGITS, type Mark, POWERS } from './numerals.js';

const [MINUS, ZERO, QUOTE] = [...'-0"'].map((character) => character.charCodeAt(0));
const LABEL = -1;
const IGNORED = -2;

export class LineScanner {
  readonly #delimiter: number;
  /** For each column, its place among the features, or what else it is. */
  readonly #roles: Int32Array;

  constructor({ delimiter, features, label }: Layout, width: number) {
    this.#delimiter = delimiter.charCodeAt(0);
    this.#roles = new Int32Array(width).fill(IGNORED);
    for (const [place, { index }] of features.entries()) this.#roles[index] = place;
    if (label) this.#roles[label.index] = LABEL;
  }

  /** Puts the features in `into` from `first` on, and gives the label's cell. Undefined if the line is at all unusual. */
  scan(
    text: string,
    start: number,
    end: number,
    mark: Mark | undefined,
    into: Float64Array,
    first: number,
  ): string | undefined {
    const roles = this.#roles;
    const delimiter = this.#delimiter;
    const point = mark?.charCodeAt(0) ?? -1;
    let label = '';
    let at = start;
    for (let column = 0; column < roles.length; column++, at++) {
      if (at > end) return undefined;
      const role = roles[column];
      if (role < 0) {
        const quoted = text.charCodeAt(at) === QUOTE;
        const from = quoted ? ++at : at;
        while (at < end && text.charCodeAt(at) !== (quoted ? QUOTE : delimiter)) at++;
        if (role === LABEL) label = text.slice(from, at);
        if (quoted && ++at !== end && (at > end || text.charCodeAt(at) !== delimiter)) return undefined;
        continue;
      }
      const negative = text.charCodeAt(at) === MINUS;
      if (negative) at++;
      let whole = 0;
      let digits = 0;
      let digitsBeforeMark = -1;
      for (; at < end; at++) {
        const code = text.charCodeAt(at);
        if (code === delimiter) break;
        if (code >= ZERO && code <= ZERO + 9) {
          whole = whole * 10 + (code - ZERO);
          digits++;
        } else if (code === point && digitsBeforeMark < 0) digitsBeforeMark = digits;
        else return undefined;
      }
      if (digits === 0 || digits > EXACT_DIGITS) return undefined;
      const value = digitsBeforeMark < 0 ? whole : whole / POWERS[digits - digitsBeforeMark];
      into[first + role] = negative ? -value : value;
    }
    return at > end ? label : undefined;
  }
}
