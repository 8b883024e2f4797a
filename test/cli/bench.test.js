import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import { measure } from '../../dist/apps/bench/measure.js';

test('bench prints checked measurements as JSON', () => {
  const args = ['dist/cli/main.js', 'bench', 'eager-add', 'matmul-f32', '--json'];
  const { results, device } = JSON.parse(execFileSync(process.execPath, args, { stdio: 'pipe' }));
  assert.deepEqual(
    results.map(({ name }) => name),
    ['eager-add', 'matmul-f32'],
  );
  assert.equal(results[1].operations, device.kind === 'cpu' ? 33_554_432 : 137_438_953_472);
});

test('operation counts hold past 2³²', async () => {
  const device = { main: { finished: async () => {} } };
  const result = await measure(device, 'name', 'about', {
    count: 1,
    operations: 2 ** 37 + 1,
    step() {},
    async check() {},
  });
  assert.equal(result.operations, 137_438_953_473);
  assert.equal(result.teraflops, 137_438_953_473 / result.microseconds.median / 1e6);
});
