// What the CPU device's threads can be asked to do.

import { attendBlocks } from './attention/routine.js';
import { convolveBlocks } from './convolution/blocks.js';
import { runScript, runVectors } from './launch/chunks.js';
import { multiplyBlocks } from './matmul/blocks.js';
import type { Routines } from './pool/board.js';

export const ROUTINES: Routines = {
  matmul: multiplyBlocks,
  convolution: convolveBlocks,
  attention: attendBlocks,
  script: runScript,
  vectors: runVectors,
};

export const WORKER_ENTRY = new URL('./worker.js', import.meta.url);
