// Loads all that a model is made of, from a folder or by its name on the Hugging Face Hub.

import { describe } from '../base/errors.js';
import type { Device } from '../index.js';
import { printable, quoteList } from '../io/errors.js';
import { type ModelConfig, readConfig } from './config.js';
import type { Watch } from './files.js';
import { findModel } from './hub.js';
import { readTokenizer, type Tokenizer } from './tokenizer.js';
import { freeWeights, loadWeights, type WeightDType, type Weights } from './weights.js';

export interface LoadOptions extends Watch {
  /** Of the matrices. By default the stored one; on the CPU device, f32 if that takes under 3 GiB. */
  readonly dtype?: WeightDType;
  /** The branch, tag or commit of a model on the Hub: by default 'main'. */
  readonly revision?: string;
}

export interface Parts {
  readonly config: ModelConfig;
  readonly weights: Weights;
  readonly tokenizer: Tokenizer | undefined;
}

const OPTIONS = ['dtype', 'revision', 'signal', 'onProgress'];

function checkArguments(gpu: Device, source: string, options: LoadOptions): void {
  if (gpu?.main === undefined) throw new TypeError(`A model loads on what open() gives, not on ${describe(gpu)}.`);
  if (typeof source !== 'string') {
    throw new TypeError(`A model's source is a folder or a name such as "owner/model", not ${describe(source)}.`);
  }
  if (typeof options !== 'object' || options === null)
    throw new TypeError(`The options must be an object, not ${describe(options)}.`);
  const unknown = Object.keys(options).find((key) => !OPTIONS.includes(key));
  if (unknown) throw new TypeError(`Loading has no option ${describe(unknown)}. It has ${OPTIONS.join(', ')}.`);
  const { dtype, revision, signal, onProgress } = options;
  if (dtype !== undefined && !['f32', 'f16', 'bf16'].includes(dtype)) {
    throw new RangeError(`A model's dtype is "f32", "f16" or "bf16", not ${describe(dtype)}.`);
  }
  if (revision !== undefined && typeof revision !== 'string') {
    throw new TypeError(`revision is a string, not ${describe(revision)}.`);
  }
  if (signal !== undefined && !(signal instanceof AbortSignal)) {
    throw new TypeError(`signal is an AbortSignal, not ${describe(signal)}.`);
  }
  if (onProgress !== undefined && typeof onProgress !== 'function') {
    throw new TypeError(`onProgress is a function, not ${describe(onProgress)}.`);
  }
}

function warnOfIgnored(source: string, { ignored }: ModelConfig): void {
  if (ignored.length === 0) return;
  process.emitWarning(
    `The config of ${printable(source)} has keys that are not used: ${quoteList(ignored, 64)}. ` +
      'If the model depends on one of them, its output will differ from what its authors get.',
    { code: 'FRESHET_MODEL_CONFIG' },
  );
}

/** The tokenizer is parsed while the weights load. If either fails, the other is stopped and freed. */
export async function loadParts(gpu: Device, source: string, options: LoadOptions = {}): Promise<Parts> {
  checkArguments(gpu, source, options);
  options.signal?.throwIfAborted();
  const folder = await findModel(source, options);
  const config = await readConfig(folder);
  warnOfIgnored(source, config);
  const stop = new AbortController();
  const { signal } = stop;
  const abort = (): void => stop.abort(options.signal?.reason);
  const fail = (error: unknown): undefined => void stop.abort(error);
  options.signal?.throwIfAborted();
  options.signal?.addEventListener('abort', abort);
  const [tokenizer, weights] = await Promise.all([
    readTokenizer(folder, signal).catch(fail),
    loadWeights(gpu, folder, config, { ...options, signal }).catch(fail),
  ]);
  options.signal?.removeEventListener('abort', abort);
  if (weights && !signal.aborted) return { config, tokenizer, weights };
  tokenizer?.free();
  if (weights) freeWeights(weights);
  throw signal.reason;
}
