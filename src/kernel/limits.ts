// The sizes past which a kernel is refused.

/**
 * Indices are 64 bits wide from this size on. It is half of i32's range, so that a loop that strides past the end
 * cannot wrap.
 */
export const WIDE_FROM = 2 ** 30;

export const LIMITS = {
  sourceCharacters: 1_000_000,
  /** The depth of statements and expressions, through helpers. Every pass over a kernel recurses this deep. */
  nesting: 400,
  /** Statements and expressions once helpers are inlined, which can grow exponentially. */
  nodes: 500_000,
  /** With a pointer and a length for each, this fits the 4 KiB that a GPU launch can pass. */
  parameters: 250,
  sharedBytes: 48 * 1024,
  /** For each array. */
  localBytes: 16 * 1024,
  /** For all of a thread's arrays. */
  totalLocalBytes: 256 * 1024,
  vectorElements: 16,
  /** In each constant that is an array or an object. */
  tableValues: 65_536,
  /** The nesting of a schema, or of a constant. */
  dataDepth: 16,
  blockThreads: 1024,
  tileSide: 256,
  /** Of one tile, in one thread's registers. */
  tileElements: 256,
  tileStages: 16,
  /** Shared memory for one stage of every tile. A card may have less. */
  tileBytes: 256 * 1024,
  /** Shared memory that block reductions and scans take: two 64-bit values for each warp. */
  collectiveBytes: 512,
  gridBarrierSeconds: 10,
  registers: 255,
  /** A child kernel uses its parent's index width, so its launch must fit 32-bit indices. */
  childThreads: WIDE_FROM - 1,
} as const;
