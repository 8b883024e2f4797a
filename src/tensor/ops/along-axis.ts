// Lets an op that works along an axis, and keeps the shape, take a scalar.

import { scope } from '../../runtime/api/array.js';
import { checkAxisOrScalar } from '../strides.js';
import type { Tensor } from '../tensor.js';

/** Calls `op` with the axis checked, and with a scalar as a vector of one element. */
export function alongAxis(x: Tensor, axis: unknown, name: string, op: (x: Tensor, axis: number) => Tensor): Tensor {
  const along = checkAxisOrScalar(axis, x.shape, name);
  return x.shape.length > 0 ? op(x, along) : scope(() => op(x.reshape([1]), along).reshape([]));
}
