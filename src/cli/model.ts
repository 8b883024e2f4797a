// Loads the language model that a command names, with a progress bar.

import { formatBytes } from '../base/errors.js';
import type { Device } from '../index.js';
import { printable } from '../io/errors.js';
import { type LoadOptions, loadModel, type Model } from '../llm/index.js';
import { ProgressBar } from './progress.js';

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
