// A short run of the requests of bench/soak-server.js.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { leftOver, loadPoisoned, sendRequests, soundCases } from '../../../bench/soak/requests.js';
import { folderOf } from '../../io/scratch.js';
import { device } from '../../support/devices.js';
import { serve } from './support.js';

test('among bad ids, NaN, impossible schemas and hang-ups, in a small cache, sound requests get their own tokens', async (t) => {
  const gpu = await device();
  const model = await loadPoisoned(gpu, folderOf());
  const cases = await soundCases(model, 1, 12);
  const { port, errors } = await serve(t, model);
  const job = { port, cases, seed: 1, first: 0, end: 100, clients: 24, isExact: !gpu.info.parallel };
  const { counts, failures } = await sendRequests(job);
  assert.deepEqual(failures, []);
  assert.ok(Object.values(counts).every(Boolean), JSON.stringify(counts));
  assert.deepEqual(await leftOver(model), { running: 0, waiting: 0, used: 0 });
  assert.deepEqual(
    errors.map(({ name }) => name),
    Array(counts.nanInPrompt + counts.nanInAnswer).fill('DeviceFault'),
  );
  assert.ok(model.stats.cachedTokens > 0, JSON.stringify(model.stats));
});
