// Eager ops that move elements, on operands of any layout, against their definitions element by element.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, concat, stack, tensorScatter, valueAndGrad } from 'freshet';
import { seeded } from '../../support/random.js';
import { gpu } from './small-gpu.js';

const list = async (tensor) => Array.from(await tensor.cast('f64').read());
const sizeOf = (shape) => shape.reduce((a, b) => a * b, 1);
const random = seeded(1);

/** `valueAt` for each index of the shape, in row-major order. */
const tabulate = (shape, valueAt) =>
  Array.from({ length: sizeOf(shape) }, (_, i) =>
    valueAt(...shape.map((size, axis) => Math.floor(i / sizeOf(shape.slice(axis + 1))) % size)),
  );

/** Small whole numbers that lie in memory with their axes in this order, and a function that gives each. */
function operand(shape, dtype, order = [...shape.keys()], bound = dtype === 'bool' ? 2 : 16) {
  const stored = order.map((axis) => shape[axis]);
  const data = Array.from({ length: sizeOf(shape) }, () => random.below(bound));
  const tensor = gpu.tensor(data, { shape: stored, dtype }).permute(shape.map((_, axis) => order.indexOf(axis)));
  return [tensor, (...index) => data[order.reduce((place, axis) => place * shape[axis] + index[axis], 0)]];
}

const assertIs = async (tensor, valueAt, what) =>
  assert.deepEqual(await list(tensor), tabulate(tensor.shape, valueAt), what);

/** Checks an op that gives the element at `sourceOf` each index, or else `fill`, and its gradient. */
async function assertMoves(op, [x, at], sourceOf, what, fill) {
  const y = op(x);
  const sources = tabulate(y.shape, sourceOf);
  assert.deepEqual(
    await list(y),
    sources.map((source) => (source ? at(...source) : fill)),
    what,
  );
  const [weights, weightAt] = operand(y.shape, x.dtype, undefined, 4);
  const sums = {};
  for (const [i, weight] of tabulate(y.shape, weightAt).entries()) sums[sources[i]] = (sums[sources[i]] ?? 0) + weight;
  const [, grad] = valueAndGrad((x) => op(x).mul(weights).sum())(x);
  await assertIs(grad, (...index) => sums[index] ?? 0, `the gradient of ${what}`);
}

test('transposed operands are loaded in runs, wherever their columns start and end', async () => {
  for (const [dtype, rows, columns] of [
    ['bool', 121, 24],
    ['bf16', 67, 72],
    ['f16', 72, 17],
    ['f16', 16, 264],
    ['f32', 24, 131],
    ['f64', 33, 34],
  ]) {
    const [x, at] = operand([rows, columns], dtype, [1, 0]);
    await assertIs(x.not(), (i, j) => Number(at(i, j) === 0), dtype);
    await assertIs(x.slice(0, 3).flip(1), (i, j) => at(i + 3, columns - 1 - j), dtype);
  }
});

test('three transposed operands of 16 bits, and a transposed part of a concatenation', async () => {
  const [[x, a], [y, b], [z, c]] = [0, 1, 2].map(() => operand([19, 40], 'bf16', [1, 0]));
  await assertIs(x.clamp(y, z), (i, j) => Math.min(Math.max(a(i, j), b(i, j)), c(i, j)));
  const [w, d] = operand([19, 40], 'bf16');
  await assertIs(concat([w, x], 1), (i, j) => (j < 40 ? d(i, j) : a(i, j - 40)));
  await assertIs(stack([x, w]), (k, i, j) => [a, d][k](i, j));
});

test('a vector whose length wide loads do not divide', async () => {
  const [x, at] = operand([2051], 'f16');
  await assertIs(x.add(gpu.arange(2051).mod(4)), (i) => at(i) + (i % 4));
  await assertIs(gpu.eye(47, 'bf16'), (i, j) => Number(i === j));
});

test('padding and nearest interpolation read both axes of an image in one pass', async () => {
  const widths = [
    [2, 1],
    [1, 3],
  ];
  const inside = (i, size) => i >= 0 && i < size;
  const reflected = (i, size) => (i < 0 ? -i : i < size ? i : 2 * size - 2 - i);
  for (const [shape, order] of [
    [[1, 2, 3, 4], undefined],
    [
      [2, 17, 3, 4],
      [0, 2, 3, 1],
    ],
  ]) {
    const image = operand(shape, 'f32', order);
    const padded = (n, c, i, j) => inside(i - 2, 3) && inside(j - 1, 4) && [n, c, i - 2, j - 1];
    await assertMoves((x) => x.pad(widths, { value: 7 }), image, padded, 'pad', 7);
    const mirrored = (n, c, i, j) => [n, c, reflected(i - 2, 3), reflected(j - 1, 4)];
    await assertMoves((x) => x.pad(widths, { mode: 'reflect' }), image, mirrored, 'reflect');
    const repeated = (n, c, i, j) => [n, c, i >> 2, j >> 1];
    await assertMoves((x) => x.interpolate({ scale: [4, 2] }), image, repeated, 'interpolate');
  }
});

test('of several updates for one place, the last is stored and alone gets the gradient', async () => {
  for (const count of [1, 30]) {
    const [[x, at], [y, update]] = [operand([17, 20], 'bf16', [1, 0]), operand([17, count], 'bf16')];
    const [[ids, id], [weights, weight]] = [operand([17, count], 'i32', undefined, 20), operand([17, 20], 'bf16')];
    const lastFor = (i, j) => tabulate([count], (k) => id(i, k)).lastIndexOf(j);
    const run = valueAndGrad(([x, y]) => {
      const result = x.scatter(ids, y);
      return [result.mul(weights).sum(), result];
    });
    for (const how of [run, compile(run)]) {
      const [[, result], [byX, byY]] = how([x, y]);
      await assertIs(result, (i, j) => (lastFor(i, j) < 0 ? at(i, j) : update(i, lastFor(i, j))));
      await assertIs(byX, (i, j) => (lastFor(i, j) < 0 ? weight(i, j) : 0));
      await assertIs(byY, (i, k) => (lastFor(i, id(i, k)) === k ? weight(i, id(i, k)) : 0));
    }
  }
});

test('max pooling reads views, with windows that tile the image or overlap', async () => {
  for (const shape of [
    [2, 2, 2, 3],
    [2, 17, 8, 9],
  ]) {
    const [x, at] = operand(shape, 'f16', [0, 2, 3, 1]);
    for (const stride of [1, 2]) {
      await assertIs(x.maxPool2d(2, { stride }), (n, c, i, j) =>
        Math.max(...tabulate([2, 2], (a, b) => at(n, c, stride * i + a, stride * j + b))),
      );
    }
  }
});

test('a convolution of an image whose channels lie last, and a cache written from a view', async () => {
  const [[x, at], [w, tap]] = [operand([2, 3, 4, 5], 'f16', [0, 2, 3, 1]), operand([4, 3, 2, 2], 'f16', undefined, 4)];
  const y = x.conv2d(w);
  assert.ok(y.contiguous);
  await assertIs(y, (n, o, i, j) =>
    tabulate([3, 2, 2], (c, a, b) => at(n, c, i + a, j + b) * tap(o, c, a, b)).reduce((a, b) => a + b),
  );
  const [cache, old] = operand([2, 3, 6, 5], 'f32');
  await assertIs(tensorScatter(cache, x), (n, c, i, j) => (i < 4 ? at : old)(n, c, i, j));
});
