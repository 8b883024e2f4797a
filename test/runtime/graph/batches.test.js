import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { device } from '../../support/devices.js';

const gpu = await device();
const stream = gpu.main;
const mix = kernel({ k: 'u32', at: 'i32', y: 'u32[]' }, ({ k, at, y }) => {
  y[at] = y[at] * 31 + k;
});

/** Has all that `enqueue` adds back up behind a callback, three times or more, and checks that a GPU made graphs of it. */
async function backedUp(enqueue) {
  const before = (await gpu.counts()).batched;
  const batched = async () => (await gpu.counts()).batched > before;
  for (let round = 0; round < 3 || (gpu.kind !== 'cpu' && round < 60 && !(await batched())); round++) {
    stream.callback(() => new Promise((resolve) => setTimeout(resolve, 20)));
    await enqueue();
    // Code for the graphs may still be compiling.
    await new Promise((resolve) => setTimeout(resolve, gpu.kind === 'cpu' ? 0 : 400));
  }
  assert.equal(await batched(), gpu.kind !== 'cpu');
}

test('a repeating loop gives the same results, with changing scalars and fresh memory', () =>
  backedUp(async () => {
    let [x, expected] = [gpu.zeros([100], 'i32'), 0];
    for (let i = 0; i < 700; i++) {
      const old = x;
      x = x.mul(3).add(i).neg();
      if (i % 2 === 0) old.free();
      expected = -(Math.imul(expected, 3) + i) | 0;
    }
    assert.deepEqual(new Set(await x.read()), new Set([expected]));
  }));

test('a fault in it belongs to its own launch', () =>
  backedUp(async () => {
    const all = Array.from({ length: 1000 }, () => stream.zeros('u32', 1));
    for (const [i, y] of all.entries()) stream.launch(mix, { threads: 1 }, { k: i, at: i % 333 === 300 ? i : 0, y });
    const found = await Promise.all(
      all.map((y) =>
        stream.download(y).then(
          ([value]) => value,
          (fault) => -fault.index,
        ),
      ),
    );
    assert.deepEqual(
      found,
      all.map((_, i) => (i % 333 === 300 ? -i : i)),
    );
  }));

/** Has `repeat` wait for each of its launches, and checks that a GPU made graphs of them. */
async function oneByOne(repeat) {
  const before = (await gpu.counts()).batched;
  await repeat();
  assert.equal((await gpu.counts()).batched > before, gpu.kind !== 'cpu');
}

test('a lone launch that repeats is told from those with other scalars, sizes or memory', () =>
  oneByOne(async () => {
    const add = kernel({ k: 'i64', y: 'i64[]' }, ({ k, y }, t) => {
      y[t.global.x] = y[t.global.x] * 3n + k;
    });
    const buffers = [stream.zeros('i64', 2), stream.zeros('i64', 2)];
    const expected = [new BigInt64Array(2), new BigInt64Array(2)];
    for (let i = 0; i < 8 * 40; i++) {
      const [k, threads, which] = [i & 1 ? 7n : 7n + 2n ** 32n, i & 2 ? 1 : 2, (i >> 2) & 1];
      stream.launch(add, { threads }, { k, y: buffers[which] });
      for (let at = 0; at < threads; at++) expected[which][at] = expected[which][at] * 3n + k;
      assert.deepEqual(await stream.download(buffers[which]), expected[which]);
    }
  }));

test('a fault in a lone launch that repeats is its own, on two streams and with more queued behind it', () =>
  oneByOne(async () => {
    // It faults only at its end, by when the host has submitted what follows.
    const slowly = kernel({ at: 'i32[]', y: 'u32[]' }, ({ at, y }) => {
      let value = y[0];
      for (let i = 0; i < 50_000; i++) value = value * value + 1;
      y[1] = value;
      y[at[0]] += 1;
    });
    const pairs = [0, 1, 2].map(() => ({ at: stream.zeros('i32', 1), y: stream.zeros('u32', 2) }));
    const [first, second, third] = pairs;
    // With three kernels that can fault, a graph tells them its number as a lone launch does.
    const graph = gpu.graph(() => {
      for (let i = 0; i < 3; i++) stream.launch(slowly, { threads: 1 }, third);
    });
    const streams = [stream, gpu.stream()];
    for (let i = 2; i < 160; i++) {
      const on = i < 80 ? stream : streams[i & 1];
      const bad = i % 5;
      for (const [which, { at, y }] of pairs.entries()) {
        on.fill(at, which === bad ? i : 0);
        on.fill(y, i);
      }
      await on.finished();
      on.launch(slowly, { threads: 1 }, first);
      on.launch(slowly, { threads: 1 }, second);
      graph.launch();
      const found = await Promise.all(
        pairs.map(({ y }) =>
          on.download(y).then(
            ([value]) => value,
            (fault) => -fault.index,
          ),
        ),
      );
      assert.deepEqual(
        found,
        [1, 1, 3].map((added, which) => (which === bad ? -i : i + added)),
      );
    }
    streams[1].free();
  }));
