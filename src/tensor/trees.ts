// The tensors in nested arrays and objects.

import { leavesOf, mapTree } from '../runtime/tree.js';
import { Tensor } from './tensor.js';

/** In the order of the arrays' elements and the objects' keys. */
export function tensorsOf(tree: unknown): Tensor[] {
  return leavesOf(tree, Tensor);
}

/** A copy of the tree with each tensor replaced. */
export function mapTensors<T>(tree: T, fn: (tensor: Tensor) => Tensor): T {
  return mapTree(tree, { leaf: (leaf) => (leaf instanceof Tensor ? fn(leaf) : leaf) }) as T;
}
