// Text to tokens, on a thread of the tokenizer's own, and tokens back to text, on this one.

import { join } from 'node:path';
import { describe } from '../base/errors.js';
import { EncoderLink } from './encoder-link.js';
import { FILES, sizeOfFile } from './files.js';
import { checkCharacters, copyMessages, type Message } from './prompt-text.js';
import { type Decoding, TextStream } from './text-stream.js';
import { decodingOf } from './token-texts.js';

export type { Message, TextStream };

export interface EncodeOptions {
  readonly signal?: AbortSignal;
}

const forgotten = new FinalizationRegistry<EncoderLink>((link) => link.retire());

/** `Array.from` would go through an iterator, which a long text makes slow. */
function listOf(tokens: Int32Array): number[] {
  const list = new Array<number>(tokens.length);
  for (let i = 0; i < tokens.length; i++) list[i] = tokens[i];
  return list;
}

export class Tokenizer {
  readonly #link: EncoderLink;
  readonly #decoding: Decoding;

  /** @internal */
  constructor(link: EncoderLink, decoding: Decoding) {
    this.#link = link;
    this.#decoding = decoding;
    forgotten.register(this, link);
  }

  /** With the special tokens that the model expects around a text, which has at most 2²² characters. */
  async encode(text: string, { signal }: EncodeOptions = {}): Promise<number[]> {
    if (typeof text !== 'string') throw new TypeError(`encode takes a string, not ${describe(text)}.`);
    checkCharacters(text.length);
    return listOf(await this.#link.ask('text', text, signal));
  }

  /** The messages in the model's chat template, and the start of the assistant's answer. The same limit holds. */
  async encodeChat(messages: readonly Message[], { signal }: EncodeOptions = {}): Promise<number[]> {
    const chat = copyMessages(messages);
    checkCharacters(chat.reduce((sum, { role, content }) => sum + role.length + content.length, 0));
    // Cloning would refuse a message that has a method or a proxy in it.
    return listOf(await this.#link.ask('chat', JSON.stringify(chat), signal));
  }

  /** Special tokens, and ids that the tokenizer does not have, are left out. */
  decode(tokens: ArrayLike<number>): string {
    const list = Array.isArray(tokens) || ArrayBuffer.isView(tokens) ? Array.from(tokens) : undefined;
    if (!list?.every(Number.isInteger)) throw new TypeError(`decode takes an array of token ids, which are integers.`);
    return this.#decoding.decode(list.filter(this.#decoding.shows));
  }

  /** @internal For the tokens that follow `prompt`. */
  decoder(prompt: readonly number[]): TextStream {
    return new TextStream(this.#decoding, prompt);
  }

  /** @internal Ends the thread. Decoding needs none, and still works. */
  free(): void {
    this.#link.end(new Error("This tokenizer is used after its model's free()."));
  }
}

/** Undefined if the folder has no tokenizer.json. */
export async function readTokenizer(folder: string, signal?: AbortSignal): Promise<Tokenizer | undefined> {
  if ((await sizeOfFile(join(folder, FILES.tokenizer))) === undefined) return undefined;
  const link = new EncoderLink();
  try {
    return new Tokenizer(link, decodingOf(await link.ask('read', folder, signal)));
  } catch (error) {
    link.retire();
    throw error;
  }
}
