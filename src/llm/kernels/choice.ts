// Samples each row's next token, and decides whether the row has finished.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread } from '../../index.js';
import { keyOf } from './filters.js';

/** The finish reasons. The second word of a row's report is an index into this list. */
export const FINISHES = [undefined, 'stop', 'length'] as const;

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
export const draw = memoise((RANDOM: boolean) =>
  kernel(
    {
      ...{ logits: 'f32[]', vocabulary: 'i32', temperature: 'f32', seedLow: 'u32', seedHigh: 'u32' },
      ...{ lengths: 'i32[]', floors: 'u32[]', scores: 'f32[]', candidates: 'i32[]' },
    } as const,
    (a, t, { keyOf, mix, RANDOM }) => {
      const row = t.block.y;
      let [floor, inner, outer] = [t.u32(0), t.u32(0), t.u32(0)];
      if (RANDOM) {
        floor = a.floors[row];
        const position = t.u32(a.lengths[row]);
        inner = mix(t, mix(t, mix(t, mix(t, a.seedLow + 0x9e3779b9) + a.seedHigh) + t.u32(row)) + position);
        outer = mix(t, mix(t, mix(t, mix(t, position + 0x7f4a7c15) + t.u32(row)) + a.seedHigh) + a.seedLow);
      }
      let best = t.f32(-Infinity);
      let token = 0;
      for (let i = t.global.x; i < a.vocabulary; i += t.threads.x) {
        let score = a.logits[row * a.vocabulary + i];
        if (RANDOM) {
          // Uniform values near zero give the largest noise and so decide the winner. log1p keeps their precision.
          const uniform = (t.f32(mix(t, mix(t, t.u32(i) + inner) + outer)) + 0.5) / 4294967808;
          if (keyOf(t, score) >= floor) score -= a.temperature * Math.log(-Math.log1p(-uniform));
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
    { name: 'drawToken', writes: ['scores', 'candidates'], helpers: { keyOf, mix }, constants: { RANDOM } },
  ),
);

/**
 * Reduces the candidates from `draw` to one token, and checks for a stop. There is a block for each row, with a thread
 * for each candidate. A row that has already finished is left unchanged.
 */
export const advance = memoise(() =>
  kernel(
    {
      scores: 'f32[]',
      candidates: 'i32[]',
      stops: 'i32[]',
      left: 'i32[]',
      active: 'i32[]',
      tokens: 'i32[]',
      reports: 'i32[]',
    },
    ({ scores, candidates, stops, left, active, tokens, reports }, t) => {
      const row = t.block.x;
      const score = scores[t.global.x];
      const candidate = candidates[t.global.x];
      const [going, remaining] = [active[row], left[row] - 1];
      const best = t.blockMax(score);
      const first = t.blockMin(score === best ? candidate : 2147483647);
      const token = best > -Infinity ? first : 0;
      let matches = 0;
      for (let i = t.local.x; i < stops.length; i += t.blockSize.x) if (stops[i] === token) matches = 1;
      const stopped = t.blockMax(matches);
      if (t.local.x > 0 || going === 0) return;
      t.assert(best > -Infinity, "the model's logits are NaN, or none is finite", 0, 0, row);
      const finish = stopped === 1 ? 1 : remaining <= 0 ? 2 : 0;
      tokens[row] = token;
      left[row] = remaining;
      active[row] = finish === 0 ? 1 : 0;
      t.store(reports, 2 * row, [token, finish]);
    },
    { name: 'advanceRows', writes: ['left', 'active', 'tokens', 'reports'] },
  ),
);
