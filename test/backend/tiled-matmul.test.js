// Freshet's own matmul, over layouts, types and the ways in which it shares out the work.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, scope } from 'freshet';
import { tiledMatmul } from '../../dist/backend/fallback/matmul.js';
import { withEnvironment } from '../support/devices.js';
import { seeded, sweep } from '../support/random.js';

const H100 = { arch: 90, processors: 132, sharedBytes: 227 << 10, parallel: true };
const TYPES = ['bf16', 'f32', 'f16', 'f8_e4m3', 'i32', 'bf16', 'f64', 'i8'];

/** Values of -1, 0 and 1, as a view that is dense, transposed, offset, or strided along both axes. */
function operand(gpu, random, dtype, [batch, rows, columns]) {
  const values = Array.from({ length: batch * rows * columns }, () => random.below(3) - 1);
  const x = gpu.tensor(values, { dtype, shape: [batch, rows, columns] });
  const view = random.pick([
    () => x,
    () => x.transpose().copy().transpose(),
    () => x.transpose().copy().transpose(),
    () =>
      gpu
        .zeros([batch, rows, columns + 3], dtype)
        .slice(2, 1, columns + 1)
        .assign(x),
    () => gpu.zeros([batch, rows, columns, 2], dtype).slice(3, 1, 2).reshape(x.shape).assign(x),
  ]);
  return [view(), values];
}

test('products agree with plain sums', () =>
  withEnvironment({ FRESHET_BLAS: '0', FRESHET_GPU_KERNELS: '1' }, async (gpu) => {
    const onGpu = gpu.kind !== 'cpu' && !process.env.FRESHET_DOUBLE;
    const check = async (seed) => {
      const random = seeded(seed);
      const dtype = TYPES[seed % TYPES.length];
      const size = (most) =>
        random.pick([1 + random.below(40), 1 + random.below(most), 16 * (1 + random.below(most / 16))]);
      const [batch, m, n, k] = [
        random.pick([1, 1, 3]),
        size(onGpu ? 640 : 80),
        size(onGpu ? 640 : 48),
        size(onGpu ? 2000 : 200),
      ];
      const shared = random.chance(0.3);
      let [a, b] = [];
      const product = scope(() => {
        const [x, y] = [
          operand(gpu, random, dtype, [batch, m, k]),
          operand(gpu, random, dtype, [shared ? 1 : batch, k, n]),
        ];
        [a, b] = [x[1], y[1]];
        return x[0].matmul(y[0]);
      });
      const found = await product.read();
      for (let at = 0; at < found.length; at += onGpu ? 7 : 1) {
        const [line, column] = [Math.floor(at / n), at % n];
        const first = shared ? 0 : Math.floor(line / m) * k * n;
        let sum = 0;
        for (let term = 0; term < k; term++) sum += a[line * k + term] * b[first + term * n + column];
        if (product.dtype === 'i8') sum = (sum << 24) >> 24;
        if (found[at] !== sum)
          assert.fail(`Seed ${seed}: ${dtype} ${[batch, m, n, k]} has ${found[at]} at ${at}, not ${sum}.`);
      }
    };
    await Promise.all(Array.from({ length: onGpu ? 48 : sweep(48) }, (_, seed) => check(seed)));
  }));

test('a compiled matmul of some rows, which streams its weights on Hopper, agrees with plain sums', () =>
  withEnvironment({}, async (gpu) => {
    const onGpu = gpu.kind !== 'cpu' && !process.env.FRESHET_DOUBLE;
    const [n, k] = onGpu ? [1040, 4104] : [48, 1096];
    const ROWS = onGpu ? { f16: [9, 16, 17, 32, 48, 55, 64], f32: [9, 40, 65, 128] } : { f16: [12, 64], f32: [70] };
    for (const [m, dtype] of Object.entries(ROWS).flatMap(([dtype, counts]) => counts.map((m) => [m, dtype]))) {
      const { below } = seeded(m);
      const [a, b] = [m, n].map((rows) => Float32Array.from({ length: rows * k }, () => below(3) - 1));
      const [x, weights] = [a, b].map((values) => gpu.tensor(values, { shape: [values.length / k, k] }).cast(dtype));
      const found = await compile((x) => x.neg().matmul(weights.transpose(), { precision: 'tf32' }).neg().cast('f32'))(
        x,
      ).read();
      for (let at = 0; at < found.length; at += onGpu ? 7 : 1) {
        let sum = 0;
        for (let term = 0; term < k; term++) sum += a[Math.floor(at / n) * k + term] * b[(at % n) * k + term];
        if (found[at] !== sum) assert.fail(`${[m, n, k]} has ${found[at]} at ${at}, not ${sum}.`);
      }
    }
  }));

test('only the weights of such a matmul are loaded before the kernel before it has ended', () => {
  for (const [m, weights] of [
    [64, 'b'],
    [32, 'a'],
  ]) {
    const strides = { a: { batch: 0, row: 4096, column: 1 }, b: { batch: 0, row: 1, column: 4096 } };
    const call = {
      type: 'matmul',
      dtype: 'f16',
      result: 'f16',
      tf32: false,
      batch: 1,
      m,
      n: 4096,
      k: 4096,
      ...strides,
    };
    const { streamed, arrays } = tiledMatmul({ ...call, streams: true }, H100).launches[0].kernel.program;
    assert.deepEqual(
      streamed.map((array) => arrays[array].name),
      [weights],
    );
  }
});

test('a long sum with a small result is split among blocks, and a large result is not', () => {
  const names = (m, n, k) => {
    const [a, b] = [
      { batch: 0, row: k, column: 1 },
      { batch: 0, row: n, column: 1 },
    ];
    const call = { type: 'matmul', dtype: 'bf16', result: 'bf16', tf32: false, batch: 1, m, n, k, a, b };
    return tiledMatmul(call, H100).launches.map(({ kernel }) => kernel.program.name);
  };
  assert.deepEqual(names(768, 768, 16384), ['matmul', 'matmul_sum']);
  assert.deepEqual(names(4096, 4096, 4096), ['matmul']);
  assert.deepEqual(names(4096, 50257, 768), ['rearrange', 'matmul']);
});
