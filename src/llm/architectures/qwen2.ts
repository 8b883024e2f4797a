// Qwen2 and Qwen2.5: Llama, with biases on the queries, keys and values, and optionally a sliding window in the later layers.

import type { Architecture } from '../models/architecture.js';
import type { Sizes } from '../models/config.js';
import type { Fields } from '../models/config-fields.js';
import {
  type Defaults,
  type LlamaLayer,
  llama,
  NO_BIASES,
  readLlama,
  readSliding,
  readWindow,
  withWindow,
} from './llama.js';

export const QWEN: Defaults = { vocabulary: 151_936, intermediate: 22_016, context: 32_768, kvHeads: 32 };

/** Qwen's configs describe a window even where no layer has one. */
export function withQwenWindow(fields: Fields, sizes: Sizes): Sizes {
  const [window, isUsed] = [readWindow(fields, 4096), fields.flag('use_sliding_window', false)];
  const first = fields.get('max_window_layers') ?? 28;
  if (typeof first !== 'number') throw fields.bad('max_window_layers', 'a number');
  const sliding = readSliding(fields, sizes.layers, (layer) => layer >= first);
  return withWindow(sizes, isUsed ? window : undefined, sliding);
}

export const qwen2: Architecture<LlamaLayer> = {
  ...llama,
  classes: ['Qwen2ForCausalLM', 'Qwen2Model'],
  usualStop: [],

  read(fields) {
    fields.require({ use_mrope: false });
    return withQwenWindow(fields, { ...readLlama(fields, QWEN), biases: { ...NO_BIASES, qkv: true } });
  },
};
