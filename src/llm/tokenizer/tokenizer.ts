// Text to tokens, on threads of the tokenizer's own, and tokens back to text, on this one.

import { join } from 'node:path';
import { describe } from '../../base/errors.js';
import { FILES, isGgufFile, sizeOfFile } from '../files.js';
import type { PairTemplate } from './frames.js';
import { Pool, type PoolLimits } from './pool.js';
import { type ChatOptions, chatJson, checkCharacters, type Message } from './prompt.js';
import type { Description } from './read.js';
import { type Decoding, TextStream } from './text-stream.js';
import { decodingOf, shownBytesOf, type TokenTexts } from './token-texts.js';

export interface EncodeOptions {
  readonly signal?: AbortSignal;
}

/** @internal For a caller that can use at most `most` tokens. The result is undefined for a text that is far longer. */
export interface Bounded extends EncodeOptions {
  readonly most?: number;
}

/**
 * Texts up to this length take about 50 ms, and share one thread. Longer texts use other threads, so that they do not
 * delay short ones.
 */
const SHORT_CHARACTERS = 2 ** 16;
const SHORT: PoolLimits = { threads: 1, graceMs: 1000 };
/** WebAssembly's memory never shrinks, so these threads end when they are idle. */
const LONG: PoolLimits = { threads: 4, graceMs: 0, idleMs: 30_000 };
/** A long text is counted in slices, between which other jobs run. */
const SLICE_CHARACTERS = 2 ** 14;
/** What each text of a group counts for besides its characters. */
const TEXT_OVERHEAD = 32;
/** More than the tokens that cutting a word in two can add. */
const CUT_TOKENS = 64;

const forgotten = new FinalizationRegistry<readonly Pool[]>((pools) => {
  for (const pool of pools) pool.retire();
});

/** Spreading would go through an iterator, which a long text makes slow. */
function listOf(tokens: Int32Array): number[] {
  const list = new Array<number>(tokens.length);
  for (let i = 0; i < tokens.length; i++) list[i] = tokens[i];
  return list;
}

export class Tokenizer {
  /** @internal The tokens with which an answer ends. */
  readonly endsOfTurn: readonly number[];
  /** @internal */
  readonly texts: TokenTexts;
  /** @internal The special tokens that go around a text. */
  readonly before: readonly number[];
  /** @internal */
  readonly after: readonly number[];
  /** @internal */
  readonly pair: PairTemplate;
  readonly #shownBytes: (token: number) => Uint8Array;
  readonly #short: Pool;
  readonly #long: Pool;
  readonly #decoding: Decoding;

  /** @internal `short` has the thread that read the description. */
  constructor(short: Pool, { recipe, texts, before, after, pair, endsOfTurn }: Description) {
    short.recipe = recipe;
    this.endsOfTurn = endsOfTurn;
    this.texts = texts;
    this.#shownBytes = shownBytesOf(texts);
    this.#short = short;
    this.#long = new Pool(LONG, recipe);
    this.before = before;
    this.after = after;
    this.pair = pair;
    this.#decoding = decodingOf(texts);
    forgotten.register(this, [this.#short, this.#long]);
  }

  /** With the special tokens that the model expects around a text, which has at most 2²² characters. */
  async encode(text: string, { signal }: EncodeOptions = {}): Promise<number[]> {
    if (typeof text !== 'string') throw new TypeError(`encode takes a string, not ${describe(text)}.`);
    return (await this.tokensOfText(text, { signal })) as number[];
  }

  /** The messages in the model's chat template, and the start of the assistant's answer. The same limit holds. */
  async encodeChat(
    messages: readonly Message[],
    { signal, ...options }: ChatOptions & EncodeOptions = {},
  ): Promise<number[]> {
    return (await this.tokensOfChat(chatJson(messages, options), { signal })) as number[];
  }

  /** Special tokens, and ids that the tokenizer does not have, are left out. */
  decode(tokens: ArrayLike<number>): string {
    const list = Array.isArray(tokens) || ArrayBuffer.isView(tokens) ? Array.from(tokens) : undefined;
    if (!list?.every(Number.isInteger)) throw new TypeError(`decode takes an array of token ids, which are integers.`);
    return this.#decoding.decode(list.filter(this.#decoding.shows));
  }

  /** Ends the threads, as collecting the tokenizer would. Decoding needs none, and still works. */
  free(): void {
    for (const pool of [this.#short, this.#long])
      pool.end(new Error("This tokenizer is used after free(), its own or its model's."));
  }

  [Symbol.dispose](): void {
    this.free();
  }

  /** @internal */
  async tokensOfText(text: string, options: Bounded): Promise<number[] | undefined> {
    const tokens = await this.#encode(text, options);
    return tokens && this.before.concat(tokens, this.after);
  }

  /** @internal Takes what `chatJson` gives. The template writes the special tokens itself. */
  async tokensOfChat(json: string, options: Bounded): Promise<number[] | undefined> {
    return this.#encode(await this.#ask('render', json, options.signal), options);
  }

  /** @internal The text that `encodeChat` would encode. */
  async textOfChat(messages: readonly Message[], options: ChatOptions): Promise<string> {
    return this.#ask('render', chatJson(messages, options), undefined);
  }

  /** @internal The tokens of each text, with no special tokens. Short texts go to the thread in groups, and other jobs run between. */
  async tokensOfEach(texts: readonly string[], signal?: AbortSignal): Promise<Int32Array[]> {
    const all: Int32Array[] = [];
    while (all.length < texts.length) {
      const group = [texts[all.length]];
      checkCharacters(group[0].length);
      for (let size = group[0].length, at = all.length + 1; at < texts.length; at++) {
        size += texts[at].length + TEXT_OVERHEAD;
        if (size > SLICE_CHARACTERS) break;
        group.push(texts[at]);
      }
      if (group.length === 1) all.push(await this.#ask('encode', group[0], signal));
      else all.push(...(await this.#short.ask('encodeEach', JSON.stringify(group), signal)));
    }
    return all;
  }

  /** @internal A token's raw bytes, which for a special token are its text. Empty for an id that the tokenizer lacks. */
  bytesOf(token: number): Uint8Array {
    const special = this.texts.special.get(token);
    return special === undefined ? this.#shownBytes(token) : new TextEncoder().encode(special);
  }

  /** @internal For the tokens that follow `prompt`. */
  decoder(prompt: readonly number[]): TextStream {
    return new TextStream(this.#decoding, prompt);
  }

  #ask<Kind extends 'render' | 'encode'>(kind: Kind, input: string, signal: AbortSignal | undefined) {
    return (input.length > SHORT_CHARACTERS ? this.#long : this.#short).ask(kind, input, signal);
  }

  async #encode(text: string, { most, signal }: Bounded): Promise<number[] | undefined> {
    checkCharacters(text.length);
    if (most !== undefined && text.length > SHORT_CHARACTERS) {
      for (let at = 0, least = 0; at < text.length; at += SLICE_CHARACTERS) {
        const { length } = await this.#ask('encode', text.slice(at, at + SLICE_CHARACTERS), signal);
        least += Math.max(length - CUT_TOKENS, length >> 1);
        if (least > most) return undefined;
      }
    }
    return listOf(await this.#ask('encode', text, signal));
  }
}

/** Undefined if the folder has no tokenizer.json. It may be a GGUF file instead. */
export async function readTokenizer(
  folder: string,
  signal?: AbortSignal,
  lowerCase = false,
): Promise<Tokenizer | undefined> {
  if (!(await isGgufFile(folder)) && (await sizeOfFile(join(folder, FILES.tokenizer))) === undefined) return undefined;
  const pool = new Pool(SHORT);
  try {
    return new Tokenizer(pool, await pool.ask(lowerCase ? 'readLowerCase' : 'read', folder, signal));
  } catch (error) {
    pool.end(error as Error);
    throw error;
  }
}
