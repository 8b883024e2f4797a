// Tensor-core tiles, against a plain matrix product.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel, open } from 'freshet';
import { toF16Bits } from '../../../dist/base/half.js';
import { buildCpuKernel } from '../../../dist/kernel/print/js/run.js';
import { range, seeded } from '../data.js';
import { info, run } from '../run.js';

const random = seeded(16);
/** Small integers, whose products and sums are exact in every type here. */
const values = (count) => range(count, () => random.below(7) - 3);

function product(a, aAt, aStride, b, bAt, bStride, rows, columns, terms) {
  return range(rows * columns, (i) => {
    const [row, column] = [Math.floor(i / columns), i % columns];
    return range(terms).reduce((sum, k) => sum + a[aAt + row * aStride + k] * b[bAt + k * bStride + column], 0);
  });
}

const matmul = (dtype) =>
  kernel({ n: 'i32', terms: 'i32', a: `${dtype}[]`, b: `${dtype}[]`, c: 'f32[]' }, ({ n, terms, a, b, c }, t) => {
    const [row, column] = [t.block.x * 16, t.warp * 16];
    if (column >= n) return;
    const sum = t.tile();
    for (let k = 0; k < terms; k += 16) t.mma(sum, a, row * terms + k, terms, b, k * n + column, n);
    t.storeTile(c, row * n + column, n, sum);
  });

for (const dtype of ['f16', 'bf16']) {
  test(`a product of ${dtype} matrices, with a warp for each tile`, async () => {
    const [a, b] = [values(48 * 64), values(64 * 32)];
    const { c } = await run(matmul(dtype), { blocks: 3, block: 128 }, { n: 32, terms: 64, a, b, c: 48 * 32 });
    assert.deepEqual(c, product(a, 0, 64, b, 0, 32, 48, 32, 64));
  });

  test(`${dtype} tiles in shared and global memory, at any alignment`, async () => {
    const k = kernel(
      { at: 'i32', stride: 'i32', x: `${dtype}[]`, c: 'f32[]', d: `${dtype}[]` },
      ({ at, stride, x, c, d }, t, { TYPE }) => {
        const s = t.shared(TYPE, 1024);
        for (let i = t.local.x; i < 1024; i += t.blockSize.x) s[i] = x[i];
        t.barrier();
        if (t.warp > 0) return;
        const near = t.tile();
        const far = t.tile();
        t.mma(near, s, at, stride, s, 512 + at, stride);
        t.mma(far, x, at, stride, x, 512 + at, stride);
        t.storeTile(c, 0, 16, near);
        t.storeTile(d, 0, 16, far);
      },
      { constants: { TYPE: dtype } },
    );
    const x = values(1024);
    for (const [at, stride] of [
      [0, 16],
      [8, 24],
      [2, 18],
      [1, 16],
      [0, 17],
    ]) {
      const expected = product(x, at, stride, x, 512 + at, stride, 16, 16, 16);
      const result = await run(k, { blocks: 1, block: 64 }, { at, stride, x, c: 256, d: 256 });
      assert.deepEqual(result, { c: expected, d: expected }, `at ${at}, stride ${stride}`);
    }
  });
}

test('tiles are right in warps of 64', () => {
  const [a, b, c] = [values(16 * 32), values(32 * 32), new Float32Array(16 * 32)];
  const args = [32, 32, Uint16Array.from(a, toF16Bits), Uint16Array.from(b, toF16Bits), c];
  const size = [128, 1, 1];
  const launch = { args, blocks: [1, 1, 1], block: size, threads: size, sharedBytes: 0, fault: assert.fail };
  buildCpuKernel(matmul('f16').program, 64)(launch, 0, 1);
  assert.deepEqual([...c], product(a, 0, 32, b, 0, 32, 16, 32, 32));
});

test('a tile out of range, is a fault, and a partial warp is refused', async () => {
  const k = kernel({ at: 'i32', stride: 'i32', a: 'f16[]', c: 'f32[]' }, ({ at, stride, a, c }, t) => {
    const sum = t.tile();
    t.mma(sum, a, at, stride, a, 0, 16);
    t.storeTile(c, 0, 16, sum);
  });
  const launch = (changes, block = 64) =>
    run(k, { blocks: 1, block }, { at: 0, stride: 16, a: 256, c: 256, ...changes });
  await assert.rejects(launch({ at: 1 }), { argument: 'a', index: 256, bound: 256 });
  await assert.rejects(launch({ at: -1 }), { argument: 'a', index: -1 });
  await assert.rejects(launch({ stride: 286331154 }), { argument: 'a', index: 15 * 286331155 });
  await assert.rejects(launch({ stride: -1 }), /stride is negative/);
  await assert.rejects(launch({ c: 255 }), { argument: 'c', index: 255, bound: 255 });
  await assert.rejects(launch({}, 20), /whole warps/);
  assert.throws(() => kernel({ a: 'f32[]' }, ({ a }, t) => t.mma(t.tile(), a, 0, 16, a, 0, 16)), /Use f16 or bf16/);
});

for (const dtype of ['f16', 'bf16']) {
  test(`a product with a transposed ${dtype} operand, of any rows, terms and alignment`, async () => {
    for (const [TERMS, ROWS] of [
      [16, 16],
      [48, 16],
      [64, 1],
      [80, 11],
    ]) {
      const k = kernel(
        { at: 'i32', stride: 'i32', x: `${dtype}[]`, c: 'f32[]', d: 'f32[]' },
        ({ at, stride, x, c, d }, t, { TYPE, TERMS, ROWS }) => {
          const s = t.shared(TYPE, 3072);
          for (let i = t.local.x; i < x.length; i += t.blockSize.x) s[i] = x[i];
          t.barrier();
          const near = t.tile();
          const far = t.tile();
          t.mmaTransposed(near, s, at, stride, s, at + 16 * stride, stride, TERMS, ROWS);
          t.mmaTransposed(far, x, at, stride, x, at + 16 * stride, stride, TERMS, ROWS);
          t.storeTile(c, 0, 16, near);
          for (let i = 0; i < 8; i++)
            d[(((t.lane >> 2) & 7) + 4 * (i & 2)) * 16 + 2 * (t.lane & 3) + (i & 1) + 2 * (i & 4)] = far[i];
        },
        { constants: { TYPE: dtype, TERMS, ROWS } },
      );
      for (const [at, stride] of [
        [8, 88],
        [1, 81],
      ]) {
        // It ends with the last row that is asked for.
        const x = values(at + (15 + ROWS) * stride + TERMS);
        const dot = (a, b) => range(TERMS).reduce((sum, j) => sum + x[at + a * stride + j] * x[at + b * stride + j], 0);
        const expected = range(256, (i) => (i % 16 < ROWS ? dot(i >> 4, 16 + (i % 16)) : 0));
        const launch = (data) => run(k, { blocks: 1, block: info.warpSize }, { at, stride, x: data, c: 256, d: 256 });
        assert.deepEqual(await launch(x), { c: expected, d: expected }, `${TERMS} terms, ${ROWS} rows, at ${at}`);
        await assert.rejects(launch(x.slice(1)), { argument: 'x', index: x.length - 1 });
      }
    }
  });
}

test('in a graph, a product waits for whichever operand the kernel before it writes', async () => {
  const gpu = await open();
  const stream = gpu.main;
  const slowCopy = kernel({ from: 'bf16[]', to: 'bf16[]' }, ({ from, to }, t) => {
    const start = t.clock();
    for (let i = 0; i < 2000 && t.global.x === 0 && t.clock() - start < 200_000; i++);
    to[t.global.x] = from[t.global.x];
  });
  const times = kernel({ a: 'bf16[]', b: 'bf16[]', c: 'f32[]' }, ({ a, b, c }, t) => {
    const sum = t.tile();
    for (let k = 0; k < 224; k += 112) t.mmaTransposed(sum, a, k, 224, b, k, 224, 112);
    t.storeTile(c, 0, 16, sum);
  });
  const data = { a: values(16 * 224), b: values(16 * 224) };
  const expected = range(256, (i) =>
    range(224).reduce((sum, k) => sum + data.a[(i >> 4) * 224 + k] * data.b[(i % 16) * 224 + k], 0),
  );
  for (const late of ['a', 'b']) {
    const [a, b] = [data.a, data.b].map((list) => stream.upload(list, { dtype: 'bf16' }));
    const [to, c] = [stream.zeros('bf16', a.length), stream.zeros('f32', 256)];
    const graph = gpu.graph(() => {
      stream.launch(slowCopy, { threads: a.length }, { from: { a, b }[late], to });
      stream.launch(times, { blocks: 1, block: info.warpSize }, { a, b, c, [late]: to });
    });
    for (let launch = 0; launch < 3; launch++) {
      stream.fill(to, 0);
      graph.launch();
      assert.deepEqual([...(await stream.download(c))], expected, late);
    }
  }
  await gpu.close();
});
