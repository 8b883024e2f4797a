// The rules for views, slices and padding of tensors whose lengths vary.

import { asOperand, type Count, Length, pinned, productOf } from '../../base/length.js';
import { arange } from '../create.js';
import type { PadOptions } from '../ops/shape.js';
import type { Operand } from '../primitive.js';
import { checkAxis } from '../strides.js';
import { Tensor } from '../tensor.js';
import { filled, insideOf, scalarOf } from './masks.js';
import { narrowed, withLengths, withLengthsOf } from './padded.js';
import { tracing, unsuited } from './range.js';
import { reshape } from './reshape.js';

/** A start or an end of a slice, as a place from 0 to `size`. */
function placeIn(size: Length, given: Count): Length {
  if (given === Infinity || given === -Infinity) return given > 0 ? size : Length.of(0);
  const place = Length.of(given);
  if (place.atLeast(0)) return size.atLeast(place) ? place : size;
  return place.add(size).atLeast(0) ? place.add(size) : Length.of(0);
}

/** `count` elements from `first` on, by a step that may be negative. */
function stepThrough(x: Tensor, axis: number, first: Length, count: Length, step: number): Tensor {
  const { padded, stream } = x;
  const lengths = x.lengths.with(axis, count);
  if (!first.varies && step > 0) return withLengths(padded.slice(axis, first.most, undefined, step), lengths);
  const places = arange(stream, count.most).mul(step).add(scalarOf(first));
  const taken = padded.take(places.clamp(0, padded.shape[axis] - 1), axis);
  tracing.range?.noteCopy(x, taken);
  return withLengths(taken, lengths);
}

function slice(x: Tensor, along: number, start?: Count, end?: Count, step = 1): Tensor {
  const axis = checkAxis(along, x.shape, 'slice');
  const size = x.lengths[axis];
  if (!Number.isInteger(step) || step < 1) {
    pinned(size);
    return withLengthsOf(x, x.padded.slice(axis, pinned(start), pinned(end), step));
  }
  const [first, last] = [placeIn(size, start ?? 0), placeIn(size, end ?? size)];
  const span = last.atLeast(first) ? last.sub(first) : Length.of(0);
  return stepThrough(x, axis, first, span.add(step - 1).div(step), step);
}

function squeeze(x: Tensor, along?: number): Tensor {
  const { lengths } = x;
  if (along === undefined) {
    return x.reshape(lengths.filter((length) => !length.equals(1)));
  }
  return withLengths(x.padded.squeeze(along), lengths.toSpliced(along, 1));
}

function pad(x: Tensor, widths: readonly (readonly [number, number])[], options: PadOptions = {}): Tensor {
  const { mode = 'constant', value = 0 } = options;
  const all = [...Array(x.lengths.length - widths.length).fill([0, 0]), ...widths];
  const axes = [...all.keys()].filter((axis) => all[axis].some((width: number) => width !== 0));
  if (typeof value === 'object') unsuited('a tensor is the padding');
  if (mode !== 'constant' || all.flat().some((width) => width < 0)) {
    for (const axis of axes) pinned(x.lengths[axis]);
  }
  return withLengths(
    filled(x, value, axes).pad(widths, options),
    x.lengths.map((length, axis) => length.add(all[axis][0] + all[axis][1])),
  );
}

export const REARRANGING = {
  reshape,
  slice,
  squeeze,
  pad,

  transpose(x: Tensor, first = -2, second = -1): Tensor {
    const { lengths } = x;
    const swapped = x.padded.transpose(first, second);
    return withLengths(
      swapped,
      lengths.with(first, lengths.at(second) as Length).with(second, lengths.at(first) as Length),
    );
  },

  permute: (x: Tensor, axes: readonly number[]): Tensor =>
    withLengths(
      x.padded.permute(axes),
      axes.map((axis) => x.lengths.at(axis) as Length),
    ),

  unsqueeze: (x: Tensor, axis: number): Tensor =>
    withLengths(
      x.padded.unsqueeze(axis),
      x.lengths.toSpliced(axis < 0 ? axis + x.lengths.length + 1 : axis, 0, Length.of(1)),
    ),

  flatten(x: Tensor, from = 0, to = -1): Tensor {
    const { lengths } = x;
    const [first, last] = [from, to].map((axis) => checkAxis(axis, x.shape, 'flatten'));
    if (first > last) unsuited('the axes are out of order');
    return reshape(x, lengths.toSpliced(first, last - first + 1, productOf(lengths.slice(first, last + 1))));
  },

  broadcastTo(x: Tensor, shape: readonly Count[]): Tensor {
    const { padded } = x;
    const lengths = [shape].flat().map(Length.of);
    const extra = lengths.length - x.lengths.length;
    const sizes = lengths.map((length, axis) => {
      const own = x.lengths[axis - extra];
      if (own === undefined || own.equals(1)) return length.most;
      return own.equals(length) ? padded.shape[axis - extra] : unsuited('the shape does not broadcast');
    });
    return withLengths(padded.broadcastTo(sizes), lengths);
  },

  select(x: Tensor, along: number, index: Count): Tensor {
    const axis = checkAxis(along, x.shape, 'select');
    const [size, given] = [x.lengths[axis], Length.of(index)];
    const place = given.atLeast(0) ? given : given.add(size);
    if (!place.atLeast(0) || place.atLeast(size)) unsuited('the index is out of range');
    return stepThrough(x, axis, place, Length.of(1), 1).squeeze(axis);
  },

  split(x: Tensor, parts: number | readonly number[], axis = 0): Tensor[] {
    pinned(x.lengths.at(axis));
    return x.padded.split(parts, axis).map((part) => withLengthsOf(x, part));
  },

  flip(x: Tensor, along: number): Tensor {
    const axis = checkAxis(along, x.shape, 'flip');
    const size = x.lengths[axis];
    return size.varies ? stepThrough(x, axis, size.sub(1), size, -1).copy() : withLengthsOf(x, x.padded.flip(axis));
  },

  assign(x: Tensor, value: Operand | Length): Tensor {
    // A write that keeps the padding cannot clear the mark of a fault, which would then spoil every later call.
    if (x.varies && tracing.range?.outlivesCall(x)) tracing.range.pin(x.lengths);
    const source = value instanceof Tensor ? value.broadcastTo(x.lengths).padded : asOperand(value);
    const target = source instanceof Tensor ? narrowed(x.padded, source.shape) : x.padded;
    const staged = target.copy().assign(source instanceof Tensor ? narrowed(source, target.shape) : source);
    // The padding of a slice is part of the tensor that it came from, so it keeps its values.
    target.assign(insideOf(withLengths(target, x.lengths))?.where(staged, target) ?? staged);
    return x;
  },
};
