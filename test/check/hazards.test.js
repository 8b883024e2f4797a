// The catalogue of known ordering bugs: each gives exactly what it expects, and its fixed twin nothing.

import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { oracle } from './oracle.js';
import { findingsOf, keysOf } from './traces.js';

const folder = fileURLToPath(new URL('../../../shared/hazards', import.meta.url));
const names = existsSync(folder) ? readdirSync(folder).filter((name) => name.endsWith('.json')) : [];
const absent = `there are no traces in ${folder}`;

test('the catalogue is present', { skip: names.length === 0 && !process.env.CI && absent }, () => {
  assert.ok(names.length > 0, absent);
});

for (const name of names) {
  test(name, () => {
    const bytes = readFileSync(join(folder, name));
    const trace = JSON.parse(bytes);
    const expected = keysOf(trace.expect ?? []);
    assert.deepEqual(keysOf(findingsOf(bytes)), expected);
    assert.deepEqual(keysOf(oracle(trace)), expected);
  });
}
