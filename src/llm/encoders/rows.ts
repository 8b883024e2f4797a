// Turns the inputs of `embed` and `rerank` into rows of tokens, framed and cut as sentence-transformers does it.

import { describe } from '../../base/errors.js';
import type { Tokenizer } from '../tokenizer/tokenizer.js';
import type { EncoderConfig } from './weights.js';

export interface Row {
  readonly tokens: Int32Array;
  /** By default all 0. */
  readonly types?: Int32Array;
  /** The first token that is pooled: by default 0. */
  readonly start?: number;
}

function joined(parts: readonly ArrayLike<number>[]): Int32Array {
  const tokens = new Int32Array(parts.reduce((sum, { length }) => sum + length, 0));
  let at = 0;
  for (const part of parts) {
    tokens.set(part, at);
    at += part.length;
  }
  return tokens;
}

/** A fault in a batch would fail every call that shares it, so whatever could cause one is refused here. */
export function checkRow({ tokens, types }: Row, name: string, { vocabulary, context, encoder }: EncoderConfig): void {
  if (tokens.length === 0 || tokens.length > context) {
    throw new RangeError(`${name} has ${tokens.length} tokens, but this model takes from 1 to ${context}.`);
  }
  for (let at = 0; at < tokens.length; at++) {
    if (tokens[at] < 0 || tokens[at] >= vocabulary) {
      throw new RangeError(
        `${name} has the token ${tokens[at]}, but this model's ids are from 0 to ${vocabulary - 1}.`,
      );
    }
    if (types && types[at] >= encoder.tokenTypes) {
      throw new RangeError(`${name} has the token type ${types[at]}, but this model has only ${encoder.tokenTypes}.`);
    }
  }
}

/** Token ids are taken as they are. */
export function idsRow(ids: unknown, name: string, { context }: EncoderConfig): Row {
  if (!Array.isArray(ids) && !(ArrayBuffer.isView(ids) && 'length' in ids)) {
    throw new TypeError(`${name} must be a string or an array of token ids, not ${describe(ids)}.`);
  }
  const list = ids as ArrayLike<number>;
  const tokens = new Int32Array(list.length);
  // A row that is too long is refused by its length alone.
  for (let at = 0; at < list.length && list.length <= context; at++) {
    if (!Number.isInteger(list[at])) throw new TypeError(`${name} has ${describe(list[at])}, which is not a token id.`);
    tokens[at] = list[at];
    if (tokens[at] !== list[at]) throw new RangeError(`${name} has the token ${list[at]}, which no model has.`);
  }
  return { tokens };
}

/** `unpooled` is the number of the text's first tokens that pooling leaves out. */
export function textRow(
  text: Int32Array,
  unpooled: number,
  { before, after }: Tokenizer,
  { context }: EncoderConfig,
): Row {
  const tokens = joined([before, text.subarray(0, Math.max(0, context - before.length - after.length)), after]);
  return { tokens, start: unpooled > 0 ? Math.min(before.length + unpooled, tokens.length - 1) : 0 };
}

/** The longer text is cut first. If both must be cut they share the room, and the longer, or else the second, gets an odd token. */
function fitted(texts: readonly [Int32Array, Int32Array], room: number): Int32Array[] {
  const shorter = texts[0].length > texts[1].length ? 1 : 0;
  const kept = Math.min(texts[shorter].length, Math.floor(room / 2));
  return texts.map((text, index) => text.subarray(0, index === shorter ? kept : room - kept));
}

export function pairRow(
  query: Int32Array,
  document: Int32Array,
  { pair }: Tokenizer,
  { context, pipeline }: EncoderConfig,
): Row {
  const special = pair.reduce((sum, { content }) => sum + (typeof content === 'number' ? 0 : content.length), 0);
  const texts = fitted([query, document], Math.max(0, context - special));
  const parts = pair.map(({ content }) => (typeof content === 'number' ? texts[content] : content));
  const types = (): Int32Array => joined(parts.map(({ length }, at) => new Int32Array(length).fill(pair[at].type)));
  return { tokens: joined(parts), types: pipeline.usesTokenTypes ? types() : undefined };
}
