// The options of a generation, and their checks.

import { randomInt } from 'node:crypto';
import { describe, messageOf } from '../../base/errors.js';
import { isObject } from '../../base/json.js';
import { checkOptions } from '../../base/options.js';
import type { Config } from '../models/config.js';
import type { Sampling } from '../sampling/sampler.js';
import type { Tokenizer } from '../tokenizer/tokenizer.js';

export interface GenerateOptions {
  /** By default 256. A row stops sooner if it fills the context. */
  maxTokens?: number;
  /** 0, the default, always takes the likeliest token. */
  temperature?: number;
  /** Draw from only this many of the likeliest tokens. */
  topK?: number;
  /** Draw from only the likeliest tokens that together have this probability. */
  topP?: number;
  /** Draw from only the tokens that are at least this many times as likely as the likeliest. */
  minP?: number;
  /** Above 1, makes the tokens of the prompt and of the output so far less likely. By default the model's. */
  repetitionPenalty?: number;
  /** Subtracted from the logit of each token that the output has so far. */
  presencePenalty?: number;
  /** Likewise, once for each time that the output has it. */
  frequencyPenalty?: number;
  /** Numbers to add to logits, by token id. -Infinity forbids a token. */
  logitBias?: Readonly<Record<number, number>>;
  /** Gives each piece its log probability, and that many of the likeliest tokens with theirs. */
  logprobs?: number;
  /** A JSON schema, which the text will follow. */
  schema?: object;
  /** Strings that end a row. The text leaves them out. */
  stop?: string | readonly string[];
  /** By default a random one. */
  seed?: number;
  /** By default the model's. */
  stopTokens?: readonly number[];
  signal?: AbortSignal;
}

/** The options, checked and with their defaults. */
export interface Settings {
  readonly maxTokens: number;
  readonly sampling: Sampling;
  readonly stopTokens: readonly number[];
  readonly stopStrings: readonly string[];
  readonly schemaJson: string | undefined;
  readonly signal: AbortSignal | undefined;
}

const MOST_BIASES = 1024;
const MOST_LOGPROBS = 20;
const MOST_STOPS = 64;
const LONGEST_STOP = 1024;
const OPTIONS = [
  ...['maxTokens', 'temperature', 'topK', 'topP', 'minP', 'repetitionPenalty', 'presencePenalty', 'frequencyPenalty'],
  ...['logitBias', 'logprobs', 'schema', 'seed', 'stop', 'stopTokens', 'signal'],
];

const isCount = (value: number): boolean => value >= 1 && (Number.isInteger(value) || value === Infinity);

function check(name: string, value: unknown, allowed: (value: number) => boolean, wanted: string): void {
  if (typeof value !== 'number' || !allowed(value))
    throw new RangeError(`${name} must be ${wanted}, not ${describe(value)}.`);
}

export function idsOf(given: unknown, what: string): number[] {
  if (!Array.isArray(given) && !(ArrayBuffer.isView(given) && 'length' in given)) {
    throw new TypeError(`${what} must be an array of token ids, not ${describe(given)}.`);
  }
  const ids = Array.from(given as ArrayLike<number | bigint>, (id) => (typeof id === 'bigint' ? Number(id) : id));
  const bad = ids.findIndex((id) => id !== (id | 0));
  if (bad >= 0) throw new RangeError(`${what} has ${describe(ids[bad])} at index ${bad}, which is not a token id.`);
  return ids;
}

function biasesOf(given: unknown, vocabulary: number): Sampling['logitBias'] {
  if (!isObject(given) || given instanceof Map)
    throw new TypeError(`logitBias is a plain object from token ids to numbers, not ${describe(given)}.`);
  const entries = Object.entries(given);
  if (entries.length > MOST_BIASES)
    throw new RangeError(`logitBias has ${entries.length} tokens, past the limit of ${MOST_BIASES}.`);
  return entries.map(([key, bias]) => {
    if (!/^(0|[1-9]\d*)$/.test(key) || Number(key) >= vocabulary)
      throw new RangeError(`logitBias has the key ${describe(key)}, which is no token id from 0 to ${vocabulary - 1}.`);
    const allowed = (value: number): boolean => value === -Infinity || Math.abs(value) <= 1e6;
    check(`logitBias[${key}]`, bias, allowed, 'at most a million either way, or -Infinity');
    return [Number(key), bias as number];
  });
}

function stopStringsOf(given: unknown): string[] {
  const stops = typeof given === 'string' ? [given] : given;
  if (!Array.isArray(stops) || !stops.every((stop) => typeof stop === 'string'))
    throw new TypeError(`stop is a string or an array of strings, not ${describe(given)}.`);
  if (stops.length > MOST_STOPS || stops.some(({ length }) => length === 0 || length > LONGEST_STOP))
    throw new RangeError(`stop takes up to ${MOST_STOPS} strings, each of 1 to ${LONGEST_STOP} characters.`);
  return stops.slice();
}

function schemaJsonOf(schema: unknown): string {
  if (!isObject(schema)) throw new TypeError(`schema is a JSON schema, which is an object, not ${describe(schema)}.`);
  try {
    return JSON.stringify(schema);
  } catch (cause) {
    throw new TypeError(`A schema must be data that JSON can hold: ${messageOf(cause)}.`, { cause });
  }
}

function samplingOf(options: GenerateOptions, config: Config): Sampling {
  const { temperature = 0, topK = Infinity, topP = 1, minP = 0, logitBias = {}, logprobs } = options;
  const { repetitionPenalty = config.repetitionPenalty, presencePenalty = 0, frequencyPenalty = 0 } = options;
  const { seed = randomInt(2 ** 48 - 1) } = options;
  const between = (least: number, most: number) => (value: number) => value >= least && value <= most;
  check('topK', topK, isCount, 'a whole number, 1 or more');
  check('temperature', temperature, between(0, 1e6), 'from 0 to a million');
  check('topP', topP, (value) => value > 0 && value <= 1, 'above 0 and at most 1');
  check('minP', minP, between(0, 1), 'from 0 to 1');
  check('repetitionPenalty', repetitionPenalty, between(1e-6, 1e6), 'from a millionth to a million');
  for (const [name, penalty] of Object.entries({ presencePenalty, frequencyPenalty }))
    check(name, penalty, between(-100, 100), 'from -100 to 100');
  check('seed', seed, (value) => Number.isSafeInteger(value) && value >= 0, 'a whole number from 0 to 2⁵³ − 1');
  if (logprobs !== undefined) {
    const allowed = (value: number): boolean => Number.isInteger(value) && value >= 0 && value <= MOST_LOGPROBS;
    check('logprobs', logprobs, allowed, `a whole number from 0 to ${MOST_LOGPROBS}`);
  }
  return {
    // A temperature this small would scale the sampling noise to nothing in f32, so it means greedy decoding.
    temperature: temperature < 1e-30 ? 0 : temperature,
    ...{ topK, topP, minP, repetitionPenalty, presencePenalty, frequencyPenalty, logprobs, seed },
    logitBias: biasesOf(logitBias, config.vocabulary),
  };
}

export function checkSettings(options: GenerateOptions, config: Config, tokenizer: () => Tokenizer): Settings {
  checkOptions(options, OPTIONS, 'Generation');
  const { maxTokens = 256, stop = [], schema, signal } = options;
  check('maxTokens', maxTokens, isCount, 'a whole number, 1 or more');
  const sampling = samplingOf(options, config);
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw new TypeError(`signal is an AbortSignal, not ${describe(signal)}.`);
  const stopTokens = idsOf(options.stopTokens ?? config.stopTokens, 'stopTokens');
  const stopStrings = stopStringsOf(stop);
  const schemaJson = schema === undefined ? undefined : schemaJsonOf(schema);
  // Both work on text, so this throws for a model with no tokenizer.
  if (schemaJson !== undefined || stopStrings.length > 0) tokenizer();
  if (schemaJson !== undefined && !stopTokens.some((token) => token >= 0 && token < config.vocabulary))
    throw new RangeError('A schema needs a stop token, with which the model ends the text. Give one in stopTokens.');
  return { maxTokens, sampling, stopTokens, stopStrings, schemaJson, signal };
}
