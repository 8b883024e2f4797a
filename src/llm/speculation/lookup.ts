// What a lookup would have drafted, on the host. Plain steps thus show when the text starts to repeat itself.

import { LONGEST_MATCH } from './kernels.js';

/** The search is for every token, so beside a GPU's short steps it goes back only this far. */
const REACH = 8192;

/** The token after the latest of the longest earlier matches of the last tokens, or undefined if the last one is new. */
export function lookedUp(tokens: readonly number[], parallel: boolean): number | undefined {
  const last = tokens.length - 1;
  const first = parallel ? Math.max(0, last - REACH) : 0;
  let [longest, next]: [number, number | undefined] = [0, undefined];
  for (let end = last - 1; end >= first && longest < LONGEST_MATCH; end--) {
    let length = 0;
    while (length < LONGEST_MATCH && length <= end && tokens[end - length] === tokens[last - length]) length++;
    if (length > longest) [longest, next] = [length, tokens[end + 1]];
  }
  return next;
}
