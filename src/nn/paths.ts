// Lists the tensors in a tree of objects with the path of keys to each. Paths pair the tensors of two trees.

import { entriesOf, isBranch } from '../base/branches.js';
import { identityOf } from '../base/containers/memoise.js';
import { type Tensor, tensorsOf } from '../index.js';

export type Path = readonly unknown[];

export function isTensor(value: unknown): value is Tensor {
  return typeof value === 'object' && !isBranch(value) && tensorsOf(value).length > 0;
}

/** A set's members have no keys, so they go by their order. */
export function childrenOf(branch: object): [key: unknown, child: unknown][] {
  return entriesOf(branch instanceof Set ? [...branch] : branch);
}

export function nameOf(path: Path): string {
  return path.map(String).join('.');
}

/** Unlike a name, this differs for different paths, even where a key has a dot or is an object. */
export function keyOf(path: Path): string {
  return path
    .map((key) => (Object(key) === key ? `#${identityOf(key as object)}` : JSON.stringify(String(key))))
    .join();
}

/** In the order of `tensorsOf`. */
export function pathsOf(tree: unknown): { path: Path; tensor: Tensor }[] {
  const found: { path: Path; tensor: Tensor }[] = [];
  const visit = (node: unknown, path: Path, above: readonly unknown[]): void => {
    if (isTensor(node)) found.push({ path, tensor: node });
    if (!isBranch(node) || above.includes(node)) return;
    const within = [...above, node];
    for (const [key, child] of childrenOf(node)) if (typeof child === 'object') visit(child, [...path, key], within);
  };
  visit(tree, [], []);
  return found;
}
