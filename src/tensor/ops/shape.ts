// Tensor methods that rearrange elements: slices, permutations and padding.

import { describe } from '../../base/errors.js';
import { type Count, type Lengths, pinned } from '../../base/length.js';
import { checkOptions } from '../../base/options.js';
import { showShape, sizeOf } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { arange } from '../create.js';
import { markHiddenCopy } from '../hidden-copy.js';
import { layoutOf } from '../layout.js';
import type { Operand } from '../primitive.js';
import { type Border, flip, type PadMode, padByRepeating, padWith, spread } from '../primitives/placing.js';
import { checkAxis, checkAxisOrScalar, checkShape } from '../strides.js';
import { addMethods, type Tensor } from '../tensor.js';
import { alongAxis } from './along-axis.js';
import { concat } from './joining.js';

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

export interface PadOptions {
  /** 'reflect' does not repeat the edge. */
  mode?: 'constant' | PadMode;
  value?: Operand;
}

/** Each element's column less its row. */
function diagonalsOf({ shape, lengths, stream }: Tensor, op: string): Tensor {
  const rows = lengths[checkAxis(-2, shape, op)];
  return arange(stream, lengths[lengths.length - 1]).sub(arange(stream, rows).unsqueeze(1));
}

const zeroUnless = (kept: Tensor, x: Tensor): Tensor => kept.where(x, x.dtype === 'bool' ? x.xor(x) : 0);

class ShapeOps {
  /**
   * The elements from `start` up to `end` along an axis, as in Python: negative places count from the end, and those
   * out of range are clipped. It is a view, unless the step is negative: that gives a copy, which cannot be written to.
   */
  slice(this: Tensor, along: number, start?: Count, end?: Count, step = 1): Tensor {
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
    const first = place(pinned(start), 'the start', step > 0 ? least : most);
    const count = Math.max(0, Math.ceil((place(pinned(end), 'the end', step > 0 ? most : least) - first) / step));
    if (step > 0 || count <= 1) return stepThrough(this, axis, Math.max(0, first), count, step);
    return stepThrough(this, axis, first + (count - 1) * step, count, -step).useOnce((part) =>
      markHiddenCopy(part.flip(axis), this, 'a slice with a negative step'),
    );
  }

  /** A view of one place along an axis, without that axis. */
  select(this: Tensor, along: number, place: Count): Tensor {
    const axis = checkAxis(along, this.shape, 'select');
    const [size, index] = [this.shape[axis], pinned(place)];
    if (!Number.isInteger(index) || index < -size || index >= size) {
      throw new RangeError(`select: axis ${axis} of ${showShape(this.shape)} has no index ${describe(index)}.`);
    }
    return stepThrough(this, axis, (index + size) % size, 1, 1).useOnce((one) => one.squeeze(axis));
  }

  /** Views of consecutive parts: so many equal ones, or parts of these lengths. */
  split(this: Tensor, given: number | Lengths, along = 0): Tensor[] {
    const parts = Array.isArray(given) ? given.map(pinned) : given;
    const axis = checkAxis(along, this.shape, 'split');
    const size = this.shape[axis];
    const even = Number.isInteger(parts) && (parts as number) > 0 && (parts as number) <= Math.max(size, 1);
    const lengths: unknown = even ? Array(parts).fill(size / (parts as number)) : parts;
    if (
      !Array.isArray(lengths) ||
      !lengths.every((one) => Number.isInteger(one) && one >= 0) ||
      lengths.reduce((a, b) => a + b, 0) !== size
    ) {
      throw new RangeError(
        `split: axis ${axis} of ${showShape(this.shape)} does not divide into ${Array.isArray(parts) ? showShape(parts) : `${describe(parts)} equal parts`}.`,
      );
    }
    let end = 0;
    return lengths.map((length) => {
      end += length;
      return stepThrough(this, axis, end - length, length, 1);
    });
  }

  /** A view without this axis, which must have length one; or without all such. */
  squeeze(this: Tensor, along?: number): Tensor {
    const { shape } = this;
    if (along === undefined) return this.reshape(shape.filter((size) => size !== 1));
    const axis = checkAxisOrScalar(along, shape, 'squeeze');
    if ((shape[axis] ?? 1) !== 1)
      throw new RangeError(`squeeze: axis ${axis} of ${showShape(shape)} does not have length one.`);
    return this.reshape(shape.toSpliced(axis, 1));
  }

  /** A view with a new axis of length one, at this place in the result. */
  unsqueeze(this: Tensor, axis: number): Tensor {
    return this.reshape(this.shape.toSpliced(checkAxis(axis, [...this.shape, 1], 'unsqueeze'), 0, 1));
  }

  /** Merges the axes from one to another, both included. */
  flatten(this: Tensor, from = 0, to = -1): Tensor {
    const shape = this.shape.length === 0 ? [1] : this.shape;
    const [first, last] = [from, to].map((axis) => checkAxis(axis, shape, 'flatten'));
    if (first > last) throw new RangeError(`flatten: axis ${from} comes after axis ${to} of ${showShape(shape)}.`);
    return this.reshape(shape.toSpliced(first, last - first + 1, sizeOf(shape.slice(first, last + 1))));
  }

  /** Repeats the whole so many times along each of the last axes. */
  tile(this: Tensor, times: readonly number[]): Tensor {
    const rank = Math.max(this.shape.length, checkShape(times).length);
    const [counts, shape] = [checkShape(times), this.lengths].map((list) => [
      ...Array(rank - list.length).fill(1),
      ...list,
    ]);
    const compute = (given: Tensor): Tensor =>
      counts
        .reduce(
          (x: Tensor, count, axis) =>
            count === 1
              ? x
              : x
                  .unsqueeze(axis)
                  .broadcastTo(x.lengths.toSpliced(axis, 0, count))
                  .reshape(x.lengths.with(axis, x.lengths[axis].mul(count))),
          given.reshape(shape),
        )
        .copy();
    return this.applyFused({ name: 'tile', detail: `${counts}`, compute });
  }

  /** Moves elements `shift` places on along an axis, and round from its end. */
  roll(this: Tensor, shift: number, along: number): Tensor {
    const size = this.shape[checkAxis(along, this.shape, 'roll')];
    const cut = size - (((checkInteger(shift, 'roll: the shift') % size) + size) % size || 0);
    const compute = (x: Tensor): Tensor => concat([x.slice(along, cut), x.slice(along, 0, cut)], along);
    return this.applyFused({ name: 'roll', detail: `${along} ${cut}`, compute });
  }

  /** `widths` has [before, after] for each of the last axes. A negative width cuts instead. */
  pad(this: Tensor, widths: readonly (readonly [number, number])[], options: PadOptions = {}): Tensor {
    checkOptions(options, ['mode', 'value'], 'pad');
    const { mode = 'constant', value = 0 } = options;
    const { shape } = this;
    if (
      !Array.isArray(widths) ||
      widths.length > shape.length ||
      !widths.every((pair) => pair?.length === 2 && pair.every(Number.isSafeInteger))
    ) {
      throw new RangeError(
        `pad takes a pair [before, after] of whole numbers for each of the last axes of ${showShape(shape)}.`,
      );
    }
    if (!['constant', 'edge', 'reflect', 'wrap'].includes(mode))
      throw new RangeError(`pad: the mode is 'constant', 'edge', 'reflect' or 'wrap', not ${describe(mode)}.`);
    const borders: Border[] = [];
    /** Makes the axis's cuts, and notes its border. */
    const cutOne = (given: Tensor, [first, second]: readonly number[], i: number): Tensor => {
      const axis = shape.length - widths.length + i;
      const [start, end] = [Math.max(0, -first), shape[axis] - Math.max(0, -second)];
      // A cut may reach into the padding of the other side.
      const left = shape[axis] + first + second;
      if (start > end && mode === 'constant' && left >= 0) {
        borders.push({ axis, before: 0, after: left });
        return given.slice(axis, 0, 0);
      }
      if (start > end)
        throw new RangeError(`pad: [${first}, ${second}] cuts more than the ${shape[axis]} elements of axis ${axis}.`);
      const x = first < 0 || second < 0 ? given.slice(axis, start, end) : given;
      const [before, after] = [Math.max(0, first), Math.max(0, second)];
      if (before + after === 0) return x;
      if (start === end && mode !== 'constant')
        throw new RangeError(`pad: axis ${axis} is empty, so there is nothing to repeat.`);
      borders.push({ axis, before, after });
      return x;
    };
    return scope(() => {
      const x = widths.reduce(cutOne, this);
      if (borders.length === 0) return x.copy();
      return mode === 'constant' ? x.apply(padWith(borders), value) : x.apply(padByRepeating(mode, x.shape, borders));
    });
  }

  /** Zeros above a diagonal of the last two axes: by default the main one. */
  tril(this: Tensor, diagonal: Count = 0): Tensor {
    return this.applyFused(
      { name: 'tril', compute: (x, last) => zeroUnless(diagonalsOf(x, 'tril').le(last), x) },
      diagonal,
    );
  }

  /** Zeros below a diagonal. */
  triu(this: Tensor, diagonal: Count = 0): Tensor {
    return this.applyFused(
      { name: 'triu', compute: (x, first) => zeroUnless(diagonalsOf(x, 'triu').ge(first), x) },
      diagonal,
    );
  }

  /** A copy in which an axis runs backwards. */
  flip(this: Tensor, axis: number): Tensor {
    return alongAxis(this, axis, 'flip', (x, along) => x.apply(flip(along)));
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

declare module '../tensor.js' {
  interface Tensor extends ShapeOps {}
}

addMethods(ShapeOps);
