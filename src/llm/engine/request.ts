// Checks prompts and options, before any work.

import { randomInt } from 'node:crypto';
import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import type { ModelConfig } from '../models/config.js';
import { type ChatOptions, chatJson, type Message } from '../tokenizer/prompt.js';
import type { Tokenizer } from '../tokenizer/tokenizer.js';
import type { Sampling } from './sampler.js';

/** Text, token ids, or a conversation for the model's chat template. */
export type Prompt = string | ArrayLike<number> | ({ readonly messages: readonly Message[] } & ChatOptions);

export interface GenerateOptions {
  /** By default 256. A row stops sooner if it fills the context. */
  maxTokens?: number;
  /** 0, the default, always takes the likeliest token. */
  temperature?: number;
  /** Draw from only this many of the likeliest tokens. */
  topK?: number;
  /** Draw from only the likeliest tokens that together have this probability. */
  topP?: number;
  /** Above 1, makes the tokens of the prompt and of the output so far less likely. By default the model's. */
  repetitionPenalty?: number;
  /** By default a random one. */
  seed?: number;
  /** By default the model's. */
  stopTokens?: readonly number[];
  signal?: AbortSignal;
}

export interface Request {
  readonly prompts: readonly (readonly number[])[];
  /** The most tokens for each prompt. */
  readonly budgets: readonly number[];
  readonly sampling: Sampling;
  readonly signal: AbortSignal | undefined;
}

export const MOST_ROWS = 4096;
const OPTIONS = ['maxTokens', 'temperature', 'topK', 'topP', 'repetitionPenalty', 'seed', 'stopTokens', 'signal'];

function check(name: string, value: unknown, allowed: (value: number) => boolean, wanted: string): void {
  if (typeof value !== 'number' || !allowed(value))
    throw new RangeError(`${name} must be ${wanted}, not ${describe(value)}.`);
}

/** The device checks that each id is in the vocabulary, as it must anyway for ids that never reach the host. */
function idsOf(given: unknown, what: string): number[] {
  if (!Array.isArray(given) && !(ArrayBuffer.isView(given) && 'length' in given)) {
    throw new TypeError(`${what} must be an array of token ids, not ${describe(given)}.`);
  }
  const ids = Array.from(given as ArrayLike<number | bigint>, (id) => (typeof id === 'bigint' ? Number(id) : id));
  const bad = ids.findIndex((id) => id !== (id | 0));
  if (bad >= 0) throw new RangeError(`${what} has ${describe(ids[bad])} at index ${bad}, which is not a token id.`);
  return ids;
}

function tooLong(what: string, count: string, context: number): RangeError {
  return new RangeError(
    `${what} has ${count} tokens, and the model's context of ${context} must hold it and at least one more.`,
  );
}

/** `tokens` is undefined if the tokenizer stopped early because the text was already too long. */
function checkLength<Tokens extends ArrayLike<number>>(
  tokens: Tokens | undefined,
  what: string,
  context: number,
): Tokens {
  if (tokens === undefined) throw tooLong(what, `more than ${context}`, context);
  if (tokens.length === 0) throw new RangeError(`${what} has no tokens. The model needs at least one to go on from.`);
  if (tokens.length >= context) throw tooLong(what, String(tokens.length), context);
  return tokens;
}

/** A prompt's tokens, or a function that gets them from the tokenizer's thread. */
type Source = number[] | ((signal: AbortSignal | undefined) => Promise<number[]>);

function sourceOf(prompt: Prompt, what: string, context: number, tokenizer: () => Tokenizer): Source {
  if (typeof prompt === 'string') {
    const encoder = tokenizer();
    return async (signal) => checkLength(await encoder.tokensOfText(prompt, { signal, most: context }), what, context);
  }
  if (typeof prompt === 'object' && prompt !== null && 'messages' in prompt) {
    const { messages, ...options } = prompt;
    const [encoder, json] = [tokenizer(), chatJson(messages, options)];
    return async (signal) => checkLength(await encoder.tokensOfChat(json, { signal, most: context }), what, context);
  }
  if (typeof prompt === 'object' && prompt !== null && 'length' in prompt)
    return idsOf(checkLength(prompt, what, context), what);
  throw new TypeError(`${what} must be a string, an array of token ids or { messages }, not ${describe(prompt)}.`);
}

/**
 * Throws at once for every mistake that can be found without encoding the prompts. The function that it returns encodes
 * them and checks their lengths.
 */
export function checkRequest(
  given: readonly Prompt[],
  options: GenerateOptions,
  config: ModelConfig,
  tokenizer: () => Tokenizer,
): () => Promise<Request> {
  if (!Array.isArray(given) || given.length === 0 || given.length > MOST_ROWS) {
    throw new RangeError(
      `A batch is an array of 1 to ${MOST_ROWS} prompts, not ${Array.isArray(given) ? given.length : describe(given)}.`,
    );
  }
  checkOptions(options, OPTIONS, 'Generation');
  const {
    maxTokens = 256,
    temperature = 0,
    topK = Infinity,
    topP = 1,
    repetitionPenalty = config.repetitionPenalty,
    seed = randomInt(2 ** 48 - 1),
    signal,
  } = options;
  for (const [name, count] of Object.entries({ maxTokens, topK })) {
    check(
      name,
      count,
      (value) => value >= 1 && (Number.isInteger(value) || value === Infinity),
      'a whole number, 1 or more',
    );
  }
  check('temperature', temperature, (value) => value >= 0 && value <= 1e6, 'from 0 to a million');
  check('topP', topP, (value) => value > 0 && value <= 1, 'above 0 and at most 1');
  check(
    'repetitionPenalty',
    repetitionPenalty,
    (value) => value >= 1e-6 && value <= 1e6,
    'from a millionth to a million',
  );
  check('seed', seed, (value) => Number.isSafeInteger(value) && value >= 0, 'a whole number from 0 to 2⁵³ − 1');
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw new TypeError(`signal is an AbortSignal, not ${describe(signal)}.`);
  const stopTokens = idsOf(options.stopTokens ?? config.stopTokens, 'stopTokens');
  const sources = Array.from(given, (prompt, row) =>
    sourceOf(prompt, given.length > 1 ? `Prompt ${row}` : 'The prompt', config.context, tokenizer),
  );
  // A temperature this small would scale the sampling noise to nothing in f32, so it means greedy decoding.
  const sampling = {
    temperature: temperature < 1e-30 ? 0 : temperature,
    topK,
    topP,
    repetitionPenalty,
    seed,
    stopTokens,
  };
  return async () => {
    const prompts: number[][] = [];
    // One at a time, so that a large batch takes turns with other generations, and stops at its first bad prompt.
    for (const source of sources) prompts.push(typeof source === 'function' ? await source(signal) : source);
    const budgets = prompts.map(({ length }) => Math.min(maxTokens, config.context - length));
    return { prompts, budgets, sampling, signal };
  };
}
