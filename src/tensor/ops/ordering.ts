// Tensor methods in which the order along an axis matters: cumulative sums and sorting.

import { accumulatorOf, type DType, isFloat } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { sizeOf } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { recordOp, tapes, withoutTapes } from '../autograd/tape.js';
import { full } from '../create.js';
import { pick } from '../primitives/indexing.js';
import { scan } from '../primitives/scan.js';
import { type Sorted, sortRows } from '../primitives/sorting/sort.js';
import { checkedTotal, checkWider, magnitudeOf, typesFor } from '../primitives/totals.js';
import { floating } from '../promotion.js';
import { checkAxisOrScalar } from '../strides.js';
import { addMethods, type Tensor } from '../tensor.js';
import { alongAxis } from './along-axis.js';

const dense = (x: Tensor): Tensor => (x.contiguous && !x.layout.weak ? x : x.copy());

function scanAlong(x: Tensor, axis: number, dtype: DType, reverse: boolean): Tensor {
  const types = isFloat(dtype) ? [dtype] : typesFor({ dtype, bound: magnitudeOf(x.dtype) * x.shape[axis] });
  const terms = x.contiguous ? x : x.copy();
  const [sums, ...estimates] = types.map((type) => scan(terms, type, reverse, axis));
  if (sums.dtype === dtype && estimates.length === 0) return sums;
  return sums.apply({ name: 'cumsum', detail: dtype, build: (totals) => checkedTotal(dtype, totals) }, ...estimates);
}

function cumsum(x: Tensor, axis: number, dtype: DType, reverse: boolean): Tensor {
  x.check(x.stream.context, 'The operand of cumsum');
  const sums = withoutTapes(() => scope(() => scanAlong(x, axis, dtype, reverse)));
  if (tapes.length > 0) recordOp('cumsum', (grad) => cumsum(grad, axis, grad.dtype, !reverse), [x], sums, false);
  return sums;
}

/** The first `kept` elements of the order along an axis, or all of them. It leaves its temporaries to a scope. */
function sortAlong(x: Tensor, given: number, descending: boolean, kept?: number): Sorted {
  const axis = checkAxisOrScalar(given, x.shape, 'sort');
  x.check(x.stream.context, 'The operand of sort');
  if (x.shape.length === 0) return { values: x.copy(), indices: full(x.stream, [], 0, 'i32') };
  // Views cost a small sort more than its launch does, so none is made that would change nothing.
  const swapped = (one: Tensor): Tensor => dense(axis === x.shape.length - 1 ? one : one.transpose(axis, -1));
  const sorted = withoutTapes(() => {
    const rows = swapped(x);
    const [others, length] = [rows.shape.slice(0, -1), x.shape[axis]];
    const isMatrix = others.length === 1;
    const found = sortRows(isMatrix ? rows : rows.reshape([sizeOf(others), length]), descending, kept ?? length);
    const restored = (part: Tensor): Tensor => swapped(isMatrix ? part : part.reshape([...others, kept ?? length]));
    return { values: restored(found.values), indices: restored(found.indices) };
  });
  if (tapes.length > 0)
    recordOp('sort', pick({ op: 'sort', axis, picks: 'elements' }).gradient, [x, sorted.indices], sorted.values);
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
