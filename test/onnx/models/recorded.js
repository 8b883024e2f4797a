// Runs the models that test/fixtures/onnx/make.py has recorded, and compares their outputs with onnxruntime's.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { loadOnnx } from 'freshet/onnx';
import { settledBytes } from '../../support/devices.js';

const ARRAYS = { f32: Float32Array, i64: BigInt64Array, i32: Int32Array, bool: Uint8Array, u8: Uint8Array };

export const namesIn = (folder) => readdirSync(folder).flatMap((file) => /^(.*)\.json\.gz$/.exec(file)?.[1] ?? []);

function decoded(arrays) {
  const decode = ({ dtype, shape, bytes }) => ({
    dtype,
    shape,
    data: new ARRAYS[dtype](new Uint8Array(Buffer.from(bytes, 'base64')).buffer),
  });
  return Object.fromEntries(Object.entries(arrays).map(([name, array]) => [name, decode(array)]));
}

export function recorded(folder, name) {
  const { bytes, path, tolerance, runs } = JSON.parse(gunzipSync(readFileSync(join(folder, `${name}.json.gz`))));
  return {
    source: path ?? Buffer.from(bytes, 'base64'),
    tolerance,
    runs: runs.map(({ inputs, outputs }) => ({ inputs: decoded(inputs), outputs: decoded(outputs) })),
  };
}

/** Each output's error is measured against its largest element. It gives the worst, and frees the outputs. */
export async function compare(found, wanted, tolerance) {
  assert.deepEqual(Object.keys(found), Object.keys(wanted));
  let worst = 0;
  for (const [name, { dtype, shape, data }] of Object.entries(wanted)) {
    assert.deepEqual([name, found[name].dtype, found[name].shape], [name, dtype, shape]);
    const values = await found[name].read();
    found[name].free();
    let [error, largest] = [0, 1e-6];
    for (let i = 0; i < data.length; i++) {
      error = Math.max(error, Math.abs(Number(values[i]) - Number(data[i])));
      largest = Math.max(largest, Math.abs(Number(data[i])));
    }
    assert.ok(error <= tolerance * largest, `${name} is out by ${error}, where its largest element is ${largest}.`);
    worst = Math.max(worst, error / largest);
  }
  return worst;
}

/** Makes each recorded run, and checks that closing the model then frees everything. */
export async function checkRecorded(gpu, folder, name) {
  const { source, tolerance, runs } = recorded(folder, name);
  const before = await settledBytes(gpu);
  const model = await loadOnnx(gpu, source);
  for (const { inputs, outputs } of runs) await compare(await model.run(inputs), outputs, tolerance);
  await model.close();
  assert.equal((await gpu.memory()).liveBytes, before);
}
