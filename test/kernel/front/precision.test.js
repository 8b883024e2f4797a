// Floats made from literals and integers take their precision from their uses, with or without a name.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { range, seeded } from '../data.js';
import { info, run } from '../run.js';
import { agrees, kernelOf } from './like-javascript.js';

/** The first integer that an f32 does not hold. */
const ODD = 2 ** 24 + 1;

const helpers = {
  over: (a, b) => a / b,
  larger(a, b) {
    if (a > b) return a;
    return b;
  },
  pair: (a, b) => [a, b],
  put(array, at, value) {
    array[at] = value;
  },
};

/** Joins snippets that each assign `OUT` once into one kernel, since a GPU takes a while to compile each. */
const each = (snippets) => snippets.map((text, at) => `{ ${text.replace('OUT', `y[${at}]`)} }`).join('\n');

test('a named value that reaches an f64 is an f64', () => {
  const snippets = [
    'const h = 1 / n; OUT = h;',
    'const h = 1 / n, g = h / 7; OUT = g * d;',
    'let time = 0; for (let i = 0; i < 1000; i++) time += 0.1; OUT = time;',
    'const root = Math.sqrt(Math.PI / n); OUT = root;',
    'const v = [0.1, 1 / n]; OUT = v[n - 3] + v[1];',
    'const v = [0, 0]; v[1] = 1 / n; const [, b] = v; OUT = b;',
    'let v = [0.1, 0.2]; v = [v[1], 1 / n]; OUT = v[0] + v[1];',
    'OUT = over(1, n);',
    'OUT = larger(0.1, 1 / n);',
    'OUT = pair(big, 0.1)[0];',
    'let k = 0; const c = n > 2 ? (k++, 0.1) : 0.2; OUT = c + k;',
    'const c = (n - 3) / 7 || 0.1; OUT = c;',
    'let rate = RATE; rate /= n; OUT = rate;',
    'let a, b; a = b = 1 / n; OUT = a;',
    'var late; for (let i = 0; i < 2; i++) { if (i) OUT = late; late = 0.1; }',
    'let c = 0.1; if (n > 5) c = f; OUT = c;',
    'OUT = n > 5 ? f : 1 / n;',
    'const h = 1 / n; OUT = h ** 2;',
    'let huge = 1e30; huge *= huge; OUT = huge;',
    'let time = 0; for (let i = 0; i < 1000; i++) time += 0.1; OUT = Math.fround(time);',
    `const h0 = 1 / n; ${range(100, (i) => `const h${i + 1} = h${i} + 0.1;`).join(' ')} OUT = h100;`,
  ];
  const schema = { n: 'i32', big: 'i32', d: 'f64', f: 'f32', y: 'f64[]' };
  const args = { n: 3, big: ODD, d: 1.1, f: 0.5, y: snippets.length };
  return agrees(schema, each(snippets), args, { helpers, constants: { RATE: 0.1 } });
});

for (const [dtype, beside] of [
  ['i32', 'i32'],
  ['i32', 'f32'],
  ['u32', 'f32'],
]) {
  test(`a value that reaches an ${dtype} is exact, beside an argument of ${beside}`, () => {
    const snippets = [
      'let most = -Infinity; for (let i = 0; i < 3; i++) most = Math.max(most, x[i]); OUT = most;',
      'let least = Infinity, at = 0; for (let i = 0; i < 2; i++) if (x[i] < least) { least = x[i]; at = i; } OUT = at;',
      'const a = n ? x[0] : -Infinity, b = n ? x[1] : -Infinity; OUT = a > b ? 1 : 0;',
      'const q = (x[0] * 3) / n; OUT = Math.floor(q);',
      'const q = x[0] / x[0]; OUT = x[Math.floor(q)];',
      'let k = n; const q = x[0] / k; k = 1; OUT = Math.ceil(q) + k;',
      'let q = 0.5; q = (x[0] * 3) / n; OUT = Math.floor(q);',
      'OUT = Math.round((x[0] * 3) / n);',
      'OUT = Math.floor(over(x[0] * 3, n));',
      'OUT = x[0] * 0.7;',
      'OUT = n ** 17;',
      'OUT = Math.floor(Math.sqrt(x[0] * 1.5 * x[0]));',
      'OUT = +(x[1] < (x[0] * 2) / 2) + 2 * ((x[0] * 3) / n <= x[1]) + 4 * (x[1] === x[1] + 0.5) + 8 * (x[0] > 16777216.5);',
      'const found = pair(x[0], other); OUT = found[0];',
      'const [at] = pair(x[0], other); OUT = (at | 0) + (at === x[1]);',
    ];
    const schema = { n: 'i32', other: beside, x: `${dtype}[]`, y: `${dtype}[]` };
    return agrees(schema, each(snippets), { n: 3, other: 1, x: [ODD, ODD - 1, 5], y: snippets.length }, { helpers });
  });
}

test('with no f32 argument, comparisons and tests are those of JavaScript', () => {
  const snippets = [
    'let turns = 0; for (let time = 0; time < 1; time += 0.1) turns++; OUT = turns;',
    'const share = (n - 1) / n; OUT = share < 1 ? 1 : 0;',
    'const tiny = 1e-60 / n; OUT = tiny ? 1 : 0;',
    'OUT = Number.isFinite(1e35 * n) ? 1 : 0;',
  ];
  return agrees({ n: 'i32', y: 'i32[]' }, each(snippets), { n: 2 ** 30, y: snippets.length });
});

test('vectors, shuffles, reductions and atomics keep the precision', async () => {
  const k = kernel({ n: 'i32', y: 'f64[]' }, ({ n, y }, t) => {
    const h = 1 / n;
    const mine = t.local.x === 1 ? h : 0;
    const shuffled = t.shuffle(mine, 1);
    const largest = t.warpMax(mine);
    const sum = t.blockSum(t.local.x === 0 ? 2 ** 30 : t.local.x === 1 ? 0.5 : 0);
    if (t.local.x > 0) return;
    t.store(y, 0, t.vector(h, 0.1) / 7);
    t.store(y, 2, [shuffled, largest, sum]);
    t.atomicAdd(y, 5, h);
  });
  const { y } = await run(k, { blocks: 1, block: 64 }, { n: 3, y: 6 });
  assert.deepEqual(y, [1 / 3 / 7, 0.1 / 7, 1 / 3, 1 / 3, 2 ** 30 + 0.5, 1 / 3]);
});

test("a child's argument keeps the precision", {
  skip: info.kind === 'hip' && 'HIP has no child kernels',
}, async () => {
  const child = kernel({ value: 'f64', y: 'f64[]' }, ({ value, y }) => {
    y[0] = value;
  });
  const parent = ({ n, y }, t, { child }) => {
    const h = 1 / n;
    t.launch(child, { threads: 1 }, { value: h, y });
  };
  const k = kernel({ n: 'i32', y: 'f64[]' }, parent, { kernels: { child } });
  assert.deepEqual((await run(k, { threads: 1 }, { n: 3, y: 1 })).y, [1 / 3]);
});

test('t.print takes an f64, unless the value is an f32', () => {
  const { compiled } = kernelOf({ n: 'i32', f: 'f32' }, "const h = 1 / n; t.print('{} {} {}', h, 0.1, h * f);");
  assert.deepEqual(compiled.program.prints[0].dtypes, ['f64', 'f64', 'f32']);
  assert.doesNotMatch(compiled.source(), /1\.0f \//);
});

test('an f32 use of the same name rounds it, and so does a cast', async () => {
  const text =
    'const h = 1 / n; y[0] = h; y[1] = h * f; y[2] = t.f32(h); let c = 0.1; if (n > 5) c = f; y[3] = t.f32(c);';
  const { compiled } = kernelOf({ n: 'i32', f: 'f32', y: 'f64[]' }, `${text} y[4] = c;`);
  const third = Math.fround(1 / 3);
  const { y } = await run(compiled, { threads: 1 }, { n: 3, f: 7, y: 5 });
  assert.deepEqual(y, [1 / 3, Math.fround(third * 7), third, Math.fround(0.1), 0.1]);
});

test('arithmetic on f32 gains no f64', () => {
  for (const text of [
    'const h = 1 / n; x[i] *= h;',
    'let time = 0; for (let k = 0; k < n; k++) time += 0.1; x[i] = Math.sin(time);',
    'let most = -Infinity; for (let k = 0; k < n; k++) most = Math.max(most, x[k]); y[i] = most;',
    'let sum = 0.1; for (let k = 0; k < n; k++) sum += x[k]; y[i] = sum;',
    'let p = i; p *= x[0]; if (p < n) x[t.index(p)] = 0;',
    'let p = [i, n]; p += t.load(x, 0, 2); y[i] = p.x;',
    'const u = i / n; if (u * u < 0.3) x[i] = 1;',
    'if (i < n / 2 || i > 0.5) x[i] = 1;',
    'const q = i / n; x[Math.floor(q)] = q;',
    'const v = [x[0], x[1] > 0 ? 1 : 2]; y[i] = v[1];',
    'x[i] = t.blockSum(1 / n) + t.shuffle(0.1, 0);',
    'y[i] = t.f32(i * 0.1); y[0] = x[i] | 0;',
  ]) {
    const { compiled } = kernelOf({ n: 'i32', x: 'f32[]', y: 'i32[]' }, `const i = t.global.x; ${text}`);
    assert.doesNotMatch(JSON.stringify(compiled.program.body), /f64/, text);
  }
});

test('a named quotient of 64-bit integers is exact', async () => {
  const text = 'const q = a / b; y[0] = Math.floor(q); y[1] = Math.ceil(over(a, b)); y[2] = q; y[3] = a > 1e18;';
  const { compiled } = kernelOf({ a: 'i64', b: 'i64', y: 'i64[]' }, text, { helpers });
  const a = 10n ** 18n + 1n;
  assert.deepEqual((await run(compiled, { threads: 1 }, { a, b: 3n, y: 4 })).y, [a / 3n, a / 3n + 1n, a / 3n, 1n]);
});

test('a 64-bit integer that would pass through a float is refused', () => {
  const compile = (text) => kernelOf({ n: 'i32', x: 'i64[]', d: 'f64[]' }, text, { helpers });
  for (const text of [
    'let most = -Infinity; for (let i = 0; i < n; i++) most = Math.max(most, x[i]); x[0] = most + 1;',
    'let least = Infinity; for (let i = 0; i < n; i++) if (x[i] < least) { least = x[i]; d[0] = i; }',
    'x[0] = n ? x[1] : Infinity;',
    'x[0] = larger(x[1], -Infinity);',
    'const v = [x[1], 0.5]; x[0] = v[0];',
    'let q = x[1] / 3; if (n) q = x[2] / 3; x[0] = Math.floor(q);',
    'x[0] = t.warpMax(n ? x[1] : -Infinity);',
  ]) {
    assert.throws(() => compile(text), { name: 'KernelError', message: /64-bit integers.*t\.f64/ }, text);
  }
  for (const text of [
    'let most = -Infinity; for (let i = 0; i < n; i++) most = Math.max(most, x[i]); d[0] = most;',
    'let most = -Infinity; for (let i = 0; i < n; i++) most = Math.max(most, t.f64(x[i])); x[0] = most;',
    'const [a] = [t.global.x, t.global.y]; x[0] = Math.max(a, 0.5);',
  ]) {
    assert.ok(compile(text), text);
  }
});

/** No integer overflows or is divided by zero, and no product feeds a sum, which a GPU could fuse. */
function randomProgram(random) {
  let names = ['a', 'b', 'n'];
  let variables = [];
  let count = 0;
  const fraction = () =>
    random.pick(['0.1', '0.7', '1e-9', '16777216.5', 'Math.PI', 'RATE', 'd', '(a / n)', '(1 / n)']);
  const any = (depth) => {
    const choice = random.below(depth > 0 ? 9 : 3);
    if (choice < 2) return random.pick(names);
    if (choice === 2) return random.pick(['0', '3', '-Infinity', fraction()]);
    if (choice > 5) return real(depth);
    const [x, y] = [any(depth - 1), any(depth - 1)];
    if (choice === 3) return random.pick([`(${test(depth - 1)} ? ${x} : ${y})`, `(${x} || ${y})`]);
    if (choice === 4) return `${random.pick(['Math.min', 'Math.max', 'larger'])}(${x}, ${y})`;
    return random.pick([
      `pair(${x}, ${y})[${random.below(2)}]`,
      `Math.${random.pick(['floor', 'ceil', 'round'])}(${x})`,
    ]);
  };
  const real = (depth) => {
    if (depth === 0) return fraction();
    const [x, y] = [any(depth - 1), real(depth - 1)];
    return random.pick([
      `(${x} + ${y})`,
      `(${y} - ${x})`,
      `(${x} * ${y} / n)`,
      `over(${x}, n)`,
      `Math.sqrt(Math.abs(${y}))`,
    ]);
  };
  const test = (depth) => `${any(depth)} ${random.pick(['<', '<=', '>', '===', '!=='])} ${any(depth)}`;
  const statement = (depth) => {
    const name = `v${count++}`;
    const choice = random.below(depth > 0 ? 7 : 5);
    const value = any(2);
    if (choice === 3 && variables.length > 0) return `${random.pick(variables)} = ${value};`;
    if (choice === 4 && variables.length > 0) return `${random.pick(variables)} += ${real(1)};`;
    if (choice === 5) return `if (${test(1)}) ${block(depth - 1)} else ${block(depth - 1)}`;
    if (choice === 6) return `for (let ${name} = 0; ${name} < 3; ${name}++) ${block(depth - 1)}`;
    const text = choice === 0 ? `const ${name} = [${value}, ${any(1)}];` : `let ${name} = ${value};`;
    const places = choice === 0 ? [`${name}[0]`, `${name}[1]`] : [name];
    names = [...names, ...places, ...places];
    if (choice !== 1) variables = [...variables, ...places];
    return text;
  };
  const block = (depth) => {
    const outer = [names, variables];
    const text = range(2, () => statement(depth)).join(' ');
    [names, variables] = outer;
    return `{ ${text} }`;
  };
  const body = range(6, () => statement(2)).join('\n');
  return `${body} put(y, at, ${any(1)}); z[at] = ${random.pick([`${any(1)} | 0`, `${test(1)} ? 1 : 0`])};`;
}

test('random programs give the results of JavaScript', async () => {
  const [threads, perKernel] = [4, 10];
  const schema = { x: 'i32[]', d: 'f64', y: 'f64[]', z: 'i32[]' };
  for (let seed = 0; seed < (info.kind === 'cpu' ? 20 : 4); seed++) {
    const random = seeded(seed);
    const programs = range(perKernel, (k) => `{ const at = ${k * threads} + i; ${randomProgram(random)} }`);
    const text = `const i = t.global.x, a = x[i], b = x[i + 1], n = 3 + 2 * (a & 7);\n${programs.join('\n')}`;
    const x = range(threads + 1, () => random.pick([ODD, ODD - 1, -ODD, random.below(9), random.next() >> 1]));
    const args = { x, d: 1.1, y: threads * perKernel, z: threads * perKernel };
    await agrees(schema, text, args, { threads, helpers, constants: { RATE: 0.3 } });
  }
});
