// A matrix product on tensor cores: f16 in, f32 accumulated, and one warp for each 16×16 tile of the result.

import assert from 'node:assert/strict';
import { kernel, open } from 'freshet';

const matmul = kernel({ n: 'i32', a: 'f16[]', b: 'f16[]', c: 'f32[]' }, ({ n, a, b, c }, t) => {
  const row = t.block.y * 16;
  const col = t.block.x * 16;
  const sum = t.tile();
  for (let k = 0; k < n; k += 16) t.mma(sum, a, row * n + k, n, b, k * n + col, n);
  t.storeTile(c, row * n + col, n, sum);
});

const gpu = await open();
const stream = gpu.stream();
const n = 64;
const [left, right] = [7, 5].map((period) => Array.from({ length: n * n }, (_, i) => (i % period) - 2));
const [a, b] = [left, right].map((values) => stream.upload(values, { dtype: 'f16' }));
const c = stream.zeros('f32', n * n);
stream.launch(matmul, { blocks: [n / 16, n / 16], block: gpu.info.warpSize }, { n, a, b, c });

const product = await stream.download(c);
for (const [i, value] of product.entries()) {
  let expected = 0;
  for (let k = 0; k < n; k++) expected += left[i - (i % n) + k] * right[k * n + (i % n)];
  assert.equal(value, expected);
}
console.log(`All ${product.length} elements match the host's.`);
await gpu.close();
