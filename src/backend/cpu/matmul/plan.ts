// Chooses a matmul's method, and cuts its result into blocks.

import { DTYPES, type DType } from '../../../base/dtype.js';
import type { Matmul, MatrixStrides } from '../../../command/library-calls.js';
import { HALF_FORMATS } from '../wasm/floats.js';
import { cutResult } from './cut.js';
import { BLOCK, GROUP_BYTES, THIN, wideBytesOf } from './layout.js';

/** The method fixes the order of every sum, so it depends on the call alone and never on the number of threads. */
export enum Method {
  /** Both operands are packed. */
  Packed,
  /** Few rows, and the right operand's columns are contiguous. */
  Dots,
  /** Few rows, and the right operand's rows are contiguous. */
  Sweep,
}

/** All that a thread needs to do a chunk. Addresses and steps are in bytes. */
export const PLAN_FIELDS = [
  ...['method', 'bytes', 'wideBytes', 'batch', 'm', 'n', 'k', 'blockRows', 'blockColumns', 'blocksPerChunk'],
  ...['a', 'aBatch', 'aRow', 'aColumn', 'b', 'bBatch', 'bRow', 'bColumn', 'c', 'cBatch', 'cRow', 'cColumn'],
] as const;
export type Plan = Readonly<Record<(typeof PLAN_FIELDS)[number], number>>;

/** Past this many rows, packing the right operand pays. A narrow float has a lower limit of its own. */
const MOST_THIN_ROWS = 16;
/** Rough rates of one thread. */
const MULTIPLY_ADDS_PER_US = 16_000;
const BYTES_PER_US = 16_000;
const BLOCK_OVERHEAD_US = 0.2;
/** Less than this is not worth handing to another thread. */
const LEAST_CHUNK_US = 20;
/** Other streams wait while the device thread is in a chunk. */
const LONGEST_CHUNK_US = 5000;
/** Threads that run at different speeds end together only if each has several chunks. */
const CHUNKS_PER_THREAD = 3;
/** Smaller blocks would spend too much of their time packing. */
const LEAST_SIDE = 64;

const flipped = ({ batch, row, column }: MatrixStrides): MatrixStrides => ({ batch, row: column, column: row });

function methodFor(dtype: DType, m: number, n: number, k: number, b: MatrixStrides, group: number): Method {
  if (m > (HALF_FORMATS[dtype]?.mostThinRows ?? MOST_THIN_ROWS)) return Method.Packed;
  if (b.row === 1 && k >= 2 * group) return Method.Dots;
  return b.column === 1 && n >= group ? Method.Sweep : Method.Packed;
}

/** `addresses` are those of the operands and the result. */
export function planMatmul(
  call: Matmul,
  addresses: readonly number[],
  threads: number,
): { plan: Plan; chunks: number; costUs: number } {
  const { batch, k } = call;
  const { bytes } = DTYPES[call.dtype];
  const wideBytes = wideBytesOf(call.dtype);
  const group = GROUP_BYTES / wideBytes;
  const result = { batch: call.m * call.n, row: call.n, column: 1 };
  // A result with few columns is computed as its transpose, which has few rows.
  const flips = call.n < group && call.n < call.m && !call.packed;
  const [m, n] = flips ? [call.n, call.m] : [call.m, call.n];
  const [a, b, c] = flips ? [call.b, call.a, result].map(flipped) : [call.a, call.b, result];
  const method = methodFor(call.dtype, m, n, k, b, group);

  const elementUs = Math.max((m * wideBytes) / 4 / MULTIPLY_ADDS_PER_US, bytes / BYTES_PER_US);
  const costUs = batch * (BLOCK_OVERHEAD_US + n * k * elementUs);
  const worthwhile = Math.max(1, Math.floor(costUs / LEAST_CHUNK_US));
  const wanted = Math.min(
    worthwhile,
    Math.max(costUs / LONGEST_CHUNK_US, threads === 1 ? 1 : threads * CHUNKS_PER_THREAD),
  );
  const { rows, widthBytes } = method === Method.Packed ? BLOCK : THIN;
  const limits = { rows, columns: widthBytes / wideBytes, leastSide: LEAST_SIDE, wanted, worthwhile };
  const { blockRows, blockColumns, blocksPerChunk, chunks } = cutResult(batch, m, n, limits);
  const plan: Plan = {
    method,
    bytes,
    wideBytes,
    batch,
    m,
    n,
    k,
    blockRows,
    blockColumns,
    blocksPerChunk,
    a: addresses[flips ? 1 : 0],
    aBatch: a.batch * bytes,
    aRow: a.row * bytes,
    aColumn: a.column * bytes,
    b: addresses[flips ? 0 : 1],
    bBatch: b.batch * bytes,
    bRow: b.row * bytes,
    bColumn: b.column * bytes,
    c: addresses[2],
    cBatch: c.batch * bytes,
    cRow: c.row * bytes,
    cColumn: c.column * bytes,
  };
  return { plan, chunks, costUs };
}
