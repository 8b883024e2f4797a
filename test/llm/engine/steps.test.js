// Generations that share the graph of their decode step, and those that outlive their model.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { scope } from 'freshet';
import { loadModel } from 'freshet/llm';
import { settledBytes, tunedDevices } from '../../support/devices.js';
import { modelFolder } from '../models.js';

const devices = await tunedDevices();
const load = (gpu) => loadModel(gpu, modelFolder('llama'), { dtype: 'f32' });
const live = async (gpu) => (await gpu.memory()).liveBytes;

async function tokensOf(model, prompt, options) {
  const tokens = [];
  for await (const { token } of model.generate(prompt, { maxTokens: 5, stopTokens: [], ...options }))
    tokens.push(token);
  return tokens;
}

const [, tuned] = devices.at(-1);

test('generations of one shape share a graph, and keep their own settings, caches and faults', async (t) => {
  const empty = await settledBytes(tuned);
  const model = await load(tuned);
  const loaded = await live(tuned);
  const graphs = t.mock.method(tuned, 'graph');
  const first = { temperature: 3, topK: 40, topP: 0.9, seed: 2 ** 53 - 1 };
  const second = { temperature: 50, topK: 90, topP: 0.99, seed: 1, stopTokens: [-5, -6] };
  // The one that records the graph faults, and is gone before the others start.
  await assert.rejects(tokensOf(model, [-1], second), { name: 'DeviceFault' });
  const together = await Promise.all([
    tokensOf(model, [1, 2], first),
    tokensOf(model, [3], second),
    tokensOf(model, [1, 2], { ...first, topK: 1 }),
    tokensOf(model, [1, 2]),
  ]);
  assert.equal(graphs.mock.callCount(), 1);
  assert.deepEqual(together[2], together[3]);
  assert.equal(await live(tuned), loaded);
  model.free();
  assert.equal(await live(tuned), empty);

  // On the CPU device, this one runs no graph.
  const other = await load(devices[0][1]);
  assert.deepEqual(await tokensOf(other, [1, 2], first), together[0]);
  assert.deepEqual(await tokensOf(other, [3], second), together[1]);
  other.free();
});

test('generations with a repetition penalty share a graph of their own, and keep their own tokens and factors', async (t) => {
  const [model, plain] = await Promise.all([tuned, devices[0][1]].map(load));
  const logitsAfter = async (tokens) => {
    const cache = plain.cache({ length: 32 });
    const logits = scope(() => plain.forward(devices[0][1].tensor([tokens], { dtype: 'i32' }), cache));
    const values = [...(await logits.read())];
    for (const each of [logits, cache]) each.free();
    return values;
  };
  const graphs = t.mock.method(tuned, 'graph');
  for (const [prompt, factor] of [
    [[5, 9, 40], 0.05],
    [[7], 4],
    [[5, 9, 40], 1],
  ]) {
    const all = [...prompt];
    while (all.length < prompt.length + 5) {
      const scores = (await logitsAfter(all)).map((x, token) =>
        !all.includes(token) ? x : x < 0 ? x * factor : x / factor,
      );
      all.push(scores.indexOf(Math.max(...scores)));
    }
    assert.deepEqual(await tokensOf(model, prompt, { repetitionPenalty: factor }), all.slice(prompt.length));
  }
  // Loading has recorded the step that has no penalty.
  assert.equal(graphs.mock.callCount(), 1);
  for (const each of [model, plain]) each.free();
});

test('a generation goes on when newer graphs have pushed its own out', async () => {
  const model = await load(tuned);
  const expected = await tokensOf(model, [1], { maxTokens: 9 });
  const tokens = [];
  for await (const { token } of model.generate([1], { maxTokens: 9, stopTokens: [] })) {
    if (tokens.push(token) > 1) continue;
    for (let i = 2; i < 19; i++) await tokensOf(model, [1], { maxTokens: 2, stopTokens: Array(8 * i).fill(-1) });
  }
  assert.deepEqual(tokens, expected);
  model.free();
});

for (const [name, gpu] of devices) {
  test(`freeing a model rejects its running generations, and leaves nothing, on ${name}`, async () => {
    const model = await load(gpu);
    const pieces = model.generate([1], { maxTokens: 30, stopTokens: [] });
    await pieces.next();
    model.free();
    await assert.rejects(pieces.next(), /model was freed while this generation was running/);
    assert.equal(await live(gpu), 0);
  });
}
