// Loads the language model that a command names, with a progress bar.

import { formatBytes } from '../base/errors.js';
import { QUANTIZATIONS } from '../base/packing.js';
import type { Device } from '../index.js';
import { printable } from '../io/errors.js';
import { type LoadOptions, loadModel, type Model } from '../llm/index.js';
import { oneOf, UsageError } from './arguments.js';
import { ProgressBar } from './progress.js';

export const MODEL_USAGE = `MODEL is a folder that transformers has saved, a GGUF file, or a name on the Hugging Face Hub, such as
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

export async function loadWithProgress(gpu: Device, source: string, options: LoadOptions): Promise<Model> {
  const bar = new ProgressBar();
  try {
    return await loadModel(gpu, source, {
      ...options,
      onProgress({ stage, file, doneBytes, totalBytes }) {
        const verb = stage === 'download' ? 'downloading' : 'loading';
        bar.update(doneBytes / totalBytes, `${verb} ${formatBytes(totalBytes)}: ${printable(file)}`);
      },
    });
  } finally {
    bar.end();
  }
}
