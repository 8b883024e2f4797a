// The rules for reading by index, where the table's lengths or those of the indices vary.

import type { DType } from '../../base/dtype.js';
import type { Primitive } from '../primitive.js';
import { asIndices } from '../primitives/indexing.js';
import { checkAxis } from '../strides.js';
import { Tensor } from '../tensor.js';
import { cast, indexAlong, map } from '../value.js';
import { filled } from './masks.js';
import { narrowed, withLengths } from './padded.js';
import { unsuited } from './range.js';

/** The checks of `pick`, against a bound that is an operand. */
function checkedAgainst(op: string, allowsNegative: boolean): Primitive {
  return {
    name: 'checkIndex',
    detail: `${allowsNegative}`,
    build([operand, length]) {
      const indices = asIndices(operand, op, 'indices');
      const { dtype } = indices.node;
      const bound = cast(length, dtype);
      if (allowsNegative) return map('wrap', dtype, map('checkIndex', dtype, indices, bound), bound);
      const rows = indices.shape.length > 0 ? [indexAlong(indices.shape, 0, 'i32')] : [];
      return map('checkRow', dtype, indices, bound, ...rows);
    },
  };
}

/** Plain indices for the padded table. Their padding is zero, and one that names the table's padding is a fault. */
function safeIndices(op: string, table: Tensor, axis: number, given: Tensor): Tensor {
  if (!(given instanceof Tensor)) return unsuited('the indices are no tensor');
  const [indices, length] = [filled(given, 0), table.lengths[axis]];
  if (!length.varies) return indices;
  const checked = indices.apply(checkedAgainst(op, op !== 'gather'), length.operand as Tensor);
  return checked.clamp(0, table.padded.shape[axis] - 1);
}

export const INDEXING = {
  gather: (table: Tensor, indices: Tensor, extra?: never): Tensor =>
    withLengths(
      table.padded.gather(safeIndices('gather', table, 0, indices), extra),
      table.lengths.toSpliced(0, 1, ...indices.lengths),
    ),

  take(table: Tensor, indices: Tensor, along = 0): Tensor {
    const axis = checkAxis(along, table.shape, 'take');
    const taken = table.padded.take(safeIndices('take', table, axis, indices), axis);
    return withLengths(taken, table.lengths.toSpliced(axis, 1, ...indices.lengths));
  },

  takeAlong(table: Tensor, indices: Tensor, along = -1): Tensor {
    const axis = checkAxis(along, table.shape, 'takeAlong');
    const { padded, lengths } = table;
    if (!lengths.every((length, other) => other === axis || length.atLeast(indices.lengths[other]))) {
      unsuited('the indices are too long');
    }
    const safe = narrowed(safeIndices('takeAlong', table, axis, indices), padded.shape.with(axis, Infinity));
    return withLengths(padded.takeAlong(safe, axis), indices.lengths);
  },

  oneHot: (x: Tensor, classes: number, dtype?: DType): Tensor =>
    withLengths(filled(x, 0).oneHot(classes, dtype), [...x.lengths, classes]),
};
