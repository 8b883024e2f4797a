// Packs each row's positive values to its front, with a scan, two reductions and shared memory sized at launch.

import assert from 'node:assert/strict';
import { kernel, open } from 'freshet';

const pack = kernel({ rows: 'f32[]', largest: 'f32[]' }, ({ rows, largest }, t) => {
  const kept = t.shared('f32');
  const value = rows[t.global.x];
  const place = t.blockScan(value > 0);
  if (value > 0) kept[place - 1] = value;
  // A block reduction is a barrier too, so all of `kept` is written after this.
  const count = t.blockSum(value > 0);
  rows[t.global.x] = t.local.x < count ? kept[t.local.x] : 0;
  const most = t.blockMax(value);
  if (t.local.x === 0) largest[t.block.x] = most;
});

const gpu = await open();
const stream = gpu.stream();
const width = 5;
const rows = stream.upload([3, -1, 4, -1, 5, -9, -2, 6, -5, 3]);
const largest = stream.zeros('f32', 2);
stream.launch(pack, { blocks: 2, block: width, sharedBytes: width * 4 }, { rows, largest });
const packed = await stream.download(rows);
console.log(packed, await stream.download(largest));
assert.deepEqual([...packed], [3, 4, 5, 0, 0, 6, 3, 0, 0, 0]);
await gpu.close();
