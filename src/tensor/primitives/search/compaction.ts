// Stream compaction: lists the places where a mask is true, and moves elements to and from such a list.

import { accumulatorOf } from '../../../base/dtype.js';
import { sizeOf } from '../../../base/shape.js';
import { kernel } from '../../../kernel/kernel.js';
import type { Primitive } from '../../primitive.js';
import { denseStrides, type Shape } from '../../strides.js';
import type { Tensor } from '../../tensor.js';
import { broadcast, cast, constant, length, make, map, type Value } from '../../value.js';
import { along } from '../placing.js';
import { scan } from '../scan.js';

const BLOCK = 256;
/** The elements of the mask that a block takes. */
const TILE = 2048;
const OPTIONS = { constants: { TILE }, maxThreads: BLOCK } as const;

const countTiles = kernel(
  { mask: 'bool[]', counts: 'i32[]' },
  ({ mask, counts }, t, { TILE }) => {
    const end = Math.min((t.block.x + 1) * TILE, mask.length);
    let mine = 0;
    for (let i = t.block.x * TILE + t.local.x; i < end; i += t.blockSize.x) if (mask[i]) mine++;
    const ours = t.blockSum(mine);
    if (t.local.x === 0) counts[t.block.x] = ours;
  },
  { ...OPTIONS, name: 'countTrue', writes: ['counts'] },
);

/** `ends` has the running count at the end of each tile. The list is gathered in shared memory, so that its stores coalesce. */
const listTiles = kernel(
  { mask: 'bool[]', ends: 'i32[]', places: 'i32[]', count: 'i32[]' },
  ({ mask, ends, places, count }, t, { TILE }) => {
    const list = t.shared('i32', TILE);
    const each = Math.trunc(TILE / t.blockSize.x);
    const first = t.block.x * TILE + t.local.x * each;
    const end = Math.min(first + each, mask.length);
    let mine = 0;
    for (let i = first; i < end; i++) if (mask[i]) mine++;
    let next = t.blockScan(mine) - mine;
    for (let i = first; i < end; i++) if (mask[i]) list[next++] = i;
    t.barrier();
    const start = t.block.x > 0 ? ends[t.block.x - 1] : 0;
    const last = Math.min(ends[t.block.x], places.length);
    for (let i = start + t.local.x; i < last; i += t.blockSize.x) places[i] = list[i - start];
    const total = ends[ends.length - 1];
    for (let i = total + t.global.x; i < places.length; i += t.threads.x) places[i] = -1;
    if (t.global.x === 0) count[0] = total;
  },
  { ...OPTIONS, name: 'listTrue', writes: ['places', 'count'] },
);

export interface Compacted {
  /** The row-major places of the first true elements, in order, and then -1. */
  readonly places: Tensor;
  /** How many elements are true, which may be more than there are places. */
  readonly count: Tensor;
}

/** The mask is a contiguous bool tensor of under 2³¹ elements. It leaves its temporaries to a scope. */
export function compact(mask: Tensor, size: number): Compacted {
  const { stream } = mask;
  // On the CPU device one thread takes a whole tile, in a plain loop.
  const shape = { blocks: Math.max(1, Math.ceil(mask.size / TILE)), block: stream.device.info.parallel ? BLOCK : 1 };
  const counts = stream.empty('i32', shape.blocks).asTensor([1, shape.blocks, 1]);
  stream.launch(countTiles, shape, { mask, counts });
  const result = { places: stream.empty('i32', size).asTensor(), count: stream.empty('i32', 1).asTensor([]) };
  stream.launch(listTiles, shape, { mask, ends: shape.blocks > 1 ? scan(counts, 'i32') : counts, ...result });
  return result;
}

/** A vector as a view that lies along one axis of a shape. */
function lyingAlong(vector: Value, shape: Shape, axis: number): Value {
  const strides = shape.map((_, other) => (other === axis ? vector.strides[0] : 0));
  return { ...vector, shape: shape.with(axis, vector.shape[0]), strides };
}

/** The slices of the first operand at the places that the second lists. Where a place is -1, it gives the third. */
export function takeListed(axis: number): Primitive {
  return {
    name: 'takeListed',
    detail: `${axis}`,
    build([x, list, fill]) {
      const { dtype } = x.node;
      const places = lyingAlong(list, x.shape, axis);
      return map(
        'where',
        dtype,
        map('ge', 'bool', places, constant(0, 'i32')),
        along(x, axis, places),
        cast(fill, dtype),
      );
    },
    gradient(grad, index, operands) {
      const [x, list] = operands as Tensor[];
      if (index === 0) return grad.apply(putListed(axis, x.shape), list);
      return list
        .reshape(x.shape.map((_, other) => (other === axis ? list.size : 1)))
        .lt(0)
        .where(grad, 0);
    },
  };
}

/** The adjoint of `takeListed`: zeros of this shape, with each slice at its place. A scatter skips the places that are -1. */
function putListed(axis: number, shape: Shape): Primitive {
  return {
    name: 'putListed',
    detail: `${axis} ${shape}`,
    build([slices, list]) {
      const { dtype } = slices.node;
      if (sizeOf(slices.shape) === 0 || sizeOf(shape) === 0) return broadcast(constant(0, dtype), shape);
      const [wide, strides] = [accumulatorOf(dtype), denseStrides(shape)];
      const into = { strides: strides.with(axis, 0), offset: 0 };
      const operands = [
        cast(slices, wide),
        lyingAlong(list, shape, axis),
        broadcast(length(shape[axis], 'i32'), slices.shape),
      ];
      return cast(make({ kind: 'scatter', reduction: 'sum', step: strides[axis], into }, wide, shape, operands), dtype);
    },
    gradient: (grad, _, [, list]) => grad.apply(takeListed(axis), list, 0),
  };
}
