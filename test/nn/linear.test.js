// The linear layer's layout, initial weights and lifetime.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { open } from 'freshet';
import { Linear } from 'freshet/nn';

const gpu = await open();
after(() => gpu.close());

test('weights start uniform within one over the root of the inputs, by the seed', async () => {
  const [first, again, other] = await Promise.all(
    [1, 1, 2].map((seed) => new Linear(100, 50, gpu.random(seed)).weight.read()),
  );
  assert.ok(first.every((value) => Math.abs(value) <= 0.1000001));
  const variance = first.reduce((sum, value) => sum + value * value, 0) / first.length;
  assert.ok(Math.abs(variance / (0.01 / 3) - 1) < 0.06, String(variance));
  assert.deepEqual(first, again);
  assert.notDeepEqual(first, other);
});

test('without a bias it is the product with the transposed weight, until it is freed', async () => {
  const layer = new Linear(2, 1, gpu.random(0), { bias: false });
  layer.weight.assign(gpu.tensor([[3, 4]]));
  const x = gpu.tensor([[1, 10]]);
  assert.deepEqual([...(await layer.forward(x).read())], [43]);
  layer.free();
  assert.throws(() => layer.forward(x), /free/);
});

test('bad arguments are named', () => {
  assert.throws(() => new Linear(0, 2, gpu.random(0)), /not 0 inputs/);
  assert.throws(() => new Linear(2, 2), /device\.random/);
});
