// Checks attention's operands, and describes the work to the kernels.

import { type FloatDType, isFloat } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { showShape } from '../../base/shape.js';
import type { Tensor } from '../../index.js';
import { checkPerRow, checkTensor, flat, streamOf } from '../operands.js';
import type { Problem, Sizes } from './problem.js';

export interface AttentionOptions {
  /** Bools that keep a key where they are true, or floats to add to the scores. It broadcasts over rows, heads and queries. */
  mask?: Tensor;
  /** Query i sees the keys up to i + offset. */
  causal?: boolean;
  /**
   * The first query's position, for all rows or for each. By default it is `lengths` minus the number of queries, or
   * the length of `past`, or 0.
   */
  offset?: number | Tensor;
  /** The keys of each row that are not padding. The rest are never read. */
  lengths?: Tensor;
  /** By default one over the square root of a head's size. */
  scale?: number;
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
    if (isFloat(checkTensor(x, `attention: ${name}`).dtype) && x.dtype === q.dtype) continue;
    throw new TypeError(`attention: q, k and v must be floats of one type, but ${name} is ${x.dtype}. Cast it.`);
  }
  const query = headsOf(q, 'q', 'heads', options.heads);
  const kvHeads = options.kvHeads ?? (k.shape.length === 3 ? k.shape[2] / query.size : undefined);
  const [key, value] = [headsOf(k, 'k', 'kvHeads', kvHeads), headsOf(v, 'v', 'kvHeads', kvHeads)];
  const problem =
    key.rows !== query.rows || value.rows !== query.rows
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
function maskSizes(
  mask: Tensor | undefined,
  full: readonly number[],
): Pick<Sizes, `mask${'Row' | 'Head' | 'Query' | 'Keys'}`> {
  if (mask === undefined) return { maskRow: 0, maskHead: 0, maskQuery: 0, maskKeys: full[3] };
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
  return {
    maskRow: rows > 1 ? heads * queries * keys : 0,
    maskHead: heads > 1 ? queries * keys : 0,
    maskQuery: queries > 1 ? keys : 0,
    maskKeys: keys,
  };
}

export function describeAttention(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): Problem {
  const [query, key, value] = checkHeads(q, k, v, options);
  const { rows } = query;
  const { causal = false, offset, scale = 1 / Math.sqrt(query.size) } = options;
  if (typeof causal !== 'boolean') throw new TypeError(`attention: causal is true or false, not ${describe(causal)}.`);
  if (!Number.isFinite(scale))
    throw new RangeError(`attention: the scale must be a finite number, not ${describe(scale)}.`);
  if (typeof offset === 'number' && !Number.isInteger(offset))
    throw new RangeError(`attention: the offset must be whole, not ${offset}.`);
  const lengths = options.lengths === undefined ? undefined : checkPerRow(options.lengths, rows, 'attention: lengths');
  const offsets =
    typeof offset === 'number'
      ? lengths && q.device.full([rows], Math.max(-LONGEST, Math.min(offset, LONGEST)), 'i32')
      : offset === undefined
        ? undefined
        : checkPerRow(offset, rows, 'attention: offset');
  const sizes = {
    heads: query.heads,
    group: query.heads / key.heads,
    queries: query.length,
    keys: key.length,
    scale,
    offset: typeof offset === 'number' ? Math.max(-query.length, Math.min(offset, key.length)) : 0,
    ...maskSizes(options.mask, [rows, query.heads, query.length, key.length]),
  };
  // Scores are no wider than f32 unless q is, and the gradient must round them as the forward pass did.
  const mask = options.mask?.dtype === 'f64' && q.dtype !== 'f64' ? options.mask.cast('f32') : options.mask;
  const given = Object.entries({ q, k, v, mask, lengths, offsets }).filter(
    (entry): entry is [string, Tensor] => entry[1] !== undefined,
  );
  return {
    stream: streamOf(q, k, v, mask, lengths, offsets),
    rows,
    sizes,
    inputs: Object.fromEntries(given.map(([name, x]) => [name, flat(x)])),
    form: {
      TYPE: q.dtype as FloatDType,
      SIZE: query.size,
      VALUE_SIZE: value.size,
      PACKED_QUERIES: q.shape.length === 3,
      PACKED_KEYS: k.shape.length === 3,
      CAUSAL: causal,
      mask: mask?.dtype,
      lengths: lengths?.dtype,
      offsets: offsets?.dtype,
    },
  };
}
