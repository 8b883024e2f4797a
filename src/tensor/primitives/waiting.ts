// Lets a block wait for a word from another block of its launch. A GPU starts blocks in no promised order, so each block takes a
// ticket, works on the tile of that number, and waits only for earlier tiles. Their blocks are running, or have finished.

import type { KernelArray, Thread } from '../../kernel/thread.js';

/** The next number from a counter that starts at zero, for every thread of the block. */
export function takeTicket(t: Thread, state: KernelArray, counter: number): number {
  const ticket = t.shared('i32', 1);
  if (t.local.x === 0) ticket[0] = t.i32(t.atomicAdd(state, counter, 1));
  t.barrier();
  return ticket[0];
}

/**
 * Reads a word again until it is not zero, if it was `seen` to be. The word carries its own data, so no fence is needed. After 2²⁴
 * reads, which take seconds, this faults and gives zero.
 */
export function awaitWord(t: Thread, state: KernelArray, at: number, seen: number): number {
  let word = seen;
  for (let turn = 0; word === 0 && turn < 1 << 24; turn++) word = t.atomicLoad(state, at);
  t.assert(word !== 0, 'a block waited in vain for an earlier one');
  return word;
}
