// Moving elements along axes: joining, reversing, padding, and spreading out among zeros.

import { accumulatorOf, type DType } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import type { Operator } from '../fusion/operators.js';
import type { Primitive, Target } from '../primitive.js';
import { promote } from '../promotion.js';
import { denseStrides, extentOf, type Shape } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { broadcast, cast, constant, indexAlong, inMemory, length, make, map, type Value, withAxis } from '../value.js';
import { beforeCopy, filledOut, paddedLength } from './padding.js';

/** Builds the place that each element of a result's axis is taken from. Sizes become arguments of eager kernels. */
class Places {
  readonly dtype: DType;
  readonly here: Value;

  constructor(rank: number, axis: number, count: number, reach: number) {
    this.dtype = Math.max(count, reach) < 2 ** 30 ? 'i32' : 'i64';
    const shape = Array.from({ length: rank }, (_, other) => (other === axis ? count : 1));
    this.here = indexAlong(shape, axis, this.dtype);
  }

  size(value: number): Value {
    return length(value, this.dtype);
  }

  apply(operator: Operator, a: Value | number, b: Value | number): Value {
    return map(operator, this.dtype, ...[a, b].map((one) => (typeof one === 'number' ? this.size(one) : one)));
  }
}

/** The elements at these places along an axis, with zero for a place that is outside. */
export function along(source: Value, axis: number, places: Value): Value {
  const shape = source.shape.with(axis, places.shape[axis]);
  const { dtype } = source.node;
  if (sizeOf(source.shape) === 0) return broadcast(constant(0, dtype), shape);
  const table = inMemory(source);
  const first = { ...table, shape, strides: table.strides.with(axis, 0) };
  const bound = length(source.shape[axis], places.node.dtype);
  return make({ kind: 'gather', step: table.strides[axis] }, dtype, shape, [
    first,
    broadcast(places, shape),
    broadcast(bound, shape),
  ]);
}

/** For each index of a result's axis, the index along that axis of its source. */
export interface Choice {
  readonly axis: number;
  readonly places: Value;
}

/** Whether all the places are inside an array of this shape. */
function areInside(shape: Shape, choices: readonly Choice[]): Value {
  return choices
    .flatMap(({ axis, places }) => [
      map('ge', 'bool', places, constant(0, places.node.dtype)),
      map('lt', 'bool', places, length(shape[axis], places.node.dtype)),
    ])
    .reduce((a, b) => map('and', 'bool', a, b));
}

/** Several axes of an array as one, whose rows are one element apart. Where `inside` is false, the index is -1. */
function flatten({ shape, strides }: Pick<Value, 'shape' | 'strides'>, choices: readonly Choice[], inside?: Value) {
  const isChosen = (axis: number): boolean => choices.some((choice) => choice.axis === axis);
  const count = extentOf(
    shape.map((size, axis) => (isChosen(axis) ? size : 1)),
    strides,
  );
  const dtype = count < 2 ** 31 ? 'i32' : 'i64';
  const offset = choices
    .map(({ axis, places }) => map('mul', dtype, cast(places, dtype), length(strides[axis], dtype)))
    .reduce((a, b) => map('add', dtype, a, b));
  const result = shape.map((size, axis) => (isChosen(axis) ? offset.shape[axis] : size));
  return {
    shape: result,
    strides: strides.map((stride, axis) => (isChosen(axis) ? 0 : stride)),
    index: broadcast(inside ? map('where', dtype, inside, offset, constant(-1, dtype)) : offset, result),
    bound: broadcast(length(count, dtype), result),
  };
}

/**
 * As `along`, for several axes. The places may be outside only where `inside` is false. An eager op reads its operand once. Under
 * `compile` the axes stay apart, so that the fuser can choose the order of the source's axes in memory.
 */
export function alongAll(source: Value, choices: readonly Choice[], { fusing }: Target, inside?: Value): Value {
  if (fusing || choices.length < 2 || sizeOf(source.shape) === 0)
    return choices.reduce((value, { axis, places }) => along(value, axis, places), source);
  const table = inMemory(source);
  const { shape, strides, index, bound } = flatten(table, choices, inside);
  return make({ kind: 'gather', step: 1 }, table.node.dtype, shape, [{ ...table, shape, strides }, index, bound]);
}

/** The value with zeros after it along an axis, up to its padded length. */
export function padWithZeros(value: Value, axis: number): Value {
  const count = value.shape[axis];
  if (paddedLength(count) === count) return value;
  const filled = axis === value.shape.length - 1 ? filledOut(value, 0) : undefined;
  if (filled) return filled;
  // Casting afterwards saves storing the cast before it is padded.
  const source = beforeCopy(value);
  if (source) return cast(padWithZeros(source, axis), value.node.dtype);
  return along(value, axis, new Places(value.shape.length, axis, paddedLength(count), 0).here);
}

export function flip(axis: number): Primitive {
  return {
    name: 'flip',
    detail: `${axis}`,
    build([x]) {
      const places = new Places(x.shape.length, axis, x.shape[axis], 0);
      return along(x, axis, places.apply('sub', x.shape[axis] - 1, places.here));
    },
    gradient: (grad) => grad.apply(flip(axis)),
  };
}

/** The reverse of a slice: an axis of `count` zeros, with the elements at `start` and every `step` after it. */
export function spread(axis: number, count: number, start: number, step: number): Primitive {
  return {
    name: 'spread',
    detail: `${axis} ${count} ${start} ${step}`,
    build([x]) {
      const places = new Places(x.shape.length, axis, count, step);
      const past = places.apply('sub', places.here, start);
      if (step === 1) return along(x, axis, past);
      const index = places.apply('quotient', past, step);
      const hit = map('eq', 'bool', places.apply('mul', index, step), past);
      return along(x, axis, map('where', places.dtype, hit, index, places.size(-1)));
    },
    gradient: (grad, _, [x]) => grad.slice(axis, start, start + (x as Tensor).shape[axis] * step, step),
  };
}

export function join(axis: number): Primitive {
  const startOf = (parts: readonly { shape: readonly number[] }[], index: number): number =>
    parts.slice(0, index).reduce((sum, { shape }) => sum + shape[axis], 0);
  return {
    name: 'concat',
    detail: `${axis}`,
    build(parts) {
      const dtype = promote(parts);
      const places = new Places(parts[0].shape.length, axis, startOf(parts, parts.length), 0);
      const placed = parts.map((part, i) =>
        cast(along(part, axis, places.apply('sub', places.here, startOf(parts, i))), dtype),
      );
      return placed.reduce((before, part, i) =>
        map('where', dtype, map('lt', 'bool', places.here, places.size(startOf(parts, i))), before, part),
      );
    },
    gradient: (grad, i, parts) => grad.slice(axis, startOf(parts as Tensor[], i), startOf(parts as Tensor[], i + 1)),
  };
}

/** Joins parts of one shape along a new axis. */
export function pile(axis: number): Primitive {
  return {
    name: 'stack',
    detail: `${axis}`,
    build: (parts, target) =>
      join(axis).build(
        parts.map((part) => withAxis(part, axis)),
        target,
      ),
    gradient: (grad, i) => grad.select(axis, i),
  };
}

export type PadMode = 'edge' | 'reflect' | 'wrap';

export interface Border {
  readonly axis: number;
  readonly before: number;
  readonly after: number;
}

const textOf = (borders: readonly Border[]): string =>
  borders.map(({ axis, before, after }) => `${axis} ${before} ${after}`).join();

/** Which element each place of a padded axis repeats. Without a mode, the new places are outside the axis. */
function sourcesOf(shape: Shape, { axis, before, after }: Border, mode?: PadMode): Choice {
  const count = shape[axis];
  const places = new Places(shape.length, axis, before + count + after, 2 * count);
  const at = places.apply('sub', places.here, before);
  if (mode === undefined) return { axis, places: at };
  if (mode === 'edge' || count === 1)
    return { axis, places: places.apply('minimum', places.apply('maximum', at, 0), count - 1) };
  if (mode === 'wrap') return { axis, places: places.apply('mod', at, count) };
  const folded =
    Math.max(before, after) < count ? map('abs', places.dtype, at) : places.apply('mod', at, 2 * count - 2);
  return { axis, places: places.apply('minimum', folded, places.apply('sub', 2 * count - 2, folded)) };
}

/** Pads an operand of this shape with its own elements. */
export function padByRepeating(mode: PadMode, shape: Shape, borders: readonly Border[]): Primitive {
  const detail = `${mode} ${shape} ${textOf(borders)}`;
  const choices = (): Choice[] => borders.map((border) => sourcesOf(shape, border, mode));
  const forward: Primitive = {
    name: 'pad',
    detail,
    build: ([x], target) => alongAll(x, choices(), target),
    gradient: (grad) => grad.apply(adjoint),
  };
  const adjoint: Primitive = {
    name: 'padGradient',
    detail,
    build([grad]) {
      const { dtype } = grad.node;
      if (sizeOf(shape) === 0) return broadcast(constant(0, dtype), shape);
      const { strides, index, bound } = flatten({ shape, strides: denseStrides(shape) }, choices());
      const [wide, into] = [accumulatorOf(dtype), { strides, offset: 0 }];
      const operands = [cast(grad, wide), index, bound];
      return cast(make({ kind: 'scatter', reduction: 'sum', step: 1, into }, wide, shape, operands), dtype);
    },
    gradient: (grad) => grad.apply(forward),
  };
  return forward;
}

const ZEROS: Primitive = { name: 'zeros', build: ([x]) => broadcast(constant(0, x.node.dtype), x.shape) };

/** Its second operand is what fills the new places, and broadcasts to the result. */
export function padWith(borders: readonly Border[]): Primitive {
  return {
    name: 'pad',
    detail: textOf(borders),
    build([x, fill], target) {
      const { dtype } = x.node;
      const choices = borders.map((border) => sourcesOf(x.shape, border));
      const inside = areInside(x.shape, choices);
      return map('where', dtype, inside, alongAll(x, choices, target, inside), cast(fill, dtype));
    },
    gradient(grad, index, [x]) {
      const inner = borders.reduce(
        (part, { axis, before }) => part.slice(axis, before, before + (x as Tensor).shape[axis]),
        grad,
      );
      return index === 0 ? inner : inner.apply(ZEROS).apply(padWith(borders), grad);
    },
  };
}
