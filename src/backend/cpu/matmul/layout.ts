// The sizes that a product's kernels and their callers agree on, and the layout of a thread's scratch memory.

/** Two vectors of sums. Elements are read, packed and written in groups that widen to this. */
export const GROUP_BYTES = 32;

/** Pitches are padded by a cache line, so that rows do not compete for one set of the cache. */
export const LINE_BYTES = 64;

/** A tile is this many rows by one group: its sums and operands fit sixteen registers. */
export const TILE_ROWS = 4;

/** The most that is packed at once: rows of the left operand, and widened bytes along k and along n. */
export const BLOCK = { rows: 256, depthBytes: 1024, widthBytes: 1024 } as const;
export const BLOCK_PITCH = BLOCK.depthBytes + LINE_BYTES;

/** The same for a thin product, whose right operand is read where it lies, in long runs. */
export const THIN = { rows: 16, depthBytes: 8192, widthBytes: 8192 } as const;
export const THIN_PITCH = THIN.depthBytes + LINE_BYTES;

/** The columns that a tile of dot products takes at once, by its rows less one. */
export const DOT_COLUMNS: readonly number[] = [4, 3, 2, 2];

const REGION_BYTES = 320 << 10;
/** Where the widened operands and the sums lie in the scratch, and where the rest of it starts. */
export const SCRATCH = { left: 0, right: REGION_BYTES, sums: 2 * REGION_BYTES, spare: 3 * REGION_BYTES } as const;
