// Ops, layers and losses against PyTorch's values and gradients, from test/fixtures/torch_ops.py, and against finite differences.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { compile, concat, einsum, scope, stack, valueAndGrad } from 'freshet';
import * as nn from 'freshet/nn';
import { takesSample, tunedDevices } from '../../support/devices.js';

const { inputs, cases, clipped } = JSON.parse(
  readFileSync(new URL('../../fixtures/torch_ops.json', import.meta.url), 'utf8'),
);
const each = (names, of) => Object.fromEntries(names.split(' ').map((name) => [name, (x) => of(x)[name]()]));

const CASES = {
  ...each('sin cos tan atan sinh cosh expm1 erf reciprocal sign floor ceil trunc silu gelu softplus elu', ({ a }) => a),
  ...each('log1p log2 rsqrt', ({ a }) => a.abs()),
  ...each('asin acos', ({ a }) => a.div(3)),
  round: ({ ties }) => ties.mul(2.5).sub(3).round(),
  geluTanh: ({ a }) => a.gelu({ approximate: 'tanh' }),
  leakyRelu: ({ a }) => a.leakyRelu(0.2),
  atan2: ({ a, b }) => a.atan2(b),
  mod: ({ a, b }) => a.mod(b),
  floorDiv: ({ a, b }) => a.div(b, { rounding: 'floor' }),
  truncDiv: ({ a, b }) => a.div(b, { rounding: 'trunc' }),
  clamp: ({ a, b }) => a.clamp(b.sub(1), 1),

  prod: ({ c }) => c.prod(1),
  prodOfZeros: ({ ties }) => ties.prod(1),
  variance: ({ c }) => c.variance([0, 2], { keepDims: true }),
  std: ({ c }) => c.std(1, { correction: 0 }),
  logSumExp: ({ c }) => c.logSumExp([0, 1]),
  argmin: ({ c }) => c.argmin(1),
  any: ({ c }) => c.gt(1.2).any(2),
  all: ({ c }) => c.gt(-1.2).all(0),
  cumsum: ({ c }) => c.cumsum(1),
  sort: ({ ties }) => ties.sort(1, { descending: true }).values,
  argsort: ({ ties }) => ties.argsort(1),
  topK: ({ c }) => c.topK(2, 1).values,
  slice: ({ c }) => c.slice(1, 1).slice(2, 0, undefined, 3),
  reversed: ({ c }) => c.slice(2, -2, undefined, -2),
  select: ({ c }) => c.select(1, -1),
  permute: ({ c }) => c.permute([2, 0, 1]),
  split: ({ c }) => concat(c.split([1, 3], 2).reverse(), 2),
  concat: ({ a }) =>
    concat(
      Array.from({ length: 11 }, (_, i) => a.mul(i)),
      1,
    ),
  stack: ({ a, c }) => stack([a, c.select(0, 1)], -1),
  tile: ({ a }) => a.tile([2, 1, 3]),
  roll: ({ a }) => a.roll(-5, 1),
  tril: ({ c }) => c.tril(1),
  triu: ({ c }) => c.triu(),
  pad: ({ c }) =>
    c.pad(
      [
        [0, 1],
        [2, -1],
      ],
      { value: 3 },
    ),
  padEdge: ({ c }) => c.pad([[2, 1]], { mode: 'edge' }),
  padReflect: ({ c }) =>
    c.pad(
      [
        [1, 1],
        [3, 2],
      ],
      { mode: 'reflect' },
    ),
  padWrap: ({ c }) => c.pad([[1, 4]], { mode: 'wrap' }),
  take: ({ c, pairs }) => c.take(pairs, 2),
  takeAlong: ({ a, pairs }) => a.takeAlong(pairs, 1),
  scatter: ({ a, pairs }) => a.scatter(pairs.slice(0, 0, 2).slice(1, 0, 1), a.slice(0, 0, 2).slice(1, 1, 2).mul(2), 1),
  scatterAdd: ({ a, pairs }) => a.scatter(pairs, a.slice(1, 0, 2), 1, { reduce: 'add' }),
  ...Object.fromEntries(
    ['Mul', 'Max', 'Min'].map((how) => [
      `scatter${how}`,
      ({ a, c, pairs }) => a.scatter(pairs, c.select(0, 0).slice(1, 0, 2), 1, { reduce: how.toLowerCase() }),
    ]),
  ),
  oneHot: ({ labels }) => labels.oneHot(5, 'i32'),
  biased: ({ a, b, c }) => c.matmul(a.transpose(), { bias: b.slice(0, 0, 3) }),
  biasedRelu: ({ a, b, c }) => c.matmul(a.transpose(), { bias: b.slice(0, 0, 3), activation: 'relu' }),
  biasedGelu: ({ a, b, c }) => c.matmul(a.transpose(), { bias: b.slice(0, 0, 3), activation: 'geluTanh' }),
  maxPool: ({ image }) => image.maxPool2d(2),
  maxPoolOverlapping: ({ image }) =>
    image.maxPool2d([3, 2], { stride: [2, 1], padding: 1, dilation: [1, 2], ceil: true }),
  maxPoolLarge: ({ image }) => image.maxPool2d(5, { stride: 2, padding: 2 }),
  maxPoolAtTies: ({ ties }) => ties.unsqueeze(0).maxPool2d(2),
  maxPoolChannelsLast: ({ image }) => image.maxPool2d(2, { channelsLast: true }),
  avgPool: ({ image }) => image.avgPool2d([7, 6]),
  avgPoolCeil: ({ image }) => image.avgPool2d(3, { stride: 2, padding: 1, ceil: true }),
  avgPoolInside: ({ image }) => image.avgPool2d(3, { stride: 2, padding: 1, ceil: true, countPadding: false }),
  einsum: ({ a, b, c }) => einsum('bij,kj,j->kbi', c, a, b),
  einsumDiagonal: ({ c }) => einsum('...ii->...i', c.slice(2, 0, 3)),
  linspace: ({ b }) => b.device.linspace(b.select(0, 0), b.select(0, 1), 7, b.dtype),
  quantile: ({ c }) => c.quantile([0, 0.3, 0.75], 2, { keepDims: true }),
  quantileNearest: ({ c }) => c.quantile(0.37, undefined, { interpolation: 'nearest' }),
  bincount: ({ a, pairs }) => pairs.mod(4).bincount(5, { weights: a.slice(1, 0, 2) }),
  maskedSelect: ({ a, c }) => c.maskedSelect(a.gt(0)).values,
  nearest: ({ image }) => image.interpolate({ size: [9, 4] }),
  nearestExact: ({ image }) => image.interpolate({ scale: [0.6, 1.7], mode: 'nearest-exact' }),
  linear: ({ c }) => c.interpolate({ size: 37, mode: 'linear', alignCorners: true }),
  bilinear: ({ image }) => image.interpolate({ scale: [2.5, 0.5], mode: 'bilinear', channelsLast: true }),
  bicubic: ({ image }) => image.interpolate({ size: [4, 8], mode: 'bicubic' }),
  rfft: ({ c }) => c.rfft([1, 2], { length: [4, 5], norm: 'ortho' }),
  irfft: ({ c }) => c.slice(2, 0, 2).irfft(),
  layerNorm: ({ a, c }) => c.layerNorm({ scale: a, shift: a.mul(2), axis: [1, 2] }),
  rmsNorm: ({ b, c }) => c.rmsNorm({ scale: b }),
  batchNorm({ b, image }) {
    const layer = Object.assign(new nn.BatchNorm(2, b.device), { weight: b.slice(0, 0, 2), bias: b.slice(0, 2) });
    return layer.forward(image).add(layer.forward(image, { training: false }));
  },
  multihead({ a, b, c }) {
    const layer = new nn.MultiheadAttention(4, 2, a.device.random(0));
    for (const [i, name] of ['query', 'key', 'value', 'output'].entries())
      Object.assign(layer[name], { weight: concat([a, b.unsqueeze(0)]).roll(i, 1), bias: b });
    return layer.forward(c, { causal: true });
  },
  swiglu: ({ a, b }) => nn.swiglu(a, b),
  mse: ({ a, c }) => nn.mseLoss(a, c.select(0, 0)),
  l1: ({ a, c }) => nn.l1Loss(a, c.select(0, 0), { reduction: 'sum' }),
  huber: ({ a, c }) => nn.huberLoss(a, c.select(0, 0), { reduction: 'none', delta: 1.5 }),
  binary: ({ a, c }) => nn.binaryCrossEntropy(a.mul(9), c.select(0, 0).sigmoid()),
  smoothed: ({ a, labels }) => nn.crossEntropy(a, labels, { labelSmoothing: 0.2, ignore: 0 }),
  eachRow: ({ a, labels }) => nn.crossEntropy(a, labels, { reduction: 'none' }),
};

/** Their derivatives jump at the inputs, or they keep state that differences would move. */
const NOT_SMOOTH = ['round', 'sort', 'maxPoolAtTies', 'batchNorm'];

/** These are slow to trace, so they are checked only against PyTorch, and in a plain run on one device. */
const SAMPLED = /einsum|linspace|quantile|bincount|maskedSelect|nearest|linear|bicubic|rfft/;

async function assertClose(tensor, expected, tolerance, what) {
  const found = Array.from(await tensor.read(), Number);
  const scale = Math.max(1, ...expected.map(Math.abs));
  assert.equal(found.length, expected.length, what);
  const bad = expected.findIndex((value, i) => !(Math.abs(found[i] - value) <= tolerance * scale));
  assert.equal(bad, -1, `${what}: element ${bad} is ${found[bad]}, not ${expected[bad]}.`);
}

const weighed = (y) => y.flatten().mul(y.device.arange(y.size).add(1).cast(y.dtype).sin()).sum();

test('every case of the fixture is tried', () =>
  assert.deepEqual(Object.keys(CASES).sort(), Object.keys(cases).sort()));

for (const [index, [deviceName, gpu]] of (await tunedDevices()).entries()) {
  const inputsIn = (dtype) =>
    Object.fromEntries(
      Object.entries(inputs).map(([name, { shape, data }]) => [
        name,
        gpu.tensor(data, { shape, dtype: ['pairs', 'labels'].includes(name) ? 'i32' : dtype }),
      ]),
    );
  const [single, double] = [inputsIn('f32'), inputsIn('f64')];

  for (const [name, op] of Object.entries(CASES)) {
    const { shape, data, grads } = cases[name];
    if (takesSample(gpu) && SAMPLED.test(name)) continue;
    test(`${name} on ${deviceName}`, async () => {
      const run = (given) => {
        if (!grads) return { value: op(given), found: {} };
        const [[, value], found] = valueAndGrad((x) => {
          const y = op(x);
          return [weighed(y), y];
        })(given);
        return { value, found: Object.fromEntries(Object.keys(grads).map((input) => [input, found[input]])) };
      };
      for (const [way, how] of Object.entries({ eager: run, compiled: compile(run) })) {
        const { value, found } = scope(() => how(single));
        assert.deepEqual(value.shape, shape);
        await Promise.all([
          assertClose(value, data, 2e-5, way),
          ...Object.entries(found).map(([input, grad]) =>
            assertClose(grad, grads[input], 5e-5, `${way} gradient of ${input}`),
          ),
        ]);
      }
    });

    if (index > 0 || !grads || NOT_SMOOTH.includes(name) || SAMPLED.test(name)) continue;
    test(`the gradient of ${name} matches finite differences`, async () => {
      const moved = (x, by) =>
        Object.fromEntries(
          Object.entries(x).map(([input, value]) => [
            input,
            input in grads ? value.add(value.mul(7).cos().mul(by)) : value,
          ]),
        );
      const [slope, difference] = compile((x) => {
        const loss = (by) => weighed(op(moved(x, by)));
        const [zero, step] = [0, 1e-6].map((by) => gpu.full([], by, 'f64'));
        return [valueAndGrad(loss)(zero)[1], loss(step).sub(loss(step.neg())).div(2e-6)];
      })(double);
      await assertClose(slope, [await difference.item()], 1e-5, name);
    });
  }

  test(`clipGradients on ${deviceName}`, async () => {
    const { gradients, norm } = nn.clipGradients({ a: single.a, b: single.b }, 0.5);
    await Promise.all([
      assertClose(norm, [clipped.norm], 1e-6, 'norm'),
      ...['a', 'b'].map((name) => assertClose(gradients[name], clipped[name], 1e-6, name)),
    ]);
    await assertClose(nn.clipGradients([single.b], 100).gradients[0], inputs.b.data, 0, 'a short one');
  });
}
