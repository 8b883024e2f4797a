// The parameters that chats and completions share, as options for the model.

import type { GenerateOptions, Model, Tokenizer } from '../../../llm/index.js';
import { badParameter } from '../errors.js';
import type { Call } from './call.js';
import { type Fields, isString, tokenIds } from './fields.js';

const MOST_CHOICES = 128;
const MOST_STOPS = 64;
const MOST_BIASES = 1024;
export const MOST_LOGPROBS = 20;

export interface Settings {
  readonly options: GenerateOptions & { readonly maxTokens: number; readonly stopTokens: readonly number[] };
  /** The choices for each prompt. */
  readonly n: number;
  readonly stream: boolean;
  readonly includeUsage: boolean;
  /** Whether choices list their tokens' ids. */
  readonly withIds: boolean;
}

/** Undefined for a model that has none, and so takes and gives token ids only. */
export function tokenizerOf(model: Model): Tokenizer | undefined {
  try {
    return model.tokenizer;
  } catch {
    return undefined;
  }
}

function readStops(body: Fields): string[] | undefined {
  const fits = (value: unknown): boolean =>
    isString(value) || (Array.isArray(value) && value.length <= MOST_STOPS && value.every(isString));
  const given = body.get<string | string[]>('stop', `a string, or an array of up to ${MOST_STOPS} strings`, fits);
  const stops = [given ?? []].flat().filter((text) => text !== '');
  return stops.length > 0 ? stops : undefined;
}

function readBias(body: Fields, vocabulary: number): Record<number, number> | undefined {
  const bias = body.object('logit_bias');
  const keys = Object.keys(bias?.json ?? {});
  if (bias === undefined || keys.length === 0) return undefined;
  if (keys.length > MOST_BIASES)
    throw badParameter('logit_bias', `has ${keys.length} tokens, past the limit of ${MOST_BIASES}`);
  const ids = tokenIds(
    keys.map((key) => (/^\d+$/.test(key) ? Number(key) : key)),
    'logit_bias',
    vocabulary,
  );
  return Object.fromEntries(keys.map((key, at) => [ids[at], bias.number(key, -100, 100) ?? 0]));
}

/** The JSON schema that `response_format` asks for, if any. */
export function readFormat(body: Fields): object | undefined {
  body.checkSizes('response_format');
  const format = body.object('response_format');
  if (format === undefined) return undefined;
  const type = format.oneOf('type', ['text', 'json_object', 'json_schema']) ?? format.missing('type');
  const described =
    type === 'json_schema' ? (format.object('json_schema') ?? format.missing('json_schema')) : undefined;
  const schema = described?.object('schema')?.json ?? { type: 'object' };
  described?.ignore('name', 'description', 'strict');
  for (const fields of [format, described]) fields?.refuseOthers();
  return type === 'text' ? undefined : schema;
}

/** `own` has the options that each endpoint reads in its own way. This reads the rest of the body. */
export function readSettings(
  { model, body, signal }: Call,
  own: Pick<GenerateOptions, 'logprobs' | 'schema'> & { maxTokens: number },
): Settings {
  const { vocabulary, stopTokens } = model.config;
  const [topP, topK] = [body.number('top_p', 0, 1), body.integer('top_k', -1)];
  const seed = body.get<number>('seed', 'a whole number', Number.isInteger);
  const ignoreEos = body.boolean('ignore_eos');
  if (ignoreEos && own.schema) throw badParameter('ignore_eos', 'cannot be used with a schema or a required tool call');
  const options = {
    ...own,
    temperature: body.number('temperature', 0, 2) ?? 1,
    // A top_p of 0 leaves the likeliest token, and a top_k of 0 or -1 means all of them.
    topP: topP || undefined,
    topK: topP === 0 ? 1 : topK !== undefined && topK > 0 ? topK : undefined,
    minP: body.number('min_p', 0, 1),
    presencePenalty: body.number('presence_penalty', -2, 2),
    frequencyPenalty: body.number('frequency_penalty', -2, 2),
    repetitionPenalty: body.number('repetition_penalty', 1e-6, 1e6),
    logitBias: readBias(body, vocabulary),
    // OpenAI's seeds are signed, and have 64 bits.
    seed: seed === undefined ? undefined : Number(BigInt.asUintN(53, BigInt(seed))),
    stop: readStops(body),
    stopTokens: [
      ...(ignoreEos ? [] : stopTokens),
      ...tokenIds(body.list('stop_token_ids', 0, MOST_STOPS) ?? [], 'stop_token_ids', vocabulary),
    ],
    signal,
  };
  const settings = {
    options,
    n: body.integer('n', 1, MOST_CHOICES) ?? 1,
    stream: body.boolean('stream') ?? false,
    includeUsage: body.object('stream_options')?.boolean('include_usage') ?? false,
    withIds: body.boolean('return_token_ids') ?? tokenizerOf(model) === undefined,
  };
  body.ignore('user');
  body.refuseOthers();
  return settings;
}
