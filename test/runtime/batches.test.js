import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { device } from '../support/devices.js';

const gpu = await device();
const stream = gpu.main;
const mix = kernel({ k: 'u32', at: 'i32', y: 'u32[]' }, ({ k, at, y }) => {
  y[at] = y[at] * 31 + k;
});

/** Has all that `enqueue` adds back up behind a callback, three times over, and checks that a GPU made graphs of it. */
async function backedUp(enqueue) {
  const before = (await gpu.counts()).batched;
  for (let round = 0; round < 3; round++) {
    stream.callback(() => new Promise((resolve) => setTimeout(resolve, 20)));
    await enqueue();
    // Code for the graphs may still be compiling.
    await new Promise((resolve) => setTimeout(resolve, gpu.kind === 'cpu' ? 0 : 400));
  }
  assert.equal((await gpu.counts()).batched > before, gpu.kind !== 'cpu');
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

test('a lone launch that repeats is told from those with other scalars, sizes, memory or streams', () =>
  oneByOne(async () => {
    const add = kernel({ k: 'i64', y: 'i64[]' }, ({ k, y }, t) => {
      y[t.global.x] = y[t.global.x] * 3n + k;
    });
    const streams = [stream, gpu.stream()];
    const buffers = [stream.zeros('i64', 2), stream.zeros('i64', 2)];
    const expected = [new BigInt64Array(2), new BigInt64Array(2)];
    for (let i = 0; i < 16 * 40; i++) {
      const [k, threads, which, on] = [i & 1 ? 7n : 7n + 2n ** 32n, i & 2 ? 1 : 2, (i >> 2) & 1, streams[(i >> 3) & 1]];
      on.launch(add, { threads }, { k, y: buffers[which] });
      for (let at = 0; at < threads; at++) expected[which][at] = expected[which][at] * 3n + k;
      assert.deepEqual(await on.download(buffers[which]), expected[which]);
    }
    streams[1].free();
  }));

test('a fault in a lone launch that repeats belongs to that launch, also between launches of a graph', () =>
  oneByOne(async () => {
    const pick = kernel({ at: 'i32[]', y: 'u32[]' }, ({ at, y }) => {
      y[at[0]] += 1;
    });
    const [at, y, other] = [stream.zeros('i32', 1), stream.zeros('u32', 1), stream.zeros('u32', 1)];
    const zero = stream.zeros('i32', 1);
    const graph = gpu.graph(() => stream.launch(pick, { threads: 1 }, { at: zero, y: other }));
    for (let i = 1; i <= 100; i++) {
      const index = i % 7 === 0 ? i : 0;
      stream.fill(at, index);
      stream.fill(y, i);
      await stream.finished();
      stream.launch(pick, { threads: 1 }, { at, y });
      graph.launch();
      const found = await stream.download(y).then(
        ([value]) => value,
        (fault) => -fault.index,
      );
      assert.deepEqual([found, ...(await stream.download(other))], [index ? -index : i + 1, i]);
    }
  }));
