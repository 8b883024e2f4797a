// Checks and encodes a generation's prompts, before any work on the device.

import { getOrInsert } from '../../base/containers/memoise.js';
import { DeviceFault, describe } from '../../base/errors.js';
import type { Config } from '../models/config.js';
import { type ChatOptions, chatJson, type Message } from '../tokenizer/prompt.js';
import type { Tokenizer } from '../tokenizer/tokenizer.js';
import { checkSettings, type GenerateOptions, idsOf, type Settings } from './options.js';

/** Text, token ids, or a conversation for the model's chat template. */
export type Prompt = string | ArrayLike<number> | ({ readonly messages: readonly Message[] } & ChatOptions);

export interface Request extends Settings {
  readonly prompts: readonly (readonly number[])[];
  /** The most tokens in a row, with its prompt. */
  readonly context: number;
}

export const MOST_ROWS = 4096;

/** It is the fault that `forward` raises for such an id. Finding it here keeps it out of a step that others share. */
function checkVocabulary(prompt: readonly number[], row: number, bound: number): void {
  const index = prompt.find((id) => id < 0 || id >= bound);
  if (index === undefined) return;
  const message = `A token id is out of range: row ${row} has ${index}, and the model's vocabulary is 0 to ${bound - 1}.`;
  throw new DeviceFault(message, { row, index, bound });
}

/** The most tokens in a row, and what sets that limit. */
interface Room {
  readonly tokens: number;
  readonly name: string;
}

function tooLong(what: string, count: string, room: Room): RangeError {
  return new RangeError(`${what} has ${count} tokens, and ${room.name} must hold it and at least one more.`);
}

/** `tokens` is undefined if the tokenizer stopped early because the text was already too long. */
function checkLength<Tokens extends ArrayLike<number>>(tokens: Tokens | undefined, what: string, room: Room): Tokens {
  if (tokens === undefined) throw tooLong(what, `more than ${room.tokens}`, room);
  if (tokens.length === 0) throw new RangeError(`${what} has no tokens. The model needs at least one to go on from.`);
  if (tokens.length >= room.tokens) throw tooLong(what, String(tokens.length), room);
  return tokens;
}

/** A prompt's tokens, or a function that gets them from the tokenizer's thread. */
type Source = number[] | ((signal: AbortSignal | undefined) => Promise<number[]>);

function sourceOf(prompt: Prompt, what: string, room: Room, tokenizer: () => Tokenizer): Source {
  if (typeof prompt === 'string') {
    const encoder = tokenizer();
    return async (signal) => checkLength(await encoder.tokensOfText(prompt, { signal, most: room.tokens }), what, room);
  }
  if (typeof prompt === 'object' && prompt !== null && 'messages' in prompt) {
    const { messages, ...options } = prompt;
    const [encoder, json] = [tokenizer(), chatJson(messages, options)];
    return async (signal) => checkLength(await encoder.tokensOfChat(json, { signal, most: room.tokens }), what, room);
  }
  if (typeof prompt === 'object' && prompt !== null && 'length' in prompt)
    return idsOf(checkLength(prompt, what, room), what);
  throw new TypeError(`${what} must be a string, an array of token ids or { messages }, not ${describe(prompt)}.`);
}

/**
 * Throws at once for every mistake that can be found without encoding the prompts. The function that it returns encodes
 * them and checks their lengths.
 */
export function checkRequest(
  given: readonly Prompt[],
  options: GenerateOptions,
  config: Config,
  cacheTokens: number,
  tokenizer: () => Tokenizer,
): () => Promise<Request> {
  if (!Array.isArray(given) || given.length === 0 || given.length > MOST_ROWS) {
    throw new RangeError(
      `A batch is an array of 1 to ${MOST_ROWS} prompts, not ${Array.isArray(given) ? given.length : describe(given)}.`,
    );
  }
  const settings = checkSettings(options, config, tokenizer);
  const { signal } = settings;
  const room =
    cacheTokens < config.context
      ? { tokens: cacheTokens, name: `the ${cacheTokens} that maxCacheBytes allows` }
      : { tokens: config.context, name: `the model's context of ${config.context}` };
  // Several answers to one prompt encode it once.
  const distinct = new Map<Prompt, Source>();
  const sources = Array.from(given, (prompt, row) =>
    getOrInsert(distinct, prompt, () =>
      sourceOf(prompt, given.length > 1 ? `Prompt ${row}` : 'The prompt', room, tokenizer),
    ),
  );
  return async () => {
    const encoded = new Map<Source, number[]>();
    // One at a time, so that a large batch takes turns with other generations, and stops at its first bad prompt.
    for (const source of distinct.values())
      encoded.set(source, typeof source === 'function' ? await source(signal) : source);
    const prompts = sources.map((source) => encoded.get(source) as number[]);
    for (const [row, prompt] of prompts.entries()) checkVocabulary(prompt, row, config.vocabulary);
    return { ...settings, prompts, context: room.tokens };
  };
}
