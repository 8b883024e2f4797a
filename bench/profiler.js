// The profiler's kernel times beside Nsight Compute's, and what timing whole graphs costs a training step. Prints JSON.
// Usage: profiler.js [agreement] [overhead]

import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { kernel, open } from 'freshet';
import Papa from 'papaparse';
import { mlp } from '../dist/apps/bench/mlp.js';
import { median } from './median.js';
import { WORK } from './training.js';

const SELF = fileURLToPath(import.meta.url);
const COMMAND = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const ROUNDS = 9;
const STEPS = {
  mlp: [2000, (_, random) => mlp(random, [784, 256, 10], 128).step],
  cnn: [200, WORK['cnn-bf16']],
  transformer: [50, WORK.transformer],
};

const output = (program, args, env) =>
  execFileSync(program, args, {
    encoding: 'utf8',
    env: { ...process.env, ...env },
    stdio: ['ignore', 'pipe', 'inherit'],
  });

const copying = (name) =>
  kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => t.store(y, 4 * t.global.x, t.load(x, 4 * t.global.x, 4)), {
    name,
  });

/** Kernels from just over 50 µs up: on an idle stream, on a busy one, and in a graph. */
async function runKernels() {
  const gpu = await open();
  const random = gpu.random(1);
  const [x, y] = [random.normal([1 << 27]), random.normal([1 << 27])];
  const launcher = (name, millions) => {
    const code = copying(`${name}${millions}`);
    return () => gpu.main.launch(code, { threads: millions * 250_000 }, { x, y });
  };
  const [idle, busy, nodes] = ['idle', 'busy', 'node'].map((name) => [21, 40, 128].map((size) => launcher(name, size)));
  const graph = gpu.graph(() => {
    for (const launch of nodes) launch();
  });
  const [rows, square] = [random.normal([8192, 4096]), random.normal([4096, 4096]).cast('bf16')];
  for (let round = 0; round < ROUNDS; round++) {
    for (const launch of idle) {
      await gpu.main.finished();
      launch();
    }
    for (const launch of busy) launch();
    graph.launch();
    rows.softmax().free();
    square.matmul(square).free();
  }
  await gpu.close();
}

async function runSteps(name) {
  const gpu = await open();
  const [count, make] = STEPS[name];
  const step = make(gpu, gpu.random(1));
  const times = [];
  for (let round = 0; round < 12; round++) {
    const startedAt = performance.now();
    for (let i = 0; i < count; i++) step(1e-3).free();
    await gpu.main.finished();
    times.push((1000 * (performance.now() - startedAt)) / count);
  }
  await gpu.close();
  console.log(median(times.slice(3)));
}

function agreement(folder) {
  const args = [COMMAND, 'profile', SELF, '--json', '--out', join(folder, 'profile.html'), '--', '--kernels'];
  const [{ kernels }] = JSON.parse(output(process.execPath, args)).devices;
  const flags = '--cache-control none --clock-control none --metrics gpu__time_duration.sum --print-units base --csv';
  const naming = ['--nvtx', '--print-nvtx-rename', 'kernel'];
  const text = output('ncu', [...flags.split(' '), ...naming, process.execPath, SELF, '--kernels']);
  const launches = Papa.parse(text.slice(text.indexOf('"ID"')), { header: true, skipEmptyLines: true }).data;
  return kernels
    .filter(
      ({ kind, calls, medianUs }) => calls === ROUNDS && medianUs > 40 && (kind === 'kernel' || kind === 'matmul'),
    )
    .map(({ name, entry, medianUs }) => {
      // A library's kernel is known by the NVTX range around it.
      const same = launches.filter((row) =>
        entry ? row['Kernel Name']?.endsWith(entry) : row['Kernel Name']?.startsWith(name),
      );
      if (same.length === 0) throw new Error(`ncu saw no launch of ${name}.`);
      const ncuUs = median(same.map((row) => Number(row['Metric Value'].replaceAll(',', '')) / 1000));
      return { name, us: medianUs, ncuUs, ratio: medianUs / ncuUs };
    });
}

function overhead(folder) {
  const profiled = { FRESHET_PROFILE: folder, FRESHET_PROFILE_DETAIL: 'graphs' };
  return Object.keys(STEPS).map((name) => {
    const [us, profiledUs] = [{}, profiled].map((env) =>
      Number(output(process.execPath, [SELF, '--steps', name], env)),
    );
    return { name, us, profiledUs, ratio: profiledUs / us };
  });
}

const args = process.argv.slice(2);
if (args[0] === '--kernels') {
  await runKernels();
} else if (args[0] === '--steps') {
  await runSteps(args[1]);
} else {
  const folder = mkdtempSync(join(tmpdir(), 'freshet-profiler-'));
  try {
    const parts = Object.entries({ agreement, overhead }).filter(([name]) => args.length === 0 || args.includes(name));
    console.log(JSON.stringify(Object.fromEntries(parts.map(([name, measure]) => [name, measure(folder)]))));
  } finally {
    rmSync(folder, { recursive: true });
  }
}
