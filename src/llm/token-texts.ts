// The text of each token, packed so that it passes between threads with no copy, and decoding from it.

import { Tokenizer as Vocabulary } from '@huggingface/tokenizers';
import type { Decoding } from './text-stream.js';

export interface TokenTexts {
  /** All the texts, end to end, in UTF-16. A token that shows nothing has none. */
  readonly units: ArrayBuffer;
  /** The byte at which each token's text starts, and then the end of the last. */
  readonly starts: Uint32Array<ArrayBuffer>;
  /** The decoder, as tokenizer.json describes it. */
  readonly decoder: unknown;
  /** Of the added tokens that show, whose texts are taken as they are. */
  readonly added: readonly string[];
  readonly wordEnd: string | undefined;
}

interface Decoder {
  added_tokens: { content: string }[];
  decode(texts: string[]): string;
}

/** The table has an entry for every id up to the highest. */
const MAX_TOKEN = 2 ** 24;

/** `texts` is indexed by token, and may have holes. */
export function packTexts(
  texts: readonly (string | undefined)[],
  hidden: ReadonlySet<number | undefined>,
): Pick<TokenTexts, 'units' | 'starts'> {
  if (texts.length > MAX_TOKEN)
    throw new RangeError(`it has the id ${texts.length - 1}, and ids end at ${MAX_TOKEN - 1}`);
  const shown = Array.from(texts, (text = '', token) => (hidden.has(token) ? '' : text));
  const starts = new Uint32Array(shown.length + 1);
  for (const [token, text] of shown.entries()) starts[token + 1] = starts[token] + 2 * text.length;
  const units = new ArrayBuffer(starts[shown.length]);
  Buffer.from(units).write(shown.join(''), 'utf16le');
  return { units, starts };
}

/** The library makes a decoder from its description only as part of a tokenizer, so this one has no vocabulary. */
function decoderOf({ decoder: description, added }: TokenTexts): Decoder | null {
  const model = { type: 'BPE', vocab: {}, merges: [] };
  const stages = { normalizer: null, pre_tokenizer: null, post_processor: null, decoder: description };
  const { decoder }: { decoder: Decoder | null } = new Vocabulary({ model, added_tokens: [], ...stages }, {});
  if (decoder) decoder.added_tokens = added.map((content) => ({ content }));
  return decoder;
}

export function decodingOf(table: TokenTexts): Decoding {
  const { starts, wordEnd } = table;
  const units = Buffer.from(table.units);
  const decoder = decoderOf(table);
  return {
    // A model's vocabulary is often padded past its tokenizer's.
    shows: (token) => token >= 0 && token < starts.length - 1 && starts[token + 1] > starts[token],
    // The library's clean-up of spaces is left out: it would take back what a stream has already delivered.
    decode(tokens) {
      const texts = tokens.map((token) => units.toString('utf16le', starts[token], starts[token + 1]));
      if (decoder === null || texts.length === 0) return texts.join(' ');
      const text = decoder.decode(texts);
      return wordEnd ? text.replaceAll(wordEnd, ' ') : text;
    },
  };
}
