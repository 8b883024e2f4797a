// What a test and the double on a device thread share.

/** The name of the environment data that a device thread's double is set up by. */
export const KEY = 'freshet double';

export class Control {
  /** `live` counts the objects that have been made and not destroyed. While `paused`, the device runs nothing unasked. */
  constructor(words = new Int32Array(new SharedArrayBuffer(12))) {
    this.words = words;
    for (const [i, name] of ['live', 'paused', 'failed'].entries())
      Object.defineProperty(this, name, {
        get: () => Atomics.load(words, i),
        set: (value) => Atomics.store(words, i, value),
      });
  }
}
