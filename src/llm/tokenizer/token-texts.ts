// The text of each token, packed so that it passes between threads quickly, and decoding from it.

import { byteDecoderOf, decoderOf } from './decoders.js';
import type { Step } from './steps.js';
import type { Decoding } from './text-stream.js';

export interface TokenTexts {
  /** All the texts, end to end. A token that shows nothing has none. */
  readonly joined: string;
  /** Where each token's text starts, and then the end of the last. */
  readonly starts: Uint32Array;
  readonly decoders: readonly Step[];
  /** The texts of the special tokens, which show nothing. */
  readonly special: ReadonlyMap<number, string>;
}

/** `texts` is indexed by token, and may have holes. Throws for a decoder that is not supported. */
export function packTexts(
  texts: readonly (string | undefined)[],
  hidden: ReadonlySet<string>,
  decoders: readonly Step[],
): TokenTexts {
  decoderOf(decoders);
  const shown = Array.from(texts, (text = '') => (hidden.has(text) ? '' : text));
  const starts = new Uint32Array(shown.length + 1);
  for (const [token, text] of shown.entries()) starts[token + 1] = starts[token] + text.length;
  const special = new Map(texts.flatMap((text = '', token) => (hidden.has(text) ? [[token, text]] : [])));
  return { joined: shown.join(''), starts, decoders, special };
}

export function decodingOf({ joined, starts, decoders }: TokenTexts): Decoding {
  const decode = decoderOf(decoders);
  return {
    // A model's vocabulary is often padded past its tokenizer's.
    shows: (token) => token >= 0 && token < starts.length - 1 && starts[token + 1] > starts[token],
    // transformers' clean-up of spaces is not applied, since it would remove text that has already been streamed.
    decode: (tokens) => decode(tokens.map((token) => joined.slice(starts[token], starts[token + 1]))),
  };
}

/** Gives the bytes that a token shows: none for a special token, or for an id that the tokenizer lacks. */
export function shownBytesOf({ joined, starts, decoders }: TokenTexts): (token: number) => Uint8Array {
  const decode = byteDecoderOf(decoders);
  return (token) =>
    decode(token in starts && token + 1 in starts ? joined.slice(starts[token], starts[token + 1]) : '');
}
