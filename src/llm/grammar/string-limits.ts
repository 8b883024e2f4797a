// Enforces the lengths of long strings by counting characters. In a grammar, each position would cost a pass over the whole vocabulary.
// Instead the rule of such a string allows a marker, a token that no model has, so a mask shows which limit holds.

import { byteIn } from './rules.js';

/** The number of markers, which is the number of different limits that can be counted. */
export const MARKERS = 128;

/** A marker starts with a byte that UTF-8 never has. */
export const MARKER_BYTE = 0xff;
export const markerBytes = (marker: number): Uint8Array => Uint8Array.of(MARKER_BYTE, 0x80 + marker);

/** While its marker is offered, a string has at most `most` characters. Once it has `due`, the matcher is given the marker. */
export interface Limit {
  readonly due: number;
  readonly most: number;
}

/** Gives out the markers of one grammar. */
export class Markers {
  readonly limits: Limit[] = [];
  readonly #leastMarked: number;

  constructor(leastMarked: number) {
    this.#leastMarked = leastMarked;
  }

  /** Undefined if the limit is too low for a marker, or none is left. */
  terminal(due: number, most: number): string | undefined {
    if (most < this.#leastMarked) return undefined;
    let marker = this.limits.findIndex((limit) => limit.due === due && limit.most === most);
    if (marker < 0 && this.limits.length === MARKERS) return undefined;
    if (marker < 0) marker = this.limits.push({ due, most }) - 1;
    return Array.from(markerBytes(marker), (byte) => byteIn([byte, byte])).join(' ');
  }
}

const [QUOTE, BACKSLASH, LETTER_U] = Buffer.from('"\\u');

/** A token can open a string whose limit is not known yet, so only limits that no such token can pass may use markers. */
export function leastMarkedLimit(tokens: readonly string[]): number {
  return tokens.reduce(
    (most, bytes) => (bytes.includes('"') ? Math.max(most, bytes.length - bytes.indexOf('"')) : most),
    1,
  );
}

/** Follows valid JSON a byte at a time, and counts the characters of the string that is open. */
class Position {
  /** The characters that have been started, or -1 outside a string. */
  count = -1;
  /** The bytes that the last character still needs. */
  pending = 0;
  /** The start of the escape that is being read. */
  escape = '';

  read(byte: number): void {
    if (this.pending > 0) {
      this.pending--;
      if (this.escape === '') return;
      this.escape += String.fromCharCode(byte);
      if (this.escape.length === 2 && byte === LETTER_U) this.pending = 4;
      else if (/^\\ud[89ab]$/i.test(this.escape)) this.pending += 6;
    } else if (byte === QUOTE) this.count = this.count < 0 ? 0 : -1;
    else if (this.count >= 0) {
      this.count++;
      this.escape = byte === BACKSLASH ? '\\' : '';
      this.pending = byte === BACKSLASH ? 1 : byte < 0xc0 ? 0 : byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
    }
  }
}

export class StringLimits {
  readonly #tokens: readonly string[];
  readonly #longest: number;
  readonly #limits: readonly Limit[];
  readonly #position = new Position();

  /** Each token is a string with a character for each byte, of which none has more than `longest`. */
  constructor(tokens: readonly string[], longest: number, limits: readonly Limit[]) {
    this.#tokens = tokens;
    this.#longest = longest;
    this.#limits = limits;
  }

  accept(token: number): void {
    for (const byte of this.#tokens[token]) this.#position.read(byte.charCodeAt(0));
  }

  /** The marker that the matcher must be given now, or -1. */
  due(isOffered: (marker: number) => boolean): number {
    return this.#limits.findIndex(({ due }, marker) => this.#position.count >= due && isOffered(marker));
  }

  /** Clears the tokens that would make the open string too long. `isOffered` tells whether the grammar allows a marker here. */
  restrict(mask: Uint32Array, isOffered: (marker: number) => boolean): void {
    const { count, pending } = this.#position;
    // Inside a character no marker is offered, so any limit may hold. A token that only ends the character is always kept.
    const holding = this.#limits.filter((_, marker) => pending > 0 || isOffered(marker));
    const limit = Math.max(count, Math.min(...holding.map(({ most }) => most)));
    if (count < 0 || count + this.#longest <= limit) return;
    const trial = new Position();
    for (let token = 0; token < this.#tokens.length; token++) {
      const bytes = this.#tokens[token];
      if (count + bytes.length <= limit) continue;
      [trial.count, trial.pending, trial.escape] = [count, pending, this.#position.escape];
      for (let at = 0; at < bytes.length && trial.count >= 0 && trial.count <= limit; at++)
        trial.read(bytes.charCodeAt(at));
      if (trial.count > limit) mask[token >> 5] &= ~(1 << token);
    }
  }
}
