// What the fuser needs to know of a device, and how it spreads a reduction over threads.

import type { TileDevice } from '../../backend/fallback/tiling.js';
import { memoiseWeakly } from '../../base/containers/memoise.js';
import type { DType } from '../../base/dtype.js';
import type { Context } from '../../runtime/context.js';

export interface Tuning {
  /** Many threads, wide loads and shuffles pay. Otherwise plain loops do. */
  readonly parallel: boolean;
  readonly warpSize: number;
  readonly processors: number;
  /** Work on this many elements fills a GPU, so that the bytes it moves matter more than its launches. */
  readonly largeFrom: number;
  /** Whether a library's matmul has epilogues, which add a bias and apply an activation. */
  readonly epilogues?: boolean;
  /** Set where Freshet's own matmul is as fast as the library's, so that fusing work into it pays. */
  readonly tiles?: TileDevice;
  /** The types that `t.mma` multiplies on tensor cores. */
  readonly tensorCores: readonly DType[];
  /** Keep kernels light, at the price of more of them. */
  readonly segmented?: boolean;
  /** Set for an eager op, where each launch costs the host as much time as a small kernel takes. */
  readonly eager?: boolean;
}

export const BLOCK = 256;
export const HEAVIEST_SEGMENT = 24;
/** Each total that threads share may take 2 KiB of the 48 KiB of shared memory. */
export const MOST_TOTALS = 20;

export const tuningOf = memoiseWeakly(({ info }: Context): Tuning => {
  const { kind, parallel, warpSize } = info;
  // When the CPU device runs a GPU's kernels, it is tuned as a small GPU.
  const processors = kind === 'cpu' ? 4 : info.processors;
  const largeFrom = parallel ? 4096 * processors : Infinity;
  const tiles = info.arch === 90 && !info.emulatesTiles ? info : undefined;
  const tensorCores: DType[] = info.emulatesTiles ? [] : (info.arch ?? 80) < 80 ? ['f16'] : ['f16', 'bf16'];
  return { parallel, warpSize, processors, largeFrom, epilogues: kind !== 'cpu', tiles, tensorCores };
});

export function isLarge({ largeFrom }: Tuning, size: number): boolean {
  return size >= largeFrom;
}

export interface Spread {
  /** Threads that share a row. */
  readonly rowThreads: number;
  /** Neighbouring threads take neighbouring rows, rather than neighbouring elements of one row. */
  readonly acrossRows: boolean;
  /** With `acrossRows`, the most neighbouring rows that one thread takes, for wide loads. */
  readonly rowRun: number;
  /** Blocks that share a row. With more than one, they give partial results. */
  readonly splits: number;
}

const powerOfTwo = (value: number): number => 2 ** Math.ceil(Math.log2(Math.max(1, value)));

/** A block takes a row alone if that gives each thread at most this many light terms. */
const MOST_TERMS = 128;

/**
 * `denseRows` is 0 if memory runs along the reduced axes, and else the number of rows that one wide load can reach. `effort` is the
 * time that a term takes, where a plain load takes 1.
 */
export function spreadOf(tuning: Tuning, allRows: number, columns: number, denseRows: number, effort = 1): Spread {
  if (!tuning.parallel) return { rowThreads: 1, acrossRows: false, rowRun: 1, splits: 1 };
  const filling = tuning.processors * 4 * BLOCK;
  const acrossRows = denseRows > 0 && allRows > 1;
  const rowRun = acrossRows && allRows * columns > 8 * filling ? denseRows : 1;
  const rows = allRows / rowRun;
  let rowThreads: number;
  if (acrossRows) {
    // At least eight neighbouring rows, so that whole sectors of memory are read.
    const most = BLOCK / Math.min(powerOfTwo(rows), rowRun > 1 ? 16 : columns > 4096 ? 32 : 8);
    rowThreads = columns <= 16 ? 1 : Math.min(most, powerOfTwo(columns / 4), powerOfTwo(filling / rows));
  } else {
    const each = rows * columns > 16 * filling ? 16 : columns <= tuning.warpSize ? 1 : 4;
    rowThreads = Math.min(BLOCK, powerOfTwo(columns / each));
  }
  const blocks = Math.ceil((rows * rowThreads) / BLOCK);
  const wanted =
    blocks >= 2 * tuning.processors
      ? 1
      : Math.floor(((rowRun > 1 ? 4 : acrossRows ? 8 : 32) * tuning.processors) / blocks);
  const terms = (rowRun * columns) / rowThreads;
  const useful = terms * effort <= MOST_TERMS ? 1 : Math.floor(terms / Math.max(4, MOST_TERMS / 4 / effort));
  const splits = Math.max(1, Math.min(wanted, useful));
  // A small array comes from the cache, where loads that do not coalesce cost less than the launches that merge partial results.
  if (tuning.eager && acrossRows && splits > 1 && !isLarge(tuning, allRows * columns)) {
    const alongRows = spreadOf(tuning, allRows, columns, 0, effort);
    if (alongRows.splits === 1) return alongRows;
  }
  return { rowThreads, acrossRows, rowRun, splits };
}

/** The most columns that a thread keeps totals for, and the most totals in all. */
const COLUMN_TOTALS = { columns: 32, all: 64 } as const;

/**
 * A group that reduces rows can reduce its columns on the way. Each block then takes many rows in turn, and its threads
 * keep a total for each of their columns. Returns the number of blocks, or zero if the totals do not fit in registers.
 */
export function columnBlocksOf(tuning: Tuning, spread: Spread, rows: number, columns: number, totals: number): number {
  const { rowThreads, acrossRows, splits } = spread;
  const each = 8 * Math.ceil(columns / rowThreads / 8);
  const fits = each <= COLUMN_TOTALS.columns && each * totals <= COLUMN_TOTALS.all;
  if (acrossRows || splits > 1 || rowThreads === 1 || !fits || !isLarge(tuning, rows * columns)) return 0;
  return Math.min(Math.ceil((rows * rowThreads) / BLOCK / 2), (each > 8 ? 2 : 4) * tuning.processors);
}
