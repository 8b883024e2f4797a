// Collects the rules of a grammar over bytes, and prints them in XGrammar's EBNF.

/** A rule's number, or a terminal as EBNF. */
export type Element = number | string;
/** The alternatives of a rule, each a sequence. A rule with none matches nothing. */
export type Body = readonly (readonly Element[])[];
/** The first and last of a run of bytes or code points. */
export type Range = readonly [first: number, last: number];

const MAX_RULES = 50_000;

/** For text without control characters, JSON's quoting is also EBNF's. */
export const literal = (text: string): string => JSON.stringify(text);

/** One byte from the ranges. This version of XGrammar reads a class as bytes, not as code points. */
export function byteIn(...ranges: Range[]): string {
  const hex = (byte: number): string => `\\x${byte.toString(16).padStart(2, '0')}`;
  // A class of just one member would be read as a code point, so that member is written twice.
  const members = ranges.length === 1 && ranges[0][0] === ranges[0][1] ? [...ranges, ...ranges] : ranges;
  return `[${members.map(([first, last]) => `${hex(first)}-${hex(last)}`).join('')}]`;
}

const rulesIn = (sequence: readonly Element[]): number[] => sequence.filter((element) => typeof element === 'number');

export class Rules {
  readonly #numbers = new Map<string, number>();
  readonly #definitions: (() => Body)[] = [];

  /** The rule named `key`. It is defined once, and only in `print`, so rules may refer to each other in cycles. */
  rule(key: string, define: () => Body): number {
    let number = this.#numbers.get(key);
    if (number !== undefined) return number;
    number = this.#definitions.push(define) - 1;
    if (number >= MAX_RULES) {
      throw new RangeError(
        `The schema needs more than ${MAX_RULES} grammar rules. Simplify its patterns and unions, or lower its counts.`,
      );
    }
    this.#numbers.set(key, number);
    return number;
  }

  /**
   * Alternatives that can never be completed are left out, so any text that the grammar lets start can also end. The result
   * is undefined if that leaves nothing.
   */
  print(root: number): string | undefined {
    const bodies: Body[] = [];
    for (const define of this.#definitions) bodies.push(define());
    const productive = productiveRules(bodies);
    if (!productive.has(root)) return undefined;
    const lines = [`root ::= r${root}`];
    const reached = new Set([root]);
    for (const rule of reached) {
      const body = bodies[rule].filter((sequence) => rulesIn(sequence).every((used) => productive.has(used)));
      for (const used of body.flatMap(rulesIn)) reached.add(used);
      const texts = body.map((sequence) => sequence.map((it) => (typeof it === 'number' ? `r${it}` : it)).join(' '));
      lines.push(`r${rule} ::= ${texts.map((text) => text || '""').join(' | ')}`);
    }
    return lines.join('\n');
  }
}

/** The rules that match at least one text. */
function productiveRules(bodies: readonly Body[]): Set<number> {
  const productive = new Set<number>();
  const users = bodies.map((): { rule: number; unproven: number }[] => []);
  for (const [rule, body] of bodies.entries()) {
    for (const used of body.map(rulesIn)) {
      const alternative = { rule, unproven: used.length };
      if (used.length === 0) productive.add(rule);
      for (const other of used) users[other].push(alternative);
    }
  }
  for (const rule of productive) for (const user of users[rule]) if (--user.unproven === 0) productive.add(user.rule);
  return productive;
}
