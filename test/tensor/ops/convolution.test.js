// Convolutions and their gradients against a direct loop, through the device's library and through the fallback kernel.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, cond, scope, valueAndGrad } from 'freshet';
import { device, withEnvironment } from '../../support/devices.js';
import { seeded, sweep } from '../../support/random.js';
import { directConvolution } from './convolution-reference.js';

const gpu = await device();
/** Relative to the largest value. */
const TOLERANCES = { f32: 2e-5, f64: 1e-12, f16: 2e-3, bf16: 1.6e-2 };
const sizeOf = (shape) => shape.reduce((a, b) => a * b, 1);

function assertClose(got, wanted, tolerance, what) {
  assert.equal(got.length, wanted.length, what);
  const bound = tolerance * wanted.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const at = wanted.findIndex((value, i) => !(Math.abs(value - got[i]) <= bound));
  assert.equal(at, -1, `${what}: element ${at} is ${got[at]}, not ${wanted[at]}`);
}

function problemOf(given) {
  const problem = { batch: 2, groups: 1, stride: [1, 1], padding: [0, 0], dilation: [1, 1], dtype: 'f32', ...given };
  const { batch, inputs, outputs, groups, image, window, stride, padding, dilation, channelsLast } = problem;
  const result =
    given.result ??
    [0, 1].map((i) => Math.floor((image[i] + 2 * padding[i] - dilation[i] * (window[i] - 1) - 1) / stride[i]) + 1);
  const shapeOf = (channels, plane) => (channelsLast ? [batch, ...plane, channels] : [batch, channels, ...plane]);
  const shapes = [shapeOf(inputs, image), [outputs, inputs / groups, ...window], shapeOf(outputs, result), [outputs]];
  return { ...problem, result, shapes, options: { stride, padding, dilation, groups, channelsLast } };
}

function randomProblem(seed, channels, slack = 9) {
  const { below, pick } = seeded(seed);
  const pair = (least, count) => [least + below(count), least + below(count)];
  const [groups, inputs, outputs] = pick([
    [1, 1 + below(channels), 1 + below(channels)],
    [1, 8 * (1 + below(channels / 8)), 8 * (1 + below(channels / 8))],
    [2 + below(2), 1 + below(channels / 3), 1 + below(channels / 3)],
    [2 + below(channels / 4), 1, 1 + below(2)],
  ]);
  const [window, padding, dilation] = [pair(1, 4), pair(0, 3), pair(1, 2)];
  return problemOf({
    batch: 1 + below(3),
    groups,
    inputs: groups * inputs,
    outputs: groups * outputs,
    image: [0, 1].map((i) => Math.max(1, dilation[i] * (window[i] - 1) + 1 - 2 * padding[i]) + below(slack)),
    window,
    stride: pick([[1, 1], pair(1, 3)]),
    padding,
    dilation,
    channelsLast: seed % 2 === 1,
    dtype: Object.keys(TOLERANCES)[(seed >> 1) % 4],
  });
}

/** x, w, dy and a bias, as tensors and as the numbers that those hold. */
async function operandsOf(on, { shapes, dtype }, seed = 0) {
  const { next } = seeded(seed);
  const tensors = shapes.map((shape) =>
    on.tensor(
      Float64Array.from({ length: sizeOf(shape) }, () => 2 * next() - 1),
      { shape, dtype },
    ),
  );
  return [tensors, await Promise.all(tensors.map((tensor) => tensor.read()))];
}

async function check(on, problem, compiled) {
  const { options, outputs, result, channelsLast, dtype, shapes } = problem;
  const [[x, w, dy, bias], numbers] = await operandsOf(on, problem);
  const passes = valueAndGrad(([x, w], dy, bias) => {
    const y = x.conv2d(w, { ...options, bias });
    return [y.mul(dy).sum(), y];
  });
  const [[, y], [dx, dw]] = (compiled ? compile(passes) : passes)([x, w], dy, bias);
  const wanted = directConvolution(problem, ...numbers);
  wanted.y = wanted.y.map((sum, i) => sum + numbers[3][Math.floor(i / (channelsLast ? 1 : sizeOf(result))) % outputs]);
  assert.deepEqual([dx.shape, dw.shape, y.shape, y.dtype], [...shapes.slice(0, 3), dtype]);
  for (const [name, got] of Object.entries({ y, dx, dw })) {
    assertClose(await got.read(), wanted[name], TOLERANCES[dtype], `${name} of ${JSON.stringify(problem)}`);
  }
}

test('random convolutions match a direct loop', async () => {
  const count = gpu.kind === 'cpu' ? 32 : 16;
  for (let seed = 0; seed < count; seed++) await check(gpu, randomProblem(seed, 72), (seed >> 3) % 2 === 1);
});

test('and so they do without libraries', () =>
  withEnvironment({ FRESHET_BLAS: '0' }, async (bare) => {
    for (let seed = 96; seed < 104; seed++) await check(bare, randomProblem(seed, 6, 4), seed % 3 === 0);
    await check(bare, problemOf({ batch: 1, inputs: 67, outputs: 70, image: [9, 8], window: [1, 1] }), false);
  }));

test("and with a GPU's tiles, which pad channels, split long sums and take a stride's phases apart", () =>
  withEnvironment({ FRESHET_BLAS: '0', FRESHET_GPU_KERNELS: '1' }, async (bare) => {
    const onGpu = bare.kind !== 'cpu';
    for (let seed = 0; seed < (onGpu ? 16 : sweep(16)); seed++)
      await check(bare, randomProblem(seed, onGpu ? 80 : 9, 6), false);
    const wide = { batch: onGpu ? 5 : 1, inputs: 64, outputs: 64, image: [7, 6], channelsLast: true, dtype: 'bf16' };
    await check(bare, problemOf({ ...wide, window: [3, 2], padding: [1, 0], stride: [2, 3] }), false);
    await check(bare, problemOf({ ...wide, window: [1, 1], stride: [2, 2], dtype: 'f16' }), false);
    await check(
      bare,
      problemOf({ batch: 3, inputs: 3, outputs: 8, image: [12, 12], window: [2, 2], channelsLast: true }),
      false,
    );
  }));

test('problems of many blocks', async () => {
  for (const channelsLast of [false, true]) {
    const padded = { window: [3, 3], padding: [1, 1], channelsLast };
    await check(gpu, problemOf({ ...padded, batch: 1, inputs: 270, outputs: 261, image: [3, 4] }), false);
    await check(gpu, problemOf({ ...padded, batch: 9, inputs: 1, outputs: 17, image: [28, 28] }), false);
    await check(gpu, problemOf({ ...padded, inputs: 3, outputs: 2, image: [5, 700], stride: [1, 2] }), false);
  }
});

test('operands that are not aligned', async () => {
  const problem = problemOf({
    inputs: 16,
    outputs: 8,
    image: [6, 6],
    window: [3, 3],
    channelsLast: true,
    dtype: 'f16',
  });
  const [[x, w], numbers] = await operandsOf(gpu, problem);
  const shifted = gpu
    .tensor([0, ...numbers[0]], { dtype: 'f16' })
    .slice(0, 1)
    .reshape(x.shape);
  const { y } = directConvolution(problem, ...numbers);
  const convolve = (x) => x.conv2d(w, problem.options);
  for (const run of [convolve, compile(convolve)]) assertClose(await run(shifted).read(), y, TOLERANCES.f16, 'y');
});

test('the CPU device gives the same bits on any number of threads', { skip: gpu.kind !== 'cpu' }, async () => {
  const problem = problemOf({ batch: 16, inputs: 32, outputs: 48, image: [14, 14], window: [3, 3] });
  const gradientsOn = (threads) =>
    withEnvironment({ FRESHET_THREADS: threads }, async (on) => {
      const [[x, w]] = await operandsOf(on, problem);
      const [, grads] = valueAndGrad(([x, w]) => x.conv2d(w).square().sum())([x, w]);
      return Promise.all(grads.map((grad) => grad.read()));
    });
  assert.deepEqual(await gradientsOn('3'), await gradientsOn('1'));
});

test('convTranspose2d is the gradient for the input, and has gradients itself', async () => {
  const common = { inputs: 6, outputs: 4, groups: 2, window: [3, 2], result: [4, 3], padding: [1, 0], dtype: 'f64' };
  // In the second, the extra row is a whole stride.
  for (const given of [
    { stride: [2, 3], image: [8, 8] },
    { dilation: [2, 1], image: [7, 4], channelsLast: true },
  ]) {
    const problem = problemOf({ ...common, ...given });
    const [[x, w, dy], numbers] = await operandsOf(gpu, problem);
    const [[, dx], [y, dw]] = valueAndGrad(([dy, w]) => {
      const made = dy.convTranspose2d(w, { ...problem.options, outputPadding: [1, 0] });
      return [made.mul(x).sum(), made];
    })([dy, w]);
    const wanted = directConvolution(problem, ...numbers);
    for (const [name, got] of Object.entries({ y, dx, dw })) assertClose(await got.read(), wanted[name], 1e-12, name);
  }
});

test('gradients nest', async () => {
  const problem = problemOf({ inputs: 3, outputs: 2, image: [5, 4], window: [2, 3], channelsLast: true, dtype: 'f64' });
  const [[x, w, dy], numbers] = await operandsOf(gpu, problem);
  const inner = valueAndGrad((w, x, dy) => x.conv2d(w, problem.options).mul(dy).sum());
  const [, [dx, y]] = valueAndGrad(([x, dy]) => inner(w, x, dy)[1].mul(w).sum())([x, dy]);
  const wanted = directConvolution(problem, ...numbers);
  for (const [name, got] of Object.entries({ y, dx })) assertClose(await got.read(), wanted[name], 1e-12, name);
});

test("conv1d, 'same', views and empty sizes", async () => {
  const line = gpu.tensor([[[9, 1, 2, 3, 4]]]).slice(2, 1);
  const taps = gpu.tensor([[[1, 0, -1]]]);
  assert.deepEqual([...(await line.conv1d(taps, { padding: 'same' }).read())], [-2, -2, -2, 3]);
  const turned = line.transpose().conv1d(taps, { padding: 1, stride: 2, channelsLast: true });
  assert.deepEqual(
    [turned.shape, [...(await turned.read())]],
    [
      [1, 2, 1],
      [-2, -2],
    ],
  );
  const ones = gpu.full([], 1).broadcastTo([1, 2, 2, 2]);
  assert.equal(await ones.conv2d(ones).item(), 8);
  const [value, dw] = valueAndGrad((w) => gpu.zeros([0, 1, 3, 3]).conv2d(w).sum())(gpu.full([2, 1, 1, 1], 1));
  assert.deepEqual([await value.item(), ...(await dw.read())], [0, 0, 0]);
  const biased = gpu.zeros([1, 0, 1, 1]).conv2d(gpu.zeros([2, 0, 1, 1]), { bias: gpu.tensor([3, 4]) });
  assert.deepEqual([...(await biased.read())], [3, 4]);
});

test('a convolution and a product replay in one graph with a branch', async () => {
  const problem = problemOf({ inputs: 16, outputs: 16, image: [12, 12], window: [3, 3], padding: [1, 1] });
  const [[, w]] = await operandsOf(gpu, problem);
  const matrix = gpu.random(1).normal([2304, 256]);
  const network = (x) => x.conv2d(w, problem.options).reshape([2, 2304]).matmul(matrix);
  const step = compile((x, flag) => {
    const y = x.conv2d(w, problem.options);
    return cond(
      flag,
      () => network(y),
      () => network(y.mul(-1)).add(1),
    );
  });
  for (let turn = 0; turn < 4; turn++) {
    const [[x]] = await operandsOf(gpu, problem, turn);
    const got = step(x, gpu.tensor([turn % 2], { dtype: 'bool' }));
    const wanted = scope(() => {
      const z = network(x.conv2d(w, problem.options));
      return turn % 2 ? z : z.mul(-1).add(1);
    });
    assertClose(await got.read(), await wanted.read(), 1e-4, `turn ${turn}`);
  }
});

test('mistakes are named', () => {
  const [x, w] = [gpu.zeros([1, 4, 5, 5]), gpu.zeros([6, 4, 3, 3])];
  for (const [call, message] of [
    [() => x.conv2d([1]), /takes a tensor of weights/],
    [() => x.conv2d(w, gpu.zeros([6])), /takes options such as/],
    [() => x.conv2d(w, { strides: 2 }), /no option "strides"/],
    [() => x.conv1d(w), /must be \[batch, channels, length\]/],
    [() => x.conv2d(w, { groups: 2 }), /in 2 groups takes 8 channels, but .* has 4/],
    [() => x.conv2d(w, { groups: 4 }), /4 groups do not divide/],
    [() => x.conv2d(w, { channelsLast: true }), /has 5 on its last axis/],
    [() => x.conv2d(w, { stride: [1, 0] }), /stride must be a whole number from 1/],
    [() => x.conv2d(w, { dilation: 3 }), /spans 7 × 7, but the padded input is only 5 × 5/],
    [() => x.conv2d(w, { padding: 'same', stride: 2 }), /needs a stride of 1/],
    [() => x.conv2d(w.slice(3, 1), { padding: 'same' }), /would be uneven/],
    [() => x.conv2d(w, { bias: gpu.zeros([4]) }), /bias must be a tensor of shape \[6\]/],
    [() => x.convTranspose2d(w.transpose(0, 1), { outputPadding: 1 }), /less than the stride/],
  ]) {
    assert.throws(call, message);
  }
});
