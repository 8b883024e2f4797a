// A program that ends, or loses its device, while a thread is opening a GPU or compiling for it.

import assert from 'node:assert/strict';
import { EventEmitter } from 'node:events';
import { availableParallelism } from 'node:os';
import { test } from 'node:test';
import { endStartup, Startups } from '../../dist/base/startups.js';
import { device } from '../support/devices.js';
import { runProgram } from '../support/program.js';
import { compileGate } from './gate.js';

const needsCuda = { skip: (await device()).kind !== 'cuda' && 'there is no CUDA device' };
const needsLinux = { skip: process.platform !== 'linux' && 'a GPU needs Linux' };

const IMPORTS = `import { open as openFile } from 'node:fs/promises';
  import { setTimeout as sleep } from 'node:timers/promises';
  import { Worker } from 'node:worker_threads';
  import { open, rawKernel } from 'freshet';`;

/** An expression that begins a compile. `enter` waits for it to be held, and `prepared` gives the name of its error. */
function heldCompile() {
  const { entered, exit, source } = compileGate();
  const held = JSON.stringify(`${source}extern "C" __global__ void held() {}`);
  return `(() => {
    const pass = async (path) => (await openFile(path, 'w')).close();
    const prepared = gpu.prepare(rawKernel({}, ${held}, { accesses: {} })).catch((error) => error.name);
    return { prepared, enter: () => pass(${JSON.stringify(entered)}), release: () => pass(${JSON.stringify(exit)}) };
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

test('a startup ends once, whether its thread gets going, dies, or cannot be made', async () => {
  const startups = new Startups();
  const begun = [];
  const start = () => startups.start((startup) => begun.push(startup) && new EventEmitter());
  const [sound, dying] = [start(), start()];
  assert.throws(() => startups.start(() => assert.fail('no thread')), /no thread/);
  endStartup(begun[0]);
  sound.emit('exit');
  assert.equal(startups.wait(0), false);
  dying.emit('exit');
  assert.equal(startups.wait(0), true);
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
  const stuck = `const { openSync } = require('node:fs'); for (const path of ${JSON.stringify([entered, exit])}) openSync(path);`;
  const { status, stderr } = await runProgram(`${IMPORTS}
    const gpu = await open('cpu');
    gpu.context.link.startups.start(() => new Worker(${JSON.stringify(stuck)}, { eval: true, execArgv: [] }));
    await openFile(${JSON.stringify(entered)}, 'w');
    process.exit(7);`);
  assert.equal(status, 7, stderr);
});

test("a Worker's exit lets a compile thread load its native code first", needsCuda, async () => {
  const body = `import { writeSync } from 'node:fs';
    import { open, rawKernel } from '${new URL('../../dist/index.js', import.meta.url)}';
    const gpu = await open();
    const { startups } = gpu.context.link;
    gpu.prepare(rawKernel({}, 'extern "C" __global__ void wrong() { not C }', { accesses: {} })).catch(() => {});
    for (const end = Date.now() + 10_000; startups.wait(0) && Date.now() < end; );
    process.on('exit', () => writeSync(1, 'started: ' + startups.wait(0) + '\\n'));
    process.exit(7);`;
  const entry = JSON.stringify(`data:text/javascript,${encodeURIComponent(body)}`);
  const parent = `${IMPORTS} new Worker(new URL(${entry}), { execArgv: [] }).on('exit', console.log);`;
  assert.deepEqual(await runProgram(parent), { status: 0, stdout: 'started: true\n7', stderr: '' });
});

test('process.exit() does not wait for a compile that `prepare` began', needsCuda, async () => {
  const { status, stderr } = await runProgram(
    `${IMPORTS} const gpu = await open(); await ${heldCompile()}.enter(); process.exit(7);`,
  );
  assert.equal(status, 7, stderr);
});

const needsTwoCompilers = {
  skip: needsCuda.skip || (availableParallelism() < 4 && 'two compile threads need four cores'),
};

test('a loss is reported once compiles have ended, and to `prepare` too', needsTwoCompilers, async () => {
  const { stdout, status, stderr } = await runProgram(`${IMPORTS}
    const gpu = await open();
    const text = 'extern "C" __global__ void wild(float* y) { y[1ll << 40] = 1; }';
    const wild = rawKernel({ y: 'f32[]' }, text, { accesses: { y: 'write' } });
    await gpu.prepare(wild);
    const y = gpu.main.zeros('f32', 1);
    await gpu.main.download(y);
    const first = ${heldCompile()};
    await first.enter();
    // NVRTC parses one source at a time, so this one waits in its thread until the first is released.
    const second = ${heldCompile()};
    gpu.main.launch(wild, { blocks: 1, block: 1 }, { y });
    const lost = gpu.main.finished().catch((error) => console.log(error.name));
    for (const held of [first, second]) {
      if (held === second) await held.enter();
      await Promise.race([lost, sleep(1500)]);
      console.log('released');
      await held.release();
    }
    await lost;
    for (const { prepared } of [first, second]) console.log(await prepared);
    await gpu.close();
    process.kill(process.pid, 'SIGTERM');
    await sleep(20_000);`);
  const expected = ['released', 'released', 'DeviceLost', 'DeviceLost', 'DeviceLost'];
  assert.deepEqual([stdout.split('\n'), status], [expected, 'SIGTERM'], stderr);
});
