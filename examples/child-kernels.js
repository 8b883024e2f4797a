// Each row launches a child of its own size, whose threads take scratch memory from a pool and give it back.

import assert from 'node:assert/strict';
import { kernel, open } from 'freshet';
import { createPool, poolAllocate, poolFree } from 'freshet/algorithms';

const countPalindromes = kernel(
  { row: 'i32', state: 'u32[]', digits: 'u8[]', counts: 'i32[]' },
  ({ row, state, digits, counts }, t, { poolAllocate, poolFree }) => {
    const at = poolAllocate(t, state);
    let length = 0;
    for (let rest = t.global.x + 1; rest > 0; rest = Math.floor(rest / 10)) digits[at + length++] = rest % 10;
    let same = true;
    for (let k = 0; k < length; k++) same = same && digits[at + k] === digits[at + length - 1 - k];
    if (same) t.atomicAdd(counts, row, 1);
    poolFree(t, state, at);
  },
  { helpers: { poolAllocate, poolFree } },
);

const perRow = kernel(
  { limits: 'i32[]', state: 'u32[]', digits: 'u8[]', counts: 'i32[]' },
  ({ limits, state, digits, counts }, t) => {
    const row = t.global.x;
    t.launch(countPalindromes, { threads: limits[row] }, { row, state, digits, counts });
  },
  { kernels: { countPalindromes } },
);

const gpu = await open();
const stream = gpu.stream();
const pool = createPool(stream, { dtype: 'u8', blocks: 2048, blockLength: 16 });
const limits = stream.upload(new Int32Array([9, 100, 1000]));
const counts = stream.zeros('i32', 3);
stream.launch(perRow, { threads: 3 }, { limits, state: pool.state, digits: pool.data, counts });
const found = await stream.download(counts);
console.log('Palindromes up to 9, 100 and 1000:', found);
assert.deepEqual([...found], [9, 18, 108]);
await gpu.close();
