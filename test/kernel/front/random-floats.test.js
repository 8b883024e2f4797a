// Random kernels that mix integers and floats. All is exact, but for sums of products on a GPU: see `allowedUlps`.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { device } from '../../support/devices.js';
import { sweep } from '../../support/random.js';
import { range } from '../data.js';
import {
  helpers,
  INTEGERS,
  mixedProgram,
  RESULTS,
  ROUGH,
  resultsOn,
  SCHEMA,
  sourceOf,
  THREADS,
  ulpsApart,
} from './mixed-programs.js';

// Compiling 2,000 saved kernels with NVRTC afterwards would take many minutes.
delete process.env.FRESHET_KERNEL_DUMP;
const gpu = await device();
const [KERNELS, PER_MODULE] = gpu.kind === 'cpu' ? [sweep(2000), 1] : [200, 40];

/** A term has 3 roundings and each update adds 2, of at most 1 ULP of the result each, on either side. */
const allowedUlps = (updates) => (gpu.kind === 'cpu' ? 0 : 2 * (3 + 2 * updates));

async function check(seeds) {
  const programs = seeds.map(mixedProgram);
  const cases = programs.flatMap((program, at) =>
    range(THREADS, () => ({ program, seed: seeds[at], inputs: program.inputs() })),
  );
  const compiled = kernel(SCHEMA, new Function(`return ${sourceOf(programs)}`)(), {
    helpers,
    name: `mixed ${seeds[0]}`,
  });
  const [integers, results] = await resultsOn(
    gpu,
    cases.map(({ inputs }) => inputs),
    (stream, args) => stream.launch(compiled, { threads: THREADS }, args),
  );
  compiled.free();

  for (const [i, { program, seed, inputs }] of cases.entries()) {
    const state = program.run(inputs);
    const fail = (name, actual, expected) =>
      assert.fail(
        `Seed ${seed}: ${name} is ${actual}, not ${expected}, from ${Object.entries(inputs).join(' ')} in\n${program.text}`,
      );
    for (const [k, name] of INTEGERS.entries()) {
      const actual = integers[i * INTEGERS.length + k];
      if (actual !== state[name]) fail(name, actual, state[name]);
    }
    for (const [k, name] of RESULTS.entries()) {
      const [actual, expected] = [results[i * RESULTS.length + k], state[name] ?? state.v[name[2]]];
      const near = name in ROUGH && ulpsApart(actual, expected, ROUGH[name]) <= allowedUlps(state.updates);
      if (!near && !Object.is(actual, expected)) fail(name, actual, expected);
    }
  }
}

const PER_TEST = 200;
for (let first = 0; first < KERNELS; first += PER_TEST) {
  test(`random kernels ${first} to ${first + PER_TEST - 1} agree with an independent evaluation`, async () => {
    await Promise.all(
      range(PER_TEST / PER_MODULE, (at) => check(range(PER_MODULE, (k) => first + at * PER_MODULE + k))),
    );
  });
}
