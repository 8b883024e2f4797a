// Fusion computes only the elements that something uses, which would drop the checks of the others.

import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import { type Node, nodesUnder, type Value } from '../value.js';
import { type Expression, readsOf, walk } from './expression.js';
import { isCheck } from './operators.js';

/** Whether a view shows every element of its node. */
function showsAll({ node, shape, strides, offset }: Value): boolean {
  if (offset !== 0 || sizeOf(shape) === 0) return false;
  let reach = 1;
  for (const axis of [...shape.keys()].sort((a, b) => strides[a] - strides[b])) {
    if (shape[axis] > 1 && strides[axis] > reach) return false;
    reach += (shape[axis] - 1) * strides[axis];
  }
  return reach === sizeOf(node.shape);
}

/**
 * Returns the checks under `made` that computing `wanted` might skip for some elements. Storing these nodes runs them
 * in full, and a fault then marks everything that reads them, as it would without fusion.
 */
export function* skippedChecks(made: readonly Node[], wanted: readonly Value[]): Sliced<Node[]> {
  const nodes = yield* nodesUnder([...made, ...wanted.map(({ node }) => node)]);
  const complete = new Set<Node>();
  const use = (value: Value): void => {
    const { kind } = value.node;
    // These are never folded into their users, so a use of any element computes all.
    const isStored = kind === 'reduce' || kind === 'library' || kind === 'scatter';
    if (isStored ? sizeOf(value.shape) > 0 : showsAll(value)) complete.add(value.node);
  };
  wanted.forEach(use);
  const skipped: Node[] = [];
  for (const node of nodes.reverse()) {
    yield;
    if (node.kind === 'map' && isCheck(node.operator) && !complete.has(node) && sizeOf(node.shape) > 0) {
      skipped.push(node);
      complete.add(node);
    }
    if (!complete.has(node)) continue;
    node.operands.forEach(use);
    if (node.kind === 'gather') complete.add(node.operands[0].node);
  }
  return skipped;
}

/** What the checks in these expressions look at. */
export function checkedBy(expressions: readonly Expression[]): string[] {
  return walk(expressions)
    .filter((one) => one.kind === 'map' && isCheck(one.operator))
    .map(({ args }) =>
      readsOf([args[0]])
        .map((read) => read.node.id)
        .join(),
    );
}
