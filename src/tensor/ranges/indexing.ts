// The rules for reading and writing by index, where the table's lengths or those of the indices vary.

import type { DType } from '../../base/dtype.js';
import { type Count, varies } from '../../base/length.js';
import { full } from '../create.js';
import type { ScatterOptions } from '../ops/indexing.js';
import type { Operand, Primitive } from '../primitive.js';
import { asIndices } from '../primitives/indexing.js';
import { checkAxis } from '../strides.js';
import { Tensor } from '../tensor.js';
import { cast, indexAlong, map } from '../value.js';
import { filled, insideOf, neutral } from './masks.js';
import { aligned, fromLast, narrowed, withLengths } from './padded.js';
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

const CHECK_LABELS: Primitive = {
  name: 'checkLabel',
  build([operand, classes]) {
    const labels = asIndices(operand, 'oneHot', 'labels');
    return map('checkLabel', labels.node.dtype, labels, cast(classes, labels.node.dtype));
  },
};

/** Plain indices for the padded table. Their padding is zero, and one that names the table's padding is a fault. */
function safeIndices(op: string, table: Tensor, axis: number, given: Tensor): Tensor {
  if (!(given instanceof Tensor)) return unsuited('the indices are no tensor');
  return table.lengths[axis].varies ? placesOf(op, table, axis, given) : filled(given, 0);
}

/** As `safeIndices`, and none is negative. */
function placesOf(op: string, table: Tensor, axis: number, given: Tensor): Tensor {
  const [indices, length] = [filled(given, 0), table.lengths[axis]];
  const checked = indices.apply(checkedAgainst(op, op !== 'gather'), length.operand as Tensor);
  return checked.clamp(0, table.padded.shape[axis] - 1);
}

function checkFits({ lengths }: Tensor, indices: Tensor, axis: number): void {
  if (!lengths.every((length, other) => other === axis || length.atLeast(indices.lengths[other]))) {
    unsuited('the indices are too long');
  }
}

/** The padding's updates go to a spare place at the end of the axis, which is then cut off. */
function scatter(x: Tensor, given: Tensor, updates: Operand, along = -1, options?: ScatterOptions): Tensor {
  const axis = checkAxis(along, x.shape, 'scatter');
  checkFits(x, given, axis);
  const each = (updates instanceof Tensor ? updates : full(x.stream, [], updates, x.dtype)).broadcastTo(given.lengths);
  const [indices, values] = aligned([given, each], ({ lengths }) => fromLast(lengths.length)).tensors;
  const whole = neutral(x, 0, []);
  const places = placesOf('scatter', x, axis, indices);
  const fitted = (one: Tensor): Tensor => narrowed(one, whole.shape.with(axis, Infinity));
  const result = whole
    .pad(whole.shape.map((_, other) => [0, other === axis ? 1 : 0]))
    .scatter(
      fitted(insideOf(indices)?.where(places, whole.shape[axis]) ?? places),
      fitted(neutral(values, 0, [])),
      axis,
      options,
    );
  return withLengths(result.slice(axis, 0, -1).copy(), x.lengths);
}

export const INDEXING = {
  scatter,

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
    const { padded } = table;
    checkFits(table, indices, axis);
    const safe = narrowed(safeIndices('takeAlong', table, axis, indices), padded.shape.with(axis, Infinity));
    return withLengths(padded.takeAlong(safe, axis), indices.lengths);
  },

  oneHot(x: Tensor, classes: Count, dtype: DType = 'f32'): Tensor {
    if (!varies(classes)) return withLengths(filled(x, 0).oneHot(classes, dtype), [...x.lengths, classes]);
    const labels = filled(x, 0).apply(CHECK_LABELS, classes);
    return withLengths(labels.oneHot(classes.most, dtype), [...x.lengths, classes]);
  },
};
