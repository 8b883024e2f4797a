// IDX files and folders: every element type, the usual names, and headers that promise what is not there.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { readIdx, readIdxFolder } from '../../../dist/apps/train/data/idx.js';
import { fileOf, folderOf, idxOf, seeded } from '../../io/scratch.js';

const IMAGES = idxOf([3, 1, 2], [1, 2, 3, 4, 5, 6]);
const LABELS = idxOf([3], [9, 2, 9]);
const TRAIN = { 'train-images-idx3-ubyte': IMAGES, 'train-labels-idx1-ubyte': LABELS };

test('random arrays read back, and are refused when cut short or extended', async () => {
  for (let seed = 0; seed < 60; seed++) {
    const { below, pick } = seeded(seed);
    const code = pick([8, 9, 11, 12, 13, 14]);
    const shape = Array.from({ length: 1 + below(3) }, () => 1 + below(40));
    const length = shape.reduce((a, b) => a * b);
    const values = Array.from({ length }, () => below(256) - (code === 8 ? 0 : 128));
    const bytes = idxOf(shape, values, code);
    const pack = pick([gzipSync, (same) => same]);
    const found = await readIdx(fileOf(pack(bytes)));
    assert.deepEqual([found.shape, [...found.values]], [shape, values], `seed ${seed}`);
    await assert.rejects(readIdx(fileOf(pack(bytes.subarray(0, below(bytes.length))))), { name: 'InputError' });
    await assert.rejects(readIdx(fileOf(pack(Buffer.concat([bytes, Buffer.of(0)])))), /has more/);
  }
});

test('t10k files are the test set, under either style of name, gzipped or not', async () => {
  const examples = await readIdxFolder(
    folderOf({
      ...TRAIN,
      'train-images-idx3-ubyte.gz': gzipSync(IMAGES),
      '._train-images-idx3-ubyte': 'a macOS resource fork',
      't10k-images.idx3-ubyte': idxOf([1, 1, 2], [7, 8]),
      't10k-labels.idx1-ubyte.gz': gzipSync(idxOf([1], [2])),
    }),
  );
  assert.deepEqual([examples.testRows, examples.shape, examples.classes], [1, [1, 2], ['2', '9']]);
  assert.deepEqual([...examples.labels], [1, 0, 1, 0]);
  assert.deepEqual([...examples.row(2), ...examples.row(3)], [5, 6, 7, 8]);
});

for (const [name, files, message] of [
  ['no labels', { 'train-images-idx3-ubyte': IMAGES }, /Add train-labels-idx1-ubyte/],
  ['half a test set', { ...TRAIN, 'test-images-idx3-ubyte': IMAGES }, /no file of test labels/],
  ['two data sets', { ...TRAIN, 'emnist-train-images-idx3-ubyte': IMAGES }, /two files of train images/],
  ['too few labels', { ...TRAIN, 'train-labels-idx1-ubyte': idxOf([2], [0, 1]) }, /one label for each image/],
  ['a huge promise', { ...TRAIN, 'train-images-idx3-ubyte': idxOf([2 ** 32 - 1, 99], [1]) }, /4294967295 × 99/],
  ['a web page', { ...TRAIN, 'train-images-idx3-ubyte': '<html>' }, /not an IDX file/],
  ['NaN', { ...TRAIN, 'train-images-idx3-ubyte': idxOf([3, 1], [1, Number.NaN, 3], 13) }, /NaN in item 2/],
  [
    'test images of another size',
    { ...TRAIN, 't10k-images-idx3-ubyte': idxOf([3, 1, 1], [1, 2, 3]), 't10k-labels-idx1-ubyte': LABELS },
    /1 × 2 but test images are 1 × 1/,
  ],
]) {
  test(`refuses ${name}`, () => assert.rejects(readIdxFolder(folderOf(files)), { name: 'InputError', message }));
}
