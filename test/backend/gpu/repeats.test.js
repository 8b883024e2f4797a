import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DeviceLost } from 'freshet';
import { Resources } from '../../../dist/backend/gpu/driver/resources.js';
import { Repeats } from '../../../dist/backend/gpu/graphs/repeats.js';
import { Struct } from '../../../dist/backend/native.js';

/** Over a model driver, in which graph n has the instance 1000 + n. */
function model() {
  const live = new Set();
  let count = 0;
  const driver = {
    resources: new Resources(),
    graphInstantiate(result, graph) {
      new Struct(8, result).set64(0, 1000 + graph);
      live.add(1000 + graph);
    },
    graphDestroy: (graph) => assert.ok(live.delete(graph)),
    execDestroy: (exec) => assert.ok(live.delete(exec)),
  };
  const run = (fill) => {
    fill();
    live.add(++count);
    return driver.resources.own(count, driver.graphDestroy);
  };
  const repeats = new Repeats({ driver, capture: { run } });
  const repeat = (values, launch = () => {}) => Array.from({ length: 40 }, () => repeats.graphOf(values, launch));
  return { repeats, repeat, live };
}

test('a launch gets one graph once it has repeated, which values with the same hash do not share', () => {
  const { repeat } = model();
  assert.deepEqual(repeat([1, 2]), [...Array(31).fill(0), ...Array(9).fill(1001)]);
  assert.ok(!repeat([1, 2 + 2 ** 32]).includes(1001));
  // Mixing in its own value takes the hash back to zero.
  const hash = Math.imul(0x01000193 ^ 2, 0x01000193);
  assert.ok(!repeat([1, 2, hash, 1, 2]).includes(1001));
  assert.deepEqual(new Set(repeat([1, 2])), new Set([1001]));
});

test('the graphs are bounded in number, and all are destroyed', () => {
  const { repeats, repeat, live } = model();
  for (let i = 0; i < 200; i++) repeat([i]);
  assert.equal([...live].filter((handle) => handle > 1000).length, 64);
  repeats.clear();
  assert.equal(live.size, 0);
});

test('a graph that cannot be made is not tried again, and only a lost device throws', () => {
  const { repeat } = model();
  let tries = 0;
  const failing = (error) => () => {
    tries++;
    throw error;
  };
  assert.deepEqual([new Set(repeat([1], failing(new Error('no room')))), tries], [new Set([0]), 1]);
  assert.throws(() => repeat([2], failing(new DeviceLost('gone'))), DeviceLost);
});
