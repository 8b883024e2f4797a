// Which kernel multiplies by packed weights, and in what shape.

import type { DType } from '../../base/dtype.js';
import type { Tuning } from '../fusion/tuning.js';

export const CHOICES = {
  /** Up to this many rows, the matmul is fused with its neighbours. */
  fewRows: 8,
  /** There, the most warps that split a row, the chunks that each has in flight, and a thread's registers besides those. */
  warps: 8,
  depth: 2,
  registers: 46,
  /** Up to this many rows, weights are unpacked in registers. More go to the library, which is worth unpacking to memory for. */
  registerRows: 384,
  /** There, a block's warps, the tiles of each, and the blocks wanted for each multiprocessor. */
  blockWarps: 8,
  warpTiles: 2,
  blocksPerProcessor: 2,
  mostSplits: 8,
  /** With more rows than this, the activations of fp8 weights become fp8 too. */
  fp8Rows: 5,
  /** Up to this many, those go to tiles that start to load the weights early, on a card that has them. More go to the library. */
  streamedRows: 128,
};

export const onTensorCores = ({ tensorCores, warpSize, parallel }: Tuning, dtype: DType): boolean =>
  parallel && warpSize === 32 && tensorCores.includes(dtype);
