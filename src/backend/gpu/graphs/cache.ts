// The life cycle of the driver's graphs: counted, captured, instantiated or updated, launched, and evicted.

import { Lru } from '../../../base/containers/lru.js';
import { Struct } from '../../native.js';
import { UPDATE_RESULT_BYTES } from '../driver/abi.js';
import type { Driver } from '../driver/driver.js';
import type { Capture } from './capture.js';

export interface CachePolicy {
  readonly capacity: number;
  /** How many times a key must be seen before it gets a graph. */
  readonly sightings?: number;
  /** Whether an instance that would be evicted is updated instead, which costs far less than making one. */
  readonly updates?: boolean;
}

export interface Instance<State> {
  /** Kept because its nodes are the handles by which the instance is patched, even after an update. */
  readonly graph: number;
  readonly exec: number;
  readonly state: State;
}

const updateResult = new Struct(UPDATE_RESULT_BYTES);

export class GraphCache<Key, State> {
  /** The number of instances that were instantiated, rather than updated. */
  instantiations = 0;
  readonly #driver: Driver;
  readonly #capture: Capture;
  readonly #policy: CachePolicy;
  readonly #instances: Lru<Key, Instance<State>>;
  readonly #sightings: Lru<Key, number>;

  constructor({ driver, capture }: { readonly driver: Driver; readonly capture: Capture }, policy: CachePolicy) {
    this.#driver = driver;
    this.#capture = capture;
    this.#policy = policy;
    this.#instances = new Lru(policy.capacity, (instance) => this.#destroy(instance));
    this.#sightings = new Lru(2 * policy.capacity);
  }

  get(key: Key): Instance<State> | undefined {
    return this.#instances.get(key);
  }

  /** Counts a sighting of a key that has no instance, and says whether it has now earned one. */
  sighted(key: Key): boolean {
    return this.#sightings.set(key, (this.#sightings.get(key) ?? 0) + 1) >= (this.#policy.sightings ?? 1);
  }

  /**
   * Captures what `fill` enqueues, as the key's instance. If an existing instance is updated, it keeps its state, and
   * the state that `fill` returns is dropped.
   */
  build(key: Key, fill: (capture: Capture) => State): Instance<State> {
    const { resources, status, graphInstantiate, execDestroy } = this.#driver;
    const instances = this.#instances;
    this.#sightings.take(key);
    let state!: State;
    const graph = this.#capture.run(() => {
      state = fill(this.#capture);
    });
    const spare = instances.take(key) ?? (instances.size < this.#policy.capacity ? undefined : instances.takeOldest());
    if (spare && this.#policy.updates && status.execUpdate(spare.exec, graph, updateResult.address) === 0) {
      resources.destroy(graph);
      return instances.set(key, spare);
    }
    try {
      if (spare) this.#destroy(spare);
      this.instantiations++;
      return instances.set(key, { graph, exec: resources.create(graphInstantiate, execDestroy, graph, 0), state });
    } catch (error) {
      resources.destroy(graph);
      throw error;
    }
  }

  /** Drops the key's instance, and makes none for it while the key is remembered. */
  ban(key: Key): void {
    const instance = this.#instances.take(key);
    this.#sightings.set(key, Number.NEGATIVE_INFINITY);
    if (instance) this.#destroy(instance);
  }

  clear(): void {
    this.#instances.clear();
  }

  #destroy({ exec, graph }: Instance<State>): void {
    this.#driver.resources.destroy(exec);
    this.#driver.resources.destroy(graph);
  }
}
