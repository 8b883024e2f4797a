// A language model on a device.

import { describe } from '../base/errors.js';
import { type Device, type Stream, scope, type Tensor } from '../index.js';
import { InputError } from '../io/errors.js';
import { lengthsOf } from '../nn/index.js';
import { Cache } from './engine/cache.js';
import { Generation, type Piece } from './engine/generation.js';
import { checkRequest, type GenerateOptions, MOST_ROWS, type Prompt, type Request } from './engine/request.js';
import { StepGraphs } from './engine/steps.js';
import { type LoadOptions, loadParts, type Parts } from './load.js';
import type { ModelConfig } from './models/config.js';
import { finish, Network } from './models/network.js';
import type { Tokenizer } from './tokenizer/tokenizer.js';

export interface CacheOptions {
  /** By default 1. */
  rows?: number;
  /** The most tokens in a row. */
  length: number;
  /** Where the work on it runs: by default the main stream. */
  stream?: Stream;
}

export class Model {
  readonly config: ModelConfig;
  readonly dtype: 'f32' | 'f16' | 'bf16';
  readonly #device: Device;
  readonly #tokenizer: Tokenizer | undefined;
  readonly #graphs: StepGraphs;
  #network: Network | undefined;

  /** @internal */
  constructor({ config, weights, tokenizer }: Parts) {
    this.config = config;
    this.dtype = weights.dtype;
    this.#device = weights.embedding.device;
    this.#tokenizer = tokenizer;
    this.#network = new Network(config, weights);
    this.#graphs = new StepGraphs(this.#network);
  }

  get tokenizer(): Tokenizer {
    if (this.#tokenizer) return this.#tokenizer;
    throw new InputError('This model has no tokenizer.json, so it takes and gives token ids only.');
  }

  /**
   * The tokens that follow a prompt. Work starts when the first is asked for, and ends when the iteration does. Bad
   * options and token arrays throw here. A text that is empty or too long, or a chat that its template refuses, rejects
   * the first `next()`, before any work on the device.
   */
  generate(prompt: Prompt, options: GenerateOptions = {}): AsyncGenerator<Piece, void> {
    return this.generateBatch([prompt], options);
  }

  /**
   * Like `generate`, for several prompts that share each pass over the weights. Each step yields one piece for every
   * unfinished row.
   */
  generateBatch(prompts: readonly Prompt[], options: GenerateOptions = {}): AsyncGenerator<Piece, void> {
    this.#live();
    return this.#pieces(checkRequest(prompts, options, this.config, () => this.tokenizer));
  }

  /** An empty cache, for `forward`. */
  cache(options: CacheOptions): Cache {
    this.#live();
    const { rows = 1, length, stream = this.#device.main } = options ?? {};
    for (const [name, value, most] of [
      ['rows', rows, MOST_ROWS],
      ['length', length, this.config.context],
    ] as const) {
      if (!Number.isInteger(value) || value < 1 || value > most)
        throw new RangeError(`A cache's ${name} must be from 1 to ${most}, not ${describe(value)}.`);
    }
    if (stream?.device !== this.#device)
      throw new TypeError(`A cache's stream must be one of the model's device, not ${describe(stream)}.`);
    return new Cache(stream, this.config, this.dtype, rows, length);
  }

  /**
   * Adds i32 tokens of shape [rows, n] to the cache, and gives the f32 logits after each row's last. The bools of `mask`
   * are true for tokens and then false for padding.
   */
  forward(tokens: Tensor, cache: Cache, { mask }: { mask?: Tensor } = {}): Tensor {
    const network = this.#live();
    if (!(cache instanceof Cache) || cache.config !== this.config)
      throw new TypeError(`forward takes a cache that this model made, not ${describe(cache)}.`);
    if (cache.lengths.freed) throw new Error('This cache is used after free(), its own or that of its stream.');
    const [rows, width, extra] = tokens?.shape ?? [];
    if (tokens?.dtype !== 'i32' || rows !== cache.rows || !(width > 0) || extra !== undefined) {
      throw new TypeError(
        `forward takes a tensor of i32 tokens of shape [${cache.rows}, n], not ${tokens?.shape ? String(tokens) : describe(tokens)}.`,
      );
    }
    if (mask !== undefined && `${mask?.shape}` !== `${tokens.shape}`)
      throw new RangeError(`The mask must be a tensor of the tokens' shape, [${rows}, ${width}].`);
    if (!mask && width > cache.length)
      throw new RangeError(`${width} tokens do not fit a cache of length ${cache.length}.`);
    const { stream } = cache.all;
    const { hidden } = this.config;
    return scope(() => {
      const ids = tokens.contiguous ? tokens : tokens.copy();
      const counts = mask ? lengthsOf(mask) : stream.empty('i32', rows).asTensor();
      if (!mask) stream.fill(counts, width);
      if (width === 1) return finish(network.decode(ids, counts, cache.all));
      const last = stream.zeros('f32', rows * hidden).asTensor([rows, hidden]);
      finish(network.prefill(ids, counts, cache.all, last));
      return network.logitsAfter(last);
    });
  }

  free(): void {
    this.#graphs.free();
    this.#network?.free();
    this.#network = undefined;
    this.#tokenizer?.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }

  async *#pieces(encode: () => Promise<Request>): AsyncGenerator<Piece, void> {
    const request = await encode();
    yield* new Generation(this.#live(), this.#graphs, request).pieces(this.#tokenizer);
  }

  #live(): Network {
    if (this.#network === undefined) throw new Error('This model is used after free().');
    return this.#network;
  }
}

/** Compiles what a generation needs, so that the first request waits no longer than the others. */
async function warmUp(model: Model, signal: AbortSignal | undefined): Promise<void> {
  const prompt = new Int32Array(Math.min(model.config.context - 1, 17));
  for (const sampling of [
    { maxTokens: 2 },
    { maxTokens: 1, temperature: 1, topK: 1, topP: 0.5, repetitionPenalty: 2 },
  ]) {
    const length = model.config.context > 2 && sampling.maxTokens > 1 ? prompt.length : 1;
    for await (const _ of model.generate(prompt.subarray(0, length), { ...sampling, stopTokens: [], signal }));
  }
}

/** Loads a model from a folder, or by its name on the Hugging Face Hub. */
export async function loadModel(gpu: Device, source: string, options: LoadOptions = {}): Promise<Model> {
  const model = new Model(await loadParts(gpu, source, options));
  try {
    await warmUp(model, options.signal);
    return model;
  } catch (error) {
    model.free();
    throw error;
  }
}
