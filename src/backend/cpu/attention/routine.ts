// The pool's routine for attention. A chunk is a run of items, whose meaning depends on the job's stage.

import { type Routine, SCRATCH_BYTES } from '../pool/board.js';
import { bufferUpTo } from '../wasm/engine.js';
import { Block } from './block.js';
import { Forward } from './forward.js';
import { Gradient } from './gradient.js';
import { type Plan, planFrom, Stage } from './plan.js';

/** The end of the arrays that JavaScript reads or writes. */
function endOfViews(plan: Plan): number {
  const { pairs, kvHeads, group, queries, splits, partPitch, wideBytes, tableRow, workspace, statistics, table } = plan;
  const count = pairs * group * queries;
  const parts = workspace === 0 ? 0 : workspace + splits * count * partPitch;
  return Math.max(parts, statistics + 2 * count * wideBytes, table + (4 * tableRow * pairs) / kvHeads);
}

export const attendBlocks: Routine = (kernels, args, scratch, { heap }) => {
  const plan = planFrom(args);
  const { stage, items, itemsPerChunk, splits, blockQueries } = plan;
  const block = new Block(
    plan,
    kernels,
    scratch,
    bufferUpTo(heap, Math.max(endOfViews(plan), scratch + SCRATCH_BYTES)),
  );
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
        else if (stage === Stage.Gather) gradient.gather();
        else kernels.clear(block.keptOf(0), block.keptOf(block.lines) - block.keptOf(0));
      }
    }
  };
};
