// Indented lines of printed code.

export class Lines {
  readonly #lines: string[] = [];
  #depth: number;

  constructor(depth = 0) {
    this.#depth = depth;
  }

  add(line: string): void {
    this.#lines.push('  '.repeat(this.#depth) + line);
  }

  /** Puts what `body` adds between braces, after `head`. */
  nest(head: string, body: () => void, tail = ''): void {
    this.add(head ? `${head} {` : '{');
    this.#depth++;
    body();
    this.#depth--;
    this.add(`}${tail}`);
  }

  toString(): string {
    return this.#lines.join('\n');
  }
}
