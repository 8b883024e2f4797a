// Owns everything that the driver and its libraries have made, so that closing leaks nothing, whatever failed before.

import { DeviceLost } from '../../../base/errors.js';
import { type Argument, type Call, out } from '../../native.js';

/** A nonzero pointer, since no two live ones are equal. Any other handle, such as a small integer, needs an object. */
type Key = number | object;
type Destroy<K extends Key = number> = (handle: K, ...rest: number[]) => void;

export class Resources {
  /** Oldest first. */
  readonly #owned = new Map<Key, Destroy<Key>>();

  own<K extends Key>(handle: K, destroy: Destroy<K>): K {
    this.#owned.set(handle, destroy as Destroy<Key>);
    return handle;
  }

  /** For a call that gives a pointer through its first parameter. */
  create(create: Call, destroy: Destroy, ...args: Argument[]): number {
    return this.own(out(create, ...args), destroy);
  }

  /** Does nothing for a handle that is not owned, such as zero. */
  destroy(handle: Key, ...rest: number[]): void {
    const destroy = this.#owned.get(handle);
    this.#owned.delete(handle);
    destroy?.(handle, ...rest);
  }

  disown(handle: number): void {
    this.#owned.delete(handle);
  }

  /** The newest goes first, since it may depend on older ones. One failure does not stop the rest; the first is thrown. */
  destroyAll(): void {
    const errors: unknown[] = [];
    for (const handle of [...this.#owned.keys()].reverse()) {
      try {
        this.destroy(handle);
      } catch (error) {
        if (error instanceof DeviceLost) throw error;
        errors.push(error);
      }
    }
    if (errors.length > 0) throw errors[0];
  }
}
