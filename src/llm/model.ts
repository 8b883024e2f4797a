// A language model on a device.

import { describe } from '../base/errors.js';
import type { Device, Stream, Tensor } from '../index.js';
import { InputError } from '../io/errors.js';
import { Engine, type EngineStats } from './engine/engine.js';
import { type Generation, generation } from './engine/generation.js';
import type { GenerateOptions } from './engine/options.js';
import { checkRequest, MOST_ROWS, type Prompt } from './engine/request.js';
import { sizingOf } from './engine/sizing.js';
import { Cache, forward } from './forward.js';
import { Grammars } from './grammar/grammars.js';
import { freeParts, type LoadOptions, loadParts, type Parts } from './load.js';
import type { ModelConfig } from './models/config.js';
import { Network } from './models/network.js';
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
  readonly #engine: Engine;
  #grammars: Grammars | undefined;
  #network: Network | undefined;

  /** @internal */
  constructor({ config, weights, tokenizer }: Parts, maxCacheBytes: number | undefined) {
    this.config = config;
    this.dtype = weights.dtype;
    this.#device = weights.embedding.device;
    this.#tokenizer = tokenizer;
    const sizing = sizingOf({ config, weights }, maxCacheBytes);
    this.#network = new Network(config, weights);
    this.#engine = new Engine(this.#network, sizing);
  }

  /** What the engine is doing, and totals since the model was loaded. */
  get stats(): EngineStats {
    return this.#engine.stats;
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
  generate(prompt: Prompt, options: GenerateOptions = {}): Generation {
    return this.generateBatch([prompt], options);
  }

  /** Like `generate`, for several prompts. Each row's pieces come in order, among those of the others. */
  generateBatch(prompts: readonly Prompt[], options: GenerateOptions = {}): Generation {
    this.#live();
    const encode = checkRequest(prompts, options, this.config, this.#engine.cacheTokens, () => this.tokenizer);
    const grammars = (): Grammars => (this.#grammars ??= new Grammars(this.tokenizer, this.config.vocabulary));
    return generation({ engine: this.#engine, tokenizer: this.#tokenizer, grammars }, encode);
  }

  /** An empty cache, for `forward`. */
  cache(options: CacheOptions): Cache {
    const network = this.#live();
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
    return new Cache(stream, network, rows, length);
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
    return forward(network, tokens, cache, mask);
  }

  /** @internal Compiles what a generation needs, so that the first request waits no longer than the others. */
  async warmUp(signal: AbortSignal | undefined): Promise<void> {
    const longest = Math.min(this.config.context, this.#engine.cacheTokens) - 1;
    for (const [length, sampling] of [
      [Math.min(longest, 17), { maxTokens: 2 }],
      [1, { maxTokens: 1, temperature: 1, topK: 1, topP: 0.5, repetitionPenalty: 2 }],
    ] as const) {
      for await (const _ of this.generate(new Int32Array(length), { ...sampling, stopTokens: [], signal }));
    }
    this.#engine.forget();
  }

  free(): void {
    this.#engine.free();
    this.#grammars?.free();
    this.#network?.free();
    this.#network = undefined;
    this.#tokenizer?.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }

  #live(): Network {
    if (this.#network === undefined) throw new Error('This model is used after free().');
    return this.#network;
  }
}

/** Loads a model from a folder, or by its name on the Hugging Face Hub. */
export async function loadModel(gpu: Device, source: string, options: LoadOptions = {}): Promise<Model> {
  const parts = await loadParts(gpu, source, options);
  let model: Model | undefined;
  try {
    model = new Model(parts, options.maxCacheBytes);
    await model.warmUp(options.signal);
    return model;
  } catch (error) {
    model?.free();
    freeParts(parts);
    throw error;
  }
}
