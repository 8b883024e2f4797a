// Radix select: finds the key of each row's kth element a digit at a time, from the highest, and then lists the first k elements
// of the order as they lie in the row. A block takes `chunk` elements of a row, and waits for no other.

import { memoise } from '../../../base/containers/memoise.js';
import { kernel } from '../../../kernel/kernel.js';
import type { KernelArray, Thread } from '../../../kernel/thread.js';
import { DIGITS, digitOf, type Keys, keyOf, keysOf } from './keys.js';

/** The elements that a block lists at a time. */
export const LISTED = 8 * DIGITS;

/** `totals` is [rows, passes, digits]. `below` is [blocks, 257]: the keys in a block's chunk that are under each last digit. */
function schemaOf(dtype: 'f32') {
  const sizes = { length: 'i32', chunk: 'i32', k: 'i32' } as const;
  return { x: `${dtype}[]`, totals: 'i32[]', below: 'i32[]', flip: keysOf(dtype).KEY, ...sizes } as const;
}

/**
 * The kth key's digits from pass `lowest` up, with zeros under them, and how many of the first k keys share those digits. Every
 * block works this out from the totals, which saves a launch for each pass.
 */
function knownOf(t: Thread, c: Keys, totals: KernelArray, row: number, k: number, lowest: number) {
  const found = t.shared('i32', 2);
  const thread = t.i32(t.local.x);
  const key = t.array(c.KEY, 1);
  let wanted = k;
  for (let pass = c.PASSES - 1; pass >= lowest; pass--) {
    const count = totals[(row * c.PASSES + pass) * 256 + thread];
    const before = t.blockScan(count) - count;
    if (before < wanted && wanted <= before + count) {
      found[0] = thread;
      found[1] = wanted - before;
    }
    t.barrier();
    key[0] |= (c.PASSES === 8 ? t.u64(found[0]) : t.u32(found[0])) << (8 * pass);
    wanted = found[1];
  }
  return { key: key[0], wanted };
}

/** Counts one digit of the keys whose higher digits are those of the kth. The last pass, which is pass 0, also fills `below`. */
export const countCandidates = memoise((dtype: 'f32') =>
  kernel(
    { ...schemaOf(dtype), pass: 'i32' },
    ({ x, totals, below, flip, length, chunk, k, pass }, t, c) => {
      const counts = t.shared('i32', 256);
      const thread = t.i32(t.local.x) & 255;
      const chunks = Math.ceil(length / chunk);
      const row = Math.trunc(t.block.x / chunks);
      const start = t.i32(t.block.x % chunks) * chunk;
      const end = Math.min(start + chunk, length);
      counts[thread] = 0;
      const known = c.knownOf(t, c, totals, row, k, pass + 1).key;
      t.barrier();
      const mine = t.array(c.HELD, 8);
      let smaller = 0;
      for (let place = start + thread; place < end; place += 8 * 256) {
        for (let i = 0; i < 8; i++) mine[i] = x[row * length + Math.min(place + 256 * i, end - 1)];
        for (let i = 0; i < 8; i++) {
          const key = c.keyOf(t, c, mine[i], flip);
          if (place + 256 * i >= end) continue;
          if (key < known) smaller++;
          else if ((key - known) >>> (8 * pass) < 256) t.atomicAdd(counts, c.digitOf(t, key, pass), 1);
        }
      }
      const inChunk = t.blockSum(smaller);
      const count = counts[thread];
      if (count > 0) t.atomicAdd(totals, (row * c.PASSES + pass) * 256 + thread, count);
      if (pass > 0) return;
      below[t.block.x * 257 + thread + 1] = inChunk + t.blockScan(count);
      if (thread === 0) below[t.block.x * 257] = inChunk;
    },
    {
      name: 'selectCount',
      writes: ['totals', 'below'],
      helpers: { keyOf, digitOf, knownOf },
      constants: { ...keysOf(dtype) },
      maxThreads: DIGITS,
    },
  ),
);

/** Lists the keys under the kth, and the first of those that equal it. A block stops reading once it has listed all of its own. */
export const listSelected = memoise((dtype: 'f32') =>
  kernel(
    { ...schemaOf(dtype), values: `${dtype}[]`, indices: 'i32[]' },
    ({ x, totals, below, flip, length, chunk, k, values, indices }, t, c) => {
      const thread = t.i32(t.local.x);
      const chunks = Math.ceil(length / chunk);
      const row = Math.trunc(t.block.x / chunks);
      const start = t.i32(t.block.x % chunks) * chunk;
      const end = Math.min(start + chunk, length);
      const { key: last, wanted } = c.knownOf(t, c, totals, row, k, 0);
      const digit = c.digitOf(t, last, 0);

      const before = { smaller: 0, equal: 0 };
      for (let block = row * chunks + thread; block < t.block.x; block += 256) {
        before.smaller += below[block * 257 + digit];
        before.equal += below[block * 257 + digit + 1] - below[block * 257 + digit];
      }
      let smaller = t.blockSum(before.smaller);
      let equal = t.blockSum(before.equal);
      const [under, upTo] = [below[t.block.x * 257 + digit], below[t.block.x * 257 + digit + 1]];
      const finish = t.blockMax(smaller + under + Math.min(equal + upTo - under, wanted));

      const mine = t.array(c.HELD, 8);
      const kinds = t.array('i32', 8);
      for (let from = start; from < end && smaller + Math.min(equal, wanted) < finish; from += c.LISTED) {
        const first = from + 8 * thread;
        if (first + 8 <= end) {
          const run = t.load(x, row * length + first, 8);
          for (let i = 0; i < 8; i++) mine[i] = run[i];
        } else for (let i = 0; i < 8; i++) mine[i] = x[row * length + Math.min(first + i, end - 1)];
        // The low half of a word counts smaller keys, and the high half equal ones, so that one scan serves both.
        let count = 0;
        for (let i = 0; i < 8; i++) {
          const key = c.keyOf(t, c, mine[i], flip);
          kinds[i] = first + i >= end || key > last ? 0 : key < last ? 1 : 1 << 16;
          count += kinds[i];
        }
        const all = t.blockSum(count);
        if (all === 0) continue;
        let earlier = t.blockScan(count) - count;
        for (let i = 0; i < 8; i++) {
          const ties = equal + (earlier >> 16);
          if (kinds[i] === 1 || (kinds[i] > 1 && ties < wanted)) {
            const to = row * k + smaller + (earlier & 0xffff) + Math.min(ties, wanted);
            values[to] = mine[i];
            indices[to] = first + i;
          }
          earlier += kinds[i];
        }
        smaller += all & 0xffff;
        equal += all >> 16;
      }
    },
    {
      name: 'selectList',
      writes: ['values', 'indices'],
      helpers: { keyOf, digitOf, knownOf },
      constants: { ...keysOf(dtype), LISTED },
      maxThreads: DIGITS,
    },
  ),
);
