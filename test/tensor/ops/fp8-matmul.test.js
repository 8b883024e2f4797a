// Matmuls of 8-bit floats, against sums in f64.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { compile, valueAndGrad } from 'freshet';
import { openDouble } from '../../double/open.js';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const double = await openDouble('h100');
after(() => double.close());

/** Both types hold these, and f32 holds the sums of their products. */
const VALUES = [0, 0.25, -0.5, 0.75, 1, -1.5, 2, -3];

for (const [name, gpu] of [...(await tunedDevices()), ['the double', double]]) {
  test(`${name}: fp8 by fp8 is summed in f32 and gives bf16, in any layout`, async () => {
    const { pick } = seeded(1);
    const cases = [
      { m: 5, n: 24, k: 32, weights: true },
      { m: 3, n: 8, k: 528, bias: true },
      { m: 6, n: 8, k: 16, batch: 2, skip: 3, weights: true, bias: true },
      { m: 7, n: 5, k: 19 },
      { m: 4, n: 8, k: 16, types: ['f8_e5m2', 'f8_e4m3'] },
      { m: 4, n: 8, k: 16, types: ['f8_e5m2', 'f8_e5m2'] },
    ];
    for (const { m, n, k, batch = 1, skip = 0, weights, bias, types = ['f8_e4m3', 'f8_e4m3'] } of cases) {
      const [x, y, z] = [batch * m * k, batch * k * n, n].map((length) => Array.from({ length }, () => pick(VALUES)));
      const [a, flat] = [x, y].map((list, i) =>
        gpu.tensor([...Array(skip).fill(1), ...list], { dtype: types[i] }).slice(0, skip),
      );
      const b = weights ? flat.reshape([batch, n, k]).transpose(1, 2) : flat.reshape([batch, k, n]);
      const expected = Array.from({ length: batch * m * n }, (_, at) => {
        const [row, j] = [Math.floor(at / n), at % n];
        let sum = bias ? z[j] : 0;
        for (let t = 0; t < k; t++)
          sum += x[row * k + t] * y[Math.floor(row / m) * k * n + (weights ? j * k + t : t * n + j)];
        return bias ? Math.max(sum, 0) : sum;
      });
      const options = bias ? { bias: gpu.tensor(z), activation: 'relu' } : {};
      const multiply = (a, b) => a.reshape([batch, m, k]).matmul(b, options);
      for (const result of [multiply(a, b), compile(multiply)(a, b)]) {
        assert.equal(result.dtype, 'bf16');
        for (const [i, value] of (await result.read()).entries()) {
          // Where the bias is not an epilogue, the sum is rounded before it too.
          const slack = 2 ** -8 * (Math.abs(expected[i]) + (bias ? Math.abs(expected[i]) + 3 : 0));
          assert.ok(Math.abs(value - expected[i]) <= slack, `${m}x${n}x${k}: ${value} for ${expected[i]}`);
        }
      }
    }
  });

  test(`${name}: a matmul of fp8 has gradients`, async () => {
    const [a, b] = [
      [1, 2, 3, 4],
      [0.5, -1, 2, 3],
    ].map((list) => gpu.tensor(list, { dtype: 'f8_e4m3' }).reshape([2, 2]));
    const [, slopes] = valueAndGrad(([a, b]) => a.matmul(b).sum())([a, b]);
    assert.deepEqual([...(await slopes[0].read()), ...(await slopes[1].read())], [-0.5, 5, -0.5, 5, 4, 4, 6, 6]);
  });
}
