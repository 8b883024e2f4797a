// The adapters in test/fixtures/adapters, and the losses that transformers with PEFT has for them.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../../io/scratch.js';
import { modelFolder } from '../models.js';

export const adapterFolder = (name) => fileURLToPath(new URL(`../../fixtures/adapters/${name}`, import.meta.url));
export const reference = JSON.parse(readFileSync(adapterFolder('reference.json'), 'utf8'));

/** The files of a copy that names its model by an absolute path, with these options changed. */
export function adapterFiles(name, options = {}) {
  const [config, weights] = ['adapter_config.json', 'adapter_model.safetensors'].map((file) =>
    readFileSync(join(adapterFolder(name), file)),
  );
  const changed = { ...JSON.parse(config), base_model_name_or_path: modelFolder(name), ...options };
  return { 'adapter_config.json': JSON.stringify(changed), 'adapter_model.safetensors': weights };
}

export const alteredAdapter = (name, options) => folderOf(adapterFiles(name, options));

/** The reference's documents, packed in its rows. */
export function packedRows(gpu) {
  const of = (each) =>
    gpu.tensor(
      reference.rows.map((row) => row.flatMap(each)),
      { dtype: 'i32' },
    );
  return { tokens: of((tokens) => tokens), positions: of((tokens) => [...tokens.keys()]) };
}

export function assertNear(found, expected, tolerance) {
  assert.equal(found.length, expected.length);
  const worst = Math.max(...Array.from(found, (value, i) => Math.abs(value - expected[i])));
  assert.ok(worst <= tolerance, `Off by ${worst}: [${found.slice(0, 24)}] against [${expected.slice(0, 24)}].`);
}
