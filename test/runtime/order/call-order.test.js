// Asynchronous calls take their place in the order of commands when they are made, whether or not they are awaited.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { autotune, kernel, OutOfMemory, open, pipeline } from 'freshet';
import { partitionedMatmul, partitionedReduce } from 'freshet/algorithms';
import { folderOf } from '../../io/scratch.js';
import { device, pair } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const gpu = await device();
const stream = gpu.main;
const read = async (buffer, on = stream) => [...(await on.download(buffer))];
/** Elements of four bytes that are too many to be copied at the call. */
const LARGE = 5_000_003;
const ends = async (buffer) => (await Promise.all([0, buffer.length - 1].map((at) => read(buffer.view(at, 1))))).flat();

async function* slowly(...chunks) {
  for (const chunk of chunks) {
    await nextTurn();
    if (chunk instanceof Error) throw chunk;
    yield chunk;
  }
}

function gate() {
  let release;
  const opened = new Promise((resolve) => {
    release = resolve;
  });
  return { opened, release };
}

const mix = kernel({ k: 'u32', x: 'u32[]' }, ({ k, x }, t) => {
  x[t.global.x] = x[t.global.x] * 31 + k;
});

/** Nothing is awaited until the end. A model makes the same calls one after another. */
async function checkRandomProgram(on, seed, length, steps) {
  const random = seeded(seed);
  const streams = [on.main, on.stream(), on.stream()];
  const create = () => ({ model: new Uint32Array(length), buffer: random.pick(streams).pinned('u32', length) });
  const arrays = [create(), create(), create()];
  const [calls, checks] = [[], []];
  for (let step = 1; step <= steps; step++) {
    const [via, i] = [random.pick(streams), random.below(3)];
    const count = length - random.below(Math.min(length, 1000));
    const [to, from] = [i, (i + 1 + random.below(2)) % 3].map((which) => {
      const at = random.below(length + 1 - count);
      return { model: arrays[which].model.subarray(at, at + count), buffer: arrays[which].buffer.view(at, count) };
    });
    const write = (sourceOf) => () => {
      const data = new Uint32Array(count - random.below(2)).fill(step);
      data.fill(1000 + step, random.below(count));
      const cut = random.below(data.length + 1);
      calls.push(via.write(to.buffer, sourceOf(data, [data.subarray(0, cut), data.subarray(cut)])));
      to.model.set(data);
    };
    random.pick([
      write((data) => data),
      write((data) => Buffer.from(data.buffer)),
      write((_, parts) => parts),
      write((_, parts) => parts.values()),
      write((_, parts) => slowly(...parts)),
      () => {
        calls.push(pipeline(on, { from: from.buffer, to: to.buffer, chunkLength: Math.ceil(count / 3) }, (x) => x));
        to.model.set(from.model);
      },
      () => {
        calls.push(to.buffer.access('readwrite', (array) => nextTurn().then(() => void array.reverse())));
        to.model.reverse();
      },
      () => {
        via.launch(mix, { threads: Math.min(count, 64) }, { k: step, x: to.buffer });
        to.model.set(to.model.subarray(0, 64).map((value) => Math.imul(value, 31) + step));
      },
      () => {
        via.copy(to.buffer, from.buffer);
        to.model.set(from.model);
      },
      () => checks.push([via.download(to.buffer), to.model.slice()]),
      () => {
        checks.push([via.download(arrays[i].buffer), arrays[i].model]);
        arrays[i].buffer.free();
        arrays[i] = create();
      },
    ])();
  }
  for (const { buffer, model } of arrays) {
    checks.push([random.pick(streams).download(buffer), model]);
    buffer.free();
  }
  for (const one of streams.slice(1)) one.free();
  await Promise.all(calls);
  for (const [got, wanted] of checks)
    assert.ok(Buffer.from((await got).buffer).equals(Buffer.from(wanted.buffer)), `seed ${seed}`);
}

test('random programs that await nothing give what their calls give one by one', async () => {
  for (let seed = 1; seed <= 40; seed++) await checkRandomProgram(gpu, seed, 24, 25);
  await checkRandomProgram(gpu, 1, LARGE, 12);
  const hostile = await open('cpu', { schedule: 'adversarial', seed: 3 });
  for (let seed = 41; seed <= 60; seed++) await checkRandomProgram(hostile, seed, 24, 25);
  await hostile.close();
});

describe('write', () => {
  const ones = new Int32Array(LARGE).fill(1);

  test('a large one stands between the commands before and after it, on a manual stream too', async () => {
    for (const on of [stream, gpu.stream({ ordering: 'manual' })]) {
      for (const source of [ones, slowly(ones)]) {
        const y = on.zeros('i32', LARGE);
        const last = y.view(LARGE - 1);
        const calls = [
          read(last, on),
          on.write(y, source),
          read(last, on),
          on.write(last, Int32Array.of(2)),
          read(last, on),
        ];
        y.free();
        assert.deepEqual((await Promise.all(calls)).filter(Boolean), [[0], [1], [2]]);
      }
    }
  });

  test('finished, an event, a callback and close all come after it', async () => {
    const other = await open();
    const waits = [
      (on) => on.finished(),
      (on) => on.record().finished(),
      (on) => on.callback(() => {}),
      () => other.close(),
    ];
    for (const wait of waits) {
      let ended = false;
      async function* source() {
        yield* slowly(...Array.from({ length: 20 }, () => Int32Array.of(1)));
        ended = true;
      }
      const writing = other.main.write(other.main.empty('i32', 20), source());
      await wait(other.main);
      assert.ok(ended);
      await writing;
    }
  });

  test("its source may read through the same stream, or feed another of that stream's writes", async () => {
    const [x, y, z] = [stream.upload(Int32Array.of(4, 5)), stream.empty('i32', 2), stream.empty('i32', 1)];
    const taken = gate();
    async function* first() {
      yield await stream.download(x.view(1));
      await taken.opened;
      yield await stream.download(x.view(0, 1));
    }
    async function* second() {
      yield Int32Array.of(6);
      taken.release();
    }
    await Promise.all([stream.write(y, first()), stream.write(z, second())]);
    assert.deepEqual([await read(y), await read(z)], [[5, 4], [6]]);
  });

  test('a source that fails marks the target for the commands behind it, and a sound write clears that', async () => {
    const y = stream.zeros('i32', 3);
    for (const [bad, message] of [
      [new Error('the disk broke'), /the disk broke/],
      [Int32Array.of(1, 2, 3), /more data than the 3 elements/],
      [Float32Array.of(1), /Give a Int32Array/],
      [Buffer.of(1), /not a whole number of i32/],
    ]) {
      stream.fill(y, 0);
      const writing = assert.rejects(stream.write(y, slowly(Int32Array.of(9), bad)), message);
      await assert.rejects(y.asTensor().sum().item(), { name: 'DeviceFault', message });
      await writing;
    }
    await stream.write(y, slowly(Int32Array.of(7, 8)));
    assert.deepEqual(await read(y.view(0, 2)), [7, 8]);
    await assert.rejects(read(y.view(2)), { name: 'DeviceFault' });
  });

  test('a source that changes after the call was copied already, or fails the write', async () => {
    const y = stream.zeros('i32', LARGE);
    await stream.finished();
    const small = ones.slice(0, 1 << 22);
    const copied = stream.write(y, small);
    small.fill(2);
    await copied;
    assert.deepEqual(await ends(y.view(0, small.length)), [1, 1]);
    for (const change of [
      (data) => data.fill(2),
      (data) => data.fill(2, -1),
      (data) => structuredClone(data, { transfer: [data.buffer] }),
    ]) {
      const large = ones.slice();
      const writing = stream.write(y, large);
      change(large);
      await assert.rejects(writing, /source of write was changed/);
      await assert.rejects(ends(y), { name: 'DeviceFault' });
    }
  });

  test('many that are not awaited stage a bounded amount, and leave no stream open', async () => {
    const other = await device();
    const y = other.main.empty('i32', LARGE);
    const { opened, release } = gate();
    other.main.callback(() => opened);
    const before = process.memoryUsage().arrayBuffers;
    const writes = Array.from({ length: 12 }, () => other.main.write(y, ones.subarray(0, 3 << 20)));
    for (let turn = 0; turn < 20; turn++) await nextTurn();
    const grown = process.memoryUsage().arrayBuffers - before;
    release();
    await Promise.all(writes);
    assert.ok(grown < 48 << 20, `${grown} bytes`);
    assert.equal([...other.context.timeline.streams].length, 1);
  });

  test('a target that got no memory has one fault, which reads give', async () => {
    const small = await device({ memoryLimitBytes: 1 << 20 });
    const y = small.main.empty('i32', 1 << 20);
    await small.main.write(y, slowly(Int32Array.of(1)));
    await assert.rejects(small.main.download(y), OutOfMemory);
    await small.close();
  });
});

describe('pipeline', () => {
  const double = (x) => x.asTensor().mul(2);

  test('it may work in place, and takes on the faults of its source', async () => {
    const host = stream.pinned('i32', 4);
    stream.fill(host, 1);
    const runs = [0, 1].map(() => pipeline(gpu, { from: host, to: host, chunkLength: 1 }, double));
    assert.deepEqual(
      [await read(host), await Promise.all(runs)],
      [
        [4, 4, 4, 4],
        [4, 4],
      ],
    );
    const broken = assert.rejects(stream.write(host, slowly(new Error('no data'))), /no data/);
    const to = stream.pinned('i32', 4);
    const failed = assert.rejects(pipeline(gpu, { from: host, to }, double), /no data/);
    await assert.rejects(read(to), /no data/);
    await Promise.all([broken, failed]);
  });

  test("it reads another device's pinned source as that was at the call", async () => {
    const [owner, worker] = await pair();
    const [from, to] = [owner.main.pinned('i32', 4), new Int32Array(4)];
    owner.main.fill(from, 1);
    const running = pipeline(worker, { from, to, chunkLength: 1 }, double);
    owner.main.fill(from, 5);
    from.free();
    await running;
    assert.deepEqual([...to], [2, 2, 2, 2]);
  });

  test('a typed array that changes after the call fails it, and marks its pinned target', async () => {
    const [from, to] = [new Int32Array(64).fill(1), stream.pinned('i32', 64)];
    const running = pipeline(gpu, { from, to, chunkLength: 8 }, double);
    from.fill(2);
    await assert.rejects(running, /source of a pipeline was changed/);
    await assert.rejects(read(to), { name: 'DeviceFault' });
  });
});

test('autotune uses its arguments as they were at the call', async () => {
  process.env.FRESHET_CACHE = folderOf();
  const lookUp = kernel({ at: 'i32[]', y: 'f32[]' }, ({ at, y }, t) => {
    y[at[t.global.x]] = 1;
  });
  const [at, y] = [stream.zeros('i32', 1), stream.empty('f32', 1)];
  const tuning = autotune(lookUp, {
    args: { at, y },
    candidates: { block: [32] },
    launch: ({ block }) => ({ threads: 1, block }),
  });
  stream.fill(at, 99);
  at.free();
  y.free();
  assert.deepEqual((await tuning).choice, { block: 32 });
});

test('partitioned work uses its operands as they were at the call', async () => {
  const devices = await pair();
  const [a, b] = [devices[0].ones([16, 2]), devices[0].ones([2, 1])];
  const calls = [partitionedMatmul(devices, a, b), partitionedReduce(devices, a, 'sum')];
  for (const operand of [a, b]) {
    operand.assign(7);
    operand.free();
  }
  const [product, sums] = await Promise.all(calls);
  assert.deepEqual([[...(await product.read())], [...(await sums.read())]], [Array(16).fill(2), [16, 16]]);
});
