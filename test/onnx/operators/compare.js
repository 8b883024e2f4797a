// Runs a case's model, and compares its outputs with the expected ones.

import assert from 'node:assert/strict';
import { tensorsOf } from 'freshet';
import { loadOnnx } from 'freshet/onnx';

/** ONNX's tolerance is finer than a step of the narrow floats, whose reference rounds after every operation. */
const STEPS = { f16: 2 ** -9, bf16: 2 ** -6 };

async function compare(found, expected, tolerance, name) {
  if (expected === null) return assert.equal(found, null, name);
  if (Array.isArray(expected)) {
    assert.equal(found.length, expected.length, name);
    return Promise.all(expected.map((item, i) => compare(found[i], item, tolerance, `${name}[${i}]`)));
  }
  const { dtype, shape, data } = expected;
  const values = await found.read();
  assert.deepEqual(
    [found.dtype, found.shape],
    [dtype, shape],
    `${name} is ${found.dtype}[${found.shape}], not ${dtype}[${shape}].`,
  );
  const isFloat = /^b?f/.test(dtype);
  const largest = isFloat ? data.reduce((most, x) => (Number.isFinite(x) ? Math.max(most, Math.abs(x)) : most), 0) : 0;
  // A sum whose terms cancel is only as exact as the largest of them.
  const floor = isFloat ? tolerance.atol + Math.min(largest, 100) * (STEPS[dtype] / 4 || 1e-6) : (tolerance.steps ?? 0);
  const relative = isFloat ? Math.max(tolerance.rtol, STEPS[dtype] ?? 0) : 0;
  for (const [i, wanted] of data.entries()) {
    if (Object.is(values[i], wanted)) continue;
    const error = Math.abs(Number(values[i] - wanted));
    if (Number.isFinite(error) && error <= floor + relative * Math.abs(Number(wanted))) continue;
    assert.fail(`${name}[${i}] is ${values[i]}, not ${wanted}.`);
  }
}

function inputOf(gpu, value) {
  if (value === null || Array.isArray(value)) return value?.map((item) => inputOf(gpu, item)) ?? null;
  return gpu.tensor(value.data, { dtype: value.dtype, shape: value.shape });
}

/** Each run has inputs and outputs by name. A tensor is its dtype, its shape, and its data as a read gives it. */
export async function check(gpu, bytes, runs, tolerance) {
  const model = await loadOnnx(gpu, bytes);
  try {
    for (const [i, run] of runs.entries()) {
      const inputs = Object.fromEntries(Object.entries(run.inputs).map(([name, value]) => [name, inputOf(gpu, value)]));
      const outputs = await model.run(inputs);
      const results = await Promise.allSettled(
        Object.entries(run.outputs).map(([name, value]) =>
          compare(outputs[name], value, tolerance, `In run ${i}, ${name}`),
        ),
      );
      for (const tensor of tensorsOf([inputs, outputs])) tensor.free();
      const failure = results.find(({ status }) => status === 'rejected');
      if (failure) throw failure.reason;
    }
  } finally {
    await model.close();
  }
}
