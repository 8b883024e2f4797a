// Qwen3-MoE: Qwen3, in which a router picks a few of many small MLPs for each token. The choice never leaves the device.

import { PackedMatrix, type Tensor, tensorsOf } from '../../index.js';
import { type Architecture, linear, type Norms, normalise } from '../models/architecture.js';
import type { Config, Experts } from '../models/config.js';
import { MOST_LAYERS, MOST_WIDTH } from '../models/config-fields.js';
import { chooseExperts, type Stack, throughExperts, throughExpertsByOps } from '../models/experts.js';
import { recomputed } from '../models/recompute.js';
import type { Target } from '../weights/layout.js';
import type { Placed, Projection } from '../weights/weights.js';
import {
  type AttentionWeights,
  llama,
  type MlpWeights,
  planAttention,
  planMlp,
  readBiases,
  readLlama,
  readWindow,
  withMlp,
  withWindow,
} from './llama.js';
import { QWEN } from './qwen2.js';
import { type HeadNorms, planHeadNorms, withHeadNorms } from './qwen3.js';

/** A layer with no router has one ordinary MLP. */
type Layer = AttentionWeights & HeadNorms & Norms<'mlpNorm'> & MlpWeights & { readonly router?: Projection<Target> };

const MOST_EXPERTS = 1024;

type Mixed = readonly [input: Tensor, scores: Tensor, up: Projection, down: Projection];

const isTracked = (operands: Mixed): boolean => tensorsOf(operands).some((tensor) => tensor.isTracked);

function mix(operands: Mixed, { count, active, normalised }: Experts): Tensor {
  const [input, scores, up, down] = operands;
  const needsGradient = isTracked(operands);
  // The experts' kernels take both matrices in one form.
  const isPacked = !needsGradient && [up, down].every(({ weight }) => weight instanceof PackedMatrix);
  const stacked = ({ weight, outputs }: Projection): Stack => {
    const shape = [count, outputs / count, weight.shape[1]];
    if (isPacked) return { packed: weight as PackedMatrix, shape };
    return (weight instanceof PackedMatrix ? weight.unpack() : weight).slice(0, 0, outputs).reshape(shape);
  };
  const choice = chooseExperts(scores, active, normalised);
  if (!needsGradient) return throughExperts(input, choice, stacked(up), stacked(down));
  const [{ ids }, wide] = [choice, scores.cast('f32')];
  const shares = normalised ? wide.takeAlong(ids).softmax() : wide.softmax().takeAlong(ids);
  return throughExpertsByOps(input, { ids, shares }, stacked(up) as Tensor, stacked(down) as Tensor);
}

function mixExperts(x: Tensor, router: Projection, { mlpNorm, up, down }: Placed<Layer>, config: Config): Tensor {
  const input = normalise(x, mlpNorm, config, up.weight.dtype);
  const operands: Mixed = [input, linear(input, router), up, down];
  const compute = (operands: Mixed): Tensor => mix(operands, config.experts as Experts);
  // The ops that have gradients copy the experts' weights, which is too much to keep for every layer.
  return x.add(isTracked(operands) ? recomputed(operands, compute) : compute(operands));
}

export const qwen3Moe: Architecture<Layer> = {
  ...llama,
  classes: ['Qwen3MoeForCausalLM', 'Qwen3MoeModel'],
  usualStop: [],

  read(fields) {
    // Qwen3-Coder's configs spell out what every Qwen3 has.
    fields.require({ use_qk_norm: true, qkv_bias: false, shared_expert_intermediate_size: 0 });
    const sizes = readLlama(fields, { ...QWEN, hidden: 2048, intermediate: 6144, layers: 24, kvHeads: 4 });
    const count = fields.count('num_local_experts', fields.count('num_experts', 128, MOST_EXPERTS), MOST_EXPERTS);
    const step = fields.count('decoder_sparse_step', 1, MOST_LAYERS);
    const dense = fields.list('mlp_only_layers', undefined, 'layer numbers', Number.isInteger) ?? [];
    const experts = {
      count,
      active: fields.count('num_experts_per_tok', 8, count),
      width: fields.count('moe_intermediate_size', 768, MOST_WIDTH),
      normalised: fields.flag('norm_topk_prob', false),
      layers: sizes.attention.map((_, layer) => (layer + 1) % step === 0 && !dense.includes(layer)),
    };
    // Its configs have this, though transformers gives the window to every layer.
    fields.get('max_window_layers');
    const [window, isUsed] = [readWindow(fields, 4096), fields.flag('use_sliding_window', false)];
    return withWindow(
      { ...sizes, biases: { ...readBiases(fields), mlp: false }, experts },
      isUsed ? window : undefined,
    );
  },

  planLayer(planner, config, index) {
    const { count, width, layers } = config.experts as Experts;
    const at = `layers.${index}.mlp`;
    const common = {
      ...planAttention(planner, config, index),
      ...planHeadNorms(planner, config, index),
      mlpNorm: planner.norm(`layers.${index}.post_attention_layernorm`, config),
    };
    if (!layers[index]) return { ...common, ...planMlp(planner, config, [at]) };
    const names = Array.from({ length: count }, (_, expert) => `${at}.experts.${expert}`);
    const router = planner.projection([{ name: `${at}.gate`, rows: count }], config.hidden, false, { role: undefined });
    return { ...common, ...planMlp(planner, config, names, width), router };
  },

  beforeAttention: withHeadNorms,

  afterAttention(x, mixed, weights, config) {
    const change = linear(mixed, weights.output);
    return weights.router
      ? mixExperts(x.add(change), weights.router, weights, config)
      : withMlp(x, change, weights, config);
  },
};
