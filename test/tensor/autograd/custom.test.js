// Custom ops, detached tensors, views and printing.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, customOp, kernel, scope, valueAndGrad } from 'freshet';
import { device, settledBytes } from '../../support/devices.js';

const gpu = await device();
const live = async () => (await gpu.memory()).liveBytes;

const multiply = kernel({ a: 'f32[]', b: 'f32[]', y: 'f32[]' }, ({ a, b, y }, t) => {
  y[t.global.x] = a[t.global.x] * b[t.global.x];
});

function times(a, b) {
  const y = a.stream.empty('f32', a.size).asTensor(a.shape);
  a.stream.launch(multiply, { threads: a.size }, { a, b, y });
  return y;
}

const cube = customOp({
  name: 'cube',
  forward(x, _factor) {
    const square = times(x, x);
    return [times(square, x).mul(_factor), square];
  },
  gradient: (grad, { inputs: [, factor], saved: [square] }) => [times(grad, square).mul(3 * factor)],
});

test('a kernel gets the gradient that it is given, eagerly and compiled, and leaves nothing behind', async () => {
  const x = gpu.tensor([1, 2, 3]);
  const slope = valueAndGrad((x) => cube(x.add(1), 2).sum());
  const before = await settledBytes(gpu);
  for (const how of [slope, compile(slope)]) {
    const [value, grad] = how(x);
    assert.deepEqual([await value.item(), await grad.toArray()], [198, [24, 54, 96]]);
    for (const owned of [value, grad, how]) owned.free?.();
  }
  assert.equal(await live(), before);
});

test('a gradient that cannot be right is an error', () => {
  const x = gpu.tensor([1, 2, 3]);
  const wrong = (gradient) =>
    valueAndGrad((x) => customOp({ name: 'mine', forward: (x) => x.neg(), gradient })(x).sum())(x);
  assert.throws(() => wrong((grad) => grad), /must return an array/);
  assert.throws(() => wrong((grad) => [grad.sum()]), /Input 0 of mine has the shape \[3\]/);
  const viaSaved = customOp({
    forward: (x) => [x.square(), x.mul(2)],
    gradient: (grad, { saved }) => [grad.mul(saved[0])],
  });
  assert.throws(
    () => valueAndGrad((x) => valueAndGrad((y) => viaSaved(y).sum())(x)[1].sum())(x),
    /cannot be differentiated again/,
  );
});

test('no gradient flows through a detached tensor, and none is found for one', async () => {
  const parameters = { w: gpu.tensor([2, 3]), frozen: gpu.tensor([5, 7]).detach() };
  const slope = valueAndGrad(({ w, frozen }) => w.mul(w.detach()).mul(frozen).sum());
  for (const how of [slope, compile(slope)]) {
    const [, { w, frozen }] = how(parameters);
    assert.deepEqual(
      [await w.toArray(), await frozen.toArray()],
      [
        [10, 21],
        [0, 0],
      ],
    );
  }
});

test('views take no memory, and write through', async () => {
  const x = gpu.zeros([2, 3, 4]);
  const before = await settledBytes(gpu);
  const views = [
    x.slice(2, 1, 4, 2),
    x.select(1, 2),
    x.permute([2, 1, 0]),
    ...x.split(2),
    x.unsqueeze(1).squeeze(),
    x.flatten(1),
  ];
  assert.equal(await live(), before);
  views[0].select(0, 1).assign(7);
  compile(() => void x.select(0, 0).slice(0, 2).assign(views[0].select(0, 1).select(1, 0).sum()))();
  assert.deepEqual(await views[1].toArray(), [
    [21, 21, 21, 21],
    [0, 7, 0, 7],
  ]);
});

test('an index out of range is a fault in each op that takes them', async () => {
  const x = gpu.zeros([1, 3]);
  for (const index of [3, -4]) {
    const at = gpu.tensor([[index]], { dtype: 'i32' });
    const ops = [
      x.take(at, 1),
      x.takeAlong(at),
      ...[undefined, 'add', 'mul', 'max'].map((reduce) => x.scatter(at, 1, 1, { reduce })),
    ];
    for (const result of ops) await assert.rejects(result.read(), { name: 'DeviceFault', index, bound: 3 });
  }
});

test('of several updates to one place, the last wins', async () => {
  const indices = gpu.tensor([1, 1, -2, 0], { dtype: 'i32' });
  assert.deepEqual(
    await gpu
      .zeros([3])
      .scatter(indices, gpu.tensor([1, 2, 3, 4]))
      .toArray(),
    [4, 3, 0],
  );
});

test('format shows the values as they are at the call', async () => {
  const x = gpu.tensor([
    [1, -2.5],
    [1 / 3, 1e9],
  ]);
  const text = x.format();
  x.assign(0);
  assert.equal(await text, 'f32[2, 2]\n[[      1,    -2.5],\n [0.33333,    1e+9]]');
  assert.equal(await gpu.tensor([true, false]).format(), 'bool[2] [ true, false]');
  assert.equal(await scope(() => gpu.arange(2000)).format(), 'i32[2000] [   0,    1,    2, …, 1997, 1998, 1999]');
  assert.equal(await gpu.tensor(2n ** 60n).format(), 'i64[] 1152921504606846976');
  assert.equal(await gpu.zeros([0, 3]).format(), 'f32[0, 3] []');
});
