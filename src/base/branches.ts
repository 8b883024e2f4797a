// What counts as a branch in a tree of arrays, objects, maps and sets, and what its children are.

/** Marks Freshet's own objects that a walk of a tree must not enter. */
export const OPAQUE = Symbol('opaque');

export function isBranch(value: unknown): value is object {
  return typeof value === 'object' && value !== null && !ArrayBuffer.isView(value) && !(OPAQUE in value);
}

export function entriesOf(branch: object): [key: unknown, value: unknown][] {
  const isCollection = branch instanceof Map || branch instanceof Set || Array.isArray(branch);
  return isCollection ? [...branch.entries()] : Object.entries(branch);
}
