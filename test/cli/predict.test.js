// `freshet predict`, with a file of format 1, and each kind of data that it takes.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { writeNpy } from 'freshet/io';
import { loadInputs } from '../../dist/apps/train/data/inputs.js';
import { loadWeights } from '../../dist/apps/train/weights.js';
import { fileOf, folderOf, idxOf } from '../io/scratch.js';
import { freshet } from './freshet.js';

const WEIGHTS = fileURLToPath(new URL('../fixtures/classifier-v1/shapes.safetensors', import.meta.url));
const { schema } = await loadWeights(WEIGHTS);

async function read(path, options = {}, expected = schema) {
  const { labels, row } = await loadInputs(path, expected, options);
  return Array.from(labels, (label, i) => [...row(i), Number.isNaN(label) ? 'none' : label]).join(' ');
}

test('labels stay text in the CSV, and are as they were in JSON', () => {
  const data = fileOf('height,width,kind\n0,0,=1+1\n3,4,"cat, big"\n0,8,dog\n0,8,\n');
  const { stdout, stderr } = freshet(['predict', WEIGHTS, data]);
  assert.match(stdout, /^class,confidence\n'=1\+1,0\.\d+\n"cat, big",0\.\d+\n-1,0\.\d+\n-1,0\.\d+\n$/);
  assert.match(stderr, /count as wrong: "dog".*Accuracy: 66\.7% \(2 of 3\)/s);
  const { predictions, accuracy } = JSON.parse(freshet(['predict', WEIGHTS, data, '--json']).stdout);
  assert.deepEqual([predictions, accuracy], [['=1+1', 'cat, big', '-1', '-1'], 2 / 3]);
});

test('columns are matched by name, or else by position', async () => {
  const features = [{ name: 'x', position: 0, kind: 'number' }];
  const single = { ...schema, shape: [1], table: { ...schema.table, features, columns: 2 } };
  for (const [text, expected] of [
    ['id;HEIGHT;width\nx;2,5;1\n', '1,2.5,none'],
    [',height,width,label\n0,2,1,-1.0\n', '1,2,0'],
    ['1,2\n', '1,2,none'],
    ['1,=1+1,2\n3,-1,4\n', '1,2,1 3,4,0'],
  ]) {
    assert.equal(await read(fileOf(text)), expected);
  }
  assert.equal(await read(fileOf('truth,width,height\n-1,1,2\n'), { label: 'truth' }), '1,2,0');
  assert.equal(await read(fileOf('x\n1\n2\n'), {}, single), '1,none 2,none');
  await assert.rejects(read(fileOf('width,depth\n1,2\n')), /needs "height"/);
  await assert.rejects(read(fileOf('1,2,3,4\n')), /4 columns, but the model takes 2/);
});

test('IDX and .npy data, with and without labels', async () => {
  const digits = { shape: [1, 2], task: 'classification', classes: ['3', '7'] };
  const [images, labels] = [idxOf([2, 1, 2], [1, 2, 3, 4]), idxOf([2], [7, 3])];
  const folder = folderOf({ 't10k-images-idx3-ubyte': images, 't10k-labels-idx1-ubyte': labels });
  assert.equal(await read(folder, {}, digits), '1,2,1 3,4,0');
  assert.equal(await read(fileOf(images), {}, digits), '1,2,none 3,4,none');
  const path = fileOf('', 'x.npy');
  await writeNpy(path, { data: BigInt64Array.of(1n, 2n, 3n, 4n), shape: [2, 2] });
  assert.equal(await read(path, { labels: fileOf(labels) }, digits), '1,2,1 3,4,0');
  await writeNpy(path, [[1, Number.NaN]]);
  await assert.rejects(read(path), /NaN in item 1/);
  await writeNpy(path, { data: new Uint8Array(12), shape: [1, 3, 2, 2] });
  await assert.rejects(read(path, {}, { ...digits, shape: [2, 2, 3] }), /takes \[N, 2, 2, 3\]/);
});
