// Phi-3, 3.5 and 4: Llama, stored with its projections already joined. It may turn only part of each head, and may use LongRoPE.

import type { Architecture } from '../models/architecture.js';
import { MOST_TOKENS } from '../models/config-fields.js';
import { longRope, readRope, ropeFieldsOf, unscaled } from '../models/rope.js';
import { type LlamaLayer, llama, readLlama, readWindow, withWindow } from './llama.js';

const DEFAULTS = { vocabulary: 32_064, hidden: 3072, intermediate: 8192, context: 4096, epsilon: 1e-5 };
/** The first configs gave LongRoPE two other names. */
const SCALINGS = { default: unscaled, longrope: longRope, su: longRope, yarn: longRope };

export const phi3: Architecture<LlamaLayer> = {
  ...llama,
  classes: ['Phi3ForCausalLM', 'Phi3Model'],
  usualStop: [32_000],
  hasOwnCode: true,

  read(fields) {
    fields.require({ attention_bias: false, mlp_bias: false, lm_head_bias: false });
    const sizes = readLlama(fields, DEFAULTS, ({ headSize, context }) => {
      const rope = ropeFieldsOf(fields);
      const outer = fields.positive('partial_rotary_factor', 1);
      const size = Math.floor(headSize * (rope?.positive('partial_rotary_factor', outer) ?? outer));
      if (size % 2 !== 0 || size === 0 || size > headSize)
        throw fields.error(
          `partial_rotary_factor would turn ${size} of a head's ${headSize} elements. They turn in pairs.`,
        );
      const originalContext = fields.count('original_max_position_embeddings', 4096, MOST_TOKENS);
      return readRope(rope, { size, context, originalContext, base: fields.positive('rope_theta', 10_000) }, SCALINGS);
    });
    return withWindow(sizes, readWindow(fields));
  },

  planLayer(planner, config, index) {
    const { hidden, heads, kvHeads, headSize, intermediate } = config;
    const projection = (name: string, rows: number, inputs: number, interleaved = false) =>
      planner.projection([{ name: `layers.${index}.${name}_proj`, rows, interleaved }], inputs, false);
    return {
      attentionNorm: planner.norm(`layers.${index}.input_layernorm`, config),
      qkv: projection('self_attn.qkv', (heads + 2 * kvHeads) * headSize, hidden),
      output: projection('self_attn.o', hidden, heads * headSize),
      mlpNorm: planner.norm(`layers.${index}.post_attention_layernorm`, config),
      up: projection('mlp.gate_up', 2 * intermediate, hidden, true),
      down: projection('mlp.down', hidden, intermediate),
    };
  },
};
