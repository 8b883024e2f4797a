// A kernel in CUDA C. Its accesses are declared by hand, and nothing checks its indices.

import assert from 'node:assert/strict';
import { open, rawKernel } from 'freshet';

const source = `
extern "C" __global__ void countBits(int n, const unsigned* x, int* bits) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) bits[i] = __popc(x[i]);
}`;
const countBits = rawKernel({ n: 'i32', x: 'u32[]', bits: 'i32[]' }, source, {
  accesses: { x: 'read', bits: 'overwrite' },
});

const gpu = await open();
if (gpu.kind === 'cpu') {
  console.log('CUDA C needs a GPU, and this is the CPU device.');
} else {
  const stream = gpu.stream();
  const x = stream.upload(new Uint32Array([0, 7, 0xffffffff]));
  const bits = stream.empty('i32', 3);
  stream.launch(countBits, { blocks: 1, block: 32 }, { n: 3, x, bits });
  const counts = await stream.download(bits);
  console.log(counts);
  assert.deepEqual([...counts], [0, 3, 32]);
}
await gpu.close();
