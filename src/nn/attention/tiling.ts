// Chooses the tiles of each pass of attention, from what fits the card and what the problem fills.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import type { Problem } from './problem.js';

export const LARGEST_TILED_SIZE = 256;

/** A block keeps `M` queries, or keys, and goes over the others `N` at a time. */
export interface Tile {
  readonly M: number;
  readonly N: number;
  readonly WARPS: number;
  readonly STAGES: number;
}

/** The pass that finds the output, the queries' gradient, and the gradients of keys, of values or of both. */
export type Pass = 'forward' | 'queries' | 'keys' | 'values' | 'both';

/** Tiles are as wide as a head, rounded up to a whole number of the tensor cores' steps. */
export function widthOf(size: number): number {
  return size <= 32 ? Math.ceil(size / 16) * 16 : Math.ceil(size / 32) * 32;
}

/** The tiles that fit a thread's registers and a block's shared memory, with two stages if any do. */
const fitting = memoise(
  (pass: Pass, D: number, DV: number, bytes: number, maskBytes: number, arch: number, sharedBytes: number): Tile[] => {
    const sums = { forward: DV, queries: D, keys: D, values: DV, both: D + DV }[pass];
    const keptWidth = pass === 'forward' || pass === 'values' ? D : D + DV;
    const scores = pass === 'forward' || pass === 'values' ? 1.5 : 2.5;
    const ahead = arch >= 80;
    const suits = ({ M, N, WARPS }: Tile, stages: number): boolean => {
      const bands = M / (16 * WARPS);
      const registers = (bands * (sums + scores * N)) / 2 + (bytes === 4 ? 24 + 24 * bands : arch === 90 ? 0 : 16);
      const most = WARPS === 4 || arch === 90 ? (D > 64 ? 208 : 224) : 144;
      const scratch = ahead ? 2048 * WARPS + 4096 : 2 * M * N * bytes + 4096;
      const total = M * keptWidth * bytes + stages * (N * (D + DV) * bytes + M * N * maskBytes) + scratch;
      return (registers <= most || (N === 16 && bands === 1)) && total <= sharedBytes;
    };
    const blocks = ahead
      ? [
          [128, 8],
          [64, 4],
        ]
      : [[64, 4]];
    // In f32, a warp with 32 rows splits each operand into tf32 half as often for each product.
    if (ahead && pass === 'forward' && bytes === 4) blocks.push([256, 8]);
    // A third warpgroup hides more of a small head's softmax.
    if (arch === 90 && pass === 'forward' && bytes === 2 && D + DV <= 128 && maskBytes === 0) blocks.push([192, 12]);
    const widest = bytes === 4 && pass !== 'forward' ? (pass === 'queries' ? 64 : 32) : 128;
    const widths = [128, 112, 64, 32, 16].filter((N) => N <= widest);
    const tiles = blocks.flatMap(([M, WARPS]) => widths.map((N) => ({ M, N, WARPS, STAGES: 3 })));
    const staged = tiles.filter((it) => ahead && suits(it, 2));
    return staged.length > 0 ? staged : tiles.filter((it) => suits(it, 1));
  },
);

/** Undefined if no tile fits the card. */
export function tileFor({ form, sizes, stream }: Problem, pass: Pass): Tile | undefined {
  const { arch = 0, sharedBytes, processors } = stream.device.info;
  const { bytes } = DTYPES[form.TYPE];
  const byKeys = pass !== 'forward' && pass !== 'queries';
  const [kept, passed] = byKeys ? [sizes.keys, sizes.queries] : [sizes.queries, sizes.keys];
  const heads = (sizes.rows * sizes.heads) / (byKeys ? sizes.group : 1);
  const maskBytes = form.mask && form.MASK_BY_QUERY ? DTYPES[form.mask].bytes : 0;
  const costOf = ({ M, N }: Tile): number => {
    // Lengths of up to two tiles are worth a closer fit. For longer ones, that would only mean more compiles.
    if (N === 112 && (passed > 224 || passed <= 128 || form.PAGE > 0)) return Number.POSITIVE_INFINITY;
    // Adding a mask takes as many registers again as the scores, which a wide head's forward pass cannot spare.
    if (N > 64 && pass === 'forward' && form.VALUE_SIZE > 64 && (form.mask ?? 'bool') !== 'bool')
      return Number.POSITIVE_INFINITY;
    // A crowd's decode step only streams its pages, and reads less past the end of each row with narrower tiles.
    if (N > 64 && arch === 90 && form.FOLDED && form.PAGE > 0 && form.SIZE > 64 && heads >= 2 * processors)
      return Number.POSITIVE_INFINITY;
    const slants = form.LIMITS_AFTER || form.LIMITS_BEFORE;
    // Two blocks of four warps share a processor if their heads are small.
    const few = form.SIZE <= 64 && bytes === 2 ? 0.9 : 0.7;
    const byHeight = M === 64 ? few : M === 128 ? 1 : M === 256 ? 1.25 : slants || form.PAGE > 0 ? 0.9 : 1.13;
    const speed = byHeight * (N / (N + (bytes === 4 ? 6 : 40)));
    const length = passed + (slants && !form.FOLDED ? M : 0);
    return (Math.max(heads * Math.ceil(kept / M), processors) * M * Math.ceil(length / N) * N) / speed;
  };
  const tiles = fitting(pass, widthOf(form.SIZE), widthOf(form.VALUE_SIZE), bytes, maskBytes, arch, sharedBytes);
  return tiles.reduce((best, tile) => (costOf(tile) < costOf(best) ? tile : best), tiles[0]);
}
