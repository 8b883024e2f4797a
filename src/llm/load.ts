// Loads all that a model is made of, from a folder or by its name on the Hugging Face Hub.

import { describe } from '../base/errors.js';
import { QUANTIZATIONS, type Quantization } from '../base/packing.js';
import type { Device } from '../index.js';
import { InputError, printable, quoteList } from '../io/errors.js';
import { checkHubOptions, type HubOptions } from '../io/hub/options.js';
import { type EncoderConfig, type EncoderWeights, loadEncoderWeights } from './encoders/weights.js';
import { FILES, isGgufFile } from './files.js';
import { openGguf } from './gguf/checkpoint.js';
import { findTokenizer, hasOnlyAdapter } from './hub.js';
import {
  checkLoraOptions,
  type LoraOptions,
  loadDecoder,
  locate,
  type Origin,
  refuseSecondAdapter,
  tokenizerFolder,
} from './lora/load.js';
import { type Config, readConfig } from './models/config.js';
import { readTokenizer, type Tokenizer } from './tokenizer/tokenizer.js';
import { freeWeights, type WeightDType, type Weights } from './weights/weights.js';

export interface LoadOptions extends HubOptions {
  /**
   * The dtype of the weight matrices. By default it is the stored one; on the CPU device it is f32 if that takes under
   * 3 GiB.
   */
  readonly dtype?: WeightDType;
  /**
   * The most memory for the KV cache, all of which is then used to keep prefixes. By default the cache grows only as far as
   * running requests need.
   */
  readonly maxCacheBytes?: number;
  /** Rounds a language model's weights as they load. They then stay packed, and `dtype` is what they compute in. */
  readonly quantize?: Quantization;
  /** 'fp8' halves the KV cache, at some cost in accuracy. By default the cache has the model's dtype. */
  readonly cacheDtype?: 'fp8';
  /** Gives every linear layer a new LoRA adapter to train, and freezes the other weights. */
  readonly lora?: LoraOptions;
  /** Speculative decoding: a smaller model with the same vocabulary, or 'lookup' to draft from the text so far. */
  readonly draft?: string;
}

/** What is known of a model before its weights are read. */
export interface Found {
  readonly config: Config;
  readonly isQuantised: boolean;
  readTokenizer(): Promise<Tokenizer | undefined>;
}

export interface Parts {
  readonly config: Config;
  readonly weights: Weights;
  readonly origin: Origin;
  readonly tokenizer: Tokenizer | undefined;
}

export interface EncoderParts {
  readonly config: EncoderConfig;
  readonly weights: EncoderWeights;
  readonly tokenizer: Tokenizer | undefined;
}

export const isEncoder = (parts: Parts | EncoderParts): parts is EncoderParts => parts.config.encoder !== undefined;

function checkSource(source: string): void {
  if (typeof source === 'string') return;
  throw new TypeError(`A model's source is a folder or a name such as "owner/model", not ${describe(source)}.`);
}

function checkArguments(gpu: Device, source: string, options: LoadOptions): void {
  if (gpu?.main === undefined) throw new TypeError(`A model loads on what open() gives, not on ${describe(gpu)}.`);
  checkSource(source);
  checkHubOptions('Loading', options, ['dtype', 'maxCacheBytes', 'quantize', 'cacheDtype', 'lora', 'draft']);
  if (options.lora !== undefined) checkLoraOptions(options.lora);
  if (options.quantize !== undefined && !QUANTIZATIONS.includes(options.quantize))
    throw new RangeError(`quantize is "fp8", "int8" or "int4", not ${describe(options.quantize)}.`);
  if (options.cacheDtype !== undefined && options.cacheDtype !== 'fp8')
    throw new RangeError(`cacheDtype can only be "fp8", not ${describe(options.cacheDtype)}.`);
  const { maxCacheBytes = Infinity } = options;
  if (typeof maxCacheBytes !== 'number' || !(maxCacheBytes > 0))
    throw new RangeError(`maxCacheBytes must be a number above 0, not ${describe(maxCacheBytes)}.`);
  if (options.dtype !== undefined && !['f32', 'f16', 'bf16'].includes(options.dtype)) {
    throw new RangeError(`A model's dtype is "f32", "f16" or "bf16", not ${describe(options.dtype)}.`);
  }
}

/** Loads a model's tokenizer alone, from a folder or by its name on the Hub. It needs no device, and any architecture will do. */
export async function loadTokenizer(source: string, options: HubOptions = {}): Promise<Tokenizer> {
  checkSource(source);
  checkHubOptions('Loading a tokenizer', options);
  const found = await findTokenizer(source, options);
  const isBorrowed = !(await isGgufFile(found)) && (await hasOnlyAdapter(found, FILES.tokenizer));
  const folder = isBorrowed ? (await locate(source, options)).folder : found;
  const tokenizer = await readTokenizer(folder, options.signal);
  if (tokenizer) return tokenizer;
  throw new InputError(`${printable(source)} has no ${FILES.tokenizer}. transformers writes one with save_pretrained.`);
}

function warnOfIgnored(source: string, { ignored }: Config): void {
  if (ignored.length === 0) return;
  process.emitWarning(
    `The config of ${printable(source)} has keys that are not used: ${quoteList(ignored, 64)}. ` +
      'If the model depends on one of them, its output will differ from what its authors get.',
    { code: 'FRESHET_MODEL_CONFIG' },
  );
}

/**
 * Adds the tokenizer's end-of-turn tokens to the stop tokens. A fine-tuned model often keeps its base model's stop
 * token in its configs, although it never generates that token.
 */
function withEndsOfTurn(config: Config, tokenizer: Tokenizer | undefined): Config {
  if (config.encoder) return config;
  const ends = (tokenizer?.endsOfTurn ?? []).filter((token) => token >= 0 && token < config.vocabulary);
  return { ...config, stopTokens: [...new Set([...config.stopTokens, ...ends])] };
}

export function freeParts({ tokenizer, weights }: { tokenizer?: Tokenizer; weights?: object }): void {
  tokenizer?.free();
  if (weights) freeWeights(weights);
}

/**
 * The tokenizer is parsed while the weights load. If either fails, the other is stopped and freed. `beforeWeights` may refuse the
 * model, or change how its weights load.
 */
export async function loadParts(
  gpu: Device,
  source: string,
  options: LoadOptions = {},
  beforeWeights?: (found: Found) => Promise<Pick<LoadOptions, 'quantize'> | undefined>,
): Promise<Parts | EncoderParts> {
  checkArguments(gpu, source, options);
  options.signal?.throwIfAborted();
  const located = await locate(source, options);
  refuseSecondAdapter(located, options.lora);
  const { folder } = located;
  const gguf = (await isGgufFile(folder)) ? await openGguf(folder, options.signal) : undefined;
  const config = {
    ...(gguf?.config ?? (await readConfig(folder))),
    ...(options.cacheDtype && { cacheDType: 'f8_e4m3' as const }),
  };
  if (config.encoder && (options.quantize || options.cacheDtype))
    throw new InputError(`${printable(source)} is an encoder. Only a language model can be quantised, or has a cache.`);
  if (config.encoder && (options.lora || located.peft))
    throw new InputError(`${printable(located.base)} is an encoder. Only a language model can have an adapter.`);
  warnOfIgnored(source, config);
  const tokenizerOf = async (signal?: AbortSignal): Promise<Tokenizer | undefined> =>
    gguf?.hasTokenizer === false
      ? undefined
      : readTokenizer(tokenizerFolder(located), signal, config.pipeline?.lowerCase);
  const isQuantised = gguf?.isQuantised ?? config.scheme !== undefined;
  const changes = await beforeWeights?.({
    config,
    isQuantised,
    readTokenizer: () => tokenizerOf(options.signal),
  }).catch(async (error: unknown) => {
    await gguf?.checkpoint.close();
    throw error;
  });
  const stop = new AbortController();
  const { signal } = stop;
  const abort = (): void => stop.abort(options.signal?.reason);
  const fail = (error: unknown): undefined => void stop.abort(error);
  if (options.signal?.aborted) abort();
  options.signal?.addEventListener('abort', abort);
  const loading = config.encoder
    ? loadEncoderWeights(gpu, folder, config as EncoderConfig, { ...options, signal }).then((weights) => ({ weights }))
    : loadDecoder(gpu, located, gguf?.checkpoint, config, { ...options, ...changes, signal });
  const [tokenizer, loaded] = await Promise.all([tokenizerOf(signal).catch(fail), loading.catch(fail)]);
  options.signal?.removeEventListener('abort', abort);
  if (loaded && !signal.aborted)
    return { config: withEndsOfTurn(config, tokenizer), tokenizer, ...loaded } as Parts | EncoderParts;
  freeParts({ tokenizer, ...loaded });
  throw signal.reason;
}
