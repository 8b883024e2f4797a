// Reads a model's config.json and generation_config.json, as versions 4 and 5 of transformers write them.

import { join } from 'node:path';
import { InputError, printable } from '../../io/errors.js';
import type { rotaryFrequencies } from '../../nn/index.js';
import { type Pipeline, readPipeline } from '../encoders/pipeline.js';
import { FILES, type JsonObject, readJson } from '../files.js';
import { Fields } from './config-fields.js';
import { FIXED, HARMLESS, IDLE_SETTINGS } from './config-keys.js';

export type Architecture = 'llama' | 'qwen2' | 'gpt2' | 'bert' | 'xlm-roberta';

export type Rotary = NonNullable<Parameters<typeof rotaryFrequencies>[1]>;

export interface ModelConfig {
  readonly architecture: Architecture;
  readonly vocabulary: number;
  readonly hidden: number;
  readonly layers: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headSize: number;
  readonly intermediate: number;
  /** The most tokens in a sequence. */
  readonly context: number;
  /** @internal */
  readonly norm: 'rms' | 'layer';
  /** @internal */
  readonly epsilon: number;
  /** @internal */
  readonly activation: 'swiglu' | 'gelu' | 'geluTanh';
  /** @internal Undefined where positions are learned. */
  readonly rotary: Rotary | undefined;
  /** The stop tokens from the configs, and the tokenizer's end-of-turn tokens. */
  readonly stopTokens: readonly number[];
  /** What a generation uses unless it is given another. 1 is none. */
  readonly repetitionPenalty: number;
  /** @internal The keys of the configs that might matter, and were not used. */
  readonly ignored: readonly string[];
  /** @internal Which projections have a bias. */
  readonly biases: { readonly qkv: boolean; readonly output: boolean; readonly mlp: boolean };
  /** @internal Whether the embedding serves as the head. */
  readonly tied: boolean;
  /** @internal Only for an encoder. With a `paddingToken`, positions count from just past its id, as RoBERTa's do. */
  readonly encoder?: { readonly positions: number; readonly tokenTypes: number; readonly paddingToken?: number };
  /** @internal Only for an encoder: what comes before and after its network. */
  readonly pipeline?: Pipeline;
}

type Network = Omit<ModelConfig, 'architecture' | 'stopTokens' | 'repetitionPenalty' | 'ignored'>;

const MOST_LAYERS = 1024;
const MOST_HEADS = 4096;
const MOST_WIDTH = 1 << 20;
const MOST_TOKENS = 1 << 24;

function readScaling(rope: Fields, context: number): Rotary['scaling'] {
  const lowFrequencyFactor = rope.positive('low_freq_factor');
  const highFrequencyFactor = rope.positive('high_freq_factor');
  if (highFrequencyFactor <= lowFrequencyFactor) throw rope.bad('high_freq_factor', 'above low_freq_factor');
  const originalContext = rope.count('original_max_position_embeddings', context, MOST_TOKENS);
  return { factor: rope.positive('factor'), lowFrequencyFactor, highFrequencyFactor, originalContext };
}

function readRotary(fields: Fields, context: number): Rotary {
  fields.require({ partial_rotary_factor: 1, rope_interleaved: false });
  const outerBase = fields.positive('rope_theta', 10_000);
  const rope = fields.nested('rope_scaling') ?? fields.nested('rope_parameters');
  if (rope === undefined) return { base: outerBase };
  const typeKey = rope.get('type') === undefined || rope.has('rope_type') ? 'rope_type' : 'type';
  const scaled = rope.choice(typeKey, 'default', { default: false, llama3: true });
  rope.require({ partial_rotary_factor: 1 });
  const base = rope.positive('rope_theta', outerBase);
  return scaled ? { base, scaling: readScaling(rope, context) } : { base };
}

function headSizeOf(fields: Fields, hidden: number, heads: number): number {
  if (hidden % heads === 0) return hidden / heads;
  throw fields.error(`the hidden size, ${hidden}, is not a multiple of the ${heads} attention heads.`);
}

type LlamaDefaults = Pick<Network, 'vocabulary' | 'intermediate' | 'context'> & { readonly kvHeads?: number };

function readLlamaFamily(fields: Fields, usual: LlamaDefaults, biases: Network['biases']): Network {
  const hidden = fields.count('hidden_size', 4096, MOST_WIDTH);
  const heads = fields.count('num_attention_heads', 32, MOST_HEADS);
  const usualKvHeads = fields.has('num_key_value_heads') ? heads : (usual.kvHeads ?? heads);
  const kvHeads = fields.count('num_key_value_heads', usualKvHeads, MOST_HEADS);
  if (heads % kvHeads !== 0) throw fields.bad('num_key_value_heads', `a divisor of the ${heads} attention heads`);
  const headSize =
    fields.get('head_dim') === undefined
      ? headSizeOf(fields, hidden, heads)
      : fields.count('head_dim', undefined, MOST_WIDTH);
  if (headSize % 2 !== 0) throw fields.error(`the head size is ${headSize}, but rotary embeddings need an even one.`);
  const context = fields.count('max_position_embeddings', usual.context, MOST_TOKENS);
  return {
    vocabulary: fields.count('vocab_size', usual.vocabulary, MOST_TOKENS),
    hidden,
    layers: fields.count('num_hidden_layers', 32, MOST_LAYERS),
    heads,
    kvHeads,
    headSize,
    intermediate: fields.count('intermediate_size', usual.intermediate, MOST_WIDTH),
    context,
    norm: 'rms',
    epsilon: fields.positive('rms_norm_eps', 1e-6),
    activation: fields.choice('hidden_act', 'silu', { silu: 'swiglu', swish: 'swiglu' } as const),
    rotary: readRotary(fields, context),
    biases,
    tied: fields.flag('tie_word_embeddings', false),
  };
}

function readLlama(fields: Fields): Network {
  const attention = fields.flag('attention_bias', false);
  const biases = { qkv: attention, output: attention, mlp: fields.flag('mlp_bias', false) };
  const network = readLlamaFamily(fields, { vocabulary: 32_000, intermediate: 11_008, context: 2048 }, biases);
  const window = fields.get('sliding_window') ?? Infinity;
  if (fields.flag('use_sliding_window', true) && Number(window) < network.context) {
    throw fields.unsupported('sliding_window', 'Use a model with full attention in every layer.');
  }
  return network;
}

/** Qwen's configs describe a sliding window even where no layer has one. */
function refuseSlidingWindow(fields: Fields, layers: number): void {
  const enabled = fields.flag('use_sliding_window', false);
  const sized = fields.get('sliding_window') !== undefined || !fields.has('sliding_window');
  const firstSliding = fields.get('max_window_layers') ?? 28;
  if (typeof firstSliding !== 'number') throw fields.bad('max_window_layers', 'a number');
  const types = fields.get('layer_types');
  const advice = 'Use a model with full attention in every layer.';
  if (types === undefined) {
    if (enabled && sized && firstSliding < layers) throw fields.unsupported('use_sliding_window', advice);
  } else if (!Array.isArray(types) || types.length !== layers) {
    throw fields.bad('layer_types', `a list for the ${layers} layers`);
  } else if (types.some((type) => type !== 'full_attention')) {
    throw fields.error(`layer_types has a sliding window or another kind of layer, which is not supported. ${advice}`);
  }
}

function readQwen2(fields: Fields): Network {
  fields.require({ use_mrope: false });
  const usual = { vocabulary: 151_936, intermediate: 22_016, context: 32_768, kvHeads: 32 };
  const network = readLlamaFamily(fields, usual, { qkv: true, output: false, mlp: false });
  refuseSlidingWindow(fields, network.layers);
  return network;
}

const GELUS = { gelu_new: 'geluTanh', gelu_pytorch_tanh: 'geluTanh', gelu_fast: 'geluTanh', gelu: 'gelu' } as const;

function readGpt2(fields: Fields): Network {
  fields.require({ scale_attn_weights: true, scale_attn_by_inverse_layer_idx: false });
  const aliased = (key: string, alias: string, usual: number, most: number): number =>
    fields.count(alias, fields.count(key, usual, most), most);
  const hidden = aliased('n_embd', 'hidden_size', 768, MOST_WIDTH);
  const heads = aliased('n_head', 'num_attention_heads', 12, MOST_HEADS);
  return {
    vocabulary: fields.count('vocab_size', 50_257, MOST_TOKENS),
    hidden,
    layers: aliased('n_layer', 'num_hidden_layers', 12, MOST_LAYERS),
    heads,
    kvHeads: heads,
    headSize: headSizeOf(fields, hidden, heads),
    intermediate: fields.count('n_inner', 4 * hidden, MOST_WIDTH),
    context: aliased('n_positions', 'max_position_embeddings', 1024, MOST_TOKENS),
    norm: 'layer',
    epsilon: fields.positive('layer_norm_epsilon', 1e-5),
    activation: fields.choice('activation_function', 'gelu_new', GELUS),
    rotary: undefined,
    biases: { qkv: true, output: true, mlp: true },
    tied: fields.flag('tie_word_embeddings', true),
  };
}

function readBert(fields: Fields, paddingToken?: number): Network {
  fields.require({ position_embedding_type: 'absolute', is_decoder: false });
  const hidden = fields.count('hidden_size', 768, MOST_WIDTH);
  const heads = fields.count('num_attention_heads', 12, MOST_HEADS);
  const positions = fields.count('max_position_embeddings', 512, MOST_TOKENS);
  const context = positions - (paddingToken ?? -1) - 1;
  if (context < 1) throw fields.bad('max_position_embeddings', 'above pad_token_id + 1');
  return {
    vocabulary: fields.count('vocab_size', 30_522, MOST_TOKENS),
    hidden,
    layers: fields.count('num_hidden_layers', 12, MOST_LAYERS),
    heads,
    kvHeads: heads,
    headSize: headSizeOf(fields, hidden, heads),
    intermediate: fields.count('intermediate_size', 3072, MOST_WIDTH),
    context,
    norm: 'layer',
    epsilon: fields.positive('layer_norm_eps', 1e-12),
    activation: fields.choice('hidden_act', 'gelu', GELUS),
    rotary: undefined,
    biases: { qkv: true, output: true, mlp: true },
    tied: fields.flag('tie_word_embeddings', true),
    encoder: { positions, tokenTypes: fields.count('type_vocab_size', 2, MOST_TOKENS), paddingToken },
  };
}

function readXlmRoberta(fields: Fields): Network {
  const padding = fields.get('pad_token_id') ?? 1;
  if (typeof padding === 'number' && Number.isInteger(padding) && padding >= 0) return readBert(fields, padding);
  throw fields.bad('pad_token_id', 'a token id');
}

const encoderClasses = (stem: string): string[] =>
  ['Model', 'ForSequenceClassification', 'ForMaskedLM', 'ForPreTraining'].map((head) => stem + head);

interface Family {
  readonly architecture: Architecture;
  readonly read: (fields: Fields) => Network;
  /** The classes of transformers whose weights make this model. */
  readonly classes: readonly string[];
  readonly usualStop: readonly number[];
}

const FAMILIES: Readonly<Record<Architecture, Family>> = {
  llama: {
    architecture: 'llama',
    read: readLlama,
    classes: ['LlamaForCausalLM', 'LLaMAForCausalLM', 'LlamaModel'],
    usualStop: [2],
  },
  qwen2: { architecture: 'qwen2', read: readQwen2, classes: ['Qwen2ForCausalLM', 'Qwen2Model'], usualStop: [] },
  gpt2: { architecture: 'gpt2', read: readGpt2, classes: ['GPT2LMHeadModel', 'GPT2Model'], usualStop: [50_256] },
  bert: { architecture: 'bert', read: readBert, classes: encoderClasses('Bert'), usualStop: [] },
  'xlm-roberta': {
    architecture: 'xlm-roberta',
    read: readXlmRoberta,
    classes: encoderClasses('XLMRoberta'),
    usualStop: [],
  },
};

function readStopTokens(fields: Fields): readonly number[] | undefined {
  const value = fields.get('eos_token_id');
  if (value === undefined) return undefined;
  const tokens = Array.isArray(value) ? value : [value];
  if (!tokens.every(Number.isInteger)) throw fields.bad('eos_token_id', 'a token id or a list of them');
  return tokens;
}

/**
 * Custom code for the model is refused. Custom code for only the tokenizer or the config does not change the network.
 */
function refuseRemoteCode(fields: Fields): void {
  if (
    Object.keys(fields.get('auto_map') ?? {}).some((name) =>
      /^AutoModel(ForCausalLM|ForSequenceClassification)?$/.test(name),
    )
  ) {
    throw fields.unsupported('auto_map', "The model's own Python code cannot be run. Use a model without it.");
  }
}

const isHarmless = (key: string, value: unknown): boolean =>
  HARMLESS.has(key) || key.startsWith('_') || IDLE_SETTINGS[key] === value;

/** Takes the parsed files of `folder`. Older models have no generation config, and keep its settings in the other. */
export function parseConfig(folder: string, config: JsonObject, generation?: JsonObject): ModelConfig {
  const fields = new Fields(join(folder, FILES.config), config);
  const settings = new Fields(join(folder, FILES.generation), generation ?? {});
  const { architecture, read, classes, usualStop } = fields.choice('model_type', undefined, FAMILIES);
  const named = fields.get('architectures') ?? [];
  if (!Array.isArray(named) || !named.every((name) => classes.includes(name))) {
    throw fields.unsupported('architectures', `Use a ${classes[0]}.`);
  }
  fields.require(FIXED);
  refuseRemoteCode(fields);
  const network = read(fields);
  const ownStop = readStopTokens(fields) ?? (fields.has('eos_token_id') ? [] : usualStop);
  // A model with a small vocabulary may keep its class's default stop token, which it can never generate.
  const stopTokens = [...new Set(readStopTokens(settings) ?? ownStop)].filter(
    (token) => token >= 0 && token < network.vocabulary,
  );
  const ownPenalty = fields.positive('repetition_penalty', 1);
  const repetitionPenalty = generation ? settings.positive('repetition_penalty', 1) : ownPenalty;
  const ignored = [...new Set([...fields.unread(isHarmless), ...settings.unread(isHarmless)])];
  return { architecture, ...network, stopTokens, repetitionPenalty, ignored };
}

/** For an encoder, `fetch` is called with the names of further files before they are read. */
export async function readConfig(folder: string, fetch?: (names: string[]) => Promise<void>): Promise<ModelConfig> {
  const config = await readJson(join(folder, FILES.config));
  if (config === undefined) {
    throw new InputError(
      `${printable(folder)} has no ${FILES.config}. Name a folder that transformers has saved a model in.`,
    );
  }
  const parsed = parseConfig(folder, config, await readJson(join(folder, FILES.generation)));
  if (!parsed.encoder) return parsed;
  const pipeline = await readPipeline(folder, new Fields(join(folder, FILES.config), config), parsed, fetch);
  return { ...parsed, context: pipeline.maxTokens, stopTokens: [], pipeline };
}
