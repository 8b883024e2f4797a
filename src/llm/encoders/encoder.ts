// An embedding model or a reranker on a device.

import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { inSlices, type Sliced } from '../../base/slices.js';
import { type Stream, scope, type Tensor } from '../../index.js';
import { type EngineStats, NO_TOTALS } from '../engine/engine.js';
import type { Tokenizer } from '../tokenizer/tokenizer.js';
import { freeWeights } from '../weights/weights.js';
import { Batches, type BatchLimits } from './batches.js';
import { Bert } from './bert.js';
import { head } from './head.js';
import { checkRow, idsRow, pairRow, type Row, textRow } from './rows.js';
import type { EncoderConfig, EncoderWeights } from './weights.js';

export interface RerankOptions {
  readonly signal?: AbortSignal;
}

export interface EmbedOptions extends RerankOptions {
  /** Keeps only the first so many elements of each embedding. If the model normalises, they are normalised again. */
  readonly dimensions?: number;
}

export interface Embeddings {
  readonly embeddings: Float32Array[];
  /** The tokens that the model read, special ones included. */
  readonly promptTokens: number;
}

export interface Scores {
  /** In the order of the documents. */
  readonly scores: number[];
  readonly promptTokens: number;
}

/** On the CPU device every token costs the same, and a batch is kept short so that other calls get their turns. */
const CPU_BATCHES: BatchLimits = { tokens: 1024, freePadding: 16, inFlight: 1 };
const GPU_BATCHES: BatchLimits = { tokens: 32_768, freePadding: 2048, inFlight: 2 };
/** A call's inputs are tokenized, sorted and run this many at a time, which bounds its memory. */
const WINDOW = 1024;

/** Calls `each` for every item, between turns of the event loop if there are many. */
function mapInSlices<From, To>(items: readonly From[], each: (item: From, index: number) => To): Promise<To[]> {
  return inSlices(
    (function* (): Sliced<To[]> {
      const results: To[] = [];
      for (const item of items) {
        results.push(each(item, results.length));
        yield;
      }
      return results;
    })(),
  );
}

function checkCall(method: string, name: string, list: unknown, options: RerankOptions, known: string[]): void {
  if (!Array.isArray(list)) throw new TypeError(`${method} takes an array of ${name}, not ${describe(list)}.`);
  checkOptions(options, known, method);
  if (options.signal !== undefined && !(options.signal instanceof AbortSignal)) {
    throw new TypeError(`signal must be an AbortSignal, not ${describe(options.signal)}.`);
  }
  options.signal?.throwIfAborted();
}

function normalised(vector: Float32Array): Float32Array {
  const norm = Math.max(Math.sqrt(vector.reduce((sum, value) => sum + value * value, 0)), 1e-12);
  return vector.map((value) => value / norm);
}

export class Encoder {
  readonly #config: EncoderConfig;
  readonly #weights: EncoderWeights;
  readonly #tokenizer: () => Tokenizer;
  readonly #bert: Bert;
  readonly #stream: Stream;
  readonly #batches: Batches;
  #promptTokens = 0;
  #freed: Error | undefined;

  /** It owns the weights. `tokenizer` throws if the model has none. */
  constructor(config: EncoderConfig, weights: EncoderWeights, tokenizer: () => Tokenizer) {
    const { device } = weights.embedding;
    this.#config = config;
    this.#weights = weights;
    this.#tokenizer = tokenizer;
    this.#bert = new Bert(config, weights);
    this.#stream = device.stream();
    this.#batches = new Batches(device.kind === 'cpu' ? CPU_BATCHES : GPU_BATCHES, (rows) => this.#compute(rows));
  }

  /** `running` and `waiting` count inputs. An encoder has no cache, and generates nothing. */
  get stats(): EngineStats {
    const cacheTokens = { total: 0, used: 0, reusable: 0 };
    return { ...this.#batches.counts, cacheTokens, ...NO_TOTALS, promptTokens: this.#promptTokens };
  }

  async embed(inputs: readonly (string | ArrayLike<number>)[], options: EmbedOptions = {}): Promise<Embeddings> {
    checkCall('embed', 'strings or of arrays of token ids', inputs, options, ['signal', 'dimensions']);
    const config = this.#config;
    const { prompt, poolsPrompt, steps, dimensions: most } = config.pipeline;
    const { signal, dimensions = most } = options;
    if (!Number.isInteger(dimensions) || dimensions < 1 || dimensions > most) {
      throw new RangeError(`dimensions must be a whole number from 1 to ${most}, not ${describe(dimensions)}.`);
    }
    const { results, promptTokens } = await this.#run('inputs', inputs, signal, async (window) => {
      const texts = window.filter((input) => typeof input === 'string').map((text) => prompt + text);
      const encoded = texts.length > 0 ? await this.#tokenizer().tokensOfEach([prompt, ...texts], signal) : [];
      const unpooled = poolsPrompt ? 0 : encoded[0]?.length;
      let next = 1;
      return (input, name) =>
        typeof input === 'string'
          ? textRow(encoded[next++], unpooled, this.#tokenizer(), config)
          : idsRow(input, name, config);
    });
    if (dimensions === most) return { embeddings: results, promptTokens };
    const finish = steps.at(-1)?.kind === 'normalize' ? normalised : (vector: Float32Array) => vector;
    return { embeddings: await mapInSlices(results, (vector) => finish(vector.slice(0, dimensions))), promptTokens };
  }

  async rerank(query: string, documents: readonly string[], options: RerankOptions = {}): Promise<Scores> {
    if (typeof query !== 'string')
      throw new TypeError(`rerank takes a query that is a string, not ${describe(query)}.`);
    checkCall('rerank', 'documents', documents, options, ['signal']);
    const bad = documents.findIndex((document) => typeof document !== 'string');
    if (bad >= 0) throw new TypeError(`documents[${bad}] must be a string, not ${describe(documents[bad])}.`);
    const [config, tokenizer, { signal }] = [this.#config, this.#tokenizer(), options];
    const { results, promptTokens } = await this.#run('documents', documents, signal, async (window) => {
      const encoded = await tokenizer.tokensOfEach([config.pipeline.prompt + query, ...window], signal);
      let next = 1;
      return () => pairRow(encoded[0], encoded[next++], tokenizer, config);
    });
    return { scores: results.map(([score]) => score), promptTokens };
  }

  /** Plans and compiles the ops, so that the first call waits no longer than the others. */
  async warmUp(signal?: AbortSignal): Promise<void> {
    await this.#batches.run(
      [1, 2].map(() => ({ tokens: new Int32Array(Math.min(this.#config.context, 8)) })),
      signal,
    );
    this.#promptTokens = 0;
  }

  free(): void {
    this.#freed ??= new Error('This model is used after free().');
    this.#batches.end(this.#freed);
    freeWeights(this.#weights);
    this.#stream.free();
  }

  /** `prepare` tokenizes a window of the inputs, and gives the function that makes their rows, in order. */
  async #run<Input>(
    listName: string,
    given: readonly Input[],
    signal: AbortSignal | undefined,
    prepare: (window: Input[]) => Promise<(input: Input, name: string) => Row>,
  ): Promise<{ results: Float32Array[]; promptTokens: number }> {
    const [inputs, results] = [[...given], [] as Float32Array[]];
    let promptTokens = 0;
    while (results.length < inputs.length) {
      const nameOf = (index: number): string => `${listName}[${results.length + index}]`;
      const window = inputs.slice(results.length, results.length + WINDOW);
      const rowOf = await prepare(window);
      const rows = await mapInSlices(window, (input, index) => {
        const row = rowOf(input, nameOf(index));
        checkRow(row, nameOf(index), this.#config);
        promptTokens += row.tokens.length;
        return row;
      });
      if (this.#freed) throw this.#freed;
      const computed = await this.#batches.run(rows, signal);
      await mapInSlices(computed, (result, index) => {
        if (result.every(Number.isFinite)) return;
        const advice = this.#weights.dtype === 'f16' ? 'Load it with dtype "bf16" or "f32"' : 'Check its weights';
        throw new Error(`The model gave NaN or an infinity for ${nameOf(index)}. ${advice}.`);
      });
      results.push(...computed);
    }
    return { results, promptTokens };
  }

  async #compute(rows: readonly Row[]): Promise<Float32Array[]> {
    this.#promptTokens += rows.reduce((sum, { tokens }) => sum + tokens.length, 0);
    const output = await inSlices(this.#enqueue(rows));
    try {
      const [values, width] = [(await output.read()) as Float32Array, this.#config.pipeline.dimensions];
      return await mapInSlices(rows, (_, row) => values.slice(row * width, (row + 1) * width));
    } finally {
      output.free();
    }
  }

  /** The ops run eagerly, since their kernels take any size: a trace would pad both axes to the ends of their ranges. */
  *#enqueue(rows: readonly Row[]): Sliced<Tensor> {
    const stream = this.#stream;
    const shape = [rows.length, Math.max(...rows.map(({ tokens }) => tokens.length))];
    const padded = (part: 'tokens' | 'types'): Tensor => {
      const values = new Int32Array(shape[0] * shape[1]);
      for (const [at, row] of rows.entries()) values.set(row[part] ?? [], at * shape[1]);
      return stream.tensor(values, { shape });
    };
    const column = (of: (row: Row) => number): Tensor => stream.tensor(Int32Array.from(rows, of));
    let [x, lengths] = scope(() => [
      this.#bert.embed(padded('tokens'), padded('types')),
      column(({ tokens }) => tokens.length),
    ]);
    try {
      for (let index = 0; index < this.#config.layers; index++) {
        yield;
        const input = x;
        x = scope(() => this.#bert.layer(index, input, lengths));
        input.free();
      }
      yield;
      return scope(() =>
        head(
          this.#config.pipeline,
          this.#weights,
          x,
          column(({ start = 0 }) => start),
          lengths,
        ),
      );
    } finally {
      x.free();
      lengths.free();
    }
  }
}
