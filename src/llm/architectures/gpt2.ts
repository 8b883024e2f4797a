// GPT-2: learned positions, layer norms and a plain MLP. Its matrices are stored transposed.

import type { Tensor } from '../../index.js';
import { type Architecture, activate, embedded, linear, project } from '../models/architecture.js';
import { GELUS, headSizeOf, MOST_HEADS, MOST_LAYERS, MOST_TOKENS, MOST_WIDTH } from '../models/config-fields.js';
import { headsOf, type LlamaLayer } from './llama.js';

export const gpt2: Architecture<LlamaLayer> = {
  classes: ['GPT2LMHeadModel', 'GPT2Model'],
  usualStop: [50_256],
  prefixes: ['transformer.'],
  names: { embedding: 'wte', positions: 'wpe', finalNorm: 'ln_f' },

  read(fields) {
    fields.require({ scale_attn_weights: true, scale_attn_by_inverse_layer_idx: false });
    const aliased = (key: string, alias: string, usual: number, most: number): number =>
      fields.count(alias, fields.count(key, usual, most), most);
    const hidden = aliased('n_embd', 'hidden_size', 768, MOST_WIDTH);
    const heads = aliased('n_head', 'num_attention_heads', 12, MOST_HEADS);
    const layers = aliased('n_layer', 'num_hidden_layers', 12, MOST_LAYERS);
    return {
      ...{ hidden, layers, heads, kvHeads: heads, headSize: headSizeOf(fields, hidden, heads), norm: 'layer' },
      vocabulary: fields.count('vocab_size', 50_257, MOST_TOKENS),
      intermediate: fields.count('n_inner', 4 * hidden, MOST_WIDTH),
      context: aliased('n_positions', 'max_position_embeddings', 1024, MOST_TOKENS),
      epsilon: fields.positive('layer_norm_epsilon', 1e-5),
      activation: fields.choice('activation_function', 'gelu_new', GELUS),
      attention: Array(layers).fill({}),
      biases: { qkv: true, output: true, mlp: true },
      tied: fields.flag('tie_word_embeddings', true),
    };
  },

  planLayer(planner, config, index) {
    const { hidden, intermediate } = config;
    const conv1d = (name: string, rows: number, inputs: number) =>
      planner.projection([{ name: `h.${index}.${name}`, rows, transposed: true }], inputs, true);
    return {
      attentionNorm: planner.norm(`h.${index}.ln_1`, config),
      qkv: conv1d('attn.c_attn', 3 * hidden, hidden),
      output: conv1d('attn.c_proj', hidden, hidden),
      mlpNorm: planner.norm(`h.${index}.ln_2`, config),
      up: conv1d('mlp.c_fc', intermediate, hidden),
      down: conv1d('mlp.c_proj', hidden, intermediate),
    };
  },

  embed: (ids, positions, weights) =>
    embedded(ids, weights).add((weights.positions as Tensor).gather(positions.maximum(0))),

  beforeAttention: headsOf,

  afterAttention(x, mixed, { output, mlpNorm, up, down }, config) {
    const attended = x.add(linear(mixed, output));
    return attended.add(linear(activate(project(attended, mlpNorm, up, config), config), down));
  },
};
