// Checked TypeScript kernels against unchecked CUDA C, and autotune against a full search. Needs a GPU. Prints JSON.
// With --dry-run, the TypeScript side alone runs on the CPU device at small sizes.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { autotune, kernel, open, rawKernel } from '../dist/index.js';

const dryRun = process.argv.includes('--dry-run');
const secondProcess = process.argv.includes('--second-process');
const [ROWS, COLS] = dryRun ? [128, 256] : [8192, 16384];
const N = ROWS * COLS;
const ROUNDS = dryRun ? 3 : 15;
const REPEATS = dryRun ? 1 : 5;

// An empty cache, so that the first search is a real one.
if (!secondProcess) process.env.FRESHET_CACHE = mkdtempSync(join(tmpdir(), 'freshet-bench-'));
const gpu = await open(dryRun ? 'cpu' : 'cuda');
const fullGrid = {
  blocks: dryRun ? 4 : gpu.info.processors * Math.floor(gpu.info.threadsPerProcessor / 256),
  block: 256,
};
const rounded = (value) => Number(value.toPrecision(4));

/** Times jobs in turns, so that a drifting clock affects all alike. Gives milliseconds for one run of each. */
async function timeInTurns(stream, jobs, rounds = ROUNDS) {
  const samples = jobs.map(() => []);
  for (let round = -1; round < rounds; round++) {
    for (const [at, job] of jobs.entries()) {
      // An untimed run keeps the device busy while the timed ones are submitted.
      job();
      const start = stream.record({ timing: true });
      for (let i = 0; i < REPEATS; i++) job();
      const ms = await stream.record({ timing: true }).elapsedMs(start);
      if (round >= 0) samples[at].push(ms / REPEATS);
    }
  }
  return samples.map((times) => {
    times.sort((a, b) => a - b);
    return { medianMs: rounded(times[times.length >> 1]), minMs: rounded(times[0]), maxMs: rounded(times.at(-1)) };
  });
}

/** Values in [0, 1) of 24 random bits. */
function randomFloats(length) {
  const values = new Float32Array(length);
  let state = 0x2545f491;
  for (let i = 0; i < length; i++) {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    values[i] = (state >>> 8) / 2 ** 24;
  }
  return values;
}

function assertClose(actual, expected, tolerance) {
  assert.equal(actual.length, expected.length);
  for (let i = 0; i < expected.length; i++) {
    if (!(Math.abs(actual[i] - expected[i]) <= tolerance)) assert.fail(`[${i}] is ${actual[i]}, not ${expected[i]}`);
  }
}

const SAXPY_C = `
extern "C" __global__ void saxpy(float a, const float4* __restrict__ x, float4* __restrict__ y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float4 u = x[i];
  float4 v = y[i];
  v.x += a * u.x; v.y += a * u.y; v.z += a * u.z; v.w += a * u.w;
  y[i] = v;
}`;

function saxpy(stream, host, x) {
  const y = stream.empty('f32', N);
  return {
    schema: { a: 'f32', x: 'f32[]', y: 'f32[]' },
    fn: ({ a, x, y }, t) => {
      const i = t.global.x * 4;
      const u = t.load(x, i, 4);
      const v = t.load(y, i, 4);
      for (let k = 0; k < 4; k++) v[k] += a * u[k];
      t.store(y, i, v);
    },
    c: [SAXPY_C, { x: 'read', y: 'readwrite' }],
    shape: { blocks: N / 1024, block: 256 },
    args: { a: 2.5, x, y },
    output: y,
    initial: 0.25,
    expected: host.map((value) => 2.5 * value + 0.25),
    tolerance: 1e-6,
    bytes: 12 * N,
  };
}

const TRANSPOSE_C = `
extern "C" __global__ void transpose(int rows, int cols, const float* __restrict__ x, float* __restrict__ y) {
  __shared__ float tile[64 * 65];
  const int left = blockIdx.x * 64, top = blockIdx.y * 64;
  const int across = threadIdx.x, down = threadIdx.y;
#pragma unroll
  for (int k = 0; k < 8; k++) tile[(down + k * 8) * 65 + across] = x[(top + down + k * 8) * cols + left + across];
  __syncthreads();
#pragma unroll
  for (int k = 0; k < 8; k++) y[(left + down + k * 8) * rows + top + across] = tile[across * 65 + down + k * 8];
}`;

function transpose(stream, host, x) {
  const y = stream.empty('f32', N);
  const expected = new Float32Array(N);
  for (let top = 0; top < ROWS; top += 8) {
    for (let col = 0; col < COLS; col++) {
      for (let row = top; row < top + 8; row++) expected[col * ROWS + row] = host[row * COLS + col];
    }
  }
  return {
    schema: { rows: 'i32', cols: 'i32', x: 'f32[]', y: 'f32[]' },
    fn: ({ rows, cols, x, y }, t) => {
      const tile = t.shared('f32', 64 * 65);
      const left = t.block.x * 64;
      const top = t.block.y * 64;
      const across = t.local.x;
      const down = t.local.y;
      for (let k = 0; k < 8; k++) tile[(down + k * 8) * 65 + across] = x[(top + down + k * 8) * cols + left + across];
      t.barrier();
      for (let k = 0; k < 8; k++) y[(left + down + k * 8) * rows + top + across] = tile[across * 65 + down + k * 8];
    },
    c: [TRANSPOSE_C, { x: 'read', y: 'write' }],
    shape: { blocks: [COLS / 64, ROWS / 64], block: [64, 8] },
    args: { rows: ROWS, cols: COLS, x, y },
    output: y,
    expected,
    bytes: 8 * N,
  };
}

const REDUCTION_C = `
__device__ __forceinline__ float warpSum(float v) {
#pragma unroll
  for (int mask = 16; mask > 0; mask >>= 1) v += __shfl_xor_sync(0xffffffffu, v, mask);
  return v;
}
extern "C" __global__ void reduction(int n, const float4* __restrict__ x, float* __restrict__ total) {
  __shared__ float warps[32];
  float mine = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n / 4; i += gridDim.x * blockDim.x) {
    const float4 v = x[i];
    mine += (v.x + v.y) + (v.z + v.w);
  }
  mine = warpSum(mine);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = mine;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  mine = warpSum(threadIdx.x < blockDim.x / 32 ? warps[threadIdx.x] : 0.0f);
  if (threadIdx.x == 0) atomicAdd(total, mine);
}`;

function reduction(stream, host, x) {
  const total = stream.empty('f32', 1);
  let sum = 0;
  for (let i = 0; i < N; i++) sum += host[i];
  return {
    schema: { n: 'i32', x: 'f32[]', total: 'f32[]' },
    fn: ({ n, x, total }, t) => {
      let mine = 0;
      for (let i = t.global.x * 4; i < n; i += t.threads.x * 4) {
        const v = t.load(x, i, 4);
        mine += v[0] + v[1] + (v[2] + v[3]);
      }
      const sum = t.blockSum(mine);
      if (t.local.x === 0) t.atomicAdd(total, 0, sum);
    },
    c: [REDUCTION_C, { x: 'read', total: 'readwrite' }],
    shape: fullGrid,
    args: { n: N, x, total },
    output: total,
    expected: [sum],
    tolerance: sum * 2e-5,
    bytes: 4 * N,
  };
}

const HISTOGRAM_C = `
extern "C" __global__ void histogram(int n, const float4* __restrict__ x, unsigned* __restrict__ counts) {
  __shared__ unsigned bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n / 4; i += gridDim.x * blockDim.x) {
    const float4 v = x[i];
    atomicAdd(&bins[(int)(v.x * 256)], 1u);
    atomicAdd(&bins[(int)(v.y * 256)], 1u);
    atomicAdd(&bins[(int)(v.z * 256)], 1u);
    atomicAdd(&bins[(int)(v.w * 256)], 1u);
  }
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}`;

function histogram(stream, host, x) {
  const counts = stream.empty('u32', 256);
  const expected = new Uint32Array(256);
  for (let i = 0; i < N; i++) expected[(host[i] * 256) | 0]++;
  return {
    schema: { n: 'i32', x: 'f32[]', counts: 'u32[]' },
    fn: ({ n, x, counts }, t) => {
      const bins = t.shared('u32', 256);
      bins[t.local.x] = 0;
      t.barrier();
      for (let i = t.global.x * 4; i < n; i += t.threads.x * 4) {
        const v = t.load(x, i, 4);
        for (let k = 0; k < 4; k++) t.atomicAdd(bins, t.i32(v[k] * 256), 1);
      }
      t.barrier();
      t.atomicAdd(counts, t.local.x, bins[t.local.x]);
    },
    c: [HISTOGRAM_C, { x: 'read', counts: 'readwrite' }],
    shape: fullGrid,
    args: { n: N, x, counts },
    output: counts,
    expected,
    bytes: 4 * N,
  };
}

const STENCIL_C = `
extern "C" __global__ void stencil(int rows, int cols, const float* __restrict__ x, float* __restrict__ y) {
  const int col = (blockIdx.x * blockDim.x + threadIdx.x) * 4, row = blockIdx.y * blockDim.y + threadIdx.y;
  const int i = row * cols + col;
  const float4 here = *(const float4*)(x + i);
  const float4 up = *(const float4*)(x + (row > 0 ? i - cols : i));
  const float4 down = *(const float4*)(x + (row < rows - 1 ? i + cols : i));
  const float left = x[col > 0 ? i - 1 : i], right = x[col + 4 < cols ? i + 4 : i + 3];
  *(float4*)(y + i) = make_float4(
    0.2f * (left + here.x + here.y + up.x + down.x),
    0.2f * (here.x + here.y + here.z + up.y + down.y),
    0.2f * (here.y + here.z + here.w + up.z + down.z),
    0.2f * (here.z + here.w + right + up.w + down.w));
}`;

function stencil(stream, host, x) {
  const y = stream.empty('f32', N);
  const expected = new Float32Array(N);
  for (let row = 0, i = 0; row < ROWS; row++) {
    for (let col = 0; col < COLS; col++, i++) {
      const across = host[col > 0 ? i - 1 : i] + host[i] + host[col < COLS - 1 ? i + 1 : i];
      expected[i] = 0.2 * (across + host[row > 0 ? i - COLS : i] + host[row < ROWS - 1 ? i + COLS : i]);
    }
  }
  return {
    schema: { rows: 'i32', cols: 'i32', x: 'f32[]', y: 'f32[]' },
    fn: ({ rows, cols, x, y }, t) => {
      const col = t.global.x * 4;
      const row = t.global.y;
      const i = row * cols + col;
      const here = t.load(x, i, 4);
      const up = t.load(x, row > 0 ? i - cols : i, 4);
      const down = t.load(x, row < rows - 1 ? i + cols : i, 4);
      const left = x[col > 0 ? i - 1 : i];
      const right = x[col + 4 < cols ? i + 4 : i + 3];
      t.store(y, i, [
        0.2 * (left + here[0] + here[1] + up[0] + down[0]),
        0.2 * (here[0] + here[1] + here[2] + up[1] + down[1]),
        0.2 * (here[1] + here[2] + here[3] + up[2] + down[2]),
        0.2 * (here[2] + here[3] + right + up[3] + down[3]),
      ]);
    },
    c: [STENCIL_C, { x: 'read', y: 'write' }],
    shape: { blocks: [COLS / 128, ROWS / 8], block: [32, 8] },
    args: { rows: ROWS, cols: COLS, x, y },
    output: y,
    expected,
    tolerance: 1e-6,
    bytes: 8 * N,
  };
}

async function compare(stream, workload, host, x) {
  const { schema, fn, c, shape, args, output, initial = 0, expected, tolerance = 0, bytes } = workload(stream, host, x);
  const checked = kernel(schema, fn, { name: workload.name });
  const raw = rawKernel(schema, c[0], { accesses: c[1] });
  const kernels = [checked, dryRun ? checked : raw];
  for (const each of kernels) {
    stream.fill(output, initial);
    stream.launch(each, shape, args);
    assertClose(await stream.download(output), expected, tolerance);
  }
  const spare = stream.empty('f32', N);
  const launches = kernels.map((each) => () => stream.launch(each, shape, args));
  const [typescript, cuda, copy] = await timeInTurns(stream, [...launches, () => stream.copy(spare, x)]);
  const reports = await Promise.all(kernels.map((each) => gpu.inspect(each)));
  return {
    typescript,
    cuda,
    registers: reports.map(({ registers }) => registers),
    ratio: rounded(typescript.medianMs / cuda.medianMs),
    gbPerSecond: rounded(bytes / typescript.medianMs / 1e6),
    copyGbPerSecond: rounded((8 * N) / copy.medianMs / 1e6),
    shareOfCopy: rounded(bytes / typescript.medianMs / ((8 * N) / copy.medianMs)),
  };
}

function tuningProblem(stream, x) {
  const scale = kernel(
    { x: 'f32[]', y: 'f32[]' },
    ({ x, y }, t, { ITEMS }) => {
      const first = t.block.x * t.blockSize.x * ITEMS + t.local.x;
      for (let k = 0; k < ITEMS; k++) y[first + k * t.blockSize.x] = 2 * x[first + k * t.blockSize.x];
    },
    { name: 'scale', constants: { ITEMS: 1 } },
  );
  const options = {
    args: { x, y: stream.zeros('f32', N) },
    candidates: { block: [32, 64, 128, 256, 512, 1024], ITEMS: [1, 2, 4, 8] },
    launch: ({ block, ITEMS }) => ({ blocks: N / block / ITEMS, block }),
  };
  return { scale, options };
}

async function tuning(stream, x) {
  const { scale, options } = tuningProblem(stream, x);
  const { args, candidates, launch } = options;
  const startedAt = performance.now();
  const { choice, cached, ms } = await autotune(scale, options);
  const searchMs = rounded(performance.now() - startedAt);
  const all = candidates.ITEMS.flatMap((ITEMS) => {
    const special = scale.with({ ITEMS });
    return candidates.block.map((block) => ({
      block,
      ITEMS,
      job: () => stream.launch(special, launch({ block, ITEMS }), args),
    }));
  });
  const jobs = all.map(({ job }) => job);
  const times = (await timeInTurns(stream, jobs, dryRun ? 1 : 9)).map(({ medianMs }) => medianMs);
  const bestMs = Math.min(...times);
  const { block, ITEMS } = all[times.indexOf(bestMs)];
  const chosenMs = times[all.findIndex((each) => each.block === choice.block && each.ITEMS === choice.ITEMS)];
  const command = [fileURLToPath(import.meta.url), '--second-process', ...process.argv.slice(2)];
  const second = await promisify(execFile)(process.execPath, command, { timeout: 20_000 })
    .then(({ stdout }) => JSON.parse(stdout))
    .catch((error) => ({ error: error.message }));
  return {
    choice,
    cached,
    reportedMs: rounded(ms),
    searchMs,
    chosenMs,
    exhaustive: { choice: { block, ITEMS }, bestMs, worstMs: Math.max(...times) },
    ratio: rounded(chosenMs / bestMs),
    second,
    reused: second.cached === true && JSON.stringify(second.choice) === JSON.stringify(choice),
  };
}

if (secondProcess) {
  const { scale, options } = tuningProblem(gpu.main, gpu.main.zeros('f32', N));
  const { choice, cached } = await autotune(scale, options);
  console.log(JSON.stringify({ choice, cached }));
} else {
  const results = { device: gpu.info.model, elements: N };
  const section = async (name, body) => {
    let stream;
    try {
      stream = gpu.stream();
      results[name] = await body(stream);
    } catch (error) {
      results[name] = { error: error.message };
      process.exitCode = 1;
    }
    stream?.free();
  };
  const host = randomFloats(N);
  const x = gpu.main.empty('f32', N);
  await gpu.main.write(x, host);
  for (const workload of [saxpy, transpose, reduction, histogram, stencil]) {
    await section(workload.name, (stream) => compare(stream, workload, host, x));
  }
  await section('autotune', (stream) => tuning(stream, x));
  console.log(JSON.stringify({ ...results, seconds: rounded(performance.now() / 1000) }));
  rmSync(process.env.FRESHET_CACHE, { recursive: true, force: true });
}
await gpu.close();
