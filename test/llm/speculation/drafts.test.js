// A model with a draft, as a program sees it. The greedy tokens are those that transformers gave.

import assert from 'node:assert/strict';
import { existsSync, readdirSync, readlinkSync } from 'node:fs';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { open, tensorsOf } from 'freshet';
import { loadModel } from 'freshet/llm';
import { Runner } from '../../../dist/llm/engine/runner.js';
import { device, settledBytes } from '../../support/devices.js';
import { seeded } from '../../support/random.js';
import { alteredModel, collect, jsonOf, modelFolder, refusal, tokensOf } from '../models.js';
import { fixture } from '../quantised/blocks.js';
import { delayReads, forceWidths, noisy } from './support.js';

const gpu = await device();
const LLAMA = modelFolder('llama');
const [{ prompt, tokens, text }] = jsonOf('llama', 'reference.json').completions;
const model = await loadModel(gpu, LLAMA, { dtype: 'f32', draft: await noisy('llama') });
const textOf = (pieces) => pieces.map((piece) => piece.text).join('');

test('greedy text is unchanged, and stops where it would', async (t) => {
  assert.deepEqual(tokensOf(await collect(model.generate(prompt, { maxTokens: 32 }))), tokens);
  assert.ok(model.stats.acceptedTokens > 0);
  let steps = 0;
  forceWidths(t, () => (steps++ % 2 ? 1 : 5));
  delayReads(t, seeded(1));
  const stop = text.slice(20, 24);
  assert.equal(textOf(await collect(model.generate(prompt, { stop }))), text.slice(0, text.indexOf(stop)));
});

test('a row with a schema goes a token at a time, beside one that speculates', async (t) => {
  forceWidths(t, () => 5);
  const options = { schema: { enum: ['to the left', 'to the right'] }, temperature: 1, seed: 3, stopTokens: [0] };
  const before = model.stats.draftedTokens;
  const alone = await collect(model.generate([1], options));
  assert.match(textOf(alone), /^\s*"to the (left|right)"\s*$/);
  assert.equal(model.stats.draftedTokens, before);
  const [masked, free] = await Promise.all(
    [model.generate([1], options), model.generate(prompt, { maxTokens: 32 })].map(collect),
  );
  assert.deepEqual([masked, tokensOf(free)], [alone, tokens]);
  assert.ok(model.stats.draftedTokens > before);
});

test('a crowd does not speculate', async () => {
  const before = model.stats.draftedTokens;
  await collect(model.generateBatch(Array(9).fill([1, 2]), { maxTokens: 4, stopTokens: [] }));
  assert.equal(model.stats.draftedTokens, before);
});

test('lookup drafts what followed the longest earlier match, and goes round a short cycle', async (t) => {
  const looking = await loadModel(gpu, LLAMA, { dtype: 'f32', draft: 'lookup' });
  forceWidths(t, () => 5);
  const run = async (prompt, options) => {
    const before = looking.stats;
    const found = tokensOf(await collect(looking.generate(prompt, { maxTokens: 11, stopTokens: [], ...options })));
    return [found, ...['draftedTokens', 'acceptedTokens'].map((name) => looking.stats[name] - before[name])];
  };
  assert.deepEqual(await run([3, 9], { logitBias: { 9: 1e4 } }), [Array(11).fill(9), 8, 8]);
  // These make the model count from 10 to 20, whatever its prompt is.
  const found = Array.from({ length: 11 }, (_, i) => 10 + i);
  const logitBias = Object.fromEntries(found.map((token) => [token, 1000 - 18 * token]));
  const counting = { logitBias, presencePenalty: 100, frequencyPenalty: 100, repetitionPenalty: 1 };
  assert.deepEqual(await run([7, ...found, 10, 5, 15, 6, 7], counting), [found, 8, 8]);
  looking.free();
});

test('after a step fails as a command, the engine goes on speculating', async (t) => {
  forceWidths(t, () => 3);
  const { speculate } = Runner.prototype;
  t.mock.method(Runner.prototype, 'speculate').mock.mockImplementationOnce(function (plan) {
    plan.data[plan.layout.table.start] = 1e6;
    return speculate.call(this, plan);
  }, 1);
  await assert.rejects(collect(model.generate(prompt, { maxTokens: 32 })), { name: 'DeviceFault' });
  const before = model.stats.acceptedTokens;
  assert.deepEqual(tokensOf(await collect(model.generate(prompt, { maxTokens: 12 }))), tokens.slice(0, 12));
  assert.ok(model.stats.acceptedTokens > before);
});

test('a change to the weights reaches a new request, even while one with the same prompt is running', async (t) => {
  const trained = await loadModel(gpu, LLAMA, { dtype: 'f32', draft: LLAMA });
  const long = Array.from({ length: 70 }, (_, i) => 3 + i);
  delayReads(t, seeded(1));
  const running = trained.generate(long, { maxTokens: 50, stopTokens: [] })[Symbol.asyncIterator]();
  await running.next();
  const unstarted = trained.generate(long, { maxTokens: 1, logprobs: 0 });
  for (const tensor of tensorsOf(trained)) if (tensor.shape.length === 2) tensor.assign(tensor.mul(1.3));
  const [{ logprob }] = await collect(unstarted);
  await running.return();
  const logits = trained.logits(gpu.tensor([long], { dtype: 'i32' }));
  const expected = (await logits.logSoftmax().max(2).read()).at(-1);
  assert.ok(Math.abs(logprob - expected) < 1e-4, `${logprob} is not ${expected}`);
  assert.equal(trained.stats.promptTokens, 2 * long.length);
  trained.free();
});

test('quantize leaves a draft that is already quantised as it is', async () => {
  const bytesWith = async (options) => {
    const before = await settledBytes(gpu);
    const loaded = await loadModel(gpu, modelFolder('mistral'), { dtype: 'f32', ...options });
    const bytes = (await settledBytes(gpu)) - before - loaded.weightBytes;
    loaded.free();
    return bytes;
  };
  const quantize = 'int8';
  const [stored, rounded] = [fixture('gpt2.gguf'), fixture('qwen3.gguf')];
  assert.ok((await bytesWith({ draft: stored, quantize })) > 0);
  assert.ok((await bytesWith({ draft: rounded, quantize })) < (await bytesWith({ draft: rounded })));
});

test('a GGUF file is closed when its draft is refused', { skip: process.platform !== 'linux' }, async () => {
  const file = fixture('qwen3.gguf');
  await assert.rejects(loadModel(gpu, file, { draft: './absent' }), refusal(/no folder/));
  const paths = readdirSync('/proc/self/fd').map((fd) => `/proc/self/fd/${fd}`);
  assert.ok(!paths.some((path) => existsSync(path) && readlinkSync(path) === file));
});

test('a draft that does not suit is refused before any weights are read', async () => {
  const file = jsonOf('llama', 'tokenizer.json');
  Object.assign(file.model.vocab, { a: file.model.vocab.b, b: file.model.vocab.a });
  const encoder = fileURLToPath(new URL('../../fixtures/encoders/bert-embedder', import.meta.url));
  const before = await settledBytes(gpu);
  for (const [source, draft, error] of [
    [LLAMA, modelFolder('qwen2'), refusal(/another vocabulary .*it has 131 tokens, and the model has 320/)],
    [
      LLAMA,
      alteredModel('llama', { 'tokenizer.json': JSON.stringify(file) }),
      refusal(/is "b", and the model's is "a"/),
    ],
    [LLAMA, encoder, refusal(/The draft .* is an encoder/)],
    [encoder, 'lookup', refusal(/can have no draft/)],
    [LLAMA, './absent', refusal(/no folder/)],
    [LLAMA, true, { name: 'TypeError', message: /draft is "lookup", or/ }],
  ])
    await assert.rejects(loadModel(gpu, source, { draft, onProgress: () => assert.fail('Weights were read.') }), error);
  await assert.rejects(loadModel(gpu, LLAMA, { draft: LLAMA, maxCacheBytes: 100 }), /maxCacheBytes is 100/);
  await assert.rejects(
    loadModel(gpu, alteredModel('llama', { 'model.safetensors': 'x' }), { draft: LLAMA }),
    refusal(/safetensors/),
  );
  assert.equal(await settledBytes(gpu), before);
});

test('closing the device under a step that nobody waits for gives no warning', async (t) => {
  const { mock } = t.mock.method(process, 'emitWarning', () => {});
  const own = await open('cpu');
  const drafted = await loadModel(own, LLAMA, { draft: LLAMA });
  for await (const _ of drafted.generate(prompt, { maxTokens: 40 })) break;
  await own.close();
  await new Promise((resolve) => setTimeout(resolve, 30));
  assert.deepEqual(mock.calls, []);
});
