// Checks and prepares the operands of ops that launch their own kernels.

import { DTYPES } from '../base/dtype.js';
import { describe } from '../base/errors.js';
import { chooseStream } from '../base/placement.js';
import { showShape } from '../base/shape.js';
import type { Stream, Tensor } from '../index.js';

export function checkTensor(value: unknown, what: string): Tensor {
  if (Array.isArray((value as Tensor | undefined)?.shape) && (value as Tensor).stream) return value as Tensor;
  throw new TypeError(`${what} must be a tensor, not ${describe(value)}.`);
}

/** Integers, one for each row of a batch. */
export function checkPerRow(value: unknown, rows: number, what: string): Tensor {
  const { dtype, shape } = checkTensor(value, what);
  if (['int', 'uint'].includes(DTYPES[dtype].kind) && shape.length === 1 && shape[0] === rows) return value as Tensor;
  throw new TypeError(`${what} must be integers of shape [${rows}], not ${dtype} of shape ${showShape(shape)}.`);
}

/** Chooses the stream as every op does: that of the first operand that is not on the main stream. */
export function streamOf(first: Tensor, ...others: (Tensor | undefined)[]): Stream {
  return chooseStream([first, ...others].map((one) => (one ?? first).stream));
}

/** The tensor itself, or a copy if a kernel could not take it. */
export function flat(x: Tensor): Tensor {
  return x.contiguous ? x : x.copy();
}
