// Compiles, with NVRTC and hiprtc, kernels that a run with FRESHET_KERNEL_DUMP=FOLDER saved. Needs no GPU.
// Usage: node scripts/compile-kernels.js FOLDER [--all] [--targets sm_75,sm_80,sm_90,gfx90a,gfx1100]

import { fork } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { deserialize } from 'node:v8';
import { choose, profile } from './kernels/choose.js';
import { TARGETS } from './kernels/targets.js';

/** Starting a compiler costs more than a small kernel does, so kernels share a unit up to these limits. */
const UNIT = { kernels: 40, size: 20_000 };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { all: { type: 'boolean' }, targets: { type: 'string', default: 'sm_75,sm_80,sm_90,gfx90a,gfx1100' } },
});
const [folder] = positionals;
const names = values.targets.split(',');
if (folder === undefined || names.some((name) => !Object.hasOwn(TARGETS, name))) {
  throw new Error(`Give a folder of dumped kernels, and targets from ${Object.keys(TARGETS).join(', ')}.`);
}

/** The targets that have the shared memory for its tiles. */
const fitsOf = (program) =>
  names.filter((name) => {
    try {
      return !program.tiling || TARGETS[name].target.planTiles(program);
    } catch (error) {
      if (/bytes of shared memory/.test(error.message)) return false;
      throw error;
    }
  });

const kernels = readdirSync(folder).map((name) => {
  const file = join(folder, name);
  const program = deserialize(readFileSync(file));
  return {
    ...profile(program),
    file,
    children: program.children,
    maxRegisters: program.maxRegisters,
    tiled: !!program.tiling,
    fits: fitsOf(program),
  };
});
if (kernels.length === 0) throw new Error(`${folder} holds no kernels.`);
const { chosen, written, features } = choose(kernels);
const wanted = values.all ? kernels : chosen;

/** A kernel with options of its own has a unit to itself. */
function unitsOf(list) {
  const alone = (kernel) => kernel.children || kernel.maxRegisters || kernel.tiled;
  const units = [];
  for (const kernel of list.filter((one) => !alone(one))) {
    const last = units.at(-1) ?? [];
    const size = last.reduce((sum, one) => sum + one.size, kernel.size);
    if (last.length > 0 && last.length < UNIT.kernels && size <= UNIT.size) last.push(kernel);
    else units.push([kernel]);
  }
  return [...units, ...list.filter(alone).map((kernel) => [kernel])];
}

const jobs = names.flatMap((name) => {
  const possible = wanted
    .filter(({ children, fits }) => fits.includes(name) && (!children || TARGETS[name].vendor.extend))
    .filter(({ tiled }) => tiled || !TARGETS[name].onlyTiles);
  return [...unitsOf(possible), []].map((unit) => ({ name, files: unit.map(({ file }) => file) }));
});
const seconds = Object.fromEntries(names.map((name) => [name, 0]));

async function work() {
  const child = fork(new URL('./kernels/compile-process.js', import.meta.url));
  let answer;
  child.on('message', (message) => answer(message));
  child.on('exit', (status, signal) => answer?.({ error: `The compiler ended with ${signal ?? `status ${status}`}.` }));
  while (jobs.length > 0) {
    const [job, start] = [jobs.shift(), performance.now()];
    const { error } = await new Promise((resolve) => {
      answer = resolve;
      child.send(job);
    });
    seconds[job.name] += (performance.now() - start) / 1000;
    if (error === undefined) continue;
    console.error(`For ${job.name}: ${error}`);
    process.exitCode = 1;
    jobs.length = 0;
  }
  // NVRTC leaves a handler for SIGTERM that can spin for ever.
  child.kill('SIGKILL');
}

await Promise.all(Array.from({ length: Math.min(8, availableParallelism()) }, work));
if (!process.exitCode) {
  console.log(
    `Compiled ${wanted.length} of ${kernels.length} kernels, with all ${written} hand-written names and ${features} ` +
      `features of the IR, for ${names.map((name) => `${name} (${seconds[name].toFixed(0)} s)`).join(', ')}.`,
  );
}
