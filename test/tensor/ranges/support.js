// Compares a compiled function with eager code, and counts its traces.

import assert from 'node:assert/strict';
import { compile, scope, tensorsOf } from 'freshet';

export function counted(fn) {
  const compiled = compile((...args) => {
    compiled.traces++;
    return fn(...args);
  });
  compiled.traces = 0;
  return compiled;
}

/** What a call gives: its tensors' types, shapes and elements, or the message of its error or fault. */
async function outcomeOf(fn, args) {
  let tensors = [];
  try {
    tensors = tensorsOf(scope(() => fn(...args)));
    const reads = await Promise.allSettled(tensors.map((x) => x.read()));
    const fault = reads.find(({ status }) => status === 'rejected')?.reason;
    if (fault) return { error: `${fault.name}: index ${fault.index}, bound ${fault.bound}, row ${fault.row}` };
    return { kinds: tensors.map(({ dtype, shape }) => `${dtype} [${shape}]`), values: reads.map(({ value }) => value) };
  } catch (error) {
    return { error: error.message };
  } finally {
    for (const x of tensors) x.free();
  }
}

/** Gives the error that both had, if any. */
export async function assertAsEager(compiled, fn, args, what, tolerance = 1e-9) {
  const [expected, actual] = [await outcomeOf(fn, args), await outcomeOf(compiled, args)];
  assert.deepEqual([actual.error, actual.kinds], [expected.error, expected.kinds], what);
  for (const [index, values] of expected.values?.entries() ?? []) {
    const scale = values.reduce((most, one) => (Number.isFinite(one) ? Math.max(most, Math.abs(one)) : most), 1);
    for (const [at, value] of values.entries()) {
      const got = actual.values[index][at];
      if (Object.is(got, value) || Math.abs(Number(got) - Number(value)) <= tolerance * scale) continue;
      assert.fail(`${what}: element ${at} of result ${index} is ${got}, and eager code gives ${value}`);
    }
  }
  return expected.error;
}

export function noise(gpu, random, shape, dtype = 'f64') {
  const data = Array.from({ length: shape.reduce((a, b) => a * b, 1) }, () => random.next() * 4 - 2);
  return gpu.tensor(data, { shape, dtype });
}
