// What operators share in reading their axes, attributes and element types.

import { type DType, isFloat, widened } from '../../base/dtype.js';
import type { Count, Length } from '../../base/length.js';
import type { Tensor } from '../../index.js';
import type { Node, NodeProto, Operator } from '../node.js';

export type Operators = Record<string, Operator>;

export const rankOf = (x: Tensor): number => x.shape.length;

/** From `first` up to, but not including, `end`. */
export const axesFrom = (first: number, end: number): number[] =>
  Array.from({ length: end - first }, (_, i) => first + i);

export function axisOf(axis: number, rank: number): number {
  if (Number.isInteger(axis) && axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  throw new RangeError(`Axis ${axis} is out of range for ${rank} dimensions.`);
}

/** Axes are an attribute in older opsets, and an input in newer ones. */
export function givenAxes(node: Node, input: number): number[] | undefined {
  if (node.hasAttribute('axes')) return node.ints('axes');
  return node.has(input) ? node.numbers(input) : undefined;
}

export function expectRank(x: Tensor, name: string, least: number, most = least): Tensor {
  if (rankOf(x) >= least && rankOf(x) <= most) return x;
  const wanted = most === least ? least : most === Infinity ? `at least ${least}` : `${least} to ${most}`;
  throw new RangeError(`${name} must have ${wanted} dimensions, but has ${rankOf(x)}.`);
}

export function expectCount<T>(values: readonly T[], name: string, count: number): readonly T[] {
  if (values.length === count) return values;
  throw new RangeError(`${name} must have ${count} elements, but has ${values.length}.`);
}

export function expectLengths(x: Tensor, name: string, wanted: readonly Count[]): Tensor {
  if (rankOf(x) === wanted.length && x.lengths.every((length, axis) => length.equals(wanted[axis]))) return x;
  throw new RangeError(`${name} must have the shape [${wanted.join(', ')}], but has [${x.lengths.join(', ')}].`);
}

/** The first of the choices is the attribute's default. */
export function choiceOf<const T extends string>(node: Node, name: string, choices: readonly T[]): T {
  const value = node.string(name, choices[0]) as T;
  if (choices.includes(value)) return value;
  throw new RangeError(`Its attribute ${name} is ${JSON.stringify(value)}, and not one of ${choices.join(', ')}.`);
}

export const flag = (node: Node, name: string, fallback = 0): boolean => node.int(name, fallback) !== 0;

/** Refuses, at load, a node that gives one of these attributes a positive value. */
export function without(attributes: readonly string[], operator: Operator): Operator {
  const check = (node: NodeProto): string | undefined => {
    const used = attributes.find((name) => Number(node.attributes.get(name)) > 0);
    return used && `with ${used}`;
  };
  return Object.assign((node: Node) => operator(node), { check });
}

/** Unlike `cast`, it makes no copy of a tensor that has the type already. */
export const asType = (x: Tensor, dtype: DType): Tensor => (x.dtype === dtype ? x : x.cast(dtype));

/** As f32, unless it is f64. */
export const wide = (x: Tensor): Tensor => asType(x, isFloat(x.dtype) ? widened(x.dtype) : 'f32');

/** An operator that works on its first input in f32 or f64, and rounds once, to that input's type. */
export const widely =
  (compute: (x: Tensor, node: Node) => Tensor): Operator =>
  (node) =>
    asType(compute(wide(node.tensor(0)), node), node.dtype(0));

/** A vector, shaped to broadcast along one axis of a tensor of this rank. */
export const along = (vector: Tensor, axis: number, rank: number): Tensor =>
  vector.reshape([-1, ...Array(rank - axis - 1).fill(1)]);

/** 0, 1, … as i32, shaped to broadcast along one axis of a tensor of this rank. */
export const placesAlong = ({ device }: Node | Tensor, count: Count, axis: number, rank: number): Tensor =>
  device.arange(count).reshape([count, ...Array(rank - axis - 1).fill(1)]);

export function moveAxis(x: Tensor, from: number, to: number): Tensor {
  return x.permute(axesFrom(0, rankOf(x)).toSpliced(from, 1).toSpliced(to, 0, from));
}

/** Indices from 0, as i32. Negative ones count from the end, and one out of range is a fault. */
export const checkedIndices = (indices: Tensor, length: Length): Tensor => indices.device.arange(length).take(indices);

/** A kernel's argument: its elements in row-major order. */
export const dense = (x: Tensor): Tensor => (x.contiguous ? x : x.copy());

/** The tensor at its longest lengths, with zeros past its own, for work that has no rule for lengths that vary. */
export const zeroPadded = (x: Tensor): Tensor => x.zeroed(axesFrom(0, rankOf(x)));
