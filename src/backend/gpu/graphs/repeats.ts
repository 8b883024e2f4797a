// A launch that keeps coming with the same arguments goes as a cached graph, which starts sooner.

import { DeviceLost } from '../../../base/errors.js';
import { Lru } from '../../../base/lru.js';
import { out } from '../../native.js';
import type { Encoder } from '../encoder.js';

/** A graph launches 2.3 µs sooner than its kernel, and takes about 100 µs to make. */
const SIGHTINGS_BEFORE_GRAPH = 32;
const MOST_LAUNCHES = 64;

interface Repeat {
  readonly values: readonly number[];
  sightings: number;
  exec: number;
}

export class Repeats {
  readonly #encoder: Encoder;
  readonly #seen = new Lru<number, Repeat>(MOST_LAUNCHES, ({ exec }) => {
    if (exec !== 0) this.#encoder.driver.execDestroy(exec);
  });

  constructor(encoder: Encoder) {
    this.#encoder = encoder;
  }

  /** Zero until `values` have come often enough. They must name the stream, and settle all that `launch` does. */
  graphOf(values: readonly number[], launch: (stream: number) => void): number {
    let key = 0;
    for (let i = 0; i < values.length; i++) key = Math.imul(key ^ values[i], 0x01000193);
    const repeat = this.#seen.get(key) ?? this.#seen.set(key, { values, sightings: 0, exec: 0 });
    if (repeat.values.length !== values.length || repeat.values.some((value, i) => value !== values[i])) return 0;
    if (++repeat.sightings === SIGHTINGS_BEFORE_GRAPH) repeat.exec = this.#build(launch);
    return repeat.exec;
  }

  clear(): void {
    this.#seen.clear();
  }

  /** Zero if that fails. A launch that is itself at fault then says so when it goes the plain way. */
  #build(launch: (stream: number) => void): number {
    const { driver, capture } = this.#encoder;
    let graph = 0;
    try {
      graph = capture.run(() => launch(capture.stream));
      return out(driver.graphInstantiate, graph, 0);
    } catch (error) {
      if (error instanceof DeviceLost) throw error;
      return 0;
    } finally {
      if (graph !== 0) driver.graphDestroy(graph);
    }
  }
}
