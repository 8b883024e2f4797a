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
import { attention } from '../../nn/index.js';
import type { Batch, Network } from '../models/network.js';
import { type Sampled, sample } from '../sampling/sampler.js';
import { type Section, viewOf } from '../sampling/words.js';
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

/** A step's words as tensors. */
function inputsOf(layout: Layout, words: Words) {
  const { singles, tiles, columns, moves, lasts, widened } = layout;
  const of = (section: Section): Tensor => viewOf(words, section).asTensor();
  const rows = (from: number, to: number) => ({
    lengths: of(layout.lengths).slice(0, from, to),
    pages: of(widened && from >= widened.firstRow ? widened.table : layout.table)
      .reshape([singles + tiles, columns])
      .slice(0, from, to),
  });
  return {
    tokens: {
      ids: of(layout.ids),
      positions: of(layout.positions),
      pages: of(layout.pages),
      totals: of(layout.totals),
    },
    singles: singles > 0 ? rows(0, singles) : undefined,
    tiles: tiles > 0 ? { ...rows(singles, singles + tiles), causal: true, offset: of(layout.offsets) } : undefined,
    moves: moves && { gather: of(moves.gather), scatter: of(moves.scatter) },
    lasts: lasts && of(lasts),
    widened: widened && of(widened.pages),
  };
}

/** One call of attention serves all the single tokens, and another all the tiles. */
function attentionOf(layout: Layout, inputs: ReturnType<typeof inputsOf>): Batch['attend'] {
  const { singles, tiles, moves, widened } = inputs;
  return (queries, keys, values, reach) => {
    const width = queries.shape[1];
    const { dtype } = queries;
    const compute = (cache: Tensor, pages: Tensor): Tensor => cache.gather(pages).cast(dtype);
    const wide =
      widened &&
      [keys, values].map((cache) => cache.applyFused({ name: 'widenPages', detail: dtype, compute }, widened));
    const attend = (some: Tensor, count: number, options: object | undefined): Tensor => {
      const [k, v] = wide && (options === tiles || layout.widened?.firstRow === 0) ? wide : [keys, values];
      return attention(some.reshape([-1, count, width]), k, v, { ...options, ...reach }).reshape([-1, width]);
    };
    if (!moves) return tiles ? attend(queries, layout.tileQueries, tiles) : attend(queries, 1, singles);
    const all = attend(queries.gather(moves.gather), layout.tileQueries, tiles).gather(moves.scatter);
    if (singles) all.slice(0, 0, layout.singles).assign(attend(queries.slice(0, 0, layout.singles), 1, singles));
    return all;
  };
}

export class Runner {
  readonly cache: PagedCache;
  readonly #network: Network;
  readonly #stream: Stream;
  readonly #latest: Words;
  /** Decode steps, by their numbers of tokens and columns. */
  readonly #graphs = new Lru<string, DeviceGraph<{ given: Words }, Tensor>>(MOST_GRAPHS, (graph) => graph.free());
  /** Any graph, even a freed one, through which the next shares the memory for temporaries. */
  #sibling: DeviceGraph<{ given: Words }, Tensor> | undefined;

  constructor(network: Network, { slots, pageTokens }: Limits, pages: number) {
    this.#network = network;
    this.#stream = network.weights.embedding.device.stream();
    this.#latest = this.#stream.zeros('i32', slots);
    this.cache = new PagedCache(this.#stream, network, pages, pageTokens);
  }

  /** Resolves once the step is enqueued. */
  async send({ data, layout, sampling }: Plan): Promise<{ readonly sampled: Promise<Sampled> }> {
    const stream = this.#stream;
    const words = stream.upload(data);
    const [given, table] = [words.view(0, layout.words), viewOf(words, layout.table)];
    // On the CPU device a graph saves no time.
    const logits =
      layout.tiles === 0 && stream.device.info.parallel
        ? this.#graphOf(layout, given).launch({ given }, { stream })
        : await inSlices(this.#logits(layout, given));
    const sampled = sample(logits, sampling, words, { latest: this.#latest, history: this.cache.history, table });
    logits.free();
    words.free();
    return { sampled };
  }

  /** Goes on from the steps that were sent to another runner, whose cache is no larger. */
  takeOver(other: Runner): void {
    this.cache.copyFrom(other.cache);
    this.#stream.copy(this.#latest, other.#latest);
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

  #graphOf(layout: Layout, given: Words): DeviceGraph<{ given: Words }, Tensor> {
    const key = `${layout.tokens} ${layout.columns}`;
    const record = (parameters: { given: Words }): Tensor => atOnce(this.#logits(layout, parameters.given));
    const known = this.#graphs.get(key);
    if (known) return known;
    this.#sibling = this.#sibling?.beside(record, { given }) ?? this.#stream.device.graph(record, { given });
    return this.#graphs.set(key, this.#sibling);
  }

  /** A row of logits for each chunk. */
  *#logits(layout: Layout, given: Words): Sliced<Tensor> {
    const [stream, network] = [this.#stream, this.#network];
    const { history, keys, values } = this.cache;
    const words = stream.empty('i32', given.length);
    const sizes = { tokens: layout.tokens, positionsAt: layout.positions.start, pagesAt: layout.pages.start };
    const args = { given, ...sizes, pageTokens: history.shape[1], latest: this.#latest, history, words };
    stream.launch(resolve(), { threads: words.length }, args);
    const inputs = scope(() => inputsOf(layout, words));
    const batch = { stream, ...inputs.tokens, keys, values, attend: attentionOf(layout, inputs) };
    const states = yield* network.hiddenStates(batch, inputs.lasts);
    const logits = network.logitsAfter(states);
    for (const each of [...tensorsOf(inputs), states, words]) each.free();
    return logits;
  }
}
