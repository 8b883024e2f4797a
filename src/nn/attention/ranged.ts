// Attention over lengths that vary between the calls of a compiled function. It runs on the padded tensors, and the
// true lengths become each row's `lengths` and `offset`.

import { memoise } from '../../base/containers/memoise.js';
import type { DType } from '../../base/dtype.js';
import { Length, pinned, sameLengths, varies } from '../../base/length.js';
import { kernel, type Tensor } from '../../index.js';
import { checkPerRow, flat, streamOf } from '../operands.js';
import type { AttentionOptions } from './describe.js';

type Attend = (q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions) => Tensor;

/** Attention's own check would let a length reach into the padding. */
const checkLengths = memoise((dtype: DType) =>
  kernel(
    { lengths: `${dtype as 'i32'}[]`, keys: 'i32', checked: 'i32[]' },
    ({ lengths, keys, checked }, t) => {
      const row = t.i32(t.global.x);
      const length = lengths[row];
      const fits = length >= 0 && length <= keys;
      t.assert(fits, 'a length is negative or past the keys', length, keys, row);
      checked[row] = fits ? t.i32(length) : 0;
    },
    { name: 'attention', writes: ['checked'] },
  ),
);

const positionsOf = (x: Tensor): number => (x.shape.length === 4 ? 2 : 1);

export function hasVaryingLengths(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): boolean {
  return [q, k, v, options.mask, options.lengths, options.offset].some((one) => (one as Tensor | Length)?.varies);
}

/** If they differ, the call is traced for its own lengths, which gives the result or the real message. */
function checkAgreement(q: Tensor, k: Tensor, v: Tensor, { mask, lengths, offset, pages }: AttentionOptions): void {
  const [rows, queries, keys] = [q.lengths[0], q.lengths[positionsOf(q)], k.lengths[positionsOf(k)]];
  for (const x of [q, k, v]) {
    for (const [axis, length] of x.lengths.entries()) {
      if ((axis > 0 && axis !== positionsOf(x)) || (pages && x !== q)) pinned(length);
    }
  }
  const one = Length.of(1);
  const [maskRows, maskHeads, maskQueries, maskKeys] = [one, one, one, ...(mask?.lengths ?? [keys])].slice(-4);
  pinned(maskHeads);
  const perRow = [lengths, offset, pages ?? k].filter((x) => typeof x === 'object' && !(x instanceof Length));
  const agree =
    sameLengths(k.lengths.slice(0, -1), v.lengths.slice(0, -1)) &&
    perRow.every((x) => (x as Tensor).lengths[0].equals(rows)) &&
    (maskRows.equals(1) || maskRows.equals(rows)) &&
    (maskQueries.equals(1) || maskQueries.equals(queries)) &&
    (!(keys.varies || maskKeys.varies) || maskKeys.equals(keys));
  if (!agree) throw new RangeError("attention: the operands' lengths differ.");
}

function keysByRow(given: Tensor | undefined, q: Tensor, keys: Length): Tensor | undefined {
  const [rows] = q.padded.shape;
  const lengths = given && checkPerRow(given.zeroed([0]), rows, 'attention: lengths');
  if (!keys.varies) return lengths;
  if (lengths === undefined) return q.device.full([rows], keys, 'i32');
  const stream = streamOf(lengths);
  const checked = stream.empty('i32', rows).asTensor();
  stream.launch(checkLengths(lengths.dtype), { threads: rows }, { lengths: flat(lengths), keys, checked });
  return checked;
}

/** Padded tensors may differ in size, as a slice of a short table does. This cuts the given axis of each to the least. */
function evened(wholes: readonly Tensor[], axes: readonly (number | undefined)[]): Tensor[] {
  const sizes = wholes.map((x, i) => (axes[i] === undefined ? 1 : (x.shape.at(axes[i]) ?? 1)));
  const least = Math.min(...sizes.filter((size) => size > 1));
  return wholes.map((x, i) => (sizes[i] > least ? x.slice(axes[i] as number, 0, least) : x));
}

export function attendOverRange(attend: Attend, q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): Tensor {
  checkAgreement(q, k, v, options);
  const [queries, keys] = [q.lengths[positionsOf(q)], k.lengths[positionsOf(k)]];
  const lengths = keysByRow(options.lengths, q, keys);
  const firstPosition = ({ offset, causal, window }: AttentionOptions): Tensor | number | undefined => {
    if (varies(offset)) return q.device.full([q.padded.shape[0]], offset, 'i32');
    if (offset !== undefined)
      return typeof offset === 'object' && 'stream' in offset ? offset.zeroed([0]) : pinned(offset);
    if (!causal && window === undefined) return undefined;
    return options.lengths ? lengths?.cast('i32').sub(queries) : 0;
  };
  // Keys past a row's length are never read, so their padding matters only to a gradient.
  let wholes = [q, k, v, ...(options.mask ? [options.mask] : [])].map((x) => x.zeroed([]));
  if (queries.varies) wholes = evened(wholes, [positionsOf(q), undefined, undefined, -2]);
  if (keys.varies) wholes = evened(wholes, [undefined, positionsOf(k), positionsOf(v), -1]);
  const [query, key, value, mask] = wholes;
  const out = attend(query, key, value, {
    ...options,
    lengths,
    offset: firstPosition(options),
    mask,
  });
  return out.cutTo(q.lengths.with(-1, Length.of(out.shape.at(-1) as number)));
}
