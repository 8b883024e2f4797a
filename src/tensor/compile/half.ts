// Computes in f16, and again in f32 for just the rows that left f16's range. The device decides which rows, so this
// works inside a graph.

import { isFloat } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { showShape } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { refusePromise } from '../../runtime/tree.js';
import { Tape, tapes, tensorsIn, withTape } from '../autograd/tape.js';
import { arange, full } from '../create.js';
import { tensorScatter } from '../ops/tensor-scatter.js';
import { Tensor } from '../tensor.js';
import { whileLoop } from './control.js';

export interface Tried {
  /** In f32. */
  readonly value: Tensor;
  /** For each row, whether it was done again. */
  readonly redone: Tensor;
}

/** Below this, f16 is subnormal and has fewer than its eleven bits of precision. */
const LEAST_NORMAL = 2 ** -14;

function resultOf(value: unknown, rows: number): Tensor {
  refusePromise(value, 'tryInHalf');
  if (value instanceof Tensor && value.shape[0] === rows) return value;
  const shown = value instanceof Tensor ? `one of shape ${showShape(value.shape)}` : describe(value);
  throw new TypeError(
    `tryInHalf's function must return a tensor with a row for each of the ${rows} that it is given, not ${shown}.`,
  );
}

/**
 * Flags each row that is out of f16's range, or gives one flag for all if the tensor's first axis is not the rows. A
 * row of zeros may have underflowed, so it is flagged too.
 */
function outOfRange(x: Tensor, rows: number): Tensor {
  const largest = x.abs().max(x.shape[0] === rows ? x.shape.map((_, axis) => axis).slice(1) : undefined);
  return largest.isFinite().not().or(largest.lt(LEAST_NORMAL));
}

/** Runs `fn` in f16. A tape collects every intermediate result, since a later op can hide an infinity. */
function attempt(fn: (x: Tensor) => Tensor, x: Tensor): Tried {
  const [rows] = x.shape;
  const half = x.cast('f16');
  const tape = new Tape();
  tape.track(half);
  try {
    const value = resultOf(
      withTape(tape, () => fn(half)),
      rows,
    );
    const seen = new Map([[half.storage, half]]);
    for (const result of [...tape.entries.map((entry) => entry.result), value]) {
      if (result.dtype === 'f16' && !seen.has(result.storage)) seen.set(result.storage, result);
    }
    const flags = [...seen.values()].filter(({ size }) => size > 0).map((result) => outOfRange(result, rows));
    return { value: value.cast('f32'), redone: flags.reduce((a, b) => a.or(b), full(x.stream, [rows], 0, 'bool')) };
  } finally {
    for (const tensor of tape.entries.flatMap(tensorsIn)) tensor.free();
  }
}

/**
 * Gives `fn(x)`, where `fn` treats each row of x apart, keeps the rows along the first axis, and computes in the type that
 * it is given. Rows in which any f16 result overflowed or underflowed are done again in f32, `rowsAtOnce` at a time.
 */
export function tryInHalf(fn: (x: Tensor) => Tensor, x: Tensor, options: { rowsAtOnce?: number } = {}): Tried {
  checkOptions(options, ['rowsAtOnce'], 'tryInHalf');
  const { rowsAtOnce = 32 } = options;
  if (typeof fn !== 'function' || !(x instanceof Tensor) || !isFloat(x.dtype) || x.shape.length === 0) {
    throw new TypeError('tryInHalf takes a function, and then a tensor of floats with at least one axis.');
  }
  if (!Number.isInteger(rowsAtOnce) || rowsAtOnce < 1)
    throw new RangeError(`rowsAtOnce must be a whole number, 1 or more, not ${describe(rowsAtOnce)}.`);
  if (tapes.length > 0) throw new Error('tryInHalf has no gradient. To train in f16, use a LossScaler.');
  return scope(() => {
    const { value, redone } = attempt(fn, x);
    const [rows, ...row] = value.shape;
    if (value.size === 0) return { value, redone };
    const each = Math.min(rowsAtOnce, rows);
    const [order, count] = [redone.argsort(0, { descending: true }), redone.sum()];
    const again = x.stream.zeros('f32', ((rows + each) * value.size) / rows).asTensor([1, rows + each, ...row]);
    const redoSome = (done: Tensor): Tensor => {
      const chosen = order.gather(arange(x.stream, each).add(done).minimum(count.sub(1)));
      tensorScatter(again, resultOf(fn(x.gather(chosen).cast('f32')), each).unsqueeze(0), done, { axis: 1 });
      return done.add(each);
    };
    whileLoop((done) => done.lt(count), redoSome, full(x.stream, [1], 0, 'i32'));
    const placed = again.squeeze(0).gather(redone.cumsum().sub(1).maximum(0));
    return { value: redone.reshape([rows, ...row.map(() => 1)]).where(placed, value), redone };
  });
}
