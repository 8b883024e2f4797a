// .npy files against NumPy's own, and damaged ones.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { test } from 'node:test';
import { InputError, readNpy, writeNpy } from 'freshet/io';
import { writeNpyChunks } from '../../dist/io/npy.js';
import { device } from '../support/devices.js';
import { fileOf, seeded } from './scratch.js';

const gpu = await device();
const CASES = JSON.parse(readFileSync(new URL('../fixtures/npy_cases.json', import.meta.url))).map((one) => ({
  ...one,
  file: Buffer.from(one.file, 'base64'),
}));

function npyOf(header, data = []) {
  return fileOf(
    Buffer.concat([
      Buffer.from('\x93NUMPY\x01\x00', 'latin1'),
      Buffer.of(header.length, 0),
      Buffer.from(header),
      Buffer.from(data),
    ]),
  );
}
const headerOf = (descr, shape, order = 'False') => `{'descr': ${descr}, 'fortran_order': ${order}, 'shape': ${shape}}`;

test("NumPy's files are read, and written back byte for byte", async () => {
  for (const { dtype, usual, file } of CASES) {
    const path = fileOf(file);
    const array = await readNpy(path);
    const values = Array.from({ length: 12 }, (_, i) => (dtype === 'bool' ? Math.min(i, 1) : i));
    assert.deepEqual([array.dtype, array.shape, Array.from(array.data, Number)], [dtype, [2, 3, 2], values]);
    if (!usual) continue;
    await writeNpy(path, gpu.tensor(array.data, { shape: array.shape, dtype }));
    assert.deepEqual(readFileSync(path), file);
  }
});

test('views, bf16, scalars, empty and plain arrays are written', async () => {
  const path = fileOf('');
  for (const [source, dtype, shape, data] of [
    [gpu.tensor([1, 2, 3, 4], { shape: [2, 2], dtype: 'bf16' }).transpose(), 'f32', [2, 2], [1, 3, 2, 4]],
    [gpu.tensor(5), 'f32', [], [5]],
    [{ data: new Int16Array(0), shape: [3, 0] }, 'i16', [3, 0], []],
    [Uint8Array.of(9, 8, 7).subarray(1), 'u8', [2], [8, 7]],
    [[[0.1], [2]], 'f64', [2, 1], [0.1, 2]],
  ]) {
    await writeNpy(path, source);
    const found = await readNpy(path);
    assert.deepEqual([found.dtype, found.shape, [...found.data]], [dtype, shape, data]);
  }
  await assert.rejects(writeNpy(path, [[1], [2, 3]]), /must all have length 1/);
  await assert.rejects(writeNpy(path, 'text'), /takes a tensor/);
});

test('chunks must fill the shape exactly, or the old file stays', async () => {
  const path = fileOf('');
  async function* chunks(count) {
    for (let i = 0; i < count; i++) yield new Float32Array(300_000).fill(i);
  }
  const layout = { dtype: 'f32', shape: [2, 300_000] };
  await writeNpyChunks(path, layout, chunks(2));
  for (const count of [1, 3]) await assert.rejects(writeNpyChunks(path, layout, chunks(count)), /needs 600000/);
  assert.ok((await readNpy(path)).data.every((value, i) => value === Number(i >= 300_000)));
  assert.equal(readdirSync(dirname(path)).length, 1);
});

test('what cannot be read is named', async () => {
  for (const [path, message] of [
    [npyOf(headerOf("'|O'", '(1,)')), /pickled/],
    [npyOf(headerOf("'<c8'", '(1,)')), /dtype "<c8"/],
    [npyOf(headerOf("[('a', '<f4')]", '(1,)')), /named fields/],
    [npyOf(headerOf("'<f8'", '(100000, 1000000)')), /promises f64.*but has 0/],
    [npyOf(headerOf("'<f8'", '(-1,)')), /lacks a proper/],
    [fileOf('PK\x03\x04'), /\.npz/],
    [fileOf(''), /empty/],
  ]) {
    await assert.rejects(readNpy(path), { name: 'InputError', message });
  }
});

test('Fortran order of any shape is the transpose', async () => {
  const { below } = seeded(1);
  for (let round = 0; round < 40; round++) {
    const shape = Array.from({ length: 1 + below(4) }, () => below(4));
    const bytes = Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => i);
    const { data } = await readNpy(npyOf(headerOf('"|u1"', `(${shape.join('L, ')},)`, 'True'), bytes));
    const expected = shape.reduce(
      ({ places, stride }, size) => ({
        places: places.flatMap((at) => Array.from({ length: size }, (_, i) => at + i * stride)),
        stride: stride * size,
      }),
      { places: [0], stride: 1 },
    );
    assert.deepEqual([...data], expected.places);
  }
});

test('a damaged file is refused as input, or read within its size', async () => {
  const { below, pick } = seeded(2);
  for (let round = 0; round < 500; round++) {
    const file = Buffer.from(pick(CASES).file);
    file[below(80)] = pick([below(256), ...Buffer.from("9,()' ")]);
    const cut = round % 4 === 0 ? file.subarray(0, below(file.length)) : file;
    const found = await readNpy(fileOf(cut)).catch((error) => assert.ok(error instanceof InputError, error));
    if (found)
      assert.ok(found.data.length === found.shape.reduce((a, b) => a * b, 1) && found.data.length <= cut.length);
  }
});
