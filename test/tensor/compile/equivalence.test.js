// Compiled equals eager, in values and gradients, on seeded random programs that move elements about. Lengths may be 0.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, concat, scope, stack, valueAndGrad } from 'freshet';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const SEEDS = Number(process.env.FRESHET_TEST_SEEDS ?? 25);

/** The same seed gives the same ops, since each choice depends only on shapes. */
function program(seed, first) {
  const random = seeded(seed);
  let x = first;
  for (let step = 0; step < 6; step++) {
    const { shape, device } = x;
    const [axis, other] = [random.below(shape.length), random.below(shape.length)];
    const size = shape[axis];
    const place = () => random.below(2 * size + 3) - size - 1;
    const indices = (like) =>
      device.tensor(
        Array.from({ length: like.reduce((a, b) => a * b, 1) }, () => random.below(2 * size) - size),
        { shape: like, dtype: 'i32' },
      );
    const widths = shape.map(() => [random.below(3), random.below(2)]);
    const small = x.size < 300;
    const ops = [
      () => x.slice(axis, place(), place(), random.pick([1, 2, -1, -3])),
      () => x.slice(axis, random.below(2)),
      () => x.transpose(axis, other),
      () => x.flip(axis).mul(x),
      () => x.reshape(shape.toReversed()).tanh(),
      () => x.roll(place(), axis).add(x),
      () => x.cumsum(axis).sin(),
      () => x.layerNorm({ axis, epsilon: 0.1 }),
      () => x.sub(x.sum(axis, { keepDims: true }).gelu()),
      () => x.mul(x.cos().prod(axis, { keepDims: true })),
      () => x.tril(random.below(3) - 1),
      () =>
        x
          .matmul(x.transpose(), {
            bias: x.transpose().sum(shape.map((_, i) => i).slice(0, -1)),
            activation: 'geluTanh',
          })
          .atan(),
      small &&
        (() =>
          x.pad(widths, {
            value: 0.5,
            mode: x.size > 0 ? random.pick(['constant', 'edge', 'reflect', 'wrap']) : 'constant',
          })),
      small && (() => concat([x.silu(), x.slice(axis, 1), x], axis)),
      small && shape.length < 4 && (() => stack([x, x.square()], axis)),
      size > 0 && (() => x.take(indices([random.below(4)]), axis)),
      size > 0 && (() => x.takeAlong(indices(shape.with(axis, 2)), axis)),
      size > 0 && (() => x.scatter(indices(shape), x.cos(), axis, { reduce: random.pick([undefined, 'add', 'mul']) })),
      Math.min(...shape.slice(-2)) > 1 &&
        (() =>
          x[random.pick(['maxPool2d', 'avgPool2d'])](2, { stride: 1 + random.below(2), ceil: random.chance(0.5) })),
    ];
    x = random.pick(ops.filter(Boolean))();
  }
  return x;
}

for (const [name, gpu] of await tunedDevices()) {
  test(`on ${name}`, async () => {
    for (let seed = 0; seed < SEEDS; seed++) {
      const random = seeded(1000 + seed);
      const shape = Array.from({ length: 2 + random.below(2) }, () => random.pick([0, 1, 2, 3, 4, 4, 5, 7, 8]));
      const x = gpu.tensor(
        Array.from({ length: shape.reduce((a, b) => a * b) }, () => 2 * random.next() - 1),
        { shape, dtype: 'f64' },
      );
      const run = (given) => {
        const [[, value], grad] = valueAndGrad((input) => {
          const y = program(seed, input);
          return [y.sin().sum(), y];
        })(given);
        return [value, grad];
      };
      const [eager, compiled] = [scope(() => run(x)), compile(run)(x)];
      for (const [i, expected] of eager.entries()) {
        assert.deepEqual(compiled[i].shape, expected.shape, `seed ${seed}`);
        const [a, b] = await Promise.all([expected.read(), compiled[i].read()]);
        assert.ok(
          a.every((value, at) => Math.abs(value - b[at]) <= 1e-9 * (1 + Math.abs(value))),
          `seed ${seed}, result ${i}`,
        );
      }
    }
  });
}
