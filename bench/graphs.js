// Graphs: patching, overlap, automatic graphs, a loop on the device, and memory over long runs. Prints JSON.
// On a GPU it also runs bench/graphs.py, the same loops in PyTorch.
// Usage: node bench/graphs.js [SECTION...]. `memory` is slow, and runs only when it is named.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { measure } from '../dist/apps/bench/measure.js';
import { collectGarbage } from '../dist/base/system/gc.js';
import { compile, kernel, open } from '../dist/index.js';
import { solve } from '../examples/conjugate-gradient.js';

const gpu = await open();
const stream = gpu.main;
const onGpu = gpu.kind !== 'cpu';
const time = async (count, step, check = async () => {}) =>
  (await measure(gpu, '', '', { count, step, check })).microseconds;
const add = kernel({ a: 'f32', y: 'f32[]' }, ({ a, y }, t) => {
  y[t.global.x] += a;
});

async function patching() {
  const y = stream.zeros('f32', 256);
  const graph = gpu.graph(({ a }) => stream.launch(add, { threads: 256 }, { a, y }), { a: 0 });
  let calls = 0;
  const step = () => graph.launch({ a: calls++ % 2 });
  const endToEnd = await time(2000, step);
  const before = await gpu.counts();
  await time(2000, step, async () => assert.equal((await stream.download(y))[0], calls / 2));
  const after = await gpu.counts();
  return {
    deviceThreadMicroseconds:
      (1000 * (after.graphMs - before.graphMs)) / (after.commands.Graph - before.commands.Graph),
    endToEnd,
  };
}

async function branches() {
  const wait = kernel({ y: 'f32[]' }, ({ y }, t) => {
    const start = t.clock();
    for (let turn = 0; turn < 1e6 && t.clock() - start < 50_000; turn++);
    y[0] += 1;
  });
  const run = (targets) => {
    const graph = gpu.graph(() => {
      for (const y of targets) stream.launch(wait, { threads: 1 }, { y });
    });
    return time(200, () => graph.launch());
  };
  const all = Array.from({ length: 4 }, () => stream.zeros('f32', 1));
  return { independent: await run(all), chain: await run(all.map(() => all[0])) };
}

function eagerLoop(frees) {
  const one = gpu.full([1024], 1);
  let [x, calls] = [gpu.zeros([1024]), 0];
  const step = () => {
    const old = x;
    x = x.add(one);
    if (frees) old.free();
    calls++;
  };
  return time(onGpu ? 20_000 : 1000, step, async () => assert.equal(await x.min().item(), calls));
}

async function conjugateGradient() {
  const b = gpu.full([64, 64], 1);
  const { steps, residual } = solve(b, 1e-5);
  assert.ok((await residual.item()) < 1e-3);
  return { steps: await steps.item(), microseconds: await time(onGpu ? 10 : 1, () => solve(b, 1e-5).steps.item()) };
}

async function level() {
  await stream.finished();
  for (let i = 0; i < 3; i++) {
    collectGarbage();
    await sleep(100);
  }
  const { usedBytes, reservedBytes } = await gpu.memory();
  return {
    residentBytes: process.memoryUsage.rss(),
    heapBytes: process.memoryUsage().heapUsed,
    usedBytes,
    reservedBytes,
  };
}

async function memory() {
  const step = compile((x) => x.softmax().mul(x).sum(0).add(1));
  const data = gpu.random(1).normal([1 << 16]);
  const shapes = onGpu ? 100 : 1000;
  let shape = 0;
  const run = async (replays, newShapes) => {
    const x = data.reshape([256, 256]).gather(gpu.arange(2));
    for (let i = 0; i < replays; i++) {
      step(x).free();
      await stream.ready;
    }
    for (let i = 0; i < newShapes; i++, shape++) {
      // Each shape is new, and late ones are no larger than early ones.
      const dims = [40 + (shape % (onGpu ? 59 : 89)), 40 + ((shape * 23) % (onGpu ? 61 : 97))];
      const y = stream.zeros('f32', dims[0] * dims[1]);
      const given = y.asTensor(dims);
      for (const array of [step(given), given, y]) array.free();
      await stream.finished();
    }
    return level();
  };
  const passes = [];
  for (let pass = 0; pass < 8; pass++) passes.push(await run(100_000, shapes));
  return { shapes, passes };
}

const results = { device: gpu.info.model };
const sections = {
  patching,
  branches,
  eagerLoopFreeing: () => eagerLoop(true),
  eagerLoop: () => eagerLoop(false),
  conjugateGradient,
  memory,
};
const wanted = process.argv.slice(2);
for (const [name, run] of Object.entries(sections)) {
  if (wanted.length === 0 ? name !== 'memory' : wanted.includes(name)) results[name] = await run();
}
await gpu.close();
if (onGpu && wanted.length === 0) {
  results.pytorch = JSON.parse(
    execFileSync(process.env.PYTHON ?? 'python3', [fileURLToPath(new URL('graphs.py', import.meta.url))]),
  );
}
console.log(JSON.stringify(results));
