// How printed kernels are called, and how they report faults. Printers and back ends both follow this file.

import type { Monitor } from './monitor.js';
import type { TileShape, View } from './tiles.js';

/** Facts about a launch that the printed code may rely on. Each combination in use is compiled once. */
export interface Variant {
  /** An array or the launch has 2³⁰ elements or more, so indices are 64 bits wide. */
  readonly wide: boolean;
  /** No array that the kernel writes overlaps another argument. */
  readonly distinct: boolean;
  /** Every array starts on a 16-byte boundary. */
  readonly aligned: boolean;
  /**
   * The kernel may start before the previous one has ended (programmatic dependent launch, from sm_90), so it waits for
   * that one before it touches memory.
   */
  readonly overlapped?: boolean;
  /**
   * The kernel is overlapped, and nothing that may still be running writes its streamed arrays, so it loads those
   * before it waits.
   */
  readonly ahead?: boolean;
  /** Every warp of a block is full, so shuffles need no mask. */
  readonly wholeWarps?: boolean;
}

/**
 * The entry point of printed C is `extern "C" __global__ void <entry>(...)`, with these parameters:
 *
 * - for each of the kernel's own, in schema order: an array is `T*` and then `long long` length; a scalar is its
 *   own C type, except that f16 and bf16 come as `float` and bool as `unsigned char`;
 * - `long long` threads along x, then `unsigned` along y and z. Threads past these do nothing. With a launch by
 *   blocks they are blocks × block, so kernels that need whole blocks print no such guard;
 * - `FreshetLog*`, `unsigned long long` origin and `const unsigned*` replay, to pass on to `freshet_fault`;
 * - only if it has a grid barrier, `unsigned*`: two words for that, which start as zeros and which each launch must
 *   leave fit for the next, whatever its size;
 * - only if it has tensor maps, `unsigned` with a bit for each that is valid, and then the maps themselves.
 */
export const HIDDEN_PARAMETERS = 7;

/** How the copy engine sees a view, and the part of it that one bulk copy moves. */
export interface TensorMap extends TileShape {
  readonly view: View;
  readonly swizzled: boolean;
  /** A bulk store writes whole 16-byte runs, even past the end of a row, so it needs rows that end with one. */
  readonly stores: boolean;
  /** Loads round f32 to tf32. */
  readonly tf32: boolean;
}

/** What a GPU's launch of a kernel with block tiles needs. Its block may have more threads than the program sees. */
export interface TileLaunch {
  readonly threads: number;
  readonly sharedBytes: number;
  readonly maps: readonly TensorMap[];
}

export const FAULT_LOG = {
  /** Device memory: the address of the host's part, two counters, the address of the prints, the claims, and the stop words. */
  deviceBytes: 24 + 8 * (256 + 4096) + 4 * 256,
  /**
   * A fault in a graph stores its replay's number in a stop word. The address of the graph's replay word selects which
   * one.
   */
  stopsOffset: 24 + 8 * (256 + 4096),
  /** Pinned memory: two flags (something is new; something was dropped), then the records from `recordsOffset`. */
  recordsOffset: 64,
  recordBytes: 64,
  records: 4096,
} as const;

/**
 * The C that every printed kernel with a check starts with. Only a launch's first fault is logged, so a million
 * bad threads cannot overflow the log.
 */
export const FAULT_PRELUDE = `
struct FreshetRecord {
  unsigned full, site, replay, thread[3], block[3];
  int row;
  unsigned long long origin;
  long long index, bound;
};
struct FreshetHostLog { unsigned fresh, dropped, unused[14]; FreshetRecord records[${FAULT_LOG.records}]; };
struct FreshetLog { volatile FreshetHostLog* host; unsigned count, printed; volatile void* prints; unsigned long long claims[256], printers[4096]; unsigned stops[256]; };
static __device__ __noinline__ void freshet_fault(
    FreshetLog* log, unsigned long long origin, const unsigned* replay, unsigned site, long long index, long long bound,
    int row = 0) {
  unsigned turn = replay ? *(const volatile unsigned*)replay : 0u;
  unsigned long long key = origin + ((unsigned long long)turn << 32);
  if (replay) log->stops[((unsigned long long)replay >> 6) & 255u] = turn;
  unsigned long long* claim = &log->claims[(unsigned)(origin + turn * 31u) & 255u];
  if (*(volatile unsigned long long*)claim == key || atomicExch(claim, key) == key) return;
  volatile FreshetHostLog* host = log->host;
  volatile FreshetRecord* record = &host->records[atomicAdd(&log->count, 1u) % ${FAULT_LOG.records}u];
  if (record->full) {
    host->dropped = 1u;
  } else {
    record->site = site; record->replay = turn; record->origin = origin; record->index = index; record->bound = bound;
    record->row = row;
    record->thread[0] = threadIdx.x; record->thread[1] = threadIdx.y; record->thread[2] = threadIdx.z;
    record->block[0] = blockIdx.x; record->block[1] = blockIdx.y; record->block[2] = blockIdx.z;
    __threadfence_system();
    record->full = 1u;
  }
  __threadfence_system();
  host->fresh = 1u;
  __threadfence_system();
}
`;

/** Pinned memory: a flag that something is new, one that something was dropped, and then the records. */
export const PRINT_LOG = { recordsOffset: 64, recordBytes: 96, records: 4096, mostValues: 8 } as const;

/** Follows `FAULT_PRELUDE` in a kernel that prints. Floats are passed as the bits of a double, and integers widened. */
export const PRINT_PRELUDE = `
struct FreshetPrint { unsigned full, print, replay, order; unsigned long long origin, unused, values[${PRINT_LOG.mostValues}]; };
struct FreshetPrints { unsigned fresh, dropped, unused[14]; FreshetPrint records[${PRINT_LOG.records}]; };
static __device__ __noinline__ void freshet_print(
    FreshetLog* log, unsigned long long origin, const unsigned* replay, unsigned print, int count, const unsigned long long* values) {
  volatile FreshetPrints* host = (volatile FreshetPrints*)log->prints;
  unsigned order = atomicAdd(&log->printed, 1u);
  unsigned at = order % ${PRINT_LOG.records}u;
  // A record is claimed in device memory, and the claim lasts for its launch, so no two threads ever share one.
  unsigned long long key = origin + ((unsigned long long)(replay ? *(const volatile unsigned*)replay : 0u) << 32);
  if (host->records[at].full || atomicExch(&log->printers[at], key) == key) {
    host->dropped = 1u;
  } else {
    volatile FreshetPrint* record = &host->records[at];
    record->order = order;
    record->print = print; record->replay = replay ? *(const volatile unsigned*)replay : 0u; record->origin = origin;
    for (int i = 0; i < count; i++) record->values[i] = values[i];
    __threadfence_system();
    record->full = 1u;
  }
  __threadfence_system();
  host->fresh = 1u;
}
`;

export type Triple = readonly [x: number, y: number, z: number];

/** The place of the thread or block numbered `flat`, counted with x fastest, among `sizes`. */
export function placeIn([x, y]: Triple, flat: number): Triple {
  return [flat % x, Math.floor(flat / x) % y, Math.floor(flat / (x * y))];
}

/** Makes a permutation of the numbers from 0 up to `count`, as a function from each step to its number. */
export type Shuffle = (count: number) => (turn: number) => number;

/** One launch of a kernel on the CPU device. */
export interface CpuLaunch {
  /** In schema order: a typed array of the dtype's `storage`, or a scalar (a bigint for i64 and u64, else a number). */
  readonly args: readonly unknown[];
  readonly blocks: Triple;
  readonly block: Triple;
  readonly threads: Triple;
  /** Bytes of dynamic shared memory. */
  readonly sharedBytes: number;
  /** Called for every failed check, with the thread's coordinates in its block and the block's in the grid. */
  fault(site: number, index: number, bound: number, thread: Triple, block: Triple, row: number): void;
  /** Called for every `t.print`, with its number in the program and its values. */
  print(print: number, values: readonly (number | bigint)[]): void;
  /** Receives every access and barrier, if the launch is being checked for races. */
  readonly monitor?: Monitor;
  /** Chooses the order of threads, and of a child's or a cooperative launch's blocks. Otherwise they run in turn. */
  readonly shuffle?: Shuffle;
}

/** Runs the blocks numbered `first` up to `end`, counted with x fastest, so that a launch can run in slices. */
export type CpuKernel = (launch: CpuLaunch, first: number, end: number) => void;
