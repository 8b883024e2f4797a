// The geometry of a window that slides over the spatial axes, as convolutions and pooling share it.

import type { Length } from '../../../base/length.js';
import type { Tensor } from '../../../index.js';
import type { Node } from '../../node.js';
import { choiceOf, expectCount, flag, placesAlong, rankOf } from '../operands.js';

/** A window along one axis. */
export interface Window {
  readonly size: number;
  readonly stride: number;
  readonly dilation: number;
  readonly before: number;
  readonly after: number;
}

/** A window, with the number of places at which it stops. */
export interface Sliding extends Window {
  readonly count: Length;
}

export const spanOf = ({ size, dilation }: Window): number => (size - 1) * dilation + 1;

export const autoPadOf = (node: Node): string =>
  choiceOf(node, 'auto_pad', ['NOTSET', 'VALID', 'SAME_UPPER', 'SAME_LOWER', '']) || 'NOTSET';

/** The windows with the padding of the attribute `pads`. */
export function windowsOf(node: Node, sizes: readonly number[]): Window[] {
  const list = (name: string, count: number, least: number): readonly number[] => {
    const values = expectCount(node.ints(name, Array(count).fill(least)), name, count);
    if (values.every((value) => value >= least)) return values;
    throw new RangeError(`Its ${name} must be at least ${least}, but are [${values.join(', ')}].`);
  };
  const rank = sizes.length;
  if (rank === 0 || sizes.some((size) => size < 1))
    throw new RangeError(`Its window, [${sizes.join(', ')}], is empty.`);
  const [strides, dilations, pads] = [list('strides', rank, 1), list('dilations', rank, 1), list('pads', 2 * rank, 0)];
  const isPadded = autoPadOf(node) === 'NOTSET';
  return sizes.map((size, i) => ({
    size,
    stride: strides[i],
    dilation: dilations[i],
    before: isPadded ? pads[i] : 0,
    after: isPadded ? pads[rank + i] : 0,
  }));
}

/** An odd element of padding goes after for SAME_UPPER, and otherwise before. */
export function withPadding(node: Node, window: Window, total: number): Window {
  const before = autoPadOf(node) === 'SAME_UPPER' ? Math.floor(total / 2) : total - Math.floor(total / 2);
  return { ...window, before, after: total - before };
}

/** How the node's window, of these sizes, slides over an image of these lengths. */
export function slidingsOf(node: Node, image: readonly Length[], sizes: readonly number[]): Sliding[] {
  return windowsOf(node, expectCount(sizes, "The window's shape", image.length)).map((given, i) => {
    const [length, { stride }, span] = [image[i], given, spanOf(given)];
    const lastStep = (): number => (stride === 1 ? 1 : Number(length) % stride || stride);
    const window = autoPadOf(node).startsWith('SAME')
      ? withPadding(node, given, Math.max(0, span - lastStep()))
      : given;
    const rounding = flag(node, 'ceil_mode') && !autoPadOf(node).startsWith('SAME') ? stride - 1 : 0;
    const room = length.add(window.before + window.after - span + rounding);
    if (!room.atLeast(0))
      throw new RangeError(`A window that spans ${span} does not fit axis ${i + 2}, which has ${length} elements.`);
    const last = room.div(stride);
    // Rounding up adds no window that would start in the padding after the image.
    const startsOutside = rounding > 0 && last.mul(stride).atLeast(length.add(window.before));
    return { ...window, count: startsOutside ? last : last.add(1) };
  });
}

/** The place in the image of each element of each window, as [size, count]. Those in the padding are out of range. */
export function tapsOf(x: Tensor, { size, stride, dilation, before, count }: Sliding): Tensor {
  return placesAlong(x, size, 0, 2).mul(dilation).add(x.device.arange(count).mul(stride).sub(before));
}

/** The same for every axis, each shaped to broadcast to […window, …result]. */
export function tapsByAxis(x: Tensor, slidings: readonly Sliding[]): Tensor[] {
  const lengths = [...slidings.map(({ size }) => size), ...slidings.map(({ count }) => count)];
  return slidings.map((sliding, axis) =>
    tapsOf(x, sliding).reshape(lengths.map((length, i) => (i % slidings.length === axis ? length : 1))),
  );
}

/** As `take`, but with zeros where `valid` is false or a place is out of range. */
export function takeOrZero(x: Tensor, places: Tensor, axis: number, valid?: Tensor): Tensor {
  const safe = places.clamp(0, x.lengths[axis].sub(1));
  const inside = valid ? valid.and(safe.eq(places)) : safe.eq(places);
  return inside.reshape([...places.lengths, ...Array(rankOf(x) - axis - 1).fill(1)]).where(x.take(safe, axis), 0);
}

/** Replaces an axis with two: the elements of a window, and then the windows. Padding is zero. */
export const unfold = (x: Tensor, axis: number, sliding: Sliding): Tensor => takeOrZero(x, tapsOf(x, sliding), axis);

/** The transpose of `unfold`: replaces those two axes with one of this length, in which overlapping elements add up. */
export function overlapAdd(
  x: Tensor,
  axis: number,
  { size, stride, dilation, before }: Window,
  length: Length,
): Tensor {
  const count = x.lengths[axis + 1];
  const taps = placesAlong(x, size, 0, 2);
  const starts = x.device.arange(length).add(before).sub(taps.mul(dilation));
  const windows = starts.div(stride, { rounding: 'floor' });
  const valid = starts.mod(stride).eq(0).and(windows.ge(0)).and(windows.lt(count));
  return takeOrZero(x.flatten(axis, axis + 1), taps.mul(count).add(windows), axis, valid).sum(axis);
}
