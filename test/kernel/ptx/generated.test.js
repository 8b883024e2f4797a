// Seeded random kernels, printed as CUDA C and run from their PTX, against the same kernels on the CPU device.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { kernel, open, rawKernel } from 'freshet';
import { printCuda } from '../../../dist/kernel/print/c/print.js';
import { sweep } from '../../support/random.js';
import { range } from '../data.js';
import {
  helpers,
  mixedProgram,
  RESULTS,
  ROUGH,
  resultsOn,
  SCHEMA,
  sourceOf,
  THREADS,
  ulpsApart,
} from '../front/mixed-programs.js';
import { gpu, needs } from './run.js';

delete process.env.FRESHET_KERNEL_DUMP;
const cpu = gpu.kind === 'cpu' ? gpu : await open('cpu');
after(() => cpu.close());
const PER_MODULE = 10;
const KERNELS = Number(process.env.FRESHET_TEST_SEEDS ?? (gpu.kind === 'cpu' ? sweep(80) : 200));

/** The parameters of printed C, as abi.ts has them. No check fails, so the fault log can be null. */
const PRINTED_SCHEMA = {
  three: 'f32',
  ...Object.fromEntries(
    ['integers', 'floats', 'results'].flatMap((name) => [
      [name, SCHEMA[name]],
      [`${name}Length`, 'i64'],
    ]),
  ),
  ...{ x: 'i64', y: 'u32', z: 'u32', log: 'u64', origin: 'u64', replay: 'u64' },
};
const ACCESSES = { integers: 'readwrite', floats: 'read', results: 'write' };

async function check(seeds) {
  const programs = seeds.map(mixedProgram);
  const inputs = programs.flatMap((program) => range(THREADS, () => program.inputs()));
  const compiled = kernel(SCHEMA, new Function(`return ${sourceOf(programs)}`)(), { helpers });
  const source = printCuda(compiled.program, { wide: false, distinct: true, aligned: true }, { arch: 75 });
  const raw = rawKernel(PRINTED_SCHEMA, source, { name: compiled.program.entry, accesses: ACCESSES });
  const [expected, actual] = await Promise.all([
    resultsOn(cpu, inputs, (stream, args) => stream.launch(compiled, { threads: THREADS }, args)),
    resultsOn(gpu, inputs, (stream, args) => {
      const lengths = Object.fromEntries(Object.keys(ACCESSES).map((name) => [`${name}Length`, args[name].length]));
      const hidden = { x: THREADS, y: 1, z: 1, log: 0, origin: 0, replay: 0 };
      stream.launch(raw, { blocks: 1, block: THREADS }, { ...args, ...lengths, ...hidden });
    }),
  ]);
  assert.deepEqual(actual[0], expected[0], `seeds ${seeds}`);
  for (const [i, value] of actual[1].entries()) {
    const [thread, name] = [Math.floor(i / RESULTS.length), RESULTS[i % RESULTS.length]];
    const at = Math.floor(thread / THREADS);
    // NVRTC fuses the sums of products, which the CPU device rounds at each step.
    const allowed = name in ROUGH ? 2 * (3 + 2 * programs[at].run(inputs[thread]).updates) : 0;
    const near = ulpsApart(value, expected[1][i], ROUGH[name]) <= allowed;
    assert.ok(near, `Seed ${seeds[at]}: ${name} is ${value}, not ${expected[1][i]}, in\n${programs[at].text}`);
  }
}

describe('random kernels', { concurrency: true }, () => {
  for (let first = 0; first < KERNELS; first += PER_MODULE) {
    test(`${first} to ${first + PER_MODULE - 1} give the same from PTX`, needs(), () =>
      check(range(PER_MODULE, (k) => first + k)),
    );
  }
});
