// Parses a tokenizer's files, and turns texts and chats into tokens. All of it is slow, so it has a thread of its own.

import { join } from 'node:path';
import { Template } from '@huggingface/jinja';
import { Tokenizer as Vocabulary } from '@huggingface/tokenizers';
import { messageOf } from '../base/errors.js';
import { isObject } from '../base/json.js';
import { InputError, printable } from '../io/errors.js';
import { FILES, type JsonObject, readJson, readText } from './files.js';
import { checkCharacters, type Message } from './prompt-text.js';
import { packTexts, type TokenTexts } from './token-texts.js';

/** What is used of @huggingface/tokenizers, whose own declarations do not resolve under Node's rules. */
interface Codec {
  readonly model: { vocab: (string | undefined)[]; end_of_word_suffix?: string };
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  token_to_id(text: string): number | undefined;
  get_added_tokens_decoder(): Map<number, { content: string; special: boolean }>;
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

export class Encoder {
  readonly texts: TokenTexts;
  readonly #codec: Codec;
  readonly #namedTokens: Readonly<Record<string, string>>;
  readonly #templateText: string | undefined;
  /** Parsed at its first use, so that a bad one spoils only chats. */
  #template: Template | undefined;

  constructor(definition: JsonObject, config: JsonObject, template: string | undefined) {
    const named = NAMED_TOKENS.map((name) => [name, textOf(config[name])]).filter(([, text]) => text !== undefined);
    const codec: Codec = new Vocabulary(definition, config);
    const added = [...codec.get_added_tokens_decoder()];
    const hidden = new Set(named.map(([, text]) => codec.token_to_id(text as string)));
    for (const [token, { special }] of added) if (special) hidden.add(token);
    this.#codec = codec;
    this.#namedTokens = Object.fromEntries(named);
    this.#templateText = template;
    this.texts = {
      ...packTexts(codec.model.vocab, hidden),
      decoder: definition.decoder,
      added: added.filter(([token]) => !hidden.has(token)).map(([, { content }]) => content),
      wordEnd: codec.model.end_of_word_suffix,
    };
  }

  encode(text: string): Int32Array<ArrayBuffer> {
    return this.#encode(text, true);
  }

  encodeChat(messages: readonly Message[]): Int32Array<ArrayBuffer> {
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
    checkCharacters(text.length);
    // The template writes the special tokens itself.
    return this.#encode(text, false);
  }

  #encode(text: string, special: boolean): Int32Array<ArrayBuffer> {
    // A byte that the vocabulary lacks has no id unless there is a token for the unknown. Python drops it too.
    return new Int32Array(this.#codec.encode(text, { add_special_tokens: special }).ids.filter(Number.isInteger));
  }
}

export async function readEncoder(folder: string): Promise<Encoder> {
  const path = join(folder, FILES.tokenizer);
  const definition = (await readJson(path)) ?? {};
  const config = {
    ...(await readJson(join(folder, FILES.specialTokens))),
    ...(await readJson(join(folder, FILES.tokenizerConfig))),
  };
  // Jinja reads any line ending as a newline.
  const template = (await readText(join(folder, FILES.chatTemplate)))?.replaceAll('\r\n', '\n') ?? templateOf(config);
  try {
    return new Encoder(definition, config, template);
  } catch (cause) {
    throw new InputError(
      `${printable(path)} is not a tokenizer that can be used: ${printable(messageOf(cause))}. Save or download it again.`,
      { cause },
    );
  }
}
