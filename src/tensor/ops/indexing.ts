// Tensor methods that read and write by index. An index out of range is a fault.

import { accumulatorOf, type DType, isFloat } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { type Count, pinned } from '../../base/length.js';
import { checkOptions } from '../../base/options.js';
import { showShape } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { arange, full } from '../create.js';
import type { Operand } from '../primitive.js';
import { GATHER, type Indexing, joinInto, pick, replaceIn, sumInto } from '../primitives/indexing.js';
import { ONE_HOT } from '../primitives/softmax.js';
import { checkWider } from '../primitives/totals.js';
import { broadcastsTo, checkAxis } from '../strides.js';
import { addMethods, Tensor } from '../tensor.js';
import { concat } from './joining.js';

export interface ScatterOptions {
  /** How updates join what is there. Without it they replace it, and of several for one place the last wins. */
  reduce?: 'add' | 'mul' | 'max' | 'min' | 'mean';
  /** The type of the result, which must hold every value of the tensor's own. Overflow of integers is a fault. */
  dtype?: DType;
}

/** 0, 1, … along one axis of a tensor with this many. */
function countAlong({ stream }: Tensor, rank: number, axis: number, count: number): Tensor {
  return arange(stream, count).reshape(Array.from({ length: rank }, (_, i) => (i === axis ? count : 1)));
}

/** The same along `axis`, and as long as x along the others. */
function grown(part: Tensor, x: Tensor, axis: number, value: number): Tensor {
  const widths = x.shape.map((size, i): [number, number] => [0, i === axis ? 0 : size - part.shape[i]]);
  return widths.some(([, after]) => after > 0) ? part.pad(widths, { value }) : part;
}

/** There is no atomic multiply, so each element scans all the updates along its axis. */
function multiply(x: Tensor, indices: Tensor, updates: Tensor, { axis }: Indexing): Tensor {
  const rank = x.shape.length;
  const places = countAlong(x, rank, axis, x.shape[axis]);
  const targets = places.broadcastTo(x.shape).takeAlong(indices, axis);
  const hit = targets.unsqueeze(axis).eq(places.unsqueeze(axis + 1));
  if (isFloat(x.dtype) || x.dtype === 'bool') {
    return x.mul(grown(hit.where(updates.unsqueeze(axis), 1).prod(axis + 1), x, axis, 1)).cast(x.dtype);
  }
  // What was there is one of the factors, so that overflow is judged on the whole product.
  const first = x.unsqueeze(axis + 1);
  const factors = grown(hit.where(updates.unsqueeze(axis), 1), first, axis + 1, 1);
  return concat([first, factors], axis + 1).prod(axis + 1, { dtype: x.dtype });
}

/** What was there counts as one of the values, and integers round down, as in PyTorch. */
function average(x: Tensor, indices: Tensor, updates: Tensor, indexing: Indexing): Tensor {
  const sumOf = (values: Tensor): Tensor => values.apply(sumInto(indexing, x.shape), indices);
  const wide = accumulatorOf(x.dtype);
  const counts = sumOf(full(x.stream, indices.shape, 1, wide)).add(1);
  if (isFloat(wide)) return sumOf(updates.cast(wide)).add(x).div(counts).cast(x.dtype);
  // A sum of integers may not fit though their mean does, so each is divided first, and the remainders are summed apart.
  const divisors = counts.takeAlong(indices, indexing.axis);
  const floor = { rounding: 'floor' } as const;
  const quotients = sumOf(updates.div(divisors, floor)).add(x.div(counts, floor));
  const remainders = sumOf(updates.mod(divisors).cast('i64')).add(x.mod(counts).cast('i64'));
  return quotients.add(remainders.div(counts.cast('i64'), floor).cast(wide)).cast(x.dtype);
}

class IndexingOps {
  /** The rows that `indices` names, as an embedding does. A negative index is a fault too. */
  gather(this: Tensor, indices: Tensor, extra?: never): Tensor {
    // A number is a valid operand, so PyTorch's call would give that row.
    if (extra !== undefined)
      throw new TypeError(
        "gather takes only the ids of rows. PyTorch's gather(axis, indices) is takeAlong(indices, axis).",
      );
    return this.apply(GATHER, indices);
  }

  /** The slices along an axis that `indices` names, whose axes take the place of that one. Negative indices count from the end. */
  take(this: Tensor, indices: Tensor, axis = 0): Tensor {
    return this.apply(pick({ op: 'take', axis: checkAxis(axis, this.shape, 'take'), picks: 'slices' }), indices);
  }

  /** An element for each index, which replaces the element's own along this axis: PyTorch's `gather`. */
  takeAlong(this: Tensor, indices: Tensor, axis = -1): Tensor {
    return this.apply(
      pick({ op: 'takeAlong', axis: checkAxis(axis, this.shape, 'takeAlong'), picks: 'elements' }),
      indices,
    );
  }

  /** A copy with `updates` at the places that `takeAlong` would read. */
  scatter(this: Tensor, indices: Tensor, updates: Operand, axis = -1, options: ScatterOptions = {}): Tensor {
    checkOptions(options, ['reduce', 'dtype'], 'scatter');
    const { reduce, dtype } = options;
    if (dtype !== undefined) {
      return this.cast(checkWider(dtype, this.dtype, 'scatter')).useOnce((x) =>
        x.scatter(indices, updates, axis, { reduce }),
      );
    }
    const indexing = { op: 'scatter', axis: checkAxis(axis, this.shape, 'scatter'), picks: 'elements' } as const;
    if (!(indices instanceof Tensor))
      throw new TypeError(`scatter takes a tensor of indices first, not ${describe(indices)}.`);
    if (updates instanceof Tensor && !broadcastsTo(updates.shape, indices.shape)) {
      throw new RangeError(
        `scatter: updates of shape ${showShape(updates.shape)} do not broadcast to the indices' ${showShape(indices.shape)}.`,
      );
    }
    if (reduce !== undefined && !['add', 'mul', 'max', 'min', 'mean'].includes(reduce)) {
      throw new RangeError(`scatter: reduce is 'add', 'mul', 'max', 'min' or 'mean', not ${describe(reduce)}.`);
    }
    if (indices.size === 0) return this.copy();
    // A result with no elements has no kernel, and so could not fault.
    if (this.shape[indexing.axis] === 0)
      throw new RangeError(`scatter: axis ${indexing.axis} is empty, so every index is out of range.`);
    return scope(() => {
      const given = updates instanceof Tensor ? updates : full(this.stream, [], updates, this.dtype);
      const each = (given.dtype === this.dtype ? given : given.cast(this.dtype)).broadcastTo(indices.shape);
      if (reduce === undefined) return this.apply(replaceIn(indexing), each, indices);
      if (reduce === 'mul') return multiply(this, indices, each, indexing);
      if (reduce === 'mean') return average(this, indices, each, indexing);
      return this.apply(joinInto(indexing, reduce === 'add' ? 'sum' : reduce), each, indices);
    });
  }

  /** A new last axis of `classes` elements, with one at each of these integers and zero elsewhere. */
  oneHot(this: Tensor, count: Count, dtype: DType = 'f32'): Tensor {
    const classes = pinned(count);
    if (!Number.isSafeInteger(classes) || classes < 1)
      throw new RangeError(`oneHot takes the number of classes, 1 or more, not ${describe(classes)}.`);
    if (isFloat(this.dtype) || this.dtype === 'bool')
      throw new TypeError(`oneHot needs integers, not ${this.dtype}. Use cast('i32').`);
    return scope(() =>
      full(this.stream, [], 0, dtype)
        .broadcastTo([...this.shape, classes])
        .apply(ONE_HOT, this),
    );
  }
}

declare module '../tensor.js' {
  interface Tensor extends IndexingOps {}
}

addMethods(IndexingOps);
