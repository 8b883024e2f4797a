// A device that is lost while the program is enqueuing.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DeviceLost, open } from 'freshet';

test('a loss that an enqueue finds by polling refuses that command, and the device still closes', async (t) => {
  const gpu = await open('cpu');
  const array = gpu.main.zeros('f32', 1);
  const { link } = gpu.context;
  t.mock.method(link, 'poll').mock.mockImplementationOnce(() => {
    link.lost = new DeviceLost('it fell off the bus');
    link.listener.lost(link.lost);
  });
  assert.throws(() => {
    while (!link.lost) gpu.main.fill(array, 1);
  }, DeviceLost);
  await gpu.close();
});
