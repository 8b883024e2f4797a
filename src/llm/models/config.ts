// Reads a model's config.json and generation_config.json, as versions 4 and 5 of transformers write them.

import { join } from 'node:path';
import { InputError, printable } from '../../io/errors.js';
import { gemma3, gemma3Text } from '../architectures/gemma3.js';
import { gpt2 } from '../architectures/gpt2.js';
import { llama } from '../architectures/llama.js';
import { mistral } from '../architectures/mistral.js';
import { phi3 } from '../architectures/phi3.js';
import { qwen2 } from '../architectures/qwen2.js';
import { qwen3 } from '../architectures/qwen3.js';
import { qwen3Moe } from '../architectures/qwen3-moe.js';
import { smollm3 } from '../architectures/smollm3.js';
import { bert, xlmRoberta } from '../encoders/config.js';
import { type Pipeline, readPipeline } from '../encoders/pipeline.js';
import { FILES, type JsonObject, readJson } from '../files.js';
import type { Architecture, Family } from './architecture.js';
import { Fields } from './config-fields.js';
import { FIXED, HARMLESS, IDLE_SETTINGS } from './config-keys.js';
import type { Rope } from './rope.js';
import { readScheme, type Scheme } from './scheme.js';

const ARCHITECTURES = {
  ...{ llama, mistral, qwen2, qwen3, qwen3_moe: qwen3Moe },
  ...{ gemma3, gemma3_text: gemma3Text, phi3, smollm3, gpt2 },
};
const FAMILIES: Readonly<Record<ModelType, Family>> = { ...ARCHITECTURES, bert, 'xlm-roberta': xlmRoberta };

type ModelType =
  | 'llama'
  | 'mistral'
  | 'qwen2'
  | 'qwen3'
  | 'qwen3_moe'
  | 'gemma3'
  | 'gemma3_text'
  | 'phi3'
  | 'smollm3'
  | 'gpt2'
  | 'bert'
  | 'xlm-roberta';

export interface Experts {
  readonly count: number;
  /** How many each token uses. */
  readonly active: number;
  readonly width: number;
  /** Whether the shares of a token's experts add up to one. */
  readonly normalised: boolean;
  /** Whether each layer has experts. */
  readonly layers: readonly boolean[];
}

/** What users see as `model.config`. */
export interface ModelConfig {
  /** The config's `model_type`. */
  readonly architecture: ModelType;
  readonly vocabulary: number;
  readonly hidden: number;
  readonly layers: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headSize: number;
  readonly intermediate: number;
  /** The most tokens in a sequence. */
  readonly context: number;
  /** The stop tokens from the configs, and the tokenizer's end-of-turn tokens. */
  readonly stopTokens: readonly number[];
  /** What a generation uses unless it is given another. 1 is none. */
  readonly repetitionPenalty: number;
}

export interface Config extends ModelConfig {
  readonly norm: 'rms' | 'rmsPlusOne' | 'layer';
  readonly epsilon: number;
  readonly activation: 'silu' | 'gelu' | 'geluTanh';
  /** For each layer of a language model. A window counts the keys that a query sees, with its own. */
  readonly attention: readonly { readonly rope?: Rope; readonly window?: number }[];
  /** By default one over the square root of a head's size. */
  readonly attentionScale?: number;
  /** Each logit becomes logitCap × tanh(logit / logitCap). */
  readonly logitCap?: number;
  readonly experts?: Experts;
  /** How its checkpoint is quantised, if it is. */
  readonly scheme?: Scheme;
  /** That of the KV cache, if it differs from the weights'. */
  readonly cacheDType?: 'f8_e4m3';
  /** The keys of the configs that might matter, and were not used. */
  readonly ignored: readonly string[];
  /** Which projections have a bias. */
  readonly biases: { readonly qkv: boolean; readonly output: boolean; readonly mlp: boolean };
  /** Whether the embedding serves as the head. */
  readonly tied: boolean;
  /** Only for an encoder. With a `paddingToken`, positions count from just past its id, as RoBERTa's do. */
  readonly encoder?: { readonly positions: number; readonly tokenTypes: number; readonly paddingToken?: number };
  /** Only for an encoder: what comes before and after its network. */
  readonly pipeline?: Pipeline;
}

/** What an architecture reads from a config. */
export type Sizes = Omit<Config, 'architecture' | 'stopTokens' | 'repetitionPenalty' | 'ignored'>;

/** The config must not be an encoder's. */
export function architectureOf({ architecture }: Config): Architecture {
  return ARCHITECTURES[architecture as keyof typeof ARCHITECTURES] as Architecture;
}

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
function refuseRemoteCode(fields: Fields, isExpected = false): void {
  if (isExpected) return void fields.get('auto_map');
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
export function parseConfig(
  folder: string,
  config: JsonObject,
  generation?: JsonObject,
  path = join(folder, FILES.config),
): Config {
  const fields = new Fields(path, config);
  const settings = new Fields(join(folder, FILES.generation), generation ?? {});
  const { read, classes, usualStop, hasOwnCode } = fields.choice('model_type', undefined, FAMILIES);
  const architecture = fields.get('model_type') as ModelType;
  const named = fields.get('architectures') ?? [];
  if (!Array.isArray(named) || !named.every((name) => classes.includes(name))) {
    throw fields.unsupported('architectures', `Use a ${classes[0]}.`);
  }
  refuseRemoteCode(fields, hasOwnCode);
  const network = read(fields);
  const scheme = network.encoder ? undefined : readScheme(fields);
  fields.requireOfUnread(FIXED);
  const ownStop = readStopTokens(fields) ?? (fields.has('eos_token_id') ? [] : usualStop);
  // A model with a small vocabulary may keep its class's default stop token, which it can never generate.
  const stopTokens = [...new Set(readStopTokens(settings) ?? ownStop)].filter(
    (token) => token >= 0 && token < network.vocabulary,
  );
  const ownPenalty = fields.positive('repetition_penalty', 1);
  const repetitionPenalty = generation ? settings.positive('repetition_penalty', 1) : ownPenalty;
  const ignored = [...new Set([...fields.unread(isHarmless), ...settings.unread(isHarmless)])];
  return { architecture, ...network, ...(scheme && { scheme }), stopTokens, repetitionPenalty, ignored };
}

/** For an encoder, `fetch` is called with the names of further files before they are read. */
export async function readConfig(folder: string, fetch?: (names: string[]) => Promise<void>): Promise<Config> {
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
