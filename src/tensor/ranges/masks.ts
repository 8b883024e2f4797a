// Replaces a tensor's padding with a value that does no harm.

import { isFloat } from '../../base/dtype.js';
import type { Length } from '../../base/length.js';
import { tapes } from '../autograd/tape.js';
import { arange, full } from '../create.js';
import type { Tensor } from '../tensor.js';

/** A length as an i32 scalar, so that kernels compare integers. */
export const scalarOf = (length: Length): Tensor | number =>
  length.varies ? (length.operand as Tensor).cast('i32') : length.most;

/** Bools that are false in the padding of these axes, or of all. Undefined if they have none. */
export function insideOf(x: Tensor, axes: Iterable<number> = x.lengths.keys()): Tensor | undefined {
  const { padded, lengths, stream } = x;
  const tests = [...axes]
    .filter((axis) => lengths[axis].varies)
    .map((axis) =>
      arange(stream, padded.shape[axis])
        .lt(scalarOf(lengths[axis]))
        .reshape(padded.shape.map((count, other) => (other === axis ? count : 1))),
    );
  return tests.length > 0 ? tests.reduce((a, b) => a.and(b)) : undefined;
}

/** `x.padded`, with `value` in the padding of these axes, or of all. No gradient flows back into that padding. */
export function filled(x: Tensor, value: number | bigint, axes?: Iterable<number>): Tensor {
  const { padded, stream, dtype } = x;
  return (
    insideOf(x, axes)?.where(padded, dtype === 'bool' ? full(stream, [], Number(value) > 0, dtype) : value) ?? padded
  );
}

/**
 * As `filled`, for an op that adds or multiplies elements. The padding of the other axes is replaced too where it could
 * overflow an integer, or where a gradient would multiply its NaN by zero.
 */
export function neutral(x: Tensor, value: number, axes: Iterable<number>): Tensor {
  return isFloat(x.dtype) && tapes.length === 0 ? filled(x, value, axes) : filled(x, value);
}
