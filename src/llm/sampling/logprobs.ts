// The log probabilities of chosen tokens and of the likeliest ones, from the model's logits before any adjustment.

import type { Tensor } from '../../index.js';

export interface Logprobs {
  readonly logprob: number;
  /** The likeliest first. */
  readonly topLogprobs: readonly { readonly token: number; readonly logprob: number }[];
}

/**
 * `logs` is [rows, vocabulary], and `chosen` has a token for each row. `counts` says how many of the likeliest tokens each
 * row wants.
 */
export async function readLogprobs(logs: Tensor, chosen: Tensor, counts: readonly number[]): Promise<Logprobs[]> {
  const most = Math.min(logs.shape[1], Math.max(...counts));
  const top = most > 0 ? logs.topK(most) : undefined;
  const own = logs.takeAlong(chosen.reshape([counts.length, 1]), 1);
  const [logprobs, values = [], tokens = []] = await Promise.all([own.read(), top?.values.read(), top?.indices.read()]);
  return counts.map((count, row) => ({
    logprob: Number(logprobs[row]),
    topLogprobs: Array.from({ length: Math.min(count, most) }, (_, i) => ({
      token: Number(tokens[row * most + i]),
      logprob: Number(values[row * most + i]),
    })),
  }));
}
