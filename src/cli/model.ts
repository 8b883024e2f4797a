// Loads the language model that a command names, with a progress bar.

import { QUANTIZATIONS } from '../base/packing.js';
import type { Device } from '../index.js';
import { type LoadOptions, loadModel, type Model } from '../llm/index.js';
import { oneOf, UsageError } from './arguments.js';
import { withLoadingBar } from './progress.js';

export const MODEL_USAGE = `MODEL is a folder that transformers or PEFT has saved, a GGUF file, or a name on the Hugging Face Hub, such as
HuggingFaceTB/SmolLM2-135M-Instruct, or OWNER/NAME:Q4_K_M for one of a repository's GGUF files.`;

export const LOAD_FLAGS = { dtype: 'string', quantize: 'string', 'cache-dtype': 'string', draft: 'string' } as const;

export function loadOptionsOf(flags: Partial<Record<keyof typeof LOAD_FLAGS, string>>): LoadOptions {
  if (flags.draft === '') throw new UsageError('--draft takes lookup, or the folder or name of a model.');
  return {
    draft: flags.draft,
    dtype: oneOf('dtype', flags.dtype, ['bf16', 'f16', 'f32']),
    quantize: oneOf('quantize', flags.quantize, QUANTIZATIONS),
    cacheDtype: oneOf('cache-dtype', flags['cache-dtype'], ['fp8']),
  };
}

export function loadWithProgress(gpu: Device, source: string, options: LoadOptions, shows = true): Promise<Model> {
  return withLoadingBar((onProgress) => loadModel(gpu, source, shows ? { ...options, onProgress } : options));
}
