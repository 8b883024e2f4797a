// What the attention kernels have in common: their arguments, and the helpers that find elements and limits.

import { memoiseWeakly } from '../../base/containers/memoise.js';
import type { FloatDType } from '../../base/dtype.js';
import type { DType, Kernel, Stream, Tensor, Thread } from '../../index.js';

/** The compile-time parameters of an attention kernel. */
export interface Form {
  readonly TYPE: FloatDType;
  readonly SIZE: number;
  readonly VALUE_SIZE: number;
  /** Whether a query's position limits the keys that it sees before it, and those after it. */
  readonly LIMITS_BEFORE: boolean;
  readonly LIMITS_AFTER: boolean;
  readonly CAPPED: boolean;
  /** The scale is positive. */
  readonly RISING: boolean;
  /** The forward pass may round f32 operands to tf32. */
  readonly TF32: boolean;
  /** The statistics are merged into one log-sum-exp, as a library keeps them. */
  readonly MERGED: boolean;
  /** The queries of a row are those of all the heads that share a key head. Query i is at the position offset + i % POSITIONS. */
  readonly FOLDED: boolean;
  readonly POSITIONS: number;
  /** The keys in a page, or 0. */
  readonly PAGE: number;
  /** Whether each query has a row of the mask to itself. */
  readonly MASK_BY_QUERY: boolean;
  /** That of the keys and values, if they are fp8 and the queries are not. */
  readonly narrow?: DType;
  readonly mask: DType | undefined;
  readonly lengths: DType | undefined;
  readonly offsets: DType | undefined;
  readonly pages: DType | undefined;
}

/** The strides of an array of [rows, heads, length, size], by its name. Its last axis is contiguous. */
export type Strides<Name extends string> = Readonly<Record<`${Name}${'Row' | 'Head' | 'Step'}`, number>>;

/** The output's gradient has the output's strides. */
export interface Sizes extends Strides<'q' | 'k' | 'v' | 'out' | 'mask'> {
  readonly rows: number;
  readonly heads: number;
  /** Query heads for each key head. */
  readonly group: number;
  readonly queries: number;
  /** With pages, as many as a row's pages hold. */
  readonly keys: number;
  /** The length of the first axis of k and v: the rows, or the pages. */
  readonly keyRows: number;
  /** The first query's position, unless each row has its own. */
  readonly offset: number;
  /** How far from its own position a query sees. */
  readonly before: number;
  readonly after: number;
  /** The keys that the mask covers. */
  readonly maskKeys: number;
  readonly scale: number;
  readonly cap: number;
}

export interface Problem {
  readonly stream: Stream;
  readonly form: Form;
  readonly sizes: Sizes;
  /** q, k and v, and those of mask, lengths, offsets and pages that there are. The first four may have gaps. */
  readonly inputs: Readonly<Record<string, Tensor>>;
}

export interface Results {
  readonly out: Tensor;
  /**
   * The softmax statistics from which the backward pass recomputes the weights, as [rows, heads, queries] twice: each
   * query's highest score, and the log of the sum of exp(score - highest). Both are 0 if it sees no key. Their units
   * are the kernels' own. They are kept apart, because a large score or mask would round the second away.
   */
  readonly normalisers: Tensor;
}

/** What the kernels of the gradient read, besides the problem. */
export interface Backward extends Results {
  readonly grad: Tensor;
}

/** Where the gradients of q, k and v go, and with that of a mask, the scores'. */
export interface Gradients {
  readonly arrays: Readonly<Record<'dq' | 'dk' | 'dv', Tensor>>;
  readonly strides: Strides<'dq' | 'dk' | 'dv'>;
  readonly dScores: Tensor | undefined;
}

/** A launch, as the arguments of `stream.launch`. */
export type Launch = readonly [Kernel, Parameters<Stream['launch']>[1], object];

export function wideOf({ TYPE }: Pick<Form, 'TYPE'>): 'f32' | 'f64' {
  return TYPE === 'f64' ? 'f64' : 'f32';
}

export type Numbers = { [index: number]: number; readonly length: number };

/** The arguments, as a kernel sees them. */
export type Arguments<Own extends string = never> = Sizes &
  Readonly<Record<'q' | 'k' | 'v' | 'mask' | 'lengths' | 'offsets' | 'pages' | Own, Numbers>>;

export type Shared = ReturnType<typeof constantsOf> & typeof HELPERS;

type Flags = Record<'MASKED' | 'SELECTS' | 'LENGTHS' | 'OFFSETS' | 'FROM_LENGTHS', boolean>;

export function constantsOf(
  form: Form,
): Omit<Form, 'mask' | 'lengths' | 'offsets' | 'pages'> & Flags & { WIDE: 'f32' | 'f64' } {
  const { mask, lengths, offsets, pages: _, ...fixed } = form;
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

export function stridesSchema(...names: string[]): Kernel['schema'] {
  return Object.fromEntries(names.flatMap((name) => ['Row', 'Head', 'Step'].map((axis) => [name + axis, 'i64'])));
}

export function schemaOf({ TYPE, narrow, mask, lengths, offsets, pages }: Form): Kernel['schema'] {
  const arrays = Object.entries({
    q: TYPE,
    k: narrow ?? TYPE,
    v: narrow ?? TYPE,
    mask,
    lengths,
    offsets,
    pages,
  }).filter(([, dtype]) => dtype);
  const sizes = ['rows', 'heads', 'group', 'queries', 'keys', 'keyRows', 'offset', 'before', 'after', 'maskKeys'];
  return {
    ...Object.fromEntries([
      ...arrays.map(([name, dtype]) => [name, `${dtype}[]`]),
      ...sizes.map((name) => [name, 'i32']),
    ]),
    ...stridesSchema('q', 'k', 'v', 'out', 'mask'),
    scale: wideOf({ TYPE }),
    cap: wideOf({ TYPE }),
  };
}

/** The memory from a tensor's first element to its last, which is what a kernel takes along with its strides. */
export function spanOf(x: Tensor): Tensor {
  return x.contiguous ? x : x.span();
}

/** V8 is slow to add fifty fields to an object, and quick to copy one that has them. */
const blankFor = memoiseWeakly(({ schema }: Kernel) => JSON.parse(JSON.stringify(schema)) as Record<string, unknown>);

/** A launch of a kernel, with the arguments that it takes from the problem and from `more`. */
export function launchOf(kernel: Kernel, shape: Launch[1], { inputs, sizes }: Problem, ...more: object[]): Launch {
  const args = { ...blankFor(kernel) };
  for (const name in inputs) args[name] = spanOf(inputs[name]);
  for (const source of [sizes, ...more] as Record<string, unknown>[]) {
    for (const name in source) if (name in args) args[name] = source[name];
  }
  return [kernel, shape, args];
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

/** The position of a row's first query, clamped to the range in which it affects what any query sees. */
function offsetOf(
  a: Arguments,
  t: Thread,
  c: { OFFSETS: boolean; FROM_LENGTHS: boolean; FOLDED: boolean; POSITIONS: number },
  row: number,
  keys: number,
): number {
  if (c.OFFSETS)
    return t.i32(Math.max(t.f64(-a.queries - a.after), Math.min(t.f64(a.offsets[row]), a.keys + a.before)));
  return c.FROM_LENGTHS ? keys - (c.FOLDED ? c.POSITIONS : a.queries) : a.offset;
}

/** The first key that the query at `position` may see. */
function startOf(a: Arguments, c: { LIMITS_BEFORE: boolean }, position: number): number {
  return c.LIMITS_BEFORE ? Math.max(0, position - a.before) : 0;
}

/** One past the last key that it may see. */
function endOf(a: Arguments, c: { LIMITS_AFTER: boolean }, keys: number, position: number): number {
  const covered = Math.min(keys, a.maskKeys);
  return c.LIMITS_AFTER ? Math.min(covered, position + a.after + 1) : covered;
}

/** The place along the first axis of k and v that has key `j` of a row. A bad page is a fault, and reads as the first. */
function keyRowOf(a: Arguments, t: Thread, c: { PAGE: number }, row: number, j: number): number {
  if (c.PAGE > 0) {
    const page = a.pages[t.index(row) * Math.trunc(a.keys / c.PAGE) + Math.trunc(j / c.PAGE)];
    const exists = page >= 0 && page < a.keyRows;
    t.assert(exists, 'a page is not among those of k and v', page, a.keyRows, row);
    return exists ? t.i32(page) : 0;
  }
  return row;
}

/** Where a vector starts, in an array with these strides. */
function at(
  t: Thread,
  row: number,
  rowStride: number,
  head: number,
  headStride: number,
  i: number,
  step: number,
): number {
  return t.index(row) * t.index(rowStride) + t.index(head) * t.index(headStride) + t.index(i) * t.index(step);
}

/** The same for key `j` in k or in v. `own` is a key head. */
function keyAt(
  a: Arguments,
  t: Thread,
  c: { PAGE: number; keyRowOf: typeof keyRowOf; at: typeof at },
  isValue: boolean,
  row: number,
  own: number,
  j: number,
): number {
  const keyRow = c.keyRowOf(a, t, c, row, j);
  const place = c.PAGE > 0 ? j % c.PAGE : j;
  return isValue
    ? c.at(t, keyRow, a.vRow, own, a.vHead, place, a.vStep)
    : c.at(t, keyRow, a.kRow, own, a.kHead, place, a.kStep);
}

/** A score, after the soft cap. */
function capped(a: Arguments, c: { CAPPED: boolean }, score: number): number {
  return c.CAPPED ? a.cap * Math.tanh(score / a.cap) : score;
}

/** A score, after an entry of the mask. */
function withMask(c: { SELECTS: boolean }, score: number, entry: number): number {
  return c.SELECTS ? (entry ? score : -Infinity) : score + entry;
}

export const HELPERS = { keysOf, offsetOf, startOf, endOf, keyRowOf, at, keyAt, capped, withMask };
