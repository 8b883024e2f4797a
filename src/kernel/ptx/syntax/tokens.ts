// Reads PTX text a token at a time.

import { UnsupportedPtx } from '../types.js';

/** After space and comments: a string, a decimal float, a directive, a word with its suffixes, or one character. */
const TOKEN =
  /(?:\s+|\/\/.*|\/\*[\s\S]*?\*\/)*("(?:[^"\\]|\\.)*"|\d+\.\d*(?:[eE][+-]?\d+)?|\.\w+(?:::\w+)*|[%$\w](?:[\w$.]|::)*|[\s\S]|$)/y;
const BRACE = /[{}]|\/\/.*|\/\*[\s\S]*?\*\/|"(?:[^"\\\n]|\\.)*"/g;

export class Tokens {
  /** The next token, which is empty at the end, and where it starts. */
  next = '';
  start = 0;
  readonly #text: string;
  #counted = 0;
  #line: number;

  /** `line` is the number of the line that has the character at `start`. */
  constructor(text: string, start = 0, line = 1) {
    this.#text = text;
    this.#counted = start;
    this.#line = line;
    this.#readAt(start);
  }

  get line(): number {
    for (; this.#counted < this.start; this.#counted++) if (this.#text.charCodeAt(this.#counted) === 10) this.#line++;
    return this.#line;
  }

  take(): string {
    const token = this.next;
    if (token === '') throw this.error('more');
    this.#readAt(this.start + token.length);
    return token;
  }

  accept(token: string): boolean {
    if (this.next !== token) return false;
    this.take();
    return true;
  }

  expect(token: string): void {
    if (!this.accept(token)) throw this.error(`"${token}"`);
  }

  /** A whole number, with its sign. */
  integer(): bigint {
    if (this.accept('-')) return -this.integer();
    const digits = /^(?:0[xX][\da-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)(?=U?$)/.exec(this.next)?.[0];
    if (digits === undefined) throw this.error('a number');
    this.take();
    return BigInt(/^0\d/.test(digits) ? `0o${digits}` : digits);
  }

  count(): number {
    return Number(this.integer());
  }

  /** Items with commas between them, up to and including `close`. */
  list<T>(close: string, item: () => T): T[] {
    const items: T[] = [];
    while (!this.accept(close)) {
      if (items.length > 0) this.expect(',');
      items.push(item());
    }
    return items;
  }

  skipPast(token: string): void {
    while (this.take() !== token);
  }

  /** From an opening brace to after its closing one, much faster than by tokens. */
  skipBraces(): void {
    BRACE.lastIndex = this.start;
    for (let depth = 0, match = BRACE.exec(this.#text); match; match = BRACE.exec(this.#text)) {
      if (match[0] === '{') depth++;
      if (match[0] !== '}' || --depth > 0) continue;
      this.#readAt(BRACE.lastIndex);
      return;
    }
    throw this.error('a closing brace for this one');
  }

  /** The text from `start` up to the next token. */
  since(start: number): string {
    return this.#text.slice(start, this.start);
  }

  error(wanted: string): UnsupportedPtx {
    const found = this.next === '' ? 'its end' : JSON.stringify(this.next.slice(0, 40));
    return new UnsupportedPtx(
      this.next,
      `Line ${this.line} of the PTX cannot be read: expected ${wanted}, at ${found}.`,
    );
  }

  #readAt(position: number): void {
    TOKEN.lastIndex = position;
    this.next = (TOKEN.exec(this.#text) as RegExpExecArray)[1];
    this.start = TOKEN.lastIndex - this.next.length;
  }
}
