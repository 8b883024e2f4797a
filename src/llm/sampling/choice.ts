// Samples each row's next token.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread } from '../../index.js';
import { keyOf } from './filters.js';
import { FIELDS, floatAt } from './settings.js';

/** MurmurHash3's finaliser: a permutation of 32-bit words in which each input bit affects every output bit. */
function mix(t: Thread, value: number): number {
  const first = t.u32(Math.imul(t.u32(value) ^ (value >>> 16), 0x85ebca6b));
  const second = t.u32(Math.imul(first ^ (first >>> 13), 0xc2b2ae35));
  return second ^ (second >>> 16);
}

/**
 * Each block finds the highest score in its part of a row, and the first token that has it. With Gumbel noise added to
 * the logits, that argmax is a sample from their softmax (the Gumbel-max trick). The noise depends only on the seed,
 * the row, the position and the token.
 */
export const draw = memoise((RANDOM: boolean, FILTERED: boolean) =>
  kernel(
    { logits: 'f32[]', vocabulary: 'i32', settings: 'i32[]', floors: 'u32[]', scores: 'f32[]', candidates: 'i32[]' },
    (a, t, c) => {
      const { keyOf, mix, RANDOM } = c;
      const [row, record] = [t.block.y, t.block.y * c.RECORD];
      let [floor, inner, outer, temperature] = [t.u32(0), t.u32(0), t.u32(0), t.f32(0)];
      if (c.FILTERED) floor = a.floors[row];
      if (RANDOM) {
        temperature = c.floatAt(t, a.settings, record + c.TEMPERATURE);
        const low = t.bitcast(a.settings[record + c.SEED_LOW], 'u32');
        const high = t.u32(a.settings[record + c.SEED_HIGH]);
        const own = t.u32(a.settings[record + c.ROW]);
        const position = t.u32(a.settings[record + c.LENGTH]);
        inner = mix(t, mix(t, mix(t, mix(t, low + 0x9e3779b9) + high) + own) + position);
        outer = mix(t, mix(t, mix(t, mix(t, position + 0x7f4a7c15) + own) + high) + low);
      }
      let best = t.f32(-Infinity);
      let token = 0;
      for (let i = t.global.x; i < a.vocabulary; i += t.threads.x) {
        let score = a.logits[row * a.vocabulary + i];
        if (RANDOM && temperature > 0) {
          // Uniform values near zero give the largest noise and so decide the winner. log1p keeps their precision.
          const uniform = (t.f32(mix(t, mix(t, t.u32(i) + inner) + outer)) + 0.5) / 4294967808;
          if (keyOf(t, score) >= floor) score -= temperature * Math.log(-Math.log1p(-uniform));
          else if (!Number.isNaN(score)) score = -Infinity;
        }
        token = score > best ? t.i32(i) : token;
        best = Math.max(best, score);
      }
      const ours = t.blockMax(best);
      const first = t.blockMin(best === ours ? token : a.vocabulary);
      if (t.local.x === 0) {
        a.scores[row * t.blocks.x + t.block.x] = ours;
        a.candidates[row * t.blocks.x + t.block.x] = first;
      }
    },
    {
      name: 'drawToken',
      writes: ['scores', 'candidates'],
      helpers: { keyOf, mix, floatAt },
      constants: { ...FIELDS, RANDOM, FILTERED },
    },
  ),
);

/**
 * Reduces the candidates from `draw` to one token, or to -1 if the row's logits are unsound. There is a block for each row,
 * with a thread for each candidate. It asserts nothing, since a fault would mark the results of every row.
 */
export const commit = memoise(() =>
  kernel(
    { scores: 'f32[]', candidates: 'i32[]', settings: 'i32[]', latest: 'i32[]', tokens: 'i32[]' },
    ({ scores, candidates, settings, latest, tokens }, t, c) => {
      const row = t.block.x;
      const score = scores[t.global.x];
      const candidate = candidates[t.global.x];
      const slot = settings[row * c.RECORD + c.SLOT];
      const best = t.blockMax(score);
      const first = t.blockMin(score === best ? candidate : 2147483647);
      if (t.local.x > 0) return;
      tokens[row] = best > -Infinity ? first : -1;
      if (slot >= 0) latest[slot] = best > -Infinity ? first : 0;
    },
    { name: 'commitTokens', writes: ['latest', 'tokens'], constants: FIELDS },
  ),
);
