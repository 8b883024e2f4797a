// What the driver frees only between kernels must not pile up in a program that never pauses.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { collectGarbage } from '../../../dist/base/system/gc.js';
import { Control } from '../../double/control.js';
import { openDouble } from '../../double/open.js';

/** Runs `round` many times, and gives the most objects that the driver held. A parked stream keeps the device from being idle. */
async function mostObjects(profile, rounds, round, variables) {
  const control = new Control();
  const gpu = await openDouble(profile, { control, variables, skipsKernels: true });
  const { promise, resolve } = withResolvers();
  const parked = gpu.stream().callback(() => promise);
  const y = gpu.main.zeros('f32', 1);
  let most = 0;
  for (let i = 0; i < rounds; i++) {
    round(gpu.main, y, i);
    await gpu.main.download(y);
    most = Math.max(most, control.live);
  }
  resolve();
  await parked;
  await gpu.close();
  assert.equal(control.live, 0);
  return most;
}

function withResolvers() {
  let resolve;
  return { promise: new Promise((given) => (resolve = given)), resolve };
}

test('kernels that a busy program has dropped are unloaded', async () => {
  const most = await mostObjects('h100', 900, (stream, y, i) => {
    const put = kernel({ y: 'f32[]' }, ({ y }) => {
      y[0] = 1;
    });
    stream.launch(put, { threads: 1 }, { y });
    if (i % 100 === 99) collectGarbage();
  });
  assert.ok(most < 800, `${most} objects`);
});

test('small pinned blocks that a busy program has freed are unpinned', async () => {
  const most = await mostObjects('h100', 900, (stream, y) => {
    const pinned = stream.pinned('f32', 1);
    stream.copy(pinned, y);
    pinned.free();
  });
  assert.ok(most < 800, `${most} objects`);
});

test('a busy card with no pools gives freed memory back long before it is full', async () => {
  const round = (stream) => {
    const large = stream.empty('u8', 20 << 20);
    stream.fill(large.view(0, 1), 0);
    large.free();
  };
  const most = await mostObjects('no-pools', 90, round, { FRESHET_FREE_LISTS: '0' });
  assert.ok(most < 60, `${most} objects`);
});
