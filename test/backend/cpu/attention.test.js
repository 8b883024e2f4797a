// The CPU device's attention and its gradient, at seeded sizes around the edges of its tiles, strips, blocks and splits.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, scope, valueAndGrad } from 'freshet';
import { attention } from 'freshet/nn';
import { exactValues, operandsOf, randomProblem } from '../../nn/attention-reference.js';
import { deviceWith } from '../../support/devices.js';
import { seeded, sweep } from '../../support/random.js';

const ON_CPU = { FRESHET_DEVICE: 'cpu', FRESHET_BLAS: '1', FRESHET_GPU_KERNELS: '0' };
const cpu = await deviceWith({ ...ON_CPU, FRESHET_THREADS: '1' });
/** Relative to the largest element of a result. */
const TOLERANCE = { f64: 1e-12, f32: 1e-5, f16: 3e-3, bf16: 2.4e-2 };

/** The output and every gradient, a query at a time, from the definition and the chain rule. `grad` is the output's. */
function reference(p, grad) {
  const { heads, kvHeads, queries, keys, size, valueSize, q, k, v, mask, maskShape, lengths, softCap } = p;
  const { window = Infinity, scale = size ** -0.5, visibleKeys = keys } = p;
  const [before, after] = Array.isArray(window) ? window : [window - 1, window - 1];
  const [out, dq, dk, dv, dMask] = [grad, q, k, v, mask ?? []].map(({ length }) => new Float64Array(length));
  const dot = (a, i, b, j, length) => {
    let sum = 0;
    for (let d = 0; d < length; d++) sum += a[i * length + d] * b[j * length + d];
    return sum;
  };
  const add = (to, i, factor, from, j, length) => {
    for (let d = 0; d < length; d++) to[i * length + d] += factor * from[j * length + d];
  };
  for (let n = 0; n < p.rows * heads * queries; n++) {
    const [row, head, i] = [Math.floor(n / queries / heads), Math.floor(n / queries) % heads, n % queries];
    const first = (row * kvHeads + Math.floor((head * kvHeads) / heads)) * keys;
    const position = i + (p.offsets?.[row] ?? (lengths ? lengths[row] - queries : 0));
    const end = Math.min(lengths?.[row] ?? keys, visibleKeys, position + 1 + (p.causal ? 0 : after));
    const entries =
      mask && keys * [row, head, i].reduce((at, x, axis) => at * maskShape[axis] + (x % maskShape[axis]), 0);
    const seen = [];
    for (let j = Math.max(0, position - before); j < end; j++) {
      const entry = mask ? mask[entries + j] : 0;
      if (entry === false || entry === -Infinity) continue;
      const raw = scale * dot(q, n, k, first + j, size);
      const capped = softCap ? softCap * Math.tanh(raw / softCap) : raw;
      seen.push({ j, score: capped + (entry === true ? 0 : entry), bend: softCap ? 1 - (capped / softCap) ** 2 : 1 });
    }
    const highest = Math.max(...seen.map(({ score }) => score));
    const total = seen.reduce((sum, { score }) => sum + Math.exp(score - highest), 0);
    for (const { j, score } of seen) add(out, n, Math.exp(score - highest) / total, v, first + j, valueSize);
    const mean = dot(grad, n, out, n, valueSize);
    for (const { j, score, bend } of seen) {
      const weight = Math.exp(score - highest) / total;
      const dScore = weight * (dot(grad, n, v, first + j, valueSize) - mean);
      if (mask) dMask[entries + j] += dScore;
      add(dq, n, dScore * bend * scale, k, first + j, size);
      add(dk, first + j, dScore * bend * scale, q, n, size);
      add(dv, first + j, weight, grad, n, valueSize);
    }
  }
  return { out, q: dq, k: dk, v: dv, mask: dMask };
}

/** Queries, keys and sizes: small, decoding, several blocks, keys that are split, and wide heads. */
const SHAPES = [
  (r) => [1 + r.below(9), 2 + r.below(20), 1 + r.below(20), 1 + r.below(20)],
  (r) => [1 + r.below(2), 100 + r.below(200), r.pick([8, 16, 26, 64]), r.pick([3, 8, 20, 40])],
  (r) => [20 + r.below(60), 100 + r.below(60), r.pick([4, 9]), r.pick([5, 8])],
  (r) => [1 + r.below(5), 520 + r.below(300), r.pick([32, 36]), r.pick([24, 33])],
  (r) => [1 + r.below(18), 2 + r.below(30), r.pick([8, 130, 300]), r.pick([8, 260])],
];

function randomForm(random, seed) {
  const [queries, some, size, valueSize] = SHAPES[seed % SHAPES.length](random);
  const page = random.chance(0.2) ? random.pick([3, 16]) : undefined;
  const keys = page ? page * Math.ceil(some / page) : some;
  const sometimes = (...choices) => (random.chance(0.35) ? random.pick(choices) : undefined);
  const maskKind = sometimes('bool', 'float', 'float');
  return {
    ...{ queries, keys, size, valueSize, page, maskKind, rows: 1 + random.below(2), group: 1 + random.below(3) },
    causal: random.chance(0.4),
    ragged: page !== undefined || random.chance(0.3),
    offset: random.chance(0.3),
    packed: random.chance(0.3),
    window: sometimes(1 + random.below(keys), [random.below(keys), random.below(9)], [3, Infinity], [Infinity, 2]),
    softCap: sometimes(1.5, 50, 1e4),
    scale: sometimes(0.25, -0.125, 0),
    visibleKeys: maskKind && sometimes(2 + random.below(keys - 1)),
    maskType: random.pick(['f16', 'f32', 'f64', undefined]),
  };
}

async function check(random, dtype, form, run = (fn) => fn) {
  const problem = randomProblem(random, form);
  const { rows, heads, queries, size, valueSize } = problem;
  const grad = exactValues(random, rows * heads * queries * valueSize);
  const unpacked = (x, size) => (form.packed ? x.reshape([rows, x.shape[1], -1, size]).transpose(1, 2) : x);
  const found = scope(() => {
    const { options, ...operands } = operandsOf(cpu, problem, dtype, form.packed);
    if (form.maskKind === 'float') operands.mask = options.mask.cast(form.maskType ?? dtype);
    const weights = cpu.tensor(grad, { dtype, shape: [rows, heads, queries, valueSize] });
    const attend = ({ q, k, v, mask = options.mask }) => {
      const given = { ...options, scale: form.scale, mask: mask?.slice(-1, 0, form.visibleKeys ?? form.keys) };
      return unpacked(attention(q, k, v, given), valueSize);
    };
    const out = run(attend)(operands);
    if (form.page) return { out };
    const [, { q, k, v, mask }] = run(valueAndGrad((xs) => attend(xs).mul(weights).sum()))(operands);
    return { out, q: unpacked(q, size), k: unpacked(k, size), v: unpacked(v, valueSize), ...(mask && { mask }) };
  });
  const expected = reference(problem, grad);
  for (const [name, tensor] of Object.entries(found)) {
    const values = await tensor.read();
    const largest = expected[name].reduce((most, value) => Math.max(most, Math.abs(value)), Math.sqrt(valueSize));
    const allowed = largest * Math.max(TOLERANCE[dtype], TOLERANCE[tensor.dtype]);
    const bad = expected[name].findIndex((value, i) => !(Math.abs(values[i] - value) <= allowed));
    assert.equal(values.length, expected[name].length);
    assert.equal(
      bad,
      -1,
      `${name}[${bad}] is ${values[bad]}, not ${expected[name][bad]}: ${dtype} ${JSON.stringify(form)}`,
    );
    tensor.free();
  }
}

test('seeded problems with every option match the definition', async () => {
  for (let seed = 0; seed < sweep(60); seed++) {
    const random = seeded(seed);
    await check(random, ['f32', 'f64', 'bf16', 'f16'][seed % 4], randomForm(random, seed));
  }
});

test('the widest heads fit the scratch memory', async () => {
  for (const queries of [2, 9])
    await check(seeded(queries), 'f64', { queries, keys: 10, size: 1024, rows: 1, group: 1 });
});

test('compiled attention matches the definition', async () => {
  const form = { queries: 9, keys: 21, size: 8, ragged: true, causal: true, maskKind: 'float', packed: true };
  await check(seeded(1), 'f32', form, compile);
});

test('operands need not be aligned', async () => {
  const x = cpu.random(1).normal([2, 1, 3, 3]).slice(0, 1, 2);
  const both = valueAndGrad((x) => attention(x, x, x).square().sum());
  const [found, expected] = [x, x.copy()].map((each) => Promise.all(both(each).map((result) => result.read())));
  assert.deepEqual(await found, await expected);
});

test('a page that is not one faults, unless no query sees it', async () => {
  const [q, cache] = [1, 2].map((length) => cpu.full([length, 1, length, 8], 3));
  const options = { pages: cpu.tensor([[7, 1]], { dtype: 'i32' }), lengths: cpu.tensor([4], { dtype: 'i32' }) };
  assert.deepEqual([...(await attention(q, cache, cache, { ...options, window: 2 }).read())], Array(8).fill(3));
  await assert.rejects(attention(q, cache, cache, options).read(), { name: 'DeviceFault', index: 7, bound: 2, row: 0 });
});

test('any number of threads gives the same bits', async () => {
  const values = [2, 1, 1].map((heads) => Float32Array.from(exactValues(seeded(heads), heads * 520 * 16)));
  const gradient = valueAndGrad((xs) =>
    attention(...xs, { causal: true })
      .square()
      .sum(),
  );
  const run = (device) => {
    const [, grads] = gradient(values.map((data) => device.tensor(data).reshape([1, -1, 520, 16])));
    return Promise.all(grads.map((grad) => grad.read()));
  };
  const [expected, several] = await Promise.all([run(cpu), deviceWith({ ...ON_CPU, FRESHET_THREADS: '2' })]);
  // The worker starts after a few rounds, and joins in some rounds later.
  for (let round = 0; round < 25; round++) assert.deepEqual(await run(several), expected);
});
