// Sorting for the CPU device, where one thread takes a whole row in plain loops.

import { memoise } from '../../../base/containers/memoise.js';
import { kernel } from '../../../kernel/kernel.js';
import { digitOf, keyOf, keysOf, sortingSchema } from './keys.js';

/** Insertion keeps up to this many elements of a row. */
export const MOST_INSERTED = 128;

/** Keeps the first `kept` elements of the order as it goes. Once it has that many, most others fail one comparison. */
export const sortByInsertion = memoise((dtype: 'f32') =>
  kernel(
    { ...sortingSchema(dtype), kept: 'i32' },
    ({ x, values, indices, length, flip, kept }, t, c) => {
      const keys = t.array(c.KEY, c.MOST_INSERTED);
      const first = t.global.x * kept;
      for (let place = 0; place < length; place++) {
        const key = c.keyOf(t, c, x[t.global.x * length + place], flip);
        if (place >= kept && key >= keys[kept - 1]) continue;
        let slot = Math.min(place, kept - 1);
        for (; slot > 0 && keys[slot - 1] > key; slot--) {
          keys[slot] = keys[slot - 1];
          indices[first + slot] = indices[first + slot - 1];
        }
        keys[slot] = key;
        indices[first + slot] = place;
      }
      for (let slot = 0; slot < kept; slot++) values[first + slot] = x[t.global.x * length + indices[first + slot]];
    },
    {
      name: 'sortByInsertion',
      writes: ['values', 'indices'],
      helpers: { keyOf },
      constants: { ...keysOf(dtype), MOST_INSERTED },
    },
  ),
);

/** Moves every element by one digit. */
export const sortPassSerially = memoise((dtype: 'f32', GIVEN: boolean) =>
  kernel(
    { ...sortingSchema(dtype), pass: 'i32' },
    ({ x, given, values, indices, length, flip, pass }, t, c) => {
      const first = t.global.x * length;
      const next = t.array('i32', 257);
      for (let place = 0; place < length; place++)
        next[1 + c.digitOf(t, c.keyOf(t, c, x[first + place], flip), pass)]++;
      for (let digit = 1; digit < 256; digit++) next[digit] += next[digit - 1];
      for (let place = 0; place < length; place++) {
        const value = x[first + place];
        const to = first + next[c.digitOf(t, c.keyOf(t, c, value, flip), pass)]++;
        values[to] = value;
        indices[to] = c.GIVEN ? given[first + place] : place;
      }
    },
    {
      name: 'sortPassSerially',
      writes: ['values', 'indices'],
      helpers: { keyOf, digitOf },
      constants: { ...keysOf(dtype), GIVEN },
    },
  ),
);

/** The CPU device is slow at 64-bit integers, so it computes such keys once, and sorts by their two words. */
export const splitKeys = memoise((dtype: 'f32') =>
  kernel(
    { x: `${dtype}[]`, low: 'u32[]', high: 'u32[]', flip: keysOf(dtype).KEY },
    ({ x, low, high, flip }, t, c) => {
      const key = c.keyOf(t, c, x[t.global.x], flip);
      low[t.global.x] = t.u32(key);
      high[t.global.x] = t.u32(key >>> 32);
    },
    { name: 'splitKeys', writes: ['low', 'high'], helpers: { keyOf }, constants: { ...keysOf(dtype) } },
  ),
);
