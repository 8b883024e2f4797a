// The device-side pool: blocks never overlap, come back when freed, and misuse is a fault.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { createPool, poolAllocate, poolFree } from 'freshet/algorithms';
import { range } from '../kernel/data.js';
import { device } from '../support/devices.js';

const stream = (await device()).stream();
const helpers = { poolAllocate, poolFree };
const sorted = async (buffer) => [...(await stream.download(buffer)).sort()];

const take = kernel(
  { first: 'i32', state: 'u32[]', data: 'i32[]', starts: 'i32[]' },
  ({ first, state, data, starts }, t) => {
    const owner = first + t.global.x;
    const at = poolAllocate(t, state);
    for (let k = 0; k < 3; k++) data[at + k] = owner;
    starts[owner] = at;
  },
  { helpers },
);
const giveBack = kernel(
  { state: 'u32[]', starts: 'i32[]' },
  ({ state, starts }, t) => poolFree(t, state, starts[t.global.x]),
  { helpers },
);

function takeFrom({ state, data }, threads) {
  const starts = stream.zeros('i32', threads);
  stream.launch(take, { threads }, { first: 0, state, data, starts });
  return starts;
}

test('10,000 allocations by child kernels never overlap', async () => {
  const parent = kernel(
    { state: 'u32[]', data: 'i32[]', starts: 'i32[]' },
    ({ state, data, starts }, t) => t.launch(take, { threads: 100 }, { first: t.global.x * 100, state, data, starts }),
    { kernels: { take } },
  );
  const { state, data } = createPool(stream, { dtype: 'i32', blocks: 10_000, blockLength: 3 });
  const starts = stream.zeros('i32', 10_000);
  stream.launch(parent, { threads: 100 }, { state, data, starts });
  assert.deepEqual(
    await sorted(starts),
    range(10_000, (i) => i * 3),
  );
  const contents = await stream.download(data);
  for (const [owner, at] of (await stream.download(starts)).entries()) {
    assert.deepEqual([...contents.subarray(at, at + 3)], [owner, owner, owner]);
  }
});

test('every block can be taken, freed and taken again, and one more is a fault', async () => {
  for (const [blocks, partitions] of [
    [1, 32],
    [33, 1],
    [64, 2],
    [1000, 7],
    [2100, 2],
  ]) {
    const pool = createPool(stream, { dtype: 'i32', blocks, blockLength: 3, partitions });
    stream.launch(giveBack, { threads: blocks }, { state: pool.state, starts: takeFrom(pool, blocks) });
    assert.deepEqual(
      await sorted(takeFrom(pool, blocks)),
      range(blocks, (i) => i * 3),
    );
    await assert.rejects(sorted(takeFrom(pool, 1)), {
      name: 'DeviceFault',
      message: /pool is exhausted/,
      bound: blocks,
    });
    pool.free();
  }
});

test('threads that allocate and free at once never share a block, nor find a pool of one each exhausted', async () => {
  const churn = kernel(
    { state: 'u32[]', data: 'i32[]', clashes: 'i32[]' },
    ({ state, data, clashes }, t) => {
      for (let turn = 0; turn < 20; turn++) {
        const at = poolAllocate(t, state);
        t.atomicAdd(clashes, 0, t.atomicAdd(data, at, 1));
        t.barrier();
        t.atomicSub(data, at, 1);
        poolFree(t, state, at);
      }
    },
    { helpers },
  );
  const { state, data } = createPool(stream, { dtype: 'i32', blocks: 512, blockLength: 1, partitions: 4 });
  const clashes = stream.zeros('i32', 1);
  stream.launch(churn, { blocks: 4, block: 128 }, { state, data, clashes });
  assert.deepEqual(await sorted(clashes), [0]);
});

test('a double free, and a free of what is no block, are faults', async () => {
  for (const [at, message] of [
    [[0, 0], /already free/],
    [[1], /not the start/],
    [[-3], /not the start/],
    [[6], /not the start/],
  ]) {
    const pool = createPool(stream, { dtype: 'i32', blocks: 2, blockLength: 3 });
    takeFrom(pool, 2);
    stream.launch(giveBack, { threads: at.length }, { state: pool.state, starts: stream.upload(Int32Array.from(at)) });
    await assert.rejects(stream.download(pool.state), { message, index: at[0] });
  }
});

test('sizes that indices cannot reach throw', () => {
  assert.throws(() => createPool(stream, { dtype: 'u8', blocks: 4096, blockLength: 2 ** 20 }), /from 1 to 2047/);
  assert.throws(() => createPool(stream, { dtype: 'u8', blocks: 1, blockLength: 0 }), /blockLength must be/);
});
