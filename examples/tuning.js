// What a kernel takes of the device, and a search for its best block and constant. A second run reuses the choice.

import assert from 'node:assert/strict';
import { autotune, kernel, open } from 'freshet';

const double = kernel(
  { x: 'f32[]' },
  ({ x }, t, { ITEMS }) => {
    for (let k = 0; k < ITEMS; k++) {
      const i = (t.block.x * ITEMS + k) * t.blockSize.x + t.local.x;
      if (i < x.length) x[i] *= 2;
    }
  },
  { name: 'double', constants: { ITEMS: 1 }, maxThreads: 512 },
);

const gpu = await open();
console.log(await gpu.inspect(double, { block: 256 }));

const stream = gpu.stream();
const x = stream.empty('f32', gpu.kind === 'cpu' ? 1 << 16 : 1 << 24);
stream.fill(x, 1);
const tuned = await autotune(double, {
  args: { x },
  candidates: { block: [64, 256, 512], ITEMS: [1, 4] },
  launch: ({ block, ITEMS }) => ({ blocks: Math.ceil(x.length / (block * ITEMS)), block }),
});
console.log(tuned.choice, `${tuned.ms.toFixed(3)} ms`, tuned.cached ? 'from the cache' : 'by timing');

// The search ran on copies, so this is the first change to x.
stream.launch(tuned.kernel, tuned.shape, { x });
assert.ok((await stream.download(x)).every((value) => value === 2));
await gpu.close();
