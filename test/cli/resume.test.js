// `freshet train` stopped, killed and resumed, and its plot.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { readSafetensors, writeSafetensors } from '../../dist/io/safetensors.js';
import { fileOf, folderOf, seeded } from '../io/scratch.js';
import { freshet } from './freshet.js';

const posix = { skip: process.platform === 'win32' && 'it needs signals' };
const fixture = (name) => readFileSync(new URL(`../fixtures/classifier-v1/${name}`, import.meta.url));
const fixtures = () =>
  folderOf({ 'shapes.csv': fixture('shapes.csv'), 'shapes.safetensors': fixture('shapes.safetensors') });

const { next } = seeded(1);
const rows = Array.from({ length: 40 }, (_, row) => [
  ...Array.from({ length: 12 }, (_, i) => next() + Number(i % 2 === row % 2)),
  row % 2,
]);
const IMAGES = ['train', fileOf(rows.join('\n')), '--device', 'cpu', '--json'];
const OPTIONS = '--model cnn --shape 3,2,2 --precision f16 --hidden 8 --batch 4 --epochs 4 --lr 0.01'.split(' ');

const preloading = (name) => ({ NODE_OPTIONS: `--import=${new URL(name, import.meta.url)}` });

function finish(args, cwd) {
  const run = freshet(args, { cwd });
  assert.equal(run.status, 0, run.stderr);
  const result = JSON.parse(run.stdout);
  return { ...result, file: readFileSync(join(run.cwd, result.out)) };
}

test('a run stopped mid-epoch, then killed during a save, ends in the same file as an unbroken one', posix, () => {
  const unbroken = finish([...IMAGES, ...OPTIONS]);
  assert.equal(unbroken.testAccuracy, 1);

  const cwd = folderOf();
  const stopped = freshet([...IMAGES, ...OPTIONS], { cwd, env: preloading('interrupt.js') });
  const { step, steps } = JSON.parse(stopped.stdout);
  assert.equal(stopped.status, 130);
  assert.ok(step > 0 && step < steps / 4, `step ${step}`);

  const env = preloading('die-in-save.js');
  assert.equal(freshet([...IMAGES, '--resume', '--save-every', '0'], { cwd, env }).signal, 'SIGKILL');
  assert.equal(readdirSync(cwd).length, 2);

  const resumed = finish([...IMAGES, ...OPTIONS, '--resume'], cwd);
  assert.equal(resumed.resumedFrom, steps / 2);
  assert.ok(resumed.file.equals(unbroken.file));
  assert.deepEqual(readdirSync(cwd), ['data.safetensors']);
});

test('a checkpoint of format 1 resumes, and a finished one only reports', () => {
  const cwd = fixtures();
  const args = ['train', 'shapes.csv', '--resume', '--json'];
  const result = finish(args, cwd);
  assert.deepEqual([result.resumedFrom, result.step, result.history.length, result.testAccuracy], [24, 60, 5, 1]);
  const again = finish(args, cwd);
  assert.deepEqual([again.resumedFrom, again.testAccuracy, again.file], [60, 1, result.file]);
});

test('a file of format 1 predicts and resumes as it did, though its table would now be read otherwise', () => {
  // It uses a row counter, leaves out a column of text, and merges the labels 1.1 and 1.10. The figures are its release's.
  const cwd = folderOf({ 'orders.csv': fixture('orders.csv'), 'orders.safetensors': fixture('orders.safetensors') });
  const applied = JSON.parse(freshet(['predict', 'orders.safetensors', 'orders.csv', '--json'], { cwd }).stdout);
  assert.deepEqual([applied.accuracy, applied.predictions[5], applied.predictions[35]], [0.625, '1.1', '7']);
  assert.ok(Math.abs(applied.confidences[5] - 0.404516) + Math.abs(applied.confidences[35] - 0.505194) < 1e-4);
  const args = ['train', 'orders.csv', '--resume', '--json'];
  const { resumedFrom, classes, columns, testAccuracy, loss } = finish(args, cwd);
  assert.deepEqual(
    [resumedFrom, classes, columns, testAccuracy],
    [1, ['1.1', '2.5', '7'], ['id', 'weight', 'price'], 0.625],
  );
  assert.ok(Math.abs(loss - 0.61515) < 1e-4, String(loss));
  assert.equal(finish(args, cwd).resumedFrom, 48);
});

test('--resume refuses what would not continue the run, and leaves its file', async () => {
  const cwd = fixtures();
  const path = join(cwd, 'shapes.safetensors');
  const { tensors, metadata } = await readSafetensors(path);
  await writeSafetensors(join(cwd, 'newer'), { tensors, metadata: { ...metadata, formatVersion: '3' } });
  await writeSafetensors(join(cwd, 'damaged'), { tensors, metadata: { ...metadata, step: '-1' } });
  for (const [args, message] of [
    [[fileOf(`${fixture('shapes.csv')}1,-1,1\n`, 'shapes.csv')], /trained on other data/],
    [['shapes.csv', '--epochs', '9'], /with --epochs 5, not 9/],
    [['shapes.csv', '--out', 'newer'], /format version "3"/],
    [['shapes.csv', '--out', 'damaged'], /damaged: "step"/],
    [['shapes.csv', '--out', 'absent'], /no absent to resume/],
  ]) {
    const { status, stderr } = freshet(['train', ...args, '--resume'], { cwd });
    assert.equal(status, 2, stderr);
    assert.match(stderr, message);
  }
  assert.deepEqual(readFileSync(path), fixture('shapes.safetensors'));
});

test("the plot has every epoch, and the data's name stays text", posix, () => {
  const cwd = fixtures();
  const data = fileOf(fixture('shapes.csv'), '<script>&\x01.csv');
  finish(['train', data, '--resume', '--out', 'shapes.safetensors', '--plot', 'p.svg', '--json'], cwd);
  const svg = readFileSync(join(cwd, 'p.svg'), 'utf8');
  assert.match(svg, /&#60;script&#62;&#38;/);
  assert.doesNotMatch(svg, /<script|href|NaN|[^\P{Cc}\n]/u);
  assert.equal(svg.match(/<circle/g).length, 3 * 5);
});
