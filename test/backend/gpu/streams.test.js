import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Resources } from '../../../dist/backend/gpu/driver/resources.js';
import { GpuStream, Streams } from '../../../dist/backend/gpu/streams.js';
import { Struct } from '../../../dist/backend/native.js';
import { NO_HANDLE } from '../../../dist/command/command.js';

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

/** Streams over a model driver and a model clock. `blocking` has each blocking event, as it is recorded. */
function model(t) {
  const state = { nowMs: 0, blocking: [], sleeps: [] };
  // A mock would record each of 65,000 calls, with its stack.
  performance.now = () => state.nowMs;
  t.after(() => delete performance.now);
  const flags = [undefined];
  const create = (result, given) => void new Struct(8, result).set64(0, flags.push(given) - 1);
  const driver = {
    resources: new Resources(),
    streamCreate: create,
    eventCreate: create,
    streamWrite() {},
    // CU_EVENT_BLOCKING_SYNC is 1.
    eventRecord: (event) => flags[event] & 1 && state.blocking.push(event),
    sleepOn: (event) => new Promise((wake) => state.sleeps.push({ event, wake })),
  };
  const streams = new Streams(driver, { pinned: (bytes) => new Struct(bytes) });
  const finish = (stream, position) => {
    stream.finished = position;
    streams.dropMarks(stream, position);
  };
  return { state, streams, finish, open: () => streams.open({ high: false, handle: NO_HANDLE }) };
}

test('quick signals raise few interrupts, and slow ones one each', (t) => {
  const { state, streams, finish, open } = model(t);
  const stream = open();
  const alarmsOf = (count, everyMs) => {
    for (let i = 0; i < count; i++, state.nowMs += everyMs) {
      streams.signal(stream, stream.signalled + 1);
      finish(stream, stream.signalled);
    }
    return state.blocking.splice(0).length;
  };
  assert.equal(alarmsOf(1000, 0), 64);
  assert.equal(alarmsOf(64_001, 1 / 64), 200);
  state.nowMs += 5;
  assert.equal(alarmsOf(100, 5), 100);
});

test('the thread sleeps only on a blocking event that will tell of the next signal', async (t) => {
  const { state, streams, finish, open } = model(t);
  const [a, b] = [open(), open()];
  assert.equal(streams.nextSignal(), undefined);
  for (let position = 1; position <= 64; position++) streams.signal(a, position);
  streams.signal(b, 1);
  assert.equal(streams.nextSignal(), undefined, 'another stream is busy, with no blocking event');
  state.nowMs += 5;
  streams.signal(b, 2);
  finish(b, 2);
  finish(a, 62);
  const woken = streams.nextSignal();
  assert.deepEqual(
    [streams.nextSignal() === woken, state.sleeps.map(({ event }) => event)],
    [true, [state.blocking[62]]],
  );
  state.sleeps[0].wake();
  await woken;

  streams.signal(a, 65);
  state.nowMs += 5;
  streams.signal(a, 66);
  finish(a, 64);
  assert.equal(streams.nextSignal(), undefined, 'the next signal has no blocking event, though a later one has');
  finish(a, 65);
  const again = streams.nextSignal();
  assert.equal(state.sleeps.at(-1).event, state.blocking.at(-1), 'the signal with no blocking event has passed');
  state.sleeps.at(-1).wake();
  await again;
  finish(a, 66);
  streams.recycle(a);
  state.nowMs += 5;
  streams.signal(open(), 1);
  assert.ok(streams.nextSignal() instanceof Promise, 'a stream that is used again starts afresh');
});

test('a backlog past the limit on interrupts is slept through as far as its blocking events go', async (t) => {
  const { state, streams, finish, open } = model(t);
  const stream = open();
  for (let position = 1; position <= 100; position++) streams.signal(stream, position);
  for (let position = 1; position <= 100; position++) {
    const woken = streams.nextSignal();
    if (woken) state.sleeps.at(-1).wake();
    await woken;
    finish(stream, position);
  }
  assert.equal(state.sleeps.length, 64);
  assert.deepEqual(
    state.sleeps.map(({ event }) => event),
    state.blocking,
  );
});

test('a blocking event is used again, but not while a thread still sleeps on it', async (t) => {
  const { state, streams, finish, open } = model(t);
  const stream = open();
  streams.signal(stream, 1);
  const woken = streams.nextSignal();
  finish(stream, 1);
  streams.signal(stream, 2);
  assert.equal(streams.nextSignal(), undefined, 'the one sleeper has not woken from the last blocking event');
  state.sleeps[0].wake();
  await woken;
  streams.signal(stream, 3);
  const [first, second, third] = state.blocking;
  assert.deepEqual([second === first, third === first], [false, true]);
});
