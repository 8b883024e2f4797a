// A pool of equal blocks that kernels and their children allocate from, with no locks.
//
// Its state is made of lines of 32 words, so that partitions share no cache line. The first line holds the block
// length, the number of blocks, the number of partitions, the bitmap words in each, and the stride between them. A
// partition is a count of its allocations, a count of its frees, and then a bit for each block, set while it is taken.
// The helpers write these offsets as literals, since a helper cannot capture constants.

import type { DeviceBuffer, DType, Stream, Thread } from '../index.js';
import { checkWhole } from './arguments.js';

export interface PoolOptions<D extends DType> {
  readonly dtype: D;
  readonly blocks: number;
  /** The elements in a block. */
  readonly blockLength: number;
  /** At most this many. More of them spread contention further. */
  readonly partitions?: number;
}

export interface Pool<D extends DType = DType> {
  /** What `poolAllocate` and `poolFree` take. */
  readonly state: DeviceBuffer<'u32'>;
  /** The blocks. Each starts as zeros, and keeps its contents when it is freed. */
  readonly data: DeviceBuffer<D>;
  free(): void;
  [Symbol.dispose](): void;
}

const LINE = 32;
const MOST_ELEMENTS = 2 ** 31 - 1;

export function createPool<D extends DType>(
  stream: Stream,
  { dtype, blocks, blockLength, partitions = 32 }: PoolOptions<D>,
): Pool<D> {
  checkWhole('blockLength', blockLength, 1, MOST_ELEMENTS);
  checkWhole('blocks', blocks, 1, Math.min(2 ** 26, Math.floor(MOST_ELEMENTS / blockLength)));
  const words = Math.ceil(blocks / 32 / checkWhole('partitions', partitions, 1, 1024));
  const count = Math.ceil(blocks / 32 / words);
  const stride = Math.ceil((2 + words) / LINE) * LINE;
  const initial = new Uint32Array(LINE + count * stride);
  initial.set([blockLength, blocks, count, words, stride]);
  // The last partition's spare bits are marked as permanently taken.
  const lastBitmap = LINE + (count - 1) * stride + 2;
  for (let bit = blocks - (count - 1) * words * 32; bit < words * 32; bit++)
    initial[lastBitmap + (bit >> 5)] |= 1 << bit;

  // A kernel declares a read of all the data, which the checker would flag if none had been written.
  const data = stream.zeros(dtype, blocks * blockLength);
  const state = stream.upload(initial, { dtype: 'u32' });
  const free = (): void => {
    state.free();
    data.free();
  };
  return { state, data, free, [Symbol.dispose]: free };
}

/**
 * A kernel helper. Takes a block, and gives the index of its first element in the pool's data. With none left it faults,
 * and gives an index from which the whole block is out of range.
 */
export function poolAllocate(t: Thread, state: ArrayLike<number>): number {
  const blockLength = t.i32(state[0]);
  const partitions = t.i32(state[2]);
  const words = t.i32(state[3]);
  const stride = t.i32(state[4]);
  // Every child numbers its threads from zero, so the clock tells children apart.
  const home = t.i32(t.mulHi(t.u32(t.global.x + t.global.y + t.clock()) * t.u32(0x9e3779b9), t.u32(partitions)));
  let freesBefore = t.u32(0);
  for (let sweep = 0; sweep < 1024; sweep++) {
    for (let step = 0; step < partitions; step++) {
      const partition = (home + step) % partitions;
      const base = 32 + partition * stride;
      // Tickets start the threads of one partition at different bits.
      const ticket = t.atomicAdd(state, base, 1);
      for (let turn = 0; turn < words; turn++) {
        const word = (t.i32(ticket >>> 5) + turn) % words;
        let vacant = ~t.atomicLoad(state, base + 2 + word);
        for (let tries = 0; tries < 1024 && vacant !== 0; tries++) {
          const below = vacant << (31 - (ticket & 31));
          const bit = t.i32(below !== 0 ? (ticket & 31) - Math.clz32(below) : 31 - Math.clz32(vacant));
          vacant = ~t.atomicOr(state, base + 2 + word, t.u32(1) << bit);
          if (((vacant >>> bit) & 1) !== 0) {
            t.fence();
            return ((partition * words + word) * 32 + bit) * blockLength;
          }
        }
      }
    }
    // A block may have been freed behind the sweep. Only a sweep with no free during it shows that the pool is full.
    t.fence();
    let frees = t.u32(0);
    for (let partition = 0; partition < partitions; partition++) frees += t.atomicLoad(state, 33 + partition * stride);
    if (sweep > 0 && frees === freesBefore) break;
    freesBefore = frees;
    t.fence();
  }
  t.assert(false, 'the pool is exhausted. Free blocks sooner, or create it with more', state[1], state[1]);
  return -blockLength;
}

/** A kernel helper. Gives back the block that starts at `at`, and faults if no such block is taken. */
export function poolFree(t: Thread, state: ArrayLike<number>, at: number): void {
  const blockLength = t.i32(state[0]);
  const end = t.i32(state[1]) * blockLength;
  const valid = at >= 0 && at < end && at % blockLength === 0;
  t.assert(valid, 'this is not the start of a block of the pool. Free only what poolAllocate gave', at, end);
  if (!valid) return;
  const words = t.i32(state[3]);
  const block = Math.trunc(t.i32(at) / blockLength);
  const base = 32 + Math.trunc((block >> 5) / words) * t.i32(state[4]);
  const mask = t.u32(1) << (block & 31);
  // The next owner must not be overwritten by this one's last stores.
  t.fence();
  const before = t.atomicAnd(state, base + 2 + ((block >> 5) % words), ~mask);
  t.assert((before & mask) !== 0, 'this block of the pool is already free. Free each block once', at, end);
  t.fence();
  t.atomicAdd(state, base + 1, 1);
}
