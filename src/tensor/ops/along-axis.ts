// Prepares the operand of an op that works along an axis.

import { scope } from '../../runtime/api/array.js';
import { recording } from '../../runtime/graph/recording.js';
import { isLarge, tuningOf } from '../fusion/tuning.js';
import { checkAxisOrScalar } from '../strides.js';
import type { Tensor } from '../tensor.js';

/** Calls `op` with the axis checked, and with a scalar as a vector of one element. */
export function alongAxis(x: Tensor, axis: unknown, name: string, op: (x: Tensor, axis: number) => Tensor): Tensor {
  const along = checkAxisOrScalar(axis, x.shape, name);
  return x.shape.length > 0 ? op(x, along) : scope(() => op(x.reshape([1]), along).reshape([]));
}

/**
 * For an op that passes over the last axis several times and writes whole rows. On a GPU those stores would not coalesce if x were
 * transposed, so a large one is first copied, in tiles. `compile` chooses layouts itself.
 */
export function withDenseRows(x: Tensor, axis: number, op: (x: Tensor) => Tensor): Tensor {
  const { strides } = x.layout;
  const isTransposed = axis === strides.length - 1 && strides[axis] > 1 && strides.includes(1);
  return isTransposed && !recording.current && isLarge(tuningOf(x.stream.context), x.size)
    ? x.copy().useOnce(op)
    : op(x);
}
