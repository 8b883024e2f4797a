// What the attention kernels have in common: their arguments, and the helpers that find elements and limits.

import type { FloatDType } from '../../base/dtype.js';
import type { DType, Kernel, Stream, Tensor, Thread } from '../../index.js';

/** The compile-time parameters of an attention kernel. */
export interface Form {
  readonly TYPE: FloatDType;
  readonly SIZE: number;
  readonly VALUE_SIZE: number;
  /** Whether the heads lie side by side within a position, as in [rows, length, heads × size]. */
  readonly PACKED_QUERIES: boolean;
  readonly PACKED_KEYS: boolean;
  readonly CAUSAL: boolean;
  readonly mask: DType | undefined;
  readonly lengths: DType | undefined;
  readonly offsets: DType | undefined;
}

export interface Sizes {
  readonly heads: number;
  /** Query heads for each key head. */
  readonly group: number;
  readonly queries: number;
  readonly keys: number;
  readonly scale: number;
  /** The first query's position, unless each row has its own. */
  readonly offset: number;
  /** The mask's strides, and the keys that it covers. */
  readonly maskRow: number;
  readonly maskHead: number;
  readonly maskQuery: number;
  readonly maskKeys: number;
}

export interface Problem {
  readonly stream: Stream;
  readonly form: Form;
  readonly rows: number;
  readonly sizes: Sizes;
  /** q, k and v, and those of mask, lengths and offsets that there are. All are contiguous. */
  readonly inputs: Readonly<Record<string, Tensor>>;
}

export interface Results {
  readonly out: Tensor;
  /**
   * The softmax statistics from which the backward pass recomputes the weights. For each query they are its highest
   * score, and one over the sum of exp(score - highest); both are 0 if it sees no key. They are not merged into one
   * log-sum-exp, because a large mask value would round the sum away.
   */
  readonly normalisers: Tensor;
}

/** What the kernels of the gradient read, besides the problem. */
export interface Backward {
  readonly grad: Tensor;
  /** For each query, the dot product of its output with that output's gradient. */
  readonly dots: Tensor;
  readonly normalisers: Tensor;
}

export function backwardSchemaOf(form: Form): Kernel['schema'] {
  return { ...schemaOf(form), grad: `${form.TYPE}[]`, dots: `${wideOf(form)}[]`, normalisers: `${wideOf(form)}[]` };
}

/** Room for the gradients of q, k and v. */
export function gradientsFor({ stream, inputs: { q, k, v } }: Problem): Tensor[] {
  return [q, k, v].map(({ dtype, size, shape }) => stream.empty(dtype, size).asTensor(shape));
}

export function wideOf({ TYPE }: Pick<Form, 'TYPE'>): 'f32' | 'f64' {
  return TYPE === 'f64' ? 'f64' : 'f32';
}

export type Numbers = { [index: number]: number; readonly length: number };

/** The arguments, as a kernel sees them. */
export type Arguments<Own extends string = never> = Sizes &
  Readonly<Record<'q' | 'k' | 'v' | 'mask' | 'lengths' | 'offsets' | Own, Numbers>>;

export type Shared = ReturnType<typeof constantsOf> & typeof HELPERS;

export function constantsOf({ mask, lengths, offsets, ...fixed }: Form): Omit<Form, 'mask' | 'lengths' | 'offsets'> & {
  WIDE: 'f32' | 'f64';
  MASKED: boolean;
  SELECTS: boolean;
  LENGTHS: boolean;
  OFFSETS: boolean;
  FROM_LENGTHS: boolean;
} {
  return {
    ...fixed,
    WIDE: wideOf(fixed),
    MASKED: mask !== undefined,
    SELECTS: mask === 'bool',
    LENGTHS: lengths !== undefined,
    OFFSETS: offsets !== undefined,
    FROM_LENGTHS: lengths !== undefined && offsets === undefined,
  };
}

export function schemaOf({ TYPE, mask, lengths, offsets }: Form): Kernel['schema'] {
  const arrays = Object.entries({ q: TYPE, k: TYPE, v: TYPE, mask, lengths, offsets }).filter(([, dtype]) => dtype);
  const sizes = ['heads', 'group', 'queries', 'keys', 'offset', 'maskRow', 'maskHead', 'maskQuery', 'maskKeys'];
  return Object.fromEntries([
    ...arrays.map(([name, dtype]) => [name, `${dtype}[]`]),
    ...sizes.map((name) => [name, 'i32']),
    ['scale', wideOf({ TYPE })],
  ]);
}

/** The keys of a row that are not padding. */
function keysOf(a: Arguments, t: Thread, c: { LENGTHS: boolean }, row: number): number {
  if (c.LENGTHS) {
    const length = a.lengths[row];
    const fits = length >= 0 && length <= a.keys;
    t.assert(fits, 'a length is negative or past the keys', length, a.keys, row);
    return fits ? t.i32(length) : 0;
  }
  return a.keys;
}

/** The position of a row's first query, clamped to the range in which it affects the causal mask. */
function offsetOf(
  a: Arguments,
  t: Thread,
  c: { OFFSETS: boolean; FROM_LENGTHS: boolean },
  row: number,
  keys: number,
): number {
  if (c.OFFSETS) return t.i32(Math.max(t.f32(-a.queries), Math.min(t.f64(a.offsets[row]), a.keys)));
  return c.FROM_LENGTHS ? keys - a.queries : a.offset;
}

/** One past the last key that the query at `position` may see. */
function endOf(a: Arguments, c: { CAUSAL: boolean }, keys: number, position: number): number {
  const covered = Math.min(keys, a.maskKeys);
  return c.CAUSAL ? Math.min(covered, position + 1) : covered;
}

/** The index of a query's vector in q, and of its result in the output. */
function queryAt(
  a: Arguments,
  t: Thread,
  c: { PACKED_QUERIES: boolean },
  row: number,
  head: number,
  i: number,
): number {
  return c.PACKED_QUERIES
    ? (t.index(row) * a.queries + i) * a.heads + head
    : (t.index(row) * a.heads + head) * a.queries + i;
}

/** The index of a key's vector in k, and of its value in v. `head` is a query head. */
function keyAt(a: Arguments, t: Thread, c: { PACKED_KEYS: boolean }, row: number, head: number, j: number): number {
  const heads = Math.trunc(a.heads / a.group);
  const own = Math.trunc(head / a.group);
  return c.PACKED_KEYS ? (t.index(row) * a.keys + j) * heads + own : (t.index(row) * heads + own) * a.keys + j;
}

/** A score, after the mask. */
function masked(
  a: Arguments,
  t: Thread,
  c: { MASKED: boolean; SELECTS: boolean },
  score: number,
  row: number,
  head: number,
  i: number,
  j: number,
): number {
  if (c.MASKED) {
    const entry = a.mask[t.index(row) * a.maskRow + t.index(head) * a.maskHead + t.index(i) * a.maskQuery + j];
    if (c.SELECTS) return entry ? score : -Infinity;
    else return score + entry;
  }
  return score;
}

export const HELPERS = { keysOf, offsetOf, endOf, queryAt, keyAt, masked };
