import assert from 'node:assert/strict';
import { test } from 'node:test';
import { GpuStream, Streams } from '../../dist/backend/gpu/streams.js';
import { Struct } from '../../dist/backend/native.js';
import { NO_HANDLE } from '../../dist/command/command.js';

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

/** Streams over a model driver, which notes the streams that get an event. */
function model(status = 0) {
  let handles = 0;
  const create = (result) => void new Struct(8, result).set64(0, ++handles);
  const [events, sleepers] = [[], []];
  const eventRecord = (_event, handle) => {
    events.push(handle);
    return status;
  };
  const calls = { streamCreate: create, eventCreate: create, eventRecord, streamWrite() {} };
  const driver = { ...calls, status: calls, sleepOn: () => new Promise((resolve) => sleepers.push(resolve)) };
  const streams = new Streams(driver, { pinned: (bytes) => new Struct(bytes) });
  return { streams, events, sleepers, open: (handle = NO_HANDLE) => streams.open({ high: false, handle }) };
}

test('an interrupt is asked for only by a sleep, and only where it will tell of the next signal', async () => {
  const { streams, events, sleepers, open } = model();
  const [a, b] = [open(), open()];
  assert.equal(streams.nextSignal(), undefined);
  streams.signal(a, 1);
  streams.signal(a, 2);
  assert.equal(streams.nextSignal(), undefined, 'two signals are to come');
  a.finished = 1;
  streams.signal(b, 1);
  assert.equal(streams.nextSignal(), undefined, 'two streams are busy');
  assert.deepEqual(events, []);

  b.finished = 1;
  const woken = streams.nextSignal();
  assert.ok(woken instanceof Promise);
  assert.equal(streams.nextSignal(), woken);
  a.finished = 2;
  streams.signal(a, 3);
  assert.equal(streams.nextSignal(), undefined, 'the event is still slept on');
  assert.deepEqual(events, [a.handle]);

  sleepers[0]();
  await woken;
  assert.ok(streams.nextSignal() instanceof Promise);
  assert.deepEqual(events, [a.handle, a.handle]);
});

test('a foreign stream, and one that has crashed, are polled', () => {
  for (const [status, handle] of [
    [0, 77],
    [700, NO_HANDLE],
  ]) {
    const { streams, sleepers, open } = model(status);
    streams.signal(open(handle), 1);
    assert.deepEqual([streams.nextSignal(), sleepers.length], [undefined, 0]);
  }
});
