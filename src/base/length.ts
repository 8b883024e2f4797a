// The length of an axis, with arithmetic. In a trace that serves a range of lengths, it is a polynomial in the range's variables.

import { OPAQUE } from './branches.js';
import { describe } from './errors.js';

/** The length that each variable of a range has in one call. */
export type Values = readonly number[];

/** What a length needs from the range whose variables it is made of. */
export interface LengthOwner {
  /** Those of the call that is being traced, or that was traced last. */
  readonly values: Values;
  readonly tracing: boolean;
  /** The trace serves only calls that pass this test. */
  assume(test: (values: Values) => boolean): void;
  /** Abandons the trace, since it needs these lengths as numbers. */
  pin(lengths: readonly Length[]): never;
  /** A scalar tensor that has this length's value in each call. */
  scalarOf(length: Length): unknown;
}

type Interval = readonly [least: number, most: number];

/** A variable, or a quotient that does not simplify. */
interface Atom {
  readonly key: string;
  readonly bounds: Interval;
  readonly variables: readonly number[];
  at(values: Values): number;
}

interface Term {
  readonly factor: number;
  readonly atoms: readonly Atom[];
}

/** A whole number, or the length of an axis. */
export type Count = number | Length;

/** A shape in which any length may be symbolic. */
export type Lengths = readonly Count[];

const NO_TERMS: readonly Term[] = [];
const MOST_QUOTIENT_TERMS = 64;

const keyOf = ({ atoms }: Term): string => atoms.map(({ key }) => key).join('*');

function boundsOf({ factor, atoms }: Term): Interval {
  return atoms.reduce<Interval>(
    (own, { bounds }) => {
      const corners = own.flatMap((one) => bounds.map((other) => one * other));
      return [Math.min(...corners), Math.max(...corners)];
    },
    [factor, factor],
  );
}

export class Length {
  readonly #constant: number;
  /** Sorted by key, and none with a factor of zero, so that equal polynomials have equal keys. */
  readonly #terms: readonly Term[];
  readonly #owner: LengthOwner | undefined;

  private constructor(constant: number, terms: readonly Term[] = NO_TERMS, owner?: LengthOwner) {
    this.#constant = constant + 0;
    this.#terms = terms;
    this.#owner = terms.length > 0 ? owner : undefined;
  }

  /** @internal */
  static of(count: Count): Length {
    if (count instanceof Length) return count.#owner?.tracing === false ? new Length(count.#now) : count;
    if (Number.isSafeInteger(count)) return new Length(count);
    throw new RangeError(`Arithmetic on a length takes a whole number or another length, not ${describe(count)}.`);
  }

  /** @internal */
  static variable(owner: LengthOwner, index: number, bounds: Interval): Length {
    const atom: Atom = { key: `v${index}`, bounds, variables: [index], at: (values) => values[index] };
    return new Length(0, [{ factor: 1, atoms: [atom] }], owner);
  }

  static #sum(terms: readonly Term[], owner: LengthOwner | undefined): Length {
    const byKey = new Map<string, Term>();
    for (const term of terms) {
      const key = keyOf(term);
      byKey.set(key, { atoms: term.atoms, factor: term.factor + (byKey.get(key)?.factor ?? 0) });
    }
    const kept = [...byKey.keys()].sort().map((key) => byKey.get(key) as Term);
    return new Length(
      byKey.get('')?.factor ?? 0,
      kept.filter(({ factor, atoms }) => factor !== 0 && atoms.length > 0),
      owner,
    );
  }

  add(other: Count): Length {
    const [a, b] = [Length.of(this), Length.of(other)];
    if (!a.varies && !b.varies) return new Length(a.#constant + b.#constant);
    return Length.#sum([...a.#allTerms, ...b.#allTerms], a.#owner ?? b.#owner);
  }

  sub(other: Count): Length {
    return this.add(Length.of(other).mul(-1));
  }

  mul(other: Count): Length {
    const [a, b] = [Length.of(this), Length.of(other)];
    if (!a.varies && !b.varies) return new Length(a.#constant * b.#constant);
    const products = a.#allTerms.flatMap((one) =>
      b.#allTerms.map(({ factor, atoms }) => ({
        factor: one.factor * factor,
        atoms: [...one.atoms, ...atoms].sort((x, y) => (x.key < y.key ? -1 : 1)),
      })),
    );
    return Length.#sum(products, a.#owner ?? b.#owner);
  }

  /** Divides by a positive count, and rounds down. */
  div(other: Count): Length {
    const [a, b] = [Length.of(this), Length.of(other)];
    if (!b.atLeast(1)) throw new RangeError(`A length is divided by 1 or more, not by ${b.#now}.`);
    if (!a.varies && !b.varies) return new Length(Math.floor(a.#constant / b.#constant));
    const exact = a.#exactQuotient(b);
    if (exact) return exact;
    const corners = [a.least, a.most].flatMap((top) =>
      [Math.max(1, b.least), b.most].map((by) => Math.floor(top / by)),
    );
    const atom: Atom = {
      key: `(${a.key})/(${b.key})`,
      bounds: [Math.min(...corners), Math.max(...corners)],
      variables: [...a.variables, ...b.variables],
      at: (values) => Math.floor(a.at(values) / b.at(values)),
    };
    return new Length(0, [{ factor: 1, atoms: [atom] }], a.#owner ?? b.#owner);
  }

  /** The number. In a compiled function, this pins the axes that it came from. */
  valueOf(): number {
    return this.#owner?.tracing ? this.#owner.pin([this]) : this.#now;
  }

  toString(): string {
    return `${this.valueOf()}`;
  }

  toJSON(): number {
    return this.valueOf();
  }

  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return `Length(${this.varies ? `${this.least} to ${this.most}` : this.#now})`;
  }

  /** @internal */
  get [OPAQUE](): true {
    return true;
  }

  /** @internal Whether it differs between the calls that one trace serves. */
  get varies(): boolean {
    return this.#owner?.tracing ?? false;
  }

  /** @internal */
  get key(): string {
    return this.#terms.reduce((key, term) => `${key}+${term.factor}*${keyOf(term)}`, `${this.#constant}`);
  }

  /** @internal */
  get least(): number {
    return this.#terms.reduce((sum, term) => sum + boundsOf(term)[0], this.#constant);
  }

  /** @internal */
  get most(): number {
    return this.#terms.reduce((sum, term) => sum + boundsOf(term)[1], this.#constant);
  }

  /** @internal */
  get variables(): number[] {
    return this.#terms.flatMap(({ atoms }) => atoms.flatMap(({ variables }) => variables));
  }

  /** @internal A number, or a scalar tensor if it varies. */
  get operand(): unknown {
    return this.#owner?.tracing ? this.#owner.scalarOf(this) : this.#now;
  }

  /** @internal */
  fresh(): Length {
    return new Length(this.#constant, this.#terms, this.#owner);
  }

  /** @internal */
  at(values: Values): number {
    return this.#terms.reduce(
      (sum, { factor, atoms }) => sum + atoms.reduce((product, atom) => product * atom.at(values), factor),
      this.#constant,
    );
  }

  /** @internal If the answer depends on the call, the trace serves only calls with the same answer. */
  atLeast(other: Count): boolean {
    const excess = this.sub(other);
    if (excess.least >= 0 || excess.most < 0) return excess.least >= 0;
    return excess.#decide((value) => value >= 0);
  }

  /** Use this in place of `===`, which compares objects. A length that equals a fixed number is pinned. */
  equals(other: Count): boolean {
    const excess = this.sub(other);
    if (!excess.varies || excess.least > 0 || excess.most < 0) return excess.#now === 0;
    if (excess.#now === 0 && !(this.varies && Length.of(other).varies)) excess.valueOf();
    return excess.#decide((value) => value === 0);
  }

  get #now(): number {
    return this.#owner ? this.at(this.#owner.values) : this.#constant;
  }

  get #allTerms(): Term[] {
    return [{ factor: this.#constant, atoms: [] }, ...this.#terms];
  }

  #decide(test: (value: number) => boolean): boolean {
    const answer = test(this.#now);
    this.#owner?.assume((values) => test(this.at(values)) === answer);
    return answer;
  }

  /** The term of the highest degree, and of those the last by its key. */
  get #leading(): Term {
    return this.#allTerms.reduce((best, term) => (term.atoms.length >= best.atoms.length ? term : best));
  }

  /** Long division of the polynomials. Undefined if it leaves a remainder. */
  #exactQuotient(divisor: Length): Length | undefined {
    const by = divisor.#leading;
    let [rest, quotient]: Length[] = [this, new Length(0)];
    for (let steps = 0; steps < MOST_QUOTIENT_TERMS; steps++) {
      if (rest.key === '0') return quotient;
      const { factor, atoms } = rest.#leading;
      const left = [...atoms];
      for (const { key } of by.atoms) {
        const place = left.findIndex((atom) => atom.key === key);
        if (place < 0) return undefined;
        left.splice(place, 1);
      }
      if (factor % by.factor !== 0) return undefined;
      const term = Length.#sum([{ factor: factor / by.factor, atoms: left }], this.#owner);
      [rest, quotient] = [rest.sub(term.mul(divisor)), quotient.add(term)];
    }
    return undefined;
  }
}

/** A length becomes its number, which pins it if it varies. Anything else is left for the caller to check. */
export function pinned<T>(value: T | Length): T | number {
  return value instanceof Length ? value.valueOf() : value;
}

/** A length becomes what an op or a kernel takes: its number, or a scalar tensor if it varies. */
export function asOperand<T>(value: T | Length): T {
  return value instanceof Length ? (value.operand as T) : value;
}

export const varies = (value: unknown): value is Length => value instanceof Length && value.varies;

export function productOf(lengths: readonly Length[]): Length {
  return lengths.reduce((product, length) => product.mul(length), Length.of(1));
}

export function sameLengths(a: readonly Length[], b: readonly Length[]): boolean {
  return a.length === b.length && a.every((length, axis) => length.equals(b[axis]));
}
