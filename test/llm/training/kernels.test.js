// The kernels that training has of its own, against the same work in plain ops.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, valueAndGrad } from 'freshet';
import { gate, linear } from '../../../dist/llm/models/architecture.js';
import { recomputed } from '../../../dist/llm/models/recompute.js';
import { device, tunedDevices } from '../../support/devices.js';
import { assertNear } from './adapters.js';

const [plain, [name, gpu]] = [await device(), (await tunedDevices()).at(-1)];

/** `fn`'s result, and its gradients under a seeded weighting, compiled. The operands are small whole multiples of 1/8. */
async function resultsOf(on, dtype, shapes, fn) {
  const random = on.random(1);
  const draw = (shape) => random.integers(shape, 17).cast('f32').sub(8).div(8);
  const both = compile((operands) => {
    const [[, result], gradients] = valueAndGrad((operands) => {
      const result = fn(...operands);
      return [result.mul(draw(result.shape)).sum(), result];
    })(operands);
    return [result, ...gradients];
  });
  const operands = shapes.map((shape) => draw(shape).cast(dtype));
  return { dot: both.toDot(operands), values: await Promise.all(both(operands).map((one) => one.read())) };
}

function assertAllNear({ values }, expected, share) {
  for (const [i, want] of expected.values.entries())
    assertNear(values[i], want, share * want.reduce((most, value) => Math.max(most, Math.abs(value)), 0));
}

// The first joins the matmuls of the forward pass, and the second adds its adapter to the weight for the gradient.
for (const [inputs, outputs, joins] of [
  [8, 40, 2],
  [40, 8, 0],
]) {
  test(`an adapter from ${inputs} to ${outputs} has the value and gradients of its merged weight, on ${name}`, async () => {
    const shapes = [[24, inputs], [outputs, inputs], [outputs], [8, inputs], [outputs, 8]];
    const found = await resultsOf(gpu, 'bf16', shapes, (x, weight, bias, a, b) =>
      linear(x, { weight, bias, outputs, adapter: { a, b, scales: gpu.full([outputs, 1], 0.5) } }),
    );
    assert.equal(found.dot.split('joinColumns').length - 1, joins);
    const merged = (x, weight, bias, a, b) => x.matmul(weight.add(b.matmul(a).mul(0.5)).transpose()).add(bias);
    assertAllNear(found, await resultsOf(plain, 'f32', shapes, merged), 0.02);
  });
}

for (const [activation, activate] of [
  ['silu', (x) => x.silu()],
  ['geluTanh', (x) => x.gelu({ approximate: 'tanh' })],
]) {
  test(`a recomputed gate of ${activation} on ${name}`, async () => {
    const wide = (x) => x.mul(x.abs()).mul(12);
    const found = await resultsOf(gpu, 'f32', [[6, 20]], (x) =>
      recomputed([x], ([x]) => gate(wide(x), { activation })),
    );
    assert.match(found.dot, /fence.*gateGradient/s);
    const byOps = (x) => activate(wide(x).slice(1, 0, 20, 2)).mul(wide(x).slice(1, 1, 20, 2));
    assertAllNear(found, await resultsOf(plain, 'f32', [[6, 20]], byOps), 1e-5);
  });
}
