// Text to tokens, by the Rust library behind Python's tokenizers, in WebAssembly. Only a tokenizer's own threads load this.

import type * as Library from '@mlc-ai/web-tokenizers';
import { messageOf } from '../../base/errors.js';
import { importUmd } from '../umd.js';

/**
 * The Rust library prints the reason for a panic and then throws an error with no detail, so its output is collected
 * here.
 */
const printed: string[] = [];

function loadLibrary(): Promise<typeof Library> {
  console.error = (line: string) => void printed.push(line);
  return importUmd('@mlc-ai/web-tokenizers', 'tokenizers');
}

function explained(cause: unknown): Error {
  const reason = printed.splice(0).find((line) => !/^(thread '|note:|Aborted|\s*$)/.test(line));
  return new Error(reason?.replace(/^called .* value: |, line: \d+, column: \d+/g, '') ?? messageOf(cause));
}

/** After any failure here the library's memory cannot be trusted, and the thread must end. */
export class Encoder {
  readonly #tokenizer: Library.Tokenizer;

  private constructor(tokenizer: Library.Tokenizer) {
    this.#tokenizer = tokenizer;
  }

  /** `definition` is the bytes of a tokenizer.json. */
  static async from(definition: Uint8Array): Promise<Encoder> {
    const { Tokenizer } = await loadLibrary();
    try {
      return new Encoder(await Tokenizer.fromJSON(definition as unknown as ArrayBuffer));
    } catch (cause) {
      throw explained(cause);
    }
  }

  /** With no special tokens around the text. Half of a surrogate pair counts as U+FFFD. */
  encode(text: string): Int32Array {
    try {
      return this.#tokenizer.encode(Buffer.from(text) as unknown as string);
    } catch (cause) {
      throw explained(cause);
    }
  }

  /** Empty for an id that the tokenizer does not have. */
  textOf(token: number): string {
    return this.#tokenizer.idToToken(token);
  }
}
