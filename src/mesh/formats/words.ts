// Walks through the lines and words of a text mesh, making no strings for the common cases.

import { InputError, quote } from '../../io/errors.js';
import { EXACT_DIGITS, POWERS } from '../../io/numerals.js';

const [LF, CR, SPACE, HASH, PLUS, MINUS, POINT, SLASH, ZERO, BACKSLASH] = Buffer.from('\n\r #+-./0\\');
const LOWER_CASE = 0x20;
const LONGEST_WORD = 512;
const DECIMAL = /^[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/i;

export class Words {
  line = 1;
  readonly #name: string;
  readonly #bytes: Buffer;
  #start = 0;
  #at = 0;

  constructor(name: string, bytes: Buffer) {
    this.#name = name;
    this.#bytes = bytes;
  }

  /** The first byte that has not been read. */
  get offset(): number {
    return this.#at;
  }

  get done(): boolean {
    return this.#at >= this.#bytes.length;
  }

  readonly fail = (problem: string, line = this.line): InputError =>
    new InputError(`${this.#name}, line ${line}: ${problem}.`);

  /** The length of a byte-order mark, which turns up mid-file where files were joined, or of a no-break space. */
  #wideSpace(at: number): number {
    const bytes = this.#bytes;
    if (bytes[at] === 0xc2) return bytes[at + 1] === 0xa0 ? 2 : 0;
    return bytes[at] === 0xef && bytes[at + 1] === 0xbb && bytes[at + 2] === 0xbf ? 3 : 0;
  }

  /** Whether a backslash here joins the next line to this one. */
  #continues(at: number): boolean {
    const bytes = this.#bytes;
    if (bytes[at++] !== BACKSLASH) return false;
    while (bytes[at] <= SPACE && bytes[at] !== LF && bytes[at] !== CR) at++;
    return bytes[at] === LF || bytes[at] === CR;
  }

  /** Drops the rest of this line. */
  nextLine(): void {
    const bytes = this.#bytes;
    let at = this.#at;
    while (at < bytes.length && bytes[at] !== LF && bytes[at] !== CR) at++;
    // CRLF that is converted to CRLF again has two returns.
    if (bytes[at] === CR) at += bytes[at + 1] === LF ? 1 : bytes[at + 1] === CR && bytes[at + 2] === LF ? 2 : 0;
    if (at < bytes.length) this.line++;
    this.#at = Math.min(at + 1, bytes.length);
  }

  /** Moves to this line's next word, if there is one before any comment. */
  next(): boolean {
    const bytes = this.#bytes;
    let at = this.#at;
    for (;;) {
      const byte = bytes[at];
      if (at >= bytes.length || byte === LF || byte === CR || byte === HASH) {
        this.#at = at;
        return false;
      }
      if (byte <= SPACE) at++;
      else if (byte < BACKSLASH) break;
      else if (this.#wideSpace(at) > 0) at += this.#wideSpace(at);
      else if (this.#continues(at)) {
        this.#at = at;
        this.nextLine();
        at = this.#at;
      } else break;
    }
    this.#start = at;
    for (; at < bytes.length; at++) {
      const byte = bytes[at];
      if (byte <= SPACE || byte === HASH) break;
      if (byte >= BACKSLASH && (this.#wideSpace(at) > 0 || this.#continues(at))) break;
    }
    this.#at = at;
    return true;
  }

  /** Moves to the next word on any line. */
  nextAnywhere(): boolean {
    while (!this.next()) {
      if (this.done) return false;
      this.nextLine();
    }
    return true;
  }

  /** Whether the word is these lower-case letters, in either case. */
  is(keyword: string): boolean {
    if (this.#at - this.#start !== keyword.length) return false;
    for (let i = 0; i < keyword.length; i++)
      if ((this.#bytes[this.#start + i] | LOWER_CASE) !== keyword.charCodeAt(i)) return false;
    return true;
  }

  text(): string {
    return this.#bytes.toString('utf8', this.#start, Math.min(this.#at, this.#start + LONGEST_WORD));
  }

  /** Moves to this line's next word, which must be there. */
  need(what: string): void {
    if (this.next()) return;
    throw this.fail(this.done ? `the file is cut short: ${what} is missing. Copy it again` : `${what} is missing`);
  }

  /** The word's value; with `slashes`, that of its part before any slash. */
  number(slashes = false): number {
    const bytes = this.#bytes;
    const sign = bytes[this.#start];
    let at = sign === MINUS || sign === PLUS ? this.#start + 1 : this.#start;
    let whole = 0;
    let digits = 0;
    let point = -1;
    for (; at < this.#at; at++) {
      const digit = bytes[at] - ZERO;
      if (digit >= 0 && digit <= 9) {
        whole = 10 * whole + digit;
        digits++;
      } else if (bytes[at] === POINT && point < 0) point = digits;
      else break;
    }
    if (digits > 0 && digits <= EXACT_DIGITS && (at === this.#at || (slashes && bytes[at] === SLASH))) {
      const value = point < 0 ? whole : whole / POWERS[digits - point];
      return sign === MINUS ? -value : value;
    }
    return this.#unusualNumber();
  }

  #unusualNumber(): number {
    const text = this.text();
    // Exporters that follow their locale write a decimal comma, and Fortran writes D for an exponent.
    const plain = DECIMAL.test(text)
      ? text
      : text
          .replace(/,(?=\d)/, '.')
          .replace(/d/i, 'e')
          .replaceAll('\u2212', '-');
    if (text.length < LONGEST_WORD && DECIMAL.test(plain)) return Number(plain);
    if (/^[+-]?nan/i.test(text)) return Number.NaN;
    if (/^[+-]?inf/i.test(text)) return text[0] === '-' ? Number.NEGATIVE_INFINITY : Number.POSITIVE_INFINITY;
    throw this.fail(`${quote(text)} is not a number${this.done ? ', and the file may be cut short' : ''}`);
  }

  /** This line's next word, as a number. */
  nextNumber(what: string): number {
    this.need(what);
    // Old Windows runtimes print 1.#INF and 1.#QNAN, which are not a number and a comment.
    if (this.#bytes[this.#at] !== HASH || this.#bytes[this.#at - 1] !== POINT) return this.number();
    while (this.#bytes[this.#at] > SPACE) this.#at++;
    return Number.NaN;
  }
}
