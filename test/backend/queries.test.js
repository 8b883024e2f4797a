// What the device thread does with a question that its back end fails to answer.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Server } from '../../dist/backend/thread/server.js';
import { Sink } from '../../dist/backend/thread/sink.js';
import { DeviceLost } from '../../dist/base/errors.js';

/** A server that has been asked one question, for which the back end threw `error`. */
async function asked(query, error) {
  const fail = () => {
    throw error;
  };
  const backend = { info: {}, prepare: fail, elapsed: fail, reservedBytes: fail, close: fail, advance() {} };
  const queue = [{ type: 'query', id: 4, query }];
  const requests = {
    get pending() {
      return queue.length > 0;
    },
    take: () => queue.shift(),
    interrupt() {},
  };
  const replies = [];
  const reports = { post: (report) => replies.push(report) };
  const server = new Server(backend, {}, new Sink(reports), requests, reports);
  server.step();
  await new Promise(setImmediate);
  return { server, replies };
}

const REFUSAL = [{ type: 'reply', id: 4, error: 'the cause' }];

for (const ask of ['inspect', 'elapsed', 'pool']) {
  test(`a loss that "${ask}" meets first loses the device, and another error fails only the question`, async () => {
    const fatal = await asked({ ask }, new DeviceLost('the cause'));
    assert.deepEqual(fatal.replies, []);
    assert.throws(() => fatal.server.step(), DeviceLost);
    const mild = await asked({ ask }, new Error('the cause'));
    mild.server.step();
    assert.deepEqual(mild.replies, REFUSAL);
  });
}

test('a loss that "close" meets is its answer, since no step follows', async () => {
  assert.deepEqual((await asked({ ask: 'close' }, new DeviceLost('the cause'))).replies, REFUSAL);
});
