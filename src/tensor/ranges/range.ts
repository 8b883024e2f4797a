// The lengths that one trace serves: its variables with their bounds, and what the trace assumed about them.

import { getOrInsert } from '../../base/containers/memoise.js';
import { Length, type LengthOwner, type Values } from '../../base/length.js';
import { callers, isInFreshet } from '../../kernel/front/source/locate.js';
import type { Storage } from '../../runtime/api/array.js';
import type { Stream } from '../../runtime/api/stream.js';
import type { Trace } from '../compile/trace.js';
import { currentTrace } from '../dispatch.js';
import { layoutOfNumber } from '../layout.js';
import { Tensor } from '../tensor.js';
import type { Parameter } from '../value.js';

export type Bucket = readonly [least: number, most: number];

/** The range that is being traced. It is ambient, which is safe because tracing is synchronous. */
export const tracing: { range: Range | undefined } = { range: undefined };

/**
 * Abandons a trace for a range. The call is then traced for its own lengths alone, which gives the real message if the
 * cause was a mistake in the function.
 */
export function unsuited(reason: string): never {
  throw new RangeError(`One trace cannot serve a range of lengths, so the function is traced again: ${reason}.`);
}

export class Range implements LengthOwner {
  readonly variables: readonly Length[];
  values: Values = [];
  /** The variables that the latest trace needed as numbers, each with the line that did. */
  readonly pins = new Map<number, string>();
  /** The memory of the latest trace's padded tensors, as if nothing were fused. */
  paddedBytes = 0;
  readonly #assumptions: ((values: Values) => boolean)[] = [];
  /** The lengths that the device needs. They follow the call's own numbers among the graph's parameters. */
  readonly #parameters = new Map<string, { length: Length; parameter: Parameter }>();
  readonly #numberCount: number;
  #open: { trace: Trace | undefined; main: Stream; copies: Map<Storage, number>; counted: Set<Storage> } | undefined;

  constructor(buckets: readonly Bucket[], numberCount: number) {
    this.variables = buckets.map((bucket, index) => Length.variable(this, index, bucket));
    this.#numberCount = numberCount;
  }

  get tracing(): boolean {
    return this.#open !== undefined;
  }

  admits(values: Values): boolean {
    return this.#assumptions.every((test) => test(values));
  }

  /** The values of the graph's parameters that stand for lengths. */
  numbersAt(values: Values): number[] {
    return [...this.#parameters.values()].map(({ length }) => length.at(values));
  }

  /** Runs the part of a trace in which the variables vary. */
  trace<T>(main: Stream, body: () => T): T {
    const [outer, copies] = [tracing.range, new Map<Storage, number>()];
    this.#open = { trace: currentTrace(), main, copies, counted: new Set() };
    this.paddedBytes = 0;
    tracing.range = this;
    try {
      const result = body();
      for (const [storage, version] of copies) {
        if (storage.version !== version) this.#note(this.variables, 'a write in place to memory that had to be copied');
      }
      // The function may have caught the error that was meant to stop it.
      if (this.pins.size > 0) unsuited('it pinned an axis');
      return result;
    } finally {
      this.#open = undefined;
      tracing.range = outer;
    }
  }

  /** Eager code would share memory where this trace copies, so the results differ if either side is written to later. */
  noteCopy(...sides: Tensor[]): void {
    const copies = this.#open?.copies;
    for (const { storage } of sides) if (!copies?.has(storage)) copies?.set(storage, storage.version);
  }

  notePadded({ storage }: Tensor): void {
    if (!storage.virtual || this.#open?.counted.has(storage)) return;
    this.#open?.counted.add(storage);
    this.paddedBytes += storage.allocation.bytes;
  }

  assume(test: (values: Values) => boolean): void {
    this.#assumptions.push(test);
  }

  pin(lengths: readonly Length[]): never {
    const caller = callers(this.pin, 64).find((one) => !isInFreshet(one));
    this.#note(lengths, caller ? `${caller.file}:${caller.line}` : 'an unknown line');
    return unsuited('it needs a length as a number');
  }

  scalarOf(length: Length): Tensor {
    const trace = currentTrace();
    if (trace === undefined || trace !== this.#open?.trace) return this.pin([length]);
    const { parameter } = getOrInsert(this.#parameters, length.key, () => ({
      length,
      parameter: { index: this.#numberCount + this.#parameters.size, sensitive: false },
    }));
    return new Tensor(this.#open.main, trace.number(parameter), 0, layoutOfNumber(1));
  }

  #note(lengths: readonly Length[], cause: string): void {
    for (const variable of lengths.flatMap(({ variables }) => variables)) {
      if (!this.pins.has(variable)) this.pins.set(variable, cause);
    }
  }
}
