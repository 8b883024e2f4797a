// A decode step, and the graphs that replay it. Recording a graph blocks the event loop, so generations of the same
// shape share one.

import { Lru } from '../../base/containers/lru.js';
import type { DeviceGraph } from '../../index.js';
import { finish, type Network, type Pass } from '../models/network.js';
import type { CacheRows } from './cache.js';
import type { Sampler, SamplerState } from './sampler.js';

const MOST_GRAPHS = 16;

/** All that differs between generations that share a graph. */
type Parameters = Pick<CacheRows, 'lengths' | 'keys' | 'values'> & { readonly state: SamplerState };

interface Shared {
  readonly graph: DeviceGraph<Parameters, void>;
  /** A reference count: one for each generation that uses the graph, and one while the graph is in the cache. */
  users: number;
}

/** One generation's use of a graph. */
export interface Step {
  launch(): void;
  free(): void;
}

export function* decodeStep(network: Network, cache: CacheRows, sampler: Sampler, state = sampler.state): Pass<void> {
  const logits = yield* network.decode(state.tokens, state.active, cache);
  sampler.choose(logits, cache.lengths, state);
  logits.free();
}

function release(shared: Shared): void {
  if (--shared.users === 0) shared.graph.free();
}

export class StepGraphs {
  readonly #network: Network;
  readonly #kept = new Lru<string, Shared>(MOST_GRAPHS, release);

  constructor(network: Network) {
    this.#network = network;
  }

  /**
   * Finds or records the graph. It keeps none of a generation's memory alive once that generation's stream is freed.
   */
  stepOf(cache: CacheRows, sampler: Sampler): Step {
    const { stream, length, lengths, keys, values } = cache;
    const parameters = { lengths, keys, values, state: sampler.state };
    const key = `${lengths.size} ${length} ${sampler.form}`;
    const record = ({ state, ...arrays }: Parameters): void =>
      finish(decodeStep(this.#network, { ...cache, ...arrays }, sampler, state));
    const shared =
      this.#kept.get(key) ?? this.#kept.set(key, { graph: stream.device.graph(record, parameters), users: 1 });
    shared.users++;
    return { launch: () => shared.graph.launch(parameters, { stream }), free: () => release(shared) };
  }

  free(): void {
    this.#kept.clear();
  }
}
