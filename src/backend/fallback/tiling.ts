// Chooses the tiles of a matmul, and how many blocks share each sum, by a model of the time that each choice takes.

import { DTYPES, type DType } from '../../base/dtype.js';
import type { DeviceInfo } from '../../command/protocol.js';

/** A block computes `rows` by `columns` of the result, from `depth` terms at a time. */
export interface Tile {
  readonly rows: number;
  readonly columns: number;
  readonly depth: number;
  readonly warps: number;
  readonly stages: number;
  /** The stages of the call's `b`, if that is streamed. */
  readonly streamedStages?: number;
}

export interface Tiling {
  readonly tile: Tile;
  readonly splits: number;
  readonly blocks: number;
}

export interface ProductSizes {
  readonly dtype: DType;
  readonly tf32: boolean;
  readonly batch: number;
  readonly m: number;
  readonly n: number;
  readonly k: number;
}

export interface Limits {
  /** Bytes of shared memory that each element of a block's result needs for other tiles. */
  readonly extraBytes?: number;
  readonly mostSplits?: number;
  /** Threads compute where an operand's elements are, which is slower than the copy engine. */
  readonly gathers?: 'a' | 'b';
}

export type TileDevice = Pick<DeviceInfo, 'arch' | 'processors' | 'sharedBytes' | 'parallel'>;

const MOST_SPLITS = 132;

function tile(rows: number, columns: number, depth: number, warps: number, stages: number): Tile {
  return { rows, columns, depth, warps, stages };
}

export function candidates({ dtype, tf32, n }: ProductSizes, { arch = 0 }: TileDevice): Tile[] {
  const { bytes, kind, mma } = DTYPES[dtype];
  const [depth, least] = [128 / bytes, Math.max(16, 32 / bytes)];
  const isFp8 = kind === 'float' && bytes === 1;
  const onCores =
    arch >= 80 ? mma || dtype === 'f32' || dtype === 'i8' || (isFp8 && arch >= 89) : arch === 75 && dtype === 'f16';
  if (!onCores) return [tile(128, 32, least, 4, 3), tile(64, 16, least, 4, 3)];
  const narrow = n <= 16 ? [tile(64, 16, 2 * depth, 4, 5)] : [];
  const small = [
    tile(128, 64, depth, 4, 4),
    tile(64, 128, depth, 4, 4),
    tile(64, 64, 2 * depth, 4, 3),
    tile(64, 32, 2 * depth, 4, 4),
    ...narrow,
  ];
  if (dtype === 'f32' && !tf32) return [tile(256, 64, depth, 8, 4), ...small];
  if (arch !== 90)
    return [
      tile(256, 128, depth, 8, 3),
      tile(256, 96, depth, 8, 3),
      tile(128, 128, depth, 4, 4),
      tile(256, 64, depth, 8, 4),
      ...small,
    ];
  const large = [
    tile(128, 256, depth, 8, 4),
    tile(256, 128, depth, 8, 4),
    tile(128, 192, depth, 8, 4),
    tile(128, 128, depth, 8, 6),
  ];
  return [...large, tile(128, 64, 2 * depth, 8, 4), ...small];
}

/** In microseconds, on an H100. Other cards differ in scale more than in what is best. */
export function estimate(
  sizes: ProductSizes,
  { tile, splits, blocks }: Tiling,
  device: TileDevice,
  { gathers }: Limits = {},
): number {
  const { dtype, tf32, batch, m, n, k } = sizes;
  const { rows, columns, depth, warps } = tile;
  const { bytes } = DTYPES[dtype];
  const works = batch * splits * Math.ceil(m / rows) * Math.ceil(n / columns);
  const steps = Math.ceil(Math.ceil(k / depth) / splits);
  const together = Math.ceil(blocks / device.processors);
  const isExact = dtype === 'f32' && !tf32;
  // With mma.sync, a warp that has only 16 rows spends more on loading fragments than on multiplying them.
  const slowdown = device.arch === 90 && !isExact ? 1 : (isExact ? 7.3 : 1.8) * (rows === 16 * warps ? 1.25 : 1);
  const multiplying = (slowdown * rows * (columns + 8) * depth * bytes) / 6.3e6;
  const gathered = gathers === undefined ? 0 : gathers === 'a' ? rows : columns;
  const loading = ((rows + columns + gathered) * depth * bytes) / 95e3;
  const each = steps * Math.max(Math.max(multiplying, loading) * together, 0.2) + 0.6;
  const computing = Math.ceil(works / blocks) * each;
  // A gathered operand is mostly repeats, and memory is only saturated if every processor reads.
  const read = (gathers === 'a' ? 0 : m * k) + (gathers === 'b' ? 0 : k * n);
  const streaming =
    ((batch * (read + m * n) * bytes) / 2.8e6) * Math.max(1, (0.9 * device.processors) / blocks) ** 0.25;
  const storing = (blocks * Math.min(rows, m) * Math.min(columns, n) * (splits > 1 ? 4 : bytes)) / 3e6;
  const summing = splits > 1 ? 2.5 + (batch * m * n * (4 * splits + bytes)) / 2.5e6 : 0;
  return Math.max(computing, streaming) + 0.1 * Math.min(computing, streaming) + storing + summing;
}

function tilingOf(sizes: ProductSizes, tile: Tile, splits: number, device: TileDevice): Tiling {
  const works = sizes.batch * splits * Math.ceil(sizes.m / tile.rows) * Math.ceil(sizes.n / tile.columns);
  const perProcessor =
    device.arch === undefined || device.arch < 80 ? 4 : tile.warps === 4 && device.arch === 90 ? 2 : 1;
  return { tile, splits, blocks: Math.min(works, device.parallel ? device.processors * perProcessor : 4096) };
}

export function chooseTiling(sizes: ProductSizes, device: TileDevice, limits: Limits = {}): Tiling {
  const { extraBytes = 0, mostSplits = device.parallel ? MOST_SPLITS : 1 } = limits;
  const { bytes } = DTYPES[sizes.dtype];
  const leastStages = (device.arch ?? 0) >= 80 ? 3 : 1;
  const fits = ({ rows, columns, depth, warps }: Tile): boolean =>
    leastStages * (rows + columns) * depth * bytes + extraBytes * rows * columns + 2200 * warps <= device.sharedBytes;
  let best = { time: Number.POSITIVE_INFINITY } as Tiling & { time: number };
  for (const tile of candidates(sizes, device).filter(fits)) {
    const steps = Math.ceil(sizes.k / tile.depth);
    for (let splits = 1; splits <= Math.min(mostSplits, Math.ceil(steps / 2)); splits++) {
      // No split may be empty.
      if ((splits - 1) * Math.ceil(steps / splits) >= steps) continue;
      const tiling = tilingOf(sizes, tile, splits, device);
      const time = estimate(sizes, tiling, device, limits);
      if (time < best.time) best = { ...tiling, time };
    }
  }
  return { tile: best.tile, splits: best.splits, blocks: best.blocks };
}

/** Leaves room for the small kernels that run beside it. */
const STREAMING_BYTES = 192 << 10;
/**
 * The stages of the rows' tiles, the steps of a sum that is long enough to be split over all the processors, and the fewest steps of a split.
 * Those for tf32 suit encoders, whose weights are small beside their rows.
 */
const STREAMING = {
  half: { stages: 3, longSteps: 64, leastSteps: 4 },
  tf32: { stages: 6, longSteps: 16, leastSteps: 8 },
} as const;

/**
 * For a matmul of so few rows that it only streams its weights. A block's shared memory holds as much of them as it can. Half of
 * the processors read nearly at full speed, so only a long sum gains from the second launch that more splits need.
 * If it is `swapped`, the weights are the tile's rows.
 */
export function streamingTiling(
  { dtype, tf32, m, n, k }: ProductSizes,
  { processors }: TileDevice,
  swapped: boolean,
): Tiling {
  const { stages, longSteps, leastSteps } = STREAMING[tf32 ? 'tf32' : 'half'];
  const depth = 256 / DTYPES[dtype].bytes;
  const [height, width] = [swapped ? 16 * Math.ceil(m / 16) : 64, n > 64 * processors ? 128 : 64];
  const [tiles, steps] = [Math.ceil(m / height) * Math.ceil(n / width), Math.ceil(k / depth)];
  const wanted = Math.max(
    1,
    Math.min(Math.floor(processors / (steps < longSteps ? 2 : 1) / tiles), Math.floor(steps / leastSteps)),
  );
  const splits = Math.ceil(steps / Math.ceil(steps / wanted));
  const [rows, columns] = swapped ? [width, height] : [height, width];
  const streamedStages = Math.floor((STREAMING_BYTES / 256 - stages * height) / width);
  const works = tiles * splits;
  return {
    tile: { rows, columns, depth, warps: rows / 16, stages, streamedStages },
    splits,
    blocks: Math.ceil(works / Math.ceil(works / processors)),
  };
}
