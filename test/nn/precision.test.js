// Mixed precision, dropout and schedules.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, tensorsOf, tryInHalf, valueAndGrad } from 'freshet';
import {
  AdamW,
  BatchNorm,
  clipGradients,
  cosineSchedule,
  Dropout,
  Linear,
  LossScaler,
  linearSchedule,
  mseLoss,
  stepSchedule,
} from 'freshet/nn';
import { device } from '../support/devices.js';

const gpu = await device();
const readAll = (tree) => Promise.all(tensorsOf(tree).map((tensor) => tensor.toArray()));

function training(precision, options) {
  const random = gpu.random(1);
  const model = [new Linear(8, 16, random, { precision }), new Linear(16, 1, random, { precision })];
  const [x, y] = [random.normal([32, 8]), random.normal([32, 1])];
  const [optimiser, scaler] = [new AdamW(model, { lr: 0.01 }), new LossScaler(gpu, options)];
  const step = compile((gain) => {
    const loss = ([a, b]) => mseLoss(b.forward(a.forward(x, { activation: 'relu' })), y);
    const [, scaled] = valueAndGrad((model) => scaler.scale(loss(model).mul(gain)))(model);
    const { gradients, finite } = scaler.unscale(scaled);
    optimiser.step(gradients, undefined, { when: finite });
    return { finite, gradients };
  });
  return { step, scaler, state: [model, optimiser.state] };
}

test('an overflow skips exactly its step, and halves the scale, with nothing awaited', async () => {
  const [forced, plain] = [training('f16', { scale: 256 }), training('f16', { scale: 256 })];
  forced.step(1);
  const before = readAll(forced.state);
  const skipped = forced.step(1e9).finite.item();
  const after = readAll(forced.state);
  const taken = forced.step(1).finite.item();
  plain.step(1);
  plain.scaler.factor.assign(128);
  plain.step(1);
  assert.deepEqual([await skipped, await taken, await forced.scaler.factor.item()], [0, 1, 128]);
  assert.deepEqual(await after, await before);
  assert.deepEqual(await readAll(forced.state), await readAll(plain.state));
});

test('the scale doubles after a run of sound steps, and rescues gradients that f16 would lose', async () => {
  const { step, scaler } = training('f16', { scale: 4, growthInterval: 2 });
  const factors = [0, 1, 2, 3].map(() => step(1) && scaler.factor.item());
  assert.deepEqual(await Promise.all(factors), [4, 8, 8, 16]);
  const bias = (precision, scale) => training(precision, { scale }).step(1e-7).gradients[1].bias.item();
  const exact = await bias('f32', 1);
  assert.ok(Math.abs((await bias('f16', 1)) / exact - 1) > 0.5);
  for (const [precision, scale] of [
    ['f16', 2 ** 24],
    ['bf16', 1],
  ])
    assert.ok(Math.abs((await bias(precision, scale)) / exact - 1) < 0.05);
});

test('tryInHalf does again in f32 just the rows that left the range of f16, even where a later op hides that', async () => {
  const rows = [
    [1.001, 2],
    [300, 1],
    [3, 0.5],
    [1e-3, 2e-3],
    [1e6, 1],
    [0.1, 0.7],
  ];
  const fn = (x) =>
    x
      .square()
      .add(x.square().sum(1, { keepDims: true }))
      .rsqrt();
  const exact = rows.map((row) => row.map((value) => (value ** 2 + row[0] ** 2 + row[1] ** 2) ** -0.5));
  const attempt = (x) => tryInHalf(fn, x, { rowsAtOnce: 2 });
  const compiled = compile(attempt);
  for (const how of [attempt, compiled]) {
    const { value, redone } = how(gpu.tensor(rows));
    const flags = await redone.toArray();
    assert.deepEqual(flags, [false, true, false, true, true, false]);
    for (const [i, [found]] of (await value.toArray()).entries()) {
      const error = Math.abs(found / exact[i][0] - 1);
      assert.ok(flags[i] ? error < 1e-6 : error > 1e-6 && error < 2e-3, `Row ${i} is off by ${error}.`);
    }
  }
  assert.deepEqual(await compiled(gpu.full([6, 2], 1)).redone.toArray(), Array(6).fill(false));
});

test('dropout draws anew at each replay, as it does eagerly', async () => {
  const random = gpu.random(0);
  const [dropout, ones] = [new Dropout(0.5, random), gpu.full([1024], 1)];
  const compiled = compile(() => dropout.forward(ones));
  const masks = (seed, count, fn) => {
    random.seed(seed);
    return Promise.all(Array.from({ length: count }, async () => (await fn().read()).join('')));
  };
  const first = await masks(1, 3, compiled);
  assert.equal(new Set([...first, ...(await masks(2, 1, compiled))]).size, 4);
  assert.deepEqual(await masks(1, 3, () => dropout.forward(ones)), first);
  assert.deepEqual(await masks(1, 1, compiled), [first[0]]);
  assert.match(first[0], /^[02]+$/);
  assert.ok(Math.abs(first[0].replaceAll('0', '').length - 512) < 70);
  assert.deepEqual(await dropout.forward(ones, { training: false }).read(), await ones.read());
});

test('an optimiser leaves running statistics and random state alone, and updates a shared weight once', async () => {
  const random = gpu.random(0);
  const shared = gpu.tensor([1]);
  const model = {
    norm: new BatchNorm(1, gpu, { momentum: 0.5 }),
    dropout: new Dropout(0, random),
    first: shared,
    second: shared,
  };
  const optimiser = new AdamW(model, { lr: 0.25, weightDecay: 1 });
  const x = gpu.tensor([[1], [5]]);
  compile(() =>
    optimiser.step(
      valueAndGrad(({ norm, first, second }) => norm.forward(x).sum().add(first.mul(-1)).add(second.mul(3)))(model)[1],
    ),
  )();
  assert.deepEqual(await readAll([model.norm.runningMean, model.norm.runningVariance]), [[1.5], [4.5]]);
  assert.ok(Math.abs((await shared.item()) - 0.5) < 1e-4);
});

test('schedules', () => {
  const at = (schedule, steps) => steps.map((step) => Number(schedule(step).toFixed(9)));
  assert.deepEqual(at(linearSchedule({ lr: 2, steps: 6, warmup: 2 }), [0, 1, 2, 4, 6, 9]), [1, 2, 2, 1, 0, 0]);
  assert.deepEqual(at(cosineSchedule({ lr: 5, steps: 3, final: 1 }), [0, 1, 2, 3]), [5, 4, 2, 1]);
  assert.deepEqual(at(stepSchedule({ lr: 1, every: 2 }), [0, 1, 2, 5]), [1, 1, 0.1, 0.01]);
  assert.throws(() => cosineSchedule({ lr: 1 }), /steps is undefined/);
});

test('clipped gradients keep their dtypes', async () => {
  const given = [
    gpu.tensor([3], { dtype: 'f16' }),
    gpu.tensor([4], { dtype: 'bf16' }),
    gpu.tensor([0], { dtype: 'f64' }),
    gpu.zeros([1]),
  ];
  const { gradients } = clipGradients(given, 2.5);
  assert.deepEqual(
    gradients.map(({ dtype }) => dtype),
    ['f16', 'bf16', 'f64', 'f32'],
  );
  assert.deepEqual(await Promise.all(gradients.map((gradient) => gradient.item())), [1.5, 2, 0, 0]);
});
