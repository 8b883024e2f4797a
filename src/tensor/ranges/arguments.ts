// Pads a call's tensors to the bounds of a range, and cuts its results back to their lengths.

import { Length, type Values } from '../../base/length.js';
import { sizeOf } from '../../base/shape.js';
import { DeviceArray } from '../../runtime/api/array.js';
import type { Stream } from '../../runtime/api/stream.js';
import { mapTree } from '../../runtime/tree.js';
import { NONE_PLAIN } from '../compile/plain-numbers.js';
import { isSealed } from '../compile/signature.js';
import { callGuarded } from '../compile/traced-call.js';
import { Tensor } from '../tensor.js';
import { narrowed, withLengths } from './padded.js';
import type { Range } from './range.js';

type AnyFunction = (...args: unknown[]) => unknown;

/** For each array of a signature, the variable of each axis that has one. It is undefined if the array is not padded. */
export type Pattern = readonly (readonly (number | undefined)[] | undefined)[];

/** Replaces the arrays that a signature lists, in its order. */
export function mapArrays(args: readonly unknown[], map: (array: DeviceArray, index: number) => unknown): unknown[] {
  let index = 0;
  const isArray = (value: unknown): value is DeviceArray =>
    value instanceof DeviceArray && !(value instanceof Tensor && value.padded.layout.weak);
  return args.map((arg) => mapTree(arg, { isLeaf: isSealed, leaf: (one) => (isArray(one) ? map(one, index++) : one) }));
}

/** Room for a tensor at the longest lengths of the range. */
export function roomFor(x: Tensor, variables: NonNullable<Pattern[number]>, range: Range, stream: Stream): Tensor {
  const shape = x.shape.map((count, axis) => range.variables[variables[axis] ?? -1]?.most ?? count);
  const room = stream.allocate(x.dtype, sizeOf(shape)).asTensor(shape);
  return x.detached ? room.detach() : room;
}

export function fillRoom(room: Tensor, x: Tensor, stream: Stream): void {
  if (room.size > x.size) stream.fill(room, 0);
  const part = narrowed(room, x.shape);
  if (part.contiguous && x.contiguous) stream.copy(part, x);
  else part.on(stream).assign(x.on(stream));
}

/** A result with padding, as a trace keeps it. */
class Uncut {
  readonly whole: Tensor;
  readonly lengths: readonly Length[];

  constructor({ padded, lengths }: Tensor) {
    this.whole = padded;
    this.lengths = lengths;
  }
}

/** The function that is traced for a range. It takes the padded arguments. */
export function overRange(fn: AnyFunction, pattern: Pattern, range: Range, main: Stream): AnyFunction {
  const varying = (array: DeviceArray, index: number): DeviceArray => {
    const variables = pattern[index];
    if (variables === undefined || !(array instanceof Tensor)) return array;
    range.noteCopy(array);
    return withLengths(
      array,
      array.shape.map((count, axis) => range.variables[variables[axis] ?? -1] ?? count),
    );
  };
  const ranged = (...args: unknown[]): unknown =>
    range.trace(main, () =>
      mapTree(callGuarded(fn, mapArrays(args, varying), NONE_PLAIN), {
        leaf: (value) => (value instanceof Tensor && value.varies ? new Uncut(value) : value),
      }),
    );
  return Object.defineProperty(ranged, 'name', { value: fn.name });
}

/** The results of a replay, as the function would have given them for these lengths. */
export function cutResults(results: unknown, values: Values): unknown {
  const leaf = (value: unknown): unknown => {
    if (value instanceof Length) return Length.of(value.at(values));
    if (!(value instanceof Uncut)) return value;
    const part = narrowed(
      value.whole,
      value.lengths.map((length) => length.at(values)),
    );
    return part.contiguous ? part : part.copy();
  };
  return mapTree(results, { leaf, isLeaf: (instance) => instance instanceof Uncut });
}
