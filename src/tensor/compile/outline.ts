// An outline lists everything that a trace did, so that two traces of one function can be compared before either is
// fused.

import { getOrInsert } from '../../base/containers/memoise.js';
import type { DType } from '../../base/dtype.js';
import { pushBits } from '../../base/elements.js';
import type { Step } from '../../runtime/graph/recording.js';
import { Allocation } from '../../runtime/memory/memory.js';

/** Stands for the value of a number argument, or for one word of it as a kernel's scalar. */
export class NumberPlaceholder {
  readonly index: number;
  readonly #bits: { readonly dtype: DType; readonly word: number } | undefined;

  constructor(index: number, bits?: { dtype: DType; word: number }) {
    this.index = index;
    this.#bits = bits;
  }

  fill(numbers: readonly number[]): number | string {
    // The parameters that follow the call's own numbers are lengths, which no trace takes as plain numbers.
    if (this.index >= numbers.length) return `length ${this.index} ${this.#bits?.word}`;
    if (this.#bits === undefined) return numbers[this.index];
    const words: number[] = [];
    pushBits(words, this.#bits.dtype, numbers[this.index], 'A number argument');
    return words[this.#bits.word];
  }
}

/** Data that is longer than this is not kept, and so never compares as equal. */
const LONGEST_DATA = 4096;

export class Outline {
  readonly #tokens: unknown[] = [];
  #closed = false;

  add(tokens: readonly unknown[]): void {
    if (!this.#closed) for (let i = 0; i < tokens.length; i++) this.#tokens.push(tokens[i]);
  }

  push(token: unknown): void {
    if (!this.#closed) this.#tokens.push(token);
  }

  /** What follows is Freshet's own work on the results. */
  close(): void {
    this.#closed = true;
  }

  /** `placeholderOf` returns the placeholder for one word of one of the trace's scalars. */
  addStep(step: Step, placeholderOf: (scalar: number, word: number) => NumberPlaceholder): void {
    const values: unknown[] = [...step.values];
    for (const { scalar, at } of step.scalars) values.splice(at, 2, placeholderOf(scalar, 0), placeholderOf(scalar, 1));
    this.add([step.kind, step.subject, step.callback, ...values]);
    for (const { memory, offset, bytes } of step.accesses) this.add([memory, offset, bytes]);
    for (const inner of step.bodies?.flat() ?? []) this.addStep(inner, placeholderOf);
  }

  /**
   * Records the contents of the constant that was just added. Without them, it compares unequal to every other
   * constant.
   */
  describeConstant(dtype: DType, elements: ArrayLike<unknown>): void {
    if (elements.length === 0 || elements.length > LONGEST_DATA) return;
    this.#tokens.pop();
    this.add([dtype, ...Array.from(elements)]);
  }

  /** Whether any step uses this number argument. */
  uses(index: number): boolean {
    return this.#tokens.some((token) => token instanceof NumberPlaceholder && token.index === index);
  }

  /** Whether the two do the same, given these number arguments. */
  matches(other: Outline, numbers: readonly number[]): boolean {
    if (this.#tokens.length !== other.#tokens.length) return false;
    const theirs = other.#comparable(numbers);
    return this.#comparable(numbers).every((token, i) => Object.is(token, theirs[i]));
  }

  /** Memory from outside the trace stands for itself, and the trace's own memory is numbered in order of first use. */
  #comparable(numbers: readonly number[]): unknown[] {
    const names = new Map<Allocation, string>();
    return this.#tokens.map((token) => {
      if (token instanceof NumberPlaceholder) return token.fill(numbers);
      const isOwn = token instanceof Allocation && token.stream === undefined;
      return isOwn ? getOrInsert(names, token, () => `memory ${names.size}`) : token;
    });
  }
}
