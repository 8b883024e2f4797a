// Runs planned steps on the engine's stream. The device keeps each sequence's newest token, so a step can be enqueued before
// the host has read the one before it.

import { Lru } from '../../base/containers/lru.js';
import { memoise } from '../../base/containers/memoise.js';
import { atOnce, inSlices, type Sliced } from '../../base/slices.js';
import {
  type DeviceBuffer,
  type DeviceGraph,
  kernel,
  type Stream,
  scope,
  type Tensor,
  tensorsOf,
} from '../../index.js';
import type { Network } from '../models/network.js';
import { type Sampled, type SamplingPlan, type Sequences, sample } from '../sampling/sampler.js';
import { type Section, viewOf } from '../sampling/words.js';
import type { WidePlan } from '../speculation/plan.js';
import { type Draft, Speculator } from '../speculation/speculator.js';
import { attentionOf, inputsOf } from './batch.js';
import { PagedCache } from './paged-cache.js';
import type { Layout, Plan } from './plan.js';
import type { Limits } from './scheduler.js';

const MOST_GRAPHS = 64;

type Words = DeviceBuffer<'i32'>;

/**
 * Copies a step's words, and replaces each id that only the device knows. It also notes each token in its page. In a graph,
 * this is the only node that reads the upload, and so the only one to patch for it.
 */
const resolve = memoise(() =>
  kernel(
    {
      ...{ given: 'i32[]', tokens: 'i32', positionsAt: 'i32', pagesAt: 'i32', pageTokens: 'i32' },
      ...{ latest: 'i32[]', history: 'i32[]', words: 'i32[]' },
    } as const,
    ({ given, tokens, positionsAt, pagesAt, pageTokens, latest, history, words }, t) => {
      const i = t.global.x;
      let word = given[i];
      if (i < tokens) {
        if (word < 0) word = latest[-1 - word];
        const position = given[positionsAt + i];
        if (position >= 0) history[t.index(given[pagesAt + i]) * pageTokens + (position % pageTokens)] = word;
      }
      words[i] = word;
    },
    { name: 'resolveTokens', writes: ['history', 'words'] },
  ),
);

/** A step that speculates also takes the sampler's `settings`. */
type Given = Record<string, Words>;

export interface Sent {
  readonly sampled: Promise<Sampled>;
}

export class Runner {
  readonly cache: PagedCache;
  readonly #network: Network;
  readonly #stream: Stream;
  readonly #latest: Words;
  readonly #speculator: Speculator | undefined;
  /** Decode steps, by their sizes. */
  readonly #graphs = new Lru<string, DeviceGraph<Given, Tensor>>(MOST_GRAPHS, (graph) => graph.free());
  /** Any graph, even a freed one, through which the next shares the memory for temporaries. */
  #sibling: DeviceGraph<Given, Tensor> | undefined;

  constructor(network: Network, { slots, pageTokens }: Limits, pages: number, draft?: Draft) {
    this.#network = network;
    this.#stream = network.weights.embedding.device.stream();
    this.#latest = this.#stream.zeros('i32', slots);
    this.cache = new PagedCache(this.#stream, network, pages, pageTokens, draft === 'lookup' ? undefined : draft);
    this.#speculator = draft && new Speculator(this.#stream, network, draft, this.cache, this.#latest);
  }

  /** Resolves once the step is enqueued. */
  async send(plan: Plan): Promise<Sent> {
    const { data, layout, sampling } = plan;
    const words = this.#stream.upload(data);
    this.#speculator?.locate(plan, words);
    const given = words.view(0, layout.words);
    const key = layout.tiles === 0 ? `${layout.tokens} ${layout.columns}` : undefined;
    const logits = await this.#replay(key, { given }, ({ given }) => this.#logits(layout, given));
    return this.#sample(logits, sampling, words, layout.table);
  }

  /** Likewise. It samples `width` tokens for each row, of which those that the row does not get are `REJECTED`. */
  async speculate(plan: WidePlan): Promise<Sent> {
    const { data, layout, sampling } = plan;
    const speculator = this.#speculator as Speculator;
    const words = this.#stream.upload(data);
    const logits = await this.#replay(
      `${layout.rows} by ${layout.width} ${layout.columns}`,
      { given: words.view(0, layout.words), settings: viewOf(words, sampling.settings) },
      ({ given, settings }) => speculator.logits(layout, given, settings),
    );
    return this.#sample(logits, sampling, words, layout.table, (tokens) => speculator.accept(plan, words, tokens));
  }

  catchUp(plan: Plan): Promise<void> {
    return inSlices((this.#speculator as Speculator).catchUp(plan));
  }

  /** Sends some work, and later reports how long it took on the device. */
  async timed<T>(send: () => Promise<T>, report: (ms: number) => void): Promise<T> {
    const start = this.#stream.record({ timing: true });
    const sent = await send();
    const end = this.#stream.record({ timing: true });
    void end.sampleMs(start).then((ms) => ms === undefined || report(ms));
    return sent;
  }

  /** Goes on from the steps that were sent to another runner, whose cache is no larger. */
  takeOver(other: Runner): void {
    this.cache.copyFrom(other.cache);
    this.#stream.copy(this.#latest, other.#latest);
    this.#speculator?.takeOver(other.#speculator as Speculator);
  }

  /** Graphs hold the cache's arrays, which growing replaces. */
  grow(pages: number, spareBytes: number): Promise<boolean> {
    this.#graphs.clear();
    return this.cache.growTo(pages, spareBytes);
  }

  /** A step that is half enqueued then rejects. */
  free(): void {
    this.#graphs.clear();
    this.#stream.free();
  }

  /** Steps of one `key` share a graph. Those with none run eagerly, and so do all on the CPU device, where a graph saves no time. */
  #replay(key: string | undefined, given: Given, step: (given: Given) => Sliced<Tensor>): Tensor | Promise<Tensor> {
    const stream = this.#stream;
    if (key === undefined || !stream.device.info.parallel) return inSlices(step(given));
    let graph = this.#graphs.get(key);
    if (!graph) {
      const record = (parameters: Given): Tensor => atOnce(step(parameters));
      this.#sibling = this.#sibling?.beside(record, given) ?? stream.device.graph(record, given);
      graph = this.#graphs.set(key, this.#sibling);
    }
    return graph.launch(given, { stream });
  }

  #sample(logits: Tensor, plan: SamplingPlan, words: Words, table: Section, amend?: Sequences['amend']): Sent {
    const { history } = this.cache;
    const sampled = sample(logits, plan, words, { latest: this.#latest, history, table: viewOf(words, table), amend });
    logits.free();
    words.free();
    return { sampled };
  }

  /** A row of logits for each chunk. */
  *#logits(layout: Layout, given: Words): Sliced<Tensor> {
    const [stream, network] = [this.#stream, this.#network];
    const { history, model } = this.cache;
    const words = stream.empty('i32', given.length);
    const sizes = { tokens: layout.tokens, positionsAt: layout.positions.start, pagesAt: layout.pages.start };
    const args = { given, ...sizes, pageTokens: history.shape[1], latest: this.#latest, history, words };
    stream.launch(resolve(), { threads: words.length }, args);
    const inputs = scope(() => inputsOf(layout, words));
    const batch = { stream, ...inputs.tokens, ...model, attend: attentionOf(layout, inputs) };
    const states = yield* network.hiddenStates(batch, inputs.lasts);
    const logits = network.logitsAfter(states);
    for (const each of [...tensorsOf(inputs), states, words]) each.free();
    return logits;
  }
}
