// Seeded traffic with drafts, whose widths change at random. Each request must get what an engine with no draft gives it.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { loadModel } from 'freshet/llm';
import { Runner } from '../../../dist/llm/engine/runner.js';
import { settledBytes, tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';
import { collect, modelFolder, tokensOf } from '../models.js';
import { changed, delayReads, engineOf, forceWidths, noisy } from './support.js';

const devices = await tunedDevices();
const [[, gpu]] = devices;
/** More make a longer sweep. */
const ROUNDS = Number(process.env.FRESHET_TEST_ROUNDS ?? 1);
const WIDTHS = [1, 2, 3, 5, 5, 5];

/** A draft draws with the temperature and the seed alone, so only with the first two can it always be right. */
const settingsOf = ({ below }) => [
  {},
  { temperature: 0.8, seed: below(1e6), logprobs: 2 },
  { temperature: 1.5, topK: 9, topP: 0.9, minP: 0.02, seed: below(1e6) },
  { repetitionPenalty: 1.3, presencePenalty: 0.2, frequencyPenalty: 0.3, logprobs: 0 },
  { logitBias: { [below(64)]: 3, [below(64)]: -Infinity }, repetitionPenalty: 0.3 },
  { temperature: 1, seed: below(1e6), stopTokens: Array.from({ length: 4 }, () => below(64)) },
];

/** Some are the same, and many share a prefix. */
function requestsOf(random, { count, longest, most, kinds = 6 }) {
  const { below, pick, chance } = random;
  const tokens = (length) => Array.from({ length }, () => below(64));
  const [common, requests] = [tokens(longest), []];
  while (requests.length < count) {
    const prompt = [...common.slice(0, below(longest)), ...tokens(1 + below(4))].slice(0, longest);
    const options = { ...pick(settingsOf(random).slice(0, kinds)), maxTokens: 2 + below(most) };
    requests.push({ prompt, options, afterMs: below(2) * below(200) });
    if (chance(0.3)) requests.push(requests.at(-1));
  }
  return requests;
}

function assertSame(found, expected, what) {
  const brief = (pieces) =>
    pieces.map(({ token, finish, topLogprobs }) => [token, finish, topLogprobs?.map((top) => top.token)]);
  assert.deepEqual(brief(found), brief(expected), what);
  for (const [i, { logprob = 0 }] of found.entries())
    assert.ok(Math.abs(logprob - (expected[i].logprob ?? 0)) < 1e-3, what);
}

/** Gives the stats of the engine with the draft. */
async function compare(t, on, folder, options, { sizing, widths = WIDTHS, seed = 0, ...shape }) {
  const plain = await engineOf(gpu, folder, { ...options, draft: undefined });
  const drafted = await engineOf(on, folder, options, sizing);
  // As loading does, this writes to the cache before it first grows.
  forceWidths(t, () => 3);
  await drafted.run([1], { maxTokens: 3 });
  drafted.engine.forget();
  t.mock.restoreAll();
  for (let round = 0; round < ROUNDS; round++) {
    const random = seeded(seed + 100 * round);
    const requests = requestsOf(random, shape);
    const expected = await Promise.all(requests.map(({ prompt, options }) => plain.run(prompt, options)));
    forceWidths(t, () => random.pick(widths));
    delayReads(t, random);
    const found = await Promise.all(
      requests.map(({ prompt, options, afterMs }) => setTimeout(afterMs).then(() => drafted.run(prompt, options))),
    );
    t.mock.restoreAll();
    for (const i of found.keys()) assertSame(found[i], expected[i], `Round ${round}: ${JSON.stringify(requests[i])}`);
  }
  const { stats } = drafted.engine;
  assert.deepEqual([stats.cacheTokens.used, stats.running, stats.waiting], [0, 0, 0]);
  assert.ok(
    stats[options.draft === 'lookup' && on !== gpu ? 'draftedTokens' : 'acceptedTokens'] > 0,
    JSON.stringify(stats),
  );
  for (const each of [plain, drafted]) each.free();
  return stats;
}

const QWEN = modelFolder('qwen2');
const TIGHT = { pageTokens: 4, mostPages: 20, firstPages: 2, stepTokens: 24, mixedTokens: 8 };

for (const [name, on] of devices) {
  const isEmulated = on.kind === 'cpu' && on.info.parallel;
  const load = isEmulated
    ? { count: 2, longest: 6, most: 12, widths: [1, 3, 3], seed: 2 }
    : { count: 10, longest: 30, most: 40 };

  for (const draft of ['a model', 'lookup']) {
    test(`drafts from ${draft} change no request's tokens, with shared prefixes and preemption, on ${name}`, async (t) => {
      const options = { draft: draft === 'lookup' ? draft : await noisy('qwen2') };
      const stats = await compare(t, on, QWEN, options, { ...load, sizing: TIGHT });
      assert.ok(stats.acceptedTokens < stats.draftedTokens);
      assert.ok(isEmulated || (stats.preemptions > 0 && stats.cachedTokens > 0), JSON.stringify(stats));
    });
  }
}

test('a model that drafts for itself is always right, so its cache has kept up', async (t) => {
  const shape = { count: 12, longest: 30, most: 40, kinds: 2, sizing: TIGHT, seed: 1 };
  const stats = await compare(t, gpu, QWEN, { draft: QWEN }, shape);
  assert.equal(stats.acceptedTokens, stats.draftedTokens);
});

test("drafts stop at the end of either context, and at LongRoPE's", async (t) => {
  const long = { count: 3, longest: 40, most: 60 };
  await compare(t, gpu, modelFolder('gpt2'), { draft: modelFolder('gpt2') }, long);
  await compare(t, gpu, modelFolder('phi3'), { draft: await noisy('phi3') }, long);
  const short = await changed('qwen2', () => {}, { max_position_embeddings: 32 });
  const stats = await compare(t, gpu, QWEN, { draft: short }, { ...long, longest: 20, kinds: 2 });
  assert.equal(stats.acceptedTokens, stats.draftedTokens);
});

test('windows, experts, packed weights and an fp8 cache give their own tokens', async (t) => {
  const shape = { count: 3, longest: 12, most: 30 };
  await compare(t, gpu, modelFolder('gemma3-text'), { draft: await noisy('gemma3-text') }, shape);
  await compare(t, gpu, modelFolder('qwen3-moe'), { draft: await noisy('qwen3-moe') }, shape);
  await compare(
    t,
    gpu,
    modelFolder('mistral'),
    { draft: await noisy('mistral'), quantize: 'int8', cacheDtype: 'fp8' },
    shape,
  );
});

test('the two models may pad one vocabulary to different sizes', async (t) => {
  const pad = (tensors) => {
    for (const [key, { data, shape }] of tensors) {
      // The added tokens are like the first ones, but likelier.
      const longer = () => Float32Array.from([...data, ...data.slice(0, 32 * shape[1]).map((x) => 1.1 * x)]);
      if (shape[0] === 320) tensors.set(key, { data: longer(), shape: shape.with(0, 352) });
    }
  };
  const [usual, padded] = [modelFolder('llama'), await changed('llama', pad, { vocab_size: 352 })];
  const shape = { count: 3, longest: 12, most: 30 };
  await compare(t, gpu, usual, { draft: padded }, shape);
  await compare(t, gpu, padded, { draft: usual }, shape);
});

test("NaN fails a row only if it is in that row's own tokens, and not in a rejected draft", async (t) => {
  const poison = (tensors) => {
    const embedding = tensors.get('model.embed_tokens.weight');
    if (!tensors.has('lm_head.weight')) tensors.set('lm_head.weight', { ...embedding, data: embedding.data.slice() });
    embedding.data.fill(NaN, bad * embedding.shape[1], (bad + 1) * embedding.shape[1]);
  };
  const plain = await engineOf(gpu, QWEN);
  const [prompt, maxTokens] = [[5, 6, 7], 12];
  const tokens = tokensOf(await plain.run(prompt, { maxTokens }));
  const bad = tokens.find((token, i) => i > 2 && tokens.indexOf(token) === i && !prompt.includes(token));
  // The draft does not know of the bias, so it proposes the bad token.
  const avoiding = { maxTokens, logitBias: { [bad]: -Infinity } };
  const expected = await plain.run(prompt, avoiding);
  const drafted = await engineOf(gpu, await changed('qwen2', poison, { tie_word_embeddings: false }), { draft: QWEN });
  forceWidths(t, () => 5);
  delayReads(t, seeded(1));
  const message = new RegExp(`NaN.* after ${prompt.length + tokens.indexOf(bad) + 1} tokens`);
  const [found] = await Promise.all([
    drafted.run(prompt, avoiding),
    assert.rejects(drafted.run(prompt, { maxTokens }), { name: 'DeviceFault', message }),
  ]);
  assertSame(found, expected);
  assertSame(await drafted.run(prompt, avoiding), expected);
  for (const each of [plain, drafted]) each.free();
});

test('the sampled distribution is that of the model, and not of its draft', async (t) => {
  const [prompt, CALLS, ROWS, options] = [[3, 1, 4], 40, 8, { temperature: 2, topK: 2, maxTokens: 4, stopTokens: [] }];
  const model = await loadModel(gpu, QWEN, { dtype: 'f32', draft: await noisy('qwen2') });
  let expected = new Map([[prompt, CALLS * ROWS]]);
  for (let step = 0; step < options.maxTokens; step++) {
    const longer = new Map();
    for (const [tokens, count] of expected) {
      const cache = model.cache({ length: 8 });
      const logits = await model.forward(gpu.tensor([tokens], { dtype: 'i32' }), cache).read();
      const [first, second] = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
      const share = 1 / (1 + Math.exp((logits[second] - logits[first]) / options.temperature));
      longer.set([...tokens, first], count * share).set([...tokens, second], count * (1 - share));
      cache.free();
    }
    expected = longer;
  }
  forceWidths(t, () => 3);
  const counts = new Map([...expected.keys()].map((tokens) => [`${tokens}`, 0]));
  for (let seed = 0; seed < CALLS; seed++) {
    const pieces = await collect(model.generateBatch(Array(ROWS).fill(prompt), { ...options, seed }));
    for (let row = 0; row < ROWS; row++) {
      const key = `${[...prompt, ...tokensOf(pieces, row)]}`;
      counts.set(key, counts.get(key) + 1);
    }
  }
  assert.equal(counts.size, 16);
  const chiSquare = [...expected].reduce(
    (sum, [tokens, count]) => sum + (counts.get(`${tokens}`) - count) ** 2 / count,
    0,
  );
  // With 15 degrees of freedom, chance exceeds this once in a thousand times.
  assert.ok(chiSquare < 37.7, `${chiSquare}`);
  const { draftedTokens, acceptedTokens } = model.stats;
  assert.ok(acceptedTokens > 30 && acceptedTokens < draftedTokens - 30, `${acceptedTokens} of ${draftedTokens}`);
  model.free();
});

test('a prepared runner takes over between steps that speculate, and freeing leaves nothing', async (t) => {
  const [, on] = devices.at(-1);
  const plain = await engineOf(gpu, QWEN);
  const expected = await plain.run([5, 6, 7], { maxTokens: 16 });
  plain.free();
  const before = await settledBytes(on);
  const drafted = await engineOf(on, QWEN, { draft: QWEN }, { slots: 1, firstPages: 4 });
  forceWidths(t, () => 3);
  const { speculate } = Runner.prototype;
  const runners = new Set();
  let steps = 0;
  // Most of the rehearsal would take minutes in a GPU's kernels on the CPU device.
  for (const method of ['send', 'catchUp']) {
    const send = Runner.prototype[method];
    t.mock.method(Runner.prototype, method, function (plan) {
      return plan.data[plan.layout.positions.start] < 0 ? { sampled: undefined } : send.call(this, plan);
    });
  }
  t.mock.method(Runner.prototype, 'speculate', async function (plan) {
    const { rows, width } = plan.layout;
    if (!plan.chunks[0].samples) return rows === 2 && width === 2 ? speculate.call(this, plan) : { sampled: undefined };
    runners.add(this);
    if (++steps === 2) await drafted.engine.prepare();
    const { sampled } = await speculate.call(this, plan);
    return { sampled: sampled.finally(() => setTimeout(20)) };
  });
  assertSame(await drafted.run([5, 6, 7], { maxTokens: 16 }), expected);
  const { draftedTokens, acceptedTokens } = drafted.engine.stats;
  assert.deepEqual([runners.size, acceptedTokens], [2, draftedTokens]);
  const running = assert.rejects(drafted.run([1], { maxTokens: 100 }), /model was freed/);
  while (drafted.engine.stats.draftedTokens === draftedTokens) await setTimeout(1);
  drafted.free();
  await running;
  assert.equal(await settledBytes(on), before);
});
