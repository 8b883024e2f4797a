// Public tables as they are downloaded, and a very small one, with default settings, as means over five seeds.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { openGroup } from 'freshet';
import { loadDataset } from '../../dist/apps/train/data/dataset.js';
import { chooseSettings } from '../../dist/apps/train/settings.js';
import { trainModel } from '../../dist/apps/train/train.js';
import { fileOf, seeded } from '../io/scratch.js';
import { publicTable } from '../support/data.js';

const needs = (name) => ({ skip: !publicTable(name) && `the public table ${name} is absent` });
const group = await openGroup();
after(() => group.close());

async function meanOf(measure, path, options) {
  let sum = 0;
  for (let seed = 0; seed < 5; seed++) {
    const dataset = await loadDataset(path, { ...options, seed });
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
  const accuracy = await meanOf('testAccuracy', publicTable('penguins.csv'), { label: 'species' });
  assert.ok(accuracy >= 0.97, String(accuracy));
});

test('Titanic reaches 79% once "alive" is left out', needs('titanic.csv'), async () => {
  const accuracy = await meanOf('testAccuracy', publicTable('titanic.csv'), { label: 'survived', ignore: ['alive'] });
  assert.ok(accuracy >= 0.79 && accuracy < 0.9, String(accuracy));
});

test("diabetes is within 5% of ridge regression's error", needs('diabetes.csv'), async () => {
  // scikit-learn's Ridge on standardised features, with the same rows held out.
  const ridge = 56.23;
  const rmse = await meanOf('testRmse', publicTable('diabetes.csv'));
  assert.ok(Math.abs(rmse / ridge - 1) < 0.05, String(rmse));
});

test('a regression on 40 rows of 10 columns does not learn their noise by heart', async () => {
  const { next } = seeded(1);
  const rows = Array.from({ length: 40 }, () => {
    const features = Array.from({ length: 10 }, next);
    return [...features, 2 * features[0] + next()].join();
  });
  // The noise is uniform on a range of 1, so no model's error can be under this.
  const noise = Math.sqrt(1 / 12);
  const rmse = await meanOf('testRmse', fileOf(rows.join('\n')));
  assert.ok(rmse < 1.6 * noise, String(rmse));
});
