// A launch that repeats with the same arguments is launched as a cached graph, which has less latency.

import { DeviceLost } from '../../../base/errors.js';
import type { Encoder } from '../encoder.js';
import { GraphCache } from './cache.js';

/** A graph launches 2.3 µs sooner than its kernel, and takes about 100 µs to make. */
const POLICY = { capacity: 64, sightings: 32 } as const;

export class Repeats {
  /** Keyed by a hash of the values. Each instance's state is the values themselves, to rule out collisions. */
  readonly #cache: GraphCache<number, readonly number[]>;

  constructor(encoder: Encoder) {
    this.#cache = new GraphCache(encoder, POLICY);
  }

  /**
   * Returns the graph's instance, or zero until `values` have been seen often enough. They must identify the stream,
   * and determine everything that `launch` does.
   */
  graphOf(values: readonly number[], launch: (stream: number) => void): number {
    let key = 0;
    for (let i = 0; i < values.length; i++) key = Math.imul(key ^ values[i], 0x01000193);
    const instance = this.#cache.get(key);
    if (instance === undefined) return this.#cache.sighted(key) ? this.#build(key, values, launch) : 0;
    const { exec, state } = instance;
    return state.length === values.length && state.every((value, i) => value === values[i]) ? exec : 0;
  }

  clear(): void {
    this.#cache.clear();
  }

  /** Zero if that fails. A launch that is itself at fault then reports that when it is sent without a graph. */
  #build(key: number, values: readonly number[], launch: (stream: number) => void): number {
    try {
      return this.#cache.build(key, ({ stream }) => {
        launch(stream);
        return values;
      }).exec;
    } catch (error) {
      if (error instanceof DeviceLost) throw error;
      this.#cache.ban(key);
      return 0;
    }
  }
}
