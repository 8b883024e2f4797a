// Some reshapes, and slices with a negative step, look like views but have to copy. A write to such a copy would never
// reach the tensor that it came from, so it is refused.

import type { Storage } from '../runtime/api/array.js';
import type { Tensor } from './tensor.js';

interface Origin {
  readonly tensor: Tensor;
  /** The op that had to copy, as a message names it. */
  readonly op: string;
}

const origins = new WeakMap<Storage, Origin>();

export function markHiddenCopy(copy: Tensor, original: Tensor, op: string): Tensor {
  origins.set(copy.storage, { tensor: original, op });
  return copy;
}

/** What this memory was copied from, nearest first, if it is a hidden copy. */
export function originsOf(storage: Storage): Origin[] {
  const origin = origins.get(storage);
  return origin ? [origin, ...originsOf(origin.tensor.storage)] : [];
}

/** Once the original has been freed, nothing can miss the write, and the copy is a tensor like any other. */
export function refuseHiddenCopy(storage: Storage, what: string): void {
  if (!origins.has(storage)) return;
  const all = originsOf(storage);
  if (all.every(({ tensor }) => tensor.storage.handles === 0)) return;
  throw new TypeError(
    `${what} comes from ${all[0].op}, which gives a copy and not a view, so a write would not reach the original. ` +
      'Write to the original, with the value rearranged to suit it; or take a copy() if a tensor of its own is meant.',
  );
}
