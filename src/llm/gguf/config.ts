// Reads a GGUF file's metadata as the config that transformers would have for the model.

import type { JsonObject } from '../files.js';
import { type Config, parseConfig } from '../models/config.js';
import { Fields, MOST_HEADS, MOST_LAYERS, MOST_TOKENS, MOST_WIDTH } from '../models/config-fields.js';
import type { Rope } from '../models/rope.js';
import type { Stored } from '../weights/checkpoint.js';

/** Each has a number for each pair of a head, which divides its frequency. */
export const ROPE_TENSORS = ['rope_freqs.weight', 'rope_factors_short.weight', 'rope_factors_long.weight'];

/** What all the architectures have in common. `own` has the keys that start with the architecture's name. */
interface Model {
  readonly own: Fields;
  readonly sizes: Readonly<Record<'layers' | 'hidden' | 'heads' | 'headSize' | 'context', number>>;
  readonly factors: readonly (readonly number[] | undefined)[];
  has(tensor: string): boolean;
}

function scalingOf(own: Fields): JsonObject | undefined {
  const factor = own.get('rope.scaling.factor') ?? own.get('rope.scale_linear');
  const type = own.choice('rope.scaling.type', factor ? 'linear' : 'none', {
    none: '',
    linear: 'linear',
    yarn: 'yarn',
  });
  const options = {
    original_max_position_embeddings: own.get('rope.scaling.original_context_length'),
    attention_factor: own.get('rope.scaling.yarn_attn_factor'),
    beta_fast: own.get('rope.scaling.yarn_beta_fast'),
    beta_slow: own.get('rope.scaling.yarn_beta_slow'),
  };
  return type ? { rope_type: type, factor, ...(type === 'yarn' && options) } : undefined;
}

function llamaLike({ own, sizes, has }: Model): JsonObject {
  return {
    intermediate_size: own.count('feed_forward_length', undefined, MOST_WIDTH),
    num_key_value_heads: own.count('attention.head_count_kv', sizes.heads, MOST_HEADS),
    head_dim: sizes.headSize,
    rms_norm_eps: own.positive('attention.layer_norm_rms_epsilon'),
    rope_theta: own.positive('rope.freq_base', 10_000),
    rope_scaling: scalingOf(own),
    ...(has('blk.0.attn_output.bias') && { attention_bias: true }),
    ...(has('blk.0.ffn_down.bias') && { mlp_bias: true }),
  };
}

/** What differs for each architecture, by its name in GGUF. */
const READERS: Readonly<Record<string, (model: Model) => JsonObject>> = {
  llama(model) {
    model.own.require({ expert_count: 0, expert_used_count: 0 });
    return { ...llamaLike(model), model_type: 'llama' };
  },
  qwen2: (model) => ({ ...llamaLike(model), model_type: 'qwen2' }),
  qwen3: (model) => ({ ...llamaLike(model), model_type: 'qwen3' }),
  qwen3moe({ own, ...rest }) {
    own.require({ expert_shared_feed_forward_length: 0 });
    const layers = Array.from({ length: rest.sizes.layers }, (_, layer) => layer);
    return {
      ...{ ...llamaLike({ own, ...rest }), model_type: 'qwen3_moe', norm_topk_prob: true },
      num_experts: own.count('expert_count', undefined, MOST_WIDTH),
      num_experts_per_tok: own.count('expert_used_count', undefined, MOST_WIDTH),
      moe_intermediate_size: own.count('expert_feed_forward_length', undefined, MOST_WIDTH),
      mlp_only_layers: layers.filter((layer) => !rest.has(`blk.${layer}.ffn_gate_inp.weight`)),
    };
  },
  smollm3(model) {
    const turns = model.own.list('attention.rope_pattern', model.sizes.layers, 'flags', () => true);
    return { ...llamaLike(model), model_type: 'smollm3', no_rope_layers: turns?.map(Number) };
  },
  gemma3(model) {
    const { own, sizes } = model;
    const window = own.get('attention.sliding_window');
    const pattern = window ? own.get('attention.sliding_window_pattern') : 1;
    const types = Array.isArray(pattern) && pattern.map((slides) => `${slides ? 'sliding' : 'full'}_attention`);
    return {
      ...{ ...llamaLike(model), model_type: 'gemma3_text', sliding_window: window || null },
      ...(types ? { layer_types: types } : { sliding_window_pattern: pattern }),
      rope_local_base_freq: own.get('rope.freq_base_swa'),
      final_logit_softcapping: own.get('final_logit_softcapping') || null,
      // GGUF does not keep this. It differs from a head's size only in the model of 27B, which llama.cpp knows by its depth.
      query_pre_attn_scalar: sizes.layers === 62 ? sizes.hidden / sizes.heads : sizes.headSize,
    };
  },
  phi3(model) {
    const { own, sizes, factors } = model;
    const [, short_factor, long_factor] = factors;
    const attention_factor = own.get('rope.scaling.attn_factor');
    return {
      ...{ ...llamaLike(model), model_type: 'phi3', sliding_window: own.get('attention.sliding_window') || null },
      // Half a term more survives rounding down.
      partial_rotary_factor: (own.count('rope.dimension_count', sizes.headSize, sizes.headSize) + 0.5) / sizes.headSize,
      original_max_position_embeddings: own.get('rope.scaling.original_context_length') ?? sizes.context,
      rope_scaling: long_factor && { rope_type: 'longrope', short_factor, long_factor, attention_factor },
    };
  },
  gpt2: ({ own }) => ({
    model_type: 'gpt2',
    n_inner: own.count('feed_forward_length', undefined, MOST_WIDTH),
    layer_norm_epsilon: own.positive('attention.layer_norm_epsilon'),
  }),
};

async function readFactors(all: Fields, stored: Stored | undefined): Promise<number[] | undefined> {
  if (stored === undefined) return undefined;
  const factors = new Float32Array(Math.min((stored.end - stored.begin) >> 2, MOST_WIDTH));
  await stored.read(0, new Uint8Array(factors.buffer));
  if (stored.dtype === 'f32' && factors.every((factor) => factor > 0)) return [...factors];
  throw all.error(`${stored.name} must hold numbers above zero, as F32.`);
}

function withFactors(all: Fields, config: Config, factors: readonly number[] | undefined): Config['attention'] {
  const { rope } = config.attention.find((layer) => layer.rope) ?? {};
  if (!factors || !rope) return config.attention;
  if (factors.length !== rope.frequencies.length)
    throw all.error(`${ROPE_TENSORS[0]} has ${factors.length} factors, for ${rope.frequencies.length} frequencies.`);
  const slowed: Rope = { ...rope, frequencies: rope.frequencies.map((frequency, pair) => frequency / factors[pair]) };
  return config.attention.map((layer) => (layer.rope === rope ? { ...layer, rope: slowed } : layer));
}

/** Keys that the tensors' shapes also give, or that inference does not depend on. */
const HARMLESS = ['vocab_size', 'rope.scaling.finetuned'];

/** `tensors` have their names in GGUF. */
export async function configOf(
  path: string,
  metadata: JsonObject,
  tensors: ReadonlyMap<string, Stored>,
): Promise<Config> {
  const all = new Fields(path, metadata);
  all.require({ 'general.type': 'model' });
  const read = all.choice('general.architecture', undefined, READERS);
  const prefix = `${metadata['general.architecture']}.`;
  const ownKeys = Object.entries(metadata).filter(([key]) => key.startsWith(prefix));
  const own = new Fields(
    path,
    Object.fromEntries(ownKeys.map(([key, value]) => [key.slice(prefix.length), value])),
    prefix,
  );
  const hidden = own.count('embedding_length', undefined, MOST_WIDTH);
  const heads = own.count('attention.head_count', undefined, MOST_HEADS);
  const headSize = own.count('attention.key_length', hidden / heads, MOST_WIDTH);
  const layers = own.count('block_count', undefined, MOST_LAYERS);
  const context = own.count('context_length', undefined, MOST_TOKENS);
  const embedding = tensors.get('token_embd.weight');
  if (embedding === undefined) throw all.error('it has no tensor token_embd.weight, so it is not a whole model.');
  const factors = await Promise.all(ROPE_TENSORS.map((name) => readFactors(all, tensors.get(name))));
  const options = read({
    own,
    sizes: { layers, hidden, heads, headSize, context },
    factors,
    has: (name) => tensors.has(name),
  });
  own.requireOfUnread({
    'rope.dimension_count': headSize,
    'attention.value_length': headSize,
    'attention.causal': true,
  });
  const json = {
    ...{ ...options, hidden_size: hidden, num_attention_heads: heads, num_hidden_layers: layers },
    ...{ max_position_embeddings: context, vocab_size: embedding.shape[0] },
    tie_word_embeddings: !tensors.has('output.weight'),
    eos_token_id: ['eos', 'eot', 'eom'].flatMap((name) => metadata[`tokenizer.ggml.${name}_token_id`] ?? []),
  };
  const config = parseConfig(path, json, undefined, path);
  return {
    ...config,
    // The converter has already added the one.
    norm: config.norm === 'rmsPlusOne' ? 'rms' : config.norm,
    attention: withFactors(all, config, factors[0]),
    ignored: own.unread((key) => HARMLESS.includes(key)),
  };
}
