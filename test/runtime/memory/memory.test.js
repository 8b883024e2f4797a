import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { device, withEnvironment } from '../../support/devices.js';

const MiB = 1 << 20;

for (const awaits of [true, false]) {
  test(`an eager loop that frees nothing${awaits ? '' : ' and never awaits'} fits in a tenth of what it allocates`, async () => {
    const gpu = await device({ memoryLimitBytes: 20 * MiB });
    let x = gpu.zeros([MiB / 4]);
    for (let i = 0; i < 200; i++) {
      x = x.add(1);
      if (awaits) await nextTurn();
    }
    assert.equal(await x.mean().item(), 200);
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
  assert.ok((await gpu.memory()).peakBytes < 4 * floor);
});

test('freed blocks are used again without the back end, and changing sizes do not pile up', async () => {
  const gpu = await device();
  for (let i = 0; i < 100; i++) gpu.main.zeros('f32', 1000).free();
  await gpu.main.finished();
  assert.equal((await gpu.counts()).commands.Allocate, 1);
  for (let i = 1; i <= 400; i++) gpu.main.empty('u8', i * 50_000).free();
  await gpu.main.finished();
  assert.ok((await gpu.memory()).usedBytes < 64 * MiB);
});

test('with the free lists off, each buffer is an allocation of its own', () =>
  withEnvironment({ FRESHET_FREE_LISTS: '0' }, async (gpu) => {
    for (let i = 0; i < 10; i++) gpu.main.zeros('f32', 1000).free();
    await gpu.main.finished();
    assert.deepEqual([(await gpu.counts()).commands.Allocate, (await gpu.memory()).usedBytes], [10, 0]);
  }));

test('the free lists never cause a want of memory', async () => {
  const gpu = await device({ memoryLimitBytes: 100 * MiB });
  const reads = [40, 70, 40].map((size) => {
    const buffer = gpu.main.zeros('u8', size * MiB);
    const read = gpu.main.download(buffer.view(0, 1));
    buffer.free();
    return read;
  });
  assert.deepEqual(
    (await Promise.all(reads)).map(([value]) => value),
    [0, 0, 0],
  );
});

test('memory() accounts for what is live and cached, and trim gives back the rest', async () => {
  const gpu = await device();
  const [kept, freed] = [gpu.main.zeros('u8', 8 * MiB), gpu.main.zeros('u8', 256 * MiB)];
  freed.free();
  await gpu.main.finished();
  const before = await gpu.memory();
  assert.deepEqual([before.liveBytes, before.cachedBytes, before.usedBytes], [8 * MiB, 256 * MiB, 264 * MiB]);
  assert.ok(before.reservedBytes >= before.usedBytes);
  const after = await gpu.trim();
  assert.deepEqual([after.cachedBytes, after.usedBytes, after.peakBytes], [0, 8 * MiB, 264 * MiB]);
  // The CPU device's one memory cannot shrink.
  if (gpu.kind !== 'cpu') assert.ok(after.reservedBytes < 128 * MiB);
  kept.free();
});

test('past the release threshold, freed memory is not kept', async () => {
  const gpu = await device({ releaseThresholdBytes: 3 * MiB });
  for (const buffer of Array.from({ length: 8 }, () => gpu.main.zeros('u8', MiB))) buffer.free();
  await gpu.main.finished();
  const { cachedBytes, usedBytes } = await gpu.memory();
  assert.deepEqual([cachedBytes, usedBytes], [3 * MiB, 3 * MiB]);
});

test('an allocation waits for memory that was freed behind a long queue on another stream', async () => {
  const gpu = await device({ memoryLimitBytes: 12 * MiB });
  const [a, b] = [gpu.stream(), gpu.stream()];
  const x = a.zeros('u8', 8 * MiB);
  await a.finished();
  a.callback(() => new Promise((resolve) => setTimeout(resolve, 200)));
  a.fill(x, 1);
  x.free();
  assert.deepEqual([...(await b.download(b.zeros('u8', 8 * MiB).view(0, 1)))], [0]);
});

test('quick collections free the arrays that were dropped, and none that is held by any view', async () => {
  const gpu = await device();
  const kept = [];
  let x = gpu.zeros([2]);
  let most = 0;
  for (let i = 1; i <= 10_000; i++) {
    x = x.add(1);
    if (i % 50 === 0) kept.push(x.slice(0, 1));
    most = Math.max(most, gpu.context.allocator.liveCount);
  }
  assert.ok(most < 5000, `${most} arrays were live`);
  assert.deepEqual(
    await Promise.all(kept.map((view) => view.item())),
    kept.map((_, i) => 50 * (i + 1)),
  );
});
