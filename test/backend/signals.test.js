// A process that has compiled for a GPU still answers to signals.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CUDA, cudaTarget } from '../../dist/backend/cuda/vendor.js';
import { Compiler } from '../../dist/backend/gpu/compiler.js';
import { Rtc } from '../../dist/backend/gpu/rtc.js';
import { Startups } from '../../dist/base/startups.js';
import { folderOf } from '../io/scratch.js';
import { device } from '../support/devices.js';
import { runProgram } from '../support/program.js';
import { compileGate } from './gate.js';

function hasNvrtc() {
  try {
    return Boolean(Rtc.find(CUDA.rtc));
  } catch (error) {
    if (process.env.CI) throw error;
    return false;
  }
}

const needsNvrtc = { skip: !hasNvrtc() && 'there is no NVRTC' };
const needsGpu = { skip: (await device()).kind === 'cpu' && 'there is no GPU' };
const dist = (path) => new URL(`../../dist/backend/${path}.js`, import.meta.url);
const COMPILE = `import { CUDA, cudaTarget } from '${dist('cuda/vendor')}';
  import { Rtc } from '${dist('gpu/rtc')}';
  const compile = (source) => Rtc.find(CUDA.rtc).api.compile(source, cudaTarget(90).options({}));`;
const send = (signal) => `process.kill(process.pid, '${signal}'); setTimeout(() => {}, 20_000);`;

for (const signal of ['SIGINT', 'SIGTERM']) {
  test(`${signal} ends a process after a compile, whether or not that failed`, needsNvrtc, async () => {
    for (const body of [`compile('__global__ void nothing() {}');`, `try { compile('not C'); } catch {}`])
      assert.equal((await runProgram(COMPILE + body + send(signal))).status, signal);
  });

  test(`${signal} ends a process in the middle of its first compile`, needsNvrtc, async () => {
    const { entered, source } = compileGate();
    const sender = ['-c', `exec 3>"$0"; kill -${signal.slice(3)} $PPID`, entered];
    const body = `import { spawn } from 'node:child_process';
      spawn('sh', ${JSON.stringify(sender)});
      compile(${JSON.stringify(source)});`;
    assert.equal((await runProgram(COMPILE + body)).status, signal);
  });
}

test('a compile thread counts as starting until it has loaded the compiler', needsNvrtc, async () => {
  const startups = new Startups();
  const compiler = new Compiler({ vendor: CUDA, version: Infinity }, cudaTarget(90), startups);
  const failed = assert.rejects(compiler.binary('not C', {}), /could not compile/);
  assert.equal(startups.wait(0), false);
  assert.equal(startups.wait(60_000), true);
  await failed;
});

test('a compiler stops only when the compile that it began has ended, and begins no more', needsNvrtc, async () => {
  const compiler = new Compiler({ vendor: CUDA, version: Infinity }, cudaTarget(90), new Startups());
  const events = [];
  const failed = compiler.binary('not C', {}).catch(() => events.push('compiled'));
  await compiler.stop();
  await new Promise(setImmediate);
  events.push('stopped');
  await failed;
  assert.deepEqual(events, ['compiled', 'stopped']);
  await assert.rejects(compiler.binary('not C', {}), /stopped compiling/);
});

test('a listener is kept, from before a compile or from during one', needsNvrtc, async () => {
  const listen = `process.on('SIGTERM', () => process.exit(7));`;
  const compile = `compile('__global__ void nothing() {}');`;
  const during = `import { keepingSignals } from '${dist('signals')}'; keepingSignals(() => { ${compile} ${listen} });`;
  for (const body of [listen + compile, during])
    assert.equal((await runProgram(COMPILE + body + send('SIGTERM'))).status, 7);
});

test("SIGTERM ends a GPU's program, also when only its libraries had anything to compile", needsGpu, async () => {
  const program = `import { open } from 'freshet';
    const gpu = await open();
    for (const dtype of ['f32', 'bf16']) {
      const ones = (...shape) => gpu.full(shape, 1, dtype);
      await ones(8, 16, 16, 32).conv2d(ones(32, 32, 3, 3), { channelsLast: true }).read();
      await ones(256, 256).matmul(ones(256, 256)).relu().read();
    }
    console.log((await gpu.counts()).compiles > 0);
    ${send('SIGTERM')}`;
  const variables = { FRESHET_CACHE: folderOf() };
  const [cold, warm] = [await runProgram(program, variables), await runProgram(program, variables)];
  assert.deepEqual([cold.status, cold.stdout, warm.status], ['SIGTERM', 'true', 'SIGTERM'], cold.stderr + warm.stderr);
});
