// Reads the files in which sentence-transformers says how a model's texts are prepared, and its outputs pooled or scored.

import { join } from 'node:path';
import { isObject } from '../../base/json.js';
import { InputError, printable, quote } from '../../io/errors.js';
import { FILES, readJson, readJsonValue } from '../files.js';
import type { Config } from '../models/config.js';
import { Fields, MOST_WIDTH } from '../models/config-fields.js';

/** Each mode with its older flag, in the order in which those flags' results are joined. */
const POOLING_FLAGS = {
  cls: 'cls_token',
  max: 'max_tokens',
  mean: 'mean_tokens',
  mean_sqrt_len_tokens: 'mean_sqrt_len_tokens',
  weightedmean: 'weightedmean_tokens',
  lasttoken: 'lasttoken',
} as const;
export type Pooling = keyof typeof POOLING_FLAGS;

const ACTIVATIONS = { Identity: 'identity', Tanh: 'tanh', Sigmoid: 'sigmoid', ReLU: 'relu', GELU: 'gelu' } as const;
export type Activation = (typeof ACTIVATIONS)[keyof typeof ACTIVATIONS];

export interface Dense {
  readonly kind: 'dense';
  readonly folder: string;
  readonly inputs: number;
  readonly outputs: number;
  readonly biased: boolean;
  readonly activation: Activation;
}

/** What follows the network. A reranker pools its first token, and its steps follow its classifier. */
interface Head {
  readonly task: 'embed' | 'rerank';
  readonly pooling: readonly Pooling[];
  readonly poolsPrompt: boolean;
  readonly steps: readonly (Dense | { kind: 'normalize' } | { kind: 'activation'; activation: Activation })[];
  /** The length of a result, which may be only the start of what the steps give. */
  readonly dimensions: number;
}

export interface Pipeline extends Head {
  /** Longer texts are cut to this, special tokens included. */
  readonly maxTokens: number;
  readonly lowerCase: boolean;
  /** What goes before each text, or before a query. */
  readonly prompt: string;
  /** Whether the two texts of a pair get the token types of the tokenizer's template. Otherwise all are 0. */
  readonly usesTokenTypes: boolean;
}

interface Module {
  /** The last part of its class's name, which has moved between packages. */
  readonly kind: string;
  readonly path: string;
}

const MOST_MODULES = 16;

async function readFields(folder: string, ...names: string[]): Promise<Fields> {
  const path = join(folder, ...names);
  return new Fields(path, (await readJson(path)) ?? {});
}

/** The modules after the network. */
async function readModules(folder: string): Promise<Module[]> {
  const path = join(folder, FILES.modules);
  const listed = await readJsonValue(path);
  if (listed === undefined) return [];
  const invalid = (reason: string): InputError => new InputError(`${printable(path)} ${reason}.`);
  if (!Array.isArray(listed) || listed.length > MOST_MODULES || !listed.every(isObject)) {
    throw invalid(`is not a list of up to ${MOST_MODULES} modules`);
  }
  const modules = listed.map(({ type, path: place }, at): Module => {
    const kind = /^sentence_transformers\.(?:.*\.)?(\w+)$/.exec(String(type))?.[1] ?? '';
    if (!(at === 0 ? ['Transformer'] : at === 1 ? ['Pooling'] : ['Dense', 'Normalize']).includes(kind)) {
      const supported = 'a Transformer, then Pooling, then any Dense and Normalize';
      throw invalid(
        `has ${quote(String(type))} as module ${at}, which is not supported. Use a model with ${supported}`,
      );
    }
    if (typeof place === 'string' && (at === 0 ? /^\.?$/ : /^\w[\w.-]*$/).test(place)) return { kind, path: place };
    throw invalid(
      `puts module ${at} in ${quote(String(place))}, which is not ${at === 0 ? 'the' : 'a folder in the'} model's folder`,
    );
  });
  return modules.slice(1);
}

/** Takes the path of a class in PyTorch. */
function readActivation(fields: Fields | undefined, key: string): Activation | undefined {
  const path = fields?.get(key);
  if (!fields || path === undefined) return undefined;
  const name = /^torch\.nn\.(?:.*\.)?([A-Z]\w*)$/.exec(String(path))?.[1] ?? '';
  if (name in ACTIVATIONS) return ACTIVATIONS[name as keyof typeof ACTIVATIONS];
  throw fields.unsupported(key, `Use a model with one of ${Object.keys(ACTIVATIONS).join(', ')}.`);
}

function readPooling(fields: Fields): Pooling[] {
  const modes = Object.keys(POOLING_FLAGS) as Pooling[];
  const flagged = modes.filter((mode) => fields.flag(`pooling_mode_${POOLING_FLAGS[mode]}`, false));
  const named = [fields.get('pooling_mode') ?? (flagged.length > 0 ? flagged : 'mean')].flat() as Pooling[];
  if (named.length > 0 && named.length <= modes.length && named.every((mode) => modes.includes(mode))) return named;
  throw fields.unsupported('pooling_mode', `Use a model with one of ${modes.join(', ')}.`);
}

/** With no modules, sentence-transformers takes the mean. */
async function readEmbedder(
  folder: string,
  modules: readonly Module[],
  hidden: number,
  settings: Fields,
): Promise<Head> {
  let [pooling, poolsPrompt, width]: [Pooling[], boolean, number] = [['mean'], true, hidden];
  const steps: Head['steps'][number][] = [];
  for (const { kind, path } of modules) {
    const file = join(folder, path, FILES.config);
    const written = await readJson(file);
    if (!written && kind !== 'Normalize') {
      throw new InputError(
        `${printable(file)} is missing, though ${FILES.modules} names it. Copy or download it again.`,
      );
    }
    const fields = new Fields(file, written ?? {});
    fields.require({
      module_input_name: 'sentence_embedding',
      module_output_name: 'sentence_embedding',
      use_residual: false,
    });
    if (kind === 'Pooling') {
      [pooling, poolsPrompt] = [readPooling(fields), fields.flag('include_prompt', true)];
      width = hidden * pooling.length;
    } else if (kind === 'Dense') {
      if (fields.get('in_features') !== width)
        throw fields.bad('in_features', `${width}, which the module before gives`);
      const outputs = fields.count('out_features', undefined, MOST_WIDTH);
      const activation = readActivation(fields, 'activation_function') ?? 'tanh';
      steps.push({
        kind: 'dense',
        folder: path,
        inputs: width,
        outputs,
        biased: fields.flag('bias', true),
        activation,
      });
      width = outputs;
    } else steps.push({ kind: 'normalize' });
  }
  const dimensions = Math.min(width, settings.count('truncate_dim', width, MOST_WIDTH));
  return { task: 'embed', pooling, poolsPrompt, steps, dimensions };
}

function readReranker(config: Fields, settings: Fields): Head {
  const labels = config.has('id2label')
    ? Object.keys(config.get('id2label') ?? {}).length
    : (config.get('num_labels') ?? 2);
  if (labels !== 1) {
    throw config.error(
      `a classifier with ${Number(labels)} labels is not supported. Use a reranker, which gives one score.`,
    );
  }
  const activation =
    readActivation(settings, 'activation_fn') ??
    readActivation(config.nested('sentence_transformers'), 'activation_fn') ??
    readActivation(config, 'sbert_ce_default_activation_function') ??
    'sigmoid';
  return {
    task: 'rerank',
    pooling: ['cls'],
    poolsPrompt: true,
    steps: [{ kind: 'activation', activation }],
    dimensions: 1,
  };
}

function readPrompt(settings: Fields): string {
  const name = settings.get('default_prompt_name');
  const prompt = name === undefined ? '' : settings.nested('prompts')?.get(String(name));
  if (typeof prompt === 'string') return prompt;
  throw settings.bad('default_prompt_name', 'the name of one of the prompts');
}

/** Refuses the Transformer module's options that would change what the network is given, or what is taken from it. */
function checkTransformer(module: Fields, task: Head['task']): void {
  const isEmbedder = task === 'embed';
  module.require({
    transformer_task: isEmbedder ? 'feature-extraction' : 'sequence-classification',
    module_output_name: isEmbedder ? 'token_embeddings' : 'scores',
    modality_config: { text: { method: 'forward', method_output_name: isEmbedder ? 'last_hidden_state' : 'logits' } },
    processing_kwargs: {},
    tokenizer_args: {},
    processor_kwargs: {},
    config_args: {},
    config_kwargs: {},
    tokenizer_name_or_path: null,
    query_expansion: null,
  });
}

/** Of transformers' classes, only BERT's tokenizer gives token types unless it is told to. */
function usesTokenTypes(tokenizer: Fields, { architecture }: Config): boolean {
  const inputs = tokenizer.get('model_input_names');
  if (Array.isArray(inputs)) return inputs.includes('token_type_ids');
  return /^bert/i.test(String(tokenizer.get('tokenizer_class') ?? architecture));
}

/** `config` is the model's config.json, and `network` what was read from it. `fetch` is called with files before they are read. */
export async function readPipeline(
  folder: string,
  config: Fields,
  network: Config,
  fetch?: (names: string[]) => Promise<void>,
): Promise<Pipeline> {
  const names = [FILES.transformerModule, FILES.sentenceConfig, FILES.tokenizerConfig];
  await fetch?.([FILES.modules, ...names]);
  const modules = await readModules(folder);
  await fetch?.(modules.map(({ path }) => `${path}/${FILES.config}`));
  const [transformer, settings, tokenizer] = await Promise.all(names.map((name) => readFields(folder, name)));
  const isReranker = modules.length === 0 && /ForSequenceClassification/.test(String(config.get('architectures')));
  const head = isReranker
    ? readReranker(config, settings)
    : await readEmbedder(folder, modules, network.hidden, settings);
  settings.require({ model_type: isReranker ? 'CrossEncoder' : 'SentenceTransformer' });
  tokenizer.require({ truncation_side: 'right' });
  checkTransformer(transformer, head.task);
  // A tokenizer with no limit has 1e30.
  const limit = transformer.count(
    'max_seq_length',
    tokenizer.count('model_max_length', network.context, Infinity),
    Infinity,
  );
  return {
    ...head,
    maxTokens: Math.min(limit, network.context),
    lowerCase: transformer.flag('do_lower_case', false),
    prompt: readPrompt(settings),
    usesTokenTypes: usesTokenTypes(tokenizer, network),
  };
}
