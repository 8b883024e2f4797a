// The operators that move elements, on the host.

import { Length } from '../../base/length.js';
import { isCounts, sizeOf } from '../../base/shape.js';
import type { Node } from '../node.js';
import { Known } from '../values.js';
import { broadcastOf, elementAt, type Fold, tabulate } from './arrays.js';

const isFixed = (x: Known | undefined): boolean => !x?.elements.some((element) => element instanceof Length);

/** A list that older opsets have as an attribute, and newer ones as an input. */
const listOf = (node: Node, input: number, name: string): number[] =>
  node.has(input) ? node.numbers(input) : node.ints(name, []);

/** Undefined unless they are distinct axes of an array of that rank. */
function axesOf(given: readonly number[], rank: number): number[] | undefined {
  const axes = given.map((axis) => (axis < 0 ? axis + rank : axis));
  return axes.every((axis, i) => axis >= 0 && axis < rank && axes.indexOf(axis) === i) ? axes : undefined;
}

function reshaped({ dtype, elements }: Known, shape: readonly number[]): Known | undefined {
  return isCounts(shape) && sizeOf(shape) === elements.length ? new Known(dtype, shape, elements) : undefined;
}

function sliced(x: Known, axis: number, start: number, end: number, step: number): Known | undefined {
  const length = x.shape[axis];
  const most = step > 0 ? length : length - 1;
  const place = (given: number, least: number): number =>
    Math.min(most, Math.max(least, given < 0 ? given + length : given));
  const [first, last] = [place(start, 0), place(end, step > 0 ? 0 : -1)];
  const shape = x.shape.with(axis, Math.max(0, Math.ceil((last - first) / step)));
  return tabulate(x.dtype, shape, (index) => elementAt(x, index.with(axis, first + index[axis] * step)));
}

/** Only the first input may have lengths that vary. */
const OF_ONE: Readonly<Record<string, Fold>> = {
  Gather([x, indices], node) {
    const [axis] = axesOf([node.int('axis', 0)], x.shape.length) ?? [];
    const rank = indices.shape.length;
    if (axis === undefined) return undefined;
    return tabulate(x.dtype, x.shape.toSpliced(axis, 1, ...indices.shape), (index) => {
      const [place] = axesOf([Number(elementAt(indices, index.slice(axis, axis + rank)))], x.shape[axis]) ?? [];
      return place === undefined ? undefined : elementAt(x, index.toSpliced(axis, rank, place));
    });
  },

  Slice([x], node) {
    const [starts, ends, given, steps] = ['starts', 'ends', 'axes', 'steps'].map((name, i) =>
      listOf(node, i + 1, name),
    );
    const axes = axesOf(given.length > 0 ? given : [...starts.keys()], x.shape.length);
    return axes?.reduce<Known | undefined>((y, axis, i) => y && sliced(y, axis, starts[i], ends[i], steps[i] ?? 1), x);
  },

  Split([x], node) {
    const [axis] = axesOf([node.int('axis', 0)], x.shape.length) ?? [];
    const given = listOf(node, 1, 'split');
    const sizes: number[] = given.length > 0 ? given : Array(node.outputCount).fill(x.shape[axis] / node.outputCount);
    const ends = sizes.map((_, i) => sizes.slice(0, i + 1).reduce((a, b) => a + b));
    if (!isCounts(sizes) || ends.at(-1) !== x.shape[axis]) return undefined;
    return ends.map((end, i) => sliced(x, axis, end - sizes[i], end, 1) as Known);
  },

  Reshape([x], node) {
    const copies = node.int('allowzero', 0) === 0;
    const shape = node.numbers(1).map((length, axis) => (length === 0 && copies ? x.shape[axis] : length));
    const free = shape.indexOf(-1);
    return reshaped(x, free < 0 ? shape : shape.with(free, x.elements.length / sizeOf(shape.with(free, 1))));
  },

  Squeeze([x], node) {
    const isListed = node.has(1) || node.hasAttribute('axes');
    const axes = axesOf(listOf(node, 1, 'axes'), x.shape.length);
    if (axes === undefined || (isListed && axes.length === 0)) return undefined;
    return reshaped(
      x,
      x.shape.filter((length, axis) => (isListed ? !axes.includes(axis) : length !== 1)),
    );
  },

  Unsqueeze([x], node) {
    const given = listOf(node, 1, 'axes');
    const axes = axesOf(given, x.shape.length + given.length)?.sort((a, b) => a - b);
    return (
      axes &&
      reshaped(
        x,
        axes.reduce((shape, axis) => shape.toSpliced(axis, 0, 1), x.shape),
      )
    );
  },

  Transpose([x], node) {
    const order = axesOf(node.ints('perm', [...x.shape.keys()].reverse()), x.shape.length);
    if (order?.length !== x.shape.length) return undefined;
    const shape = order.map((axis) => x.shape[axis]);
    return tabulate(x.dtype, shape, (index) =>
      elementAt(
        x,
        index.map((_, axis) => index[order.indexOf(axis)]),
      ),
    );
  },

  Expand([x], node) {
    const shape = broadcastOf([x, { shape: node.numbers(1) }]);
    return shape && tabulate(x.dtype, shape, (index) => elementAt(x, index));
  },

  Tile([x], node) {
    const repeats = node.numbers(1);
    if (repeats.length !== x.shape.length) return undefined;
    const shape = x.shape.map((length, axis) => length * repeats[axis]);
    return tabulate(x.dtype, shape, (index) =>
      elementAt(
        x,
        index.map((place, axis) => place % x.shape[axis]),
      ),
    );
  },
};

export const REARRANGING: Readonly<Record<string, Fold>> = {
  ...Object.fromEntries(
    Object.entries(OF_ONE).map(([name, fold]): [string, Fold] => [
      name,
      (inputs, node) => (inputs.slice(1).every(isFixed) ? fold(inputs, node) : undefined),
    ]),
  ),

  Concat(inputs, node) {
    const [{ dtype, shape }] = inputs;
    const [axis] = axesOf([node.int('axis')], shape.length) ?? [];
    const others = (x: Known): string => `${x.dtype} ${x.shape.length} ${x.shape.toSpliced(axis, 1)}`;
    if (axis === undefined || inputs.some((x) => others(x) !== others(inputs[0]))) return undefined;
    const length = inputs.reduce((sum, x) => sum + x.shape[axis], 0);
    return tabulate(dtype, shape.with(axis, length), (index) => {
      let [part, place] = [0, index[axis]];
      while (place >= inputs[part].shape[axis]) place -= inputs[part++].shape[axis];
      return elementAt(inputs[part], index.with(axis, place));
    });
  },

  ConstantOfShape([shape], node) {
    const value = node.constant('value') ?? new Known('f32', [], [0]);
    return value instanceof Known ? tabulate(value.dtype, shape.elements, () => value.elements[0]) : undefined;
  },
};
