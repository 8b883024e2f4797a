// The kernels around the projections: they assign each token its cache position, embed it, and normalise it.

import { memoise } from '../../base/containers/memoise.js';
import { kernel } from '../../index.js';
import type { WeightDType } from '../weights/weights.js';

/**
 * Claims each row's next positions in the KV cache, with a block for each row. A token's slot is its position, or -1
 * for padding. A row that does not fit raises a fault and is treated as all padding, so that no later kernel writes for
 * it.
 */
export const claim = memoise(() =>
  kernel(
    {
      counts: 'i32[]',
      skipped: 'i32',
      width: 'i32',
      capacity: 'i32',
      firstRow: 'i32',
      lengths: 'i32[]',
      starts: 'i32[]',
      slots: 'i32[]',
    },
    ({ counts, skipped, width, capacity, firstRow, lengths, starts, slots }, t) => {
      const row = t.block.x;
      const start = lengths[row];
      const wanted = Math.max(0, Math.min(width, counts[row] - skipped));
      const fits = start >= 0 && start <= capacity - wanted;
      t.assert(fits, 'a write would pass the end of the cache', start, capacity, firstRow + row);
      const count = fits ? wanted : 0;
      for (let i = t.local.x; i < width; i += t.blockSize.x) slots[row * width + i] = i < count ? start + i : -1;
      t.barrier();
      if (t.local.x === 0) {
        starts[row] = start;
        lengths[row] = start + count;
      }
    },
    { name: 'claimPositions', writes: ['lengths', 'starts', 'slots'] },
  ),
);

/** Reads `width` tokens a row, from column `skipped` of rows that are `stride` long. Padding becomes zeros. */
export const embed = memoise((dtype: WeightDType, HIDDEN: number, LEARNED: boolean) =>
  kernel(
    {
      ...{ tokens: 'i32[]', stride: 'i32', skipped: 'i32', width: 'i32', firstRow: 'i32', slots: 'i32[]' },
      ...{ vocabulary: 'i32', table: `${dtype}[]`, positions: `${dtype}[]`, residual: 'f32[]' },
    } as const,
    (a, t, { HIDDEN, LEARNED }) => {
      const at = Math.trunc(t.global.x / HIDDEN);
      const column = t.global.x % HIDDEN;
      const row = Math.trunc(at / a.width);
      const token = a.tokens[row * a.stride + a.skipped + (at % a.width)];
      const slot = a.slots[at];
      const known = token >= 0 && token < a.vocabulary;
      t.assert(known || slot < 0, 'a token id is out of range', token, a.vocabulary, a.firstRow + row);
      let value = 0;
      if (known && slot >= 0) {
        value = a.table[t.index(token) * HIDDEN + column];
        if (LEARNED) value += a.positions[t.index(slot) * HIDDEN + column];
      }
      a.residual[t.global.x] = value;
    },
    { name: 'embed', writes: ['residual'], constants: { HIDDEN, LEARNED } },
  ),
);

/** RMSNorm or LayerNorm, with a block for each token. Only LayerNorm reads `shift`. */
export const normalise = memoise((dtype: WeightDType, HIDDEN: number, CENTRED: boolean, BLOCK: number) =>
  kernel(
    { residual: 'f32[]', scale: 'f32[]', shift: 'f32[]', epsilon: 'f32', out: `${dtype}[]` },
    ({ residual, scale, shift, epsilon, out }, t, { HIDDEN, CENTRED, BLOCK, EACH }) => {
      const first = t.block.x * HIDDEN;
      const values = t.array('f32', EACH);
      const scales = t.array('f32', EACH);
      let sum = t.f32(0);
      for (let i = 0; i < EACH; i++) {
        // With no branch between them, all these loads are in flight together.
        const column = Math.min(i * BLOCK + t.local.x, HIDDEN - 1);
        values[i] = residual[first + column];
        scales[i] = scale[column];
      }
      for (let i = 0; i < EACH; i++) if (i * BLOCK + t.local.x < HIDDEN) sum += values[i];
      let mean = t.f32(0);
      if (CENTRED) mean = t.blockSum(sum) / HIDDEN;
      let squares = t.f32(0);
      for (let i = 0; i < EACH; i++)
        if (i * BLOCK + t.local.x < HIDDEN) squares += (values[i] - mean) * (values[i] - mean);
      const factor = t.rsqrt(t.blockSum(squares) / HIDDEN + epsilon);
      for (let i = 0; i < EACH; i++) {
        values[i] = (values[i] - mean) * factor * scales[i];
        if (CENTRED) if (i * BLOCK + t.local.x < HIDDEN) values[i] += shift[i * BLOCK + t.local.x];
      }
      for (let i = 0; i < EACH; i++) if (i * BLOCK + t.local.x < HIDDEN) out[first + i * BLOCK + t.local.x] = values[i];
    },
    {
      name: 'normalise',
      writes: ['out'],
      constants: { HIDDEN, CENTRED, BLOCK, EACH: Math.ceil(HIDDEN / BLOCK) },
      maxThreads: BLOCK,
    },
  ),
);

/** Copies the hidden state of each row's last token to `last`, if that token is in this chunk of `width` tokens. */
export const keepLast = memoise(() =>
  kernel(
    { residual: 'f32[]', counts: 'i32[]', skipped: 'i32', width: 'i32', hidden: 'i32', last: 'f32[]' },
    ({ residual, counts, skipped, width, hidden, last }, t) => {
      const row = Math.trunc(t.global.x / hidden);
      const at = counts[row] - 1 - skipped;
      if (at >= 0 && at < width) last[t.global.x] = residual[(row * width + at) * hidden + (t.global.x % hidden)];
    },
    { name: 'keepLast', writes: ['last'] },
  ),
);
