// Integers of mixed signs and widths, and floats in bitwise operators, against JavaScript's numbers and bigints.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { buildCpuKernel } from '../../../dist/kernel/print/js/run.js';
import { run } from '../run.js';
import { agrees, kernelOf } from './like-javascript.js';

const rows = (expressions) =>
  expressions.map((text, at) => `y[i * ${expressions.length} + ${at}] = ${text};`).join(' ');

for (const dtype of ['f32', 'f64']) {
  test(`bitwise operators wrap an ${dtype} to 32 bits`, () => {
    const x = [-1.5, 2.5, 3e9, -3e9, 2 ** 31, -(2 ** 31), 2 ** 32 - 0.5, 2 ** 40 + 2 ** 20, 1e30, Infinity, NaN];
    const expressions = [
      'a | 0',
      'a >>> 0',
      'a & 0xffff',
      '~a',
      'a >> 1',
      '1 << a',
      'Math.imul(a, 3)',
      'Math.clz32(a)',
    ];
    const text = `const i = t.global.x, a = x[i]; ${rows([...expressions, '(2 ** (i + 25)) | 0', 'i + 1 ^ -2.5e9 - 0.5'])}`;
    return agrees({ x: `${dtype}[]`, y: 'f64[]' }, text, { x, y: x.length * 10 }, { threads: x.length });
  });
}

test('an integer that is destructured beside a float stays an integer', () => {
  const text = `const [half, whole] = [x[0], n[0]];
    let [[next, other], count] = [[n[0] + 2, x[0]], n[0]];
    count += 2;
    y[0] = half + other; y[1] = whole; y[2] = next; y[3] = count;`;
  return agrees({ x: 'f32[]', n: 'i32[]', y: 'f64[]' }, text, { x: [0.5], n: [2 ** 30 + 1], y: 4 });
});

const floor = (a, b) => (a - (((a % b) + b) % b)) / b;
const BY_VALUE = {
  'Math.min(s, u)': (s, u) => (s - u < 0n ? s : u),
  'Math.max(u, s)': (s, u) => (s - u > 0n ? s : u),
  'Math.max(-1, u)': (_, u) => u,
  's % u': (s, u) => s % u,
  'u % s': (s, u) => u % s,
  'Math.trunc(s / u)': (s, u) => s / u,
  'Math.floor(s / u)': (s, u) => floor(s, u),
  'Math.ceil(s / u)': (s, u) => -floor(-s, u),
  ...Object.fromEntries(
    ['s < u', 's <= u', 's > u', 's >= u', 's === u', 'u !== s'].map((it) => [
      it,
      new Function('s', 'u', `return ${it}`),
    ]),
  ),
};

for (const [signed, unsigned] of [
  ['i32', 'u32'],
  ['i32', 'u64'],
  ['i64', 'u64'],
]) {
  test(`${signed} and ${unsigned} are compared and divided by value`, async () => {
    const [least, most] = [-(2n ** BigInt(signed.slice(1) - 1)), 2n ** BigInt(unsigned.slice(1)) - 1n];
    const pairs = [-7n, -1n, 3n, least].flatMap((s) => [2n, 3n, most].map((u) => [s, u]));
    const text = `const i = t.global.x, s = p[i], u = q[i]; ${rows(Object.keys(BY_VALUE))}`;
    const { compiled } = kernelOf({ p: `${signed}[]`, q: `${unsigned}[]`, y: 'i64[]' }, text);
    const expected = pairs.flatMap((pair) => Object.values(BY_VALUE).map((f) => BigInt.asIntN(64, BigInt(f(...pair)))));
    const args = { p: pairs.map(([s]) => s), q: pairs.map(([, u]) => u), y: expected.length };
    assert.deepEqual((await run(compiled, { threads: pairs.length }, args)).y, expected);
  });
}

test('a negative literal that became unsigned is refused where its sign matters', async () => {
  const schema = { n: 'i32', u: 'u32[]', y: 'i32[]', f: 'f32[]' };
  for (const text of [
    'let best = -1; if (n) best = u[0]; if (best < 0) y[0] = 1;',
    'let last = u[0]; for (let i = 0; i < n; i++) { if (last === -1) y[0] = 1; last = -1; }',
    'const found = n ? u[0] : -1; f[0] = found;',
    'const both = [-1, u[0]]; y[0] = Math.max(both[0], 0);',
  ]) {
    assert.throws(() => kernelOf(schema, text), { name: 'KernelError', message: /negative literal.*t\.i64/ }, text);
  }
  const text = `let crc = -1; for (let i = 0; i < n; i++) crc = u[crc & 1] ^ (crc >>> 8);
    y[0] = crc; y[1] = (crc >>> 0) % 7; y[2] = n > 5 ? u[0] : -1;`;
  await agrees(schema, text, { n: 2, u: [0xedb88320, 77], y: 3, f: 1 });
});

test('a literal that may have lost digits is refused beside 64-bit integers', async () => {
  const schema = { y: 'u64[]' };
  for (const text of ['y[0] *= 6364136223846793005;', 'y[0] &= 0x7fffffffffffffff;', 'y[0] = 0x9e3779b97f4a7c15;']) {
    assert.throws(() => kernelOf(schema, text), { name: 'KernelError', message: /as a bigint/ }, text);
  }
  const { compiled } = kernelOf(schema, 'y[0] = 1e18; y[1] = 2 ** 60; y[2] = (y[1] / 2 ** 64) * 32;');
  assert.deepEqual((await run(compiled, { threads: 1 }, { y: 3 })).y, [10n ** 18n, 2n ** 60n, 2n]);
});

test('a product of i32 in a subscript reaches past 2³² elements, and one that is cast still wraps', () => {
  const text = `const base = row * cols, at = base + t.global.x;
    y[0] = x[row * cols + 1]; y[1] = x[at]; y[2] = t.load(x, base, 2)[1];
    let far = 0; far += base; if (far >= cols && far < x.length) y[3] = x[far + 2];
    y[4] = x[(row * cols) | 0]; y[5] = x[Math.imul(row, cols)]; y[6] = base % 1000;`;
  const { compiled } = kernelOf({ row: 'i32', cols: 'i32', x: 'f64[]', y: 'f64[]' }, text);
  // Stands in for an array that no CPU device could hold. Each element is its own index.
  const x = new Proxy({}, { get: (_, key) => (key === 'length' ? 2 ** 33 : Number(key)) });
  const [y, one, base] = [new Float64Array(7), [1, 1, 1], 65537 * 65536];
  const launch = { args: [65537, 65536, x, y], blocks: one, block: one, threads: one, sharedBytes: 0 };
  buildCpuKernel(compiled.program)({ ...launch, fault: () => assert.fail('a subscript is out of range') }, 0, 1);
  assert.deepEqual([...y], [base + 1, base, base + 1, base + 2, 65536, 65536, 536]);
});
