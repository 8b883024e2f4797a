// Collectives between real processes. The cases are in collectives-rank.js.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { needsMpi, runRanks } from './mpirun.js';

const CASES = 13;

async function passes(ranks, env) {
  const { status, stdout, stderr } = await runRanks(ranks, 'collectives-rank.js', [], { env });
  assert.equal(status, 0, stdout + stderr);
  assert.equal(new Set(stdout.match(/^\w+ \d(?=\r?$)/gm)).size, CASES * ranks, stdout);
}

test('a rank that is alone needs no mpirun', () => passes(1));

test('two ranks', needsMpi, () => passes(2));

test('three ranks, under the adversarial schedule and the checker', needsMpi, () =>
  passes(3, { FRESHET_DEVICE: 'cpu', FRESHET_SCHEDULE: 'adversarial:3', FRESHET_CHECK: '1' }),
);
