// The lengths that one trace serves: its variables with their bounds, and what the trace assumed about them.

import { getOrInsert } from '../../base/containers/memoise.js';
import { Length, type LengthOwner, type Values } from '../../base/length.js';
import { eachStepIn, type Sliced } from '../../base/slices.js';
import { callers, isInFreshet } from '../../kernel/front/source/locate.js';
import type { DeviceArray, Storage } from '../../runtime/api/array.js';
import type { Stream } from '../../runtime/api/stream.js';
import type { Trace } from '../compile/trace.js';
import { currentTrace } from '../dispatch.js';
import { layoutOfNumber } from '../layout.js';
import { Tensor } from '../tensor.js';
import type { Parameter } from '../value.js';
import { Aliases } from './aliases.js';

export type Bucket = readonly [least: number, most: number];

/** The range that is being traced. It is ambient, which is safe because it is unset whenever tracing pauses. */
export const tracing: { range: Range | undefined } = { range: undefined };

export function withRange<T>(range: Range | undefined, body: () => T): T {
  const outer = tracing.range;
  tracing.range = range;
  try {
    return body();
  } finally {
    tracing.range = outer;
  }
}

/**
 * Abandons a trace for a range. The call is then traced for its own lengths alone, which gives the real message if the
 * cause was a mistake in the function.
 */
export function unsuited(reason: string): never {
  throw new RangeError(`Lengths are not padded where ${reason}.`);
}

function usersLine(): string {
  const caller = callers(usersLine, 64).find((one) => !isInFreshet(one));
  return caller ? `${caller.file}:${caller.line}` : 'an unknown line';
}

/** What is kept only while a range is being traced. */
interface Open {
  readonly trace: Trace | undefined;
  readonly main: Stream;
  readonly aliases: Aliases;
  /** The memory of each argument, and whether it is padded. */
  readonly arguments: Map<Storage, boolean>;
  readonly counted: Set<Storage>;
}

export class Range implements LengthOwner {
  readonly variables: readonly Length[];
  values: Values = [];
  /** The variables that the latest trace needed as numbers, each with the line that did. */
  readonly pins = new Map<number, string>();
  /** The memory of the latest trace's padded tensors, as if nothing were fused. */
  paddedBytes = 0;
  /** Whether a gradient has been found for a padded argument. */
  differentiatesArguments = false;
  /** Set once its trace has failed, so that the calls which it admits are not tried again. */
  failed = false;
  readonly #assumptions: ((values: Values) => boolean)[] = [];
  /** The lengths that the device needs. They follow the call's own numbers among the graph's parameters. */
  readonly #parameters = new Map<string, { length: Length; parameter: Parameter }>();
  readonly #numberCount: number;
  #open: Open | undefined;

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
  *trace<T>(main: Stream, body: Sliced<T>): Sliced<T> {
    const aliases = new Aliases();
    this.#open = { trace: currentTrace(), main, aliases, arguments: new Map(), counted: new Set() };
    this.paddedBytes = 0;
    try {
      const result = yield* eachStepIn((step) => withRange(this, step), body);
      const { written } = aliases;
      if (written) this.#note(this.variables, `a write in place to ${written}`);
      // The function may have caught the error that was meant to stop it.
      if (this.pins.size > 0) unsuited('it pinned an axis');
      return result;
    } finally {
      this.#open = undefined;
    }
  }

  /** The function gets a copy of an argument that is padded. */
  noteArgument({ storage }: DeviceArray, isPadded: boolean): void {
    this.#open?.arguments.set(storage, isPadded);
    if (isPadded) this.#open?.aliases.add([storage], 'an argument');
  }

  outlivesCall({ storage }: Tensor): boolean {
    return !storage.virtual || this.#open?.arguments.has(storage) === true;
  }

  /** In eager code, `copy` would be a view of `source`. */
  noteCopy(source: Tensor, copy: Tensor): void {
    this.#open?.aliases.add([source.storage, copy.storage], `memory that is viewed at ${usersLine()}`);
  }

  /** A gradient counts the uses of a parameter's earlier views, and would miss those of their copies. */
  noteParameter({ storage }: Tensor): void {
    if (this.#open?.arguments.get(storage)) this.differentiatesArguments = true;
    const cause = this.#open?.aliases.liveWith(storage);
    if (cause) this.pin(this.variables, `a gradient for ${cause}`);
  }

  notePadded({ storage }: Tensor): void {
    if (!storage.virtual || this.#open?.counted.has(storage)) return;
    this.#open?.counted.add(storage);
    this.paddedBytes += storage.allocation.bytes;
  }

  assume(test: (values: Values) => boolean): void {
    this.#assumptions.push(test);
  }

  pin(lengths: readonly Length[], cause: string = usersLine()): never {
    this.#note(lengths, cause);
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
