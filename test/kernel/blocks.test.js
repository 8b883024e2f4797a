// Threads that work together: shared memory, barriers, shuffles and atomics.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from '../../dist/kernel/kernel.js';
import { range } from './data.js';
import { run } from './run.js';

const total = (values) => values.reduce((a, b) => a + b, 0);

test('a tree reduction with barriers in a loop', async () => {
  const k = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => {
    if (t.block.x === 1) return;
    const s = t.shared('f32', 128);
    const i = t.local.x;
    s[i] = t.global.x < x.length ? x[t.global.x] : 0;
    for (let half = 64; ; half >>= 1) {
      t.barrier();
      if (half === 0) break;
      if (i >= half) continue;
      s[i] += s[i + half];
    }
    if (i === 5) y[t.block.x] = s[0];
  });
  const x = range(300);
  assert.deepEqual((await run(k, { blocks: 3, block: 128 }, { x, y: 3 })).y, [
    total(x.slice(0, 128)),
    0,
    total(x.slice(256)),
  ]);
});

test('a tiled transpose keeps local arrays across a barrier', async () => {
  const k = kernel({ x: 'i16[]', y: 'i16[]' }, ({ x, y }, t) => {
    const tile = t.shared('i16', 64);
    const kept = [t.local.x, 0];
    const odd = t.local.y % 2 === 1;
    tile[t.local.y * 8 + t.local.x] = x[t.global.y * 16 + t.global.x];
    if (t.block.x === 0) t.barrier();
    else {
      kept[1] = 1000;
      t.barrier();
    }
    y[(t.block.x * 8 + t.local.y) * 8 + kept[0]] = tile[kept[0] * 8 + t.local.y] + (odd ? kept[1] : 0);
  });
  const expected = range(128, (i) => (i % 8) * 16 + (i >> 3) + (i >= 64 && i & 8 ? 1000 : 0));
  assert.deepEqual((await run(k, { blocks: 2, block: [8, 8] }, { x: range(128), y: 128 })).y, expected);
});

test('a block sum by shuffles, under a branch that only one warp takes', async () => {
  const warpSum = (v, t) => {
    for (let mask = t.warpSize >> 1; mask > 0; mask >>= 1) v += t.shuffleXor(v, mask);
    return v;
  };
  const k = kernel(
    { x: 'f32[]', y: 'f32[]' },
    ({ x, y }, t) => {
      const partial = t.shared('f32', 32);
      const mine = warpSum(x[t.global.x], t);
      if (t.lane === 0) partial[t.warp] = mine;
      t.barrier();
      if (t.warp === 0) {
        const sum = warpSum(t.lane * t.warpSize < t.blockSize.x ? partial[t.lane] : 0, t);
        if (t.lane === 0) partial[0] = sum;
      }
      t.barrier();
      y[t.global.x] = partial[0];
    },
    { helpers: { warpSum } },
  );
  const x = range(384, (i) => i % 17);
  const expected = range(384, (i) => total(i < 192 ? x.slice(0, 192) : x.slice(192)));
  assert.deepEqual((await run(k, { blocks: 2, block: 192 }, { x, y: 384 })).y, expected);
});

test('shuffles of every type, in a block that ends inside a warp', async () => {
  const k = kernel({ y: 'f64[]' }, ({ y }, t) => {
    const i = t.local.x;
    y[i * 6] = t.warpSize;
    y[i * 6 + 1] = t.shuffle(t.u32(i), 3 + t.warpSize);
    y[i * 6 + 2] = t.shuffleUp(t.i64(i) << 40, 2) >> 40;
    y[i * 6 + 3] = t.shuffleDown(t.f64(i), 3);
    y[i * 6 + 4] = t.shuffleXor(i, 4);
    y[i * 6 + 5] = t.shuffleXor(i % 2 === 0, 1);
  });
  const { y } = await run(k, { blocks: 1, block: 70 }, { y: 420 });
  const [size] = y;
  const expected = range(70, (i) => {
    const lane = i % size;
    const from = (to) => (to >= 0 && to < size && i - lane + to < 70 ? i - lane + to : i);
    return [size, from(3), from(lane - 2), from(lane + 3), from(lane ^ 4), i % 2];
  });
  assert.deepEqual(y, expected.flat());
});

for (const dtype of ['i32', 'u32', 'i64', 'u64', 'f32', 'f64']) {
  test(`atomics on ${dtype}, in global and shared memory`, async () => {
    const whole = !dtype.startsWith('f');
    const k = kernel(
      { y: `${dtype}[]`, tickets: 'i32[]' },
      ({ y, tickets }, t, { TYPE, WHOLE }) => {
        const i = t.global.x;
        const s = t.shared(TYPE, 2);
        if (t.local.x < 2) s[t.local.x] = 0;
        t.barrier();
        t.atomicAdd(s, 0, i);
        t.atomicMax(s, 1, i);
        t.barrier();
        if (t.local.x === 0) t.atomicAdd(y, 0, s[0] + s[1]);
        tickets[t.index(t.atomicSub(y, 1, 1)) - 1] = 1;
        t.atomicMin(y, 2, i + 7);
        t.atomicMax(y, 3, i);
        t.atomicAdd(y, 5, t.atomicExchange(y, 4, 2));
        if (WHOLE) {
          t.atomicAnd(y, 6, ~(1 << (i & 3)));
          t.atomicOr(y, 7, i);
          t.atomicXor(y, 8, i + 1);
          if (t.atomicCompareExchange(y, 9, 0, 8) === 0) t.atomicAdd(y, 10, 1);
        }
      },
      { constants: { TYPE: dtype, WHOLE: whole } },
    );
    const start = [0, 100, 50, 0, 1, 0, 255, 0, 0, 0, 0];
    const { y, tickets } = await run(k, { blocks: 2, block: 50 }, { y: start, tickets: 100 });
    assert.deepEqual(y.map(Number), [
      4950 + 49 + 99,
      0,
      7,
      99,
      2,
      199,
      ...(whole ? [240, 127, 100, 8, 1] : start.slice(6)),
    ]);
    assert.deepEqual(
      tickets,
      range(100, () => 1),
    );
  });
}
