// Tensor methods in which the order along an axis matters: cumulative sums and sorting.

import { accumulatorOf, type DType, isFloat } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { sizeOf } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { customOp } from '../autograd/custom.js';
import { withoutTapes } from '../autograd/tape.js';
import { scan } from '../primitives/scan.js';
import { sortRows } from '../primitives/sorting.js';
import { checkedTotal, checkWider, magnitudeOf, typesFor } from '../primitives/totals.js';
import { floating } from '../promotion.js';
import { checkAxisOrScalar } from '../strides.js';
import { addMethods, type Tensor } from '../tensor.js';
import { alongAxis } from './along-axis.js';

export interface Sorted {
  readonly values: Tensor;
  /** i32: where each value was along the axis. */
  readonly indices: Tensor;
}

/** In at least 32 bits. */
function scanAlong(x: Tensor, axis: number, dtype: DType): Tensor {
  const { shape } = x;
  const terms = accumulatorOf(x.dtype) !== accumulatorOf(dtype) ? x.cast(dtype) : x.contiguous ? x : x.copy();
  const lines = [sizeOf(shape.slice(0, axis)), shape[axis], sizeOf(shape.slice(axis + 1))];
  return scan(terms.reshape(lines)).reshape(shape);
}

const cumsum = customOp({
  name: 'cumsum',
  forward(x: Tensor, axis: number, dtype: DType): Tensor {
    const types = isFloat(dtype) ? [dtype] : typesFor({ dtype, bound: magnitudeOf(x.dtype) * x.shape[axis] });
    const [sums, ...estimates] = types.map((type) => scanAlong(x, axis, type));
    if (sums.dtype === dtype && estimates.length === 0) return sums;
    if (isFloat(dtype)) return sums.cast(dtype);
    return sums.apply({ name: 'cumsum', detail: dtype, build: (totals) => checkedTotal(dtype, totals) }, ...estimates);
  },
  gradient: (grad, { inputs: [, axis] }) => [grad.flip(axis).cumsum(axis).flip(axis)],
});

class OrderingOps {
  /** Each element plus all before it along an axis. Types and overflow are as in `sum`. */
  cumsum(this: Tensor, axis = -1, options: { dtype?: DType } = {}): Tensor {
    checkOptions(options, ['dtype'], 'cumsum');
    const usual = isFloat(this.dtype) ? floating(this.dtype) : accumulatorOf(this.dtype);
    const dtype = options.dtype === undefined ? usual : checkWider(options.dtype, this.dtype, 'cumsum');
    return alongAxis(this, axis, 'cumsum', (x, along) => cumsum(x, along, dtype));
  }

  /** The i32 indices that would sort an axis. Equal elements keep their order, and NaN counts as the largest. */
  argsort(this: Tensor, axis = -1, options: { descending?: boolean } = {}): Tensor {
    checkOptions(options, ['descending'], 'sort');
    const { descending = false } = options;
    const order = (x: Tensor): Tensor => {
      const rows = x.transpose(axis, -1);
      const keys = x.dtype === 'bool' ? rows.cast('u8') : rows.contiguous ? rows : rows.copy();
      return sortRows(keys, Boolean(descending)).transpose(axis, -1);
    };
    return withoutTapes(() => scope(() => alongAxis(this, axis, 'sort', order)));
  }

  sort(this: Tensor, axis = -1, options?: { descending?: boolean }): Sorted {
    const indices = this.argsort(axis, options);
    return { values: this.shape.length > 0 ? this.takeAlong(indices, axis) : this.copy(), indices };
  }

  /** The k largest along an axis, in order, or with `largest: false` the smallest. Of equal ones, the earlier comes first. */
  topK(this: Tensor, k: number, axis = -1, options: { largest?: boolean } = {}): Sorted {
    checkOptions(options, ['largest'], 'topK');
    const { largest = true } = options;
    const size = this.shape[checkAxisOrScalar(axis, this.shape, 'topK')] ?? 1;
    if (!Number.isInteger(k) || k < 0 || k > size)
      throw new RangeError(`topK: k must be from 0 to ${size}, not ${describe(k)}.`);
    if (this.shape.length === 0) return this.sort();
    return scope(() => {
      const indices = this.argsort(axis, { descending: largest }).slice(axis, 0, k).copy();
      return { values: this.takeAlong(indices, axis), indices };
    });
  }
}

declare module '../tensor.js' {
  interface Tensor extends OrderingOps {}
}

addMethods(OrderingOps);
