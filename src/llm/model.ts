// A language model, an embedding model or a reranker on a device.

import { describe } from '../base/errors.js';
import type { Device, Stream, Tensor } from '../index.js';
import { InputError } from '../io/errors.js';
import { type Embeddings, type EmbedOptions, Encoder, type RerankOptions, type Scores } from './encoders/encoder.js';
import { Engine, type EngineStats } from './engine/engine.js';
import { type Generation, generation } from './engine/generation.js';
import type { GenerateOptions } from './engine/options.js';
import { checkRequest, MOST_ROWS, type Prompt } from './engine/request.js';
import { sizingOf } from './engine/sizing.js';
import { Cache, forward } from './forward/forward.js';
import { Grammars } from './grammar/grammars.js';
import { type EncoderParts, freeParts, isEncoder, type LoadOptions, type Parts } from './load.js';
import type { Origin } from './lora/load.js';
import type { ModelConfig } from './models/config.js';
import { Network } from './models/network.js';
import { type DraftParts, loadWithDraft } from './speculation/load.js';
import type { Draft } from './speculation/speculator.js';
import type { Tokenizer } from './tokenizer/tokenizer.js';
import { type LossOptions, sequenceLogits, sequenceLoss } from './training/loss.js';
import { saveModel } from './training/saving.js';
import type { SequenceOptions } from './training/sequences.js';
import { weightBytesOf } from './weights/weights.js';

export interface CacheOptions {
  /** By default 1. */
  rows?: number;
  /** The most tokens in a row. */
  length: number;
  /** Where the work on it runs: by default the main stream. */
  stream?: Stream;
}

export class Model {
  /** Which of `generate`, `embed` and `rerank` it has. The others throw a TypeError. */
  readonly task: 'generate' | 'embed' | 'rerank';
  readonly config: ModelConfig;
  readonly dtype: 'f32' | 'f16' | 'bf16';
  /** The memory that its weights take on the device. */
  readonly weightBytes: number;
  /** Its tensors, as a tree. With an adapter, all but the adapter's are detached. */
  readonly weights: object;
  readonly #origin: Origin | undefined;
  readonly #device: Device;
  readonly #tokenizer: Tokenizer | undefined;
  readonly #engine: Engine | Encoder;
  #grammars: Grammars | undefined;
  readonly #network: Network | undefined;
  readonly #draft: Draft | undefined;
  #isFreed = false;

  /** @internal */
  constructor(parts: Parts | EncoderParts, maxCacheBytes: number | undefined, draft?: DraftParts) {
    this.task = parts.config.pipeline?.task ?? 'generate';
    this.config = parts.config;
    this.dtype = parts.weights.dtype;
    this.weightBytes = weightBytesOf(parts.weights);
    this.weights = parts.weights;
    this.#device = parts.weights.embedding.device;
    this.#tokenizer = parts.tokenizer;
    if (isEncoder(parts)) {
      this.#engine = new Encoder(parts.config, parts.weights, () => this.tokenizer);
      return;
    }
    this.#origin = parts.origin;
    const sizing = sizingOf(parts, maxCacheBytes, draft === 'lookup' ? undefined : draft);
    this.#network = new Network(parts.config, parts.weights);
    this.#draft = typeof draft === 'object' ? new Network(draft.config, draft.weights) : draft;
    this.#engine = new Engine(this.#network, sizing, this.#draft);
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
    const engine = this.#engineFor('generate') as Engine;
    const encode = checkRequest(prompts, options, this.#live().config, engine.cacheTokens, () => this.tokenizer);
    const grammars = (): Grammars => (this.#grammars ??= new Grammars(this.tokenizer, this.config.vocabulary));
    return generation({ engine, tokenizer: this.#tokenizer, grammars }, encode);
  }

  /** An embedding of each input. A text that is too long is cut, and token ids are taken as they are. */
  async embed(inputs: readonly (string | ArrayLike<number>)[], options?: EmbedOptions): Promise<Embeddings> {
    return (this.#engineFor('embed') as Encoder).embed(inputs, options);
  }

  /** How well each document answers the query: the higher the score, the better. */
  async rerank(query: string, documents: readonly string[], options?: RerankOptions): Promise<Scores> {
    return (this.#engineFor('rerank') as Encoder).rerank(query, documents, options);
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

  /** The f32 logits after each of these i32 tokens, as [rows, n, vocabulary]. It has gradients, and uses no cache. */
  logits(tokens: Tensor, options?: SequenceOptions): Tensor {
    return sequenceLogits(this.#live(), tokens, options);
  }

  /** The cross-entropy of each token's next one. It never holds all the logits, so it takes much less memory than they do. */
  loss(tokens: Tensor, options?: LossOptions): Tensor {
    return sequenceLoss(this.#live(), tokens, options);
  }

  /** Saves its adapter as PEFT does, or with none, all its weights as transformers does. Their matrices then have `dtype`. */
  async save(folder: string, options: { dtype?: Model['dtype'] } = {}): Promise<void> {
    return saveModel(this.#live(), this.#origin as Origin, folder, options);
  }

  /** Builds the steps for every number of users, which would otherwise pause all at their first use. Generations can go on meanwhile. */
  async prepare(): Promise<void> {
    const engine = this.#engineFor(this.task);
    if (engine instanceof Engine) await engine.prepare();
  }

  /** @internal Compiles what a generation needs, so that the first request waits no longer than the others. */
  async warmUp(signal: AbortSignal | undefined): Promise<void> {
    if (this.#engine instanceof Encoder) return this.#engine.warmUp(signal);
    const longest = Math.min(this.config.context, this.#engine.cacheTokens) - 1;
    for (const [length, sampling] of [
      [Math.min(longest, 17), { maxTokens: 2 }],
      ...(this.#draft ? [[Math.max(1, Math.min(longest - 2, 17)), { maxTokens: 3 }] as const] : []),
      [1, { maxTokens: 1, temperature: 1, topK: 1, topP: 0.5, repetitionPenalty: 2 }],
    ] as const) {
      for await (const _ of this.generate(new Int32Array(length), { ...sampling, stopTokens: [], signal }));
    }
    this.#engine.forget();
  }

  free(): void {
    if (this.#isFreed) return;
    this.#engine.free();
    this.#grammars?.free();
    this.#network?.free();
    if (this.#draft instanceof Network) this.#draft.free();
    this.#isFreed = true;
    this.#tokenizer?.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }

  #engineFor(task: Model['task']): Engine | Encoder {
    if (task !== this.task) throw new TypeError(`This model's task is "${this.task}", so it cannot ${task}.`);
    if (this.#isFreed) throw new Error('This model is used after free().');
    return this.#engine;
  }

  #live(): Network {
    this.#engineFor('generate');
    return this.#network as Network;
  }
}

/** Loads a model from a folder, or by its name on the Hugging Face Hub. */
export async function loadModel(gpu: Device, source: string, options: LoadOptions = {}): Promise<Model> {
  const { parts, draft } = await loadWithDraft(gpu, source, options);
  let model: Model | undefined;
  try {
    model = new Model(parts, options.maxCacheBytes, draft);
    await model.warmUp(options.signal);
    // Loading has temporaries of its own sizes.
    await gpu.shrink();
    return model;
  } catch (error) {
    model?.free();
    freeParts(parts);
    if (typeof draft === 'object') freeParts(draft);
    throw error;
  }
}
