// How much slower the race check makes a kernel than the same kernel as plain JavaScript, on one thread.
//   node bench/race-check.js [PART OF A NAME]

import { kernel } from 'freshet';
import { Detector } from '../dist/check/kernel/detector.js';
import { buildCpuKernel } from '../dist/kernel/print/js/run.js';
import { median } from './median.js';

const N = 1 << 20;
const SIDE = 192;
const floats = { x: 'f32[]', y: 'f32[]' };
const flat = { blocks: [N / 256, 1, 1], block: [256, 1, 1] };
const square = { blocks: [SIDE / 16, SIDE / 16, 1], block: [16, 16, 1] };

const CASES = {
  copy: [
    flat,
    kernel(floats, ({ x, y }, t) => {
      y[t.global.x] = x[t.global.x];
    }),
  ],
  saxpy: [
    flat,
    kernel(floats, ({ x, y }, t) => {
      y[t.global.x] += 2 * x[t.global.x];
    }),
  ],
  'stencil, in shared memory': [
    flat,
    kernel(floats, ({ x, y }, t) => {
      const tile = t.shared('f32', 256);
      const i = t.local.x;
      tile[i] = x[t.global.x];
      t.barrier();
      y[t.global.x] = tile[(i + 255) & 255] + tile[i] + tile[(i + 1) & 255];
    }),
  ],
  'tree reduction': [
    flat,
    kernel(floats, ({ x, y }, t) => {
      const tile = t.shared('f32', 256);
      const i = t.local.x;
      tile[i] = x[t.global.x];
      t.barrier();
      for (let half = 128; half > 0; half >>= 1) {
        if (i < half) tile[i] += tile[i + half];
        t.barrier();
      }
      if (i === 0) y[t.block.x] = tile[0];
    }),
  ],
  'tiled matmul': [
    square,
    kernel(
      floats,
      ({ x, y }, t, { SIDE }) => {
        const a = t.shared('f32', 256);
        const b = t.shared('f32', 256);
        const column = t.local.x;
        const row = t.local.y;
        let sum = 0;
        for (let k = 0; k < SIDE; k += 16) {
          a[16 * row + column] = x[t.global.y * SIDE + k + column];
          b[16 * row + column] = x[(k + row) * SIDE + t.global.x];
          t.barrier();
          for (let j = 0; j < 16; j++) sum += a[16 * row + j] * b[16 * j + column];
          t.barrier();
        }
        y[t.global.y * SIDE + t.global.x] = sum;
      },
      { constants: { SIDE } },
    ),
  ],
  'histogram, with atomics': [
    flat,
    kernel(floats, ({ x, y }, t) => {
      const bins = t.shared('i32', 256);
      bins[t.local.x] = 0;
      t.barrier();
      t.atomicAdd(bins, t.i32(x[t.global.x]) & 255, 1);
      t.barrier();
      t.atomicAdd(y, t.local.x, bins[t.local.x]);
    }),
  ],
  'sum, where the last block merges': [
    flat,
    kernel(floats, ({ x, y }, t) => {
      const last = t.shared('i32', 1);
      const ours = t.blockSum(x[t.global.x]);
      if (t.local.x === 0) y[2 + t.block.x] = ours;
      t.fence();
      if (t.local.x === 0) last[0] = t.atomicAdd(y, 1, 1) === t.blocks.x - 1 ? 1 : 0;
      t.barrier();
      if (last[0] === 0) return;
      t.fence();
      let mine = 0;
      for (let i = t.local.x; i < t.blocks.x; i += 256) mine += y[2 + i];
      const total = t.blockSum(mine);
      if (t.local.x === 0) y[0] = total;
    }),
  ],
  'a fence and an atomic in every thread': [
    { blocks: [256, 1, 1], block: [256, 1, 1] },
    kernel(floats, ({ x, y }, t) => {
      y[2 + t.global.x] = x[t.global.x];
      t.fence();
      if (t.atomicAdd(y, 1, 1) !== t.threads.x - 1) return;
      t.fence();
      for (let i = 0; i < t.threads.x; i++) y[0] += y[2 + i];
    }),
  ],
};

const memory = new SharedArrayBuffer(8 * N);
const spans = [0, 4 * N].map((address) => ({ memory, address, bytes: 4 * N }));
const [x, y] = spans.map(({ address }) => new Float32Array(memory, address, N));
for (let i = 0; i < N; i++) x[i] = Math.imul(i, 0x9e3779b1) >>> 24;

function timeMs(run, program, grid, checked) {
  y.fill(0);
  const threads = grid.blocks.map((count, axis) => count * grid.block[axis]);
  const options = { warpSize: 32, steps: Infinity, thorough: true, unwritten: () => [] };
  const startedAt = performance.now();
  const detector = checked ? new Detector(program, grid, spans, options) : undefined;
  const launch = { ...grid, threads, args: [x, y], monitor: detector?.monitor };
  for (let block = 0; block < grid.blocks[0] * grid.blocks[1]; block += checked ? 1 : 16)
    run(launch, block, block + (checked ? 1 : 16));
  if (detector?.hazards.length > 0) throw new Error(`${program.name} has a hazard.`);
  detector?.free();
  return performance.now() - startedAt;
}

for (const [name, [grid, { program }]] of Object.entries(CASES)) {
  if (!name.includes(process.argv[2] ?? '')) continue;
  const run = buildCpuKernel(program);
  const [plain, checked] = [false, true].map((on) =>
    median(Array.from({ length: 9 }, () => timeMs(run, program, grid, on))),
  );
  const ratio = (checked / plain).toFixed(1);
  console.log(
    `${name.padEnd(40)}${plain.toFixed(1).padStart(7)} ms${checked.toFixed(1).padStart(8)} ms${ratio.padStart(7)}×`,
  );
}
