// Compiler processes: they leave the program's signals alone, fail one compile at most, and end with the program.

import assert from 'node:assert/strict';
import { fork, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Worker } from 'node:worker_threads';
import { cudaCard } from '../../../dist/backend/cuda/card.js';
import { CUDA } from '../../../dist/backend/cuda/vendor.js';
import { Compiler } from '../../../dist/backend/gpu/kernels/compiler.js';
import { Rtc } from '../../../dist/backend/gpu/kernels/rtc.js';
import { fileOf, folderOf } from '../../io/scratch.js';
import { device } from '../../support/devices.js';
import { runProgram } from '../../support/program.js';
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
const sourceOf = (name) => `extern "C" __global__ void ${name}() {}`;
const pass = async (path) => (await open(path, 'w')).close();
const isCubin = (binary) => Buffer.from(binary).toString('latin1', 0, 4) === '\x7fELF';

/** Empty for a process that has ended. */
function about(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}

const isCompiler = (pid) => about(pid, 'cmdline').includes('compile-main');
const parentOf = (pid) => Number(/^PPid:\s*(\d+)/m.exec(about(pid, 'status'))?.[1]);
/** Their parent is the launcher. */
const compilersOf = (program) =>
  readdirSync('/proc')
    .map(Number)
    .filter((pid) => isCompiler(pid) && parentOf(parentOf(pid)) === program);
const launchersOf = (program) =>
  readdirSync('/proc').filter((pid) => about(pid, 'cmdline').includes('launcher-main') && parentOf(pid) === program);
/** On a GPU, this file's own device may have one. */
const others = needsNvrtc.skip ? [] : compilersOf(process.pid);
const ownCompilers = () => compilersOf(process.pid).filter((pid) => !others.includes(pid));

async function gone(pid) {
  for (let tries = 0; tries < 6000 && isCompiler(pid); tries++) await sleep(10);
  return !isCompiler(pid);
}

function compilerFor(t, cache = folderOf()) {
  process.env.FRESHET_CACHE = cache;
  const compiler = new Compiler({ vendor: CUDA, version: Infinity }, cudaCard(90));
  t.after(() => compiler.stop());
  return compiler;
}

const dist = (path) => new URL(`../../../dist/backend/${path}.js`, import.meta.url);
const COMPILER = `import { CUDA } from '${dist('cuda/vendor')}';
  import { cudaCard } from '${dist('cuda/card')}';
  import { Compiler } from '${dist('gpu/kernels/compiler')}';
  const compiler = new Compiler({ vendor: CUDA, version: Infinity }, cudaCard(90));`;

/** A program in a process group of its own, as a shell would start it, whose one compile is held at a gate. */
async function heldProgram(body, variables = {}) {
  const gate = compileGate();
  const source = `${COMPILER} const held = compiler.binary(${JSON.stringify(gate.source)}, {}); ${body}`;
  const env = { ...process.env, FRESHET_CACHE: folderOf(), ...variables };
  const program = spawn(process.execPath, ['--input-type=module', '--eval', source], { env, detached: true });
  let stdout = '';
  program.stdout.on('data', (text) => {
    stdout += text;
  });
  const ended = once(program, 'close').then(([status, signal]) => [status ?? signal, stdout.trim()]);
  await pass(gate.entered);
  const [child] = compilersOf(program.pid);
  assert.ok(child, 'the compile is in a child process');
  return { program, child, ended, release: () => pass(gate.exit) };
}

for (const signal of ['SIGINT', 'SIGTERM', 'SIGKILL']) {
  test(`${signal} ends a program in the middle of a compile, and its compiler with it`, needsNvrtc, async () => {
    const { program, child, ended } = await heldProgram('');
    program.kill(signal);
    assert.deepEqual(await ended, [signal, '']);
    assert.ok(await gone(child));
  });
}

test(
  "a compile survives the signals that its program handles, and has none of the program's set-up",
  needsNvrtc,
  async () => {
    const log = join(folderOf(), 'log');
    const preload = fileOf(`require('node:fs').appendFileSync(${JSON.stringify(log)}, 'loaded');`, 'preload.cjs');
    const { program, child, ended, release } = await heldProgram(
      `process.on('SIGINT', () => {});
    console.log(await held.then(() => 'compiled', (error) => error.message.split(' (')[0]));
    await compiler.stop();`,
      { NODE_OPTIONS: `--require=${preload}`, OMPI_COMM_WORLD_RANK: '1', PMIX_RANK: '1', ROCM_PATH: '/kept' },
    );
    assert.deepEqual(about(child, 'environ').match(/\b(NODE_OPTIONS|OMPI_\w+|PMIX_\w+|ROCM_PATH)(?==)/g), [
      'ROCM_PATH',
    ]);
    // A terminal signals the process group, and a service manager every process.
    process.kill(-program.pid, 'SIGINT');
    process.kill(child, 'SIGTERM');
    await release();
    assert.deepEqual(await ended, [0, 'NVRTC could not compile it']);
    assert.equal(readFileSync(log, 'utf8'), 'loaded');
  },
);

test('a launcher whose program has gone ends, though the system never signals it', needsNvrtc, async () => {
  const launcher = fork(dist('gpu/kernels/launcher-main'), { serialization: 'advanced' });
  launcher.send({
    id: 1,
    entry: fileURLToPath(dist('gpu/kernels/compile-main')),
    message: { table: CUDA.rtc, path: Rtc.find(CUDA.rtc).path, options: [] },
  });
  await once(launcher, 'message');
  const child = readdirSync('/proc').find((pid) => isCompiler(pid) && parentOf(pid) === launcher.pid);
  launcher.disconnect();
  await once(launcher, 'exit');
  assert.ok(child && (await gone(child)));
});

test('a compiler ends with the thread that started it', needsNvrtc, async () => {
  const { entered, source } = compileGate();
  const body = `${COMPILER} compiler.binary(${JSON.stringify(source)}, {});`;
  const worker = new Worker(new URL(`data:text/javascript,${encodeURIComponent(body)}`), { execArgv: [] });
  await pass(entered);
  const [child] = ownCompilers();
  await worker.terminate();
  assert.ok(child && (await gone(child)));
});

/** A compile that is held in the process `child`. `crashed` resolves once it has failed for that being killed. */
async function doomedCompile(t) {
  const compiler = compilerFor(t);
  const { entered, source } = compileGate();
  const crashed = assert.rejects(compiler.binary(source, {}), /process that ran NVRTC on it ended with SIGKILL/);
  await pass(entered);
  const [child] = ownCompilers();
  return { compiler, child, crashed };
}

test('a crash fails the compile that it met, and a death between compiles fails none', needsNvrtc, async (t) => {
  const { compiler, child, crashed } = await doomedCompile(t);
  const behind = compiler.binary(sourceOf('behind'), {});
  process.kill(child, 'SIGKILL');
  await crashed;
  assert.ok(isCubin(await behind));
  // The compiler hears of these only after it has handed out the job.
  for (const pid of ownCompilers()) process.kill(pid, 'SIGKILL');
  assert.ok(isCubin(await compiler.binary(sourceOf('after'), {})));
});

test('the death of the launcher fails only the compiles under way, and leaves no process', needsNvrtc, async (t) => {
  const { compiler, child, crashed } = await doomedCompile(t);
  process.kill(parentOf(child), 'SIGKILL');
  await crashed;
  assert.ok(await gone(child));
  assert.ok(isCubin(await compiler.binary(sourceOf('after'), {})));
});

test('an empty cache starts a compiler at once, and a warm one none', needsNvrtc, async (t) => {
  const cache = folderOf();
  const cold = compilerFor(t, cache);
  for (let tries = 0; tries < 6000 && ownCompilers().length === 0; tries++) await sleep(10);
  assert.equal(ownCompilers().length, 1);
  const binary = await cold.binary(sourceOf('kept'), {});
  const [child] = ownCompilers();
  const launcher = parentOf(child);
  await cold.stop();
  assert.deepEqual(
    [child, launcher].filter((pid) => existsSync(`/proc/${pid}`)),
    [],
  );
  const launchers = launchersOf(process.pid);
  assert.deepEqual(compilerFor(t, cache).binary(sourceOf('kept'), {}), binary);
  await new Promise(setImmediate);
  assert.deepEqual(launchersOf(process.pid), launchers);
});

test('stopping does not wait for a stuck compile, and begins no more', needsNvrtc, async (t) => {
  const compiler = compilerFor(t);
  const { entered, source } = compileGate();
  const stuck = assert.rejects(compiler.binary(source, {}), /stopped compiling/);
  await pass(entered);
  await compiler.stop();
  await stuck;
  await assert.rejects(compiler.binary(sourceOf('late'), {}), /stopped compiling/);
});

test('compiles fail with the cause while no process can be started, and then work again', needsNvrtc, async (t) => {
  const { execPath } = process;
  t.after(() => Object.assign(process, { execPath }));
  process.execPath = join(folderOf(), 'no-node');
  const compiler = compilerFor(t);
  await assert.rejects(compiler.binary(sourceOf('one'), {}), /no process could be started to run NVRTC: .*ENOENT/);
  process.execPath = '/bin/false';
  await assert.rejects(compiler.binary(sourceOf('one'), {}), /no process could be started to run NVRTC: status 1/);
  process.execPath = execPath;
  assert.ok(isCubin(await compiler.binary(sourceOf('one'), {})));
});

test("SIGTERM ends a GPU's program after its kernels and its libraries have run", needsGpu, async () => {
  // Had NVRTC compiled in this process, Node's handler would raise the signal again for ever.
  const program = `import { open, valueAndGrad } from 'freshet';
    const gpu = await open();
    for (const dtype of ['f32', 'f16', 'bf16']) {
      const ones = (...shape) => gpu.full(shape, 1, dtype);
      for (const [inputs, window, groups] of [[32, 3, 1], [32, 1, 1], [32, 3, 32], [3, 7, 1]]) {
        const loss = ({ x, w }) => x.conv2d(w, { channelsLast: true, groups }).sum();
        const [, { x, w }] = valueAndGrad(loss)({ x: ones(8, 16, 16, inputs), w: ones(32, inputs / groups, window, window) });
        await Promise.all([x.read(), w.read()]);
      }
      await ones(256, 256).matmul(ones(256, 256)).relu().read();
    }
    console.log((await gpu.counts()).compiles > 0);
    process.kill(process.pid, 'SIGTERM');
    setTimeout(() => {}, 20_000);`;
  const { status, stdout, stderr } = await runProgram(program, { FRESHET_CACHE: folderOf() });
  assert.deepEqual([status, stdout], ['SIGTERM', 'true'], stderr);
});
