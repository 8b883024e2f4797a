// Cumulative sums along an axis of a tensor, which is seen as [outer, length, inner]. The order of each sum depends only on the shape,
// so every run gives the same bits.

import { memoise } from '../../base/containers/memoise.js';
import { accumulatorOf, DTYPES, type DType } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import { kernel } from '../../kernel/kernel.js';
import type { KernelArray, Thread } from '../../kernel/thread.js';
import type { Tensor } from '../tensor.js';
import { awaitWord, takeTicket } from './waiting.js';

const BLOCK = 256;
/** A thread takes four runs of four elements. */
const ITEMS = 16;
const TILE = BLOCK * ITEMS;
/** In a small array with at most this many tiles in a row, each tile sums the earlier ones itself, which saves clearing a state. */
const REPEATED = { inRow: 10, inAll: 256 } as const;
/** Shorter rows get a thread each. */
const SHORTEST_TILED = 33;
/** Lines that lie side by side are cut into pieces of at least this length, if they are too few to fill a GPU. */
const SHORTEST_PIECE = 64;

/** TypeScript sees every type as f32. */
interface Scan {
  readonly terms: 'f32';
  readonly result: 'f32';
  readonly SUM: 'f32';
  /** Sums run from the end of each line. */
  readonly REVERSE: boolean;
}

/**
 * Each thread takes one piece of a line. It writes only the piece's 'total', or its sums: 'alone', or going on from those of the
 * earlier pieces, which `carried` has. Those two arrays are [outer, pieces, inner], in the order of the sums.
 */
const scanPieces = memoise(({ terms, result, SUM, REVERSE }: Scan, writes: 'total' | 'alone' | 'carried') =>
  kernel(
    {
      x: `${terms}[]`,
      y: `${result}[]`,
      carried: `${writes === 'carried' ? SUM : terms}[]`,
      length: 'i64',
      inner: 'i64',
      piece: 'i64',
    },
    ({ x, y, carried, length, inner, piece }, t, c) => {
      const count = t.index(length);
      const width = t.index(inner);
      const each = t.index(piece);
      const pieces = c.TOTAL || c.CARRIED ? Math.ceil(count / each) : 1;
      const row = Math.trunc(t.global.x / width);
      const start = (row % pieces) * each;
      const size = Math.min(each, count - start);
      const first =
        (Math.trunc(row / pieces) * count + (c.REVERSE ? count - 1 - start : start)) * width + (t.global.x % width);
      const step = c.REVERSE ? -width : width;
      const sum = t.array(c.SUM, 1);
      if (c.CARRIED && start > 0) sum[0] = carried[t.global.x - width];
      // Eight loads are in flight together.
      const batch = t.array(c.SUM, 8);
      let i = t.index(0);
      for (; i + 8 <= size; i += 8) {
        for (let k = 0; k < 8; k++) batch[k] = x[first + (i + k) * step];
        for (let k = 0; k < 8; k++) {
          sum[0] += batch[k];
          if (!c.TOTAL) y[first + (i + k) * step] = sum[0];
        }
      }
      for (; i < size; i++) {
        sum[0] += x[first + i * step];
        if (!c.TOTAL) y[first + i * step] = sum[0];
      }
      if (c.TOTAL) y[t.global.x] = sum[0];
    },
    {
      name: 'cumsum',
      writes: ['y'],
      constants: { SUM, REVERSE, TOTAL: writes === 'total', CARRIED: writes === 'carried' },
    },
  ),
);

interface Words {
  readonly SUM: 'f32';
  /** A sum is published as one u64 for each 32 of its bits, with bit 32 set. */
  readonly WORDS: number;
  readonly awaitWord: typeof awaitWord;
}

function publish(t: Thread, c: Words, state: KernelArray, slot: number, sum: number): void {
  const bits = c.WORDS === 2 ? t.bitcast(sum, 'u64') : t.u64(t.bitcast(sum, 'u32'));
  for (let i = 0; i < c.WORDS; i++)
    t.atomicStore(state, 1 + slot * c.WORDS + i, t.u64(t.u32(bits >>> (32 * i))) | (t.u64(1) << 32));
}

function awaitSum(t: Thread, c: Words, state: KernelArray, slot: number): number {
  const at = 1 + slot * c.WORDS;
  // Both words are asked for before either is awaited.
  const first = t.atomicLoad(state, at);
  const second = c.WORDS === 2 ? t.atomicLoad(state, at + 1) : first;
  const low = t.u32(c.awaitWord(t, state, at, first));
  const bits = c.WORDS === 2 ? (c.awaitWord(t, state, at + 1, second) << 32) | t.u64(low) : low;
  return t.bitcast(bits, c.SUM);
}

/**
 * A block takes a tile of a row, and reads and writes it once. If the `tiles` of a row are chained, each publishes its total, and the last
 * of each `group` publishes the group's. A tile then adds up the earlier groups, and the earlier tiles of its own. `state` has the
 * counter of tickets, and for each row its tiles' totals and then its groups'.
 */
const scanTiles = memoise(({ terms, result, SUM, REVERSE }: Scan, CHAINED: boolean) =>
  kernel(
    {
      x: `${terms}[]`,
      y: `${result}[]`,
      state: `${(CHAINED ? 'u64' : terms) as 'f32'}[]`,
      length: 'i64',
      tiles: 'i32',
      group: 'i32',
    },
    ({ x, y, state, length, tiles, group }, t, c) => {
      const count = t.index(length);
      const ticket = c.CHAINED ? t.index(c.takeTicket(t, state, 0)) : t.block.x;
      const row = Math.trunc(ticket / tiles);
      const tile = ticket % tiles;
      // A warp's runs lie side by side, so that its loads and stores coalesce.
      const gap = 4 * t.warpSize;
      const start = tile * c.TILE + 4 * gap * t.warp + 4 * t.lane;
      const isWhole = start + 3 * gap + 4 <= count;
      const first = row * count + (c.REVERSE ? count - 4 - start : start);
      const step = c.REVERSE ? -gap : gap;
      const turn = c.REVERSE ? 3 : 0;

      const sums = t.array(c.SUM, 16);
      if (isWhole) {
        const runs = [
          t.load(x, first, 4),
          t.load(x, first + step, 4),
          t.load(x, first + 2 * step, 4),
          t.load(x, first + 3 * step, 4),
        ];
        const all = [...runs[0], ...runs[1], ...runs[2], ...runs[3]];
        for (let i = 0; i < 16; i++) sums[i] = all[i ^ turn];
      } else {
        for (let i = 0; i < 16; i++)
          if (start + (i >> 2) * gap + (i & 3) < count) sums[i] = x[first + (i >> 2) * step + ((i & 3) ^ turn)];
      }

      const ours = t.array(c.SUM, 1);
      for (let run = 0; run < 4; run++) {
        for (let i = 1; i < 4; i++) sums[4 * run + i] += sums[4 * run + i - 1];
        const upTo = t.warpScan(sums[4 * run + 3]);
        const previous = t.shuffleUp(upTo, 1);
        for (let i = 0; i < 4; i++) sums[4 * run + i] += t.lane > 0 ? ours[0] + previous : ours[0];
        ours[0] += t.shuffle(upTo, t.warpSize - 1);
      }
      const ofWarps = t.shared(c.SUM, 8);
      if (t.lane === 0) ofWarps[t.warp] = ours[0];
      t.barrier();
      const before = t.array(c.SUM, 1);
      for (let warp = 0; warp < t.warp; warp++) before[0] += ofWarps[warp];

      if (c.CHAINED) {
        const isLast = t.local.x === t.blockSize.x - 1;
        const slots = 2 * row * tiles;
        const [within, groups] = [tile % group, Math.trunc(tile / group)];
        if (isLast) c.publish(t, c, state, slots + tile, before[0] + ours[0]);
        const parts = t.array(c.SUM, 2);
        if (t.local.x < within) parts[0] = c.awaitSum(t, c, state, slots + tile - within + t.local.x);
        const near = t.blockSum(parts[0]);
        if (isLast && within === group - 1)
          c.publish(t, c, state, slots + tiles + groups, near + (before[0] + ours[0]));
        for (let i = t.local.x; i < groups; i += t.blockSize.x) parts[1] += c.awaitSum(t, c, state, slots + tiles + i);
        before[0] += t.blockSum(parts[1]) + near;
      } else if (tile > 0) {
        const earlier = t.array(c.SUM, 1);
        for (let back = 1; back <= tile; back++) {
          const at = first + (c.REVERSE ? back : -back) * c.TILE;
          const runs = [
            t.load(x, at, 4),
            t.load(x, at + step, 4),
            t.load(x, at + 2 * step, 4),
            t.load(x, at + 3 * step, 4),
          ];
          const all = [...runs[0], ...runs[1], ...runs[2], ...runs[3]];
          for (let i = 0; i < 16; i++) earlier[0] += all[i];
        }
        before[0] += t.blockSum(earlier[0]);
      }

      for (let run = 0; run < 4; run++) {
        const stored = t.array(c.SUM, 4);
        for (let i = 0; i < 4; i++) stored[i ^ turn] = before[0] + sums[4 * run + i];
        if (start + run * gap + 4 <= count) t.store(y, first + run * step, stored);
        else
          for (let i = 0; i < 4; i++) if (start + run * gap + (i ^ turn) < count) y[first + run * step + i] = stored[i];
      }
    },
    {
      name: 'cumsumTiles',
      writes: CHAINED ? ['y', 'state'] : ['y'],
      helpers: { takeTicket, awaitWord, publish, awaitSum },
      constants: { SUM, REVERSE, CHAINED, TILE, WORDS: DTYPES[SUM].bytes / 4 },
      maxThreads: BLOCK,
    },
  ),
);

/** [outer, length, inner] */
type Lines = readonly number[];

function inTiles(x: Tensor, y: Tensor, [rows, length]: Lines, how: Scan): void {
  const { stream } = x;
  const { warpSize } = stream.device.info;
  const tiles = Math.ceil(length / TILE);
  const block = Math.min(BLOCK, warpSize * Math.ceil(length / (ITEMS * warpSize)));
  const isChained = tiles > (rows * tiles <= REPEATED.inAll ? REPEATED.inRow : 1);
  const state = isChained ? stream.zeros('u64', 1 + (rows * tiles * DTYPES[how.SUM].bytes) / 2) : x;
  const group = Math.min(BLOCK, Math.ceil(Math.sqrt(tiles)));
  stream.launch(
    scanTiles(how, isChained),
    { blocks: rows * tiles, block },
    { x, y, state: state as Tensor, length, tiles, group },
  );
}

function inPieces(x: Tensor, y: Tensor, [outer, length, inner]: Lines, how: Scan): void {
  const { stream } = x;
  const { parallel, processors, threadsPerProcessor } = stream.device.info;
  const wanted = parallel ? Math.floor((2 * processors * threadsPerProcessor) / (outer * inner)) : 1;
  const piece = Math.max(SHORTEST_PIECE, Math.ceil(length / Math.max(1, wanted)));
  const pieces = Math.ceil(length / piece);
  const [shape, args] = [{ threads: outer * pieces * inner }, { x, y, carried: x, length, inner, piece }];
  if (pieces === 1) {
    stream.launch(scanPieces(how, 'alone'), shape, args);
    return;
  }
  const totals = stream.empty(how.SUM, shape.threads).asTensor([outer, pieces, inner]);
  stream.launch(scanPieces({ ...how, result: how.SUM }, 'total'), shape, { ...args, y: totals });
  stream.launch(scanPieces(how, 'carried'), shape, { ...args, carried: scan(totals, how.SUM) });
}

/** x is contiguous. Sums have at least 32 bits, and are then rounded to `dtype`. It leaves its temporaries to a scope. */
export function scan(x: Tensor, dtype: DType, reverse = false, axis = 1): Tensor {
  const { stream, shape, size } = x;
  const { parallel } = stream.device.info;
  const y = stream.empty(dtype, size).asTensor(shape);
  // One thread's long sum needs more bits than a tree of them does.
  const SUM = !parallel && accumulatorOf(dtype) === 'f32' ? 'f64' : accumulatorOf(dtype);
  const how = { terms: x.dtype, result: dtype, SUM, REVERSE: reverse } as Scan;
  const lines = [sizeOf(shape.slice(0, axis)), shape[axis], sizeOf(shape.slice(axis + 1))];
  if (size > 0) (parallel && lines[2] === 1 && lines[1] >= SHORTEST_TILED ? inTiles : inPieces)(x, y, lines, how);
  return y;
}
