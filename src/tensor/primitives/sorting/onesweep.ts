// Sorts long rows by Onesweep (Adinets and Merrill, 2022). One launch counts every digit of every row. Each pass then reads and
// writes the elements once, and a block learns where its tile's go by looking back at the counts that earlier tiles publish.

import { memoise } from '../../../base/containers/memoise.js';
import { kernel } from '../../../kernel/kernel.js';
import type { KernelArray, Thread } from '../../../kernel/thread.js';
import { awaitWord, takeTicket } from '../waiting.js';
import { DIGITS, digitOf, keyOf, keysOf, sortingSchema } from './keys.js';
import { assignSlots, COUNTERS, countDigits, mostItemsOf, placeOf } from './ranking.js';

/** Adds to `state`, which starts with [rows, passes, digits]. A block takes `chunk` elements of a row. */
export const countAllDigits = memoise((dtype: 'f32') =>
  kernel(
    { x: `${dtype}[]`, state: 'i32[]', length: 'i32', chunk: 'i32', flip: keysOf(dtype).KEY },
    ({ x, state, length, chunk, flip }, t, c) => {
      const counts = t.shared('i32', c.PASSES * 256);
      const thread = t.i32(t.local.x) & 255;
      const chunks = Math.ceil(length / chunk);
      const row = Math.trunc(t.block.x / chunks);
      const start = t.i32(t.block.x % chunks) * chunk;
      const end = Math.min(start + chunk, length);
      for (let pass = 0; pass < c.PASSES; pass++) counts[256 * pass + thread] = 0;
      t.barrier();
      const mine = t.array(c.HELD, 8);
      for (let place = start + thread; place < end; place += 8 * 256) {
        for (let i = 0; i < 8; i++) mine[i] = x[row * length + Math.min(place + 256 * i, end - 1)];
        for (let i = 0; i < 8; i++) {
          const key = c.keyOf(t, c, mine[i], flip);
          if (place + 256 * i < end)
            for (let pass = 0; pass < c.PASSES; pass++) t.atomicAdd(counts, 256 * pass + c.digitOf(t, key, pass), 1);
        }
      }
      t.barrier();
      for (let pass = 0; pass < c.PASSES; pass++) {
        const count = counts[256 * pass + thread];
        if (count > 0) t.atomicAdd(state, (row * c.PASSES + pass) * 256 + thread, count);
      }
    },
    {
      name: 'sortCount',
      writes: ['state'],
      helpers: { keyOf, digitOf },
      constants: { ...keysOf(dtype) },
      maxThreads: DIGITS,
    },
  ),
);

/**
 * A tile's word for a digit is zero until it is published. Then it is 1 + the tile's count, or -1 - the count in the row up to and
 * including the tile. This sums the words before `own`, back to one of the second kind, and reads four at a time.
 */
function lookBack(
  t: Thread,
  c: { awaitWord: typeof awaitWord },
  state: KernelArray,
  own: number,
  tile: number,
): number {
  const words = t.array('i32', 4);
  let total = 0;
  let isDone = tile === 0;
  for (let back = 1; !isDone && back <= tile; back += 4) {
    for (let i = 0; i < 4; i++) words[i] = t.atomicLoad(state, own - 256 * Math.min(back + i, tile));
    for (let i = 0; i < 4; i++) {
      if (!isDone) {
        const word = c.awaitWord(t, state, own - 256 * (back + i), words[i]);
        total += Math.abs(word) - 1;
        isDone = word <= 0 || back + i === tile;
      }
    }
  }
  return total;
}

/**
 * Moves every element by one digit, and its index if the sort is `INDEXED`. From `words` on, `state` has this pass's counter of tickets
 * and then its [tiles, digits].
 */
export const sortPass = memoise((dtype: 'f32', GIVEN: boolean, INDEXED: boolean) =>
  kernel(
    { ...sortingSchema(dtype), state: 'i32[]', pass: 'i32', words: 'i64' },
    ({ x, given, values, indices, length, flip, state, pass, words }, t, c) => {
      const { ITEMS, TILE } = c;
      const staged = t.shared(c.HELD, TILE);
      const origins = t.shared('i32', c.INDEXED ? TILE : c.COUNTERS);
      const counts = t.shared('i32', c.COUNTERS);
      const moves = t.shared('i32', 256);
      const thread = t.i32(t.local.x) & 255;
      const ticket = c.takeTicket(t, state, t.index(words));
      const tiles = Math.ceil(length / TILE);
      const row = t.index(Math.trunc(ticket / tiles));
      const tile = ticket % tiles;
      const first = row * length + tile * TILE;
      const size = Math.min(TILE, length - tile * TILE);

      const mine = t.array(c.HELD, ITEMS);
      const slots = t.array('i32', ITEMS);
      for (let item = 0; item < ITEMS; item++)
        mine[item] = x[first + Math.min(c.placeOf(thread, item, ITEMS), size - 1)];
      const inRow = state[(row * c.PASSES + pass) * 256 + thread];
      // Where a whole row has one digit, as small integers do in their high bytes, no element moves.
      if (t.blockAny(inRow === length)) {
        for (let item = 0; item < ITEMS; item++) {
          const place = c.placeOf(thread, item, ITEMS);
          if (place < size) {
            values[first + place] = mine[item];
            if (c.INDEXED) indices[first + place] = c.GIVEN ? given[first + place] : tile * TILE + place;
          }
        }
        return;
      }
      // Places past the row's end get the last digit, so they stay at the end. No tile reads the last one's counts.
      for (let item = 0; item < ITEMS; item++) {
        const digit = c.digitOf(t, c.keyOf(t, c, mine[item], flip), pass);
        slots[item] = c.placeOf(thread, item, ITEMS) < size ? digit : 255;
      }
      const count = c.countDigits(t, thread, slots, origins, counts);
      const own = t.index(words) + (t.index(ticket) + 1) * 256 + thread;
      t.atomicStore(state, own, 1 + count);

      const start = c.assignSlots(t, thread, count, slots, counts);
      const from = t.array('i32', ITEMS);
      for (let item = 0; item < ITEMS; item++) staged[slots[item] & (TILE - 1)] = mine[item];
      for (let item = 0; item < ITEMS; item++) {
        const place = Math.min(c.placeOf(thread, item, ITEMS), size - 1);
        from[item] = c.GIVEN ? given[first + place] : tile * TILE + place;
      }
      const earlier = c.lookBack(t, c, state, own, tile);
      // One tile in eight is enough to keep the look short. The rest of it then runs even where blocks run one at a time.
      if (tile % 8 === 1) t.atomicStore(state, own, -1 - (earlier + count));
      if (c.INDEXED) for (let item = 0; item < ITEMS; item++) origins[slots[item] & (TILE - 1)] = from[item];
      moves[thread] = t.blockScan(inRow) - inRow + earlier - start;
      t.barrier();

      for (let item = 0; item < ITEMS; item++) {
        const slot = 256 * item + thread;
        const value = staged[slot];
        const to = row * length + moves[c.digitOf(t, c.keyOf(t, c, value, flip), pass)] + slot;
        if (slot < size) {
          values[to] = value;
          if (c.INDEXED) indices[to] = origins[slot];
        }
      }
    },
    {
      name: 'sortPass',
      writes: ['values', 'indices', 'state'],
      helpers: { keyOf, digitOf, placeOf, countDigits, assignSlots, takeTicket, awaitWord, lookBack },
      constants: {
        ...keysOf(dtype),
        GIVEN,
        INDEXED,
        ITEMS: mostItemsOf(dtype),
        TILE: DIGITS * mostItemsOf(dtype),
        COUNTERS,
      },
      maxThreads: DIGITS,
      minBlocks: 3,
    },
  ),
);
