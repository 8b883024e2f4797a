// Log probabilities, in the shapes of OpenAI's two endpoints.

import { isUtf8 } from 'node:buffer';
import type { Piece, Tokenizer } from '../../../llm/index.js';
import { LazyList } from '../http/reply.js';

interface Scored {
  readonly token: number;
  readonly logprob?: number;
}

/** JSON has no infinity, and this is what OpenAI gives for a token that cannot be chosen. */
const logprobOf = ({ logprob = 0 }: Scored): number => Math.max(logprob, -9999);

/** A token that is not whole characters has its bytes spelled out, so that different tokens have different texts. */
function textOf(tokenizer: Tokenizer | undefined, token: number): string {
  const bytes = tokenizer?.bytesOf(token);
  if (!bytes?.length) return `token_id:${token}`;
  const buffer = Buffer.from(bytes);
  return isUtf8(buffer) ? buffer.toString() : `bytes:${buffer.toString('hex').replace(/../g, '\\x$&')}`;
}

export function chatLogprobs(tokenizer: Tokenizer, pieces: readonly Piece[]): object {
  const entryOf = (scored: Scored) => ({
    token: textOf(tokenizer, scored.token),
    logprob: logprobOf(scored),
    bytes: Array.from(tokenizer.bytesOf(scored.token)),
  });
  const withTop = (piece: Piece) => ({ ...entryOf(piece), top_logprobs: (piece.topLogprobs ?? []).map(entryOf) });
  return { content: new LazyList(pieces, withTop), refusal: null };
}

/** `offsets` says where the text of each piece starts. */
export function completionLogprobs(
  tokenizer: Tokenizer | undefined,
  pieces: readonly Piece[],
  offsets: readonly number[],
): object {
  // The chosen token is listed even if it is not among the likeliest.
  const topOf = (piece: Piece) =>
    Object.fromEntries([...(piece.topLogprobs ?? []), piece].map((it) => [textOf(tokenizer, it.token), logprobOf(it)]));
  return {
    tokens: new LazyList(pieces, ({ token }) => textOf(tokenizer, token)),
    token_logprobs: new LazyList(pieces, logprobOf),
    top_logprobs: new LazyList(pieces, topOf),
    text_offset: new LazyList(offsets, (offset) => offset),
  };
}
