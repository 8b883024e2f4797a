import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Resources } from '../../../dist/backend/gpu/driver/resources.js';
import { STAMP } from '../../../dist/backend/gpu/kernels/own-kernels.js';
import { Clock } from '../../../dist/backend/gpu/profiling/clock.js';
import { Stamps } from '../../../dist/backend/gpu/profiling/stamps.js';
import { GpuStopwatch } from '../../../dist/backend/gpu/profiling/stopwatch.js';
import { Struct } from '../../../dist/backend/native.js';
import { nowUs } from '../../../dist/backend/stopwatch.js';

/** Stamps over a model of the device, whose `run` logs a launch's tags at times in µs. */
function stamped() {
  const words = new Uint32Array(4 * STAMP.entries);
  const memory = { require: () => 0, pinned: () => ({ words }) };
  const [stamps, stream] = [new Stamps({ fill8() {} }, memory, undefined, {}), {}];
  stamps.prepare(stream);
  let [count, launch] = [0, -1];
  const run = (predecessors, entries) => {
    stamps.launched(stream, new Map(predecessors));
    launch++;
    for (const [tag, us] of entries) {
      // The low word of the nanoseconds overflows in the first launch.
      const time = 2n ** 60n - 1500n + BigInt(1000 * us);
      words.set(
        [count + 1, (launch << 16) | tag, Number(time % 2n ** 32n), Number(time >> 32n)],
        4 * (count++ % STAMP.entries),
      );
    }
    return stamps.latest;
  };
  return run;
}

const spansOf = ({ nodes }) => nodes.map(({ node, startUs, endUs }) => [node, startUs, endUs]);

test('a node starts when its last predecessor ends, and launches that are read late stay apart', () => {
  const run = stamped();
  const diamond = [
    [0, [STAMP.start]],
    [1, [STAMP.start]],
    [2, [0, 1]],
  ];
  const first = run(diamond, [
    [STAMP.start, 0],
    [1, 2],
    [0, 5],
    [2, 9],
  ]);
  const second = run(diamond, [
    [STAMP.start, 20],
    [0, 21],
    [1, 27],
    [2, 28],
  ]);
  assert.deepEqual(spansOf(first()), [
    [1, 0, 2],
    [0, 0, 5],
    [2, 5, 9],
  ]);
  assert.deepEqual(spansOf(second()), [
    [0, 0, 1],
    [1, 0, 7],
    [2, 7, 8],
  ]);
});

test('a loop that overruns the ring says so, keeps true spans, and spoils no later launch', () => {
  const run = stamped();
  const loop = [[1, [0]]];
  const rounds = (count) => [
    [STAMP.start, 0],
    ...Array.from({ length: count }, (_, i) => [
      [0, 10 * i + 1],
      [1, 10 * i + 4],
    ]).flat(),
    [0, 10 * count],
  ];
  const [long, short] = [run(loop, rounds((1.7 * STAMP.entries) | 0)), run(loop, rounds(2))].map((read) => read());
  assert.equal(long.incomplete, true);
  assert.ok(long.nodes.length > 1000 && long.nodes.every(({ startUs, endUs }) => endUs - startUs === 3));
  assert.deepEqual(
    [short.incomplete, spansOf(short)],
    [
      false,
      [
        [1, 1, 4],
        [1, 11, 14],
      ],
    ],
  );
});

test('a command starts at the end of the one before it, of its wait, or of its submission', () => {
  // An event is its own time here, and all but the first command were submitted long before they ran.
  const later = nowUs() + 1e9;
  const events = [later, later + 50, later + 200, later + 230];
  const stopwatch = new GpuStopwatch({ record: () => events.shift(), readUs: (at) => at, keepUp() {} });
  const [stream, timings] = [{}, []];
  const submit = (position) =>
    stopwatch.time(
      stream,
      () => {},
      position,
      (timing) => timings.push(timing),
    );
  const before = nowUs();
  submit(1);
  const after = nowUs();
  submit(2);
  stopwatch.waits(stream);
  submit(4);
  stopwatch.collect(stream, 3);
  assert.equal(timings.length, 2);
  stopwatch.collect(stream, 4);
  assert.ok(timings[0].startUs >= before && timings[0].startUs <= after + 10);
  assert.deepEqual(timings.slice(1), [
    { startUs: later, endUs: later + 50 },
    { startUs: later + 200, endUs: later + 230 },
  ]);
});

test('an event after a long idle is read against a fresh anchor, though the clocks have drifted', (t) => {
  let hostMs = 0;
  t.mock.method(performance, 'now', () => hostMs);
  const deviceMs = [0];
  const driver = {
    resources: new Resources(),
    eventCreate: (address) => new Struct(8, address).set64(0, deviceMs.push(0) - 1),
    eventRecord: (event) => deviceMs.fill(hostMs * (1 - 2e-5), event, event + 1),
    eventSynchronize() {},
    check() {},
    status: {
      eventElapsed(address, from, to) {
        new Float32Array(new Struct(4, address).words.buffer)[0] = deviceMs[to] - deviceMs[from];
        return 0;
      },
    },
  };
  const clock = new Clock(driver, 0);
  for (let round = 0; round < 3; round++) {
    hostMs += 10_000;
    const startUs = nowUs();
    clock.keepUp(startUs);
    hostMs += 0.1;
    const lengthUs = clock.readUs(clock.record(1)) - startUs;
    assert.ok(Math.abs(lengthUs - 100) < 1, `${lengthUs} µs`);
  }
});

test('short graphs share events only behind a backlog, and every launch gets its span', () => {
  for (const [lengthUs, backlog, shared] of [
    [10, true, true],
    [10, false, false],
    [60, true, false],
  ]) {
    // The device runs graphs back to back. Behind a backlog, only the first 20 have ended until the stream is collected.
    const originUs = nowUs() + 1e9;
    let [submitted, recorded] = [0, 0];
    const record = () => {
      recorded++;
      return originUs + submitted * lengthUs;
    };
    const pollUs = (at) => (backlog && at > originUs + 20 * lengthUs ? undefined : at);
    const stopwatch = new GpuStopwatch({ record, pollUs, readUs: (at) => at, keepUp() {} });
    const [stream, timings] = [{}, []];
    for (let position = 1; position <= 100; position++) {
      stopwatch.time(
        stream,
        () => submitted++,
        position,
        (timing) => timings.push(timing),
        7,
      );
      if (position === 20) stopwatch.collect(stream, 20);
    }
    stopwatch.interrupt(stream);
    stopwatch.collect(stream, 100);
    const expected = Array.from({ length: 99 }, (_, i) => [(i + 1) * lengthUs, (i + 2) * lengthUs]);
    const spans = timings.slice(1).map(({ startUs, endUs }) => [startUs, endUs].map((us) => Math.round(us - originUs)));
    assert.deepEqual(spans, expected);
    assert.ok(shared ? recorded < 50 : recorded === 100, `${recorded} events`);
  }
});

test('a pause of the device thread among launches that share an event is not counted as their time', (t) => {
  let hostMs = 0;
  t.mock.method(performance, 'now', () => hostMs);
  let freeUs = 0;
  const record = () => Math.max(freeUs, nowUs());
  const pollUs = (at) => (at <= nowUs() ? at : undefined);
  const stopwatch = new GpuStopwatch({ record, pollUs, readUs: (at) => at, keepUp() {} });
  const launch = () => {
    freeUs = Math.max(freeUs, nowUs() + 2) + 17;
  };
  const [stream, lengths] = [{}, []];
  for (let position = 1; position <= 400; position++) {
    stopwatch.time(stream, launch, position, ({ startUs, endUs }) => lengths.push(Math.round(endUs - startUs)), 7);
    hostMs += position % 67 === 0 ? 20 : 0.005;
    stopwatch.readAhead();
  }
  stopwatch.interrupt(stream);
  stopwatch.collect(stream, 400);
  assert.deepEqual(lengths, Array(400).fill(17));
});
