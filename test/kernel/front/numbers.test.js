// Element types, casts and Math, at the values where devices tend to differ.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { generatedKernel, kernel } from '../../../dist/kernel/kernel.js';
import { range } from '../data.js';
import { run } from '../run.js';

/** Evaluates each expression of `a` and `b` on each pair, in one kernel. Returns a row for each expression. */
async function table(from, to, expressions, pairs) {
  const stores = expressions.map((text, row) => `y[${row * pairs.length} + i] = ${text};`).join('\n');
  const source = `({ p, q, y }, t) => { const i = t.global.x, a = p[i], b = q[i];\n${stores} }`;
  const k = generatedKernel({ p: `${from}[]`, q: `${from}[]`, y: `${to}[]` }, source, { name: 'table' });
  const [p, q] = [0, 1].map((side) => pairs.map((pair) => pair[side] ?? 0));
  const { y } = await run(k, { threads: pairs.length }, { p, q, y: expressions.length * pairs.length });
  return expressions.map((_, row) => y.slice(row * pairs.length, (row + 1) * pairs.length));
}

test('every dtype works as an array and as a scalar', async () => {
  const cases = {
    bool: [1, 0, 1],
    i8: [100, 100, -56],
    u8: [200, 100, 44],
    i16: [30000, 30000, -5536],
    u16: [60000, 10000, 4464],
    i32: [2 ** 31 - 1, 1, -(2 ** 31)],
    u32: [2 ** 32 - 1, 2, 1],
    i64: [2n ** 63n - 1n, 1n, -(2n ** 63n)],
    u64: [2n ** 64n - 1n, 3n, 2n],
    f16: [2048, 3, 2052],
    bf16: [256, 3, 260],
    f32: [2 ** 24, 3, 2 ** 24 + 4],
    f64: [2 ** 53, 3, 2 ** 53 + 4],
  };
  const names = Object.keys(cases);
  const schema = Object.fromEntries(
    names.flatMap((it) => [
      [it, it],
      [`${it}s`, `${it}[]`],
    ]),
  );
  const body = names.map((it) => `a.${it}s[0] += a.${it};`).join(' ');
  const args = Object.fromEntries(
    names.flatMap((it) => [
      [it, cases[it][0]],
      [`${it}s`, [cases[it][1]]],
    ]),
  );
  const result = await run(
    generatedKernel(schema, `(a) => { ${body} }`, { name: 'dtypes' }),
    { threads: 1 },
    { ...args, bool: true },
  );
  assert.deepEqual(result, Object.fromEntries(names.map((it) => [`${it}s`, [cases[it][2]]])));
});

test('integer division is exact, and by zero gives zero', async () => {
  const least = -(2 ** 31);
  const pairs = [
    [7, 2],
    [-7, 2],
    [7, -2],
    [5, 0],
    [least, -1],
    [2 ** 31 - 1, 3],
  ];
  assert.deepEqual(
    await table('i32', 'i32', ['Math.floor(a / b)', '(a / b) | 0', 'Math.ceil(a / b)', 'a % b'], pairs),
    [
      [3, -4, -4, 0, least, 715827882],
      [3, -3, -3, 0, least, 715827882],
      [4, -3, -3, 0, least, 715827883],
      [1, -1, 1, 0, 0, 1],
    ],
  );
});

test('signed and unsigned values compare by value', async () => {
  const expressions = ['a < t.u32(b)', 't.u32(a) > -1', 't.u32(a) < p.length', 't.u32(a) === b'];
  assert.deepEqual(
    await table('i32', 'bool', expressions, [
      [-1, 1],
      [1, -1],
      [-1, -1],
    ]),
    [
      [1, 1, 1],
      [1, 1, 1],
      [0, 1, 0],
      [0, 0, 0],
    ],
  );
});

for (const from of ['f32', 'f64']) {
  test(`casts from ${from} to integers saturate`, async () => {
    const values = [[NaN], [Infinity], [-1e30], [-1.75], [300.5]];
    const casts = ['i32', 'u32', 'i64', 'u8', 'i8', 'bool'].map((it) => `t.${it}(a)`);
    assert.deepEqual(await table(from, 'i64', [...casts, 't.u64(a) >> 1'], values), [
      [0n, 2n ** 31n - 1n, -(2n ** 31n), -1n, 300n],
      [0n, 2n ** 32n - 1n, 0n, 0n, 300n],
      [0n, 2n ** 63n - 1n, -(2n ** 63n), -1n, 300n],
      [0n, 255n, 0n, 0n, 255n],
      [0n, 127n, -128n, -1n, 127n],
      [0n, 1n, 1n, 1n, 1n],
      [0n, 2n ** 63n - 1n, 0n, 0n, 150n],
    ]);
  });

  test(`exact functions of ${from} match JavaScript at the edges`, async () => {
    const pairs = [
      [NaN, 1],
      [1, NaN],
      [-0, 0],
      [2.5, -2],
      [-2.5, 2],
      [-0.25, 0],
      [Infinity, 3],
      [8388609, -Infinity],
    ];
    const expressions = [
      ...['min', 'max'].map((it) => `Math.${it}(a, b)`),
      ...['round', 'floor', 'ceil', 'trunc', 'sign', 'abs'].map((it) => `Math.${it}(a)`),
      ...['a % b', '-a', 'a || b', '+!a', '+(a >= b)', '+Number.isNaN(a)', '+Number.isFinite(a)', '1 ** b'],
    ];
    const expected = expressions.map((text) => pairs.map((pair) => new Function('a', 'b', `return ${text}`)(...pair)));
    assert.deepEqual(await table(from, from, expressions, pairs), expected);
  });

  test(`Math on ${from} is within 8 units in the last place`, async () => {
    const names = 'sqrt cbrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh'.split(' ');
    const expressions = [
      ...names.map((it) => `Math.${it}(a)`),
      'a ** b',
      'a ** 2',
      'Math.atan2(a, b)',
      'Math.hypot(a, b)',
      'a * Math.PI',
    ];
    const pairs = [
      [0.5, 3],
      [0.125, -1.5],
    ];
    const expected = expressions.map((text) => pairs.map((pair) => new Function('a', 'b', `return ${text}`)(...pair)));
    // The values of erf are Python's.
    expected.push([0.5204998778130465, 0.1403162048013338], [0.9999779095030014, -0.9661051464753108]);
    expected.push([Math.SQRT2, Math.sqrt(8)], [2.5, 0.8125], [Math.exp(3), Math.exp(-1.5)]);
    expressions.push('t.erf(a)', 't.erf(b)', 't.rsqrt(a)', 't.fma(a, b, 1)', 't.fastExp(b)');
    for (const [row, values] of (await table(from, from, expressions, pairs)).entries()) {
      for (const [at, value] of values.entries()) {
        const error = Math.abs(value / expected[row][at] - 1);
        assert.ok(
          error <= 8 * 2 ** (from === 'f32' ? -23 : -52),
          `${expressions[row]} is ${value}, not ${expected[row][at]}`,
        );
      }
    }
  });
}

test('16-bit floats round to nearest even', async () => {
  const values = [[1 + 2 ** -11], [1 + 3 * 2 ** -11], [1 + 3 * 2 ** -8], [65520], [2 ** -24], [NaN]];
  assert.deepEqual(await table('f32', 'f32', ['t.f16(a)', 't.bf16(a)'], values), [
    [1, 1 + 2 ** -9, 1 + 3 * 2 ** -8, Infinity, 2 ** -24, NaN],
    [1, 1, 1 + 2 ** -6, 65536, 2 ** -24, NaN],
  ]);
});

test('bits can be read as another type', async () => {
  const k = kernel({ one: 'f32', y: 'u64[]' }, ({ one, y }, t) => {
    y[0] = t.bitcast(one, 'u32');
    y[1] = t.bitcast(t.f64(one), 'u64');
    y[2] = t.bitcast(t.bitcast(one, 'i32') + 0x800000, 'f32') + t.bitcast(0x4200, 'f16') + t.bitcast(0x4080, 'bf16');
    y[3] = t.bitcast(y[1] + (1n << 52n), 'f64');
    y[4] = t.mulHi(y[0] * 4, 0xfffffffd);
    y[5] = Math.clz32(y[0]);
    y[6] = t.f32(y[3] + (2n ** 60n + 2n ** 36n));
  });
  const expected = [0x3f800000n, 0x3ffn << 52n, 9n, 2n, (0xfe000000n * 0xfffffffdn) >> 32n, 2n, 2n ** 60n + 2n ** 37n];
  assert.deepEqual((await run(k, { threads: 1 }, { one: 1, y: 7 })).y, expected);
});

for (const [dtype, count] of [
  ['f32', 4],
  ['f16', 8],
  ['bf16', 2],
  ['i8', 16],
  ['f64', 4],
  ['i32', 3],
]) {
  test(`${count} elements of ${dtype} move as a vector, aligned or not`, async () => {
    const k = kernel(
      { from: 'i32', x: `${dtype}[]`, y: `${dtype}[]` },
      ({ from, x, y }, t, { N }) => {
        const i = t.global.x * N;
        const v = t.load(x, i + from, N);
        for (let j = 0; j < v.length; j++) v[j] += j;
        t.store(y, i + from, v);
      },
      { constants: { N: count } },
    );
    const x = range(3 * count + 1, (i) => i - 9);
    for (const from of [0, 1]) {
      const expected = x.map((value, i) => (i < from || i >= from + 3 * count ? 0 : value + ((i - from) % count)));
      assert.deepEqual((await run(k, { threads: 3 }, { from, x, y: x.length })).y, expected);
    }
  });
}
