// The common operators, on a selection of ONNX's own cases that needs no Python.

import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { dataFolder } from '../../support/data.js';
import { tunedDevices } from '../../support/devices.js';
import { check } from './compare.js';
import { modelOf } from './encode.js';

const folder = dataFolder('onnx');
const cases = (folder ? readdirSync(folder) : []).map((file) => ({
  file,
  ...JSON.parse(readFileSync(join(folder, file), 'utf8')),
}));

const namesOf = (tensors) => tensors.map((tensor) => tensor?.name ?? '');
const byName = (tensors) =>
  Object.fromEntries(
    tensors
      .filter(Boolean)
      .map(({ name, dtype, shape, data }) => [
        name,
        { dtype, shape, data: data.map(/^[iu]64/.test(dtype) ? BigInt : Number) },
      ]),
  );

if (!folder) test("ONNX's cases", { skip: 'the cases are absent' }, () => {});

for (const [deviceName, gpu] of await tunedDevices()) {
  for (const op of new Set(cases.map((one) => one.op))) {
    test(`${op} on ${deviceName}`, async () => {
      for (const { file, opset, attributes, inputs, outputs } of cases.filter((one) => one.op === op)) {
        const model = modelOf([{ op, attributes, inputs: namesOf(inputs), outputs: namesOf(outputs) }], opset);
        const run = { inputs: byName(inputs), outputs: byName(outputs) };
        await check(gpu, model, [run], { rtol: 1e-3, atol: 1e-7 }).catch((cause) => {
          throw new Error(`${file}: ${cause.message}`, { cause });
        });
      }
    });
  }
}
