// ONNX's own operator cases, eagerly and compiled.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { compile, scope } from 'freshet';
import { dataFolder } from '../support/data.js';
import { tunedDevices } from '../support/devices.js';
import { OPERATORS } from './operators.js';

const folder = dataFolder('onnx');
const cases = (folder ? readdirSync(folder) : []).map((file) => ({
  file,
  ...JSON.parse(readFileSync(join(folder, file), 'utf8')),
}));

function tensorOf(gpu, { dtype, shape, data }) {
  return gpu.tensor(data.map(dtype === 'i64' ? BigInt : Number), { dtype, shape });
}

/** ONNX's relative tolerance, or two of bf16's steps. Its absolute one is below the rounding of sums whose terms cancel. */
async function compare(found, { name, dtype, shape, data }) {
  // Positions are i32 here, and i64 in ONNX.
  assert.deepEqual([found.dtype === 'i32' && dtype === 'i64' ? dtype : found.dtype, found.shape], [dtype, shape], name);
  const values = Array.from(await found.read(), Number);
  for (const [i, expected] of data.map(Number).entries()) {
    const allowed = dtype[0] === 'f' ? (dtype === 'bf16' ? 2 ** -6 : 1e-3) * Math.abs(expected) + 1e-6 : 0;
    if (Object.is(values[i], expected) || Math.abs(values[i] - expected) <= allowed) continue;
    assert.fail(`${name}[${i}] is ${values[i]}, not ${expected}.`);
  }
}

for (const [deviceName, gpu] of await tunedDevices()) {
  for (const op of new Set([...Object.keys(OPERATORS), ...cases.map((one) => one.op)])) {
    test(`${op} on ${deviceName}`, { skip: !folder && 'the cases are absent' }, async () => {
      const own = cases.filter((one) => one.op === op);
      for (const { file, attributes, inputs, outputs } of own) {
        const data = inputs.map((input) => input?.data.map(Number));
        const run = (tensors) => [OPERATORS[op](tensors, attributes, data)].flat();
        const compiled = compile(run);
        for (const how of [run, compiled]) {
          const results = scope(() => how(inputs.map((input) => (input ? tensorOf(gpu, input) : undefined))));
          await Promise.all(
            outputs.map((output, i) => compare(results[i], { ...output, name: `${file}: ${output.name}` })),
          );
        }
        compiled.free();
      }
      assert.ok(own.length > 0, `There is no case of ${op}.`);
    });
  }
}
