// Generations that share the engine. The expected tokens come from `model.forward`, whose logits are checked against
// transformers', and which uses no pages, scheduler or sampler.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { scope } from 'freshet';
import { readSafetensors, writeSafetensors } from 'freshet/io';
import { loadModel } from 'freshet/llm';
import { Engine } from '../../../dist/llm/engine/engine.js';
import { checkSettings } from '../../../dist/llm/engine/options.js';
import { PagedCache } from '../../../dist/llm/engine/paged-cache.js';
import { Runner } from '../../../dist/llm/engine/runner.js';
import { Sequence } from '../../../dist/llm/engine/sequence.js';
import { sizingOf } from '../../../dist/llm/engine/sizing.js';
import { loadParts } from '../../../dist/llm/load.js';
import { Network } from '../../../dist/llm/models/network.js';
import { device, settledBytes, tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';
import { alteredModel, collect, configWith, modelFolder, tokensOf } from '../models.js';

const devices = await tunedDevices();
const [[, gpu]] = devices;
const load = (on, options, folder = modelFolder('qwen2')) => loadModel(on, folder, { dtype: 'f32', ...options });
const plain = await load(gpu);
const { vocabulary, layers, kvHeads, headSize } = plain.config;
/** An eighth of the context. */
const PAGE = 16;
const bytesOf = (pages) => pages * PAGE * (8 * layers * kvHeads * headSize + 4);

const run = async (model, prompt, options) =>
  tokensOf(await collect(model.generate(prompt, { maxTokens: 6, stopTokens: [], ...options })));
const randomTokens = ({ below }, length) => Array.from({ length }, () => below(vocabulary));

/** Greedy tokens, with each step's logits. `adjust(logit, token, output)` changes a logit before the choice. */
async function reference(prompt, count, adjust = (logit) => logit) {
  const cache = plain.cache({ length: prompt.length + count });
  const [tokens, logits] = [[], []];
  while (tokens.length < count) {
    const given = tokens.length === 0 ? prompt : tokens.slice(-1);
    const [read] = scope(() => [plain.forward(gpu.tensor([given], { dtype: 'i32' }), cache).read()]);
    logits.push([...(await read)]);
    const scores = logits.at(-1).map((logit, token) => adjust(logit, token, tokens));
    tokens.push(scores.indexOf(Math.max(...scores)));
  }
  cache.free();
  return { tokens, logits };
}

/** A copy of the model in which the embedding of token 1 is NaN. */
async function poisoned() {
  const folder = alteredModel('qwen2', configWith('qwen2', { tie_word_embeddings: false }));
  const path = join(folder, 'model.safetensors');
  const { tensors } = await readSafetensors(path);
  const embedding = tensors.get('model.embed_tokens.weight');
  const head = tensors.get('lm_head.weight') ?? { ...embedding, data: embedding.data.slice() };
  embedding.data.fill(NaN, embedding.shape[1], 2 * embedding.shape[1]);
  const all = [...tensors.set('lm_head.weight', head)].map(([name, { data, shape }]) => [name, { data, shape }]);
  await writeSafetensors(path, { tensors: new Map(all) });
  return folder;
}

for (const [name, on] of devices) {
  const isEmulated = on.kind === 'cpu' && on.info.parallel;

  test(`tokens are the same in a crowd, from cached prefixes and after preemption, on ${name}`, async () => {
    const random = seeded(1);
    const common = randomTokens(random, 40);
    // The first two are admitted together, and cannot both have a fourth page.
    const rivals = [common, []].map((start) => ({
      prompt: [...start.slice(0, 9), ...randomTokens(random, 3 * PAGE)].slice(0, 3 * PAGE - 1),
      maxTokens: 10,
    }));
    const others = Array.from({ length: isEmulated ? 2 : 20 }, () => ({
      prompt: [...common.slice(0, random.below(41)), ...randomTokens(random, 1 + random.below(12))],
      maxTokens: 1 + random.below(isEmulated ? 10 : 40),
    }));
    const requests = [...rivals, ...others];
    const expected = await Promise.all(requests.map((one) => reference(one.prompt, one.maxTokens)));
    const model = await load(on, { maxCacheBytes: bytesOf(7) });
    const found = await Promise.all(requests.map(({ prompt, maxTokens }) => run(model, prompt, { maxTokens })));
    assert.deepEqual(
      found,
      expected.map(({ tokens }) => tokens),
    );
    const { preemptions, cachedTokens, cacheTokens, running, waiting } = model.stats;
    assert.ok(preemptions > 0 && cachedTokens > 0, JSON.stringify(model.stats));
    assert.deepEqual([cacheTokens.used, running, waiting], [0, 0, 0]);
    model.free();
  });

  test(`each request has its own penalties, biases and log probabilities, on ${name}`, async () => {
    const prompt = randomTokens(seeded(2), 19);
    const requests = [
      { repetitionPenalty: 0.05 },
      { repetitionPenalty: 4, logprobs: 3 },
      { presencePenalty: -3, logprobs: 0 },
      { frequencyPenalty: 0.7, logitBias: { 3: 9, [prompt[0]]: 9 }, repetitionPenalty: 1.1 },
      {},
    ];
    const model = await load(on);
    const all = requests.map((own) => collect(model.generate(prompt, { maxTokens: 8, stopTokens: [], ...own })));
    for (const [index, pieces] of (await Promise.all(all)).entries()) {
      const { repetitionPenalty: factor = 1, presencePenalty = 0, frequencyPenalty = 0, ...own } = requests[index];
      const { tokens, logits } = await reference(prompt, 8, (logit, token, output) => {
        const [x, times] = [logit + (own.logitBias?.[token] ?? 0), output.filter((one) => one === token).length];
        const scaled = times === 0 && !prompt.includes(token) ? x : x < 0 ? x * factor : x / factor;
        return scaled - Math.min(times, 1) * presencePenalty - times * frequencyPenalty;
      });
      assert.deepEqual(tokensOf(pieces), tokens, `request ${index}`);
      for (const [step, { token, logprob, topLogprobs }] of pieces.entries()) {
        assert.equal(topLogprobs?.length, own.logprobs);
        if (own.logprobs === undefined) continue;
        const total = Math.log(logits[step].reduce((sum, logit) => sum + Math.exp(logit), 0));
        const ranked = [...logits[step].keys()].sort((a, b) => logits[step][b] - logits[step][a]);
        assert.deepEqual(
          topLogprobs.map((top) => top.token),
          ranked.slice(0, own.logprobs),
        );
        for (const one of [{ token, logprob }, ...topLogprobs])
          assert.ok(Math.abs(one.logprob - (logits[step][one.token] - total)) < 1e-3);
      }
    }
    model.free();
  });

  test(`NaN fails its own request, and neither its pages nor its prefix hurt a later one, on ${name}`, async () => {
    const model = await load(on, { maxCacheBytes: bytesOf(4) }, await poisoned());
    const options = { logitBias: { 1: -Infinity } };
    const sound = Array.from({ length: 20 }, (_, i) => 2 + i);
    const { tokens } = await reference(sound, 6, (logit, token) => (token === 1 ? -Infinity : logit));
    const fault = { name: 'DeviceFault', row: 0, message: /NaN, or none is finite/ };
    // This fills every page with NaN.
    await assert.rejects(run(model, Array(4 * PAGE - 1).fill(1)), fault);
    assert.equal(model.stats.cacheTokens.reusable, 0);
    const [first] = await Promise.all([
      run(model, sound, options),
      assert.rejects(run(model, [...sound, 1, 2]), fault),
    ]);
    assert.deepEqual([first, await run(model, sound, options)], [tokens, tokens]);
    model.free();
  });

  test(`freeing a model rejects its running generations, and leaves nothing, on ${name}`, async () => {
    const before = await settledBytes(on);
    const model = await load(on);
    const pieces = model.generate([1], { maxTokens: 30, stopTokens: [] });
    await pieces.next();
    const starting = model.generate(Array(100).fill(2)).next();
    await setTimeout(1);
    model.free();
    await assert.rejects(pieces.next(), /model was freed while this generation was running/);
    await starting.catch(({ message }) => assert.match(message, /model was freed/));
    assert.equal((await on.memory()).liveBytes, before);
  });
}

test('decode steps of one size share a graph, whatever their sampling, and take no more memory', async (t) => {
  const [, tuned] = devices.at(-1);
  const model = await load(tuned);
  const loaded = await settledBytes(tuned);
  const graphs = t.mock.method(tuned, 'graph');
  const options = { temperature: 3, topK: 40, topP: 0.9, seed: 2 ** 53 - 1, presencePenalty: 1, logprobs: 1 };
  assert.deepEqual(await run(model, [1, 2], options), await run(plain, [1, 2], options));
  assert.equal(graphs.mock.callCount(), 0);
  assert.equal((await tuned.memory()).liveBytes, loaded);
  model.free();
});

test('a seed gives the same tokens alone and in a crowd, and other rows of a batch get others', async () => {
  const options = { temperature: 2, seed: 5, maxTokens: 12, stopTokens: [] };
  const alone = await run(plain, [4, 5], options);
  const others = [1, 2, 3].map((seed) => run(plain, [seed], { temperature: 1, topP: 0.5, seed }));
  const [batch] = await Promise.all([collect(plain.generateBatch(Array(2).fill([4, 5]), options)), ...others]);
  assert.deepEqual(tokensOf(batch, 0), alone);
  assert.notDeepEqual(tokensOf(batch, 1), alone);
});

test('a second turn computes only its new tokens', async () => {
  const random = seeded(3);
  const prompt = randomTokens(random, 21);
  const turn = [...prompt, ...(await run(plain, prompt)), ...randomTokens(random, 9)];
  const second = plain.generate(turn, { maxTokens: 6, stopTokens: [] });
  assert.deepEqual(tokensOf(await collect(second)), (await reference(turn, 6)).tokens);
  // The first answer's last token was never fed back.
  assert.deepEqual(second.usage, { promptTokens: 36, cachedTokens: 26, outputTokens: 6 });
});

test('prompts that arrive together compute their common pages once', async () => {
  const prompt = randomTokens(seeded(6), 3 * PAGE + 1);
  const pieces = plain.generateBatch(Array(5).fill(prompt), { maxTokens: 2, stopTokens: [] });
  assert.deepEqual(tokensOf(await collect(pieces), 4), (await reference(prompt, 2)).tokens);
  assert.equal(pieces.usage.cachedTokens, 4 * 3 * PAGE);
});

test("a row with masks is in at least every other step, with a GPU's depth of steps in flight", async () => {
  const { config, weights } = await loadParts(gpu, modelFolder('qwen2'), { dtype: 'f32' });
  const network = new Network(config, weights);
  const engine = new Engine(network, { ...sizingOf(network), ahead: 6 });
  const { sampling } = checkSettings({}, config);
  const everything = new Uint32Array(Math.ceil(vocabulary / 32)).fill(~0);
  const steps = await new Promise((resolve, fail) => {
    const receive = () => {
      if (masked.unread === 0) masked.mask = everything;
      if (masked.tokens.length === masked.mostTokens) resolve(free.tokens.length - 1);
    };
    const [free, masked] = [100, 10].map((count) => new Sequence({ receive, fail }, 0, [1], count, sampling));
    masked.mask = everything;
    for (const sequence of [free, masked]) engine.add(sequence);
  });
  assert.ok(steps <= 20, `${steps} steps`);
  engine.free();
  network.free();
});

test("a sequence that passes LongRoPE's original context is computed again, as a prompt of that length would be", async () => {
  const model = await load(gpu, {}, modelFolder('phi3'));
  const prompt = Array.from({ length: 35 }, (_, i) => 3 + i);
  const pieces = await collect(model.generate(prompt, { maxTokens: 8, stopTokens: [], logprobs: 0 }));
  for (const [step, { token, logprob }] of pieces.entries()) {
    const [cache, given] = [model.cache({ length: 64 }), [...prompt, ...tokensOf(pieces).slice(0, step)]];
    const logs = await model
      .forward(gpu.tensor([given], { dtype: 'i32' }), cache)
      .logSoftmax()
      .read();
    assert.ok(Math.abs(logs[token] - logprob) < 1e-3, `step ${step}`);
  }
  model.free();
});

test('a reader that stops gives up its pages, and loses nothing when it goes on', async () => {
  const pieces = plain.generate([7], { maxTokens: 120, stopTokens: [] });
  const { value } = await pieces.next();
  while (plain.stats.running > 0) await setTimeout(1);
  assert.deepEqual([plain.stats.waiting, plain.stats.cacheTokens.used], [1, 0]);
  assert.deepEqual(tokensOf([value, ...(await collect(pieces))]), (await reference([7], 120)).tokens);
});

test('maxCacheBytes bounds a row, and must allow a page', async () => {
  const before = await settledBytes(gpu);
  await assert.rejects(load(gpu, { maxCacheBytes: 100 }), /maxCacheBytes is 100, but this model needs/);
  await assert.rejects(load(gpu, { maxCacheBytes: '1' }), /must be a number/);
  assert.equal((await gpu.memory()).liveBytes, before);
  const model = await load(gpu, { maxCacheBytes: bytesOf(2) });
  assert.throws(() => model.generate(Array(2 * PAGE).fill(1)), /the 32 that maxCacheBytes allows/);
  const pieces = await collect(model.generate(Array(29).fill(1), { stopTokens: [] }));
  assert.deepEqual(
    pieces.map(({ finish }) => finish),
    [undefined, undefined, 'length'],
  );
  model.free();
});

test('a step that fails as a command fails the running requests, and the engine serves those that wait', async (t) => {
  const model = await load(gpu, { maxCacheBytes: bytesOf(2) });
  const prompt = randomTokens(seeded(4), 20);
  const { send } = Runner.prototype;
  const sends = t.mock.method(Runner.prototype, 'send');
  sends.mock.mockImplementationOnce(function (plan) {
    plan.data[plan.layout.table.start] = 99;
    return send.call(this, plan);
  }, 1);
  const [first, second] = await Promise.allSettled([run(model, prompt), run(model, prompt.toReversed())]);
  assert.match(first.reason.message, /a page is not among/);
  assert.deepEqual(second.value, (await reference(prompt.toReversed(), 6)).tokens);
  assert.deepEqual(await run(model, prompt), (await reference(prompt, 6)).tokens);
  model.free();
});

test('the cache grows under running requests, as far as the device allows', async (t) => {
  const small = await device({ memoryLimitBytes: 4 << 20 });
  const model = await load(small);
  const first = model.stats.cacheTokens.total;
  const random = seeded(5);
  const prompts = Array.from({ length: 48 }, () => randomTokens(random, 30));
  // What another process takes shows only when an allocation fails.
  const ballast = small.main.zeros('u8', 3 << 20);
  t.mock.method(small, 'memory', async () => ({ liveBytes: 0, usedBytes: 0, totalBytes: 1 << 30 }));
  const options = { maxTokens: 8, stopTokens: [] };
  const [found, expected] = await Promise.all(
    [model, plain].map((one) => collect(one.generateBatch(prompts, options))),
  );
  for (const row of prompts.keys()) assert.deepEqual(tokensOf(found, row), tokensOf(expected, row));
  const { total } = model.stats.cacheTokens;
  assert.ok(total > first && total < prompts.length * 38, `${first} grew to ${total}`);
  ballast.free();
  model.free();
});

test('a cache that has grown leaves none of its old arrays in the pool', async () => {
  const parts = await loadParts(gpu, modelFolder('qwen2'), { dtype: 'f32' });
  const [network, stream] = [new Network(parts.config, parts.weights), gpu.stream()];
  await settledBytes(gpu);
  const cache = new PagedCache(stream, network, 0, PAGE);
  assert.ok(await cache.growTo(64, 1024));
  for (const array of [cache.history, ...cache.model.keys, ...cache.model.values]) array.assign(0);
  assert.ok(await cache.growTo(128, 1024));
  assert.ok((await gpu.memory()).cachedBytes < bytesOf(64) / 2);
  for (const each of [stream, network]) each.free();
});

test('a prepared runner takes over in the middle of generations, with the graphs that they need', async (t) => {
  const [, on] = devices.at(-1);
  const before = await settledBytes(on);
  const parts = await loadParts(on, modelFolder('qwen2'), { dtype: 'f32' });
  const network = new Network(parts.config, parts.weights);
  const engine = new Engine(network, { ...sizingOf(parts), slots: 2, firstPages: 4 });
  const { send } = Runner.prototype;
  const runners = new Map();
  let prepared;
  // The first runner is held back in its third step until the second is ready.
  t.mock.method(Runner.prototype, 'send', async function (plan) {
    const isEmpty = plan.data[plan.layout.positions.start] < 0;
    if (!isEmpty) runners.set(this, (runners.get(this) ?? 0) + 1);
    if (!isEmpty && runners.size === 1 && runners.get(this) === 3) prepared = await engine.prepare().then(() => true);
    // The rehearsal's prompts would take minutes in a GPU's kernels on the CPU device.
    return isEmpty && plan.layout.tokens > 32 ? { sampled: undefined } : send.call(this, plan);
  });
  const prompts = [
    [5, 6, 7],
    [9, 8, 7, 6, 5],
  ];
  const { sampling } = checkSettings({}, parts.config);
  const found = await Promise.all(
    prompts.map(
      (prompt) =>
        new Promise((resolve, fail) => {
          const receive = (sequence) => {
            if (sequence.tokens.length < sequence.mostTokens) return;
            engine.end(sequence);
            resolve(sequence.tokens.slice(prompt.length));
          };
          engine.add(new Sequence({ receive, fail }, 0, prompt, 8, sampling));
        }),
    ),
  );
  for (const [i, prompt] of prompts.entries()) assert.deepEqual(found[i], (await reference(prompt, 8)).tokens);
  assert.deepEqual([prepared, ...runners.values()], [true, 3, 5]);
  assert.equal(engine.stats.cacheTokens.total, 2048);
  const abandoned = new Engine(network, sizingOf(parts));
  const preparing = abandoned.prepare();
  for (const each of [engine, abandoned, network]) each.free();
  await preparing;
  assert.equal(await settledBytes(on), before);
});

test('a prepared cache grows to keep prefixes only when evicted ones are asked for again', async (t) => {
  const [, on] = devices.at(-1);
  const parts = await loadParts(on, modelFolder('qwen2'), { dtype: 'f32' });
  const network = new Network(parts.config, parts.weights);
  const engine = new Engine(network, { ...sizingOf(parts, Infinity), slots: 1 });
  // A step only has to write the cache, which growing then copies.
  t.mock.method(Runner.prototype, 'send', async function () {
    const { history, model } = this.cache;
    for (const array of [history, ...model.keys, ...model.values]) array.assign(0);
    return { sampled: Promise.resolve({ tokens: [0], logprobs: new Map() }) };
  });
  await engine.prepare();
  const { sampling } = checkSettings({}, parts.config);
  const random = seeded(1);
  // Together they are one and a half times the prepared cache.
  const prompts = Array.from({ length: 24 }, () => randomTokens(random, 4 * PAGE));
  async function askAll() {
    const before = engine.stats.cachedTokens;
    for (const prompt of prompts) {
      await new Promise((resolve, fail) => {
        const receive = (sequence) => resolve(engine.end(sequence));
        engine.add(new Sequence({ receive, fail }, 0, prompt, 1, sampling));
      });
    }
    return { cached: engine.stats.cachedTokens - before, total: engine.stats.cacheTokens.total };
  }
  assert.deepEqual(await askAll(), { cached: 0, total: 1024 });
  assert.equal((await askAll()).total, 2048);
  assert.equal((await askAll()).cached, 24 * (4 * PAGE - 1));
  for (const each of [engine, network]) each.free();
});
