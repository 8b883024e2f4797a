// Cuts the results of a batch of matmuls into blocks, and groups the blocks into chunks for the pool's threads.

/** Blocks are cut at multiples of this, which every tile's width divides. */
export const GRAIN = 16;

export type Cut = Readonly<Record<'blockRows' | 'blockColumns' | 'blocksPerChunk', number>>;

type Limits = Readonly<Record<'rows' | 'columns' | 'leastSide' | 'wanted' | 'worthwhile', number>>;

/** The length of the parts when `length` is cut evenly into at least `parts`, as near as the grain allows. */
const partOf = (length: number, parts: number): number => Math.ceil(length / parts / GRAIN) * GRAIN;

/**
 * Starts from blocks of at most `rows` by `columns`, and halves their longer side until there are `wanted` blocks or that
 * side is down to `leastSide`. `worthwhile` is the number of chunks that the work is large enough for.
 */
export function cutResult(batch: number, m: number, n: number, limits: Limits): Cut & { chunks: number } {
  let blockRows = partOf(m, Math.ceil(m / limits.rows));
  let blockColumns = partOf(n, Math.ceil(n / limits.columns));
  const count = (): number => batch * Math.ceil(m / blockRows) * Math.ceil(n / blockColumns);
  while (count() < limits.wanted && Math.max(blockRows, blockColumns) > limits.leastSide) {
    if (blockRows > blockColumns) blockRows = partOf(m, 2 * Math.ceil(m / blockRows));
    else blockColumns = partOf(n, 2 * Math.ceil(n / blockColumns));
  }
  const blocksPerChunk = Math.max(1, Math.floor(count() / limits.worthwhile));
  return { blockRows, blockColumns, blocksPerChunk, chunks: Math.ceil(count() / blocksPerChunk) };
}
