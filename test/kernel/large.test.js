// Kernels on arrays that 32 bits cannot index. Needs a GPU with 9 GiB free.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { device } from '../support/devices.js';
import { range } from './data.js';

const gpu = await device();
const skip = (gpu.kind === 'cpu' || gpu.info.memoryBytes < 12 * 2 ** 30) && 'needs a GPU with 12 GiB of memory';
/** A prime, so that an index which wrapped gives another value. */
const PERIOD = 251;

for (const [dtype, length] of [
  ['u8', 2 ** 32 + 1000],
  ['f32', 2 ** 31 + 1000],
  ['f32', 2 ** 30 + 1000],
]) {
  test(`a kernel is right on ${dtype}[${length}]`, { skip }, async (context) => {
    const stream = gpu.stream();
    context.after(() => stream.free());
    const constants = { PERIOD };
    const number = kernel(
      { x: `${dtype}[]` },
      ({ x }, t) => {
        x[t.global.x] += t.global.x % PERIOD;
      },
      { constants },
    );
    const sum = kernel({ x: `${dtype}[]`, total: 'i64[]' }, ({ x, total }, t) => {
      let mine = t.i64(0);
      for (let i = t.global.x; i < x.length; i += t.threads.x) mine += t.i64(x[i]);
      t.atomicAdd(total, 0, mine);
    });
    const [x, total] = [stream.zeros(dtype, length), stream.zeros('i64', 1)];
    stream.launch(number, { threads: length }, { x });
    stream.launch(sum, { threads: 2 ** 17 }, { x, total });
    for (const at of [0, 2 ** 30 - 50, 2 ** 31 - 50, 2 ** 32 - 50, length - 100].filter((at) => at < length)) {
      assert.deepEqual(
        [...(await stream.download(x.view(at, 100)))],
        range(100, (i) => (at + i) % PERIOD),
      );
    }
    const triangle = (n) => (n * (n - 1)) / 2;
    const expected = Math.floor(length / PERIOD) * triangle(PERIOD) + triangle(length % PERIOD);
    assert.equal((await stream.download(total))[0], BigInt(expected));
  });
}

test('a bad index past 2³² is reported exactly, and does not wrap into the array', { skip }, async () => {
  const poke = kernel({ at: 'i64', x: 'u8[]' }, ({ at, x }) => {
    x[at] = 1;
  });
  for (const length of [16, 2 ** 32 + 4]) {
    const x = gpu.main.zeros('u8', length);
    gpu.main.launch(poke, { threads: 1 }, { at: 2 ** 32 + 7, x });
    await assert.rejects(gpu.main.download(x.view(0, 16)), { argument: 'x', index: 2 ** 32 + 7, bound: length });
    x.clearFault();
    assert.deepEqual(await gpu.main.download(x.view(0, 16)), new Uint8Array(16));
    x.free();
  }
});
