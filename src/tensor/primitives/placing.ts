// Moving elements along one axis: joining, reversing, padding, and spreading out among zeros.

import type { DType } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import type { Operator } from '../fusion/operators.js';
import type { Primitive } from '../primitive.js';
import { promote } from '../promotion.js';
import type { Tensor } from '../tensor.js';
import { broadcast, cast, constant, indexAlong, inMemory, length, make, map, type Value } from '../value.js';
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

export type PadMode = 'edge' | 'reflect' | 'wrap';

/** Which element each place of a padded axis repeats. */
export function sourcesOf(mode: PadMode, count: number, before: number, after: number): Primitive {
  return {
    name: 'pad',
    detail: `${mode} ${count} ${before} ${after}`,
    build() {
      const places = new Places(1, 0, before + count + after, 2 * count);
      const at = places.apply('sub', places.here, before);
      if (mode === 'edge' || count === 1) return places.apply('minimum', places.apply('maximum', at, 0), count - 1);
      if (mode === 'wrap') return places.apply('mod', at, count);
      const folded = places.apply('mod', at, 2 * count - 2);
      return places.apply('minimum', folded, places.apply('sub', 2 * count - 2, folded));
    },
  };
}

/** Its second operand is what fills the new places. */
export function padWith(axis: number, before: number, after: number): Primitive {
  return {
    name: 'pad',
    detail: `${axis} ${before} ${after}`,
    build([x, fill]) {
      const { dtype } = x.node;
      const places = new Places(x.shape.length, axis, before + x.shape[axis] + after, 0);
      const at = places.apply('sub', places.here, before);
      const inside = map(
        'and',
        'bool',
        map('ge', 'bool', at, places.size(0)),
        map('lt', 'bool', at, places.size(x.shape[axis])),
      );
      return map('where', dtype, inside, along(x, axis, at), cast(fill, dtype));
    },
    gradient(grad, index, [x]) {
      const end = before + (x as Tensor).shape[axis];
      return index === 0
        ? grad.slice(axis, before, end)
        : grad.slice(axis, 0, before).sum().add(grad.slice(axis, end).sum());
    },
  };
}
