import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Heap } from '../../../dist/backend/cpu/heap.js';
import { Launches } from '../../../dist/backend/cpu/launch/launches.js';
import { Pool } from '../../../dist/backend/cpu/pool/pool.js';
import { ROUTINES, WORKER_ENTRY } from '../../../dist/backend/cpu/routines.js';
import { printVectors } from '../../../dist/backend/cpu/simd/print.js';
import { DTYPES, widened } from '../../../dist/base/dtype.js';
import { pushBits } from '../../../dist/base/elements.js';
import { fromBf16Bits, fromF16Bits } from '../../../dist/base/half.js';
import { compile, kernel, open } from '../../../dist/index.js';
import { generatedKernel } from '../../../dist/kernel/kernel.js';
import { seeded } from '../../support/random.js';

const heap = new Heap();
const [alone, shared] = [1, 3].map((threads) => new Pool(heap, threads, ROUTINES, WORKER_ENTRY));
after(() => Promise.all([alone.close(), shared.close()]));
const PATHS = {
  script: new Launches(alone, Number.POSITIVE_INFINITY),
  vectors: new Launches(alone, 0),
  sharedScript: new Launches(shared, Number.POSITIVE_INFINITY),
  sharedVectors: new Launches(shared, 0),
};
const GUARD = 16;

/** Runs on copies of the arrays, and gives those as they end, with the first fault and how often it paused. */
function run(path, { program }, threads, args, block = 256) {
  const values = [Math.ceil(threads / block), 1, 1, block, 1, 1, threads, 1, 1, 0, 0];
  const arrays = program.params.filter(({ array }) => array);
  for (const { name, dtype, array } of program.params) if (!array) pushBits(values, widened(dtype), args[name], name);
  const sizes = arrays.map(({ name }) => 16 * Math.ceil(args[name].byteLength / 16) + GUARD);
  const spans = arrays.map(({ name }, i) => {
    const address = heap.allocate(sizes[i]);
    new Uint8Array(heap.buffer, address, sizes[i]).fill(0x5a).set(new Uint8Array(args[name].buffer));
    return { buffer: heap.buffer, address, bytes: args[name].byteLength, inHeap: true };
  });
  const slices = PATHS[path].run(program, spans, values);
  let [step, pauses] = [slices.next(), 0];
  for (; !step.done; pauses++) step = slices.next();
  const outputs = {};
  for (const [i, { name, dtype, writes }] of arrays.entries()) {
    const { address, bytes } = spans[i];
    const stored = new DTYPES[dtype].storage(heap.buffer, address, args[name].length);
    if (writes) outputs[name] = Array.from(stored, { f16: fromF16Bits, bf16: fromBf16Bits }[dtype]);
    assert.ok(
      new Uint8Array(heap.buffer, address + bytes, GUARD).every((byte) => byte === 0x5a),
      `past ${name}`,
    );
    heap.free(address, sizes[i]);
  }
  return { outputs, fault: step.value.fault, pauses };
}

function assertSame(paths, subject, threads, args, block, note) {
  const expected = run('script', subject, threads, args, block);
  for (const path of paths) {
    const { outputs, fault } = run(path, subject, threads, args, block);
    assert.deepEqual(fault, expected.fault, `${path}: ${note}`);
    for (const [name, values] of Object.entries(expected.outputs)) {
      const at = values.findIndex((value, i) => !Object.is(value, outputs[name][i]));
      assert.equal(at, -1, `${path}: ${name}[${at}] is ${outputs[name][at]}, not ${values[at]}: ${note}`);
    }
  }
  return expected;
}

const SPECIAL = [
  0,
  -0,
  1,
  -1,
  0.5,
  -0.5,
  2.5,
  Number.NaN,
  1 / 0,
  -1 / 0,
  1e-40,
  -1e-45,
  3e38,
  65520,
  2 ** 31,
  2 ** 23 + 1,
];
const EDGES = [0, 1, -1, 2, -(2 ** 31), 2 ** 31 - 1];

function arrayOf(random, dtype, length) {
  return DTYPES[dtype].storage.from({ length }, () => {
    if (dtype === 'f32') return random.chance(0.2) ? random.pick(SPECIAL) : 20 * random.next() - 10;
    if (dtype === 'bool') return random.below(2);
    return random.chance(0.2) ? random.pick(EDGES) : random.below(2 ** 17) - 2 ** 16;
  });
}

/** R, I, B and X stand for a real, an integer, a bool and a subscript. The first line of each has the leaves. */
const GRAMMAR = {
  R: [
    ['t.f32(x[X])', 'y[X]', 's', 't.f32(0.3)'],
    ...['+', '-', '*', '/'].map((symbol) => `(R ${symbol} R)`),
    ...['abs', 'sqrt', 'floor', 'ceil', 'trunc', 'round', 'sign'].map((name) => `Math.${name}(R)`),
    ...['Math.min(R, R)', 'Math.max(R, R)', '(-R)', '(B ? R : R)', 't.f32(I)', 't.f32(t.u32(I))', 't.f32(B)'],
    ...['t.f16(R)', 't.bf16(R)', 't.fma(R, R, R)', 't.f32(t.f64(R) * t.f64(R) + d)'],
  ],
  I: [
    ['k[X]', 't.i32(i)', 'n', 't.i32(x[X])', 't.i32(t.local.x)', 't.i32(y.length)', 'small'],
    ...['+', '-', '*', '%', '&', '|', '^'].map((symbol) => `(I ${symbol} I)`),
    ...['floor', 'ceil', 'trunc'].map((name) => `Math.${name}(I / I)`),
    ...['(I << 3)', '(I >> n)', 't.i32(I >>> 5)', 'Math.min(I, I)', 'Math.abs(I)', 't.i32(R)', 't.i32(t.u32(R))'],
    ...['(B ? I : I)', 't.i8(I)', 't.u16(I)'],
  ],
  B: [['(i < n)', 'flag'], '(R < R)', '(R >= R)', '(R !== R)', '(I <= I)', '(I === I)', '(B && B)', '(B || B)', '(!B)'],
  X: [
    [
      'i',
      'i',
      'i',
      'i % n',
      'Math.trunc(i / n)',
      '(i - 5) % n',
      '(i % n) * 2',
      'i + 1',
      '0',
      'k[i] & 63',
      'y.length - 1 - i',
    ],
  ],
};

function expand(random, text, depth) {
  return text.replace(/\b[RIBX]\b/g, (symbol) => {
    const [leaves, ...forms] = GRAMMAR[symbol];
    return expand(random, random.pick(depth > 0 && forms.length > 0 ? forms : leaves), depth - 1);
  });
}

const BODIES = [
  'out[i] = R;',
  'out[i] = I;',
  'if (B) out[i] = R; else if (B) out[i] += I;',
  'let v = R; if (B) v = R; out[out.length - 1 - i] = v;',
  'let v = t.f64(0); for (let j = 0; j < n; j++) { if (B) v += y[i + j]; v += R; } out[i] = t.f32(v);',
  "t.assert(B, 'no', I, t.u32(I), I); out[i] = R;",
];
const STORED = ['f32', 'f32', 'f32', 'f16', 'bf16', 'i32', 'u32', 'i16', 'u16', 'i8', 'u8'];

test('vector code gives the values and the first fault that JavaScript does', () => {
  let faults = 0;
  const seeds = 200;
  for (let seed = 0; seed < seeds; seed++) {
    const random = seeded(seed);
    const [from, to] = [random.pick([...STORED, 'bool']), random.pick(STORED)];
    const body = expand(random, random.pick(BODIES), 1 + random.below(3));
    const arrays = { x: `${from}[]`, y: 'f32[]', k: 'i32[]', out: `${to}[]` };
    const schema = { ...arrays, s: 'f32', d: 'f64', n: 'i32', small: 'i8', flag: 'bool' };
    const subject = generatedKernel(schema, `({ ${Object.keys(schema)} }, t) => { const i = t.global.x; ${body} }`, {
      name: 'random',
    });
    const note = `seed ${seed}, ${from} to ${to}: ${body}`;
    assert.ok(printVectors(subject.program), note);
    const threads = 8 + random.below(700);
    const length = () => (random.chance(0.1) ? random.below(threads) : threads + 70);
    const args = {
      ...{
        x: arrayOf(random, from, length()),
        y: arrayOf(random, 'f32', length()),
        k: arrayOf(random, 'i32', length()),
      },
      ...{ out: arrayOf(random, to, threads - random.pick([0, 0, 0, 3])), s: random.pick(SPECIAL), d: 0.1 },
      ...{ n: random.pick([0, 1, 3, 4, 7, 16, 33, -2]), small: -7, flag: random.chance(0.5) },
    };
    if (assertSame(['vectors'], subject, threads, args, random.pick([256, 64, 7]), note).fault) faults++;
  }
  assert.ok(faults > seeds / 10 && faults < seeds * 0.9, `${faults} launches faulted`);
});

for (const name of ['Math.exp', 'Math.log', 'Math.tanh', 't.erf', 't.rsqrt']) {
  test(`${name} in vectors is within 2 ulp, and exact at special values`, () => {
    const random = seeded(1);
    const x = Float32Array.from({ length: 150_001 }, (_, i) => (2 * random.next() - 1) * [1.1, 4.5, 110][i % 3]);
    const bits = new Uint32Array(x.buffer);
    for (let i = 0; i < x.length; i += 4) bits[i] = random.below(2 ** 32);
    x.set(SPECIAL);
    const text = `({ x, y }, t) => { y[t.global.x] = ${name}(x[t.global.x]); }`;
    const subject = generatedKernel({ x: 'f32[]', y: 'f32[]' }, text, { name: 'function' });
    assert.ok(printVectors(subject.program));
    const [want, got] = ['script', 'vectors'].map((path) =>
      Float32Array.from(run(path, subject, x.length, { x, y: x }).outputs.y),
    );
    const [wantBits, gotBits] = [want, got].map(({ buffer }) => new Int32Array(buffer));
    const exact = (i) => !Number.isFinite(want[i]) || !Number.isFinite(x[i]) || x[i] === 0;
    const at = want.findIndex((_, i) =>
      exact(i) ? !Object.is(want[i], got[i]) : Math.abs(wantBits[i] - gotBits[i]) > 2,
    );
    assert.equal(at, -1, `at ${x[at]}: ${got[at]}, not ${want[at]}`);
  });
}

test('threads give the values and the first fault that one thread does, and pause', () => {
  const subject = kernel({ x: 'f32[]', k: 'i32[]', y: 'f32[]', n: 'i32' }, ({ x, k, y, n }, t) => {
    const i = t.global.x;
    for (let j = 0; j < n; j++) y[i] += Math.sqrt(x[k[i]] + j);
  });
  for (let seed = 0; seed < 12; seed++) {
    const random = seeded(seed);
    const threads = 30_001 + random.below(999);
    const k = Int32Array.from({ length: threads }, () => random.below(999));
    // Many chunks fault, from some point on.
    if (seed % 3 > 0) for (let i = random.below(threads); i < threads; i += 1 + random.below(300)) k[i] = 999 + i;
    const args = { x: arrayOf(random, 'f32', 999), k, y: arrayOf(random, 'f32', threads), n: 40 };
    assertSame(['sharedScript', 'sharedVectors'], subject, threads, args, 256, `seed ${seed}`);
    if (seed > 0) continue;
    for (const path of Object.keys(PATHS))
      assert.ok(run(path, subject, threads, { ...args, n: 1000 }).pauses > 0, path);
  }
  assert.equal(shared.workers, 2);
});

test('blocks with barriers are shared too, and those with atomics are not', () => {
  const x = arrayOf(seeded(0), 'i32', 256 * 500);
  const schema = { x: 'i32[]', y: 'i32[]' };
  const scan = kernel(schema, ({ x, y }, t) => {
    y[t.global.x] = t.blockScan(x[t.global.x]);
  });
  const ticket = kernel(schema, ({ x, y }, t) => {
    x[t.global.x] = t.atomicAdd(y, 0, 1);
  });
  for (const subject of [scan, ticket]) {
    assertSame(['sharedScript', 'sharedVectors'], subject, x.length, { x, y: x }, 256, subject.name);
  }
});

test('large fused work equals the same in pieces too small for vectors', async (t) => {
  const cpu = await open('cpu');
  t.after(() => cpu.close());
  const random = seeded(2);
  const [rows, columns] = [301, 131];
  const make = (...shape) => cpu.tensor(arrayOf(random, 'f32', shape[0] * shape[1]), { shape });
  const [x, row, column] = [make(rows, columns), make(1, columns), make(rows, 1)];
  const f = (x, column) => x.gt(row).where(x.add(row).relu(), x.mul(column).cast('bf16').cast('f32'));
  const expected = [];
  for (let first = 0; first < rows; first += 7) {
    expected.push(...(await f(x.slice(0, first, first + 7), column.slice(0, first, first + 7)).read()));
  }
  for (const g of [f, compile(f)]) assert.deepEqual([...(await g(x, column).read())], expected);
});
