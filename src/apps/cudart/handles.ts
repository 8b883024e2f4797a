// The numbers by which a program names its streams, events, graphs and pools.

import { CudaError, type ErrorName } from './errors.js';

const FIRST = 0x1000;

export class Handles {
  readonly #objects = new Map<number, object>();
  readonly #handles = new WeakMap<object, number>();
  #count = 0;

  /** No number is used twice, so a stale handle is always an error. */
  of(object: object): number {
    const known = this.#handles.get(object);
    if (known !== undefined) return known;
    const handle = FIRST + 16 * this.#count++;
    this.#handles.set(object, handle);
    this.#objects.set(handle, object);
    return handle;
  }

  get<T>(type: new (...args: never[]) => T, handle: number, error: ErrorName = 'InvalidResourceHandle'): T {
    const object = this.#objects.get(handle);
    if (object instanceof type) return object;
    const noun = type.name.replace('Cuda', '').replace(/(?<=.)[A-Z]/g, ' $&');
    throw new CudaError(error, `0x${handle.toString(16)} is no ${noun.toLowerCase()}, or it has been destroyed`);
  }

  delete(object: object): void {
    this.#objects.delete(this.#handles.get(object) ?? 0);
  }
}
