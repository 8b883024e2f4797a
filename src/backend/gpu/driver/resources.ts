// Owns everything that the driver and its libraries have made, so that closing leaks nothing, whatever failed before.

import { DeviceLost } from '../../../base/errors.js';
import { type Argument, type Call, out } from '../../native.js';

type Destroy = (handle: number, ...rest: number[]) => void;

export class Resources {
  /** By handle or address, oldest first. */
  readonly #owned = new Map<number, Destroy>();

  own(handle: number, destroy: Destroy): number {
    this.#owned.set(handle, destroy);
    return handle;
  }

  /** For a call that gives its handle through its first parameter. */
  create(create: Call, destroy: Destroy, ...args: Argument[]): number {
    return this.own(out(create, ...args), destroy);
  }

  /** Does nothing for a handle that is not owned, such as zero. */
  destroy(handle: number, ...rest: number[]): void {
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
