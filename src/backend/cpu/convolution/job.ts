// One phase of a convolution as a job for the pool: how it is cut into blocks, and how it is encoded as numbers for
// other threads.

import type { Pair } from '../../../command/library-calls.js';
import { type Cut, cutResult, GRAIN } from '../matmul/cut.js';
import { BLOCK } from '../matmul/layout.js';
import { times } from '../wasm/procedure.js';
import { type Geometry, lengthOf, matmulOf } from './implicit-matmul.js';

const PASSES = ['forward', 'input', 'weight'] as const;
/** Rough rates of one thread. */
const MULTIPLY_ADDS_PER_US = 12_000;
const ELEMENTS_PER_US = 2000;
/** Less than this is not worth handing to another thread. */
const LEAST_CHUNK_US = 50;
/** Other streams wait while the device thread is in a chunk. */
const LONGEST_CHUNK_US = 20_000;

export interface Phase {
  readonly call: Geometry;
  readonly phase: Pair;
  /** The size of an element as it is stored. */
  readonly bytes: number;
  /** The operands' and the result's. */
  readonly addresses: readonly number[];
  readonly extents: readonly number[];
}

/**
 * No sum is split between blocks, so the cut can depend on the number of threads without changing the result's bits.
 */
export function planPhase(work: Phase, threads: number): { args: number[]; chunks: number; costUs: number } {
  const { call, phase, bytes } = work;
  const { a, b } = matmulOf(call, phase);
  const [m, k, n] = [a.rows, a.columns, b.columns].map(lengthOf);
  const costUs = call.groups * ((m * n * k) / MULTIPLY_ADDS_PER_US + (m * k + k * n + m * n) / ELEMENTS_PER_US);
  const worthwhile = Math.max(1, Math.floor(costUs / LEAST_CHUNK_US));
  const wanted = Math.min(worthwhile, Math.max(costUs / LONGEST_CHUNK_US, threads));
  const columns = BLOCK.widthBytes / Math.max(4, bytes);
  const limits = { rows: BLOCK.rows, columns, leastSide: GRAIN, wanted, worthwhile };
  const { blockRows, blockColumns, blocksPerChunk, chunks } = cutResult(call.groups, m, n, limits);
  const args = [
    [PASSES.indexOf(call.pass), Number(call.channelsLast), call.batch, call.inputs, call.outputs, call.groups],
    [bytes, blockRows, blockColumns, blocksPerChunk],
    ...[call.image, call.window, call.result, call.stride, call.padding, call.dilation, phase],
    ...[work.addresses, work.extents],
  ].flat();
  return { args, chunks, costUs };
}

/** Reads back what `planPhase` wrote. */
export function phaseFrom(args: ArrayLike<number>): Phase & Cut {
  let at = 0;
  const take = (count: number): number[] => times(count, () => args[at++]);
  const [pass, last, batch, inputs, outputs, groups, bytes, blockRows, blockColumns, blocksPerChunk] = take(10);
  const [image, window, result, stride, padding, dilation, phase] = times(7, (): Pair => [args[at++], args[at++]]);
  const sizes = { batch, inputs, outputs, groups, image, window, result, stride, padding, dilation };
  const call = { pass: PASSES[pass], channelsLast: last === 1, ...sizes };
  return { call, phase, bytes, addresses: take(3), extents: take(3), blockRows, blockColumns, blocksPerChunk };
}
