// Arithmetic on small local arrays.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { range, seeded } from '../data.js';
import { run } from '../run.js';
import { kernelOf } from './like-javascript.js';

test('operators, components and dot products', async () => {
  const k = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => {
    const a = t.load(x, 0, 4);
    const b = t.vector(1, 2, 3, 4);
    const c = -(a + b) * 2 - 8 / a;
    c.w += c.x;
    t.store(y, 0, c);
    t.store(y, 4, (a * b) / [2, 4, 8, 16]);
    const { y: second, z } = a;
    y[8] = t.dot(a, b) + second * z;
  });
  const { y } = await run(k, { threads: 1 }, { x: [1, 2, 4, 8], y: 9 });
  assert.deepEqual(y, [-12, -12, -16, -37, 0.5, 1, 1.5, 2, 57]);
});

test('vectors can be reassigned, and pass through helpers', async () => {
  const clip = (v, most, t) => {
    if (t.dot(v, v) <= most * most) return v;
    v *= most / Math.sqrt(t.dot(v, v));
    return v;
  };
  const k = kernel(
    { y: 'f64[]' },
    ({ y }, t) => {
      let p = [0, 0];
      const start = p;
      for (let i = 0; i <= t.global.x; i++) p += [1.5, 2];
      p = [p.y, p.x];
      t.barrier();
      t.store(y, t.global.x * 4, clip(p, 5, t));
      t.store(y, t.global.x * 4 + 2, p - start);
    },
    { helpers: { clip } },
  );
  const { y } = await run(k, { blocks: 1, block: 4 }, { y: 16 });
  assert.deepEqual([...y.slice(0, 4), ...y.slice(12)], [2, 1.5, 2, 1.5, 4, 3, 8, 6]);
});

test('a literal beside a vector of f64 is an f64', async () => {
  const k = kernel({ y: 'f64[]' }, ({ y }, t) => t.store(y, 0, t.load(y, 0, 2) * 0.1));
  assert.deepEqual((await run(k, { threads: 1 }, { y: [1, 3] })).y, [0.1, 3 * 0.1]);
});

test('operators, functions and casts of vectors give what they give for each element', async () => {
  const random = seeded(5);
  const [x, n] = [range(8, () => (random.below(2000) - 1000) / 16), range(8, () => random.below(40) - 9)];
  const forms = [
    ...['%', '**', '<', '<=', '>', '>=', '===', '!=='].flatMap((symbol) => [`A ${symbol} B`, `2 ${symbol} M`]),
    ...['%', '&', '|', '^', '<<', '>>', '>>>'].flatMap((symbol) => [`M ${symbol} N`, `A ${symbol} 3`]),
    ...'abs sign floor ceil trunc round sqrt exp log sin tanh fround clz32'.split(' ').map((it) => `Math.${it}(A)`),
    ...'u8 i32 u32 f16 f64 bool index erf rsqrt popCount'.split(' ').map((it) => `t.${it}(A)`),
    ...[
      '~M',
      '!M',
      '+A',
      'Math.min(A, B, 3)',
      'Math.max(0, M)',
      'Math.atan2(A, B)',
      'Math.hypot(A, 1)',
      'Math.imul(M, N)',
    ],
    ...[
      "t.bitcast(A, 'u32')",
      't.fma(A, B, 0.1)',
      'Number.isNaN(Math.sqrt(A))',
      'Number.isFinite(1 / M)',
      't.f64(A) * 0.1',
    ],
    ...['t.select(A < B, A, 0.5)', 't.select((M > 0) & (N > 9), M, N)', 't.select(n[0] > 0, A, B)'],
  ];
  const operands = { A: ['x', 0], B: ['x', 4], M: ['n', 0], N: ['n', 4] };
  const fill = (form, read) => form.replace(/\b[ABMN]\b/g, (name) => read(...operands[name]));
  const text = forms.map(
    (form, at) => `t.store(whole, ${4 * at}, ${fill(form, (array, first) => `t.load(${array}, ${first}, 4)`)});
      for (let i = 0; i < 4; i++) each[${4 * at} + i] = ${fill(form, (array, first) => `${array}[${first} + i]`)};`,
  );
  const { compiled } = kernelOf({ x: 'f32[]', n: 'i32[]', whole: 'f64[]', each: 'f64[]' }, text.join('\n'));
  const { whole, each } = await run(
    compiled,
    { threads: 1 },
    { x, n, whole: 4 * forms.length, each: 4 * forms.length },
  );
  for (const [at, form] of forms.entries())
    assert.deepEqual(whole.slice(4 * at, 4 * at + 4), each.slice(4 * at, 4 * at + 4), form);
});

test('cross, norm, normalize, any and all', async () => {
  const k = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => {
    const v = t.load(x, 0, 3);
    const masks = [t.any(v > 3), t.any(v > 4), t.all(v >= 0), t.all(v > 0), t.any(x[0] > 0)];
    t.store(y, 0, [
      ...t.cross(v, [1, 2, 3]),
      t.norm(v),
      t.norm([60000, 80000]),
      ...t.normalize([v.x, v.z]),
      ...t.normalize(v * 0),
    ]);
    t.store(y, 10, masks);
  });
  const { y } = await run(k, { threads: 1 }, { x: [0, 3, 4], y: 15 });
  assert.deepEqual(y, [1, 4, -3, 5, 100000, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0]);
});

test('vectors that do not compile', () => {
  const refuses = (fn, message) => assert.throws(() => kernel({ x: 'f32[]' }, fn), { name: 'KernelError', message });
  refuses(() => [1, 2] + [1, 2, 3], /have 2 and 3 elements/);
  refuses(({ x }) => ([x[0], 2] < 2 ? 1 : 0), /t\.all, t\.any or t\.select/);
  refuses(({ x }) => [x[0], 2] === [1, 2] && x[0]++, /t\.all, t\.any or t\.select/);
  refuses(({ x }) => Math.max([x[0], 2]), /Math\.max\(\.\.\.v\)/);
  refuses((_, t) => t.cross([1, 2], [3, 4]), /vectors of 3 elements/);
  refuses(({ x }) => (x[0] ? [1, 2] : 0) * 2, /an array in one place and a number/);
  refuses(() => [1, 2].z, /3 elements or more/);
  refuses((_, t) => t.array('f32', 17) * 2, /at most 16/);
  refuses(({ x }, t) => t.dot(x, x), /Expected a vector/);
});

test('t.copy has arrived after a barrier, at any alignment, and is checked at both ends', async () => {
  const k = kernel({ to: 'i32', from: 'i32', x: 'bf16[]', y: 'bf16[]' }, ({ to, from, x, y }, t) => {
    const s = t.shared('bf16', 72);
    t.copy(s, to + 16 * t.local.x, x, from + 16 * t.local.x, 16);
    t.barrier();
    for (let i = t.local.x; i < 64; i += 4) y[i] = s[to + 63 - i];
  });
  const x = Array.from({ length: 72 }, (_, i) => i);
  const launch = (to, from) => run(k, { blocks: 1, block: 4 }, { to, from, x, y: 64 });
  for (const [to, from] of [
    [0, 8],
    [8, 3],
    [5, 0],
  ])
    assert.deepEqual((await launch(to, from)).y, x.slice(from, from + 64).reverse());
  await assert.rejects(launch(0, 16), { argument: 'x', index: 72 });
  await assert.rejects(launch(16, 0), { argument: 's', bound: 72 });
});
