import assert from 'node:assert/strict';
import { test } from 'node:test';
import { GpuStream } from '../../dist/backend/gpu/streams.js';

test("a stream's progress is the newer of its counter and its flag, however far apart they are", () => {
  const words = new Uint32Array(16);
  const stream = new GpuStream(1, {}, { address: 0, words }, 0);
  const flag = (position) => {
    stream.expectFlag(position);
    assert.equal(stream.poll(), false);
    words[stream.flagAddress / 4] = 1;
  };
  const count = (position) => {
    words[0] = position % 2 ** 32;
  };
  const steps = [
    [count, 5],
    [flag, 7],
    [flag, 2 ** 31 + 9],
    [flag, 2 ** 32 + 1],
    [count, 2 ** 32 + 3],
  ];
  for (const [signal, position] of steps) {
    signal(position);
    assert.deepEqual([stream.poll(), stream.poll(), stream.finished], [true, false, position]);
  }
  flag(2 ** 32 + 6);
  count(2 ** 32 + 4);
  assert.deepEqual([stream.poll(), stream.finished, stream.flagged], [true, 2 ** 32 + 6, false]);
});
