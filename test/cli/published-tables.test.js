// Public tables as they are downloaded, with default settings, as means over five seeds.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { openGroup } from 'freshet';
import { loadDataset } from '../../dist/apps/train/data/dataset.js';
import { chooseSettings } from '../../dist/apps/train/settings.js';
import { trainModel } from '../../dist/apps/train/train.js';
import { publicTable } from '../support/data.js';

const needs = (name) => ({ skip: !publicTable(name) && `the public table ${name} is absent` });
const group = await openGroup();
after(() => group.close());

async function meanOf(measure, name, options) {
  let sum = 0;
  for (let seed = 0; seed < 5; seed++) {
    const dataset = await loadDataset(publicTable(name), { ...options, seed });
    const { measures } = await trainModel(group, {
      dataset,
      fingerprint: '',
      settings: chooseSettings(dataset, { seed }, 1),
      destination: { save() {} },
      saveEveryMs: Number.POSITIVE_INFINITY,
      signal: new AbortController().signal,
      onProgress() {},
    });
    sum += measures[measure];
  }
  return sum / 5;
}

test('penguins reach 97%', needs('penguins.csv'), async () => {
  const accuracy = await meanOf('testAccuracy', 'penguins.csv', { label: 'species' });
  assert.ok(accuracy >= 0.97, String(accuracy));
});

test('Titanic reaches 79% once "alive" is left out', needs('titanic.csv'), async () => {
  const accuracy = await meanOf('testAccuracy', 'titanic.csv', { label: 'survived', ignore: ['alive'] });
  assert.ok(accuracy >= 0.79 && accuracy < 0.9, String(accuracy));
});

test("diabetes is within 5% of ridge regression's error", needs('diabetes.csv'), async () => {
  // scikit-learn's Ridge on standardised features, with the same rows held out.
  const ridge = 56.23;
  const rmse = await meanOf('testRmse', 'diabetes.csv');
  assert.ok(Math.abs(rmse / ridge - 1) < 0.05, String(rmse));
});
