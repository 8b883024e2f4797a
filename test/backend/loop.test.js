// When the device thread checks that its device is alive, and when it tidies.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { serve } from '../../dist/backend/thread/loop.js';
import { Server } from '../../dist/backend/thread/server.js';
import { Sink } from '../../dist/backend/thread/sink.js';
import { DeviceLost } from '../../dist/base/errors.js';
import { Kind } from '../../dist/command/command.js';

const [STUCK, SOUND] = [0, 1];

const lose = () => {
  throw new DeviceLost('the cause');
};

/** Serves for `ms` at most. `traffic` is called at each step and each sleep. */
function run(ms, { stuck, traffic, ...overrides }) {
  const backend = {
    info: {},
    openStream: () => ({ signalled: 0, finished: 0 }),
    signal: (stream, position) => Object.assign(stream, { signalled: position }),
    // The stream is always a command behind, so that it stays busy while it gets on.
    finished: (stream) => Math.max(0, stream.signalled - 1),
    advance: () => false,
    mark() {},
    nextSignal() {},
    reservedBytes: () => 0,
    close() {},
    closeStream() {},
    checkHealth: lose,
    tidy() {},
    ...overrides,
  };
  const queue = [];
  const end = Date.now() + ms;
  const ask = (what) => queue.push({ type: 'query', id: 1, query: { ask: what } });
  const requests = {
    get pending() {
      return queue.length > 0;
    },
    take: () => queue.shift(),
    sleep: () => arrive(),
    interrupt() {},
  };
  const reports = { post() {}, scratch: () => [], send() {} };
  const server = new Server(backend, {}, new Sink(reports), requests, reports);
  const { scheduler } = server;
  const enqueue = (stream) => scheduler.add({ kind: Kind.Marker, stream, accesses: [], values: [], urgent: true });
  for (const stream of [STUCK, SOUND]) scheduler.openStream(stream, {});
  if (stuck) enqueue(STUCK);
  const arrive = () => {
    if (Date.now() > end) ask('close');
    else traffic({ ask, enqueue, send: (request) => queue.push(request) });
  };
  const step = server.step.bind(server);
  server.step = () => {
    arrive();
    return step();
  };
  return serve(server, backend, requests, {});
}

const work = ({ enqueue }) => enqueue(SOUND);
const TRAFFIC = {
  'nothing else happens': () => {},
  'questions keep coming': ({ ask }) => ask('pool'),
  'another stream keeps working': work,
};

for (const [name, traffic] of Object.entries(TRAFFIC)) {
  test(`a stream that stands still has the device checked, when ${name}`, async () => {
    await assert.rejects(run(5000, { stuck: true, traffic }), DeviceLost);
  });
}

test('a busy device whose streams all get on is not checked', async () => {
  await assert.doesNotReject(run(400, { stuck: false, traffic: work }));
});

test('a stream that stands still costs one check in 50 ms at most', async () => {
  let checks = 0;
  const start = performance.now();
  await run(400, { stuck: true, traffic: work, checkHealth: () => checks++ });
  assert.ok(checks <= (performance.now() - start) / 50, `${checks} checks`);
});

test('questions do not put off the tidying that follows each order', async () => {
  let [steps, ordered, tidied] = [0, 0, 0];
  const traffic = ({ ask, send }) => {
    if (tidied === 2) ask('close');
    else if (ordered === tidied) send({ type: 'closeStream', stream: ordered++ });
    else if (++steps % 2 === 0) ask('pool');
  };
  await run(5000, { traffic, tidy: () => tidied++ });
  assert.equal(tidied, 2);
});

test('a device with work is not tidied, since that may wait for kernels', async () => {
  await assert.doesNotReject(run(100, { stuck: true, traffic() {}, checkHealth() {}, tidy: lose }));
});

test('long work is followed by 20 ms of grace before tidying', async () => {
  let [looks, endedAt, tidiedAt] = [0];
  const finished = () => {
    if (looks++ === 0) return 0;
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 30);
    endedAt = performance.now();
    return 1;
  };
  const traffic = ({ ask }) => tidiedAt && ask('close');
  await run(5000, { stuck: true, traffic, finished, checkHealth() {}, tidy: () => (tidiedAt = performance.now()) });
  assert.ok(tidiedAt - endedAt >= 20, `${tidiedAt - endedAt} ms`);
});
