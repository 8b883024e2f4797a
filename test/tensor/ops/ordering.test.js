// Sorting, selection and cumulative sums, at sizes that take each of their kernels.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { valueAndGrad } from 'freshet';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const list = async (tensor) => Array.from(await tensor.read(), Number);
const compare = (a, b) => Number.isNaN(a) - Number.isNaN(b) || (a > b) - (a < b);

/** Many are equal, and the others differ in every byte. */
function drawOf(dtype, random) {
  if (dtype === 'bool' || dtype[0] === 'u') return random.below(dtype === 'bool' ? 2 : 256);
  if (random.chance(0.3)) return random.below(5) - 2;
  if (dtype[0] === 'i') return random.below(2 ** 32) - 2 ** 31;
  if (random.chance(0.1)) return random.pick([NaN, Infinity, -Infinity, -0]);
  return (random.next() - 0.5) * 10 ** (random.below(12) - 7);
}

for (const [name, gpu] of await tunedDevices()) {
  test(`sort and topK are stable, with NaN as the largest, on ${name}`, async () => {
    for (const [seed, [dtype, rows, length, k]] of [
      ['f32', 3, 1],
      ['f32', 9, 29],
      ['f16', 2, 300],
      ['i64', 2, 100],
      ['f64', 1, 2100],
      ['f64', 1, 4100],
      ['u8', 1, 41_000],
      ['bool', 1, 9],
      ['f32', 2, 0],
      ['f32', 2, 4500, 50],
      ['u8', 1, 5000, 1500],
      ['bf16', 1, 200, 150],
    ].entries()) {
      const random = seeded(seed);
      const drawn = Array.from({ length: rows * length }, () => drawOf(dtype, random));
      const x = gpu.tensor(drawn, { dtype, shape: [rows, length] });
      const data = await list(x);
      for (const descending of length > 1000 ? [seed % 2 === 0] : [false, true]) {
        const expected = Array.from({ length: rows }, (_, row) =>
          Array.from({ length }, (_, i) => row * length + i)
            .sort((i, j) => compare(data[i], data[j]) * (descending ? -1 : 1))
            .slice(0, k),
        ).flat();
        const columns = x.transpose();
        const { values, indices } = k ? columns.topK(k, 0, { largest: descending }) : columns.sort(0, { descending });
        assert.deepEqual(
          [await list(indices.transpose()), await list(values.transpose())],
          [expected.map((i) => i % length), expected.map((i) => data[i])],
          `${dtype} ${length}`,
        );
      }
    }
  });

  test(`cumsum and its gradient on ${name}`, async () => {
    for (const [seed, [dtype, result, outer, length, inner]] of [
      ['i32', 'i32', 3, 700, 1],
      ['bool', 'i32', 1, 9000, 1],
      ['f32', 'f32', 2, 9001, 1],
      ['f32', 'f32', 1, 41_001, 1],
      ['f32', 'f32', 2, 300, 2],
      ['i64', 'i64', 1, 40, 1],
      ['f64', 'f64', 1, 41_001, 1],
      ['f16', 'f16', 2, 5, 3],
      ['u8', 'i32', 2, 0, 1],
    ].entries()) {
      const random = seeded(seed);
      const data = Array.from({ length: outer * length * inner }, () => random.below(dtype === 'bool' ? 2 : 9));
      const sumsOf = (terms) => {
        const sums = [...terms];
        for (const i of sums.keys()) if (Math.floor(i / inner) % length > 0) sums[i] += sums[i - inner];
        return sums;
      };
      const x = gpu.tensor(data, { dtype, shape: [outer, length, inner] });
      const sums = x.cumsum(1);
      assert.deepEqual([sums.dtype, await list(sums)], [result, sumsOf(data)]);
      if (dtype !== 'f32') continue;
      const [, grad] = valueAndGrad((y, weights) => y.cumsum(1).mul(weights).sum())(x.copy(), x);
      assert.deepEqual(await list(grad), sumsOf(data.toReversed()).reverse());
    }
  });
}
