// A program that ends, or loses its device, while a thread is opening a GPU or compiling for it.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { device } from '../support/devices.js';
import { runProgram } from '../support/program.js';
import { compileGate, pipe } from './gate.js';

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
    gpu.prepare(rawKernel({}, ${held}, { accesses: {} })).catch(() => {});
    await pass(${JSON.stringify(entered)});`;
}

test('process.exit() waits for no thread while a GPU may be opening', needsLinux, async () => {
  const path = JSON.stringify(pipe());
  const program = `${IMPORTS}
    new Worker('require("node:fs").readFileSync(${path})', { eval: true, execArgv: [] });
    globalThis.writer = await openFile(${path}, 'w');
    await sleep(50);
    open('cuda').catch(() => {});
    process.exit(7);`;
  const { status, stderr } = await runProgram(program);
  assert.equal(status, 7, stderr);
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
    await gpu.close();
    process.kill(process.pid, 'SIGTERM');
    await sleep(20_000);`);
  assert.deepEqual([stdout, status], ['released\nDeviceLost', 'SIGTERM'], stderr);
});
