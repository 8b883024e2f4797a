// Counts integers, or sums their weights, in bins.

import { memoise } from '../../../base/containers/memoise.js';
import { accumulatorOf, type DType, isFloat } from '../../../base/dtype.js';
import { sizeOf } from '../../../base/shape.js';
import { kernel } from '../../../kernel/kernel.js';
import type { Primitive } from '../../primitive.js';
import { floating } from '../../promotion.js';
import type { Tensor } from '../../tensor.js';
import { broadcast, cast, constant, length, make, map, type Value } from '../../value.js';
import { asIndices } from '../indexing.js';
import { integerTotal, magnitudeOf } from '../totals.js';

const BLOCK = 256;
/** The most bins that a block counts in shared memory. */
const MOST_SHARED_BINS = 8192;

/** The second operand has the weights. Each is added to its bin by an atomic in global memory. */
export function weightedBins(bins: number): Primitive {
  return {
    name: 'bincount',
    detail: `${bins}`,
    build([x, weights]) {
      const indices = asIndices(x, 'bincount', 'the values');
      const { shape } = indices;
      const bound = broadcast(length(bins, indices.node.dtype), shape);
      const checked = map('checkBin', indices.node.dtype, indices, bound);
      const scatter = {
        kind: 'scatter',
        reduction: 'sum',
        step: 1,
        into: { strides: bound.strides, offset: 0 },
      } as const;
      const totalIn = (type: DType): Value =>
        sizeOf(shape) === 0
          ? broadcast(constant(0, type), [bins])
          : make(scatter, type, [bins], [broadcast(cast(weights, type), shape), checked, bound]);
      if (weights.weak) return totalIn('i32');
      const { dtype } = weights.node;
      if (isFloat(dtype)) return cast(totalIn(accumulatorOf(dtype)), floating(dtype));
      return integerTotal({ dtype: accumulatorOf(dtype), bound: magnitudeOf(dtype) * sizeOf(shape) }, totalIn);
    },
    gradient: (grad, _, [x]) => grad.take(x as Tensor),
  };
}

const countInBlocks = memoise((dtype: 'i32') =>
  kernel(
    { x: `${dtype}[]`, counts: 'i32[]' },
    ({ x, counts }, t) => {
      const ours = t.shared('i32');
      const bins = counts.length;
      for (let bin = t.local.x; bin < bins; bin += t.blockSize.x) ours[bin] = 0;
      t.barrier();
      for (let i = t.global.x; i < x.length; i += t.threads.x) {
        const bin = x[i];
        t.assert(bin >= 0 && bin < bins, 'a value of bincount is not one of the bins', bin, bins);
        if (bin >= 0 && bin < bins) t.atomicAdd(ours, bin, 1);
      }
      t.barrier();
      for (let bin = t.local.x; bin < bins; bin += t.blockSize.x)
        if (ours[bin] > 0) t.atomicAdd(counts, bin, ours[bin]);
    },
    { name: 'bincount', maxThreads: BLOCK },
  ),
);

/** Atomics on a few addresses in global memory take turns, so with few bins each block of a GPU counts on its own first. */
export function countBins(x: Tensor, bins: number): Tensor {
  const { stream } = x;
  const { parallel, processors } = stream.device.info;
  if (!parallel || bins === 0 || bins > MOST_SHARED_BINS || x.size < 16 * Math.max(bins, BLOCK))
    return x.apply(weightedBins(bins), 1);
  const counts = stream.zeros('i32', bins).asTensor();
  const blocks = Math.min(8 * processors, Math.ceil(x.size / Math.max(4 * bins, 8 * BLOCK)));
  const args = { x: x.contiguous ? x : x.copy(), counts };
  stream.launch(countInBlocks(x.dtype as 'i32'), { blocks, block: BLOCK, sharedBytes: 4 * bins }, args);
  return counts;
}
