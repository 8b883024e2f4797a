// Reads the cases that scripts/onnx writes.

import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { gunzipSync } from 'node:zlib';
import { DTYPES } from '../../../dist/base/dtype.js';
import { dtypeOfCode, typeNameOf } from '../../../dist/onnx/values.js';
import { tunedDevices } from '../../support/devices.js';
import { check } from './compare.js';

const folder = process.env.FRESHET_ONNX_CASES ?? fileURLToPath(new URL('../../../.cache/onnx-cases', import.meta.url));
const [part, parts] = (process.env.FRESHET_ONNX_PART ?? '1/1').split('/').map(Number);

/** With none, the reason to skip, which CI may not. */
export function generatedCases(name) {
  const file = join(folder, `${name}.json.gz`);
  if (existsSync(file)) return { cases: JSON.parse(gunzipSync(readFileSync(file))) };
  if (process.env.CI) throw new Error(`There is no ${file}. scripts/onnx/${name}_cases.py writes it.`);
  return { cases: [], skip: `scripts/onnx/${name}_cases.py has not written the cases` };
}

/** FRESHET_ONNX_PART=2/8 gives this process the second eighth of the cases. Neighbours share kernels, so they go in runs. */
export const ownPart = (cases) => cases.filter((_, i) => Math.floor(i / 8) % parts === part - 1);

/**
 * A test for each group of cases. The CPU device is slow with a GPU's kernels or under the race check, so it then takes one
 * case of each operator, unless FRESHET_TEST_FULL is set.
 */
export async function testCases(cases, groupOf, verify = checkGenerated) {
  const seen = new Set();
  const sample = cases.filter(
    ({ operators: [first, ...more] }) => more.length === 0 && !seen.has(first) && seen.add(first),
  );
  const { FRESHET_CHECK, FRESHET_TEST_FULL } = process.env;
  for (const [deviceName, gpu] of await tunedDevices()) {
    const isSlow = gpu.kind === 'cpu' && (gpu.info.parallel || FRESHET_CHECK) && !FRESHET_TEST_FULL;
    const own = ownPart(isSlow ? sample : cases);
    for (const group of new Set(own.map(groupOf))) {
      const members = own.filter((one) => groupOf(one) === group);
      test(`${group}: ${members.length} on ${deviceName}`, async () => {
        const failures = [];
        for (const one of members)
          await verify(gpu, one).catch(({ message }) => failures.push(`${one.name} ${one.note ?? ''}: ${message}`));
        assert.deepEqual(failures, []);
      });
    }
  }
}

/** The names of the element types in a case that Freshet lacks. */
export function typesLacking({ runs: [{ inputs, outputs }] }) {
  const tensors = [...Object.values(inputs), ...Object.values(outputs)].flat().filter(Boolean);
  return tensors.map(({ type }) => typeNameOf(type)).filter((name) => !Object.hasOwn(DTYPES, name));
}

function decode(value) {
  if (value === null || Array.isArray(value)) return value?.map(decode) ?? null;
  const dtype = dtypeOfCode(value.type);
  const { storage, codec } = DTYPES[dtype];
  const stored = new storage(new Uint8Array(Buffer.from(value.bytes, 'base64')).buffer);
  return { dtype, shape: value.shape, data: codec ? Float32Array.from(stored, (bits) => codec.decode(bits)) : stored };
}

const decodeAll = (values) => Object.fromEntries(Object.entries(values).map(([name, value]) => [name, decode(value)]));

export function checkGenerated(gpu, { model, runs, tolerance }) {
  const decoded = runs.map(({ inputs, outputs }) => ({ inputs: decodeAll(inputs), outputs: decodeAll(outputs) }));
  return check(gpu, Buffer.from(model, 'base64'), decoded, tolerance);
}
