// The rate of generation through the server, with streaming, as a share of the library's own in the same process.
// Usage: llm-server.js MODEL [ROUNDS] [SCALE], where SCALE shrinks the workloads for a slow device.
// With `--paced` for MODEL, a stand-in makes 20,000 tokens a second with no device, which shows the server's own cost.
// The clients run in a process of their own. Every run has fresh prompts, so the prefix cache gives nothing.

import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { text as textOf } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { open } from 'freshet';
import { loadModel } from 'freshet/llm';
import { createHandler } from 'freshet/serve';
import { median } from './median.js';
import { summary, withTimer } from './timer-probe.js';

const between100And1024 = (at) => 100 + ((at * 7919) % 925);
const WORKLOADS = {
  '64 users, 512 in and 128 out': { count: 64, lengths: () => [512, 128] },
  '256 requests of 100 to 1,024': { count: 256, lengths: (at) => [at, 31 * at + 7].map(between100And1024) },
};
const STEP_MS = (1000 * 256) / 20_000;

/** The same in both processes, so that prompts need not pass between them. */
function requestsOf({ workload, scale, vocabulary, run }) {
  const { count, lengths } = WORKLOADS[workload];
  let state = 1 + 65_537 * run;
  const nextId = () => {
    state = (state * 48_271) % 2_147_483_647;
    return state % vocabulary;
  };
  return Array.from({ length: Math.ceil(count * scale) }, (_, at) => {
    const [length, maxTokens] = lengths(at).map((tokens) => Math.ceil(tokens * scale));
    return { prompt: Array.from({ length }, nextId), maxTokens };
  });
}

async function streamAll({ port, ...job }) {
  const stream_options = { include_usage: true };
  const bodies = requestsOf(job).map(({ prompt, maxTokens }) =>
    JSON.stringify({ prompt, max_tokens: maxTokens, temperature: 0, ignore_eos: true, stream: true, stream_options }),
  );
  const startMs = performance.now();
  const streams = await Promise.all(
    bodies.map(async (body) => {
      const sent = request({ host: '127.0.0.1', port, path: '/v1/completions', method: 'POST' }).end(body);
      return textOf((await once(sent, 'response'))[0]);
    }),
  );
  const ms = performance.now() - startMs;
  const counts = streams.map((text) => {
    assert.ok(text.endsWith('data: [DONE]\n\n'), text.slice(-300));
    return JSON.parse(text.split('data: ').at(-2)).usage.completion_tokens;
  });
  return { ms, tokens: counts.reduce((sum, count) => sum + count) };
}

async function generateAll(model, requests) {
  const startMs = performance.now();
  let tokens = 0;
  await Promise.all(
    requests.map(async ({ prompt, maxTokens }) => {
      for await (const _ of model.generate(prompt, { maxTokens, stopTokens: [] })) tokens++;
    }),
  );
  return { ms: performance.now() - startMs, tokens };
}

/** Gives every row a token at each step of a fixed clock. Like the engine, it runs ahead of a reader that is late. */
function pacedModel() {
  const steps = new Map();
  function until(step) {
    const waitMs = step * STEP_MS - performance.now();
    if (waitMs > 0 && !steps.has(step))
      steps.set(
        step,
        sleep(waitMs).then(() => steps.delete(step)),
      );
    return steps.get(step);
  }
  async function* pieces({ maxTokens }) {
    const first = Math.ceil(performance.now() / STEP_MS);
    for (let at = 1; at <= maxTokens; at++) {
      await until(first + at);
      yield { row: 0, token: at, text: ' word', finish: at === maxTokens ? 'length' : undefined };
    }
  }
  const generate = (_, options) => Object.assign(pieces(options), { usage: { promptTokens: 0, cachedTokens: 0 } });
  const config = { vocabulary: 128_256, stopTokens: [] };
  return { task: 'generate', config, tokenizer: {}, generate, generateBatch: generate };
}

async function timed(work) {
  const before = process.cpuUsage();
  const [{ ms, tokens }, delays] = await withTimer(work);
  const { user, system } = process.cpuUsage(before);
  return { tokens, perSecond: (1000 * tokens) / ms, cpuUs: (user + system) / tokens, lateMs: summary(delays).p99 };
}

async function measure(source, rounds = 3, scale = 1) {
  const clients = fork(fileURLToPath(import.meta.url));
  await once(clients, 'message');
  const gpu = source === '--paced' ? undefined : await open();
  const maxCacheBytes = gpu?.kind === 'cpu' ? 2 ** 30 : Infinity;
  const model = gpu ? await loadModel(gpu, source, { maxCacheBytes }) : pacedModel();
  if (gpu) await model.prepare();
  const server = createServer({ keepAliveTimeout: 600_000 }, createHandler(model));
  await once(server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }), 'listening');

  const results = { device: gpu?.info.model ?? 'none' };
  let run = 0;
  for (const workload of Object.keys(WORKLOADS)) {
    const job = () => ({ workload, scale, vocabulary: model.config.vocabulary, run: run++ });
    const runs = { library: [], http: [] };
    // The first round pays for whatever is compiled or allocated at its first use, and is left out.
    for (let round = 0; round <= rounds; round++) {
      const requests = requestsOf(job());
      const library = await timed(() => generateAll(model, requests));
      clients.send({ ...job(), port: server.address().port });
      const http = await timed(async () => (await once(clients, 'message'))[0]);
      assert.equal(http.tokens, library.tokens);
      if (round === 0) continue;
      runs.library.push(library);
      runs.http.push(http);
    }
    const [library, http] = Object.values(runs).map((list) => {
      const middle = (name) => Number(median(list.map((result) => result[name])).toFixed(1));
      return { tokensPerSecond: middle('perSecond'), cpuUsPerToken: middle('cpuUs'), timerLateP99Ms: middle('lateMs') };
    });
    results[workload] = { library, http, share: Number((http.tokensPerSecond / library.tokensPerSecond).toFixed(3)) };
  }
  clients.disconnect();
  server.close().closeAllConnections();
  await gpu?.close();
  return results;
}

const [source, ...sizes] = process.argv.slice(2);
if (process.send) {
  process.on('message', async (job) => process.send(await streamAll(job)));
  process.on('disconnect', () => process.exit());
  process.send('ready');
} else if (source) console.log(JSON.stringify(await measure(source, ...sizes.map(Number)), null, 2));
else {
  console.error('Usage: llm-server.js MODEL [ROUNDS] [SCALE]');
  process.exitCode = 2;
}
