// Small matrices, against the definitions of linear algebra.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { range, seeded } from '../data.js';
import { run } from '../run.js';
import { kernelOf } from './like-javascript.js';

const transpose = (m) => m[0].map((_, j) => m.map((row) => row[j]));
const product = (a, b) =>
  a.map((row) => transpose(b).map((column) => row.reduce((sum, it, k) => sum + it * column[k], 0)));

/** Leibniz's sum over permutations. */
function determinant(m, taken = []) {
  if (taken.length === m.length) return 1;
  const sign = (column) => (-1) ** taken.filter((it) => it > column).length;
  const free = range(m.length).filter((column) => !taken.includes(column));
  return free.reduce((sum, j) => sum + sign(j) * m[taken.length][j] * determinant(m, [...taken, j]), 0);
}

async function evaluate(text, length, x = [0]) {
  const { compiled } = kernelOf({ x: 'f64[]', y: 'f64[]' }, text, {
    constants: {
      TURN: [
        [0, -1],
        [1, 0],
      ],
    },
  });
  return (await run(compiled, { threads: 1 }, { x, y: length })).y.map((it) => it + 0);
}

test('products, transposes, determinants and inverses of every shape', async () => {
  const random = seeded(1);
  const matrix = (rows, columns) => range(rows, () => range(columns, () => random.below(19) - 9 || 10));
  for (const [m, k, n] of [
    [1, 1, 1],
    [2, 2, 2],
    [3, 3, 3],
    [4, 4, 4],
    [2, 3, 4],
    [4, 1, 3],
    [3, 5, 2],
  ]) {
    const [a, b] = [matrix(m, k), matrix(k, n)];
    const wanted = [product(a, b), transpose(a), transpose(product(a, b))[0], product(a, b)[0]];
    const given = `const a = t.matrix(${m}, ${k}, t.load(x, 0, ${m * k})), b = t.matrix(${k}, ${n}, t.load(x, ${m * k}, ${k * n}));`;
    const results = ['a * b', 'a.transpose()', 'a.mul(b.transpose()[0])', 'a[0] * b'];
    if (m === k) {
      results.push('[a.determinant(), a.trace()]', 'Math.round(a.inverse() * a * 1e9)');
      wanted.push(
        [determinant(a), a.reduce((sum, row, i) => sum + row[i], 0)],
        a.map((row, i) => row.map((_, j) => (i === j) * 1e9)),
      );
    }
    const stores = results.map((it, at) => `t.store(y, ${wanted.slice(0, at).flat(2).length}, ${it});`);
    const flat = wanted.flat(2).map((it) => it + 0);
    assert.deepEqual(await evaluate(given + stores.join(''), flat.length, [a, b].flat(2)), flat, `${[m, k, n]}`);
  }
});

test('matrices are built, indexed, assigned and held in structs', async () => {
  const y = await evaluate(
    `const m = t.matrix(2, 2), body = { turn: t.identity(2) };
     for (let i = 0; i < m.length; i++) for (let j = 0; j < m[i].length; j++) m[i][j] += 2 * i + j + 0.1;
     const [top] = m; m[0] = m[1]; m[1] = top; m[1].y = 7; m[0] *= 2;
     for (let i = 0; i < 3; i++) body.turn *= t.matrix(TURN);
     t.store(y, 0, m);
     t.store(y, 4, body.turn);
     t.store(y, 8, x[0] ? m : t.matrix([[1, 2], [3, 4]]) - t.outer([1, 2], [1, 10]) / 2);
     y[12] = t.matrix([100000, 0], [0, 100000]).determinant();`,
    13,
  );
  assert.deepEqual(y, [4.2, 6.2, 0.1, 7, 0, 1, -1, 0, 0.5, -3, 2, -6, 1e10]);
});

test('each subscript is checked against its own bound, and mistakes are refused', async () => {
  const text = 'const m = t.matrix(2, 3); m[t.i32(x[0])][t.i32(x[1])] = 1; t.store(y, 0, m);';
  await assert.rejects(evaluate(text, 6, [0, 3]), { argument: 'm', index: 3, bound: 3 });
  await assert.rejects(evaluate(text, 6, [-1, 3]), { argument: 'm', index: -1, bound: 2 });
  for (const [text, message] of [
    ['t.matrix(2, 3) * t.matrix(2, 3);', /a 2 × 3 matrix by a 2 × 3 matrix: their inner lengths are 3 and 2/],
    ['t.identity(2) + [1, 2, 3, 4];', /a 2 × 2 matrix and a vector of 4/],
    ['let m = t.matrix(2, 3); m = m.transpose();', /a 2 × 3 matrix and a 3 × 2 matrix/],
    ['t.matrix(2, 3).inverse();', /square matrix/],
    ['t.identity(5);', /5 × 5, and the limit is 16/],
    ['t.matrix([1, 2], [3]);', /rows have 2, 1 elements/],
    ['t.identity(2).x;', /but no x/],
    ['t.identity(2) ** 2;', /no \*\*/],
    ['const m = t.identity(2), row = m[0]; row[1] = 5;', /would not reach the original/],
  ]) {
    await assert.rejects(evaluate(text, 1), { name: 'KernelError', message }, text);
  }
});
