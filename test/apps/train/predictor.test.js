// Tables from training to prediction: by the command, by a program, and from the file of weights alone.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { open } from 'freshet';
import { loadPredictor } from 'freshet/train';
import { readSafetensors, writeSafetensors } from '../../../dist/io/safetensors.js';
import { freshet } from '../../cli/freshet.js';
import { fileOf, folderOf, seeded } from '../../io/scratch.js';
import { csvOf } from './table/tables.js';

const device = await open();
after(() => device.close());

const { next, pick } = seeded(5);
const EXTRA = { Oslo: 40_000, Rome: -25_000, Lima: 0 };
/** A missing area says something: such homes are dear. */
const priceOf = ({ town, area }) => 1e6 + EXTRA[town] + (area === null ? 150_000 : 1000 * area);
const HOMES = Array.from({ length: 400 }, () => ({
  town: pick(Object.keys(EXTRA)),
  area: next() < 0.15 ? null : Math.round(1000 * next()) / 10,
}));
const DATA = csvOf('id,town,area,dear,price', HOMES.length, (row) => {
  const { town, area } = HOMES[row];
  const price = priceOf(HOMES[row]);
  return [row, town, area ?? 'NA', price > 1.07e6 ? 'yes' : 'no', price + 0.5];
});
const cwd = folderOf({ 'homes.csv': DATA });

function run(line, env) {
  const { status, stdout, stderr } = freshet(line.split(' '), { cwd, env });
  assert.equal(status, env ? 130 : 0, stderr);
  return line.includes('--json') ? JSON.parse(stdout) : stdout + stderr;
}

const regression = run('train homes.csv --ignore dear --out price --plot price.svg --json');
const summary = run('train homes.csv --ignore price --out dear');

/** The network's outputs as docs/training.md describes them, with no device. */
async function byHand(name, row) {
  const { tensors, metadata } = await readSafetensors(join(cwd, name));
  const get = (key) => tensors.get(key).data;
  let x = JSON.parse(metadata.table).features.flatMap(({ name, categories, flagged }, i) => {
    const cell = row[name];
    const number = cell === null ? 0 : (cell - get('input.mean')[i]) * get('input.scale')[i];
    return [
      ...(categories?.map((one) => Number(one === cell)) ?? [number]),
      ...(flagged ? [Number(cell === null)] : []),
    ];
  });
  for (const layer of [0, 1]) {
    const [weight, input] = [get(`layers.${layer}.weight`), layer ? x.map((value) => Math.max(value, 0)) : x];
    x = Array.from(get(`layers.${layer}.bias`), (bias, j) =>
      input.reduce((sum, value, i) => sum + value * weight[j * input.length + i], bias),
    );
  }
  return x[0] / get('target.scale')[0] + get('target.mean')[0];
}

test('a regression reports its errors and its baseline in the units of the label', () => {
  const { task, columns, inputs, testRmse, testMae, baseline, history, epochs } = regression;
  assert.deepEqual([task, columns, inputs, history.length], ['regression', ['area', 'town'], 5, epochs]);
  assert.ok(testMae > 1 && testMae <= testRmse && testRmse < 2000, `${testMae}, ${testRmse}`);
  assert.match(readFileSync(join(cwd, 'price.svg'), 'utf8'), />RMSE</);

  const applied = run('predict price homes.csv --json');
  const prices = HOMES.map((home) => priceOf(home) + 0.5);
  const mean = prices.reduce((a, b) => a + b) / prices.length;
  const rmse = (guess) =>
    Math.sqrt(prices.reduce((sum, price, row) => sum + (guess(row) - price) ** 2, 0) / prices.length);
  const near = (found, expected, share) =>
    assert.ok(Math.abs(found / expected - 1) < share, `${found} for ${expected}`);
  near(
    applied.rmse,
    rmse((row) => applied.predictions[row]),
    1e-3,
  );
  near(
    applied.baseline.rmse,
    rmse(() => mean),
    1e-9,
  );
  near(
    baseline.rmse,
    rmse(() => mean),
    0.2,
  );
  near(baseline.mean, mean, 0.01);
  near(testRmse, applied.rmse, 0.5);
  assert.match(
    run('predict price homes.csv'),
    /^value\n\d{6,7}(\.\d+)?\n.*Error: RMSE \d.*\nBaseline: RMSE \d\d,\d{3} .* the mean/s,
  );
});

test('a linear model of linear prices is not pulled towards the mean', () => {
  const { testRmse, baseline } = run('train homes.csv --ignore dear --hidden 0 --lr 0.03 --out linear --json');
  assert.ok(testRmse < 0.002 * baseline.rmse, `${testRmse} of ${baseline.rmse}`);
});

test('a classifier prints the baseline beside its score', () => {
  assert.match(summary, /Held-out accuracy: (9[5-9]|100)\.\d%.*\nBaseline: [56]\d\.\d%, .* commonest class, "no"/);
  assert.match(summary, /Left out "id": it counts the rows/);
});

test('a program gets what the file of weights says, also for a new category and a new gap', async () => {
  const model = await loadPredictor(join(cwd, 'price'), { device });
  assert.deepEqual([model.task, model.columns, model.classes], ['regression', ['town', 'area'], []]);
  const rows = [
    ...HOMES.slice(0, 12),
    { town: 'Rome', area: null },
    { town: 'Paris', area: 50 },
    { town: null, area: 50 },
  ];
  for (const [row, { value }] of (await model.predict(rows)).entries()) {
    assert.ok(Math.abs(value - (await byHand('price', rows[row]))) < 1, `row ${row}`);
    assert.ok(
      Math.abs(value - priceOf({ town: 'Lima', area: rows[row].area }) - (EXTRA[rows[row].town] ?? 0)) <
        (row < 13 ? 5000 : 40_000),
    );
  }
  const same = await model.predict([
    { town: 'Oslo', area: 7.5 },
    { Area: '7,5', TOWN: ' oslo', id: {} },
    ['Oslo', 7.5],
  ]);
  assert.deepEqual(same, [same[0], same[0], same[0]]);
  assert.deepEqual(await model.predict([]), []);
  await model.close();
});

test('a program with no device of its own gets classes, and its mistakes are named', async () => {
  const model = await loadPredictor(join(cwd, 'dear'));
  for (const [rows, message] of [
    [[{ twon: 'Oslo', area: 1 }], /needs "town", which no row has/],
    [[{ town: 'Oslo', area: 'big' }], /row 1, .*"area".*"big" is not a finite number/],
    [[{ town: 'Oslo', area: Number.POSITIVE_INFINITY }], /"Infinity" is not a finite number/],
    [[{ town: ['Oslo'], area: 1 }], /"town": the model takes a category/],
    [[['Oslo']], /1 values, but the model takes 2/],
    [{ town: 'Oslo' }, /array of rows/],
    [[null], /row 1 is null/],
  ]) {
    await assert.rejects(model.predict(rows), message);
  }
  const answers = model.predict([{ town: 'Rome', area: 5 }, { town: 'Rome' }]);
  await model.close();
  assert.deepEqual(
    (await answers).map(({ value, confidence }) => [value, confidence > 0.8]),
    [
      ['no', true],
      ['yes', true],
    ],
  );
  await assert.rejects(model.predict([]), /has been closed/);
});

test('a damaged description of the columns is refused', async () => {
  const { tensors, metadata } = await readSafetensors(join(cwd, 'price'));
  const path = fileOf('', 'damaged');
  for (const edit of [
    (text) => text.replace('"category"', '"colour"'),
    (text) => text.replace('"columns":5', '"columns":2'),
  ]) {
    await writeSafetensors(path, { tensors, metadata: { ...metadata, table: edit(metadata.table) } });
    await assert.rejects(loadPredictor(path, { device }), /damaged: "table"/);
  }
});

const posix = { skip: process.platform === 'win32' && 'it needs signals' };

test('a regression on a table that is stopped and resumed ends in the same file', posix, () => {
  const options = 'train homes.csv --ignore dear --epochs 3 --device cpu --json --out';
  run(`${options} whole`);
  run(`${options} parts`, { NODE_OPTIONS: `--import=${new URL('../../cli/interrupt.js', import.meta.url)}` });
  assert.ok(run('train homes.csv --resume --device cpu --json --out parts').resumedFrom < 15);
  assert.ok(readFileSync(join(cwd, 'parts')).equals(readFileSync(join(cwd, 'whole'))));
});
