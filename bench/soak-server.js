// Soaks the server in sound and harmful requests, with a KV cache that is too small. It fails unless every sound request
// is answered, no page leaks, memory is flat, and /health answers within 20 ms at the 99th percentile.
// Usage: soak-server.js [REQUESTS] [SEED]. The clients and the prober of /health each run in a process of their own.

import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer, get } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text as textOf } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { DeviceFault, open } from 'freshet';
import { createHandler } from 'freshet/serve';
import { hostMemory, inMiB, judge } from './soak/flatness.js';
import { leftOver, loadPoisoned, sendRequests, soundCases } from './soak/requests.js';
import { summary } from './timer-probe.js';

const ROUNDS = 20;
const CLIENTS = 32;
const CASES = 256;
const HEALTH_MS = 20;
const ALLOWED_GROWTH = { heapMiB: 2, rssMiB: 24, deviceMiB: 0 };

/** Probes until the parent's next message, and gives each probe's time. */
async function probeHealth(port) {
  const delays = [];
  let isWanted = true;
  process.once('message', () => (isWanted = false));
  while (isWanted) {
    const startMs = performance.now();
    const [response] = await once(get({ host: '127.0.0.1', port, path: '/health' }), 'response');
    await textOf(response);
    delays.push(response.statusCode === 200 ? performance.now() - startMs : Number.MAX_VALUE);
    await sleep(10);
  }
  return delays;
}

async function soak(requests = 20_000, seed = 1) {
  const [clients, prober] = [0, 1].map(() => fork(fileURLToPath(import.meta.url)));
  const answerOf = async (child) => (await once(child, 'message'))[0];
  await Promise.all([clients, prober].map(answerOf));
  const gpu = await open();
  const folder = mkdtempSync(join(tmpdir(), 'freshet-soak-'));
  const model = await loadPoisoned(gpu, folder).finally(() => rmSync(folder, { recursive: true }));
  const cases = await soundCases(model, seed, CASES);
  const failures = [];
  const onError = (error) => error instanceof DeviceFault || failures.push(error.stack);
  const server = createServer({ keepAliveTimeout: 75_000 }, createHandler(model, { onError }));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();

  const [counts, samples, delays] = [{}, [], []];
  const startMs = performance.now();
  for (let round = 0; round < ROUNDS; round++) {
    const [first, end] = [round, round + 1].map((at) => Math.floor((at * requests) / ROUNDS));
    prober.send({ probe: port });
    // On a GPU, the last bits of a row's logits depend on the batch.
    clients.send({ job: { port, cases, seed, first, end, clients: CLIENTS, isExact: !gpu.info.parallel } });
    const result = await answerOf(clients);
    // The collections that a sample forces are not the server's doing.
    prober.send({});
    delays.push(...(await answerOf(prober)));
    failures.push(...result.failures);
    for (const [kind, count] of Object.entries(result.counts)) counts[kind] = (counts[kind] ?? 0) + count;
    const held = await leftOver(model);
    if (Object.values(held).some(Boolean))
      failures.push(`After request ${end}, the engine holds ${JSON.stringify(held)}.`);
    samples.push({ ...(await hostMemory()), deviceMiB: inMiB((await gpu.memory()).liveBytes) });
    console.error(`${end} requests, ${failures.length} failures, ${JSON.stringify(samples.at(-1))}`);
  }
  const seconds = Math.round((performance.now() - startMs) / 1000);
  const [healthMs, flatness, { stats }] = [summary(delays), judge(samples, ALLOWED_GROWTH), model];
  failures.push(...flatness.failures);
  if (healthMs.p99 > HEALTH_MS) failures.push(`/health took ${healthMs.p99} ms at the 99th percentile.`);
  if (stats.preemptions === 0 || stats.cachedTokens === 0) failures.push('The cache was never full, or never reused.');

  for (const child of [clients, prober]) child.disconnect();
  server.close().closeAllConnections();
  await gpu.close();
  const { growth } = flatness;
  return {
    device: gpu.info.model,
    requests,
    seed,
    seconds,
    counts,
    healthMs,
    growth,
    stats,
    failures: failures.slice(0, 20),
  };
}

if (process.send) {
  process.on('message', async ({ job, probe }) => {
    if (job || probe) process.send(await (job ? sendRequests(job) : probeHealth(probe)));
  });
  process.on('disconnect', () => process.exit());
  process.send('ready');
} else {
  const result = await soak(...process.argv.slice(2).map(Number));
  console.log(JSON.stringify(result, null, 2));
  process.exitCode = result.failures.length > 0 ? 1 : 0;
}
