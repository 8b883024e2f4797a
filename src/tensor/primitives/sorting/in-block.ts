// Sorts rows that fit in a block's shared memory, in one launch. Only the first `kept` elements of each are written.

import { memoise } from '../../../base/containers/memoise.js';
import { kernel } from '../../../kernel/kernel.js';
import { DIGITS, digitOf, keyOf, keysOf, passesOf, sortingSchema } from './keys.js';
import { assignSlots, COUNTERS, countDigits, placeOf } from './ranking.js';

/** For short rows. A block takes as many as it has threads for, and each element counts those that come before it. */
export const sortByCounting = memoise((dtype: 'f32', GIVEN: boolean) =>
  kernel(
    { ...sortingSchema(dtype), kept: 'i32' },
    ({ x, given, values, indices, length, flip, kept }, t, c) => {
      const keys = t.shared(c.KEY, 256);
      const thread = t.i32(t.local.x) & 255;
      const rows = Math.trunc(256 / length);
      const place = thread % length;
      const row = t.block.x * rows + Math.trunc(thread / length);
      const at = row * length + place;
      const isElement = thread < rows * length && at < x.length;
      const value = x[isElement ? at : 0];
      const key = c.keyOf(t, c, value, flip);
      keys[thread] = key;
      t.barrier();
      if (!isElement) return;
      let rank = 0;
      for (let other = 0; other < length; other++) {
        const theirs = keys[(thread - place + other) & 255];
        rank += t.i32(other < place ? theirs <= key : theirs < key);
      }
      if (rank >= kept) return;
      values[row * kept + rank] = value;
      indices[row * kept + rank] = c.GIVEN ? given[at] : place;
    },
    {
      name: 'sortByCounting',
      writes: ['values', 'indices'],
      helpers: { keyOf },
      constants: { ...keysOf(dtype), GIVEN },
      maxThreads: DIGITS,
    },
  ),
);

/** The most elements that a thread of `sortTile` takes. A tile of them and their indices fits in shared memory beside the counters. */
export const MOST_TILE_ITEMS = 16;

/**
 * A radix sort of one row by each block. Places past the row's end get the last digit, so they stay at the end. For elements of 8 bytes
 * it moves only half of each key, the low half and then the high one, and reads the elements again by their indices.
 */
export const sortTile = memoise((dtype: 'f32', GIVEN: boolean, ITEMS: number) =>
  kernel(
    { ...sortingSchema(dtype), kept: 'i32' },
    ({ x, given, values, indices, length, flip, kept }, t, c) => {
      const { ITEMS, TILE } = c;
      const staged = t.shared(c.HELD, TILE);
      const origins = t.shared('i32', c.ORIGINS);
      const counts = t.shared('i32', c.COUNTERS);
      const thread = t.i32(t.local.x) & 255;
      const first = t.block.x * length;
      const mine = t.array(c.HELD, ITEMS);
      const from = t.array('i32', ITEMS);
      const slots = t.array('i32', ITEMS);
      for (let item = 0; item < ITEMS; item++) {
        from[item] = c.placeOf(thread, item, ITEMS);
        if (!c.HALVES) mine[item] = x[first + Math.min(from[item], length - 1)];
      }
      for (let pass = 0; pass < c.PASSES; pass++) {
        if (c.HALVES && pass % 4 === 0) {
          for (let item = 0; item < ITEMS; item++)
            mine[item] = t.u32(c.keyOf(t, c, x[first + Math.min(from[item], length - 1)], flip) >>> (8 * pass));
        }
        for (let item = 0; item < ITEMS; item++) {
          const digit = c.HALVES
            ? c.digitOf(t, mine[item], pass % 4)
            : c.digitOf(t, c.keyOf(t, c, mine[item], flip), pass);
          slots[item] = c.placeOf(thread, item, ITEMS) < length ? digit : 255;
        }
        c.assignSlots(t, thread, c.countDigits(t, thread, slots, origins, counts), slots, counts);
        for (let item = 0; item < ITEMS; item++) {
          staged[slots[item] & (TILE - 1)] = mine[item];
          origins[slots[item] & (TILE - 1)] = from[item];
        }
        t.barrier();
        for (let item = 0; item < ITEMS; item++) {
          mine[item] = staged[c.placeOf(thread, item, ITEMS)];
          from[item] = origins[c.placeOf(thread, item, ITEMS)];
        }
        t.barrier();
      }
      for (let item = 0; item < ITEMS; item++) {
        const place = c.placeOf(thread, item, ITEMS);
        if (place < kept) {
          values[t.block.x * kept + place] = c.HALVES ? x[first + from[item]] : mine[item];
          indices[t.block.x * kept + place] = c.GIVEN ? given[first + from[item]] : from[item];
        }
      }
    },
    {
      name: 'sortTile',
      writes: ['values', 'indices'],
      helpers: { keyOf, digitOf, placeOf, countDigits, assignSlots },
      // `origins` also holds the ranking's masks.
      constants: {
        ...keysOf(dtype),
        HALVES: passesOf(dtype) === 8,
        HELD: passesOf(dtype) === 8 ? ('u32' as 'f32') : keysOf(dtype).HELD,
        GIVEN,
        ITEMS,
        TILE: DIGITS * ITEMS,
        COUNTERS,
        ORIGINS: Math.max(DIGITS * ITEMS, COUNTERS),
      },
      maxThreads: DIGITS,
      minBlocks: 2,
    },
  ),
);
