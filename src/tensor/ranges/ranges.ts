// Decides which calls of a compiled function share a trace: it learns which axes vary, and puts their lengths in buckets.

import { Lru } from '../../base/containers/lru.js';
import { getOrInsert, identityOf } from '../../base/containers/memoise.js';
import { messageOf } from '../../base/errors.js';
import type { Values } from '../../base/length.js';
import type { Sliced } from '../../base/slices.js';
import type { DeviceArray } from '../../runtime/api/array.js';
import { isBroadcast } from '../autograd/regions.js';
import { Signature } from '../compile/signature.js';
import type { Traced } from '../compile/traced.js';
import { Steps, Untraced } from '../compile/traced-call.js';
import { Tensor } from '../tensor.js';
import { cutResults, fillRoom, mapArrays, overRange, type Pattern, roomFor } from './arguments.js';
import { type Bucket, Range, unsuited } from './range.js';
import './rules.js';

type AnyFunction = (...args: unknown[]) => unknown;

/** Gives the trace of `fn` for these arguments, from the cache if it is there. */
export type TracedFor = (fn: AnyFunction, args: unknown[], signature: Signature) => Sliced<Traced>;

/** A trace, and how to run it for one call. */
export interface Call {
  readonly traced: Traced;
  run(): unknown;
}

/** Several axes that vary have many ranges between them. Their graphs share one arena, so each costs little. */
export const MOST_RANGES = 256;
/** Up to this length a bucket is a whole octave, since launches cost more than padding does. */
const LONGEST_COARSE = 512;
const SMALLEST_BUCKET = 4;
/** Lengths that have come this often get a trace of their own, with no padding. So many of them can. */
const PROMOTION = { calls: 100, most: 8 } as const;
/** A trace whose padded tensors pass this share of the device's memory gets narrow buckets, so that it still fits. */
const LARGE_SHARE = 1 / 8;

/** Calls whose arguments differ only in their lengths. */
interface Family {
  readonly first: readonly (readonly number[])[];
  /** Axes, as `axisName` gives them, that have had a second length. */
  readonly varying: Set<string>;
  /** Those that the function needs as numbers, each with the line that does. */
  readonly pinned: Map<string, string>;
  readonly ranges: Lru<string, Range[]>;
  large: boolean;
  /** Why a trace for a range last failed with no pin. */
  refusal?: string;
}

const familyOf = (args: unknown[]): string => new Signature(args, { shapes: false }).key;
const axisName = (array: number, axis: number): string => `axis ${axis} of tensor ${array}`;
const shapeOf = (array: DeviceArray): readonly number[] => (array instanceof Tensor ? array.shape : []);

function bucketOf(length: number, large: boolean): Bucket {
  if (length <= SMALLEST_BUCKET && !large) return [2, SMALLEST_BUCKET];
  const octave = 2 ** (31 - Math.clz32(length - 1));
  const width = Math.max(1, octave / (large ? 8 : length > LONGEST_COARSE ? 4 : 1));
  const most = Math.ceil(length / width) * width;
  return [most - width + 1, most];
}

/** A padded copy would expand a broadcast. */
function canBePadded(array: DeviceArray): array is Tensor {
  return array instanceof Tensor && array.size > 0 && array.size < 2 ** 30 && !isBroadcast(array);
}

/** Axes of equal length share a variable, as a batch's ids and its mask do. */
function patternOf({ first, varying, pinned }: Family, signature: Signature): { pattern: Pattern; values: Values } {
  const values: number[] = [];
  const pattern = signature.arrays.map((array, index) => {
    const axes = shapeOf(array).map((length, axis) => {
      const name = axisName(index, axis);
      if (length !== first[index][axis]) varying.add(name);
      return length > 1 && varying.has(name) && !pinned.has(name) ? length : undefined;
    });
    if (axes.every((length) => length === undefined) || !canBePadded(array)) return undefined;
    return axes.map((length) => length && (values.includes(length) ? values.indexOf(length) : values.push(length) - 1));
  });
  return { pattern, values };
}

export class Ranges {
  readonly #fn: AnyFunction;
  readonly #tracedFor: TracedFor;
  readonly #families = new Lru<string, Family>(64);
  /** The signatures that have a trace of their own. */
  readonly #exact = new Lru<string, true>(64);
  readonly #calls = new Lru<string, number>(256);
  #promoted = 0;

  constructor(fn: AnyFunction, tracedFor: TracedFor) {
    this.#fn = fn;
    this.#tracedFor = tracedFor;
  }

  /** Whether the call is already known to have a trace of its own. */
  isExact({ arrays, key }: Signature): boolean {
    return arrays.length === 0 || this.#exact.get(key) === true;
  }

  /** Undefined if the call should have a trace of its own. */
  *callFor(args: unknown[], signature: Signature): Sliced<Call | undefined> {
    const call = this.#isPromoted(signature) ? undefined : yield* this.#ranged(args, signature);
    if (call === undefined) this.#exact.set(signature.key, true);
    return call;
  }

  /** Says why the lengths of these arguments share no trace, if that is known. */
  pinsOf(args: unknown[]): string[] {
    const { pinned = [], refusal = [] } = this.#families.get(familyOf(args)) ?? {};
    return [...pinned].map(([axis, cause]) => `The length of ${axis} was pinned by ${cause}.`).concat(refusal);
  }

  clear(): void {
    for (const cache of [this.#families, this.#exact, this.#calls]) cache.clear();
    this.#promoted = 0;
  }

  #isPromoted({ key }: Signature): boolean {
    if (this.#promoted >= PROMOTION.most) return false;
    if (this.#calls.set(key, (this.#calls.get(key) ?? 0) + 1) <= PROMOTION.calls) return false;
    this.#promoted++;
    return true;
  }

  *#ranged(args: unknown[], signature: Signature): Sliced<Call | undefined> {
    const family = getOrInsert(this.#families, familyOf(args), () => ({
      first: signature.arrays.map(shapeOf),
      varying: new Set<string>(),
      pinned: new Map<string, string>(),
      ranges: new Lru<string, Range[]>(MOST_RANGES),
      large: false,
    }));
    for (;;) {
      const { pattern, values } = patternOf(family, signature);
      if (values.length === 0) return undefined;
      const buckets = values.map((length) => bucketOf(length, family.large));
      const known = getOrInsert(family.ranges, JSON.stringify([pattern, buckets]), (): Range[] => []);
      const range = known.find((one) => one.admits(values)) ?? new Range(buckets, signature.numbers.length);
      if (range.failed) return undefined;
      const wasLarge = family.large;
      range.values = values;
      range.pins.clear();
      if (!known.includes(range)) known.push(range);
      try {
        return yield* this.#call(args, signature, pattern, range, family);
      } catch (error) {
        if (error instanceof Untraced) throw error;
        range.failed = true;
        // A mistake in the function is thrown again by the call's own trace, which names the real shapes.
        for (const [index, variables] of pattern.entries()) {
          for (const [axis, variable] of variables?.entries() ?? []) {
            const cause = range.pins.get(variable ?? -1);
            if (cause !== undefined) family.pinned.set(axisName(index, axis), cause);
          }
        }
        if (range.pins.size > 0 || family.large !== wasLarge) continue;
        family.refusal = `A trace for a range of its lengths failed: ${messageOf(error)}`;
        return undefined;
      }
    }
  }

  *#call(
    args: unknown[],
    { arrays }: Signature,
    pattern: Pattern,
    range: Range,
    family: Family,
  ): Sliced<Call | undefined> {
    const { main, info } = arrays[0].device;
    const usual = arrays.find(({ stream }) => stream !== main)?.stream ?? main;
    const rooms = new Map<Tensor, Tensor>();
    const padded = mapArrays(args, (array, index) => {
      const [x, variables] = [array as Tensor, pattern[index]];
      if (variables === undefined) return array;
      const isAlone = arrays.every((other) => other === x || other.storage !== x.storage);
      return getOrInsert(rooms, x, () => roomFor(x, variables, range, usual, isAlone));
    });
    const signature = new Signature(padded);
    signature.key += ` range ${identityOf(range)}`;
    const ranged = overRange(this.#fn, pattern, range, main);
    function* checking(given: unknown[]): Sliced<unknown> {
      const result = yield* ranged(given);
      if (family.large || range.paddedBytes <= info.memoryBytes * LARGE_SHARE) return result;
      family.large = true;
      return unsuited('its buckets are too wide');
    }
    const checked = (...given: unknown[]): Steps => new Steps(checking(given));
    const traced = yield* this.#tracedFor(
      Object.defineProperty(checked, 'name', { value: this.#fn.name }),
      padded,
      signature,
    );
    const stream = traced.streamFor(signature);
    // A padded argument is a copy, so it would miss what is done to its memory by another route.
    const isParted = (x: Tensor): boolean =>
      traced.singlesOut(x.storage, signature) ||
      (range.differentiatesArguments &&
        (traced.captured.has(x.storage) || arrays.some((other) => other !== x && other.storage === x.storage)));
    if (stream.state.manual || [...rooms.keys()].some(isParted)) {
      family.refusal = stream.state.manual
        ? 'Lengths are not padded on a stream with manual ordering.'
        : 'An argument shares memory that the function writes or finds a gradient for, so its lengths are not padded.';
      return undefined;
    }
    const { values } = range;
    const run = (): unknown => {
      for (const [x, room] of rooms) fillRoom(room, x, stream);
      signature.numbers.push(...range.numbersAt(values));
      return cutResults(traced.replay(signature), values);
    };
    return { traced, run };
  }
}
