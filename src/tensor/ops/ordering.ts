// Tensor methods in which the order along an axis matters: cumulative sums and sorting.

import { accumulatorOf, type DType, isFloat } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { sizeOf } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { customOp } from '../autograd/custom.js';
import { recordOp, withoutTapes } from '../autograd/tape.js';
import { full } from '../create.js';
import { pick } from '../primitives/indexing.js';
import { scan } from '../primitives/scan.js';
import { type Sorted, sortRows } from '../primitives/sorting/sort.js';
import { checkedTotal, checkWider, magnitudeOf, typesFor } from '../primitives/totals.js';
import { floating } from '../promotion.js';
import { checkAxisOrScalar } from '../strides.js';
import { addMethods, type Tensor } from '../tensor.js';
import { alongAxis } from './along-axis.js';

function scanAlong(x: Tensor, axis: number, dtype: DType, reverse: boolean): Tensor {
  const { shape } = x;
  const lines = [sizeOf(shape.slice(0, axis)), shape[axis], sizeOf(shape.slice(axis + 1))];
  return scan((x.contiguous ? x : x.copy()).reshape(lines), dtype, reverse).reshape(shape);
}

const cumsum: (x: Tensor, axis: number, dtype: DType, reverse: boolean) => Tensor = customOp({
  name: 'cumsum',
  forward(x: Tensor, axis: number, dtype: DType, reverse: boolean): Tensor {
    const types = isFloat(dtype) ? [dtype] : typesFor({ dtype, bound: magnitudeOf(x.dtype) * x.shape[axis] });
    const [sums, ...estimates] = types.map((type) => scanAlong(x, axis, type, reverse));
    if (sums.dtype === dtype && estimates.length === 0) return sums;
    return sums.apply({ name: 'cumsum', detail: dtype, build: (totals) => checkedTotal(dtype, totals) }, ...estimates);
  },
  gradient: (grad, { inputs: [, axis, , reverse] }) => [cumsum(grad, axis, grad.dtype, !reverse)],
});

const dense = (x: Tensor): Tensor => (x.contiguous && !x.layout.weak ? x : x.copy());

/** The first `kept` elements of the order along an axis, or all of them. It leaves its temporaries to a scope. */
function sortAlong(x: Tensor, given: number, descending: boolean, kept?: number): Sorted {
  const axis = checkAxisOrScalar(given, x.shape, 'sort');
  if (x.shape.length === 0) return { values: x.copy(), indices: full(x.stream, [], 0, 'i32') };
  const sorted = withoutTapes(() => {
    const rows = dense(x.transpose(axis, -1));
    const [others, length] = [rows.shape.slice(0, -1), x.shape[axis]];
    const found = sortRows(rows.reshape([sizeOf(others), length]), descending, kept ?? length);
    const [values, indices] = [found.values, found.indices].map((part) =>
      dense(part.reshape([...others, kept ?? length]).transpose(axis, -1)),
    );
    return { values, indices };
  });
  const { gradient } = pick({ op: 'sort', axis, picks: 'elements' });
  recordOp('sort', gradient, [x, sorted.indices], sorted.values);
  return sorted;
}

class OrderingOps {
  /** Each element plus all before it along an axis. Types and overflow are as in `sum`. */
  cumsum(this: Tensor, axis = -1, options: { dtype?: DType } = {}): Tensor {
    checkOptions(options, ['dtype'], 'cumsum');
    const usual = isFloat(this.dtype) ? floating(this.dtype) : accumulatorOf(this.dtype);
    const dtype = options.dtype === undefined ? usual : checkWider(options.dtype, this.dtype, 'cumsum');
    return alongAxis(this, axis, 'cumsum', (x, along) => cumsum(x, along, dtype, false));
  }

  /** The i32 indices that would sort an axis. Equal elements keep their order, and NaN counts as the largest. */
  argsort(this: Tensor, axis = -1, options?: { descending?: boolean }): Tensor {
    return withoutTapes(() => scope(() => this.sort(axis, options).indices));
  }

  sort(this: Tensor, axis = -1, options: { descending?: boolean } = {}): Sorted {
    checkOptions(options, ['descending'], 'sort');
    return scope(() => sortAlong(this, axis, Boolean(options.descending)));
  }

  /** The k largest along an axis, in order, or with `largest: false` the smallest. Of equal ones, the earlier comes first. */
  topK(this: Tensor, k: number, axis = -1, options: { largest?: boolean } = {}): Sorted {
    checkOptions(options, ['largest'], 'topK');
    const { largest = true } = options;
    const size = this.shape[checkAxisOrScalar(axis, this.shape, 'topK')] ?? 1;
    if (!Number.isInteger(k) || k < 0 || k > size)
      throw new RangeError(`topK: k must be from 0 to ${size}, not ${describe(k)}.`);
    return scope(() => sortAlong(this, axis, Boolean(largest), k));
  }
}

declare module '../tensor.js' {
  interface Tensor extends OrderingOps {}
}

addMethods(OrderingOps);
