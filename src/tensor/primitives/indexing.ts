// Taking elements by index along an axis, and combining updates into them. Each is the other's gradient.

import { accumulatorOf, DTYPES, type DType, isFloat } from '../../base/dtype.js';
import { showShape, sizeOf } from '../../base/shape.js';
import type { Primitive } from '../primitive.js';
import { denseStrides, type Shape } from '../strides.js';
import type { Tensor } from '../tensor.js';
import {
  broadcast,
  cast,
  constant,
  indexAlong,
  inMemory,
  length,
  make,
  map,
  neutralOf,
  strong,
  type Value,
} from '../value.js';
import { withFusedGradient } from './fused-gradient.js';
import { integerTotal, magnitudeOf } from './totals.js';

type Joining = 'sum' | 'max' | 'min';

export interface Indexing {
  readonly op: string;
  readonly axis: number;
  /**
   * 'rows' and 'slices' put the indices' axes in the place of the table's, and only 'rows' refuses negative indices.
   * 'elements' has an index for each element of the result.
   */
  readonly picks: 'rows' | 'slices' | 'elements';
}

/** Integer indices in a type that can be compared with any length. */
export function asIndices(indices: Value, op: string, what: string): Value {
  const { kind, bytes } = DTYPES[indices.node.dtype];
  if (indices.weak === 'integer') return cast(indices, 'i32');
  if (kind === 'int' || kind === 'uint')
    return cast(indices, bytes < 4 || indices.node.dtype === 'i32' ? 'i32' : 'i64');
  throw new TypeError(`${op}: ${what} must be integers, not ${indices.node.dtype}. Make them with { dtype: 'i32' }.`);
}

/** Returns the checked index, its bound, and the strides of the table's other axes, all in the shape of the result. */
function select(
  { op, axis, picks }: Indexing,
  table: Pick<Value, 'shape' | 'strides'>,
  operand: Value,
): { index: Value; bound: Value; strides: number[] } {
  const count = table.shape[axis];
  const given = asIndices(operand, op, 'indices');
  const indices = count < 2 ** 31 ? given : cast(given, 'i64');
  const { dtype } = indices.node;
  const bound = length(count, dtype);
  const checked =
    picks === 'rows'
      ? map(
          'checkRow',
          dtype,
          indices,
          bound,
          ...(indices.shape.length > 0 ? [indexAlong(indices.shape, 0, 'i32')] : []),
        )
      : map('wrap', dtype, map('checkIndex', dtype, indices, bound), bound);
  if (picks === 'elements') {
    if (
      indices.shape.length !== table.shape.length ||
      indices.shape.some((size, i) => i !== axis && size > table.shape[i])
    ) {
      throw new RangeError(
        `${op}: indices of shape ${showShape(indices.shape)} must have the axes of ${showShape(table.shape)}, and be no longer but along axis ${axis}.`,
      );
    }
    return { index: checked, bound: broadcast(bound, checked.shape), strides: table.strides.with(axis, 0) };
  }
  const shape = table.shape.toSpliced(axis, 1, ...indices.shape);
  const zeros = (of: Shape): number[] => of.map(() => 0);
  return {
    index: { ...checked, shape, strides: zeros(table.shape).toSpliced(axis, 1, ...checked.strides) },
    bound: broadcast(bound, shape),
    strides: table.strides.toSpliced(axis, 1, ...zeros(indices.shape)),
  };
}

export function pick(indexing: Indexing): Primitive {
  const { op, axis } = indexing;
  return {
    name: op,
    detail: JSON.stringify(indexing),
    build([source, indices]) {
      if (source.shape.length === 0) throw new RangeError(`${op}: a tensor of shape [] has no rows.`);
      const table = inMemory(source);
      const { index, bound, strides } = select(indexing, table, indices);
      const first = { ...table, shape: index.shape, strides };
      return make({ kind: 'gather', step: table.strides[axis] }, table.node.dtype, index.shape, [first, index, bound]);
    },
    gradient: (grad, _, [table, indices]) => grad.apply(sumInto(indexing, (table as Tensor).shape), indices),
  };
}

export const GATHER = pick({ op: 'gather', axis: 0, picks: 'rows' });

/**
 * A table in which each element combines the updates that name it with that of `start`, or else with the neutral value. It has at
 * least 32 bits.
 */
function combined(
  indexing: Indexing,
  shape: Shape,
  reduction: Joining,
  updates: Value,
  indices: Value,
  start?: Value,
): Value {
  const dtype = accumulatorOf(updates.node.dtype);
  const table = { shape, strides: denseStrides(shape) };
  const { index, bound, strides } = select(indexing, table, indices);
  const first = start ? [cast(start, dtype)] : [];
  if (sizeOf(index.shape) === 0) return first[0] ?? broadcast(constant(neutralOf(reduction, dtype), dtype), shape);
  const step = table.strides[indexing.axis];
  const operands = [broadcast(cast(updates, dtype), index.shape), index, bound, ...first];
  return make({ kind: 'scatter', reduction, step, into: { strides, offset: 0 } }, dtype, shape, operands);
}

/** The sums of updates at their places in a table of zeros. Its operands are updates and indices. Integers wrap here. */
export function sumInto(indexing: Indexing, shape: Shape): Primitive {
  return {
    name: 'scatter',
    detail: `${JSON.stringify(indexing)} ${shape}`,
    build([operand, indices]) {
      const updates = strong(operand);
      return cast(combined(indexing, shape, 'sum', updates, indices), updates.node.dtype);
    },
    gradient: (grad, _, [, indices]) => grad.apply(pick(indexing), indices),
  };
}

/** Whether each update is the last for its place in a table of this shape. Its operand is the indices. */
function isLast(indexing: Indexing, shape: Shape): Primitive {
  return {
    name: 'scatter',
    detail: `last ${indexing.axis} ${shape}`,
    build([indices], target) {
      const turns = indexAlong(indices.shape, indexing.axis, 'i32');
      const lasts = combined(indexing, shape, 'max', turns, indices);
      return map('eq', 'bool', pick(indexing).build([lasts, indices], target), turns);
    },
  };
}

/** Its operands are a table, updates, and an index for each of those. Of several updates for one place, the last wins. */
export function replaceIn(indexing: Indexing): Primitive {
  const { axis } = indexing;
  const primitive: Primitive = {
    name: 'scatter',
    detail: `replace ${axis}`,
    build([table, updates, indices], target) {
      const x = strong(table);
      const { shape, node } = x;
      const whole = { shape, strides: denseStrides(shape) };
      const { index, bound, strides } = select(indexing, whole, indices);
      const skipped = constant(-1, index.node.dtype);
      const places =
        index.shape[axis] > 1
          ? map('where', index.node.dtype, isLast(indexing, shape).build([indices], target), index, skipped)
          : index;
      return make(
        { kind: 'scatter', reduction: 'replace', step: whole.strides[axis], into: { strides, offset: 0 } },
        node.dtype,
        shape,
        [broadcast(cast(updates, node.dtype), index.shape), places, bound, x],
      );
    },
    gradient(grad, index, operands) {
      const indices = operands[2] as Tensor;
      if (index === 0) return grad.apply(primitive, 0, indices);
      const picked = grad.apply(pick(indexing), indices);
      return indices.shape[axis] > 1 ? indices.apply(isLast(indexing, grad.shape)).where(picked, 0) : picked;
    },
  };
  return primitive;
}

/** Its operands are a table, updates of the same type, and indices. It joins each update with the element that it names. */
export function joinInto(indexing: Indexing, reduction: Joining): Primitive {
  const primitive: Primitive = {
    name: 'scatter',
    detail: `${JSON.stringify(indexing)} ${reduction}`,
    build([x, updates, indices]) {
      const { dtype } = x.node;
      const joinedIn = (type: DType): Value => combined(indexing, x.shape, reduction, cast(updates, type), indices, x);
      if (reduction !== 'sum' || isFloat(dtype) || dtype === 'bool') return cast(joinedIn(accumulatorOf(dtype)), dtype);
      return integerTotal({ dtype, bound: magnitudeOf(dtype) * (indices.shape[indexing.axis] + 1) }, joinedIn);
    },
    gradient(grad, index, operands, result) {
      const [x, updates, indices] = operands as Tensor[];
      const back = (table: Tensor): Tensor => table.apply(pick(indexing), indices);
      if (reduction === 'sum') return index === 0 ? grad : back(grad);
      // Ties share the gradient equally, and NaN beats all.
      const [kept, chosen] = [x.eq(result).or(x.isNaN()), updates.eq(back(result)).or(updates.isNaN())];
      const share = grad.div(chosen.cast('i32').apply(sumInto(indexing, x.shape), indices).add(kept));
      return index === 0 ? kept.where(share, 0) : chosen.where(back(share), 0);
    },
  };
  return reduction === 'sum' ? primitive : withFusedGradient(primitive);
}
