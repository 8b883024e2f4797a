// Estimates of a launch's operations and bytes, against counts worked out by hand or by running the function.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel, rawKernel } from 'freshet';
import { estimateLaunch } from '../../dist/kernel/analysis/operations.js';
import { generatedKernel } from '../../dist/kernel/kernel.js';
import { seeded } from '../io/scratch.js';

/** `args` has each array's length and each scalar's value. */
function estimate({ program }, threads, args, block = 256) {
  const sizes = { blocks: [Math.ceil(threads / block), 1, 1], block: [block, 1, 1], threads: [threads, 1, 1] };
  return estimateLaunch(program, { ...sizes, warpSize: 32, args });
}

const near = (actual, expected, share) =>
  assert.ok(Math.abs(actual - expected) <= share * expected, `${actual}, not ${expected}`);

test('loops are bounded by scalars, lengths and the size of the launch', () => {
  const product = kernel({ k: 'i32', a: 'f64[]', b: 'f64[]', c: 'f64[]' }, ({ k, a, b, c }, t) => {
    let sum = t.f64(0);
    for (let j = 0; j < k; j++) sum += a[t.global.x * k + j] * b[j];
    c[t.global.x] = sum;
  });
  assert.deepEqual(estimate(product, 4096, [1e6, 4096e6, 1e6, 4096]), {
    operations: { f64: 2 * 4096e6 },
    loadedBytes: [0, 8 * 4096e6, 8 * 4096e6, 0],
    storedBytes: [0, 0, 0, 8 * 4096],
  });
  const strided = kernel({ x: 'f32[]' }, ({ x }, t) => {
    for (let i = t.global.x; i < x.length; i += t.threads.x) x[i] = Math.exp(x[i]) + 1;
  });
  near(estimate(strided, 1024, [100_000]).operations.f32, 200_000, 0.005);
});

test("guards, breaks and loops that halve follow each thread's place", () => {
  const triangle = kernel({ n: 'i32', x: 'f32[]' }, ({ n, x }, t) => {
    for (let j = 0; j < n; j++) {
      if (j >= t.global.x) break;
      x[t.global.x] += x[j];
    }
  });
  near(estimate(triangle, 8192, [8192, 8192]).operations.f32, (8192 * 8191) / 2, 0.05);
  const tree = kernel({ x: 'f32[]' }, ({ x }, t) => {
    for (let half = 128; half > 0; half >>= 1) if (t.local.x < half) x[t.global.x] += x[t.global.x + half];
  });
  assert.equal(estimate(tree, 256 * 1000, [256 * 1000]).operations.f32, 255 * 1000);
});

test('a tile counts in the precision of its operands', () => {
  const tiles = kernel({ a: 'bf16[]', c: 'f32[]' }, ({ a, c }, t) => {
    const sums = t.tile();
    for (let k = 0; k < 4; k++) t.mma(sums, a, 256 * k, 16, a, 0, 16);
    t.storeTile(c, 0, 16, sums);
  });
  assert.deepEqual(estimate(tiles, 64, [1024, 256], 64).operations, { bf16: 2 * 4 * 2 * 16 ** 3 });
});

test('there is no estimate where data decides a loop, or the code is not known', () => {
  const schema = { ends: 'i32[]', x: 'f32[]' };
  for (const body of [
    'for (let j = 0; j < ends[0]; j++) x[j] += 1;',
    'while (x[0] < 100) x[0] *= 2;',
    'for (let j = 0; j < 1000; j++) { if (x[j] < 0) break; x[j] += 1; }',
    'let n = 3; if (x[0] > 0) n = 900; for (let j = 0; j < n; j++) x[j] += 1;',
    'for (;;) x[0] += 1;',
  ]) {
    assert.equal(
      estimate(generatedKernel(schema, `({ ends, x }, t) => { ${body} }`, { name: 'k' }), 1, [1, 1000]),
      undefined,
      body,
    );
  }
  const raw = rawKernel({ x: 'f32[]' }, 'extern "C" __global__ void k(float* x) {}', { accesses: { x: 'write' } });
  assert.equal(estimate(raw, 256, [256]), undefined);
});

test('random nests of loops count what JavaScript does', () => {
  const { below, pick } = seeded(5);
  const nest = (depth) => {
    const [i, bound] = [`i${depth}`, pick(['n', `${below(9)}`, 'n + (t.global.x & 3)', 't.global.x'])];
    if (depth === 3 || below(5) === 0) return 'x[0] += 1;';
    const inner = `${nest(depth + 1)} ${below(2) ? nest(depth + 1) : ''}`;
    return pick([
      `for (let ${i} = ${below(3)}; ${i} < ${bound}; ${i} += ${1 + below(3)}) { ${inner} }`,
      `for (let ${i} = ${bound}; ${i} >= 0; ${i}--) { ${inner} }`,
      `for (let ${i} = 1; ${i} <= ${bound}; ${i} *= 2) { ${inner} }`,
      `{ let ${i} = 0; do { ${inner} ${i}++; } while (${i} < ${bound}); }`,
      `if (t.global.x % 3 < ${below(4)}) { ${inner} } else { ${nest(depth + 1)} }`,
    ]);
  };
  for (let round = 0; round < 60; round++) {
    const [text, n, x] = [`({ n, x }, t) => { ${nest(0)} }`, below(7), [0]];
    const run = new Function(`return ${text}`)();
    for (let thread = 0; thread < 8; thread++) run({ n, x }, { global: { x: thread } });
    const { operations } = estimate(generatedKernel({ n: 'i32', x: 'f32[]' }, text, { name: 'k' }), 8, [n, 1], 8);
    assert.equal(operations.f32 ?? 0, x[0], text);
  }
});
