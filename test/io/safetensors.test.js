// Safetensors against a file from the reference library, and atomic writing.

import assert from 'node:assert/strict';
import { lstatSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import * as io from 'freshet/io';
import { checkWritable, writeAtomically } from '../../dist/io/atomic.js';
import { InputError } from '../../dist/io/errors.js';
import { readSafetensors, writeSafetensors } from '../../dist/io/safetensors.js';
import { device } from '../support/devices.js';
import { fileOf, folderOf, seeded } from './scratch.js';

const REFERENCE = fileURLToPath(new URL('../fixtures/reference.safetensors', import.meta.url));
const CONTENT = {
  metadata: { note: 'größe' },
  tensors: new Map(
    [
      ['i64', [1], BigInt64Array.of(-(2n ** 62n))],
      ['f64', [2], Float64Array.of(0.1, -1e300)],
      ['f32', [2, 3], Float32Array.of(1.5, -2, 3, 4, 5, 6)],
      ['i32', [], Int32Array.of(-7)],
      ['bf16', [2], Uint16Array.of(0x3f80, 0xc000)],
      ['f16', [2], Uint16Array.of(0x3c00, 0xc000)],
      ['u8', [0, 3], new Uint8Array()],
      ['bool', [3], Uint8Array.of(1, 0, 1)],
    ].map(([dtype, shape, data]) => [dtype, { dtype, shape, data }]),
  ),
};

test("reads the reference library's file", async () => {
  assert.deepEqual(await readSafetensors(REFERENCE), CONTENT);
});

test('writes the bytes that the reference library writes', async () => {
  const path = fileOf('older content');
  await writeSafetensors(path, CONTENT);
  assert.deepEqual(readFileSync(path), readFileSync(REFERENCE));
});

test('the public reader gives values, and the writer takes them back', async () => {
  const content = await io.readSafetensors(REFERENCE);
  assert.deepEqual(content.tensors.get('bf16'), { dtype: 'bf16', shape: [2], data: Float32Array.of(1, -2) });
  const path = fileOf('');
  await io.writeSafetensors(path, content);
  assert.deepEqual(readFileSync(path), readFileSync(REFERENCE));
  assert.deepEqual([...(await io.readSafetensors(path, { names: ['f16'] })).tensors.keys()], ['f16']);
  await assert.rejects(io.readSafetensors(path, { names: ['x'] }), { name: 'InputError', message: /no tensor "x"/ });
});

test('the public writer takes tensors as they are at the call, and a bad one leaves the file alone', async () => {
  const gpu = await device();
  const [path, half] = [fileOf(''), gpu.tensor([[1, -2]], { dtype: 'f16' })];
  const long = Float32Array.from({ length: 300_000 }, (_, i) => i % 251);
  const writing = io.writeSafetensors(path, {
    tensors: { half, ids: Int32Array.of(7), long: { dtype: 'bf16', data: long } },
  });
  half.assign(half.mul(2));
  await writing;
  for (const [content, message] of [
    [{ half }, /takes \{ tensors, metadata \}/],
    [{ tensors: { a: 5 } }, /"a" must be a tensor/],
    [{ tensors: { a: { data: [1], shape: [2] } } }, /do not fill the shape/],
    [{ tensors: { a: { data: Uint16Array.of(0x3c00), dtype: 'f16' } } }, /Tensor "a"/],
    [{ tensors: {}, metadata: { step: 1 } }, /all strings/],
  ]) {
    await assert.rejects(io.writeSafetensors(path, content), message);
  }
  assert.deepEqual(Object.fromEntries((await io.readSafetensors(path)).tensors), {
    ids: { dtype: 'i32', shape: [1], data: Int32Array.of(7) },
    half: { dtype: 'f16', shape: [1, 2], data: Float32Array.of(1, -2) },
    long: { dtype: 'bf16', shape: [long.length], data: long },
  });
});

function withHeader(header, dataBytes) {
  const json = Buffer.from(JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeUInt32LE(json.length);
  return Buffer.concat([length, json, Buffer.alloc(dataBytes)]);
}

const entry = { dtype: 'F32', shape: [2], data_offsets: [0, 8] };
for (const [name, bytes, message] of [
  ['a huge header', Buffer.alloc(16, 0xff), /promises a header of 18446744073709551615/],
  ['missing data', withHeader({ a: entry }, 4), /promises 8 bytes of data, not 4/],
  ['overlapping tensors', withHeader({ a: entry, b: entry }, 8), /starts at byte 0 instead of 8/],
  ['a shape that does not fit', withHeader({ a: { ...entry, shape: [3] } }, 8), /needs 12 bytes but has 8/],
  ['a negative shape', withHeader({ a: { ...entry, shape: [-1, -2] } }, 8), /lacks a proper/],
  ['an unknown dtype', withHeader({ a: { ...entry, dtype: 'F8_E8M0' } }, 8), /dtype "F8_E8M0"/],
]) {
  test(`refuses ${name}`, () => assert.rejects(readSafetensors(fileOf(bytes)), { name: 'InputError', message }));
}

test('a damaged file gives all its tensors or an InputError', async () => {
  for (let seed = 0; seed < 300; seed++) {
    const { below } = seeded(seed);
    const bytes = readFileSync(REFERENCE);
    await assert.rejects(readSafetensors(fileOf(bytes.subarray(0, below(bytes.length)))), InputError);
    bytes[below(bytes.length)] = below(128);
    const result = await readSafetensors(fileOf(bytes)).catch((error) => error);
    assert.ok(result instanceof InputError || result.tensors?.size === 8, `seed ${seed}: ${result.stack}`);
  }
});

test('a failed write leaves the old file and no draft', async () => {
  const folder = folderOf({ weights: 'old' });
  await assert.rejects(writeAtomically(join(folder, 'weights'), [Buffer.from('new'), null]), TypeError);
  assert.deepEqual(readdirSync(folder), ['weights']);
  assert.equal(readFileSync(join(folder, 'weights'), 'utf8'), 'old');
});

test('a write goes through a link', async () => {
  const folder = folderOf({ weights: 'old' });
  symlinkSync('weights', join(folder, 'link'));
  await writeAtomically(join(folder, 'link'), [Buffer.from('new')]);
  assert.ok(lstatSync(join(folder, 'link')).isSymbolicLink());
  assert.equal(readFileSync(join(folder, 'weights'), 'utf8'), 'new');
});

test('checkWritable finds a bad path, and leaves nothing at a good one', async () => {
  const folder = folderOf();
  await assert.rejects(checkWritable(folder), /is a folder/);
  await assert.rejects(checkWritable(join(folder, 'absent', 'weights')), /no such file or folder/);
  await checkWritable(join(folder, 'weights'));
  assert.deepEqual(readdirSync(folder), []);
});
