// What the back end promises to a vendor's library.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { DeviceLost } from 'freshet';
import { Libraries } from '../../../dist/backend/gpu/libraries/libraries.js';

function librariesOf(...planners) {
  const libraries = planners.map((plan) => ({ serves: ['fft'], find: () => ({}), open: () => ({ plan }) }));
  return new Libraries({ driver: { vendor: { libraries } } });
}

test('a library that fails to start is tried again, and then takes the calls that it missed', async () => {
  let failures = 2;
  const open = () => (failures-- > 0 ? assert.fail('no memory') : { plan: (call) => call });
  const library = { serves: ['fft'], spec: {}, find: () => ({}), open };
  const libraries = new Libraries({ driver: { vendor: { libraries: [library] } } });
  const calls = [1, 2, 3].map((id) => ({ type: 'fft', id }));
  for (const call of calls) assert.equal(libraries.define(call.id, call), false);
  libraries.forget(2);
  libraries.retry();
  assert.deepEqual([failures, libraries.recoveries], [0, 0]);
  await sleep(110);
  libraries.retry();
  assert.deepEqual(
    calls.map(({ id }) => libraries.planOf({ target: id })),
    [calls[0], undefined, calls[2]],
  );
  assert.equal(libraries.recoveries, 1);
});

test('a call waits for a library that compiles, and gets its fallback if that refuses', async () => {
  const [plan, fallback] = [{ enqueue() {} }, { launches: [] }];
  const libraries = librariesOf(async ({ refused }) => (refused ? assert.fail('no engine') : plan));
  const works = [false, true].map((refused, target) => {
    assert.equal(libraries.define(target, { type: 'fft', refused }), false);
    libraries.defineFallback(target, fallback);
    return { target };
  });
  const states = () => works.flatMap((work) => [libraries.planOf(work), libraries.fallbackOf(work)]);
  assert.deepEqual(states(), Array(4).fill(undefined));
  await Promise.all(works.map((work) => libraries.planning(work)));
  assert.deepEqual(states(), [plan, undefined, undefined, fallback]);
});

const throwing = (error) => () => {
  throw error;
};

test('a library that fails to plan a call gives way to the next, and only a lost device is thrown', () => {
  const [call, plan] = [{ type: 'fft' }, { enqueue() {} }];
  const refusing = throwing(new Error('no such size'));
  const libraries = librariesOf(refusing, () => plan);
  assert.equal(libraries.define(1, call), true);
  assert.equal(libraries.planOf({ target: 1 }), plan);
  assert.equal(librariesOf(refusing).define(1, call), false);
  assert.throws(() => librariesOf(throwing(new DeviceLost('gone')), () => plan).define(1, call), DeviceLost);
});
