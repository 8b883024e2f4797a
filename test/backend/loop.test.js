// When the device thread asks its back end whether the device is still alive.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { serve } from '../../dist/backend/thread/loop.js';
import { Server } from '../../dist/backend/thread/server.js';
import { Sink } from '../../dist/backend/thread/sink.js';
import { DeviceLost } from '../../dist/base/errors.js';
import { Kind } from '../../dist/command/command.js';

const [STUCK, SOUND] = [0, 1];

/** Serves for `ms` at most, on a back end that fails its health check. `traffic` is called at each step. */
function run(ms, { stuck, traffic }) {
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
    checkHealth() {
      throw new DeviceLost('the cause');
    },
  };
  const queue = [];
  const end = Date.now() + ms;
  const ask = (what) => queue.push({ type: 'query', id: 1, query: { ask: what } });
  const requests = {
    get pending() {
      return queue.length > 0;
    },
    take: () => queue.shift(),
    sleep() {},
    interrupt() {},
  };
  const reports = { post() {}, scratch: () => [], send() {} };
  const server = new Server(backend, {}, new Sink(reports), requests, reports);
  const { scheduler } = server;
  const enqueue = (stream) => scheduler.add({ kind: Kind.Marker, stream, accesses: [], values: [], urgent: true });
  for (const stream of [STUCK, SOUND]) scheduler.openStream(stream, {});
  if (stuck) enqueue(STUCK);
  const step = server.step.bind(server);
  server.step = () => {
    if (Date.now() > end) ask('close');
    else traffic({ ask, enqueue });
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
