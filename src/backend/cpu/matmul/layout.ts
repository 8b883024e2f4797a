// The sizes that a matmul's kernels and their callers agree on, and the layout of a thread's scratch memory.

import { DTYPES, type DType } from '../../../base/dtype.js';

/** The size of an element once it is widened to the type that sums it. */
export const wideBytesOf = (dtype: DType): number => Math.max(4, DTYPES[dtype].bytes);

/** A group is as many elements as fill two vectors once widened. Elements are read, packed and written in groups. */
export const GROUP_BYTES = 32;

/** Pitches are padded by a cache line, so that rows do not compete for one set of the cache. */
export const LINE_BYTES = 64;

/** A tile is this many rows by one group: its sums and operands fit sixteen registers. */
export const TILE_ROWS = 4;

/** The most that is packed at once: rows of the left operand, and widened bytes along k and along n. */
export const BLOCK = { rows: 256, depthBytes: 1024, widthBytes: 1024 } as const;
export const BLOCK_PITCH = BLOCK.depthBytes + LINE_BYTES;

/** The same limits for a thin matmul, which has few rows and reads its right operand in place, in long runs. */
export const THIN = { rows: 16, depthBytes: 8192, widthBytes: 8192 } as const;
export const THIN_PITCH = THIN.depthBytes + LINE_BYTES;

/** The number of columns in a tile of dot products, indexed by its number of rows minus one. */
export const DOT_COLUMNS: readonly number[] = [4, 3, 2, 2];

const REGION_BYTES = 320 << 10;
/** Where the widened operands and the sums lie in the scratch, and where the rest of it starts. */
export const SCRATCH = { left: 0, right: REGION_BYTES, sums: 2 * REGION_BYTES, spare: 3 * REGION_BYTES } as const;
