// Indexing of the small arrays that the host knows.

import type { DType } from '../../base/dtype.js';
import { isCounts, sizeOf } from '../../base/shape.js';
import type { Node } from '../node.js';
import { type Element, Known, MOST_KNOWN } from '../values.js';

/** An operator on the host. It gives undefined to leave a node to the device's operator, which also words any error. */
export type Fold = (inputs: readonly Known[], node: Node) => Known | Known[] | undefined;

/** The index may have more axes than the array, and broadcasts over those of length one. */
export function elementAt({ shape, elements }: Known, index: readonly number[]): Element {
  const extra = index.length - shape.length;
  return elements[shape.reduce((at, length, axis) => at * length + (length > 1 ? index[axis + extra] : 0), 0)];
}

/** Undefined if the shape is not that of a small array, or if `at` gives that. */
export function tabulate(
  dtype: DType,
  shape: readonly unknown[],
  at: (index: readonly number[]) => Element | undefined,
): Known | undefined {
  if (!isCounts(shape) || sizeOf(shape) > MOST_KNOWN) return undefined;
  const index = shape.map(() => 0);
  const elements: Element[] = [];
  for (let left = sizeOf(shape); left > 0; left--) {
    const element = at(index);
    if (element === undefined) return undefined;
    elements.push(element);
    for (let axis = shape.length - 1; axis >= 0 && ++index[axis] === shape[axis]; axis--) index[axis] = 0;
  }
  return new Known(dtype, shape, elements);
}

export function broadcastOf(arrays: readonly { readonly shape: readonly number[] }[]): number[] | undefined {
  const rank = Math.max(...arrays.map(({ shape }) => shape.length));
  const lengthsAt = (axis: number): number[] =>
    arrays.map(({ shape }) => shape.at(axis - rank) ?? 1).filter((length) => length !== 1);
  const all = Array.from({ length: rank }, (_, axis) => lengthsAt(axis));
  return all.every((lengths) => new Set(lengths).size < 2) ? all.map(([length = 1]) => length) : undefined;
}
