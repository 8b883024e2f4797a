// Qwen3: Llama, with an RMS norm on each head of the queries and of the keys.

import type { Tensor } from '../../index.js';
import type { Architecture, Heads, Norms } from '../models/architecture.js';
import type { Config } from '../models/config.js';
import type { Planner } from '../weights/layout.js';
import type { Placed } from '../weights/weights.js';
import { type AttentionWeights, headsOf, type LlamaLayer, llama, readBiases, readLlama } from './llama.js';
import { QWEN, withQwenWindow } from './qwen2.js';

export type HeadNorms = Norms<'queryNorm' | 'keyNorm'>;

export function planHeadNorms(planner: Planner, config: Config, index: number): HeadNorms {
  const [queryNorm, keyNorm] = ['q', 'k'].map((name) =>
    planner.norm(`layers.${index}.self_attn.${name}_norm`, config, config.headSize),
  );
  return { queryNorm, keyNorm };
}

export function withHeadNorms(x: Tensor, weights: Placed<AttentionWeights & HeadNorms>, config: Config): Heads {
  return { ...headsOf(x, weights, config), norms: [weights.queryNorm, weights.keyNorm] };
}

export const qwen3: Architecture<LlamaLayer & HeadNorms> = {
  ...llama,
  classes: ['Qwen3ForCausalLM', 'Qwen3Model'],
  usualStop: [],

  read: (fields) =>
    withQwenWindow(fields, { ...readLlama(fields, { ...QWEN, headSize: 128 }), biases: readBiases(fields) }),

  planLayer: (...args) => ({ ...llama.planLayer(...args), ...planHeadNorms(...args) }),

  beforeAttention: withHeadNorms,
};
