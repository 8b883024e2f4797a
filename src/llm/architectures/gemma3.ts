// Gemma 3's language model. Most layers have a sliding window, with a rotary embedding of their own. Attention and the MLP have
// a norm after them as well as before, and every norm's stored scale is one less than it multiplies by.

import { type Architecture, embedded, gate, linear, type Norms, normalise, project } from '../models/architecture.js';
import type { Sizes } from '../models/config.js';
import { type Fields, GELUS, MOST_LAYERS } from '../models/config-fields.js';
import { readRope } from '../models/rope.js';
import {
  type LlamaLayer,
  llama,
  planAttention,
  planMlp,
  readBiases,
  readSizes,
  readSliding,
  readWindow,
  withWindow,
} from './llama.js';
import { type HeadNorms, planHeadNorms, withHeadNorms } from './qwen3.js';

type Layer = LlamaLayer & HeadNorms & Norms<'afterAttention' | 'afterMlp'>;

const DEFAULTS = {
  ...{ vocabulary: 262_208, hidden: 2304, intermediate: 9216, layers: 26, heads: 8, kvHeads: 4, headSize: 256 },
  ...{ context: 131_072, tied: true },
};

function readText(fields: Fields): Sizes {
  fields.require({ use_bidirectional_attention: false });
  const sizes = readSizes(fields, DEFAULTS);
  const settings = { size: sizes.headSize, context: sizes.context };
  const byType = fields.nested('rope_parameters');
  const [global, local] = [
    readRope(fields.nested('rope_scaling') ?? byType?.nested('full_attention'), {
      ...settings,
      base: fields.positive('rope_theta', 1e6),
    }),
    readRope(byType?.nested('sliding_attention'), { ...settings, base: fields.positive('rope_local_base_freq', 1e4) }),
  ];
  const period = fields.count('sliding_window_pattern', 6, MOST_LAYERS);
  const sliding = readSliding(fields, sizes.layers, (layer) => (layer + 1) % period !== 0);
  const own: Sizes = {
    ...sizes,
    norm: 'rmsPlusOne',
    biases: { ...readBiases(fields), mlp: false },
    activation: fields.choice('hidden_activation', 'gelu_pytorch_tanh', GELUS),
    attention: sliding.map((slides) => ({ rope: slides ? local : global })),
    attentionScale: fields.positive('query_pre_attn_scalar', 256) ** -0.5,
    logitCap:
      fields.get('final_logit_softcapping') === undefined ? undefined : fields.positive('final_logit_softcapping'),
  };
  return withWindow(own, readWindow(fields, 4096), sliding);
}

export const gemma3Text: Architecture<Layer> = {
  ...llama,
  classes: ['Gemma3ForCausalLM', 'Gemma3TextModel'],
  usualStop: [1],
  overflowsF16: true,
  read: readText,

  planLayer(planner, config, index) {
    const norm = (name: string) => planner.norm(`layers.${index}.${name}_layernorm`, config);
    return {
      ...planAttention(planner, config, index),
      ...planHeadNorms(planner, config, index),
      ...planMlp(planner, config, [`layers.${index}.mlp`]),
      ...{
        afterAttention: norm('post_attention'),
        mlpNorm: norm('pre_feedforward'),
        afterMlp: norm('post_feedforward'),
      },
    };
  },

  embed: (ids, _, weights, { hidden }) => embedded(ids, weights).mul(Math.sqrt(hidden)),

  beforeAttention: withHeadNorms,

  afterAttention(x, mixed, weights, config) {
    const attended = x.add(normalise(linear(mixed, weights.output), weights.afterAttention, config, 'f32'));
    const inner = gate(project(attended, weights.mlpNorm, weights.up, config), config);
    return attended.add(normalise(linear(inner, weights.down), weights.afterMlp, config, 'f32'));
  },
};

/** The larger models also have an encoder of images, which is not loaded. */
export const gemma3: Architecture<Layer> = {
  ...gemma3Text,
  classes: ['Gemma3ForConditionalGeneration', 'Gemma3Model'],
  prefixes: ['language_model.model.', 'model.language_model.', 'language_model.'],
  modulePrefix: 'model.language_model.',
  unneeded: /^(model\.)?(vision_tower|multi_modal_projector)\./,

  read(fields) {
    const text = fields.nested('text_config');
    if (text === undefined) throw fields.bad('text_config', "the language model's options");
    for (const key of [
      'vision_config',
      'mm_tokens_per_image',
      'boi_token_index',
      'eoi_token_index',
      'image_token_index',
    ])
      fields.get(key);
    for (const key of ['model_type', 'eos_token_id']) text.get(key);
    return { ...readText(text), tied: fields.flag('tie_word_embeddings', true) };
  },
};
