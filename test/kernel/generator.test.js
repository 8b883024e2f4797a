// Random numbers inside kernels.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { device } from '../support/devices.js';
import { range } from './data.js';
import { kernelOf } from './front/like-javascript.js';
import { run } from './run.js';

const gpu = await device();

test("words are Random123's known answers for Threefry-2x32-20", async () => {
  const k = kernel({ x: 'u32[]', y: 'u32[]' }, ({ x, y }, t) => {
    const [position, draws, low, high] = t.load(x, 4 * t.global.x, 4);
    y[2 * t.global.x] = t.random({ low, high }, position, draws).word();
    y[2 * t.global.x + 1] = t.random((t.u64(high) << 32) | low, position, draws).word();
  });
  const x = [0, 0, 0, 0, ...range(4, () => 0xffffffff), 0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344];
  const { y } = await run(k, { threads: 3 }, { x, y: 6 });
  assert.deepEqual(
    y,
    [0x6b200159, 0x1cb996fc, 0xc4923a9c].flatMap((word) => [word, word]),
  );
});

test("a thread's draws are the elements of a seed's tensors, through helpers and structs", async () => {
  const k = kernel(
    { seed: 'i64', y: 'f32[]' },
    ({ seed, y }, t, { pick }) => {
      const i = t.global.x + 4 * (t.global.y + 3 * t.global.z);
      const state = { random: t.random(seed) };
      y[i] = state.random.uniform();
      y[24 + i] = state.random.normal();
      for (let draw = 2; draw < 4; draw++) y[24 * draw + i] = pick(state, 1000);
    },
    { helpers: { pick: ({ random }, bound) => random.integer(bound) } },
  );
  for (const seed of [0, -5, 2 ** 40 + 3]) {
    const random = gpu.random(seed);
    const tensors = [
      random.uniform([24]),
      random.normal([24]),
      random.integers([24], 1000),
      random.integers([24], 1000),
    ];
    const wanted = (await Promise.all(tensors.map((it) => it.read()))).flatMap((it) => [...it]);
    assert.deepEqual((await run(k, { threads: [4, 3, 2] }, { seed, y: 96 })).y, wanted);
  }
});

test('a draw happens only where JavaScript would evaluate it, and far positions differ', async () => {
  const { compiled } = kernelOf(
    { n: 'i32', y: 'u32[]' },
    `const a = t.random(1, 0), b = t.random(1, 0);
     const first = n > 0 ? a.word() : 0, second = n > 0 && a.word();
     t.store(y, 0, [a.word(), a.word() - a.word()]);
     for (let i = 2; i < 5; i++) y[i] = b.word();
     y[5] = t.random(1, 2n ** 32n).word();`,
  );
  const { y } = await run(compiled, { threads: 1 }, { n: 0, y: 6 });
  assert.deepEqual(y.slice(0, 2), [y[2], (y[3] - y[4]) >>> 0]);
  assert.equal(new Set(y.slice(2)).size, 4);
});

test('bad seeds and bounds are refused', async () => {
  const compile = (text) => kernelOf({ n: 'i32', y: 'f32[]' }, text).compiled;
  assert.throws(() => compile('t.random(y[0]);'), /A seed must be an integer/);
  assert.throws(() => compile('t.random(1).integer(0);'), /from 1 to 2³¹/);
  assert.throws(() => compile('t.random(1).next();'), /There is: uniform, normal, integer, word/);
  assert.throws(
    () => compile('const a = t.random(1); let b = a; b.word(); y[0] = a.word(); b = a;'),
    /shares an object/,
  );
  await assert.rejects(
    run(compile('y[0] = t.random(1).integer(n);'), { threads: 1 }, { n: -2, y: 1 }),
    /from 1 to 2³¹/,
  );
});
