// Selections, searches, histograms and quantiles, against plain JavaScript.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, valueAndGrad } from 'freshet';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const list = async (tensor) => Array.from(await tensor.read(), Number);
const draws = (length, draw) => Array.from({ length }, draw);
const padded = (values, length, fill) => draws(length, (_, i) => (i < values.length ? values[i] : fill));
const devices = await tunedDevices();

for (const [name, gpu] of devices) {
  test(`nonzero and maskedSelect keep row-major order, and count what does not fit, on ${name}`, async () => {
    for (const [seed, [rows, columns, size]] of [
      [7, 5, undefined],
      [3, 1500, 100],
      [0, 4, 2],
    ].entries()) {
      const random = seeded(seed);
      const data = draws(rows * columns, () => random.pick([0, -0, 0, NaN, 1 + random.below(9)]));
      const x = gpu.tensor(data, { shape: [rows, columns] }).transpose();
      const kept = draws(data.length, (_, i) => [Math.floor(i / rows), i % rows]).filter(
        ([column, row]) => data[row * columns + column] !== 0,
      );
      const { indices, count } = x.nonzero({ size });
      assert.deepEqual(await indices.toArray(), padded(kept, size ?? data.length, [-1, -1]));
      assert.equal(await count.item(), kept.length);
      const values = kept.map(([column, row]) => data[row * columns + column]);
      const selected = x.maskedSelect(x.ne(0), { size, fill: 77 });
      assert.deepEqual(await list(selected.values), padded(values, size ?? data.length, 77));
    }
  });

  test(`unique on ${name}`, async () => {
    for (const [seed, [dtype, length, range, size]] of [
      ['i32', 2500, 40, 30],
      ['f32', 9, 4, undefined],
      ['f32', 0, 1, 2],
    ].entries()) {
      const random = seeded(seed);
      const data = draws(length, () => random.below(range) - 2);
      const distinct = [...new Set(data)].sort((a, b) => a - b);
      const found = gpu.tensor(data, { dtype }).unique({ size, inverse: true, counts: true });
      assert.deepEqual(await Promise.all([found.values, found.count, found.inverse, found.counts].map(list)), [
        padded(distinct, size ?? length, 0),
        [distinct.length],
        data.map((value) => distinct.indexOf(value)),
        padded(
          distinct.map((value) => data.filter((one) => one === value).length),
          size ?? length,
          0,
        ),
      ]);
    }
    assert.deepEqual(await list(gpu.tensor([NaN, 1, NaN, 1]).unique().values), [1, NaN, NaN, 0]);
    // A long vector is sorted without indices, and the passes over its equal high bytes only copy it.
    const random = seeded(3);
    const ids = draws(4200, () => random.below(3000));
    const distinct = [...new Set(ids)].sort((a, b) => a - b);
    assert.deepEqual(await list(gpu.tensor(ids, { dtype: 'i32' }).unique().values), padded(distinct, ids.length, 0));
  });

  test(`bincount on ${name}`, async () => {
    const random = seeded(1);
    for (const length of [0, 50, 5000]) {
      const data = draws(length, () => random.below(11));
      const counts = draws(12, (_, bin) => data.filter((value) => value === bin).length);
      const x = gpu.tensor(data, { dtype: 'u8' });
      assert.deepEqual(await list(x.bincount(12)), counts);
      if (length > 0) await assert.rejects(x.bincount(10).read(), /not one of the bins/);
    }
  });
}

const [[, gpu]] = devices;

test('a compiled selection follows the values of each call, and so does its gradient', async () => {
  const positives = compile((x) => {
    const [[, count], grad] = valueAndGrad((x) => {
      const { values, count } = x.maskedSelect(x.sum(1).gt(0), { axis: 0, size: 2 });
      return [values.square().sum(), count];
    })(x);
    return [count, grad];
  });
  const run = (data) => Promise.all(positives(gpu.tensor(data, { shape: [3, 2] })).map(list));
  assert.deepEqual(await run([1, 2, -3, 1, 0, 0]), [[1], [2, 4, 0, 0, 0, 0]]);
  assert.deepEqual(await run([1, 2, 3, 4, 5, 6]), [[3], [2, 4, 6, 8, 0, 0]]);
});

test('searchsorted counts the elements that come before each value', async () => {
  const random = seeded(2);
  const rows = draws(3, () => [...draws(20, () => random.below(9)).sort((a, b) => a - b), NaN]);
  const values = draws(3, () => [...draws(8, () => random.below(22) / 2 - 1), NaN]);
  const rank = (value) => (Number.isNaN(value) ? 99 : value);
  for (const [side, precedes] of Object.entries({ left: (a, b) => a < b, right: (a, b) => a <= b })) {
    assert.deepEqual(
      await gpu.tensor(rows).searchsorted(gpu.tensor(values), { side }).toArray(),
      values.map((row, r) => row.map((value) => rows[r].filter((one) => precedes(rank(one), rank(value))).length)),
    );
  }
  const large = gpu.tensor([2n ** 60n, 2n ** 60n + 1n, 2n ** 60n + 2n]);
  assert.equal(await large.searchsorted(2n ** 60n + 1n).item(), 1);
  assert.equal(await gpu.arange(5).searchsorted(2.5).item(), 3);
  assert.deepEqual(await list(gpu.zeros([0]).searchsorted(gpu.ones([2]))), [0, 0]);
});

test('quantile has the five interpolations of NumPy, and NaN for a row with NaN', async () => {
  const x = gpu.tensor([
    [8, 1, 4, 2],
    [1, NaN, 2, 3],
    [1, 2, 3, Infinity],
  ]);
  const expected = { linear: 3.5, lower: 2, higher: 4, nearest: 4, midpoint: 3 };
  for (const [interpolation, value] of Object.entries(expected))
    assert.deepEqual((await list(x.quantile(7 / 12, 1, { interpolation }))).slice(0, 2), [value, NaN]);
  assert.deepEqual(await list(x.select(0, 2).quantile([2 / 3, 0.9, 1])), [3, Infinity, Infinity]);
  for (const interpolation of ['lower', 'higher'])
    assert.deepEqual(await list(gpu.arange(11).quantile(gpu.tensor([0.1, 0.7]), 0, { interpolation })), [1, 7]);
  await assert.rejects(x.quantile(gpu.tensor(1.5)).read(), /a quantile is not from 0 to 1/);
});

test('bad arguments are refused at the call', () => {
  const x = gpu.zeros([2, 3]);
  assert.throws(() => x.maskedSelect(x), /bool tensor first, not f32/);
  assert.throws(() => x.maskedSelect(x.gt(0), { axis: 1 }), /must have the shape \[3\]/);
  assert.throws(() => x.nonzero({ size: -1 }), /nonzero's size/);
  assert.throws(() => x.unique({ sorted: false }), /sorted/);
  assert.throws(() => x.searchsorted(gpu.zeros([3, 3])), /only along the last axis/);
  assert.throws(() => x.bincount(4), /needs integers, not f32/);
  assert.throws(() => x.cast('i32').bincount(), /number of bins first/);
  assert.throws(() => x.cast('i32').bincount(0), /0 bins/);
  assert.deepEqual(gpu.zeros([0], 'i32').bincount(0).shape, [0]);
  assert.throws(() => gpu.zeros([0]).scatter(gpu.arange(2), 1), /axis 0 is empty/);
  assert.throws(() => x.quantile(50), /from 0 to 1, not 50/);
  assert.throws(() => gpu.zeros([0]).quantile(0.5), /quantile/);
});
