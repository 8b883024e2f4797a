// What a user of PyTorch would try first: its spellings, its small ops, and its gradients at awkward points.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, open, tryInHalf, valueAndGrad } from 'freshet';
import * as nn from 'freshet/nn';

const gpu = await open('cpu');
const gradientOf = (fn) => (x) => valueAndGrad(fn)(x)[1];

test('an option that is misspelt, or given by position, throws', () => {
  const [x, labels, random] = [gpu.ones([2, 2]), gpu.arange(2), gpu.random(1)];
  const linear = new nn.Linear(2, 2, random);
  for (const call of [
    (options) => gpu.tensor([1], options),
    (options) => x.sum(1, options),
    (options) => x.std(1, options),
    (options) => x.argmax(1, options),
    (options) => x.div(2, options),
    (options) => x.gelu(options),
    (options) => x.layerNorm(options),
    (options) => x.sort(1, options),
    (options) => x.topK(1, 1, options),
    (options) => x.matmul(x, options),
    (options) => x.maxPool2d(2, options),
    (options) => x.avgPool2d(2, options),
    (options) => x.pad([[1, 1]], options),
    (options) => x.scatter(labels.unsqueeze(0), 1, 1, options),
    (options) => x.crossEntropy(labels, options),
    (options) => tryInHalf((rows) => rows, x, options),
    (options) => linear.forward(x, options),
    (options) => new nn.Linear(2, 2, random, options),
    (options) => new nn.Conv2d(2, 2, 1, random, options),
    (options) => new nn.Embedding(2, 2, random, options),
    (options) => new nn.MultiheadAttention(2, 1, random, options),
    (options) => new nn.LayerNorm(2, gpu, options),
    (options) => new nn.BatchNorm(2, gpu).forward(x, options),
    (options) => new nn.Dropout(0.5, random).forward(x, options),
    (options) => new nn.LossScaler(gpu, options),
    (options) => new nn.SGD(linear, options),
    (options) => new nn.AdamW(linear, options),
    (options) => new nn.SGD(linear).step(linear, 0.1, options),
    (options) => nn.cosineSchedule(options),
    (options) => nn.stepSchedule(options),
  ]) {
    for (const options of [{ keepdim: true }, false])
      assert.throws(() => call(options), /no option|options by name/, `${call}`);
  }
});

test("PyTorch's other arguments are refused, not ignored", () => {
  const [x, labels] = [gpu.ones([2, 2]), gpu.arange(2)];
  assert.throws(() => x.gather(1, labels), /takeAlong/);
  assert.throws(() => x.round(2), /no decimals/);
  assert.throws(() => labels.oneHot(), /number of classes/);
  assert.throws(() => x.oneHot(2), /oneHot needs integers/);
});

test('small ops', async () => {
  const x = gpu.tensor([3, 4]);
  for (const [found, expected] of [
    [gpu.arange(2, 5), [2, 3, 4]],
    [gpu.arange(5, 0, -2), [5, 3, 1]],
    [gpu.arange(5, 2), []],
    [gpu.linspace(1, -1, 5), [1, 0.5, 0, -0.5, -1]],
    [gpu.linspace(0.1, 0.7, 7, 'f64').slice(0, 0, 7, 6), [0.1, 0.7]],
    [gpu.linspace(0, 10, 4, 'i32'), [0, 3, 6, 10]],
    [gpu.linspace(3, 9, 1), [3]],
    [gpu.linspace(3, 9, 0), []],
    [gpu.eye(2), [1, 0, 0, 1]],
    [x.norm(), [5]],
    [x.clamp(null, 3), [3, 3]],
    [x.scatter(gpu.zeros([2], 'i32'), 6, 0, { reduce: 'mean' }), [5, 4]],
    [x.maskedFill(x.gt(3), -Infinity), [3, -Infinity]],
    [gpu.tensor([1, 1000, 1e5]).log10(), [0, 3, 5]],
    [gpu.tensor([-200]).logSigmoid(), [-200]],
    [x.pad([[-3, 3]], { value: 7 }), [7, 7]],
  ])
    assert.deepEqual([...(await found.read())], expected);
  assert.deepEqual(gpu.ones([2, 3, 4]).flatten(0, 1).shape, [6, 4]);
  assert.throws(() => gpu.linspace(0, Infinity, 3), /the end must be a finite number/);
  assert.throws(() => gpu.arange(0, 1, 0.1), /i32 can hold/);
});

test('std and norm do not overflow in f16, and have a gradient of zero at zero', async () => {
  assert.equal(await gpu.tensor([-500, 0, 500], { dtype: 'f16' }).std().item(), 500);
  assert.equal(await gpu.tensor([300, 400], { dtype: 'f16' }).norm().item(), 500);
  for (const op of ['std', 'norm'])
    assert.deepEqual(
      await gradientOf((x) => x[op]())(gpu.zeros([2]))
        .abs()
        .toArray(),
      [0, 0],
    );
});

test("prod's second derivative is right beside zeros", async () => {
  const second = gradientOf((x) => gradientOf((y) => y.prod())(x).sum());
  assert.deepEqual(await second(gpu.tensor([0, 2, 3])).toArray(), [5, 3, 2]);
  assert.deepEqual(
    await second(gpu.tensor([0, 0, 3]))
      .abs()
      .toArray(),
    [3, 3, 0],
  );
});

test('scatter keeps bools', () => {
  const x = gpu.tensor([true, false]);
  for (const reduce of ['add', 'mul', 'max', 'min'])
    assert.equal(x.scatter(gpu.arange(2), x, 0, { reduce }).dtype, 'bool');
});

test('ops on another stream do not wait for the main one', async () => {
  const stream = gpu.stream();
  const [x, indices] = [stream.tensor([1, 2, 3, 4], { shape: [2, 2] }), stream.tensor([[1, 0]], { dtype: 'i32' })];
  let release;
  const held = new Promise((resolve) => (release = resolve));
  gpu.main.callback(() => held);
  try {
    for (const result of [
      x.tril(),
      x.scatter(indices, 1),
      x.scatter(indices, 2, 1, { reduce: 'mul' }),
      x.avgPool2d(2, { padding: 1, countPadding: false }),
      tryInHalf((rows) => rows.mul(30_000), x).value,
    ])
      await result.read({ signal: AbortSignal.timeout(100_000) });
  } finally {
    release();
  }
});

test('a scalar has an axis 0, and no other, in the ops where it has in PyTorch', async () => {
  const x = gpu.tensor(-3);
  // Each op's value and slope at -3.
  const cases = {
    sum: [-3, 1],
    prod: [-3, 1],
    mean: [-3, 1],
    max: [-3, 1],
    min: [-3, 1],
    norm: [3, -1],
    logSumExp: [-3, 1],
    softmax: [1, 0],
    logSoftmax: [0, 0],
    cumsum: [-3, 1],
    flip: [-3, 1],
    squeeze: [-3, 1],
    transpose: [-3, 1],
    sort: [-3, 1],
    topK: [-3, 1],
    argmax: [0],
    argmin: [0],
    argsort: [0],
    any: [1],
    all: [1],
  };
  const special = {
    transpose: (x, axis) => x.transpose(axis, 0),
    sort: (x, axis) => x.sort(axis).values,
    topK: (x, axis) => x.topK(1, axis).values,
  };
  for (const [name, expected] of Object.entries(cases)) {
    const op = special[name] ?? ((x, axis) => x[name](axis));
    for (const axis of [0, -1]) {
      const found = expected.length > 1 ? valueAndGrad(op)(x, axis) : [op(x, axis)];
      assert.deepEqual(found[0].shape, [], name);
      assert.deepEqual(await Promise.all(found.map(async (one) => Number(await one.item()) + 0)), expected, name);
    }
    assert.throws(() => op(x, 1), /shape \[\] has no axis 1/, name);
  }
  assert.deepEqual(x.sum([0], { keepDims: true }).shape, []);
  assert.throws(() => x.select(0, 0), /no axis 0/);
});

test('round takes halves to the even neighbour, keeps the sign of zero, and leaves large floats alone', async () => {
  const PAIRS = {
    f32: [0.49999997, 0, 8388607.5, 8388608, 8388609, 8388609, 4194304.5, 4194304, 2 ** 100, 2 ** 100],
    f64: [0.49999999999999994, 0, 2 ** 52 - 0.5, 2 ** 52, 2 ** 52 + 1, 2 ** 52 + 1, 8388608.5, 8388608],
    f16: [1022.5, 1022, 1023.5, 1024],
  };
  for (const [dtype, own] of Object.entries(PAIRS)) {
    const pairs = [...own, 0, 0, 0.25, 0, 0.5, 0, 1.5, 2, 2.5, 2, 7.75, 8, Infinity, Infinity, NaN, NaN];
    const [given, wanted] = [0, 1].map((side) => pairs.filter((_, i) => i % 2 === side).flatMap((x) => [x, -x]));
    assert.deepEqual([...(await gpu.tensor(given, { dtype }).round().read())], wanted);
    assert.equal(await compile(() => gpu.full([], 2.5, dtype).round())().item(), 2);
  }
});
