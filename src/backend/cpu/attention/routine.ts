// The pool's routine for attention. A chunk is a run of items, whose meaning depends on the job's stage.

import { type Routine, SCRATCH_BYTES } from '../pool/board.js';
import { bufferUpTo } from '../wasm/engine.js';
import { Block } from './block.js';
import { Forward } from './forward.js';
import { Gradient } from './gradient.js';
import { planFrom, Stage } from './plan.js';

export const attendBlocks: Routine = (kernels, args, scratch, { heap }) => {
  const plan = planFrom(args);
  const { stage, items, itemsPerChunk, splits, blockQueries } = plan;
  const block = new Block(plan, kernels, scratch, bufferUpTo(heap, Math.max(plan.heapEnd, scratch + SCRATCH_BYTES)));
  const [forward, gradient] = [new Forward(block), new Gradient(block)];
  const blocks = Math.ceil(block.each / blockQueries);
  // Later queries see more keys, and threads end together if the longest items come first.
  const moveTo = (index: number): void =>
    block.moveTo(Math.floor(index / blocks), (blocks - 1 - (index % blocks)) * blockQueries, blockQueries);

  return (chunk) => {
    for (let item = chunk * itemsPerChunk; item < Math.min(items, (chunk + 1) * itemsPerChunk); item++) {
      if (stage === Stage.Gradient) gradient.differentiate(Math.floor(item / splits), item % splits);
      else if (stage === Stage.Forward) {
        moveTo(Math.floor(item / splits));
        forward.attend(item % splits);
      } else {
        moveTo(item);
        if (stage === Stage.Merge) forward.merge();
        else gradient.gather();
      }
    }
  };
};
