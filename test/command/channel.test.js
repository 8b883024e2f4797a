import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MessageChannel } from 'node:worker_threads';
import { Receiver, ringMemory, Sender } from '../../dist/command/channel.js';
import { seeded } from '../support/random.js';

test('records and messages arrive in the order sent, however often the ring spills', () => {
  const { port1, port2 } = new MessageChannel();
  const memory = ringMemory(64);
  const [sender, receiver, random] = [new Sender(memory, port1), new Receiver(memory, port2), seeded(1)];
  const sent = [];
  for (let step = 0; step < 5000 || sent.length > 0; step++) {
    assert.equal(receiver.pending, sent.length > 0);
    if (sent.length > 0 && (step >= 5000 || random.chance(0.5))) {
      const [expected, item] = [sent.shift(), receiver.take()];
      assert.deepEqual(Array.isArray(expected) ? [...item.subarray(0, expected.length)] : item, expected);
    } else if (random.chance(0.2)) {
      sent.push({ step });
      sender.post({ step });
    } else {
      const record = Array.from({ length: 1 + random.below(random.chance(0.1) ? 300 : 20) }, () =>
        random.below(2 ** 50),
      );
      sent.push(record);
      sender.scratch(record.length).set(record);
      sender.send(record.length);
    }
  }
  port1.close();
});
