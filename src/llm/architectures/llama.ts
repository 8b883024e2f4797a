// Llama, whose parts most later architectures keep: RMS norms, rotary embeddings, grouped heads and a gated MLP.

import type { Tensor } from '../../index.js';
import {
  type Architecture,
  aroundFp8,
  gate,
  type Heads,
  linear,
  type Norms,
  normalise,
  type Projections,
  project,
  splitHeads,
} from '../models/architecture.js';
import type { Config, Sizes } from '../models/config.js';
import { type Fields, headSizeOf, MOST_HEADS, MOST_LAYERS, MOST_TOKENS, MOST_WIDTH } from '../models/config-fields.js';
import { type Rope, readRope, ropeFieldsOf } from '../models/rope.js';
import type { Planner } from '../weights/layout.js';
import type { Placed } from '../weights/weights.js';

/** What transformers' config class gives an option that is absent, where that differs from Llama's. */
export type Defaults = Partial<typeof DEFAULTS & Pick<Sizes, 'kvHeads' | 'headSize'>>;

const DEFAULTS = {
  ...{ vocabulary: 32_000, hidden: 4096, intermediate: 11_008, layers: 32, heads: 32, context: 2048 },
  ...{ epsilon: 1e-6, base: 10_000, tied: false },
};

export const NO_BIASES = { qkv: false, output: false, mlp: false };

/** All but the layers' rotary embeddings and windows. */
export function readSizes(fields: Fields, given: Defaults): Omit<Sizes, 'attention' | 'activation'> {
  const usual = { ...DEFAULTS, ...given };
  const hidden = fields.count('hidden_size', usual.hidden, MOST_WIDTH);
  const heads = fields.count('num_attention_heads', usual.heads, MOST_HEADS);
  const usualKvHeads = fields.has('num_key_value_heads') ? heads : (usual.kvHeads ?? heads);
  const kvHeads = fields.count('num_key_value_heads', usualKvHeads, MOST_HEADS);
  if (heads % kvHeads !== 0) throw fields.bad('num_key_value_heads', `a divisor of the ${heads} attention heads`);
  const isDerived = (fields.get('head_dim') ?? usual.headSize) === undefined;
  const headSize = isDerived ? headSizeOf(fields, hidden, heads) : fields.count('head_dim', usual.headSize, MOST_WIDTH);
  if (headSize % 2 !== 0) throw fields.error(`the head size is ${headSize}, but rotary embeddings need an even one.`);
  return {
    ...{ hidden, heads, kvHeads, headSize, norm: 'rms', biases: NO_BIASES },
    vocabulary: fields.count('vocab_size', usual.vocabulary, MOST_TOKENS),
    layers: fields.count('num_hidden_layers', usual.layers, MOST_LAYERS),
    intermediate: fields.count('intermediate_size', usual.intermediate, MOST_WIDTH),
    context: fields.count('max_position_embeddings', usual.context, MOST_TOKENS),
    epsilon: fields.positive('rms_norm_eps', usual.epsilon),
    tied: fields.flag('tie_word_embeddings', usual.tied),
  };
}

/** With full attention and the same rotary embedding in every layer, which is `own` if that is given. */
export function readLlama(fields: Fields, usual: Defaults, own?: (sizes: ReturnType<typeof readSizes>) => Rope): Sizes {
  const sizes = readSizes(fields, usual);
  const settings = { size: sizes.headSize, context: sizes.context };
  const base = fields.positive('rope_theta', usual.base ?? DEFAULTS.base);
  const rope = own?.(sizes) ?? readRope(ropeFieldsOf(fields), { ...settings, base });
  return {
    ...sizes,
    context: Math.max(sizes.context, rope.context ?? 0),
    activation: fields.choice('hidden_act', 'silu', { silu: 'silu', swish: 'silu' } as const),
    attention: Array.from({ length: sizes.layers }, () => ({ rope })),
  };
}

export function readBiases(fields: Fields): Sizes['biases'] {
  const attention = fields.flag('attention_bias', false);
  return { qkv: attention, output: attention, mlp: fields.flag('mlp_bias', false) };
}

/** The config's window. Undefined if it is null, or if it is absent and has no default. */
export function readWindow(fields: Fields, usual?: number): number | undefined {
  const isNone = fields.get('sliding_window') === undefined && (fields.has('sliding_window') || usual === undefined);
  return isNone ? undefined : fields.count('sliding_window', usual, 2 ** 31);
}

/** Which layers have the window: those that `layer_types` says, or else those that `usual` does. */
export function readSliding(fields: Fields, layers: number, usual: (layer: number) => boolean): boolean[] {
  const isKnown = (type: unknown): boolean => type === 'full_attention' || type === 'sliding_attention';
  const types = fields.list('layer_types', layers, 'layers, each full_attention or sliding_attention', isKnown);
  return Array.from({ length: layers }, (_, layer) => (types ? types[layer] === 'sliding_attention' : usual(layer)));
}

export function withWindow(sizes: Sizes, window: number | undefined, sliding?: readonly boolean[]): Sizes {
  if (window === undefined || window >= sizes.context) return sizes;
  return {
    ...sizes,
    attention: sizes.attention.map((layer, i) => (sliding?.[i] === false ? layer : { ...layer, window })),
  };
}

export type AttentionWeights = Norms<'attentionNorm'> & Projections<'qkv' | 'output'>;
export type MlpWeights = Projections<'up' | 'down'>;
export type LlamaLayer = AttentionWeights & Norms<'mlpNorm'> & MlpWeights;

/** The three projections of the input become one. */
export function planAttention(planner: Planner, config: Config, index: number): AttentionWeights {
  const { hidden, heads, kvHeads, headSize, biases } = config;
  const [at, queries, keys] = [`layers.${index}.self_attn`, heads * headSize, kvHeads * headSize];
  const qkv = [
    { name: `${at}.q_proj`, rows: queries },
    { name: `${at}.k_proj`, rows: keys, firstRow: queries },
    { name: `${at}.v_proj`, rows: keys, firstRow: queries + keys },
  ];
  return {
    attentionNorm: planner.norm(`layers.${index}.input_layernorm`, config),
    qkv: planner.projection(qkv, hidden, biases.qkv),
    output: planner.projection([{ name: `${at}.o_proj`, rows: hidden }], queries, biases.output),
  };
}

/** Each row of the gate is followed by the row that it multiplies. The MLPs of several `names` are stacked. */
export function planMlp(planner: Planner, config: Config, names: readonly string[], expertWidth?: number): MlpWeights {
  const { hidden, biases } = config;
  const width = expertWidth ?? config.intermediate;
  const up = names.flatMap((name, i) =>
    ['gate', 'up'].map((part, odd) => ({
      name: `${name}.${part}_proj`,
      rows: width,
      rowStep: 2,
      firstRow: 2 * i * width + odd,
    })),
  );
  const down = names.map((name, i) => ({ name: `${name}.down_proj`, rows: hidden, firstRow: i * hidden }));
  return {
    up: planner.projection(up, hidden, biases.mlp, { stacked: expertWidth && 2 * width }),
    down: planner.projection(down, width, biases.mlp, { stacked: expertWidth && hidden }),
  };
}

export function headsOf(x: Tensor, { attentionNorm, qkv }: Placed<AttentionWeights>, config: Config): Heads {
  return { operands: splitHeads(project(x, attentionNorm, qkv, config), config) };
}

/** `x` plus `change`, plus the MLP of their sum. Eagerly, that sum is quicker to find twice than to store. */
export function withMlp(
  x: Tensor,
  change: Tensor,
  { mlpNorm, up, down }: Placed<Norms<'mlpNorm'> & MlpWeights>,
  config: Config,
): Tensor {
  const inner = linear(normalise(x, mlpNorm, config, up.weight.dtype, change), up);
  const compute = (x: Tensor, first: Tensor, second: Tensor): Tensor => x.add(first).add(second);
  return x.applyFused({ name: 'residual', compute }, change, linear(gate(inner, config), down));
}

export const llama: Architecture<LlamaLayer> = {
  classes: ['LlamaForCausalLM', 'LLaMAForCausalLM', 'LlamaModel'],
  usualStop: [2],
  prefixes: ['model.'],
  names: { embedding: 'embed_tokens', finalNorm: 'norm' },

  read(fields) {
    const sizes = { ...readLlama(fields, {}), biases: readBiases(fields) };
    const window = fields.get('sliding_window') ?? Infinity;
    // transformers would ignore it, though the model was probably trained with it.
    if (fields.flag('use_sliding_window', true) && Number(window) < sizes.context)
      throw fields.unsupported(
        'sliding_window',
        'A Llama has full attention. With a window, its model_type is "mistral".',
      );
    return sizes;
  },

  planLayer: (planner, config, index) => ({
    ...planAttention(planner, config, index),
    mlpNorm: planner.norm(`layers.${index}.post_attention_layernorm`, config),
    ...planMlp(planner, config, [`layers.${index}.mlp`]),
  }),

  beforeAttention: headsOf,

  afterAttention(x, mixed, { output, mlpNorm, up, down }, config) {
    const operands = [x, mixed, { output, mlpNorm, up, down }] as const;
    return aroundFp8('mlp', [output, up, down], config, operands, ([x, mixed, weights]) =>
      withMlp(x, linear(mixed, weights.output), weights, config),
    );
  },
};
