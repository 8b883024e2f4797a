// How late a 1 ms timer runs in the example server under 8 generations, of which one faults and one is cancelled.
// If the model has a tokenizer, 60 KB of text is encoded beside them.
// Usage: llm-server.js MODEL_DIR [PROMPT_TOKENS] [NEW_TOKENS]. The clients run in a process of their own.

import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { open } from 'freshet';
import { loadModel } from 'freshet/llm';
import { serve } from '../examples/completion-server.js';
import { summary, withTimer } from './timer-probe.js';

const GENERATIONS = 8;
const [FAULTING, CANCELLED] = [2, 5];
const ROUNDS = 5;
const TEXT_CHARACTERS = 60_000;

async function ask(url, body, cancel) {
  const response = await fetch(url, { method: 'POST', body: JSON.stringify(body) });
  let text = '';
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    text += chunk;
    if (cancel) return [];
  }
  return text.trimEnd().split('\n').map(JSON.parse);
}

function runClients() {
  process.on('message', async ({ url, bodies }) => {
    process.send(await Promise.all(bodies.map((body, index) => ask(url, body, index === CANCELLED))));
  });
  process.on('disconnect', () => process.exit());
  process.send('ready');
}

/** Its words differ, since the tokenizer remembers those that it has seen. */
function longText(round) {
  const word = (_, at) => (36 ** 4 + 131 * at + round).toString(36);
  return Array.from({ length: TEXT_CHARACTERS / 6 }, word).join(' ');
}

function tokenizerOf(model) {
  try {
    return model.tokenizer;
  } catch {
    return undefined;
  }
}

async function measure(folder, promptTokens = 128, maxTokens = 128) {
  const clients = fork(fileURLToPath(import.meta.url));
  await once(clients, 'message');
  const gpu = await open();
  const [model, loadDelays] = await withTimer(() => loadModel(gpu, folder));
  const tokenizer = tokenizerOf(model);
  const server = await serve(model, 0);
  const url = `http://127.0.0.1:${server.address().port}/completions`;
  const { vocabulary } = model.config;
  const bodies = Array.from({ length: GENERATIONS }, (_, row) => ({
    prompt: Array.from({ length: promptTokens + row }, (_, at) => (7919 * row + 104_729 * at) % vocabulary),
    maxTokens,
    stopTokens: [],
  }));
  bodies[FAULTING].prompt[0] = vocabulary;

  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    const text = longText(round);
    const startMs = performance.now();
    clients.send({ url, bodies });
    const encoding = tokenizer?.encode(text);
    const [[answers], delays] = await withTimer(() => once(clients, 'message'));
    const seconds = (performance.now() - startMs) / 1000;
    await encoding;
    const whole = answers.filter((_, row) => row !== FAULTING && row !== CANCELLED);
    assert.ok(answers[FAULTING].at(-1).error, 'A token id out of range went unreported.');
    for (const lines of whole) assert.equal(lines.at(-1).finish, 'length', lines.at(-1).error);
    assert.deepEqual(whole, rounds[0]?.whole ?? whole, 'A round gave other tokens than the first.');
    rounds.push({ whole, delays, tokensPerSecond: whole.flat().length / seconds });
  }
  clients.disconnect();
  server.closeAllConnections();
  await once(server.close(), 'close');
  await gpu.close();

  // The first round also pays for whatever is compiled or allocated at its first use.
  const [first, ...later] = rounds;
  return {
    device: gpu.info.model,
    promptTokens,
    maxTokens,
    timerDelayMs: summary(later.flatMap(({ delays }) => delays)),
    loading: summary(loadDelays),
    firstRound: summary(first.delays),
    tokensPerSecond: later.map(({ tokensPerSecond }) => Math.round(tokensPerSecond)),
  };
}

const [folder, ...sizes] = process.argv.slice(2);
if (process.send) runClients();
else if (folder) console.log(JSON.stringify(await measure(folder, ...sizes.map(Number))));
else {
  console.error('Usage: llm-server.js MODEL_DIR [PROMPT_TOKENS] [NEW_TOKENS]');
  process.exitCode = 2;
}
