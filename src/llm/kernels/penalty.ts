// The repetition penalty, as transformers computes it.

import { memoise } from '../../base/containers/memoise.js';
import { kernel } from '../../index.js';

/**
 * `seen` has a bit for each token that is in a row's prompt or that it has generated. A thread owns one word of it: it adds
 * the row's newest token, and then penalises the logit of each set bit, in place.
 */
export const penalise = memoise(() =>
  kernel(
    { logits: 'f32[]', vocabulary: 'i32', words: 'i32', factor: 'f32', tokens: 'i32[]', seen: 'u32[]' },
    ({ logits, vocabulary, words, factor, tokens, seen }, t) => {
      const row = t.block.y;
      const word = t.i32(t.global.x);
      if (word >= words) return;
      const newest = tokens[row];
      let bits = seen[row * words + word];
      if (newest >> 5 === word) {
        bits |= t.u32(1) << t.u32(newest & 31);
        seen[row * words + word] = bits;
      }
      for (let token = 32 * word; bits !== 0 && token < vocabulary; token++) {
        if ((bits & 1) !== 0) {
          const logit = logits[row * vocabulary + token];
          logits[row * vocabulary + token] = logit < 0 ? logit * factor : logit / factor;
        }
        bits >>>= 1;
      }
    },
    { name: 'penaliseRepeats', writes: ['logits', 'seen'] },
  ),
);
