// Mistral: Llama, with a sliding window in every layer.

import type { Architecture } from '../models/architecture.js';
import { type LlamaLayer, llama, readLlama, readSliding, readWindow, withWindow } from './llama.js';

export const mistral: Architecture<LlamaLayer> = {
  ...llama,
  classes: ['MistralForCausalLM', 'MistralModel'],

  read(fields) {
    const sizes = readLlama(fields, { intermediate: 14_336, kvHeads: 8, context: 131_072 });
    // Ministral lists the layers that have it.
    const sliding = readSliding(fields, sizes.layers, () => true);
    return withWindow(sizes, readWindow(fields, 4096), sliding);
  },
};
