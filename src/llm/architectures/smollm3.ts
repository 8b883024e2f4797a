// SmolLM3: Llama, with no rotary embedding in some layers.

import type { Architecture } from '../models/architecture.js';
import { MOST_LAYERS } from '../models/config-fields.js';
import { type LlamaLayer, llama, readBiases, readLlama, readSliding, readWindow, withWindow } from './llama.js';

const DEFAULTS = {
  vocabulary: 128_256,
  hidden: 2048,
  layers: 36,
  heads: 16,
  kvHeads: 4,
  context: 32_768,
  base: 2e6,
  tied: true,
};

export const smollm3: Architecture<LlamaLayer> = {
  ...llama,
  classes: ['SmolLM3ForCausalLM', 'SmolLM3Model'],
  usualStop: [128_001],

  read(fields) {
    const sizes = readLlama(fields, DEFAULTS);
    const period = fields.count('no_rope_layer_interval', 4, MOST_LAYERS);
    // Despite its name, this has 1 for each layer that does have a rotary embedding.
    const listed = fields.list('no_rope_layers', sizes.layers, 'zeros and ones', (one) => one === 0 || one === 1);
    const turns = (layer: number): boolean => (listed ? listed[layer] === 1 : (layer + 1) % period !== 0);
    const attention = sizes.attention.map((layer, index) => (turns(index) ? layer : {}));
    const isUsed = fields.flag('use_sliding_window', false);
    const sliding = readSliding(fields, sizes.layers, (layer) => isUsed && !turns(layer));
    fields.get('max_window_layers');
    return withWindow({ ...sizes, attention, biases: readBiases(fields) }, readWindow(fields), sliding);
  },
};
