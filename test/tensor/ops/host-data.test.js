// Data that crosses between JavaScript's arrays and the device in more than one slice.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { device } from '../../support/devices.js';

const gpu = await device();

function nested([length, ...rest], next) {
  return length === undefined ? next() : Array.from({ length }, () => nested(rest, next));
}

test('nested arrays come back as they went, whatever their shape', async () => {
  for (const shape of [[], [0], [3, 0], [2, 0, 3], [10_000], [3, 5000], [70, 2, 40], [2, 1, 3, 2]]) {
    let count = 0;
    const data = nested(shape, () => count++ / 4);
    assert.deepEqual(await gpu.tensor(data, { shape }).toArray(), data, `${shape}`);
  }
  assert.deepEqual(await gpu.tensor([[true], [false]]).toArray(), [[true], [false]]);
});

test('a large write and read of bf16 keep every value that the type holds', async () => {
  // A bf16 is the upper half of an f32.
  const values = new Float32Array(Uint32Array.from({ length: 3 << 16 }, (_, i) => i << 16).buffer);
  const buffer = gpu.main.empty('bf16', values.length);
  await gpu.main.write(buffer, [values].values());
  const read = await gpu.main.download(buffer);
  assert.equal(
    values.findIndex((value, i) => !Object.is(value, read[i])),
    -1,
  );
});
