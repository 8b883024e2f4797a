// One generation, with its own stream and KV cache. Sampling runs on the device, so the host only keeps decode steps
// enqueued and reads back the tokens that they chose.

import { type Stream, scope } from '../../index.js';
import { FINISHES } from '../kernels/choice.js';
import type { Network, Pass } from '../models/network.js';
import type { Tokenizer } from '../tokenizer/tokenizer.js';
import { Cache } from './cache.js';
import type { Request } from './request.js';
import { Sampler } from './sampler.js';
import { decodeStep, type Step, type StepGraphs } from './steps.js';
import { turn } from './turns.js';

export interface Piece {
  /** The prompt that this continues. */
  readonly row: number;
  readonly token: number;
  /** What the token adds to the row's text. It is empty until a character is whole, and for a stop token. */
  readonly text: string;
  /** Set on a row's last piece. */
  readonly finish: 'stop' | 'length' | undefined;
}

/**
 * How many decode steps are kept in flight. A GPU needs enough to stay busy while the host pauses, but every step that
 * is enqueued past a stop token is wasted.
 */
const AHEAD = { gpu: 6, cpu: 2 } as const;
/** Cache lengths are rounded up to a multiple of this, so that the next generation can reuse the memory. */
const LENGTH_STEP = 256;
/**
 * Prompts are prefilled as one padded batch, unless the padding more than doubles the tokens and the batch has more
 * tokens than this. Then each prompt is prefilled separately.
 */
const CHEAP_TOKENS = 256;

export class Generation {
  readonly #network: Network;
  readonly #graphs: StepGraphs;
  readonly #request: Request;
  readonly #stream: Stream;
  readonly #ended = new AbortController();
  #graph: Step | undefined;

  constructor(network: Network, graphs: StepGraphs, request: Request) {
    this.#network = network;
    this.#graphs = graphs;
    this.#request = request;
    this.#stream = network.weights.embedding.device.stream();
  }

  async *pieces(tokenizer: Tokenizer | undefined): AsyncGenerator<Piece, void> {
    const { prompts, signal } = this.#request;
    const end = (): void => this.#end();
    signal?.addEventListener('abort', end);
    try {
      signal?.throwIfAborted();
      const texts = prompts.map((prompt) => tokenizer?.decoder(prompt));
      const going = new Set(prompts.keys());
      for await (const reports of this.#reports()) {
        for (const row of going) {
          const [token, finish] = [reports[2 * row], FINISHES[reports[2 * row + 1]]];
          const text =
            (finish === 'stop' ? '' : (texts[row]?.push(token) ?? '')) + ((finish && texts[row]?.flush()) ?? '');
          if (finish) going.delete(row);
          if (going.size === 0) end();
          signal?.throwIfAborted();
          yield { row, token, text, finish };
        }
        if (going.size === 0) return;
      }
    } catch (error) {
      throw signal?.aborted ? signal.reason : error;
    } finally {
      signal?.removeEventListener('abort', end);
      end();
    }
  }

  /**
   * Pending reads are aborted, so they do not count as having seen a fault. The device still reports any such fault.
   */
  #end(): void {
    this.#ended.abort();
    this.#graph?.free();
    this.#graph = undefined;
    this.#stream.free();
  }

  async *#reports(): AsyncGenerator<Int32Array, void> {
    const stream = this.#stream;
    const { config, weights } = this.#network;
    const { prompts, budgets, sampling } = this.#request;
    await this.#pause();
    // A row's last token is never fed back.
    const needed = Math.max(...prompts.map((prompt, row) => prompt.length + budgets[row] - 1));
    const length = Math.min(config.context, Math.ceil(needed / LENGTH_STEP) * LENGTH_STEP);
    const cache = new Cache(stream, config, weights.dtype, prompts.length, length);
    const sampler = new Sampler(stream, budgets, config.vocabulary, sampling, prompts);
    const steps = Math.max(...budgets);
    const ahead = stream.device.kind === 'cpu' ? AHEAD.cpu : AHEAD.gpu;
    const reads: Promise<Int32Array>[] = [];
    for (let step = 0; step < steps; step++) {
      await (step === 0 ? this.#run(this.#prefill(cache, sampler)) : this.#step(cache, sampler));
      const read = stream.download(sampler.state.reports, { signal: this.#ended.signal });
      read.catch(() => {});
      if (reads.push(read) >= ahead) yield await (reads.shift() as Promise<Int32Array>);
    }
    for (const read of reads) yield await read;
  }

  *#prefill(cache: Cache, sampler: Sampler): Pass<void> {
    const stream = this.#stream;
    const network = this.#network;
    const { prompts } = this.#request;
    const { hidden } = network.config;
    const last = stream.zeros('f32', prompts.length * hidden).asTensor([prompts.length, hidden]);
    const padded = prompts.length * Math.max(...prompts.map(({ length }) => length));
    const together = padded <= Math.max(CHEAP_TOKENS, 2 * prompts.reduce((sum, { length }) => sum + length, 0));
    for (const [row, group] of (together ? [prompts] : prompts.map((prompt) => [prompt])).entries()) {
      const width = Math.max(...group.map(({ length }) => length));
      const ids = new Int32Array(group.length * width);
      for (const [i, prompt] of group.entries()) ids.set(prompt, i * width);
      const tokens = stream.tensor(ids, { shape: [group.length, width] });
      const counts = stream.tensor(Int32Array.from(group, ({ length }) => length));
      yield* network.prefill(
        tokens,
        counts,
        together ? cache.all : cache.row(row),
        together ? last : last.slice(0, row, row + 1),
      );
    }
    scope(() => sampler.choose(network.logitsAfter(last), cache.lengths));
  }

  /** On the CPU device a graph saves no time, and recording its many matmuls would block the event loop. */
  async #step(cache: Cache, sampler: Sampler): Promise<void> {
    await this.#pause();
    if (!this.#stream.device.info.parallel) return this.#run(decodeStep(this.#network, cache.all, sampler));
    this.#graph ??= this.#graphs.stepOf(cache.all, sampler);
    this.#graph.launch();
  }

  /** At most two chunks of a prompt are enqueued at once, so that a cancelled prefill stops soon. */
  async #run(pass: Pass<void>): Promise<void> {
    let earlier: Promise<void> | undefined;
    for (const pause of pass) {
      if (pause === 'chunk') {
        await earlier;
        this.#ended.signal.throwIfAborted();
        earlier = this.#stream.finished();
        earlier.catch(() => {});
      }
      await this.#pause();
    }
  }

  async #pause(): Promise<void> {
    await turn();
    this.#ended.signal.throwIfAborted();
    if (this.#network.freed) throw new Error('The model was freed while this generation was running.');
  }
}
