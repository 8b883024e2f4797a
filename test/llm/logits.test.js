// Logits in prefill and decode, against those of transformers from test/fixtures/tiny_models.py.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { scope } from 'freshet';
import { loadModel } from 'freshet/llm';
import { readSafetensors } from '../../dist/io/safetensors.js';
import { takesSample, tunedDevices } from '../support/devices.js';
import { collect, jsonOf, MODELS, modelFolder } from './models.js';

const F32_RMS = 2e-5;
const DTYPES = ['f32', 'bf16', 'f16'];

async function referenceOf(name) {
  const { tensors, metadata } = await readSafetensors(join(modelFolder(name), 'reference.safetensors'));
  const [tokens, logits] = [tensors.get('tokens'), tensors.get('logits')];
  const [[rows, length], [, , vocabulary]] = [tokens.shape, logits.shape];
  const prefill = Number(metadata.prefill);
  return {
    length,
    prefill,
    /** In half precision, twice the error that transformers has at this same row and position. */
    allowedSquare: (dtype, row, count) =>
      dtype === 'f32' ? F32_RMS ** 2 : 4 * tensors.get(dtype).data[(count - prefill) * rows + row],
    tokens: (row, from, to) => [...tokens.data.subarray(row * length + from, row * length + to)],
    logitsAfter(row, count) {
      const start = ((count - prefill) * rows + row) * vocabulary;
      return [...logits.data.subarray(start, start + vocabulary)];
    },
  };
}

/** Each of `calls` says how many tokens of each row the cache holds after it. */
async function check(gpu, model, reference, calls) {
  const cache = model.cache({ rows: calls[0].length, length: reference.length });
  let held = calls[0].map(() => 0);
  let [squares, allowed] = [0, 0];
  for (const counts of calls) {
    const parts = counts.map((count, row) => reference.tokens(row, held[row], count));
    const width = Math.max(...parts.map((part) => part.length));
    const padded = (value) => parts.map((part) => Array.from({ length: width }, (_, at) => value(part[at])));
    const logits = scope(() => {
      const tokens = gpu.tensor(
        padded((token) => token ?? 0),
        { dtype: 'i32' },
      );
      if (parts.every((part) => part.length === width)) return model.forward(tokens, cache);
      return model.forward(tokens, cache, { mask: gpu.tensor(padded((token) => token !== undefined)) });
    });
    assert.deepEqual([logits.dtype, ...logits.shape], ['f32', counts.length, model.config.vocabulary]);
    const found = await logits.read();
    logits.free();
    held = counts;
    if (counts[0] < reference.prefill) continue;
    for (const [row, count] of counts.entries()) {
      const exact = reference.logitsAfter(row, count);
      squares +=
        exact.reduce((sum, value, at) => sum + (found[row * exact.length + at] - value) ** 2, 0) / exact.length;
      allowed += reference.allowedSquare(model.dtype, row, count);
    }
  }
  cache.free();
  assert.ok(squares <= allowed, `The error is ${Math.sqrt(squares / allowed)} times what is allowed.`);
}

/** Through the engine's pages and graphs: a prompt, and then a decode step on a token that a bias forces. */
async function checkEngine(model, reference) {
  const count = reference.prefill + 3;
  const rows = [0, 1].map(async (row) => {
    const logitBias = { [reference.tokens(row, count, count + 1)]: 1000 };
    const options = { maxTokens: 2, stopTokens: [], logitBias, logprobs: 20 };
    return collect(model.generate(reference.tokens(row, 0, count), options));
  });
  let [squares, allowed] = [0, 0];
  for (const [row, pieces] of (await Promise.all(rows)).entries()) {
    for (const [step, { topLogprobs }] of pieces.entries()) {
      const exact = reference.logitsAfter(row, count + step);
      const errors = topLogprobs.map(({ token, logprob }) => logprob - exact[token]);
      const shift = errors.reduce((a, b) => a + b) / errors.length;
      squares += errors.reduce((sum, error) => sum + (error - shift) ** 2, 0) / errors.length;
      allowed += reference.allowedSquare(model.dtype, row, count + step);
    }
  }
  assert.ok(squares <= allowed, `The error is ${Math.sqrt(squares / allowed)} times what is allowed.`);
}

for (const [deviceName, gpu] of await tunedDevices()) {
  // On the CPU device the models share out the dtypes, and more so with a GPU's kernels, which are slow there.
  const emulated = gpu.kind === 'cpu' && gpu.info.parallel;
  for (const [index, name] of MODELS.entries()) {
    if (takesSample(gpu) && name !== 'qwen3-moe') continue;
    const some = gpu.kind === 'cpu' && !process.env.FRESHET_TEST_FULL ? ['f32', DTYPES[1 + (index % 2)]] : DTYPES;
    for (const dtype of emulated ? [DTYPES[(index + 1) % DTYPES.length]] : some) {
      test(`${name} in ${dtype} on ${deviceName}`, async (t) => {
        const reference = await referenceOf(name);
        const { prefill: n, length } = reference;
        // Later steps launch the same kernels, so the race check needs only the first few.
        const steps = Array.from({ length: process.env.FRESHET_CHECK ? 4 : length - n + 1 }, (_, step) => n + step);
        const model = await loadModel(gpu, modelFolder(name), { dtype });
        t.after(() => model.free());
        const cases = {
          'one row': steps.map((count) => [count]),
          'two rows': steps.map((count) => [count, count]),
          'rows of different lengths': steps.slice(0, 3).map((count) => [count, count + 4]),
          'a prefill in parts': [[17], [n], [n + 3], [n + 4]],
        };
        // As in transformers, `forward` keeps the keys that it has when a row passes LongRoPE's original context of 38.
        const longRope = { short: [[17], [n], [n + 1], [n + 3]], long: [[n + 4], [n + 5]] };
        for (const [title, calls] of Object.entries(name === 'phi3' ? longRope : cases))
          await t.test(title, () => check(gpu, model, reference, calls));
        await t.test('in the engine', () => checkEngine(model, reference));
      });
    }
  }

  test(`greedy tokens and their text are those of transformers, on ${deviceName}`, async () => {
    const model = await loadModel(gpu, modelFolder('llama'), { dtype: 'f32' });
    for (const { prompt, tokens, text } of jsonOf('llama', 'reference.json').completions) {
      const steps = [];
      for await (const step of model.generate(prompt, { maxTokens: 32 })) steps.push(step);
      assert.deepEqual(
        steps.map((step) => step.token),
        tokens,
      );
      assert.equal(steps.map((step) => step.text).join(''), text);
    }
    model.free();
  });
}
