// A program that ends, or loses its device, while a thread is opening a GPU or compiling for it.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { device } from '../support/devices.js';
import { runProgram } from '../support/program.js';
import { compileGate } from './gate.js';

const needsCuda = { skip: (await device()).kind !== 'cuda' && 'there is no CUDA device' };
const needsLinux = { skip: process.platform !== 'linux' && 'a GPU needs Linux' };

const IMPORTS = `import { open as openFile } from 'node:fs/promises';
  import { setTimeout as sleep } from 'node:timers/promises';
  import { Worker } from 'node:worker_threads';
  import { open, rawKernel } from 'freshet';`;

/** The start of a program, which leaves a compile held until it calls `release`. */
function heldCompile(before = '') {
  const { entered, exit, source } = compileGate();
  const held = JSON.stringify(`${source}extern "C" __global__ void held() {}`);
  return `${IMPORTS}
    const pass = async (path) => (await openFile(path, 'w')).close();
    const release = () => pass(${JSON.stringify(exit)});
    const gpu = await open();
    ${before}
    const prepared = gpu.prepare(rawKernel({}, ${held}, { accesses: {} })).catch((error) => error.name);
    await pass(${JSON.stringify(entered)});`;
}

test('an exit lets a thread that is opening a GPU load its native code first', needsLinux, async () => {
  for (const [ending, expected] of [
    ['process.exit(7)', 7],
    ['throw new Error()', 1],
  ]) {
    const { status, stdout, stderr } = await runProgram(`${IMPORTS}
      import { readFileSync } from 'node:fs';
      const loaded = () => console.log(readFileSync('/proc/self/maps', 'utf8').includes('koffi'));
      loaded();
      open('cuda').catch(() => {});
      process.on('exit', loaded);
      ${ending};`);
    assert.deepEqual([stdout, status], ['false\ntrue', expected], stderr);
  }
});

const HASTY = `import('${new URL('../../dist/backend/exit.js', import.meta.url)}').then(({ exitWithoutWaiting }) => {
  process.on('exit', exitWithoutWaiting);
  setImmediate(() => process.exit('3'));
});`;

test('an exit that does not wait takes its status as text, and from a Worker ends only that', needsLinux, async () => {
  assert.deepEqual(await runProgram(HASTY), { status: 3, stdout: '', stderr: '' });
  const parent = `${IMPORTS} new Worker(${JSON.stringify(HASTY)}, { eval: true, execArgv: [] }).on('exit', console.log);`;
  assert.deepEqual(await runProgram(parent), { status: 0, stdout: '3', stderr: '' });
});

test('process.exit() does not wait for a compile that `prepare` began', needsCuda, async () => {
  const { status, stderr } = await runProgram(`${heldCompile()} process.exit(7);`);
  assert.equal(status, 7, stderr);
});

test('a device reports its loss only once its compiles have ended', needsCuda, async () => {
  const wild = `const text = 'extern "C" __global__ void wild(float* y) { y[1ll << 40] = 1; }';
    const wild = rawKernel({ y: 'f32[]' }, text, { accesses: { y: 'write' } });
    await gpu.prepare(wild);
    const y = gpu.main.zeros('f32', 1);
    await gpu.main.download(y);`;
  const { stdout, status, stderr } = await runProgram(`${heldCompile(wild)}
    gpu.main.launch(wild, { blocks: 1, block: 1 }, { y });
    const lost = gpu.main.finished().catch((error) => console.log(error.name));
    await Promise.race([lost, sleep(1500)]);
    console.log('released');
    await release();
    await lost;
    console.log(await prepared);
    await gpu.close();
    process.kill(process.pid, 'SIGTERM');
    await sleep(20_000);`);
  assert.deepEqual([stdout, status], ['released\nDeviceLost\nDeviceLost', 'SIGTERM'], stderr);
});
