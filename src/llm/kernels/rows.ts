// The kernels of `model.forward`, whose tokens are padded rows that the host cannot see.

import { memoise } from '../../base/containers/memoise.js';
import { kernel } from '../../index.js';

/**
 * Claims each row's next positions in the cache for `width` tokens from column `skipped`, with a block for each row. Padding
 * gets the position -1. A row that does not fit raises a fault and is treated as all padding, so that no later kernel writes
 * for it. A token id that is out of range raises a fault too.
 */
export const claim = memoise(() =>
  kernel(
    {
      ...{ tokens: 'i32[]', counts: 'i32[]', stride: 'i32', skipped: 'i32', width: 'i32' },
      ...{ vocabulary: 'i32', capacity: 'i32', lengths: 'i32[]' },
      ...{ starts: 'i32[]', ids: 'i32[]', positions: 'i32[]', pages: 'i32[]' },
    } as const,
    (a, t) => {
      const row = t.block.x;
      const start = a.lengths[row];
      const wanted = Math.max(0, Math.min(a.width, a.counts[row] - a.skipped));
      const fits = start >= 0 && start <= a.capacity - wanted;
      t.assert(fits, 'a write would pass the end of the cache', start, a.capacity, row);
      const count = fits ? wanted : 0;
      for (let i = t.local.x; i < a.width; i += t.blockSize.x) {
        const id = a.tokens[row * a.stride + a.skipped + i];
        const known = id >= 0 && id < a.vocabulary;
        t.assert(known || i >= count, 'a token id is out of range', id, a.vocabulary, row);
        a.ids[row * a.width + i] = known ? id : 0;
        a.positions[row * a.width + i] = i < count ? start + i : -1;
        a.pages[row * a.width + i] = row;
      }
      t.barrier();
      if (t.local.x === 0) {
        a.starts[row] = start;
        a.lengths[row] = start + count;
      }
    },
    { name: 'claimPositions', writes: ['lengths', 'starts', 'ids', 'positions', 'pages'] },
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
