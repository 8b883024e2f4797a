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
