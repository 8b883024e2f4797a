// Sorting and cumulative sums, at sizes that take each of their kernels.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

for (const [name, gpu] of await tunedDevices()) {
  test(`sort is stable, with NaN as the largest, on ${name}`, async () => {
    for (const [seed, [dtype, rows, length]] of [
      ['f32', 3, 1],
      ['f32', 2, 37],
      ['bf16', 1, 1025],
      ['i64', 2, 100],
      ['u8', 2, 4500],
      ['bool', 1, 9],
      ['f32', 2, 0],
    ].entries()) {
      const random = seeded(seed);
      const draw = () =>
        dtype.includes('f') && random.chance(0.1)
          ? random.pick([NaN, Infinity, -Infinity, -0])
          : random.below(dtype === 'bool' ? 2 : 200);
      const data = Array.from({ length: rows }, () => Array.from({ length }, draw));
      for (const descending of [false, true]) {
        const rank = (value) =>
          (Number.isNaN(value) ? 2e9 : Math.max(-1e9, Math.min(1e9, value))) * (descending ? -1 : 1);
        const expected = data.map((row) => row.map((_, i) => i).sort((i, j) => rank(row[i]) - rank(row[j])));
        const { values, indices } = gpu
          .tensor(data, { dtype, shape: [rows, length] })
          .transpose()
          .sort(0, { descending });
        assert.deepEqual(await indices.transpose().toArray(), expected, `${dtype} ${length}`);
        assert.deepEqual(
          Array.from(await values.transpose().read(), Number),
          expected.flatMap((row, r) => row.map((i) => data[r][i])),
        );
      }
    }
  });

  test(`cumsum on ${name}`, async () => {
    for (const [seed, [dtype, result, outer, length, inner]] of [
      ['i32', 'i32', 3, 700, 1],
      ['bool', 'i32', 1, 9000, 1],
      ['f32', 'f32', 2, 8200, 2],
      ['i64', 'i64', 1, 40, 1],
      ['f16', 'f16', 2, 5, 3],
      ['u8', 'i32', 2, 0, 1],
    ].entries()) {
      const random = seeded(seed);
      const data = Array.from({ length: outer * length * inner }, () => random.below(dtype === 'bool' ? 2 : 9));
      const expected = [...data];
      for (const i of expected.keys()) if (Math.floor(i / inner) % length > 0) expected[i] += expected[i - inner];
      const sums = gpu.tensor(data, { dtype, shape: [outer, length, inner] }).cumsum(1);
      assert.deepEqual([sums.dtype, Array.from(await sums.read(), Number)], [result, expected]);
    }
  });
}
