// Walks nested arrays and objects. Instances of classes count too, so a layer can hold its weights in fields.

import { entriesOf, isBranch } from '../base/branches.js';

export { OPAQUE } from '../base/branches.js';

const DEEPEST = 64;

export function isPlain(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  return (
    Array.isArray(value) ||
    value instanceof Map ||
    value instanceof Set ||
    prototype === Object.prototype ||
    prototype === null
  );
}

function isThenable(value: unknown): boolean {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';
}

/** Throws if a function that must be synchronous gave a promise. */
export function refusePromise(result: unknown, caller: string): void {
  if (!isThenable(result)) return;
  // Ignore the promise's own rejection, which would only be a consequence of the error thrown here.
  (result as PromiseLike<unknown>).then(undefined, () => {});
  throw new TypeError(`${caller} takes a synchronous function, but this one returned a promise. Await outside it.`);
}

export interface Visitor {
  /** `owned` is true inside an instance of a class. */
  leaf(value: unknown, owned: boolean): unknown;
  enter?(branch: object, keys: readonly unknown[] | undefined): void;
  /** Instances of classes for which this holds are leaves. */
  isLeaf?(instance: object): boolean;
  /** Called for a branch that is inside itself, which is otherwise left as it is. */
  cycle?(): void;
  /** Copy plain branches even if no leaf in them changes. */
  readonly copy?: boolean;
}

/** The tree with each leaf replaced. A branch in which nothing changes is given back as it is. */
export function mapTree(tree: unknown, visitor: Visitor, owned = false, path: object[] = []): unknown {
  if (!isBranch(tree)) return visitor.leaf(tree, owned);
  const plain = isPlain(tree);
  if (!plain && visitor.isLeaf?.(tree)) return visitor.leaf(tree, owned);
  if (path.includes(tree)) {
    visitor.cycle?.();
    return tree;
  }
  if (path.length >= DEEPEST) throw new RangeError(`Arrays and objects may be nested ${DEEPEST} deep at most.`);
  const entries = entriesOf(tree);
  visitor.enter?.(tree, Array.isArray(tree) || tree instanceof Set ? undefined : entries.map(([key]) => key));
  path.push(tree);
  const values = entries.map(([, value]) => mapTree(value, visitor, owned || !plain, path));
  path.pop();
  if (!(visitor.copy && plain) && values.every((value, i) => Object.is(value, entries[i][1]))) return tree;
  if (Array.isArray(tree)) return values;
  if (tree instanceof Set) return new Set(values);
  const pairs = entries.map(([key], i) => [key, values[i]] as const);
  if (tree instanceof Map) return new Map(pairs);
  return Object.setPrototypeOf(Object.fromEntries(pairs), Object.getPrototypeOf(tree));
}

export function leavesOf<T>(tree: unknown, type: abstract new (...args: never[]) => T): T[] {
  const leaves: T[] = [];
  mapTree(tree, {
    leaf(value) {
      if (value instanceof type) leaves.push(value);
      return value;
    },
  });
  return leaves;
}
