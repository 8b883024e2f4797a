// Reductions, and the primitives built from them.

import { DTYPES } from '../../base/dtype.js';
import type { Primitive } from '../primitive.js';
import { floating } from '../promotion.js';
import { checkAxis, type Shape, sameNumbers, showShape, sizeOf } from '../strides.js';
import type { Tensor } from '../tensor.js';
import {
  accumulatorOf,
  cast,
  constant,
  indexAlong,
  length,
  map,
  reduce,
  reshape,
  strong,
  type Value,
} from '../value.js';

export type Axis = number | readonly number[];

/** Sorted. No axis means all of them. */
export function checkAxes(axis: Axis | undefined, shape: Shape, op: string): number[] {
  if (axis === undefined || axis === null) return shape.map((_, i) => i);
  const axes = (Array.isArray(axis) ? axis : [axis]).map((one) => checkAxis(one, shape, op)).sort((a, b) => a - b);
  if (new Set(axes).size < axes.length) throw new RangeError(`${op}: the axes [${axis}] name one twice.`);
  return axes;
}

const countAlong = (shape: Shape, axes: readonly number[]): number => sizeOf(axes.map((axis) => shape[axis]));
const keptShape = (shape: Shape, axes: readonly number[]): Shape =>
  shape.map((size, axis) => (axes.includes(axis) ? 1 : size));

function finish(kept: Value, axes: readonly number[], keepDims: boolean): Value {
  return keepDims
    ? kept
    : reshape(
        kept,
        kept.shape.filter((_, axis) => !axes.includes(axis)),
      );
}

function refuseEmpty(op: string, shape: Shape, axes: readonly number[]): void {
  if (countAlong(shape, axes) === 0) {
    throw new RangeError(`${op}: there is nothing to choose from along axes [${axes}] of shape ${showShape(shape)}.`);
  }
}

/** The value as floats of at least 32 bits. */
export function asWideFloat(value: Value): Value {
  return cast(strong(value), accumulatorOf(floating(strong(value).node.dtype)));
}

export function sum(axes: readonly number[], keepDims: boolean): Primitive {
  return {
    name: 'sum',
    detail: `${axes} ${keepDims}`,
    build([operand]) {
      const { dtype } = strong(operand).node;
      const total = reduce('sum', strong(operand), axes);
      return finish(DTYPES[dtype].kind === 'float' ? cast(total, dtype) : total, axes, keepDims);
    },
    gradient: (grad, _, [x]) => grad.reshape(keptShape((x as Tensor).shape, axes)).broadcastTo((x as Tensor).shape),
  };
}

export function average(value: Value, axes: readonly number[]): Value {
  const { dtype } = value.node;
  return map('div', dtype, reduce('sum', value, axes), length(countAlong(value.shape, axes), dtype));
}

export function mean(axes: readonly number[], keepDims: boolean): Primitive {
  return {
    name: 'mean',
    detail: `${axes} ${keepDims}`,
    build: ([x]) => finish(cast(average(asWideFloat(x), axes), floating(strong(x).node.dtype)), axes, keepDims),
    gradient(grad, _, [x]) {
      const { shape } = x as Tensor;
      const wide = grad.cast(accumulatorOf(grad.dtype));
      return wide.div(countAlong(shape, axes)).reshape(keptShape(shape, axes)).broadcastTo(shape);
    },
  };
}

export function extreme(name: 'max' | 'min', axes: readonly number[], keepDims: boolean): Primitive {
  return {
    name,
    detail: `${axes} ${keepDims}`,
    build([x]) {
      refuseEmpty(name, x.shape, axes);
      return finish(cast(reduce(name, strong(x), axes), strong(x).node.dtype), axes, keepDims);
    },
    // Ties share the gradient equally.
    gradient(grad, _, [x], result) {
      const kept = keptShape((x as Tensor).shape, axes);
      const chosen = (x as Tensor).eq(result.reshape(kept));
      return chosen.where(grad.reshape(kept).div(chosen.sum(axes, { keepDims: true })), 0);
    },
  };
}

/** The first of equal values wins, and NaN beats all. */
export function argmax(axis: number, keepDims: boolean): Primitive {
  return {
    name: 'argmax',
    detail: `${axis} ${keepDims}`,
    build([operand]) {
      const x = cast(strong(operand), accumulatorOf(strong(operand).node.dtype));
      refuseEmpty('argmax', x.shape, [axis]);
      if (x.shape[axis] >= 2 ** 31) throw new RangeError(`argmax gives i32, so its axis must be under 2³¹ long.`);
      const hit = map('or', 'bool', map('eq', 'bool', x, reduce('max', x, [axis])), map('ne', 'bool', x, x));
      const places = map('where', 'i32', hit, indexAlong(x.shape, axis, 'i32'), constant(2 ** 31 - 1, 'i32'));
      return finish(reduce('min', places, [axis]), [axis], keepDims);
    },
  };
}

/** Less the largest, so that no exponential overflows. */
function exponentials(logits: Value, axis: number): { shifted: Value; powers: Value; total: Value } {
  const x = asWideFloat(logits);
  const { dtype } = x.node;
  const shifted = map('sub', dtype, x, reduce('max', x, [axis]));
  const powers = map('exp', dtype, shifted);
  return { shifted, powers, total: reduce('sum', powers, [axis]) };
}

export function softmax(axis: number): Primitive {
  return {
    name: 'softmax',
    detail: `${axis}`,
    build([x]) {
      const { powers, total } = exponentials(x, axis);
      const { dtype } = powers.node;
      return cast(map('mul', dtype, powers, map('div', dtype, constant(1, dtype), total)), floating(x.node.dtype));
    },
    gradient: (grad, _, __, y) => grad.sub(grad.mul(y).sum(axis, { keepDims: true })).mul(y),
  };
}

export function logSoftmax(axis: number): Primitive {
  return {
    name: 'logSoftmax',
    detail: `${axis}`,
    build([x]) {
      const { shifted, total } = exponentials(x, axis);
      const { dtype } = shifted.node;
      return cast(map('sub', dtype, shifted, map('log', dtype, total)), floating(x.node.dtype));
    },
    gradient: (grad, _, __, y) => grad.sub(y.exp().mul(grad.sum(axis, { keepDims: true }))),
  };
}

/** Integer indices in a type that can be compared with any length. */
export function asIndices(indices: Value, op: string, what: string): Value {
  const { kind, bytes } = DTYPES[indices.node.dtype];
  if (indices.weak === 'integer') return cast(indices, 'i32');
  if (kind === 'int' || kind === 'uint')
    return cast(indices, bytes < 4 || indices.node.dtype === 'i32' ? 'i32' : 'i64');
  throw new TypeError(`${op}: ${what} must be integers, not ${indices.node.dtype}. Make them with { dtype: 'i32' }.`);
}

/** True at each row's label. A label that is no class is a fault. */
function chosenClasses(logits: Value, labels: Value): Value {
  const { shape } = logits;
  const rows = shape.slice(0, -1);
  if (shape.length === 0 || !sameNumbers(labels.shape, rows)) {
    throw new RangeError(
      `crossEntropy: logits of shape ${showShape(shape)} need labels of shape ${showShape(rows)}, not ${showShape(labels.shape)}.`,
    );
  }
  const axis = shape.length - 1;
  refuseEmpty('crossEntropy', shape, [axis]);
  const indices = asIndices(labels, 'crossEntropy', 'labels');
  const { dtype } = indices.node;
  const checked = reshape(map('checkLabel', dtype, indices, length(shape[axis], dtype)), [...rows, 1]);
  return map('eq', 'bool', indexAlong(shape, axis, dtype), checked);
}

/** One at each row's label and zero elsewhere, in the shape and type of the logits. */
export const ONE_HOT: Primitive = {
  name: 'oneHot',
  build: ([logits, labels]) => cast(chosenClasses(logits, labels), logits.node.dtype),
  gradient: () => undefined,
};

export const CROSS_ENTROPY: Primitive = {
  name: 'crossEntropy',
  build([logits, labels]) {
    const chosen = chosenClasses(logits, labels);
    const axis = logits.shape.length - 1;
    const { shifted, total } = exponentials(logits, axis);
    const { dtype } = shifted.node;
    const picked = reduce('sum', map('where', dtype, chosen, shifted, constant(0, dtype)), [axis]);
    const losses = map('sub', dtype, map('log', dtype, total), picked);
    return reshape(
      cast(
        average(
          losses,
          losses.shape.map((_, i) => i),
        ),
        floating(logits.node.dtype),
      ),
      [],
    );
  },
  gradient(grad, _, operands) {
    const [logits, labels] = operands as Tensor[];
    return logits
      .softmax()
      .sub(logits.apply(ONE_HOT, labels))
      .mul(grad.cast(accumulatorOf(grad.dtype)).div(labels.size));
  },
};
