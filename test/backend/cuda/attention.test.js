// Attention through cuDNN, against a reference in f64.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile } from 'freshet';
import { suitsCudnn, suitsRelease } from '../../../dist/backend/cuda/attention/limits.js';
import { operationsOf } from '../../../dist/backend/cuda/attention/passes.js';
import { findCudnn } from '../../../dist/backend/cuda/cudnn.js';
import { loadDevices } from '../../../dist/profile/load.js';
import { folderOf } from '../../io/scratch.js';
import { device, withEnvironment } from '../../support/devices.js';
import { errorsOf, forward, gradient, problemOf, randomInputs } from './attention.js';

const gpu = await device();

function whyNoCudnn() {
  if (gpu.kind !== 'cuda' || process.env.FRESHET_DOUBLE) return 'there is no NVIDIA GPU';
  if (process.env.FRESHET_BLAS === '0') return 'libraries are turned off';
  try {
    return !suitsRelease(problemOf({}), findCudnn().api.release, gpu.info.arch) && 'cuDNN or the card is too old';
  } catch (error) {
    return error.message;
  }
}

const callOf = (changes) => ({
  ...problemOf({}),
  pass: 'gradient',
  strides: Array(8).fill([16384, 8192, 64]),
  ...changes,
});

test('cuDNN is offered only the attention that it gets right', () => {
  const byKey = { dtype: 'bf16', strides: [128, 0, 0] };
  const byPair = { dtype: 'f32', strides: [0, 0, 128] };
  const taken = [
    {},
    { causal: { offset: 0, window: 5 } },
    { queries: 28, causal: { offset: 100 } },
    { mask: byPair },
    { mask: byKey, pass: 'forward' },
    { rows: 1, strides: Array(8).fill([3, 8192, 64]) },
  ];
  const refused = [
    { dtype: 'f32' },
    { size: 60 },
    { scale: -1 },
    { keys: 1 },
    { causal: { offset: -1 } },
    { causal: { offset: 3 } },
    { keys: 64, causal: { offset: 0, window: 5 } },
    { queries: 28, causal: { offset: 100 }, mask: byPair },
    { mask: byKey },
    { strides: Array(8).fill([16384, 8192, 68]) },
    { strides: Array(8).fill([0, 8192, 64]) },
    { strides: Array(8).fill([2 ** 30, 8192, 64]) },
  ];
  for (const changes of taken) assert.ok(suitsCudnn(callOf(changes)), JSON.stringify(changes));
  for (const changes of refused) assert.ok(!suitsCudnn(callOf(changes)), JSON.stringify(changes));
});

test('a compiled plan is shared by calls that differ only in their scale', () => {
  const keyOf = (changes, release) => operationsOf(callOf(changes), release).key;
  assert.equal(keyOf({ scale: 2 }), keyOf({}));
  const others = [{}, { pass: 'forward' }, { dtype: 'f16' }, { kvHeads: 1 }, { causal: { offset: 0 } }, { keys: 100 }];
  assert.equal(new Set([...others.map((one) => keyOf(one)), keyOf({ keys: 100 }, 91400)]).size, others.length + 1);
});

test("a profile counts the pairs that attention's queries see", async () => {
  const folder = folderOf();
  await withEnvironment({ FRESHET_PROFILE: folder, FRESHET_BLAS: '0' }, async (gpu) => {
    const problem = problemOf({ rows: 1, queries: 4, keys: 6, size: 8, causal: { offset: 0, window: 3 } });
    const inputs = randomInputs(gpu, problem);
    forward(problem, inputs);
    assert.equal((await inputs.fellBack.read())[0], 1);
  });
  const row = (await loadDevices(folder)).devices[0].rows.find(({ kind }) => kind === 'attention');
  assert.equal(row.name, 'attention bf16 1x2x4x8, 6 keys, window of 3');
  // The queries see 1, 2, 3 and 3 keys, in each of two heads. A pair costs two dot products of 8 multiply-adds.
  assert.equal(row.operations, 9 * 2 * 2 * 16);
});

test('cuDNN agrees with f64, eagerly and in graphs', { skip: whyNoCudnn() }, async () => {
  const cases = [
    { queries: 197 },
    { dtype: 'f16', heads: 4, kvHeads: 2, size: 128, packed: true, causal: { offset: 0 } },
    { queries: 100, keys: 300, causal: { offset: 200, window: 77 } },
    { queries: 100, keys: 131, size: 40, masked: true },
  ];
  const check = async ({ masked, ...given }) => {
    const problem = problemOf(given);
    const { dtype, queries, keys } = problem;
    const both = (inputs) => {
      const saved = forward(problem, inputs);
      return { ...saved, ...gradient(problem, inputs, saved) };
    };
    const compiled = compile(both);
    for (const [seed, run] of [both, compiled, compiled].entries()) {
      const inputs = randomInputs(gpu, problem, seed);
      // Every fifth query sees no key.
      const entry = (_, at) => (Math.floor(at / keys) % 5 === 3 || at % 3 === 0 ? -Infinity : Math.sin(at));
      if (masked)
        inputs.mask = gpu
          .tensor(Array.from({ length: queries * keys }, entry), { dtype })
          .reshape([1, 1, queries, keys]);
      const errors = await errorsOf(problem, inputs, run(inputs));
      assert.equal((await inputs.fellBack.read())[0], 0);
      for (const [name, error] of Object.entries(errors)) {
        const most = name === 'logs' ? 1e-5 : { bf16: 2 ** -6, f16: 2 ** -9 }[dtype];
        assert.ok(error < most, `${JSON.stringify(given)}: ${name} is off by ${error}`);
      }
    }
  };
  await Promise.all(cases.map(check));
});
