// Checks attention's operands, and describes the work to the kernels.

import { DTYPES, type FloatDType, isFloat } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { type Length, pinned } from '../../base/length.js';
import { showShape } from '../../base/shape.js';
import { concat, type Tensor } from '../../index.js';
import { checkPerRow, checkTensor, flat, streamOf } from '../operands.js';
import type { Problem, Sizes } from './problem.js';

type Strided = Readonly<Record<'shape' | 'strides', readonly number[]>>;

export interface AttentionOptions {
  /** Bools that keep a key where they are true, or floats to add to the scores. It broadcasts over rows, heads and queries. */
  mask?: Tensor;
  /** Query i sees the keys up to i + offset. */
  causal?: boolean;
  /**
   * The first query's position, for all rows or for each. By default it is `lengths` minus the number of queries, or
   * the length of `past`, or 0.
   */
  offset?: number | Length | Tensor;
  /** The keys of each row that are not padding. The rest are never read. */
  lengths?: Tensor;
  /**
   * How many keys a query sees, ending with the one at its own position. Unless `causal` is set, it sees as far after
   * that too. A pair gives how many it sees before its own, and how many after.
   */
  window?: number | readonly [before: number, after: number];
  /** Each score becomes softCap × tanh(score / softCap), before any mask. */
  softCap?: number;
  /**
   * Integers of shape [rows, count] that list each row's pages in order. The first axis of k and v then counts pages,
   * and their length is that of one page. It needs `lengths`, and has no gradient.
   */
  pages?: Tensor;
  /** By default one over the square root of a head's size. */
  scale?: number;
  /** 'tf32' lets a GPU round f32 operands for its tensor cores, as in `matmul`. */
  precision?: 'f32' | 'tf32';
  /** For queries of shape [rows, length, heads × size]. */
  heads?: number;
  /**
   * The number of heads in keys and values of that shape. By default, it is the number that gives them the queries'
   * head size.
   */
  kvHeads?: number;
}

export interface Heads {
  readonly rows: number;
  readonly heads: number;
  readonly length: number;
  readonly size: number;
}

const LARGEST_SIZE = 1024;
const LONGEST = 2 ** 29;

function headsOf(x: Tensor, name: string, option: string, count: number | undefined): Heads {
  const { shape } = x;
  const what = `attention: ${name} of shape ${showShape(shape)}`;
  if (shape.length === 4) {
    if (count !== undefined && count !== shape[1])
      throw new RangeError(`${what} has ${shape[1]} heads, but ${option} is ${count}.`);
    return { rows: shape[0], heads: shape[1], length: shape[2], size: shape[3] };
  }
  if (shape.length !== 3)
    throw new RangeError(`${what} is neither [rows, heads, length, size] nor [rows, length, heads × size].`);
  if (count === undefined || !Number.isInteger(count) || count < 1 || shape[2] % count !== 0) {
    throw new RangeError(
      `${what} needs the option ${option}, a whole number that divides ${shape[2]}, not ${describe(count)}.`,
    );
  }
  return { rows: shape[0], heads: count, length: shape[1], size: shape[2] / count };
}

export function checkHeads(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  options: AttentionOptions,
): [query: Heads, key: Heads, value: Heads] {
  for (const [name, x] of Object.entries({ q, k, v })) {
    if (
      isFloat(checkTensor(x, `attention: ${name}`).dtype) &&
      x.dtype === (name !== 'q' && k?.dtype === 'f8_e4m3' ? k : q).dtype
    )
      continue;
    throw new TypeError(`attention: q, k and v must be floats of one type, but ${name} is ${x.dtype}. Cast it.`);
  }
  const query = headsOf(q, 'q', 'heads', options.heads);
  const kvHeads = options.kvHeads ?? (k.shape.length === 3 ? k.shape[2] / query.size : undefined);
  const [key, value] = [headsOf(k, 'k', 'kvHeads', kvHeads), headsOf(v, 'v', 'kvHeads', kvHeads)];
  const problem =
    (key.rows !== query.rows && !options.pages) || value.rows !== key.rows
      ? 'have different numbers of rows'
      : k.shape.length !== v.shape.length || key.heads !== value.heads || key.length !== value.length
        ? 'have keys and values that differ in more than their size'
        : key.size !== query.size
          ? `have queries of size ${query.size} and keys of size ${key.size}`
          : query.heads % key.heads !== 0
            ? `have ${query.heads} query heads, which is no multiple of their ${key.heads} key heads`
            : [key.size, value.size].some((size) => size < 1 || size > LARGEST_SIZE) ||
                Math.max(query.length, key.length) > LONGEST
              ? `are past the limits: a head's size is from 1 to ${LARGEST_SIZE}, and a length at most 2²⁹`
              : undefined;
  if (problem)
    throw new RangeError(`attention: the shapes ${[q, k, v].map((x) => showShape(x.shape)).join(', ')} ${problem}.`);
  return [query, key, value];
}

/** As in ONNX, a mask with fewer keys than there are hides the rest. */
function checkMask(mask: Tensor, full: readonly number[]): void {
  const { dtype, shape } = checkTensor(mask, 'attention: the mask');
  if (dtype !== 'bool' && !isFloat(dtype)) {
    throw new TypeError(`attention: the mask must be bools or floats, not ${dtype}. Compare first, as in mask.ne(0).`);
  }
  const [rows, heads, queries, keys] = [1, 1, 1, ...shape].slice(-4);
  if (
    shape.length < 1 ||
    shape.length > 4 ||
    keys > full[3] ||
    [rows, heads, queries].some((size, i) => size !== 1 && size !== full[i])
  ) {
    throw new RangeError(`attention: a mask of shape ${showShape(shape)} does not broadcast to ${showShape(full)}.`);
  }
  if (keys === 1 && full[3] > 1) {
    throw new RangeError(
      `attention: a mask of shape ${showShape(shape)} could mean the first key alone, or all ${full[3]}. ` +
        'Give it an element for each key, with broadcastTo or pad.',
    );
  }
}

/**
 * The strides of the rows, the heads and the positions, for [rows, heads, length, size] or [rows, length, heads × size].
 * An axis of one element has the stride 0.
 */
export function stridesOf({ shape, strides }: Strided, size: number): number[] {
  const of = (axis: number): number => (shape[axis] > 1 ? strides[axis] : 0);
  return shape.length === 4 ? [of(0), of(1), of(2)] : [of(0), size, of(1)];
}

/** As [rows, heads, length, size]. */
export function splitHeads(x: Tensor, size: number): Tensor {
  const [rows, length, width] = x.lengths;
  return x.shape.length === 3 ? x.reshape([rows, length, width.div(size), size]).transpose(1, 2) : x;
}

function denseStrides(shape: readonly number[]): Strided {
  return { shape, strides: shape.map((_, axis) => shape.slice(axis + 1).reduce((a, b) => a * b, 1)) };
}

export function outputShape({ inputs: { q }, form, sizes: { rows, heads, queries } }: Problem): number[] {
  return q.shape.length === 3 ? [rows, queries, heads * form.VALUE_SIZE] : [rows, heads, queries, form.VALUE_SIZE];
}

/** The kernels take any strides, as long as each vector is contiguous and, on a GPU, starts a 16-byte run. */
function withVectors(x: Tensor): Tensor {
  const { shape, strides } = x.layout;
  const run = 16 / DTYPES[x.dtype].bytes;
  const steps = [x.offset, ...strides.slice(0, -1).filter((_, axis) => shape[axis] > 1)];
  return strides.at(-1) === 1 && steps.every((step) => step >= 0 && step % run === 0) ? x : flat(x);
}

/** How far a query sees before its position and after it. */
function reachOf({ causal = false, window = Infinity }: AttentionOptions): [before: number, after: number] {
  if (typeof causal !== 'boolean') throw new TypeError(`attention: causal is true or false, not ${describe(causal)}.`);
  const sides: unknown[] = typeof window === 'number' ? [window - 1, window - 1] : Array.isArray(window) ? window : [];
  if (
    sides.length !== 2 ||
    !sides.every((side) => side === Infinity || (Number.isInteger(side) && (side as number) >= 0))
  ) {
    throw new RangeError(
      `attention: the window is a whole number from 1, or [before, after] with each from 0, not ${describe(window)}.`,
    );
  }
  const [before, after] = sides as number[];
  return [before, causal ? 0 : after];
}

function checkPages({ pages, lengths }: AttentionOptions, rows: number, key: Heads): Tensor | undefined {
  if (pages === undefined) return undefined;
  const { dtype, shape } = checkTensor(pages, 'attention: pages');
  if (!['int', 'uint'].includes(DTYPES[dtype].kind) || shape.length !== 2 || shape[0] !== rows) {
    throw new TypeError(
      `attention: pages must be integers of shape [${rows}, count], not ${dtype} of shape ${showShape(shape)}.`,
    );
  }
  if (lengths === undefined)
    throw new TypeError('attention: pages need lengths, which say how many keys each row has.');
  if (key.rows * key.length === 0 || shape[1] * key.length > LONGEST) {
    throw new RangeError(
      "attention: k and v need a page that holds a key, and a row's pages may hold 2²⁹ keys at most.",
    );
  }
  return pages;
}

export function describeAttention(givenQ: Tensor, givenK: Tensor, givenV: Tensor, options: AttentionOptions): Problem {
  const [query, key, value] = checkHeads(givenQ, givenK, givenV, options);
  const { rows, heads, length: queries } = query;
  const offset = pinned(options.offset);
  const { softCap, scale = 1 / Math.sqrt(query.size), precision = 'f32' } = options;
  if (precision !== 'f32' && precision !== 'tf32')
    throw new RangeError(`attention: precision is 'f32' or 'tf32', not ${describe(precision)}.`);
  const [before, after] = reachOf(options);
  if (!Number.isFinite(scale))
    throw new RangeError(`attention: the scale must be a finite number, not ${describe(scale)}.`);
  if (softCap !== undefined && !(Number.isFinite(softCap) && softCap > 0))
    throw new RangeError(`attention: softCap must be a positive number, not ${describe(softCap)}.`);
  if (typeof offset === 'number' && !Number.isInteger(offset))
    throw new RangeError(`attention: the offset must be whole, not ${offset}.`);
  const lengths = options.lengths === undefined ? undefined : checkPerRow(options.lengths, rows, 'attention: lengths');
  const pages = checkPages(options, rows, key);
  const keys = key.length * (pages?.shape[1] ?? 1);
  const [left, right] = [before, after].map((side) => (side < LONGEST ? side : 0));
  const position = typeof offset === 'number' ? Math.max(-queries - right, Math.min(offset, keys + left)) : 0;
  const offsets =
    typeof offset === 'number'
      ? lengths && givenQ.device.full([rows], position, 'i32')
      : offset === undefined
        ? undefined
        : checkPerRow(offset, rows, 'attention: offset');

  const [q, k, v] = [givenQ, givenK, givenV].map(withVectors);
  if (options.mask !== undefined) checkMask(options.mask, [rows, heads, queries, keys]);
  // Scores are no wider than f32 unless q is, and the gradient must round them as the forward pass did.
  const narrowed = options.mask?.dtype === 'f64' && q.dtype !== 'f64' ? options.mask.cast('f32') : options.mask;
  const mask = narrowed && alignMask(narrowed);
  const maskLayout = {
    shape: [1, 1, 1, 1, ...(mask?.shape ?? [])].slice(-4),
    strides: [0, 0, 0, 0, ...(mask?.layout.strides ?? [])].slice(-4),
  };
  const out = denseStrides(
    q.shape.length === 3 ? [rows, queries, heads * value.size] : [rows, heads, queries, value.size],
  );
  const [qRow, qHead, qStep] = stridesOf(q.layout, query.size);
  const [kRow, kHead, kStep] = stridesOf(k.layout, key.size);
  const [vRow, vHead, vStep] = stridesOf(v.layout, value.size);
  const [outRow, outHead, outStep] = stridesOf(out, value.size);
  const [maskRow, maskHead, maskStep] = stridesOf(maskLayout, 0);
  // biome-ignore format: the strides read best by array
  const sizes: Sizes = {
    rows, heads, group: heads / key.heads, queries, keys, keyRows: key.rows,
    offset: position, before: left, after: right, maskKeys: mask ? maskLayout.shape[3] : keys, scale, cap: softCap ?? 0,
    qRow, qHead, qStep,
    kRow, kHead, kStep,
    vRow, vHead, vStep,
    outRow, outHead, outStep,
    maskRow, maskHead, maskStep,
  };
  const others = Object.entries({ lengths, offsets, pages }).flatMap(([name, x]) => (x ? [[name, flat(x)]] : []));
  return {
    stream: streamOf(q, k, v, mask, lengths, offsets, pages),
    sizes,
    inputs: { q, k, v, ...(mask && { mask }), ...Object.fromEntries(others) },
    form: {
      TYPE: q.dtype as FloatDType,
      SIZE: query.size,
      VALUE_SIZE: value.size,
      LIMITS_BEFORE: before < LONGEST,
      LIMITS_AFTER: after < LONGEST,
      CAPPED: softCap !== undefined,
      RISING: scale > 0,
      TF32: precision === 'tf32' && q.dtype === 'f32',
      MERGED: false,
      FOLDED: false,
      POSITIONS: 1,
      PAGE: pages ? key.length : 0,
      MASK_BY_QUERY: sizes.maskStep !== 0,
      ...(k.dtype !== q.dtype && { narrow: k.dtype }),
      mask: mask?.dtype,
      lengths: lengths?.dtype,
      offsets: offsets?.dtype,
      pages: pages?.dtype,
    },
  };
}

/** On a GPU, the rows of a mask are spaced out so that each starts a 16-byte run. */
function alignMask(given: Tensor): Tensor {
  const mask = withVectors(given);
  const [keys, run] = [mask.shape.at(-1) as number, 16 / DTYPES[mask.dtype].bytes];
  if (!mask.contiguous || !mask.device.info.parallel || keys % run === 0 || (mask.shape.at(-2) ?? 1) === 1) return mask;
  const zeros = mask.device.zeros(mask.shape.with(-1, run - (keys % run)), mask.dtype);
  return concat([mask, zeros], -1).slice(-1, 0, keys);
}
