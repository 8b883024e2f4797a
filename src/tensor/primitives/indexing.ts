// Taking rows by index, and adding into them.

import type { Primitive } from '../primitive.js';
import { denseStrides, type Shape, sizeOf } from '../strides.js';
import type { Tensor } from '../tensor.js';
import {
  accumulatorOf,
  broadcast,
  cast,
  constant,
  indexAlong,
  inMemory,
  length,
  make,
  map,
  type Value,
} from '../value.js';
import { asIndices } from './reductions.js';

/** The indices, checked, and their bound, over the indices' shape followed by a row's. */
function overRows(operand: Value, rows: number, row: Shape): [index: Value, bound: Value] {
  const given = asIndices(operand, 'gather', 'indices');
  const indices = rows < 2 ** 31 ? given : cast(given, 'i64');
  const { dtype } = indices.node;
  const bound = length(rows, dtype);
  const batchRow = indices.shape.length > 0 ? [indexAlong(indices.shape, 0, 'i32')] : [];
  const checked = map('checkRow', dtype, indices, bound, ...batchRow);
  const shape = [...indices.shape, ...row];
  return [{ ...checked, shape, strides: [...checked.strides, ...row.map(() => 0)] }, broadcast(bound, shape)];
}

export const GATHER: Primitive = {
  name: 'gather',
  build([source, indices]) {
    if (source.shape.length === 0) throw new RangeError('gather: a tensor of shape [] has no rows.');
    const table = inMemory(source);
    const [rows, ...row] = table.shape;
    const [step, ...within] = table.strides;
    const [index, bound] = overRows(indices, rows, row);
    const first = { ...table, shape: index.shape, strides: [...indices.shape.map(() => 0), ...within] };
    return make({ kind: 'gather', step }, table.node.dtype, index.shape, [first, index, bound]);
  },
  gradient: (grad, _, [table, indices]) => grad.apply(addIntoRows((table as Tensor).shape[0]), indices),
};

/** A table of zeros, with each update added to the row that its index names. */
function addIntoRows(rows: number): Primitive {
  return {
    name: 'addIntoRows',
    detail: `${rows}`,
    build([updates, indices]) {
      const { dtype } = updates.node;
      const row = updates.shape.slice(indices.shape.length);
      const shape = [rows, ...row];
      if (sizeOf(updates.shape) === 0) return broadcast(constant(0, dtype), shape);
      const into = { strides: [...indices.shape.map(() => 0), ...denseStrides(row)], offset: 0 };
      const wide = cast(updates, accumulatorOf(dtype));
      const operands = [wide, ...overRows(indices, rows, row)];
      return cast(make({ kind: 'scatter', step: sizeOf(row), into }, wide.node.dtype, shape, operands), dtype);
    },
    gradient: (grad, _, [, indices]) => grad.gather(indices as Tensor),
  };
}
