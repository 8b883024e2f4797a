// Invalidates the array that `access` passes to its function, once that has settled. JavaScript cannot detach shared
// memory from a view or intercept a subscript, so every other use of the array is made to throw.

import type { HostArray } from '../../base/dtype.js';

function refuse(): never {
  throw new TypeError(
    'This array came from access(), and ended when its function settled. Use it inside the function, or return array.slice().',
  );
}

const ENDED: object = Object.create(Object.prototype, {
  ...Object.fromEntries(
    Reflect.ownKeys(Object.getPrototypeOf(Uint8Array.prototype))
      .filter((key) => key !== 'constructor')
      .map((key) => [key, { get: refuse }]),
  ),
  [Symbol.for('nodejs.util.inspect.custom')]: { value: () => '[an array from access(), which has ended]' },
});

/**
 * Calls `fn` with the array, and then invalidates it. If `fn` returns the array or a view of it, the result is copied
 * for a read, and otherwise is invalidated too.
 */
export async function showing<A extends HostArray, T>(
  array: A,
  reads: boolean,
  fn: (array: A) => T | PromiseLike<T>,
): Promise<T> {
  const { buffer } = array;
  try {
    const result = await fn(array);
    if (!ArrayBuffer.isView(result) || result instanceof DataView || result.buffer !== buffer) return result;
    // A Buffer's own slice would not copy.
    if (reads) return Uint8Array.prototype.slice.call(result) as T;
    return Object.setPrototypeOf(result, ENDED);
  } finally {
    Object.setPrototypeOf(array, ENDED);
  }
}
