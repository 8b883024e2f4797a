// A compiled function's first calls return before its graph is built, and its traces share their temporaries.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, kernel, scope } from 'freshet';
import { Kind } from '../../../dist/command/command.js';
import { device } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const MiB = 1 << 20;
const gpu = await device({ memoryLimitBytes: 24 * MiB });
const defers = { skip: !gpu.context.timeline.defers && 'here a graph is built in its call' };
const isPending = ({ state: { unfinished } }) => unfinished.at(unfinished.length - 1)?.kind === Kind.Pending;

const twice = kernel({ x: 'i32[]', y: 'i32[]' }, ({ x, y }, t) => {
  y[t.global.x] = 2 * x[t.global.x];
});

/** Twice the sum of `count` elements that are all `value`, by way of two temporaries of that length. */
function throughTemporaries(value, count) {
  const [x, y] = [gpu.main.empty('i32', count), gpu.main.empty('i32', count)];
  x.asTensor().assign(value);
  gpu.main.launch(twice, { threads: count }, { x, y });
  return y.asTensor().sum();
}

const int = (value) => gpu.tensor(value, { dtype: 'i32' });

test('a waiting launch holds up its own stream and the users of its arrays, and nothing else', defers, async () => {
  const [busy, reader, other] = [gpu.stream(), gpu.stream(), gpu.stream()];
  const [x, apart] = [busy.tensor([1, 2]), other.upload(Int32Array.of(7))];
  const y = compile((x) => x.mul(3))(x);
  assert.ok(isPending(busy));
  const waits = (stream) => stream.state.clock.has(busy.state);
  const reads = [y.on(reader).read(), other.download(apart)];
  assert.deepEqual([waits(reader), waits(other)], [true, false]);
  assert.deepEqual(await Promise.all(reads), [Float32Array.of(3, 6), Int32Array.of(7)]);
});

test('first calls among eager writes, frees and reads on several streams give what program order does', async () => {
  const random = seeded(1);
  const pick = (list) => list[Math.floor(random.next() * list.length)];
  for (let round = 0; round < 4; round++) {
    const streams = [gpu.main, gpu.stream(), gpu.stream()];
    const cells = [1, 2, 3, 4].map((value) => ({ value, tensor: int([value]) }));
    const made = [];
    const functionFor = (captured, count) => {
      const step = compile((x, k) => void captured.tensor.assign(throughTemporaries(x.add(k), count).mod(1009)));
      made.push({ step, captured, count });
      return made.at(-1);
    };
    const reads = [];
    for (let i = 0; i < 60; i++) {
      const [cell, stream, k] = [pick(cells), pick(streams), 12 + i];
      const action = pick(['call', 'call', 'fill', 'read']);
      if (action === 'call') {
        const { step, captured, count } = made.length < 3 ? functionFor(pick(cells), pick([3, 700])) : pick(made);
        scope(() => step(cell.tensor.on(stream).copy(), k));
        captured.value = (2 * count * (cell.value + k)) % 1009;
      } else if (action === 'fill') {
        stream.fill(cell.tensor, i);
        cell.value = i;
      } else {
        reads.push([cell.tensor.on(stream).item(), cell.value]);
      }
      if (random.chance(0.05)) await new Promise(setImmediate);
    }
    for (const { step } of made) step.free();
    for (const stream of streams.slice(1)) stream.free();
    for (const { tensor, value } of cells) reads.push([tensor.item(), value]);
    assert.deepEqual(
      await Promise.all(reads.map(([read]) => read)),
      reads.map(([, value]) => value),
    );
  }
});

test('what a waiting launch uses may be freed at once, and no memory is left', async () => {
  await gpu.trim();
  const { liveCount } = gpu.context.allocator;
  const stream = gpu.stream();
  const [x, total] = [stream.tensor(5, { dtype: 'i32' }), int(0)];
  const step = compile((x) => void total.assign(throughTemporaries(x, 700)));
  step(x);
  stream.free();
  step.free();
  assert.equal(await total.item(), 7000);
  total.free();
  assert.ok(gpu.context.allocator.liveCount <= liveCount);
});

test('the first call itself refuses a number that its type cannot hold, and the function still works', async () => {
  const x = gpu.tensor([1], { dtype: 'u8' });
  const add = compile((x, k) => x.add(k));
  assert.throws(() => add(x, 300), { name: 'RangeError', message: /300, which u8 cannot hold/ });
  assert.equal(await add(x, 20).item(), 21);
});

test('a graph that cannot be built is a fault in its results and in what it writes', defers, async (t) => {
  const [written, untouched] = [int(1), int(2)];
  const step = compile(() => written.assign(untouched).add(1));
  t.mock.method(gpu.context.timeline.subjects, 'defineAhead', () => assert.fail('no room'));
  for (let call = 0; call < 2; call++) {
    await assert.rejects(step().item(), { name: 'DeviceFault', message: /did not compile: no room/ });
    await assert.rejects(written.item(), { name: 'DeviceFault' });
    written.clearFault();
  }
  assert.equal(await untouched.item(), 2);
  assert.throws(() => step.toDot(), /no room/);
});

test('a loop that never awaits does not leave the graph unbuilt', defers, async () => {
  const total = int(0);
  const step = compile(() => void total.assign(total.add(1)));
  let calls = 0;
  for (; calls === 0 || (isPending(gpu.main) && calls < 200_000); calls++) {
    step();
    // This stands for the program's own work between calls.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
  }
  assert.ok(!isPending(gpu.main));
  assert.equal(await total.item(), calls);
});

test("a function's traces take the temporaries of the largest, and give them back", async () => {
  const x = int(1);
  const { allocator } = gpu.context;
  const bytesAfter = async (counts) => {
    gpu.context.collector.collect();
    const before = allocator.liveBytes;
    const step = compile((x, size) => throughTemporaries(x, Number(size)));
    for (let round = 0; round < 2; round++) {
      const results = scope(() => counts.map((count) => step(x, `${count}`).item()));
      assert.deepEqual(
        await Promise.all(results),
        counts.map((count) => 2 * count),
      );
    }
    const bytes = allocator.liveBytes - before;
    step.free();
    assert.equal(allocator.liveBytes, before);
    return bytes;
  };
  const largest = await bytesAfter([40_000]);
  assert.ok(largest >= 2 * 4 * 40_000);
  assert.equal(await bytesAfter([20_000, 40_000, 700, 40_000, 20_000]), largest);
});

test('a trace that fits in memory does not fail for the sake of one that does not', async () => {
  const x = int(1);
  const step = compile((x, size) => throughTemporaries(x, Number(size)));
  for (let round = 0; round < 2; round++) {
    const [small, large, after] = ['700', `${4 * MiB}`, '700'].map((size) => step(x, size).item());
    await assert.rejects(large, { name: 'OutOfMemory' });
    assert.deepEqual([await small, await after], [1400, 1400]);
  }
});
