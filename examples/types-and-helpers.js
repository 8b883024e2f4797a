// Narrow and wide types in one kernel, with a helper and a constant that specialises it.

import assert from 'node:assert/strict';
import { kernel, open } from 'freshet';

const clamp = (value, most) => Math.min(Math.max(value, 0), most);

const quantise = kernel(
  { x: 'f16[]', levels: 'u8[]', checksum: 'u64[]' },
  ({ x, levels, checksum }, t, { clamp, MOST }) => {
    const i = t.global.x;
    const level = t.u8(Math.round(clamp(x[i], 1) * MOST));
    levels[i] = level;
    t.atomicAdd(checksum, 0, t.u64(level) << (i * 16));
  },
  { name: 'quantise', helpers: { clamp }, constants: { MOST: 255 } },
);

const gpu = await open();
const stream = gpu.stream();
const x = stream.upload([-1, 0.25, 0.75, 2], { dtype: 'f16' });
for (const [variant, expected] of [
  [quantise, [0, 64, 191, 255]],
  [quantise.with({ MOST: 15 }), [0, 4, 11, 15]],
]) {
  const args = { x, levels: stream.empty('u8', 4), checksum: stream.zeros('u64', 1) };
  stream.launch(variant, { threads: 4 }, args);
  const [levels, [checksum]] = await Promise.all([stream.download(args.levels), stream.download(args.checksum)]);
  console.log(variant.constants, levels, checksum.toString(16));
  assert.deepEqual([...levels], expected);
}
await gpu.close();
