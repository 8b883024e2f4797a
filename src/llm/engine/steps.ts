// A decode step, and its graphs. Recording one holds the event loop, so generations of the same shape share it.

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
  /** Its generations, and one more while it is kept for later ones. */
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

  /** A graph keeps nothing of a generation past the end of its stream. */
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
