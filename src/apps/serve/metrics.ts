// What /metrics gives Prometheus.

import { Counter, exponentialBuckets, Gauge, Histogram, Registry } from 'prom-client';
import type { Model } from '../../llm/index.js';

type Stats = Model['stats'];
type Reading = readonly [name: string, help: string, read: (stats: Stats) => number];

const GAUGES: readonly Reading[] = [
  ['sequences_running', 'Sequences that the engine is generating.', (stats) => stats.running],
  ['sequences_waiting', "Sequences in the engine's queue.", (stats) => stats.waiting],
  ['cache_capacity_tokens', 'Tokens that the KV cache has room for.', (stats) => stats.cacheTokens.total],
  ['cache_used_tokens', 'Room in the KV cache that sequences hold.', (stats) => stats.cacheTokens.used],
  ['cache_reusable_tokens', 'Room in the KV cache that keeps prefixes.', (stats) => stats.cacheTokens.reusable],
];
const COUNTERS: readonly Reading[] = [
  ['prompt_tokens_total', 'Tokens of prompts.', (stats) => stats.promptTokens],
  ['cached_tokens_total', 'Tokens of prompts that were found in the KV cache.', (stats) => stats.cachedTokens],
  ['output_tokens_total', 'Tokens generated.', (stats) => stats.outputTokens],
  ['preemptions_total', 'Times that a sequence gave up its pages to others.', (stats) => stats.preemptions],
  ['drafted_tokens_total', 'Tokens that the draft proposed.', (stats) => stats.draftedTokens],
  ['accepted_tokens_total', 'Drafted tokens that the model accepted.', (stats) => stats.acceptedTokens],
];

export class Metrics {
  readonly registry = new Registry();
  readonly #registers = [this.registry];
  readonly requests = new Counter({
    ...this.#named('requests_total', 'Requests that have ended, by outcome. 499 means that the client hung up.'),
    labelNames: ['route', 'status'],
  });
  readonly requestSeconds = new Histogram({
    ...this.#named('request_seconds', 'Time from the arrival of a request that succeeded to its end.'),
    labelNames: ['route'],
    buckets: exponentialBuckets(0.005, 2, 17),
  });
  readonly firstTokenSeconds = new Histogram({
    ...this.#named('first_token_seconds', 'Time from the arrival of a request to its first token.'),
    buckets: exponentialBuckets(0.005, 2, 15),
  });

  constructor(model: Model, openRequests: () => number) {
    this.#gauge('requests_open', 'Requests in progress.', openRequests);
    if (model.task !== 'generate') return;
    for (const [name, help, read] of GAUGES) this.#gauge(name, help, () => read(model.stats));
    for (const [name, help, read] of COUNTERS) {
      const counter: Counter = new Counter({
        ...this.#named(name, help),
        collect() {
          counter.reset();
          counter.inc(read(model.stats));
        },
      });
    }
  }

  #named(name: string, help: string) {
    return { name: `freshet_${name}`, help, registers: this.#registers };
  }

  #gauge(name: string, help: string, read: () => number): void {
    const gauge: Gauge = new Gauge({ ...this.#named(name, help), collect: () => gauge.set(read()) });
  }
}
