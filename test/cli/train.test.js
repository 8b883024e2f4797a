// `freshet train` from the command line to the file of weights.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { gzipSync } from 'node:zlib';
import { readSafetensors } from '../../dist/io/safetensors.js';
import { fileOf, folderOf, idxOf, seeded } from '../io/scratch.js';
import { freshet, NO_GPU } from './freshet.js';

const DIGITS = fileURLToPath(new URL('../../examples/digits.csv', import.meta.url));
const TINY = fileOf('x,label\n1,a\n9,b\n2,a\n8,b\n');

function train(...args) {
  const { status, stdout, stderr, cwd } = freshet(['train', ...args, '--json']);
  assert.equal(status, 0, stderr);
  const result = JSON.parse(stdout);
  return { ...result, stderr, path: join(cwd, result.out) };
}

/** Applies a file of weights as docs/training.md describes it, with no device. */
function predict({ tensors, metadata }, row) {
  const get = (name) => tensors.get(name).data;
  let x = row.map((value, i) => (value - get('input.mean')[i]) * get('input.scale')[i]);
  for (let layer = 0; tensors.has(`layers.${layer}.weight`); layer++) {
    const weight = get(`layers.${layer}.weight`);
    const input = layer > 0 ? x.map((value) => Math.max(value, 0)) : x;
    x = Array.from(get(`layers.${layer}.bias`), (bias, output) =>
      input.reduce((sum, value, i) => sum + value * weight[output * input.length + i], bias),
    );
  }
  return JSON.parse(metadata.classes)[x.indexOf(Math.max(...x))];
}

test('default flags reach 95% on the digits, and the file alone gives the same answers', async () => {
  const result = train(DIGITS);
  assert.ok(result.testAccuracy >= 0.95 && result.testAccuracy <= 1, String(result.testAccuracy));
  assert.deepEqual([result.trainRows, result.testRows, result.out], [1438, 359, 'digits.safetensors']);
  assert.match(result.stderr, /100% .*loss \d.*accuracy \d.*samples\/s/);
  const weights = await readSafetensors(result.path);
  const [header, ...rows] = readFileSync(DIGITS, 'utf8')
    .trim()
    .split('\n')
    .map((line) => line.split(','));
  assert.deepEqual(JSON.parse(weights.metadata.features), header.slice(0, -1));
  assert.equal(weights.metadata.formatVersion, '2');
  const wrong = rows.filter((row) => predict(weights, row.slice(0, -1).map(Number)) !== row.at(-1)).length;
  const reported = (1 - result.testAccuracy) * 359 + (1 - result.trainAccuracy) * 1438;
  assert.ok(Math.abs(wrong - reported) < 3, `${wrong} rows are wrong, and ${reported} were reported`);
});

test('every flag takes effect, on text labels and features of extreme scale', async () => {
  const { next } = seeded(1);
  const rows = Array.from({ length: 203 }, (_, row) => {
    const [a, b] = [row % 2, (row >> 1) % 2];
    return [a === b ? 'same' : 'not\x1b[2J', 1e9 + (a + next() / 4) / 100, (b + next() / 4) * 1e-30, 7];
  });
  const data = fileOf(['kind\x9b,big,small,constant', ...rows].join('\n'));
  const flags = '--label 1 --hidden 16,8 --epochs 25 --batch 50 --lr 0.03 --seed 5 --out w'.split(' ');
  const result = train(data, ...flags);
  assert.deepEqual([result.testAccuracy, result.steps, result.lr, result.seed], [1, 100, 0.03, 5]);
  assert.deepEqual(result.classes, ['not\x1b[2J', 'same']);
  assert.doesNotMatch(result.stderr, /[^\P{Cc}\n]/u);
  const weights = await readSafetensors(result.path);
  assert.deepEqual(weights.tensors.get('layers.1.weight').shape, [8, 16]);
  for (const [label, ...features] of rows) assert.equal(predict(weights, features), label);
});

test('a seed repeats a run, and another seed does not', () => {
  const [first, again, other] = ['1', '1', '2'].map((seed) => train(DIGITS, '--epochs', '1', '--seed', seed).loss);
  assert.ok(Math.abs(first - again) < 1e-5 && Math.abs(first - other) > 1e-5, `${first}, ${again}, ${other}`);
});

test("an IDX folder's own test set is the one reported", () => {
  const labels = Array.from({ length: 40 }, (_, item) => item % 2);
  const images = (kinds) =>
    idxOf(
      [kinds.length, 1, 2],
      kinds.flatMap((kind) => [200 * kind, 200 - 200 * kind]),
    );
  const folder = folderOf({
    'train-images-idx3-ubyte.gz': gzipSync(images(labels)),
    'train-labels-idx1-ubyte.gz': gzipSync(idxOf([40], labels)),
    't10k-images-idx3-ubyte': images([0, 1, 0, 1]),
    't10k-labels-idx1-ubyte': idxOf([4], [0, 1, 0, 0]),
  });
  const result = train(folder, '--epochs', '20');
  assert.deepEqual([result.trainRows, result.testRows, result.testAccuracy], [40, 4, 0.75]);
});

test('four rows train, with no hidden layer', () => {
  const result = train(TINY, '--hidden', '0');
  assert.deepEqual([result.batch, result.testRows, result.testAccuracy], [3, 1, 1]);
});

test('with no GPU, one line says that the CPU device serves', () => {
  const { status, stdout, stderr } = freshet(['train', TINY, '--epochs', '1'], { env: NO_GPU });
  assert.equal(status, 0, stderr);
  assert.equal(stderr.match(/CPU device serves/g).length, 1);
  assert.match(stdout, /^Held-out accuracy: \d+\.\d%/);
});

for (const [name, args, message, env] of [
  ['no data', [], /DATA is missing/],
  ['a missing file', ['absent.csv'], /Cannot read absent\.csv: there is no such file/],
  ['a bad cell', [fileOf('a,b,label\n1,2,0\n3,x,1\n')], /row 3, column 2 \("b"\)/],
  ['an unknown option', [TINY, '--epoch', '3'], /no option "--epoch"/],
  ['an option with no value', [TINY, '--out', '--json'], /--out needs a value/],
  ['a batch of 0', [TINY, '--batch', '0'], /--batch takes a whole number/],
  ['a negative rate', [TINY, '--lr', '-1'], /--lr takes a number above 0/],
  ['an --out that cannot be written', [TINY, '--out', 'absent/w'], /^freshet: Cannot write absent\/w/],
  ['an --out that is the data', [TINY, '--out', TINY], /would overwrite the data/],
  ['a CNN on rows that are no square', [fileOf('a,b,label\n1,2,0\n3,4,1\n'), '--model', 'cnn'], /Give --shape/],
  ['an unknown precision', [TINY, '--precision', 'f8'], /one of f32, tf32, f16, bf16/],
  ['a plot that would replace the weights', [TINY, '--out', 'w.svg', '--plot', 'w.svg'], /overwrite the weights/],
  ['an unknown device', [TINY, '--device', 'abacus'], /abacus/],
  ['--device cuda without one', [TINY, '--device', 'cuda'], /cuda/i, NO_GPU],
  ['a rate that diverges', [TINY, '--lr', '1e30', '--epochs', '9'], /diverged.*--lr/],
]) {
  test(`${name} gives status 2, a message and no file`, () => {
    const { status, stderr, cwd } = freshet(['train', ...args], { env });
    assert.equal(status, 2, stderr);
    assert.match(stderr, message);
    assert.doesNotMatch(stderr, /^\s+at /m);
    assert.deepEqual(readdirSync(cwd), []);
  });
}

test('with --json, a failure is one object too', () => {
  assert.match(JSON.parse(freshet(['train', 'absent.csv', '--json']).stdout).error, /absent\.csv/);
});
