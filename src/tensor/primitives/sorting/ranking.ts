// Sorts a block's tile stably by one digit. The block's 256 threads form eight groups of 32, whatever the size of a warp. Each group
// takes a run of the tile, 32 neighbours at a time, and finds equal digits among them by setting bits in shared memory.

import { DTYPES, type DType } from '../../../base/dtype.js';
import type { KernelArray, Thread } from '../../../kernel/thread.js';

/** The length of `masks` and of `counts`: one for each group and digit. */
export const COUNTERS = 2048;

/** The most elements that a thread takes. A tile of them and their indices fits in shared memory beside the counters. */
export const mostItemsOf = (dtype: DType): number => (DTYPES[dtype].bytes === 8 ? 8 : 16);

/** Where in the tile a thread's item is. */
export function placeOf(thread: number, item: number, items: number): number {
  return ((thread >> 5) * items + item) * 32 + (thread & 31);
}

/**
 * `slots` has the digit of each of the thread's items. This puts above each digit the number of earlier equal ones in its group.
 * Returns how often the digit that is the thread's own number occurs in the tile. `masks` is free again afterwards.
 */
export function countDigits(
  t: Thread,
  thread: number,
  slots: KernelArray,
  masks: KernelArray,
  counts: KernelArray,
): number {
  for (let group = 0; group < 8; group++) {
    masks[256 * group + thread] = 0;
    counts[256 * group + thread] = 0;
  }
  t.barrier();
  const bit = 1 << (thread & 31);
  for (let item = 0; item < slots.length; item++) {
    const at = 256 * (thread >> 5) + (slots[item] & 255);
    t.atomicOr(masks, at, bit);
    t.warpBarrier();
    const peers = masks[at];
    const before = counts[at];
    t.warpBarrier();
    const earlier = t.popCount(peers & (bit - 1));
    if (earlier === 0) {
      masks[at] = 0;
      counts[at] = before + t.popCount(peers);
    }
    t.warpBarrier();
    slots[item] |= (before + earlier) << 8;
  }
  t.barrier();
  let count = 0;
  for (let group = 0; group < 8; group++) count += counts[256 * group + thread];
  return count;
}

/** After `countDigits`, turns `slots` into the items' places in the sorted tile. Returns the first place of the thread's digit. */
export function assignSlots(t: Thread, thread: number, count: number, slots: KernelArray, counts: KernelArray): number {
  const start = t.blockScan(count) - count;
  let next = start;
  for (let group = 0; group < 8; group++) {
    const theirs = counts[256 * group + thread];
    counts[256 * group + thread] = next;
    next += theirs;
  }
  t.barrier();
  for (let item = 0; item < slots.length; item++)
    slots[item] = (slots[item] >> 8) + counts[256 * (thread >> 5) + (slots[item] & 255)];
  return start;
}
