import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { judge } from '../../bench/soak/flatness.js';
import { runProgram } from '../support/program.js';

async function soak(...args) {
  const { stdout } = await promisify(execFile)(process.execPath, ['soak.js', ...args], {
    cwd: new URL('../../bench', import.meta.url),
  });
  return JSON.parse(stdout);
}

test('a short soak gets right results, and the right error for each that it injects', async () => {
  const report = await soak('10000', '7');
  assert.deepEqual(report.failures, []);
  assert.ok(report.commands >= 10_000);
  for (const name of ['cancelledReads', 'faults', 'outOfMemory', 'callbacks', 'matmuls', 'streams'])
    assert.ok(report[name] > 0, name);
});

test('rounds of open and close get right results', async () => {
  assert.deepEqual((await soak('open', '1')).failures, []);
});

test('steady growth fails the soak, and neither a warm-up nor a spike does', () => {
  const failures = (size) =>
    judge(
      Array.from({ length: 40 }, (_, i) => ({ size: size(i) })),
      { size: 1 },
    ).failures.length;
  const series = [(i) => i / 10, (i) => Math.min(i, 9), (i) => (i === 38 ? 100 : 0)];
  assert.deepEqual(series.map(failures), [1, 0, 0]);
});

test('a hang fails the soak, even one that blocks the event loop', async () => {
  const { status, stdout } = await runProgram(
    `import { watchForHangs } from './bench/soak/watchdog.js';
    watchForHangs(10);
    await new Promise(setImmediate);
    for (;;);`,
  );
  assert.deepEqual([status, JSON.parse(stdout).passed], [1, false]);
});
