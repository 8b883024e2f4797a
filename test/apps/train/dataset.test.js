// Splitting and standardising: any scale survives, and nothing of the test set leaks.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { loadDataset } from '../../../dist/apps/train/data/dataset.js';
import { permutation } from '../../../dist/apps/train/data/shuffle.js';
import { fileOf, folderOf, idxOf } from '../../io/scratch.js';

const tableOf = (length, cells) =>
  fileOf(Array.from({ length }, (_, row) => [...cells(row), row % 2].join()).join('\n'));

test('columns that differ only in scale and offset standardise alike', async () => {
  const scales = (k) => [k, 1e9 + k / 64, k * 1e-30, k * 1e30, k * 1e-300, (k - 25) * 7e306, 0.1];
  const { train } = await loadDataset(tableOf(50, scales), { seed: 1, keep: ['1,2,3,4,5,6'] });
  const column = (index) => [...train.features].filter((_, position) => position % 7 === index);
  const average = (values) => values.reduce((a, b) => a + b) / values.length;
  assert.ok(Math.abs(average(column(0))) < 1e-6);
  assert.ok(Math.abs(average(column(0).map((value) => value * value)) - 1) < 1e-6);
  for (const index of [1, 2, 3, 4, 5]) {
    for (const [row, value] of column(index).entries()) {
      assert.ok(Math.abs(value - column(0)[row]) < 1e-5, `column ${index}, row ${row}: ${value}`);
    }
  }
  assert.ok(column(6).every((value) => value === 0));
});

test('a fifth is held out by the seed, and each row keeps its label', async () => {
  const path = tableOf(50, (row) => [row]);
  const held = [];
  for (const seed of [1, 1, 2]) {
    const data = await loadDataset(path, { seed });
    const { mean, scale } = data.standardisation;
    const [trained, tested] = [data.train, data.test].map(({ features, labels }) => {
      const rows = Array.from(features, (value) => Math.abs(Math.round(value / scale[0] + mean[0])));
      assert.deepEqual(
        [...labels],
        rows.map((row) => row % 2),
      );
      return rows;
    });
    assert.deepEqual([trained.length, tested.length, new Set([...trained, ...tested]).size], [40, 10, 50]);
    held.push(tested);
  }
  assert.deepEqual(held[0], held[1]);
  assert.notDeepEqual(held[0], held[2]);
});

test('the test set has no say in the mean or the scale', async () => {
  const folder = folderOf({
    'train-images-idx3-ubyte': idxOf([2, 2], [1, 5, 5, 5]),
    'train-labels-idx1-ubyte': idxOf([2], [0, 1]),
    't10k-images-idx3-ubyte': idxOf([1, 2], [203, 99]),
    't10k-labels-idx1-ubyte': idxOf([1], [1]),
  });
  const data = await loadDataset(folder, { seed: 0 });
  assert.deepEqual([...data.standardisation.mean, ...data.standardisation.scale], [3, 5, 0.5, 0]);
  assert.deepEqual([...data.train.features, ...data.test.features], [-1, 0, 1, 0, 100, 0]);
});

test('every order of three is about equally likely', () => {
  const counts = new Map();
  for (let draw = 0; draw < 6000; draw++) {
    const order = permutation(3, draw % 100, Math.floor(draw / 100)).join('');
    counts.set(order, (counts.get(order) ?? 0) + 1);
  }
  assert.deepEqual([...counts.keys()].sort(), ['012', '021', '102', '120', '201', '210']);
  // A binomial's deviation is 29 here.
  for (const count of counts.values()) assert.ok(Math.abs(count - 1000) < 120, String(count));
});

test('images are standardised by channel', async () => {
  const rows = Array.from({ length: 20 }, (_, row) => [0, 1000 + row, row, 1000 - 3 * row, row % 2]);
  const { train, standardisation } = await loadDataset(fileOf(rows.join('\n')), {
    seed: 0,
    keep: ['2,3,4'],
    asImage: () => [1, 2, 2],
  });
  assert.deepEqual(standardisation.scale.slice(0, 2), standardisation.scale.slice(2));
  for (const channel of [0, 1]) {
    const values = train.features.filter((_, i) => i % 2 === channel);
    const moment = (power) => values.reduce((sum, value) => sum + value ** power, 0) / values.length;
    assert.ok(Math.abs(moment(1)) < 1e-6 && Math.abs(moment(2) - 1) < 1e-6);
  }
});
