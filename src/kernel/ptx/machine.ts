// The contract between translated PTX and what runs it. kernel/ptx prints these calls, and check/ptx implements them.
//
// Every value is held as 32-bit words, floats too, so no bit of a NaN is lost and nothing is boxed. An address is its
// low word, its high word and a constant offset. A site is the number of an instruction that can be reported.

import type { Effect } from '../monitor.js';
import type { Variable } from './syntax/declarations.js';
import type { Library } from './syntax/places.js';
import type { SourceLine } from './types.js';

/** The high words of the generic addresses that are not in the caller's address space. */
export enum Window {
  First = 0x8000,
  Shared = 0x8002,
  Local = 0x8004,
  Parameters = 0x8006,
  Functions = 0x8008,
  /** The counter that cooperative groups use for a barrier of the grid. */
  Workspace = 0x800a,
}

/** Where an access of more than one word leaves what it loaded, or finds what it stores or an atomic's operands. */
export const LOADED = new Int32Array(8);
export const STORED = new Int32Array(8);
/** What a function returns. */
export const RETURNED = new Int32Array(1 << 14);

/** Where the launch's sizes and the running block's place are in `Machine.specials`. The first three have x, y and z. */
export enum Special {
  BlockSize = 0,
  GridSize = 3,
  Block = 6,
  DynamicSharedBytes = 9,
  /** The high word of the workspace's address, or 0 if the launch is not cooperative. */
  Workspace = 10,
  Count = 11,
}

/** Bits of an atomic access, beside those of its `Effect`. The host may be updating the same bytes. */
export const SYSTEM_SCOPE = 64;

/** Computes `next` from the `old` words and the operands, and says whether to store it. */
export type Update = (old: Int32Array, operands: Int32Array, next: Int32Array, shared: boolean) => boolean;

export interface Lane {
  readonly index: number;
  readonly x: number;
  readonly y: number;
  readonly z: number;
  /** The operands of the warp's operation that it waits at, and then its results. */
  a: number;
  b: number;
  c: number;
  result: number;
  flag: boolean;
  words: number[];
  /** Where it last waited, or ran out of fuel. */
  site: number;
  /** The origin of the user's call into a system header that is running, or -1. */
  caller: number;
  /** The end of the local memory that it uses. */
  stackTop: number;
  /** It has just looked at the same unchanged memory as last time, and should let others run. */
  polling: boolean;
}

/** An operation of the `lanes` of a warp whose bits are in `mask`. */
export type Collective = (lanes: readonly Lane[], mask: number) => void;

export enum Arrival {
  Sync,
  /** `bar.arrive`, which does not wait for other warps. */
  Pass,
}

/** The calls act for the running thread. After one that is said to park it, the thread must yield. */
export interface Machine {
  /** Each turn of a loop takes one, and the thread yields when none is left. */
  fuel: number;
  readonly parameters: Int32Array;
  readonly specials: Int32Array;
  /** Up to four bytes, with zeros above them. */
  load(site: number, low: number, high: number, offset: number, bytes: number): number;
  loadWords(site: number, low: number, high: number, offset: number, bytes: number): void;
  store(site: number, low: number, high: number, offset: number, bytes: number, value: number): void;
  storeWords(site: number, low: number, high: number, offset: number, bytes: number): void;
  /** Any access that is volatile or has a scope. */
  atomic(site: number, low: number, high: number, offset: number, bytes: number, effect: Effect, update: Update): void;
  acquire(device: boolean): void;
  release(device: boolean): void;
  /** Queues a copy to shared memory, of which the bytes past `sourceBytes` are zeros. */
  startCopy(
    site: number,
    to: number,
    low: number,
    high: number,
    offset: number,
    bytes: number,
    sourceBytes: number,
  ): void;
  commitCopies(): void;
  /** Makes the queued copies, but for the latest `groups` of those committed. With -1, the uncommitted ones too. */
  finishCopies(groups: number): void;
  /** Takes local memory, and gives its address. */
  push(site: number, bytes: number, align: number): number;
  /** Parks. `threads` is 0 for the whole block. Then `result` is how many gave a true `vote`, and `flag` whether all did. */
  barrier(site: number, id: number, threads: number, arrival: Arrival, vote: boolean): void;
  /** Parks until the lanes in `mask` have come to the same operation. With none, it is a barrier among them. */
  collective(site: number, mask: number, operation: Collective | undefined): void;
  /** Parks. Then `result` has the lanes that came to this site together. */
  converge(site: number): void;
  /** Parks for ever. */
  exit(): void;
  /** Nanoseconds. It counts as polling. */
  time(): number;
  trap(site: number, message: string): never;
  /** The functions that the driver supplies, which take and give words as any function does. */
  vprintf(site: number, ...words: number[]): void;
  malloc(site: number, ...words: number[]): void;
  free(site: number, ...words: number[]): void;
  assertFail(site: number, ...words: number[]): void;
}

export interface Translation {
  /** Runs a thread. If the kernel can yield, it returns a generator that has not started. */
  readonly start: (machine: Machine, lane: Lane) => Generator<void> | undefined;
  /** The distinct lines of its sites. */
  readonly origins: readonly SourceLine[];
  /** Each site's origin. It is complemented in a system header, where the lane's `caller` is a better one. */
  readonly sites: Int32Array;
  /** For each origin, the library whose code is there. */
  readonly libraries: readonly (Library | undefined)[];
  /** It has fences, or barriers for part of a block. */
  readonly usesClocks: boolean;
  readonly blockFences: boolean;
  /** It may have barriers for part of a warp. */
  readonly laneBarriers: boolean;
  readonly sharedOffsets: ReadonlyMap<Variable, number>;
  readonly reservedStart: number;
  readonly dynamicStart: number;
}
