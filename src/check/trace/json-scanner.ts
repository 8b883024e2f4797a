// Finds where JSON values end without building them, and says where the syntax is wrong.

import { quoted } from '../report/quoting.js';
import { TraceError } from './trace.js';

const code = (character: string): number => character.charCodeAt(0);
export const OPEN_OBJECT = code('{');
export const CLOSE_OBJECT = code('}');
export const OPEN_LIST = code('[');
export const CLOSE_LIST = code(']');
const QUOTE = code('"');
const BACKSLASH = code('\\');
const COMMA = code(',');
const COLON = code(':');
const SPACE = code(' ');
const TAB = code('\t');
const NEWLINE = code('\n');
const RETURN = code('\r');
const ZERO = code('0');
const NINE = code('9');
const MINUS = code('-');
const PLUS = code('+');
const POINT = code('.');
const EXPONENT = code('e');
const LOWER_CASE = 0x20;
const END = -1;

/** Far beyond any trace, and shallow enough for the call stack. */
const DEEPEST = 200;

export class JsonScanner {
  position = 0;
  readonly #bytes: Buffer;

  constructor(utf8: Buffer) {
    this.#bytes = utf8;
  }

  /** Skips white space, and returns the next byte. */
  peek(): number {
    for (; ; this.position++) {
      const byte = this.#byte();
      if (byte !== SPACE && byte !== NEWLINE && byte !== RETURN && byte !== TAB) return byte;
    }
  }

  /** Steps into an object or a list, and returns whether it has an item. */
  enter(close: number): boolean {
    this.position++;
    if (this.peek() !== close) return true;
    this.position++;
    return false;
  }

  /** After an item, returns whether another follows. */
  next(close: number): boolean {
    const byte = this.peek();
    if (byte !== COMMA && byte !== close) throw this.unexpected(`"," or "${String.fromCharCode(close)}"`);
    this.position++;
    return byte === COMMA;
  }

  /** Skips a field's name and its colon, and returns where the name ends. */
  skipName(): number {
    if (this.peek() !== QUOTE) throw this.unexpected("a field's name in double quotes");
    this.#skipString();
    const end = this.position;
    if (this.peek() !== COLON) throw this.unexpected('":"');
    this.position++;
    return end;
  }

  skipValue(depth = 0): void {
    const byte = this.peek();
    if (byte === QUOTE) this.#skipString();
    else if (byte === OPEN_OBJECT || byte === OPEN_LIST) {
      if (depth === DEEPEST) throw this.unexpected(`at most ${DEEPEST} levels of nesting`);
      const close = byte === OPEN_OBJECT ? CLOSE_OBJECT : CLOSE_LIST;
      for (let more = this.enter(close); more; more = this.next(close)) {
        if (byte === OPEN_OBJECT) this.skipName();
        this.skipValue(depth + 1);
      }
    } else if (byte === MINUS || (byte >= ZERO && byte <= NINE)) this.#skipNumber();
    else this.#skipPattern(/^(true|false|null)/, 'a value');
  }

  expectEnd(): void {
    if (this.peek() !== END) throw this.unexpected('the end of the file, since a trace is one object');
  }

  unexpected(wanted: string): TraceError {
    const bytes = this.#bytes;
    const { position } = this;
    let line = 1;
    let column = 1;
    for (let index = 0; index < position; index++) {
      if (bytes[index] === NEWLINE || (bytes[index] === RETURN && bytes[index + 1] !== NEWLINE)) {
        line++;
        column = 1;
      } else if (bytes[index] >> 6 !== 0b10) column++;
    }
    const text = bytes.toString('utf8', position, position + 20).replace(/(?<=.)[\r\n].*/s, '');
    const found = text === '' ? 'the file ends. It may have been cut short' : `found ${quoted(text)}`;
    return new TraceError(`the JSON goes wrong at line ${line}, column ${column}: expected ${wanted}, but ${found}.`);
  }

  #byte(): number {
    return this.position < this.#bytes.length ? this.#bytes[this.position] : END;
  }

  #skipString(): void {
    const bytes = this.#bytes;
    for (let index = this.position + 1; ; index = this.position) {
      while (index < bytes.length && bytes[index] !== QUOTE && bytes[index] !== BACKSLASH && bytes[index] >= SPACE) {
        index++;
      }
      this.position = index;
      if (this.#byte() === QUOTE) break;
      if (this.#byte() !== BACKSLASH) throw this.unexpected("the string's closing quote");
      this.#skipPattern(/^\\(["\\/bfnrt]|u[\da-fA-F]{4})/, 'an escape such as \\n, or \\\\ for a backslash');
    }
    this.position++;
  }

  #skipNumber(): void {
    if (this.#byte() === MINUS) this.position++;
    if (this.#byte() === ZERO) this.position++;
    else this.#skipDigits();
    if (this.#byte() === POINT) {
      this.position++;
      this.#skipDigits();
    }
    if ((this.#byte() | LOWER_CASE) !== EXPONENT) return;
    this.position++;
    if (this.#byte() === PLUS || this.#byte() === MINUS) this.position++;
    this.#skipDigits();
  }

  #skipDigits(): void {
    const start = this.position;
    while (this.#byte() >= ZERO && this.#byte() <= NINE) this.position++;
    if (this.position === start) throw this.unexpected('a digit');
  }

  /** For the rarer tokens, none of which is longer than six bytes. */
  #skipPattern(pattern: RegExp, wanted: string): void {
    const match = pattern.exec(this.#bytes.toString('latin1', this.position, this.position + 6));
    if (match === null) throw this.unexpected(wanted);
    this.position += match[0].length;
  }
}
