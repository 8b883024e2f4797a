// What the device thread does with a question that its back end fails to answer.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DeviceLost } from '../../../dist/base/errors.js';
import { mockServer } from './mock-server.js';

/** A server that has been asked one question, for which the back end threw `error`. */
async function asked(query, error) {
  const fail = () => {
    throw error;
  };
  const backend = { info: {}, prepare: fail, elapsed: fail, reservedBytes: fail, close: fail, advance() {} };
  const { server, queue, posted } = mockServer(backend);
  queue.push({ type: 'query', id: 4, query });
  server.step();
  await new Promise(setImmediate);
  return { server, replies: posted };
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
