// A program that ends, or loses its device, while a thread is opening a GPU or compiling for it.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fileOf } from '../io/scratch.js';
import { device } from '../support/devices.js';
import { runProgram } from '../support/program.js';
import { compileGate } from './gpu/gate.js';

const needsCuda = { skip: (await device()).kind !== 'cuda' && 'there is no CUDA device' };
const needsLinux = { skip: process.platform !== 'linux' && 'a GPU needs Linux' };

const IMPORTS = `import { open as openFile } from 'node:fs/promises';
  import { setTimeout as sleep } from 'node:timers/promises';
  import { Worker } from 'node:worker_threads';
  import { open, rawKernel } from 'freshet';`;

/** An expression that begins a compile. `enter` waits for it to be held, and `prepared` gives the name of its error. */
function heldCompile() {
  const { entered, source } = compileGate();
  const held = JSON.stringify(`${source}extern "C" __global__ void held() {}`);
  return `(() => {
    const pass = async (path) => (await openFile(path, 'w')).close();
    const prepared = gpu.prepare(rawKernel({}, ${held}, { accesses: {} })).catch((error) => error.name);
    return { prepared, enter: () => pass(${JSON.stringify(entered)}) };
  })()`;
}

test('an exit lets a thread that is opening a GPU load its native code first', needsLinux, async () => {
  for (const [ending, expected] of [
    ['process.exit(7)', 7],
    ['throw new Error()', 1],
  ]) {
    const program = `${IMPORTS}
      import { writeSync } from 'node:fs';
      writeSync(2, 'OPENING\\n');
      open('cuda').catch(() => {});
      process.on('exit', () => writeSync(2, 'EXITING\\n'));
      ${ending};`;
    // The loader's log shows the order. A list of mappings would not, since a thread that fails unloads its addons.
    const { status, stderr } = await runProgram(program, { LD_DEBUG: 'files' });
    const events = stderr.match(/^OPENING$|koffi(?=\.node\b.*dynamically loaded)|^EXITING$/gm);
    assert.deepEqual([events, status], [['OPENING', 'koffi', 'EXITING'], expected]);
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

test('an exit gives up on a thread that is stuck while it starts', needsLinux, async () => {
  const { entered, exit } = compileGate();
  const stuck = `if (!require('node:worker_threads').isMainThread)
    for (const path of ${JSON.stringify([entered, exit])}) require('node:fs').openSync(path);`;
  const program = `${IMPORTS}
    open('cuda');
    await openFile(${JSON.stringify(entered)}, 'w');
    process.exit(7);`;
  const { status, stderr } = await runProgram(program, { NODE_OPTIONS: `--require=${fileOf(stuck, 'stuck.cjs')}` });
  assert.equal(status, 7, stderr);
});

test('neither an exit nor an exception waits for a compile that `prepare` began', needsCuda, async () => {
  for (const [ending, expected] of [
    ['process.exit(7)', 7],
    ['throw new Error()', 1],
  ]) {
    const { status, stderr } = await runProgram(
      `${IMPORTS} const gpu = await open(); await ${heldCompile()}.enter(); ${ending};`,
    );
    assert.equal(status, expected, stderr);
  }
});

test('a loss is reported while a compile is stuck, to `prepare` and `onFault` too', needsCuda, async () => {
  const { stdout, status, stderr } = await runProgram(`${IMPORTS}
    const gpu = await open();
    const heard = new Promise((resolve) => gpu.onFault(resolve));
    const text = 'extern "C" __global__ void wild(float* y) { y[1ll << 40] = 1; }';
    const wild = rawKernel({ y: 'f32[]' }, text, { accesses: { y: 'write' } });
    await gpu.prepare(wild);
    const y = gpu.main.zeros('f32', 1);
    await gpu.main.download(y);
    const held = ${heldCompile()};
    await held.enter();
    gpu.main.launch(wild, { blocks: 1, block: 1 }, { y });
    console.log(await gpu.main.finished().catch((error) => error.name), await held.prepared, (await heard).name);
    await gpu.close();
    process.kill(process.pid, 'SIGTERM');
    await sleep(20_000);`);
  assert.deepEqual([stdout, status], ['DeviceLost DeviceLost DeviceLost', 'SIGTERM'], stderr);
});
