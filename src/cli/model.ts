// Loads the language model that a command names, with a progress bar.

import { formatBytes } from '../base/errors.js';
import { QUANTIZATIONS } from '../base/packing.js';
import type { Device } from '../index.js';
import { printable } from '../io/errors.js';
import { type LoadOptions, loadModel, type Model } from '../llm/index.js';
import { oneOf } from './arguments.js';
import { ProgressBar } from './progress.js';

export const MODEL_USAGE = `MODEL is a folder that transformers or PEFT has saved, a GGUF file, or a name on the Hugging Face Hub, such as
HuggingFaceTB/SmolLM2-135M-Instruct, or OWNER/NAME:Q4_K_M for one of a repository's GGUF files.`;

export const LOAD_FLAGS = { dtype: 'string', quantize: 'string', 'cache-dtype': 'string' } as const;

export function loadOptionsOf(flags: Partial<Record<keyof typeof LOAD_FLAGS, string>>): LoadOptions {
  return {
    dtype: oneOf('dtype', flags.dtype, ['bf16', 'f16', 'f32']),
    quantize: oneOf('quantize', flags.quantize, QUANTIZATIONS),
    cacheDtype: oneOf('cache-dtype', flags['cache-dtype'], ['fp8']),
  };
}

/** `work` reports the files that it downloads or loads. */
export async function withDownloadBar<T>(work: (onProgress: LoadOptions['onProgress']) => Promise<T>): Promise<T> {
  const bar = new ProgressBar();
  try {
    return await work(({ stage, file, doneBytes, totalBytes }) => {
      const verb = stage === 'download' ? 'downloading' : 'loading';
      bar.update(doneBytes / totalBytes, `${verb} ${formatBytes(totalBytes)}: ${printable(file)}`);
    });
  } finally {
    bar.end();
  }
}

export function loadWithProgress(gpu: Device, source: string, options: LoadOptions, shows = true): Promise<Model> {
  return withDownloadBar((onProgress) => loadModel(gpu, source, shows ? { ...options, onProgress } : options));
}
