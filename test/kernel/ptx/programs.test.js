// CUDA C that uses memory spaces, calls, atomics, warps and barriers, against the same computed in JavaScript.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { seeded } from '../../support/random.js';
import { range } from '../data.js';
import { needs, run } from './run.js';

const ONE_WARP = { blocks: 1, block: 32 };
const sum = (values) => values.reduce((a, b) => a + b, 0);
const maskOf = (holds) => sum(range(32, (lane) => (holds(lane) ? 2 ** lane : 0))) | 0;
const rows = (array, width) => range(array.length / width, (i) => [...array.subarray(i * width, (i + 1) * width)]);

function integers(seed, count, bound = 1000) {
  const random = seeded(seed);
  return Int32Array.from(range(count, () => random.below(2 * bound) - bound));
}

describe('CUDA C', { concurrency: true }, () => {
  test("libdevice's functions are within their documented error", needs(), async () => {
    const FUNCTIONS = {
      sin: 2,
      cos: 2,
      tan: 4,
      exp: 2,
      log: 1,
      cbrt: 1,
      atan: 2,
      tanh: 2,
      expm1: 1,
      log1p: 1,
      asinh: 3,
    };
    const names = Object.keys(FUNCTIONS);
    const random = seeded(1);
    const x = Float32Array.from(range(128, (i) => random.next() * 10 ** ((i % 16) - 6)));
    const calls = (suffix, type) => names.map((name) => `*${type}s++ = ${name}${suffix}((${type})x[i]);`).join(' ');
    const width = names.length + 1;
    const { floats, doubles } = await run(
      `extern "C" __global__ void each(float* x, float* floats, double* doubles) {
        int i = threadIdx.x;
        floats += ${width} * i; doubles += ${width} * i;
        ${calls('f', 'float')} *floats = powf(x[i], 1.25f);
        ${calls('', 'double')} *doubles = pow((double)x[i], 1.25);
      }`,
      { blocks: 1, block: x.length },
      { x, floats: new Float32Array(width * x.length), doubles: new Float64Array(width * x.length) },
    );
    for (const [i, value] of x.entries()) {
      for (const [k, name] of [...names, 'pow'].entries()) {
        const expected = Math[name](value, 1.25);
        const ulps = (FUNCTIONS[name] ?? 4) + 1;
        for (const [results, round, unit] of [
          [floats, Math.fround, 2 ** -23],
          [doubles, Number, 2 ** -52],
        ]) {
          const actual = results[i * width + k];
          const near = actual === round(expected) || Math.abs(actual / expected - 1) <= ulps * unit;
          assert.ok(near, `${name}(${value}) is ${actual}, not ${expected}`);
        }
      }
    }
  });

  test('calls: recursive, virtual, through a table, and with structs', needs(), async () => {
    const x = integers(2, 32);
    const { y } = await run(
      `struct Mixed { char tag; double weight; short parts[3]; };
      __device__ __noinline__ Mixed turned(Mixed m, int by) {
        m.parts[by % 3] += m.tag; m.weight *= 2; return m;
      }
      __device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
      __device__ int twice(int v) { return 2 * v; }
      __device__ int negated(int v) { return -v; }
      __device__ int (*table[2])(int) = {twice, negated};
      struct Shape { __device__ virtual int sides() = 0; };
      struct Triangle : Shape { __device__ int sides() { return 3; } };
      struct Square : Shape { __device__ int sides() { return 4; } };
      __device__ __noinline__ int sidesOf(Shape* shape) { return shape->sides(); }
      extern "C" __global__ void calls(int* x, int* y) {
        int i = threadIdx.x;
        Mixed m = turned({(char)-i, x[i] * 0.5, {1, 2, 3}}, i);
        Triangle triangle; Square square;
        y += 5 * i;
        y[0] = m.weight; y[1] = m.parts[0] + 10 * m.parts[1] + 100 * m.parts[2];
        y[2] = fibonacci(i % 10);
        y[3] = table[x[i] & 1](x[i]);
        y[4] = sidesOf(i & 2 ? (Shape*)&square : &triangle);
      }`,
      ONE_WARP,
      { x, y: new Int32Array(5 * 32) },
    );
    const fibonacci = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34];
    const expected = (i) => [
      x[i],
      321 - i * 10 ** (i % 3),
      fibonacci[i % 10],
      x[i] & 1 ? -x[i] : 2 * x[i],
      i & 2 ? 4 : 3,
    ];
    assert.deepEqual(rows(y, 5), range(32, expected));
  });

  test('memory: constant, global, local, shared, dynamic, generic, and by vectors', needs(), async () => {
    const x = integers(3, 4 * 64, 2 ** 30);
    const { y, copy } = await run(
      `__constant__ short primes[5] = {2, 3, 5, 7, -11};
      __device__ int numbers[3] = {10, 20, 30};
      __device__ int* second = numbers + 1;
      __device__ __noinline__ int peek(const int* anywhere) { return *anywhere; }
      extern "C" __global__ void spaces(int* x, int* y, int* copy) {
        __shared__ int fixed[64];
        extern __shared__ signed char bytes[];
        int i = threadIdx.x, own[7];
        for (int k = 0; k < 7; k++) own[k] = k * i;
        fixed[i] = x[i];
        ((int*)bytes)[i] = x[i];
        ((float4*)copy)[i] = ((float4*)x)[63 - i];
        __syncthreads();
        y += 4 * i;
        y[0] = primes[i % 5] + second[i % 2];
        y[1] = peek(i % 3 == 0 ? own + i % 7 : i % 3 == 1 ? fixed + 63 - i : x + i);
        y[2] = bytes[255 - i];
        y[3] = __isShared(fixed + i) + 2 * __isGlobal(x + i);
      }`,
      { blocks: 1, block: 64, sharedBytes: 256 },
      { x, y: new Int32Array(4 * 64), copy: new Int32Array(4 * 64) },
    );
    const bytes = new Int8Array(x.buffer);
    const expected = (i) => [
      [2, 3, 5, 7, -11][i % 5] + [20, 30][i % 2],
      [(i % 7) * i, x[63 - i], x[i]][i % 3],
      bytes[255 - i],
      3,
    ];
    assert.deepEqual(rows(y, 4), range(64, expected));
    assert.deepEqual(rows(copy, 4), rows(x, 4).reverse());
  });

  test('loops with two ways in, and a table of branches', needs(), async () => {
    const { y } = await run(
      `extern "C" __global__ void jumps(int* y) {
        int i = threadIdx.x, n = i, picked;
        asm volatile("{ .reg .pred p; setp.gt.s32 p, %0, 15; @p bra B;"
          "A: add.s32 %0, %0, 7; B: add.s32 %0, %0, 10; setp.lt.s32 p, %0, 100; @p bra A; }" : "+r"(n));
        asm volatile("{ T: .branchtargets A, B; brx.idx %1, T; A: mov.s32 %0, 1000; bra C; B: mov.s32 %0, 2000; C: }"
          : "=r"(picked) : "r"(i & 1));
        y[i] = n + picked;
      }`,
      ONE_WARP,
      { y: new Int32Array(32) },
    );
    const expected = (i) => {
      let n = i + (i > 15 ? 10 : 17);
      while (n < 100) n += 17;
      return n + 1000 * (1 + (i & 1));
    };
    assert.deepEqual([...y], range(32, expected));
  });

  test('atomics of each kind, in global and shared memory', needs(), async () => {
    const x = integers(4, 300);
    const { y, wide, real } = await run(
      `extern "C" __global__ void atomics(int* x, int* y, long long* wide, double* real) {
        __shared__ float local;
        int v = x[blockIdx.x * blockDim.x + threadIdx.x];
        if (threadIdx.x == 0) local = 0;
        __syncthreads();
        atomicAdd(y, v); atomicMin(y + 1, v); atomicMax((unsigned*)y + 2, v); atomicXor(y + 3, v); atomicOr(y + 4, v & 0x155);
        atomicInc((unsigned*)y + 5, 6); atomicDec((unsigned*)y + 6, 6); atomicAdd_system(y + 7, 1);
        for (int seen = 0, old; (old = atomicCAS(y + 8, seen, seen + v)) != seen; ) seen = old;
        atomicAdd((unsigned long long*)wide, (long long)v << 28); atomicMin(wide + 1, (long long)v << 28);
        atomicAdd(&local, v * 0.25f);
        __syncthreads();
        if (threadIdx.x == 0) atomicAdd(real, (double)local);
      }`,
      { blocks: 3, block: 100 },
      { x, y: new Int32Array(9), wide: new BigInt64Array(2), real: new Float64Array(1) },
    );
    const [total, least] = [sum(x), Math.min(...x)];
    const [xor, or] = [x.reduce((a, b) => a ^ b), x.reduce((a, b) => a | b) & 0x155];
    assert.deepEqual(
      [...y],
      [total, least, Math.max(...x.filter((v) => v < 0)), xor, or, 300 % 7, 7 - (300 % 7), 300, total],
    );
    assert.deepEqual([...wide, ...real], [BigInt(total) << 28n, BigInt(least) << 28n, total / 4]);
  });

  test('atomics on halves, alone and in pairs', needs(), async () => {
    const { y } = await run(
      `extern "C" __global__ void halves(unsigned* y) {
        asm volatile("red.add.noftz.f16 [%0], %1;" :: "l"((short*)y + 1), "h"((short)0x3c00) : "memory");
        asm volatile("red.add.noftz.f16x2 [%0], %1;" :: "l"(y + 1), "r"(0x4000b800) : "memory");
      }`,
      ONE_WARP,
      { y: Uint32Array.of(7, 0) },
    );
    // 32 above the untouched half; then 64 above -16.
    assert.deepEqual([...y], [0x50000007, 0x5400cc00]);
  });

  test('shuffles, votes, matches and reductions, of whole warps and parts', needs(80), async () => {
    const x = integers(5, 32, 4);
    const { y } = await run(
      `extern "C" __global__ void warps(int* x, int* y) {
        int i = threadIdx.x, v = x[i], all;
        y += 12 * i;
        y[0] = __shfl_sync(~0u, v, i * 3, 8);
        y[1] = __shfl_up_sync(~0u, v, 3, 16);
        y[2] = __shfl_down_sync(~0u, v, 5);
        y[3] = __shfl_xor_sync(~0u, (double)v, 9);
        y[4] = __ballot_sync(~0u, v > 0);
        y[5] = __any_sync(~0u, v == 3) + 2 * __all_sync(~0u, v < 3) + 4 * __uni_sync(~0u, v < 9);
        unsigned peers = y[6] = __match_any_sync(~0u, (long long)v << 32);
        y[7] = __match_all_sync(peers, v, &all);
        y[8] = all + __reduce_add_sync(peers, i);
        y[9] = __reduce_min_sync(~0u, v);
        if (i & 1) y[10] = __shfl_sync(0xaaaaaaaa, v, 31);
        else y[10] = __shfl_sync(0x55555555, v, 0);
        __syncwarp();
        if (v > 0) y[11] = __activemask();
      }`,
      ONE_WARP,
      { x, y: new Int32Array(12 * 32) },
    );
    const positive = maskOf((lane) => x[lane] > 0);
    const expected = (i) => [
      ...[x[(i & 24) + ((3 * i) & 7)], x[i % 16 < 3 ? i : i - 3], x[i + 5] ?? x[i], x[i ^ 9], positive],
      x.includes(3) ? 5 : 6,
      ...range(2, () => maskOf((lane) => x[lane] === x[i])),
      1 + sum(range(32, (lane) => (x[lane] === x[i] ? lane : 0))),
      ...[Math.min(...x), x[i & 1 ? 31 : 0], x[i] > 0 ? positive : 0],
    ];
    assert.deepEqual(rows(y, 12), range(32, expected));
  });

  test('barriers that count, that are named, and that some threads have left', needs(), async () => {
    const x = integers(6, 128);
    const { y } = await run(
      `extern "C" __global__ void barriers(int* x, int* y) {
        __shared__ int box[32];
        int i = threadIdx.x, total = __syncthreads_count(x[i] > 0);
        total += 1000 * __syncthreads_and(x[i] < 1000) + 2000 * __syncthreads_or(x[i] > 1000);
        if (i >= 96) return;
        for (int turn = 0; turn < 4 && i < 64; turn++) {
          if (i < 32) {
            box[i] = x[32 * turn + i];
            asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
          } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            total += box[63 - i];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
          }
        }
        __syncthreads();
        y[i] = total;
      }`,
      { blocks: 1, block: 128 },
      { x, y: new Int32Array(96) },
    );
    const passed = (i) => (i >> 5 === 1 ? sum(range(4, (turn) => x[32 * turn + 63 - i])) : 0);
    assert.deepEqual(
      [...y],
      range(96, (i) => x.filter((v) => v > 0).length + 1000 + passed(i)),
    );
  });

  test('a lock, a chain of blocks that each wait for the next, and a sum in volatile memory', needs(), async () => {
    const x = integers(7, 64);
    const { y, chain } = await run(
      `extern "C" __global__ void spins(int* x, int* y, int* flags, int* chain) {
        __shared__ volatile int s[64];
        int i = threadIdx.x, b = blockIdx.x;
        while (atomicCAS(flags + 8, 0, 1)) __nanosleep(20);
        __threadfence();
        y[0] += x[i];
        __threadfence();
        atomicExch(flags + 8, 0);
        s[i] = x[i];
        __syncthreads();
        for (int step = 32; step > 0 && i < 32; step /= 2) { int v = s[i] + s[i + step]; __syncwarp(); s[i] = v; __syncwarp(); }
        if (i == 0 && b + 1 < gridDim.x) {
          while (((volatile int*)flags)[b + 1] == 0);
          __threadfence();
        }
        __syncthreads();
        chain[64 * b + i] = s[0] + (b + 1 < gridDim.x ? chain[64 * b + 127 - i] : i);
        __syncthreads();
        if (i == 0) { __threadfence(); ((volatile int*)flags)[b] = 1; }
      }`,
      { blocks: 5, block: 64 },
      { x, y: new Int32Array(1), flags: new Int32Array(9), chain: new Int32Array(5 * 64) },
    );
    assert.equal(y[0], 5 * sum(x));
    assert.deepEqual(
      [...chain.subarray(0, 64)],
      range(64, (i) => 5 * sum(x) + i),
    );
  });

  test('asynchronous copies, and a barrier in shared memory', needs(80), async () => {
    const x = integers(8, 4 * 64);
    const { y } = await run(
      `extern "C" __global__ void copies(int* x, int* y) {
        __shared__ int4 tile[64];
        __shared__ unsigned long long barrier;
        int i = threadIdx.x, done = 0;
        unsigned to = __cvta_generic_to_shared(tile + i), at = __cvta_generic_to_shared(&barrier);
        unsigned long long state;
        if (i == 0) asm volatile("mbarrier.init.shared.b64 [%0], 64;" :: "r"(at) : "memory");
        __syncthreads();
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.commit_group; cp.async.wait_group 0;"
          :: "r"(to), "l"(x + 4 * i), "r"(i & 1 ? 16 : 8) : "memory");
        asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(state) : "r"(at) : "memory");
        while (!done) asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.s32 %0, 1, 0, p; }"
          : "=r"(done) : "r"(at), "l"(state) : "memory");
        ((int4*)y)[63 - i] = tile[63 - i];
      }`,
      { blocks: 1, block: 64 },
      { x, y: new Int32Array(4 * 64) },
    );
    assert.deepEqual(
      y,
      x.map((v, i) => (i % 8 === 2 || i % 8 === 3 ? 0 : v)),
    );
  });

  test('a bulk copy, counted in bytes by a barrier', needs(90), async () => {
    const x = integers(11, 2048);
    const { y } = await run(
      `extern "C" __global__ void bulk(int* x, int* y) {
        __shared__ __align__(16) int tile[2048];
        __shared__ unsigned long long barrier;
        unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&barrier), done = 0;
        if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" :: "r"(at) : "memory");
        __syncthreads();
        if (threadIdx.x == 63) asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%2], 8192;"
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 8192, [%2];"
          :: "r"(to), "l"(x), "r"(at) : "memory");
        while (!done) asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
          : "=r"(done) : "r"(at) : "memory");
        for (int i = threadIdx.x; i < 2048; i += 64) y[i] = tile[2047 - i];
      }`,
      { blocks: 1, block: 64 },
      { x, y: new Int32Array(2048) },
    );
    assert.deepEqual(y, x.toReversed());
  });

  test('mma with ldmatrix, and wmma, multiply matrices', needs(80), async () => {
    const [a, b] = [integers(9, 256, 8), integers(10, 256, 8)];
    const registers = (first, count) => `{${range(count, (i) => `%${first + i}`)}}`;
    const list = (how, name, count) => range(count, (i) => `"${how}"(${name}[${i}])`);
    const { y, z } = await run(
      `extern "C" __global__ void products(int* a, int* b, float* y, float* z) {
        __shared__ __align__(32) unsigned short left[256], right[256];
        int i = threadIdx.x;
        for (int k = i; k < 256; k += 32) {
          asm("cvt.rn.f16.s32 %0, %1;" : "=h"(left[k]) : "r"(a[k]));
          asm("cvt.rn.f16.s32 %0, %1;" : "=h"(right[k]) : "r"(b[k]));
        }
        __syncwarp();
        unsigned p[8], q[8];
        float c[4] = {1, 1, 1, 1}, d[8] = {1, 1, 1, 1, 1, 1, 1, 1};
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.b16 ${registers(0, 4)}, [%4];"
          : ${list('=r', 'p', 4)} : "l"(left + 16 * (i % 16) + 8 * (i / 16)) : "memory");
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%2];" : ${list('=r', 'q', 2)} : "l"(right + 16 * (i % 16)) : "memory");
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 ${registers(0, 4)}, ${registers(4, 4)}, {%8, %9}, ${registers(0, 4)};"
          : ${list('+f', 'c', 4)} : ${list('r', 'p', 4)}, ${list('r', 'q', 2)});
        for (int k = 0; k < 4; k++) y[8 * (i / 4 + 8 * (k / 2)) + 2 * (i % 4) + k % 2] = c[k];
        asm volatile("wmma.load.a.sync.aligned.row.m16n16k16.f16 ${registers(0, 8)}, [%8], 16;" : ${list('=r', 'p', 8)} : "l"(left) : "memory");
        asm volatile("wmma.load.b.sync.aligned.col.m16n16k16.f16 ${registers(0, 8)}, [%8], 16;" : ${list('=r', 'q', 8)} : "l"(right) : "memory");
        asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 ${registers(0, 8)}, ${registers(8, 8)}, ${registers(16, 8)}, ${registers(0, 8)};"
          : ${list('+f', 'd', 8)} : ${list('r', 'p', 8)}, ${list('r', 'q', 8)});
        asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.f32 [%8], ${registers(0, 8)}, 16;" :: ${list('f', 'd', 8)}, "l"(z) : "memory");
      }`,
      ONE_WARP,
      { a, b, y: new Float32Array(128), z: new Float32Array(256) },
    );
    const product = (columns, rightAt) =>
      range(16, (row) => range(columns, (column) => 1 + sum(range(16, (k) => a[16 * row + k] * rightAt(k, column)))));
    assert.deepEqual(
      rows(y, 8),
      product(8, (k, column) => b[16 * k + column]),
    );
    assert.deepEqual(
      rows(z, 16),
      product(16, (k, column) => b[16 * column + k]),
    );
  });

  test('malloc and free, and a clock that advances', needs(), async () => {
    const { y } = await run(
      `extern "C" __global__ void heap(int* y) {
        int i = threadIdx.x;
        volatile int* own = new int[i + 1];
        for (int k = 0; k <= i; k++) own[k] = k;
        for (long long start = clock64(); clock64() - start < 100000; );
        for (int k = 0; k <= i; k++) y[i] += own[k];
        delete[] own;
      }`,
      ONE_WARP,
      { y: new Int32Array(32) },
    );
    assert.deepEqual(
      [...y],
      range(32, (i) => (i * (i + 1)) / 2),
    );
  });
});
