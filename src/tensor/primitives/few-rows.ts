// Under `compile` on a GPU, a matmul of a few rows by a large matrix of weights runs as a generated kernel: see fusion/few-rows.ts.

import { sizeOf } from '../../base/shape.js';
import type { Matmul } from '../../command/library-calls.js';
import { COLUMNS } from '../fusion/few-rows.js';
import type { Tuning } from '../fusion/tuning.js';
import { isDense } from '../strides.js';
import { cast, inMemory, make, map, reshape, type Value, whole } from '../value.js';

/** With over 8 rows this kernel runs short of registers, and is slower than tiles on a card that has those. */
const MOST_ROWS = { alone: 16, besideTiles: 8, inTiles: 64, inTf32: 128 } as const;
/** A block reads all the terms of its columns, so a matrix that is much deeper than it is wide would get too few blocks. */
const MOST_DEPTH = 8;

/** Whether `b` is a large matrix that lies as a linear layer's weights do, with each column's terms together. */
function isWeights(b: Value, { parallel, largeFrom }: Tuning): boolean {
  const [k, n] = b.shape;
  return (
    parallel &&
    b.node.kind === 'input' &&
    b.shape.length === 2 &&
    ['f32', 'f16', 'bf16'].includes(b.node.dtype) &&
    4 * n * k >= largeFrom &&
    n % COLUMNS === 0 &&
    b.strides[0] === 1 &&
    [k, b.strides[1], b.offset].every((count) => count % 8 === 0)
  );
}

/** Whether tiles can stream the weights, which they start to load before the rows are ready. See `Matmul.streams`. */
export function streamsWeights(a: Value, b: Value, tuning: Tuning, tf32: boolean): boolean {
  const most = b.node.dtype !== 'f32' ? MOST_ROWS.inTiles : tf32 ? MOST_ROWS.inTf32 : 0;
  return isWeights(b, tuning) && !!tuning.tiles && sizeOf(a.shape) <= most * b.shape[0];
}

export function hasFewRows(a: Value, b: Value, tuning: Tuning, tf32: boolean): boolean {
  const [k, n] = b.shape;
  const most = streamsWeights(a, b, tuning, tf32) ? MOST_ROWS.besideTiles : MOST_ROWS.alone;
  return isWeights(b, tuning) && sizeOf(a.shape) <= most * k && k <= MOST_DEPTH * n;
}

const isWhole = ({ node, shape, strides, offset }: Value): boolean =>
  offset === 0 && sizeOf(shape) === sizeOf(node.shape) && isDense(shape, strides) && shape.at(-1) === node.shape.at(-1);

/** Whether it is the factor of an RMS norm along the last axis, as `normalising.ts` builds that. */
function isNormFactor({ node, strides }: Value): boolean {
  const steps = ['rsqrt', 'add', 'div'];
  let at = node;
  for (; at.kind === 'map' && at.operator === steps[0]; steps.shift()) at = at.operands[0].node;
  return strides.at(-1) === 0 && steps.length === 0 && at.kind === 'reduce' && node.dtype === 'f32';
}

/** Splits a norm's result into its factor for each row, and the rest. Both have the shape of the value's node. */
function withoutFactor(value: Value): { rest: Value; factor: Value } | undefined {
  const { node } = value;
  // f16 has too little range for the values before the division.
  if (!isWhole(value) || node.kind !== 'map' || !['f32', 'bf16'].includes(node.dtype)) return undefined;
  const [first, second] = node.operands;
  if (node.operator === 'mul' && isNormFactor(second)) return { rest: first, factor: second };
  const isLinear = node.operator === 'mul' || node.operator === 'copy';
  const inner = isLinear && `${first.node.shape}` === `${node.shape}` ? withoutFactor(first) : undefined;
  if (inner === undefined) return undefined;
  return { ...inner, rest: second ? map('mul', node.dtype, inner.rest, second) : cast(inner.rest, node.dtype) };
}

function callFor(a: Value, b: Value): Matmul {
  const [k, n] = b.shape;
  return {
    ...{ type: 'matmul', dtype: b.node.dtype, result: 'f32', tf32: false, batch: 1, m: sizeOf(a.shape) / k, n, k },
    a: { batch: 0, row: k, column: 1 },
    b: { batch: 0, row: 1, column: b.strides[1] },
  };
}

/** The sums, in f32. A norm's factor is applied to them, so that the matmul need not wait for a kernel that finds it. */
export function fewRowsProduct(a: Value, b: Value, call = callFor(a, b)): Value {
  const { m, n, k } = call;
  const { rest, factor } = withoutFactor(a) ?? { rest: a, factor: undefined };
  const rows = inMemory(reshape(rest, [1, m, k]));
  const weights = call.packed ? b : { ...b, shape: [1, k, n], strides: [0, ...b.strides] };
  const shape = a.shape.with(-1, n);
  const sums = make({ kind: 'library', call, fewRows: true }, 'f32', shape, [rows, weights]);
  if (factor === undefined) return sums;
  const spread = { ...factor, shape: factor.shape.with(-1, n) };
  return reshape(whole(map('mul', 'f32', reshape(sums, spread.shape), spread).node), shape);
}
