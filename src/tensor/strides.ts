// Shapes and strides: broadcasting, merging dimensions, and looking through one view at another.

import { describe } from '../base/errors.js';
import { Length, pinned } from '../base/length.js';
import { isCounts, showShape, sizeOf } from '../base/shape.js';

export type Shape = readonly number[];

export const MOST_DIMENSIONS = 16;

/** Where each element of some shape lies: the offset, plus each index times its stride. */
export interface Strided {
  readonly strides: readonly number[];
  readonly offset: number;
}

export function sameNumbers(a: readonly number[], b: readonly number[]): boolean {
  if (a === b) return true;
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}

export function checkShape(shape: unknown): Shape {
  const given = typeof shape === 'number' || shape instanceof Length ? [shape] : shape;
  const lengths = Array.isArray(given) ? given.map(pinned) : given;
  if (!isCounts(lengths)) {
    const shown = Array.isArray(lengths) ? `[${lengths.map(describe).join(', ')}]` : describe(shape);
    throw new RangeError(`A shape is an array of whole numbers, zero or more, not ${shown}.`);
  }
  if (lengths.length > MOST_DIMENSIONS) {
    throw new RangeError(`A tensor has at most ${MOST_DIMENSIONS} dimensions, not ${lengths.length}.`);
  }
  return lengths;
}

/** Negative axes count from the end. */
export function checkAxis(axis: unknown, shape: Shape, op: string): number {
  const rank = shape.length;
  if (typeof axis === 'number' && Number.isInteger(axis) && axis >= -rank && axis < rank) return (axis + rank) % rank;
  throw new RangeError(`${op}: a tensor of shape ${showShape(shape)} has no axis ${describe(axis)}.`);
}

/** For the ops in which, as in PyTorch, a scalar counts as having one axis. */
export function checkAxisOrScalar(axis: unknown, shape: Shape, op: string): number {
  return shape.length === 0 && (axis === 0 || axis === -1) ? 0 : checkAxis(axis, shape, op);
}

/** Row-major strides. A dimension of one gets zero, so that equal layouts have equal strides. */
export function denseStrides(shape: Shape): number[] {
  const strides = new Array<number>(shape.length);
  for (let axis = shape.length - 1, step = 1; axis >= 0; step *= shape[axis--])
    strides[axis] = shape[axis] === 1 ? 0 : step;
  return strides;
}

export function dense(shape: Shape): Strided {
  return { strides: denseStrides(shape), offset: 0 };
}

export function isDense(shape: Shape, strides: readonly number[]): boolean {
  for (let axis = shape.length - 1, step = 1; axis >= 0; step *= shape[axis--])
    if (shape[axis] !== 1 && strides[axis] !== step) return sizeOf(shape) === 0;
  return true;
}

/** The elements from the first to the last. */
export function extentOf(shape: Shape, strides: readonly number[]): number {
  return sizeOf(shape) === 0 ? 0 : shape.reduce((extent, length, axis) => extent + (length - 1) * strides[axis], 1);
}

export function broadcastShapes(shapes: readonly Shape[], op: string): Shape {
  let result = shapes[0];
  for (let i = 1; i < shapes.length; i++) if (shapes[i].length > result.length) result = shapes[i];
  for (let i = 0; i < shapes.length; i++) {
    const shape = shapes[i];
    for (let axis = 0, at = result.length - shape.length; shape !== result && axis < shape.length; axis++, at++) {
      if (shape[axis] === 1 || shape[axis] === result[at]) continue;
      if (result[at] !== 1) {
        throw new RangeError(
          `${op}: the shapes ${shapes.map(showShape).join(' and ')} do not broadcast. ` +
            'From the last axis back, lengths must be equal, or one.',
        );
      }
      result = result.with(at, shape[axis]);
    }
  }
  return result;
}

export function broadcastsTo(shape: Shape, target: Shape): boolean {
  const extra = target.length - shape.length;
  return extra >= 0 && shape.every((length, axis) => length === 1 || length === target[axis + extra]);
}

export function broadcastStrides(shape: Shape, strides: readonly number[], target: Shape): number[] {
  const extra = target.length - shape.length;
  const result = new Array<number>(target.length);
  for (let axis = 0; axis < target.length; axis++)
    result[axis] = axis < extra || shape[axis - extra] === 1 ? 0 : strides[axis - extra];
  return result;
}

/** Drops dimensions of one, and merges neighbours that every list of strides steps through evenly. */
export function coalesce(shape: Shape, lists: readonly (readonly number[])[]): { shape: number[]; lists: number[][] } {
  const merged: number[] = [];
  const kept: number[][] = lists.map(() => []);
  for (const [axis, length] of shape.entries()) {
    if (length === 1) continue;
    const last = merged.length - 1;
    const joins = last >= 0 && lists.every((strides, i) => kept[i][last] === strides[axis] * length);
    merged[joins ? last : last + 1] = joins ? merged[last] * length : length;
    for (const [i, strides] of lists.entries()) kept[i][merged.length - 1] = strides[axis];
  }
  return { shape: merged, lists: kept };
}

/**
 * Composes two views. `outer` indexes a dense array of `innerShape`, and `inner` says where that array's elements
 * really lie. Returns undefined if no single set of strides can express the result.
 */
export function compose(shape: Shape, outer: Strided, innerShape: Shape, inner: Strided): Strided | undefined {
  const { shape: lengths, lists } = coalesce(innerShape, [inner.strides]);
  const steps = denseStrides(lengths);
  const reach = lengths.map((length, axis) => Math.floor(outer.offset / steps[axis]) % length);
  const offset = reach.reduce((sum, index, axis) => sum + index * lists[0][axis], inner.offset);
  const strides: number[] = [];
  for (const [axis, stride] of outer.strides.entries()) {
    const into = stride === 0 || shape[axis] <= 1 ? -1 : steps.findIndex((step) => step <= stride);
    if (into < 0) {
      strides.push(0);
      continue;
    }
    const step = stride / steps[into];
    reach[into] += step * (shape[axis] - 1);
    if (!Number.isInteger(step) || reach[into] >= lengths[into]) return undefined;
    strides.push(step * lists[0][into]);
  }
  return { strides, offset };
}
