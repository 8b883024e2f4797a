// Text to tokens and back, and chat templates.

import { join } from 'node:path';
import { Template } from '@huggingface/jinja';
import { Tokenizer as Vocabulary } from '@huggingface/tokenizers';
import { describe, messageOf } from '../base/errors.js';
import { isObject } from '../base/json.js';
import { InputError, printable } from '../io/errors.js';
import { FILES, type JsonObject, readJson, readText } from './files.js';
import { type Decoding, TextStream } from './text-stream.js';

export type { TextStream };

export interface Message {
  /** Usually 'system', 'user' or 'assistant'. */
  readonly role: string;
  readonly content: string;
}

/** What is used of @huggingface/tokenizers, whose own declarations do not resolve under Node's rules. */
interface Codec {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  decode(tokens: readonly number[], options: { clean_up_tokenization_spaces: boolean }): string;
  id_to_token(token: number): string | undefined;
  token_to_id(text: string): number | undefined;
  get_added_tokens_decoder(): Map<number, { special: boolean }>;
}

const NAMED_TOKENS = ['bos_token', 'eos_token', 'unk_token', 'pad_token', 'sep_token', 'cls_token', 'mask_token'];

/** A token is written as its text, or as an object with that as its content. */
function textOf(token: unknown): string | undefined {
  const text = isObject(token) ? token.content : token;
  return typeof text === 'string' ? text : undefined;
}

/** A config has one template, or a list of named ones. */
function templateOf({ chat_template: written }: JsonObject): string | undefined {
  const text = Array.isArray(written) ? written.find((entry) => entry?.name === 'default')?.template : written;
  return typeof text === 'string' ? text : undefined;
}

function checkMessages(messages: readonly Message[]): void {
  if (!Array.isArray(messages) || messages.length === 0) {
    const found = Array.isArray(messages) ? 'an empty one' : describe(messages);
    throw new TypeError(`A chat is an array of at least one { role, content }, not ${found}.`);
  }
  const bad = messages.findIndex((message) => typeof message?.role !== 'string' || typeof message.content !== 'string');
  if (bad >= 0) throw new TypeError(`messages[${bad}] needs a role and a content that are strings.`);
}

export class Tokenizer {
  readonly #codec: Codec;
  readonly #decoding: Decoding;
  readonly #namedTokens: Readonly<Record<string, string>>;
  readonly #templateText: string | undefined;
  /** Parsed at its first use, so that a bad one spoils only chats. */
  #template: Template | undefined;

  /** @internal */
  constructor(definition: JsonObject, config: JsonObject, template: string | undefined) {
    const named = NAMED_TOKENS.map((name) => [name, textOf(config[name])]).filter(([, text]) => text !== undefined);
    const codec: Codec = new Vocabulary(definition, config);
    const special = new Set<number | undefined>(named.map(([, text]) => codec.token_to_id(text as string)));
    for (const [token, added] of codec.get_added_tokens_decoder()) if (added.special) special.add(token);
    this.#codec = codec;
    this.#namedTokens = Object.fromEntries(named);
    this.#templateText = template;
    this.#decoding = {
      // A model's vocabulary is often padded past its tokenizer's.
      shows: (token) => !special.has(token) && codec.id_to_token(token) !== undefined,
      // The clean-up would take back spaces that a stream has already delivered.
      decode: (tokens) => (tokens.length > 0 ? codec.decode(tokens, { clean_up_tokenization_spaces: false }) : ''),
    };
  }

  /** With the special tokens that the model expects around a text. */
  encode(text: string): number[] {
    if (typeof text !== 'string') throw new TypeError(`encode takes a string, not ${describe(text)}.`);
    return this.#encode(text, true);
  }

  /** The messages in the model's chat template, and the start of the assistant's answer. */
  encodeChat(messages: readonly Message[]): number[] {
    checkMessages(messages);
    if (this.#templateText === undefined) {
      throw new InputError('This model has no chat template. Give it plain text, or use an instruction-tuned model.');
    }
    let text: string;
    try {
      this.#template ??= new Template(this.#templateText);
      text = this.#template.render({ ...this.#namedTokens, messages, tools: null, add_generation_prompt: true });
    } catch (cause) {
      throw new InputError(`The model's chat template failed: ${printable(messageOf(cause))}`, { cause });
    }
    // The template writes the special tokens itself.
    return this.#encode(text, false);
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

  #encode(text: string, special: boolean): number[] {
    // A byte that the vocabulary lacks has no id unless there is a token for the unknown. Python drops it too.
    return this.#codec.encode(text, { add_special_tokens: special }).ids.filter(Number.isInteger);
  }
}

/** Undefined if the folder has no tokenizer.json. */
export async function readTokenizer(folder: string): Promise<Tokenizer | undefined> {
  const path = join(folder, FILES.tokenizer);
  const definition = await readJson(path);
  if (definition === undefined) return undefined;
  const config = {
    ...(await readJson(join(folder, FILES.specialTokens))),
    ...(await readJson(join(folder, FILES.tokenizerConfig))),
  };
  // Jinja reads any line ending as a newline.
  const template = (await readText(join(folder, FILES.chatTemplate)))?.replaceAll('\r\n', '\n') ?? templateOf(config);
  try {
    return new Tokenizer(definition, config, template);
  } catch (cause) {
    throw new InputError(
      `${printable(path)} is not a tokenizer that can be used: ${printable(messageOf(cause))}. Save or download it again.`,
      { cause },
    );
  }
}
