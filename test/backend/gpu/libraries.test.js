// What the back end promises to a vendor's library.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DeviceLost } from 'freshet';
import { Libraries } from '../../../dist/backend/gpu/libraries/libraries.js';

function librariesOf(...planners) {
  const libraries = planners.map((plan) => ({ serves: ['fft'], find: () => ({}), open: () => ({ plan }) }));
  return new Libraries({ driver: { vendor: { libraries } } });
}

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
