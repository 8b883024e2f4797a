// Computes blocks of a convolution on one thread. It gathers slices of both matrices along k, and multiplies them in
// tiles.

import { multiplyPanels } from '../matmul/blocks.js';
import { BLOCK, BLOCK_PITCH, GROUP_BYTES, LINE_BYTES, SCRATCH } from '../matmul/layout.js';
import type { Routine } from '../pool/board.js';
import { TABLE_BYTES } from './gathers.js';
import { type Axis, lengthOf, type Matrix, matmulOf, type Step } from './implicit-matmul.js';
import { phaseFrom } from './job.js';

const NOWHERE: Step = [0, 0, 0];

export const convolveBlocks: Routine = (kernels, args, scratch) => {
  const { call, phase, bytes, addresses, extents, blockRows, blockColumns, blocksPerChunk } = phaseFrom(args);
  const { a, b, c } = matmulOf(call, phase);
  const [m, k, n] = [a.rows, a.columns, b.columns].map(lengthOf);
  const wideBytes = Math.max(4, bytes);
  const groupSize = GROUP_BYTES / wideBytes;
  const depthStep = BLOCK.depthBytes / wideBytes;
  const pitch = blockColumns * wideBytes + LINE_BYTES;
  const [rowTable, columnTable] = [scratch + SCRATCH.spare, scratch + SCRATCH.spare + TABLE_BYTES];

  function tabulate(table: number, { lengths, steps }: Axis, first: number, count: number, origin: Step): void {
    const [slow, middle, fast] = steps;
    for (let done = 0; done < count; ) {
      const line = Math.floor((first + done) / lengths[2]);
      const i = Math.floor(line / lengths[1]);
      const j = line - i * lengths[1];
      const from = first + done - line * lengths[2];
      const run = Math.min(count - done, lengths[2] - from);
      const offset = origin[0] + i * slow[0] + j * middle[0] + from * fast[0];
      const y = origin[1] + i * slow[1] + j * middle[1] + from * fast[1];
      const x = origin[2] + i * slow[2] + j * middle[2] + from * fast[2];
      kernels.tabulate(table + 4 * done, run, offset * bytes, y, x, fast[0] * bytes, fast[1], fast[2]);
      done += run;
    }
  }

  /** Gives the function that moves a block of a matrix to or from `block`. */
  function mover(kernel: 'gather' | 'scatter', matrix: Matrix, block: number, blockPitch: number) {
    const { access, origin, plane } = matrix;
    const array = addresses[access];
    const limit = Math.max(0, extents[access] - groupSize * bytes + 1);
    const move = kernels[kernel];
    return (group: number, top: number, rows: number, left: number, columns: number, groupStep: number): void => {
      tabulate(rowTable, matrix.rows, top, rows, [origin[0] + group * matrix.groupStep, origin[1], origin[2]]);
      tabulate(columnTable, matrix.columns, left, columns, NOWHERE);
      move(array, rowTable, rows, columnTable, columns, block, blockPitch, groupStep, plane[0], plane[1], limit);
    };
  }
  const gatherLeft = mover('gather', a, scratch + SCRATCH.left, BLOCK_PITCH);
  const gatherRight = mover('gather', b, scratch + SCRATCH.right, GROUP_BYTES);
  const scatterSums = mover('scatter', c, scratch + SCRATCH.sums, pitch);

  function make(group: number, top: number, left: number): void {
    const rows = Math.min(blockRows, m - top);
    const columns = Math.min(blockColumns, n - left);
    // A phase that no filter tap reaches has k = 0. It still takes one empty step, which clears its sums.
    for (let start = 0; start === 0 || start < k; start += depthStep) {
      const depth = Math.min(depthStep, k - start);
      gatherLeft(group, top, rows, start, depth, GROUP_BYTES);
      gatherRight(group, start, depth, left, columns, depth * GROUP_BYTES + LINE_BYTES);
      multiplyPanels(kernels, scratch, rows, Math.ceil(columns / groupSize), depth, pitch, start === 0 ? 0 : -1);
    }
    scatterSums(group, top, rows, left, columns, GROUP_BYTES);
  }

  const down = Math.ceil(m / blockRows);
  const each = down * Math.ceil(n / blockColumns);
  return (chunk) => {
    const end = Math.min(call.groups * each, (chunk + 1) * blocksPerChunk);
    for (let block = chunk * blocksPerChunk; block < end; block++) {
      make(Math.floor(block / each), (block % down) * blockRows, Math.floor((block % each) / down) * blockColumns);
    }
  };
};
