// The matrix product, with NumPy's rules for batches.

import type { Matmul } from '../../command/command.js';
import type { Primitive } from '../primitive.js';
import { numeric, promote } from '../promotion.js';
import { broadcastShapes, coalesce, type Shape, showShape, sizeOf } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { accumulatorOf, broadcast, cast, constant, copy, make, map, reduce, reshape, type Value } from '../value.js';

/** Up to this many multiplications, a product costs less than a launch, so it is fused with its neighbours. */
const LARGEST_FUSED = 1 << 20;

/** The value as [batch, rows, columns], copied if a library could not step through it. */
function asMatrices(value: Value): Value {
  const { shape, strides, node } = value;
  const [rows, columns] = shape.slice(-2);
  const [row, column] = strides.slice(-2);
  const batch = coalesce(shape.slice(0, -2), [strides]);
  const byRows = (column === 1 || columns === 1) && (row >= columns || rows === 1);
  const byColumns = (row === 1 || rows === 1) && (column >= rows || columns === 1);
  const inMemory = node.kind === 'input' || node.operands.length > 0;
  if (batch.shape.length > 1 || !(byRows || byColumns) || !inMemory) return asMatrices(copy(value));
  return { ...value, shape: [batch.shape[0] ?? 1, rows, columns], strides: [batch.lists[0][0] ?? 0, row, column] };
}

function withAxis(value: Value, at: number): Value {
  return { ...value, shape: value.shape.toSpliced(at, 0, 1), strides: value.strides.toSpliced(at, 0, 0) };
}

function byLibrary(a: Value, b: Value, batch: Shape, tf32: boolean): Value {
  let [x, y] = [a, b].map((value) => asMatrices(broadcast(value, [...batch, ...value.shape.slice(-2)])));
  const [count, m, k] = x.shape;
  // With one right operand, a batch is just more rows.
  if (count > 1 && y.strides[0] === 0 && x.strides[0] === m * x.strides[1] && x.strides[1] >= k) {
    x = { ...x, shape: [1, count * m, k], strides: [0, ...x.strides.slice(1)] };
    y = { ...y, shape: [1, k, y.shape[2]] };
  }
  const { dtype } = a.node;
  const [left, right] = [x, y].map(({ strides: [batch, row, column] }) => ({ batch, row, column }));
  const n = y.shape[2];
  const call: Matmul = { type: 'matmul', dtype, tf32, batch: x.shape[0], m: x.shape[1], n, k, a: left, b: right };
  return make({ kind: 'library', call }, dtype, [...batch, m, n], [x, y]);
}

function isTransposed({ layout }: Tensor): boolean {
  return !layout.contiguous && layout.strides.at(-2) === 1;
}

function product(tf32: boolean): Primitive {
  const options = { precision: tf32 ? 'tf32' : 'f32' } as const;
  return {
    name: 'matmul',
    detail: `${tf32}`,
    build(operands, { tuning, fusing }) {
      const dtype = numeric(promote(operands));
      const [a, b] = operands.map((operand) => cast(operand, dtype));
      const [m, k] = a.shape.slice(-2);
      const [depth, n] = b.shape.slice(-2);
      if (k !== depth) {
        throw new RangeError(
          `matmul: ${showShape(a.shape)} by ${showShape(b.shape)} needs equal inner lengths, not ${k} and ${depth}.`,
        );
      }
      const batch = broadcastShapes([a.shape.slice(0, -2), b.shape.slice(0, -2)], 'matmul (batch axes)');
      const shape = [...batch, m, n];
      const work = sizeOf(shape) * k;
      if (work === 0) return broadcast(constant(0, dtype), shape);
      if (!(fusing && tuning.parallel && work <= LARGEST_FUSED)) return byLibrary(a, b, batch, tf32 && dtype === 'f32');
      const wide = accumulatorOf(dtype);
      const terms = map(
        'mul',
        wide,
        withAxis(cast(a, wide), a.shape.length),
        withAxis(cast(b, wide), b.shape.length - 2),
      );
      return cast(reshape(reduce('sum', terms, [shape.length - 1]), shape), dtype);
    },
    gradient(grad, index, operands) {
      const [a, b] = operands as Tensor[];
      // The gradient of a transposed view is laid out as the view is, so that updating its base reads in order.
      const times = (x: Tensor, y: Tensor): Tensor =>
        isTransposed(operands[index] as Tensor)
          ? y.transpose().matmul(x.transpose(), options).transpose()
          : x.matmul(y, options);
      if (index === 0) return times(grad, b.transpose());
      if (b.shape.length > 2) return times(a.transpose(), grad);
      const rows = sizeOf(a.shape.slice(0, -1));
      return times(a.reshape([rows, b.shape[0]]).transpose(), grad.reshape([rows, b.shape[1]]));
    },
  };
}

/** Both take operands of two or more dimensions. */
export const MATMUL = { f32: product(false), tf32: product(true) } as const;
