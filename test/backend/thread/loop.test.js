// When the device thread checks that its device is alive, and when it tidies. The clock is simulated.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { serve } from '../../../dist/backend/thread/loop.js';
import { DeviceLost } from '../../../dist/base/errors.js';
import { Kind } from '../../../dist/command/command.js';
import { mockServer } from './mock-server.js';

const STEP_MS = 0.1;
const END_MS = 500;

/**
 * Serves one command that runs until `busyMs`, and gives the times of the health checks, the tidies and the steps.
 * Every `everyMs` there comes `traffic`: a question, or work that another stream does at once.
 */
async function run({ busyMs, traffic, everyMs = traffic ? STEP_MS : END_MS, lost = false }) {
  let [now, nextMs] = [0, everyMs];
  const seen = { checks: [], tidies: [], steps: [] };
  const backend = {
    info: {},
    openStream: ({ untilMs }) => ({ untilMs, signalled: 0 }),
    signal: (stream, signalled) => Object.assign(stream, { signalled }),
    finished: ({ untilMs, signalled }) => (now < untilMs ? 0 : signalled),
    advance: () => false,
    mark() {},
    // It sleeps on an interrupt, as a GPU does.
    nextSignal: () => new Promise(() => {}),
    reservedBytes: () => 0,
    close() {},
    tidy: () => seen.tidies.push(now),
    checkHealth() {
      if (lost) throw new DeviceLost('the cause');
      seen.checks.push(now);
    },
  };
  const sleep = (ms) => {
    now = Math.min(now + ms, nextMs, now < busyMs ? busyMs : END_MS);
  };
  const arrival = async () => sleep(server.awaitsCompiler ? 0 : 100);
  const { server, requests, queue } = mockServer(backend, { sleep, arrival });
  const ask = (what) => queue.push({ type: 'query', id: 1, query: { ask: what } });
  const order = () => queue.push({ type: 'collected' });
  // The command skips the channel's encoding, so a harmless order stands in for its record.
  const enqueue = (stream) => {
    order();
    server.scheduler.add({ kind: Kind.Marker, stream, accesses: [], values: [], urgent: true });
  };
  server.scheduler.openStream(0, { untilMs: busyMs });
  server.scheduler.openStream(1, { untilMs: 0 });
  // With no command, an order alone has to bring on the tidying.
  if (busyMs > 0) enqueue(0);
  else order();

  const step = server.step.bind(server);
  server.step = () => {
    now += STEP_MS;
    seen.steps.push(now);
    if (now >= END_MS) ask('close');
    else if (now >= nextMs) {
      nextMs = now + everyMs;
      if (traffic === 'questions') ask('pool');
      else enqueue(1);
    }
    return step();
  };
  performance.now = () => now;
  try {
    await serve(server, backend, requests, {});
  } finally {
    delete performance.now;
  }
  return seen;
}

const QUIET = [{}, { traffic: 'questions', everyMs: 0.25 }, { traffic: 'questions', everyMs: 15 }];
const describe = ({ traffic = 'no traffic', everyMs }) => (everyMs ? `${traffic} every ${everyMs} ms` : traffic);

for (const load of [...QUIET, { traffic: 'questions' }, { traffic: 'work' }]) {
  test(`a stream that stands still has the device checked, every 50 ms at most, with ${describe(load)}`, async () => {
    const { checks } = await run({ busyMs: END_MS, ...load });
    assert.ok(checks[0] <= 250 && checks.every((ms, i) => ms - (checks[i - 1] ?? 0) >= 50), `at ${checks}`);
    await assert.rejects(run({ busyMs: END_MS, lost: true, ...load }), DeviceLost);
  });
}

test('a device that keeps finishing work is neither checked nor tidied', async () => {
  const { checks, tidies } = await run({ busyMs: 30, traffic: 'work' });
  assert.deepEqual([checks, tidies], [[], []]);
});

for (const load of QUIET) {
  test(`a device is tidied once, 20 ms after its last work or order, with ${describe(load)}`, async () => {
    for (const busyMs of [0, 200]) {
      const { tidies } = await run({ busyMs, ...load });
      const delays = tidies.map((ms) => ms - busyMs);
      assert.ok(delays.length === 1 && delays[0] >= 20 && delays[0] < 25, `after ${delays}`);
    }
  });
}

test('a tidied device sleeps until the next request', async () => {
  const { steps } = await run({ busyMs: 0 });
  assert.deepEqual(
    steps.filter((ms) => ms > 25 && ms < END_MS),
    [],
  );
});
