// Kernels with one planted bug each, which the constant BUG turns on. x is 1, 2, 3 and so on, and a block has 128 threads.

import { kernel } from 'freshet';

const xy = { x: 'f32[]', y: 'f32[]' };
const RACE = /two threads race on/;

function planted(body, rest, kernels) {
  return { make: (BUG) => kernel(xy, body, { constants: { BUG }, kernels }), message: RACE, ...rest };
}

const sumTo = (n) => (n * (n + 1)) / 2;

/** The last block to arrive adds up the others' parts. */
const lastBlockSums = (side, lines) => ({
  make: (bug) =>
    kernel(
      xy,
      ({ x, y }, t, { LEFT_OUT }) => {
        const last = t.shared('i32', 1);
        const ours = t.blockSum(x[t.global.x]);
        if (t.local.x === 5) y[2 + t.block.x] = ours;
        if (LEFT_OUT === 3) t.fenceBlock();
        else if (LEFT_OUT !== 1) t.fence();
        t.barrier();
        if (t.local.x === 0) last[0] = t.atomicAdd(y, 1, 1) === t.blocks.x - 1 ? 1 : 0;
        t.barrier();
        if (last[0] === 0) return;
        if (LEFT_OUT !== 2) t.fence();
        const total = t.blockSum(t.local.x < t.blocks.x ? y[2 + t.local.x] : 0);
        if (t.local.x < t.blocks.x) y[2 + t.local.x] = 0;
        if (t.local.x === 0) y[0] = total;
        if (t.local.x === 0) y[1] = 0;
      },
      { constants: { LEFT_OUT: bug ? side : 0 } },
    ),
  shape: { blocks: 5 },
  expected: (i) => (i === 0 ? sumTo(640) : 0),
  message: /race on y\[2\].*t\.fence\(\)/s,
  lines,
});

const double = kernel({ at: 'i32', y: 'f32[]' }, ({ at, y }) => {
  y[at] *= 2;
});

export const PLANTED = {
  'a reversal': planted(
    ({ x, y }, t, { BUG }) => {
      const tile = t.shared('f32', 128);
      tile[t.local.x] = x[t.local.x];
      if (!BUG) t.barrier();
      y[t.local.x] = tile[127 - t.local.x];
    },
    { expected: (i) => 128 - i, lines: ['tile[t.local.x] = x', 'tile[127 - t.local.x]'] },
  ),
  'a tile that is filled again too soon': planted(
    ({ y }, t, { BUG }) => {
      const tile = t.shared('f32', 128);
      for (let turn = 0; turn < 3; turn++) {
        tile[t.local.x] = 1;
        t.barrier();
        y[t.local.x] += tile[(t.local.x + 64) & 127];
        if (!BUG) t.barrier();
      }
    },
    { expected: () => 3, lines: ['tile[t.local.x] = 1', '+= tile['] },
  ),
  'a sum with no atomic': planted(
    ({ x, y }, t, { BUG }) => {
      if (BUG) y[0] += x[t.global.x];
      else t.atomicAdd(y, 0, x[t.global.x]);
    },
    { shape: { outputs: 1 }, expected: () => sumTo(128), message: /race on y\[0\].*t\.atomicAdd/s, lines: [] },
  ),
  'a total that the last thread reads without waiting': planted(
    ({ x, y }, t, { BUG }) => {
      t.atomicAdd(y, 0, x[t.global.x]);
      if (!BUG) t.barrier();
      if (t.local.x === 127) y[1] = y[0];
    },
    { shape: { outputs: 2 }, expected: () => sumTo(128), lines: ['t.atomicAdd(y, 0', 'y[1] = y[0]'] },
  ),
  "a block's barrier between blocks": planted(
    ({ x, y }, t, { BUG }) => {
      y[t.global.x] = x[t.global.x];
      if (BUG) t.barrier();
      else t.gridBarrier();
      y[256 + t.global.x] = t.block.x === 0 ? x[t.global.x] : y[t.local.x] + 128;
    },
    { shape: { blocks: 2, outputs: 512 }, expected: (i) => (i % 256) + 1, message: /t\.gridBarrier/, lines: [] },
  ),
  "a warp's sum as a barrier": planted(
    ({ x, y }, t, { BUG }) => {
      const tile = t.shared('f32', 128);
      tile[t.local.x] = x[t.local.x];
      if (BUG) t.warpSum(1);
      else t.warpBarrier();
      y[t.local.x] = tile[t.local.x ^ 1];
    },
    { expected: (i) => (i ^ 1) + 1, message: /t\.warpBarrier\(\) is enough/, lines: [] },
  ),
  "a read after a warp's last barrier": planted(
    ({ x, y }, t, { BUG }) => {
      if (t.local.x < 2) y[1 + t.local.x] = y[0];
      t.warpBarrier();
      if (t.local.x === 2) y[3] = y[0];
      if (!BUG) t.warpBarrier();
      if (t.local.x === 3) y[0] = x[6];
    },
    { expected: (i) => (i === 0 ? 7 : 0), lines: ['y[3] = y[0]', 'y[0] = x[6]'] },
  ),
  'a copy that is used too soon': planted(
    ({ x, y }, t, { BUG }) => {
      const tile = t.shared('f32', 512);
      t.copy(tile, 4 * t.local.x, x, 4 * (t.local.x & 31), 4);
      if (BUG) t.warpBarrier();
      else t.blockSum(0);
      y[t.local.x] = tile[4 * t.local.x + 3];
    },
    { expected: (i) => 4 * (i & 31) + 4, message: /tile\[3\] is used while a t\.copy/, lines: ['t.copy(tile'] },
  ),
  'shared memory that the block before wrote': planted(
    ({ x, y }, t, { BUG }) => {
      const slot = t.shared('f32', 1);
      if (t.local.x === 0 && (t.block.x === 0 || !BUG)) slot[0] = x[2];
      t.barrier();
      y[t.global.x] = slot[0];
    },
    { shape: { blocks: 2 }, expected: () => 3, message: /slot\[0\] is read, but nothing has written it/, lines: [] },
  ),
  'an empty buffer that is added to': planted(
    ({ x, y }, t, { BUG }) => {
      if (!BUG || t.local.x !== 77) y[t.local.x] = 0;
      y[t.local.x] += x[t.local.x];
    },
    { shape: { allocate: 'empty' }, expected: (i) => i + 1, message: /y\[77\] is read.*zeros\(\)/s, lines: [] },
  ),
  'lanes that leave before a shuffle': planted(
    ({ x, y }, t, { BUG }) => {
      if (x[t.local.x] > (BUG ? 70 : 64)) return;
      y[t.local.x] = t.shuffleXor(x[t.local.x], 1);
    },
    { expected: (i) => (i < 64 ? (i ^ 1) + 1 : 0), message: /lanes miss.*\[70,0,0\].* does not/s, lines: [] },
  ),
  'a tile whose start differs by lane': planted(
    ({ y }, t, { BUG }) => {
      const ones = t.shared('f16', 512);
      for (let i = t.local.x; i < 512; i += 128) ones[i] = 1;
      t.barrier();
      const sum = t.tile();
      t.mma(sum, ones, BUG ? t.lane & 8 : 8, 16, ones, 0, 16);
      if (t.warp === 0) t.storeTile(y, 0, 16, sum);
    },
    { shape: { outputs: 256 }, expected: () => 16, message: /different starts or strides/, lines: ['t.mma('] },
  ),
  'a tile that other warps are still filling': planted(
    ({ y }, t, { BUG }) => {
      const ones = t.shared('f16', 256);
      for (let i = t.local.x; i < 256; i += 128) ones[i] = 1;
      if (!BUG) t.barrier();
      const sum = t.tile();
      t.mma(sum, ones, 0, 16, ones, 0, 16);
      if (t.warp === 0) t.storeTile(y, 0, 16, sum);
    },
    { shape: { outputs: 256 }, expected: () => 16, lines: ['ones[i] = 1', 't.mma('] },
  ),
  'a signal with no fence before it': lastBlockSums(1, ['= ours', 'const total']),
  'a signal with no fence after it': lastBlockSums(2, []),
  "a signal between blocks with a block's fence": lastBlockSums(3, []),
  'a write after the launch of the child that reads it': planted(
    ({ x, y }, t, { BUG, double }) => {
      if (!BUG) y[t.local.x] = x[t.local.x];
      t.launch(double, { threads: 1 }, { at: t.local.x, y });
      if (BUG) y[t.local.x] = x[t.local.x];
    },
    { expected: (i) => 2 * (i + 1), message: /A child follows only/, lines: ['y[at] *= 2', 'if (BUG) y['] },
    { double },
  ),
};
