// The matmul primitive, with NumPy's rules for batches.

import { memoise } from '../../base/containers/memoise.js';
import { accumulatorOf, DTYPES, type DType, isFloat, isFp8 } from '../../base/dtype.js';
import { showShape, sizeOf } from '../../base/shape.js';
import type { Matmul } from '../../command/library-calls.js';
import { isLarge, type Tuning } from '../fusion/tuning.js';
import type { Primitive, Target } from '../primitive.js';
import { numeric, promote } from '../promotion.js';
import { broadcastShapes, coalesce, type Shape } from '../strides.js';
import type { Tensor } from '../tensor.js';
import {
  broadcast,
  cast,
  constant,
  copy,
  inMemory,
  make,
  map,
  reduce,
  reshape,
  type Value,
  withAxis,
} from '../value.js';
import { fewRowsProduct, hasFewRows, streamsWeights } from './few-rows.js';
import { padWithZeros } from './placing.js';
import { checkWider, integerTotal, magnitudeOf } from './totals.js';

/** Up to this many multiplications, a matmul costs less than a launch, so it is fused with its neighbours. */
const LARGEST_FUSED = 1 << 20;

/** A matmul with a side shorter than this is bound by memory, and gains nothing from padded copies. */
const LEAST_PADDED = 128;

export type Activation = 'relu' | 'geluTanh';

interface Epilogue {
  readonly name: NonNullable<Matmul['epilogue']>;
  readonly bias: Value;
}

/** The value as [batch, rows, columns], copied if a library could not step through it. */
function asMatrices(value: Value): Value {
  const { shape, strides, node } = value;
  const [rows, columns] = shape.slice(-2);
  const [row, column] = strides.slice(-2);
  const batch = coalesce(shape.slice(0, -2), [strides]);
  const byRows = (column === 1 || columns === 1) && (row >= columns || rows === 1);
  const byColumns = (row === 1 || rows === 1) && (column >= rows || columns === 1);
  const stored = node.kind === 'input' || node.operands.length > 0;
  if (batch.shape.length > 1 || !(byRows || byColumns) || !stored) return asMatrices(copy(value));
  return { ...value, shape: [batch.shape[0] ?? 1, rows, columns], strides: [batch.lists[0][0] ?? 0, row, column] };
}

function transposed(value: Value): Value {
  const swap = (list: readonly number[]): number[] => [...list.slice(0, -2), ...list.slice(-2).reverse()];
  return { ...value, shape: swap(value.shape), strides: swap(value.strides) };
}

/** Tensor cores take fp8 only with k as the contiguous axis of both operands. */
function alongDepth(a: Value, b: Value): Value[] {
  const byRows = (value: Value): Value => (value.strides.at(-1) === 1 ? value : copy(value));
  return [byRows(a), transposed(byRows(transposed(b)))];
}

function resultOf(dtype: DType): DType {
  return isFp8(dtype) ? 'bf16' : dtype;
}

function byLibrary(
  a: Value,
  b: Value,
  batch: Shape,
  { tf32, streams }: Pick<Matmul, 'tf32' | 'streams'>,
  epilogue?: Epilogue,
): Value {
  const { dtype } = a.node;
  const result = resultOf(dtype);
  let [x, y] = (isFp8(dtype) ? alongDepth(a, b) : [a, b]).map((value) =>
    asMatrices(broadcast(value, [...batch, ...value.shape.slice(-2)])),
  );
  const [count, m, k] = x.shape;
  // With one right operand, a batch is just more rows.
  if (count > 1 && y.strides[0] === 0 && x.strides[0] === m * x.strides[1] && x.strides[1] >= k) {
    x = { ...x, shape: [1, count * m, k], strides: [0, ...x.strides.slice(1)] };
    y = { ...y, shape: [1, k, y.shape[2]] };
  }
  const [left, right] = [x, y].map(({ strides: [batch, row, column] }) => ({ batch, row, column }));
  const n = y.shape[2];
  const call: Matmul = {
    type: 'matmul',
    dtype,
    result,
    tf32,
    batch: x.shape[0],
    m: x.shape[1],
    n,
    k,
    a: left,
    b: right,
    epilogue: epilogue?.name,
    ...(streams && x.shape[0] === 1 && { streams }),
  };
  return make({ kind: 'library', call }, result, [...batch, m, n], epilogue ? [x, y, epilogue.bias] : [x, y]);
}

const isByColumns = ({ strides }: Value): boolean => strides.at(-1) !== 1 && strides.at(-2) === 1;

/** Pads the rows or the columns with zeros, in the order in which the matrix lies. */
function padMatrix(value: Value, rows: boolean, columns: boolean): Value {
  if (isByColumns(value)) return transposed(padMatrix(transposed(value), columns, rows));
  const wide = columns ? padWithZeros(value, value.shape.length - 1) : value;
  return rows ? padWithZeros(wide, value.shape.length - 2) : wide;
}

/**
 * Tensor cores run several times slower unless each length that lies along memory is a multiple of 8. Returns the operands
 * with those lengths padded, or undefined if they need no padding or if copying them would cost more than it saves.
 */
function aligned([a, b, bias]: readonly Value[], work: number, tuning: Tuning): Value[] | undefined {
  const [[m, k], n] = [a.shape.slice(-2), b.shape[b.shape.length - 1]];
  const rows = b.shape.length === 2 ? sizeOf(a.shape) / k : m;
  if (Math.min(rows, k, n) < LEAST_PADDED || !isLarge(tuning, work / LEAST_PADDED)) return undefined;
  const padsM = isByColumns(a) && m % 8 !== 0;
  const padsK = (!isByColumns(a) || isByColumns(b)) && k % 8 !== 0;
  if (!padsM && !padsK && n % 8 === 0) return undefined;
  return [padMatrix(a, padsM, padsK), padMatrix(b, padsK, true), ...(bias ? [padWithZeros(bias, 0)] : [])];
}

function isTransposed({ layout }: Tensor): boolean {
  return !layout.contiguous && layout.strides.at(-2) === 1;
}

/** `a` times `b`, plus the bias if there is one, and then activated. Their types and shapes suit. */
function multiplied(
  operands: readonly Value[],
  batch: Shape,
  target: Target,
  tf32: boolean,
  activation?: Activation,
): Value {
  const [a, b, bias] = operands;
  const { tuning, fusing } = target;
  const dtype = resultOf(a.node.dtype);
  const [m, k] = a.shape.slice(-2);
  const shape = [...batch, m, b.shape[b.shape.length - 1]];
  const work = sizeOf(shape) * k;
  const withEpilogue = (sums: Value): Value => {
    const biased = bias ? map('add', dtype, sums, bias) : sums;
    return activation ? map(activation, dtype, biased) : biased;
  };
  if (work === 0) return withEpilogue(broadcast(constant(0, dtype), shape));
  if (fusing && hasFewRows(a, b, tuning, tf32)) {
    const sums = fewRowsProduct(a, b);
    const biased = cast(bias ? map('add', 'f32', sums, cast(bias, 'f32')) : sums, dtype);
    return activation ? map(activation, dtype, biased) : biased;
  }
  if (!(fusing && tuning.parallel && work <= LARGEST_FUSED)) {
    const rounds = tf32 && dtype === 'f32';
    const usesTensorCores = rounds || (isFloat(dtype) && DTYPES[a.node.dtype].bytes === 2);
    const padded = fusing && usesTensorCores ? aligned(operands, work, tuning) : undefined;
    if (padded) return { ...multiplied(padded, batch, target, tf32, activation), shape };
    const way = { tf32: rounds, streams: fusing && streamsWeights(a, b, tuning, tf32) };
    if (!bias || !tuning.epilogues || !isFloat(dtype)) return withEpilogue(byLibrary(a, b, batch, way));
    const flat = bias.strides[0] === 1 ? inMemory(bias) : copy(bias);
    return byLibrary(a, b, batch, way, { name: activation ?? 'bias', bias: flat });
  }
  const wide = accumulatorOf(dtype);
  const terms = map('mul', wide, withAxis(cast(a, wide), a.shape.length), withAxis(cast(b, wide), b.shape.length - 2));
  return withEpilogue(cast(reshape(reduce('sum', terms, [shape.length - 1]), shape), dtype));
}

/** A third operand is a bias, with an element for each column. Only `relu` keeps what its gradient needs. */
function matmul(tf32: boolean, activation?: Activation, wanted?: DType): Primitive {
  const options = { precision: tf32 ? 'tf32' : 'f32' } as const;
  return {
    name: 'matmul',
    detail: `${tf32} ${activation} ${wanted}`,
    build(operands, target) {
      const [a, b, bias] = operands;
      const terms = promote([a, b]);
      const ofFp8 = !wanted && isFp8(a.node.dtype) && isFp8(b.node.dtype);
      const dtype = wanted ? checkWider(wanted, terms, 'matmul') : ofFp8 ? 'bf16' : numeric(terms);
      const [k, depth] = [a.shape[a.shape.length - 1], b.shape[b.shape.length - 2]];
      if (k !== depth) {
        throw new RangeError(
          `matmul: ${showShape(a.shape)} by ${showShape(b.shape)} needs equal inner lengths, not ${k} and ${depth}.`,
        );
      }
      const batch = broadcastShapes([a.shape.slice(0, -2), b.shape.slice(0, -2)], 'matmul (batch axes)');
      const as = (type: DType): Value[] => operands.map((operand) => cast(operand, type));
      // Other fp8 is widened to bf16, which holds every value: libraries multiply neither e5m2 by itself, nor fp8 on a CPU.
      if (ofFp8 && terms === 'f8_e4m3' && target.tuning.parallel)
        return multiplied([a, b, ...as(dtype).slice(2)], batch, target, false, activation);
      if (isFloat(dtype)) return multiplied(as(dtype), batch, target, tf32, activation);
      if (bias && isFloat(bias.node.dtype)) {
        throw new TypeError(
          `matmul: a matmul of integers would truncate a bias of ${bias.node.dtype}. Pass { dtype: 'f32' }.`,
        );
      }
      const [x, y, z = 0] = operands.map(({ node }) => magnitudeOf(node.dtype));
      const sums = integerTotal({ dtype, bound: x * y * k + z }, (type) => multiplied(as(type), batch, target, false));
      return activation ? map(activation, dtype, sums) : sums;
    },
    gradient(given, index, operands, result) {
      const [a, b] = operands as Tensor[];
      const grad = activation ? result.le(0).where(0, given) : given;
      if (index === 2) return grad;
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

/** All take operands of two or more dimensions. */
export const MATMUL = memoise(matmul);
