import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { device, withEnvironment } from '../support/devices.js';

const MiB = 1 << 20;

for (const awaits of [true, false]) {
  test(`an eager loop that frees nothing${awaits ? '' : ' and never awaits'} fits in a tenth of what it allocates`, async () => {
    const gpu = await device({ memoryLimitBytes: 100 * MiB });
    let x = gpu.zeros([MiB / 4]);
    for (let i = 0; i < 1000; i++) {
      x = x.add(1);
      if (awaits) await nextTurn();
    }
    assert.equal(await x.mean().item(), 1000);
  });
}

test('collection starts long before the device is full', async () => {
  const gpu = await device();
  const floor = Math.min(gpu.info.memoryBytes / 32, 2 ** 31);
  for (let i = 0; i < 100; i++) {
    gpu.main.empty('u8', Math.floor(floor / 10));
    await nextTurn();
  }
  await gpu.main.finished();
  assert.ok((await gpu.counts()).peakAllocatedBytes < 4 * floor);
});

test('freed blocks are used again without the back end, and changing sizes do not pile up', async () => {
  const gpu = await device();
  for (let i = 0; i < 100; i++) gpu.main.zeros('f32', 1000).free();
  await gpu.main.finished();
  assert.equal((await gpu.counts()).commands.Allocate, 1);
  for (let i = 1; i <= 400; i++) gpu.main.empty('u8', i * 50_000).free();
  await gpu.main.finished();
  assert.ok((await gpu.counts()).allocatedBytes < 64 * MiB);
});

test('with the free lists off, each buffer is an allocation of its own', () =>
  withEnvironment({ FRESHET_FREE_LISTS: '0' }, async (gpu) => {
    for (let i = 0; i < 10; i++) gpu.main.zeros('f32', 1000).free();
    await gpu.main.finished();
    const { commands, allocatedBytes } = await gpu.counts();
    assert.deepEqual([commands.Allocate, allocatedBytes], [10, 0]);
  }));
