// Tensor methods that rearrange elements: slices, permutations and joins.

import { describe } from '../../base/errors.js';
import { scope } from '../../runtime/array.js';
import { layoutOf } from '../layout.js';
import { flip, join, spread } from '../primitives/placing.js';
import { checkAxis, showShape } from '../strides.js';
import { addMethods, Tensor } from '../tensor.js';

/** One kernel looks at each of its parts for every element. */
const MOST_JOINED = 8;

function checkInteger(value: unknown, what: string): number {
  if (Number.isInteger(value) || value === Infinity || value === -Infinity) return value as number;
  throw new RangeError(`${what} must be a whole number, not ${describe(value)}.`);
}

/** `count` elements, with a positive step. */
function stepThrough(x: Tensor, axis: number, start: number, count: number, given: number): Tensor {
  const { shape, strides, weak } = x.layout;
  const step = count > 1 ? given : 1;
  const layout = layoutOf(x.dtype, shape.with(axis, count), strides.with(axis, strides[axis] * step), weak);
  const skipped = layout.size === 0 ? 0 : start * strides[axis];
  return x.viewAs('slice', layout, (grad) => grad.apply(spread(axis, shape[axis], start, step)), x.stream, skipped);
}

class ShapeOps {
  /**
   * The elements from `start` up to `end` along an axis, as in Python: negative places count from the end, and those
   * out of range are clipped. It is a view, unless the step is negative.
   */
  slice(this: Tensor, along: number, start?: number, end?: number, step = 1): Tensor {
    const axis = checkAxis(along, this.shape, 'slice');
    if (!Number.isInteger(step) || step === 0) {
      throw new RangeError(`slice: the step must be a whole number other than zero, not ${describe(step)}.`);
    }
    const size = this.shape[axis];
    const [least, most] = step > 0 ? [0, size] : [-1, size - 1];
    const place = (given: number | undefined, what: string, usual: number): number =>
      given === undefined
        ? usual
        : Math.min(most, Math.max(least, checkInteger(given, `slice: ${what}`) < 0 ? given + size : given));
    const first = place(start, 'the start', step > 0 ? least : most);
    const count = Math.max(0, Math.ceil((place(end, 'the end', step > 0 ? most : least) - first) / step));
    if (step > 0 || count === 0) return stepThrough(this, axis, Math.max(0, first), count, step);
    return stepThrough(this, axis, first + (count - 1) * step, count, -step).useOnce((part) => part.flip(axis));
  }

  /** A copy in which an axis runs backwards. */
  flip(this: Tensor, axis: number): Tensor {
    return this.apply(flip(checkAxis(axis, this.shape, 'flip')));
  }

  /** A view with the axes in this order. */
  permute(this: Tensor, axes: readonly number[]): Tensor {
    const { shape, strides, weak } = this.layout;
    const order = Array.isArray(axes) ? axes.map((axis) => checkAxis(axis, shape, 'permute')) : [];
    if (!Array.isArray(axes) || order.length !== shape.length || new Set(order).size < order.length) {
      const shown = Array.isArray(axes) ? showShape(axes) : describe(axes);
      throw new RangeError(`permute takes an array with each axis of ${showShape(shape)} once, not ${shown}.`);
    }
    const layout = layoutOf(
      this.dtype,
      order.map((axis) => shape[axis]),
      order.map((axis) => strides[axis]),
      weak,
    );
    return this.viewAs('permute', layout, (grad) => grad.permute(order.map((_, axis) => order.indexOf(axis))));
  }
}

function joinAll(parts: readonly Tensor[], axis: number): Tensor {
  const [first, ...rest] = parts;
  if (parts.length <= MOST_JOINED) return first.apply(join(axis), ...rest);
  const groups = Array.from({ length: Math.ceil(parts.length / MOST_JOINED) }, (_, i) =>
    parts.slice(i * MOST_JOINED, (i + 1) * MOST_JOINED),
  );
  return scope(() =>
    joinAll(
      groups.map((group) => joinAll(group, axis)),
      axis,
    ),
  );
}

/** Joins tensors along an axis, by default the first. Their other lengths must be equal. */
export function concat(parts: readonly Tensor[], along = 0): Tensor {
  if (!Array.isArray(parts) || parts.length === 0 || !parts.every((part) => part instanceof Tensor)) {
    throw new TypeError('concat takes an array of one or more tensors, and then an axis.');
  }
  const { shape } = parts[0];
  const axis = checkAxis(along, shape, 'concat');
  const odd = parts.find(
    (part) =>
      part.shape.length !== shape.length ||
      shape.some((size: number, i: number) => i !== axis && size !== part.shape[i]),
  );
  if (odd)
    throw new RangeError(`concat: ${showShape(shape)} and ${showShape(odd.shape)} may differ only along axis ${axis}.`);
  return joinAll(parts, axis);
}

declare module '../tensor.js' {
  interface Tensor extends ShapeOps {}
}

addMethods(ShapeOps);
