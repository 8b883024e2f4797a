// A user's program, for bundlers to rewrite. It has what minifiers like to change: names, literals and branches.

import { kernel, open } from 'freshet';
import { cooperativeSum, createPool, poolAllocate } from 'freshet/algorithms';

const clamp = (value: number, most: number): number => Math.min(Math.max(value, 0.0), most);

function collatzSteps(start: number): number {
  let steps = 0;
  let value = start;
  while (true) {
    if (value === 1 || steps >= 1000) break;
    if (value % 2 === 0) value = Math.floor(value / 2);
    else value = 3 * value + 1;
    steps += 1;
  }
  return steps;
}

const mixed = kernel(
  { x: 'f32[]', y: 'f32[]', steps: 'i32[]', state: 'u32[]' },
  ({ x, y, steps, state }, t, { clamp, collatzSteps, poolAllocate, MOST, HALVE }) => {
    const index: number = t.global.x;
    let scale = 1.0;
    let large = false;
    if (HALVE) scale = scale / 2.0;
    if (x[index] > 5.0) large = true;
    if (large) {
      scale *= 1000.0;
    }
    y[index] = (clamp(x[index], MOST) * scale) as number;
    if (index >= steps.length) return;
    steps[index] = collatzSteps(index + 1);
    t.assert(poolAllocate(t, state) >= 0, 'no block');
  },
  { helpers: { clamp, collatzSteps, poolAllocate }, constants: { MOST: 6, HALVE: true } },
);

const gpu = await open();
const stream = gpu.main;
const x = stream.upload(new Float32Array([-1, 3, 5.5, 9]));
const y = stream.zeros('f32', 4);
const steps = stream.zeros('i32', 3);
const { state } = createPool(stream, { dtype: 'u8', blocks: 3, blockLength: 1 });
stream.launch(mixed, { threads: 4 }, { x, y, steps, state });
const total = cooperativeSum(stream, y);
console.log([await stream.download(y), await stream.download(steps), await stream.download(total)].join(' '));
await gpu.close();
