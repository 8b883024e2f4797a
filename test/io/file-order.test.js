// Files are read and written in the order of the calls, with the values that arrays had at the call.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { readNpy, readSafetensors, writeNpy, writeSafetensors } from 'freshet/io';
import { device } from '../support/devices.js';
import { fileOf } from './scratch.js';

const gpu = await device();

for (const [format, write, read] of [
  ['npy', writeNpy, async (path) => (await readNpy(path)).data],
  [
    'safetensors',
    (path, x) => writeSafetensors(path, { tensors: { x } }),
    async (path) => (await readSafetensors(path)).tensors.get('x').data,
  ],
]) {
  test(`${format}: nothing that comes after a call changes what it does`, async () => {
    const path = fileOf('');
    const [large, small] = [new Float32Array(1 << 20).fill(2), Buffer.from([3])];
    const calls = [gpu.ones([1 << 20]), large, small].flatMap((source) => [write(path, source), read(path)]);
    large.fill(0);
    small.fill(0);
    const seen = (await Promise.all(calls)).filter(Boolean);
    assert.deepEqual(
      seen.map((data) => [data.length, data.at(-1)]),
      [
        [1 << 20, 1],
        [1 << 20, 2],
        [1, 3],
      ],
    );
  });
}
