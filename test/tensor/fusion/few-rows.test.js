// Matmuls of a few rows by a matrix of weights, which take in the work around them.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, valueAndGrad } from 'freshet';
import { seeded, sweep } from '../../support/random.js';
import { Reference } from '../../support/reference.js';
import { assertClose, gpu, stepsOf } from './small-gpu.js';

const TOLERANCES = { f32: 2e-5, f16: 1e-2, bf16: 6e-2 };
const times = (x, weight, options) => x.matmul(weight.transpose(), options);
const gated = (x) =>
  x
    .slice(-1, 0, undefined, 2)
    .silu()
    .mul(x.slice(-1, 1, undefined, 2));

function randomInputs(shapes, { next }) {
  return shapes.map((shape) => {
    const size = shape.reduce((a, b) => a * b);
    return new Reference(
      shape,
      Array.from({ length: size }, () => (next() - 0.5) * (shape[0] > 16 ? 0.5 : 2)),
    );
  });
}

function blocks(x, up, down, scale) {
  let residual = x;
  for (let i = 0; i < 4; i++) residual = residual.add(times(gated(times(residual.rmsNorm({ scale }), up)), down));
  return [times(residual.rmsNorm({ scale }), up)];
}

for (const [rows, dtype] of [
  [1, 'bf16'],
  [5, 'f32'],
  [8, 'bf16'],
]) {
  test(`norms, gates and residuals need no kernel of their own, for ${rows} rows of ${dtype}`, async () => {
    const inputs = randomInputs([[rows, 64], [96, 64], [64, 48], [64]], seeded(rows));
    const steps = stepsOf(blocks, ...inputs.map((input) => input.to(gpu, dtype)));
    // The first norm has no matmul before it.
    assert.deepEqual(
      steps.map((name) => name.startsWith('matmul')),
      [false, ...Array(9).fill(true)],
      steps.join('\n'),
    );
    await assertClose(blocks, inputs, dtype, TOLERANCES[dtype], 'blocks');
  });
}

/** Each takes values of [rows, 32] and gives another. */
const STEPS = [
  (x, _, w) => times(x, w.square),
  (x, _, w) => times(x, w.square, { bias: w.scale, activation: 'geluTanh' }),
  (x, y, w) => times(x, w.square).mul(times(y, w.other).tanh()),
  (x, y, w) => times(x.rmsNorm({ scale: w.scale }), w.other).add(y),
  (x, _, w) => gated(times(x.rmsNorm(), w.wide)),
  (x, _, w) => times(x, w.wide.slice(0, 16, 48)),
  (x, _, w) => times(x, w.wide).slice(-1, 3, 35),
  (x, _, w) => times(x, w.wide).slice(-1, 1, undefined, 2),
  (x, _, w) => times(x.reshape([1, -1, 32]).rmsNorm(), w.square).reshape([-1, 32]),
  (x, _, w) => times(x.rmsNorm().mul(w.scale).slice(-1, 8), w.square.slice(1, 8)),
  (x, y) => x.add(y),
  (x, y) => x.mul(y.square().mean(-1, { keepDims: true }).add(1).rsqrt()),
  (x, y) => x.sub(y.mean(0, { keepDims: true })),
  (x, y) => x.mul(y.select(-1, 3).unsqueeze(-1).tanh()),
  (x) => x.layerNorm(),
  (x) => x.softmax(),
  (x) => x.reshape([-1, 4, 8]).rmsNorm().reshape([-1, 32]),
];

test('random programs, and their gradients, match the reference', async () => {
  for (let seed = 0; seed < sweep(90); seed++) {
    const random = seeded(seed);
    const { below } = random;
    const rows = [1, 2, 3, 8][below(4)];
    const dtype = ['f32', 'f32', 'bf16', 'f16'][below(4)];
    const choices = Array.from({ length: 6 }, (_, i) => [below(STEPS.length), Math.max(0, i - below(2)), below(i + 1)]);
    const kept = below(7);
    const run = (x, square, other, wide, scale) => {
      const values = [x];
      for (const [step, a, b] of choices)
        values.push(STEPS[step](values[a], values[b], { square, other, wide, scale }));
      return [values.at(-1), values[kept].square().sum(-1)];
    };
    const gradients = (...inputs) =>
      valueAndGrad((all) =>
        run(...all)[0]
          .sin()
          .sum(),
      )(inputs).flat();
    const inputs = randomInputs([[rows, 32], [32, 32], [32, 32], [64, 32], [32]], random);
    const hasGradient = dtype === 'f32' && seed % 3 === 0;
    await assertClose(hasGradient ? gradients : run, inputs, dtype, 5 * TOLERANCES[dtype], `seed ${seed}`);
  }
});

test('a bad index in an epilogue is a fault', async () => {
  const lookUp = compile((x, weight, ids) => times(x, weight).add(weight.gather(ids)));
  const [x, weight] = [gpu.ones([2, 32]), gpu.ones([32, 32])];
  assert.deepEqual([...(await lookUp(x, weight, gpu.tensor([0, 31], { dtype: 'i32' })).read())], Array(64).fill(33));
  await assert.rejects(lookUp(x, weight, gpu.tensor([0, 32], { dtype: 'i32' })).read(), {
    name: 'DeviceFault',
    index: 32,
  });
});
