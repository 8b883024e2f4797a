// What the CPU device says of a raw kernel that a GPU would run without a word.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { runProgram } from '../../support/program.js';
import { gpu, needs, run } from './run.js';

const skip = needs().skip || (gpu.kind !== 'cpu' && 'only the CPU device checks raw kernels');
const SOURCE = `extern "C" __global__ void k(int* x) {
  __shared__ int tile[64];
  int i = threadIdx.x;
  tile[i] = x[i];
  if (WAITS) __syncthreads();
  x[i] = tile[63 - i];
}`;
const reverse = (length, options) =>
  run(SOURCE, { blocks: 1, block: 64 }, { x: new Int32Array(length) }, { constants: { WAITS: true }, ...options });

describe('a raw kernel on the CPU device', { skip, concurrency: true }, () => {
  test('a race is a fault with both lines', async () => {
    const constants = { WAITS: false };
    const message =
      /race on byte \d+ of shared tile\.\n.*kernel\.cu:4\n +tile\[i\] = x\[i\];\n.*kernel\.cu:6\n[\s\S]*__syncthreads/;
    await assert.rejects(reverse(64, { constants }), { name: 'DeviceFault', message });
  });

  test('so is a subscript out of range, and a write that is not declared', async () => {
    await assert.rejects(
      reverse(60),
      /thread \[60,0,0\] .* reads 4 bytes at offset 240 of x, which has 240 bytes\.\n {2}at kernel\.cu:4/,
    );
    const source = 'extern "C" __global__ void k(int* x, int* y) { *x = *y = 1; }';
    const arrays = { x: new Int32Array(1), y: new Int32Array(1) };
    const launched = run(source, { blocks: 1, block: 1 }, arrays, { accesses: { x: 'read', y: 'write' } });
    await assert.rejects(launched, /writes x, whose access is declared as 'read'/);
  });

  test('it prints and asserts, and the checker has its findings', async () => {
    const { stdout, stderr, status } = await runProgram(
      `import { open, rawKernel } from 'freshet';
      const gpu = await open();
      const source = 'extern "C" __global__ void k(int* x, int n) { *x += n; if (blockIdx.x) printf("%s %.1f\\\\n", "é", n / 2.f); assert(n < 9); }';
      const k = rawKernel({ x: 'i32[]', n: 'i32' }, source, { accesses: { x: 'readwrite' } });
      const meant = rawKernel(k.schema, source, { accesses: { x: 'readwrite' }, allowRaces: true });
      const x = gpu.main.zeros('i32', 1);
      gpu.main.launch(meant, { blocks: 2, block: 1 }, { x, n: 1 });
      await gpu.main.download(x);
      console.error('then');
      gpu.main.launch(k, { blocks: 2, block: 1 }, { x, n: 3 });
      await gpu.main.download(x);
      gpu.main.launch(k, { blocks: 1, block: 1 }, { x, n: 9 });
      await gpu.main.download(x).catch((error) => console.log(error.message));
      await gpu.close();`,
      { FRESHET_CHECK: '1' },
    );
    assert.match(stdout, /^é 0\.5\né 1\.5\n.*thread: \[0,0,0\] Assertion `n < 9` failed/, stderr);
    assert.match(stderr, /^then\n.*data-race: in kernel "k", two threads race on byte 0 of x/);
    assert.equal(status, 1);
  });
});
