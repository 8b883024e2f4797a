// The example server: generations that share a model do not disturb each other.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { loadModel } from 'freshet/llm';
import { serve } from '../../../examples/completion-server.js';
import { device } from '../../support/devices.js';
import { jsonOf, modelFolder } from '../models.js';

const gpu = await device();
const model = await loadModel(gpu, modelFolder('llama'), { dtype: 'f32' });
/** The model as the server sees it, so that a test can tell how each generation ended. */
const endings = [];
async function* watched(steps) {
  let finished = false;
  try {
    for await (const step of steps) {
      finished = step.finish !== undefined;
      yield step;
    }
  } finally {
    endings.push(finished);
  }
}
const server = await serve({ generate: (...call) => watched(model.generate(...call)) }, 0);
after(() => server.close().closeAllConnections());
const url = `http://127.0.0.1:${server.address().port}/completions`;
const { completions } = jsonOf('llama', 'reference.json');

const post = (body) => fetch(url, { method: 'POST', body: typeof body === 'string' ? body : JSON.stringify(body) });
const linesOf = async (response) => (await response.text()).trimEnd().split('\n').map(JSON.parse);

async function complete({ prompt, tokens, text }) {
  const lines = await linesOf(await post({ ...(prompt.messages ? prompt : { prompt }), maxTokens: 32 }));
  assert.deepEqual(
    lines.map((line) => line.token),
    tokens,
  );
  assert.equal(lines.map((line) => line.text).join(''), text);
}

async function fault() {
  const lines = await linesOf(await post({ prompt: [5, 100_000, 6] }));
  assert.equal(lines.length, 1);
  assert.match(lines[0].error, /100000/);
}

async function hangUp() {
  const reader = (await post({ prompt: 'A long one', maxTokens: 1000, stopTokens: [] })).body.getReader();
  await reader.read();
  await reader.cancel();
}

test('of 8 generations at once, one that faults and one that is cancelled leave the others as transformers has them', async () => {
  const [first, second] = [completions, completions.map((known) => ({ ...known, prompt: known.promptTokens }))];
  await Promise.all([...first.map(complete), fault(), hangUp(), ...second.map(complete)]);
  while (endings.length < 8) await sleep(5);
  assert.equal(endings.filter(Boolean).length, 6);
});

test('a bad request is refused, and the server goes on', async () => {
  for (const [body, status] of [
    ['{', 400],
    ['null', 400],
    [{}, 400],
    [{ prompt: 'x', temperature: -1 }, 400],
    [{ prompt: 'x', maxTokens: 1e9 }, 400],
    [{ prompt: Array(1025).fill(5) }, 400],
    [{ prompt: 'x y'.repeat(5000) }, 400],
    [{ messages: [{ role: 'cat', content: '' }] }, 400],
    [{ prompt: 'x'.repeat(70_000) }, 413],
  ]) {
    const response = await post(body);
    assert.equal(response.status, status, JSON.stringify(body).slice(0, 60));
    assert.ok((await response.json()).error);
  }
  assert.equal((await fetch(url)).status, 404);
  await complete(completions[0]);
});
