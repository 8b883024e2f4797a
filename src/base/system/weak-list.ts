// Finds which of some objects are still reachable. A WeakRef or a FinalizationRegistry learns that only from a full
// collection, but a WeakSet also loses its members to the quick collections of young objects, and `inspect` lists the rest.

import { type InspectOptions, inspect } from 'node:util';

const LISTING: InspectOptions = {
  showHidden: true,
  customInspect: true,
  maxArrayLength: null,
  depth: 1,
  compact: false,
  sorted: false,
};

let listed: Listable[] | undefined;

export class Listable {
  /** @internal */
  [inspect.custom](): unknown {
    return listed?.push(this) ? '' : this;
  }
}

/** The members that have not been collected. */
export function survivorsOf<T extends Listable>(members: WeakSet<T>): T[] {
  const found: T[] = [];
  listed = found;
  try {
    // `inspect` hides a stack overflow, and a member that it missed would count as collected.
    if (inspect(members, LISTING).includes('interrupted')) throw new RangeError('Maximum call stack size exceeded');
  } finally {
    listed = undefined;
  }
  return found;
}

/** Whether this engine lists a WeakSet in full. If not, `survivorsOf` must not be used. */
export function listsSurvivors(): boolean {
  // This is more than `inspect` shows by default.
  const members = Array.from({ length: 101 }, () => new Listable());
  const found = new Set(survivorsOf(new WeakSet(members)));
  return members.every((member) => found.has(member));
}
