// Attention in each of its kernels: masks that hide keys, ragged caches, and the narrow floats.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { concat, valueAndGrad } from 'freshet';
import { attention } from 'freshet/nn';
import { deviceWith, takesSample, tunedDevices } from '../support/devices.js';
import { seeded } from '../support/random.js';
import { exactValues, operandsOf, randomProblem, referenceAttention } from './attention-reference.js';

const TOLERANCE = { f64: 1e-12, f32: 1e-5, f16: 3e-3, bf16: 2.4e-2 };

const FORMS = [
  ['f32', { queries: 5, keys: 9, size: 3, valueSize: 5, maskKind: 'bool' }],
  ['f64', { queries: 4, keys: 7, size: 4, maskKind: 'float', causal: true, group: 1 }],
  ['f32', { queries: 7, keys: 20, size: 8, causal: true, ragged: true, packed: true }],
  ['bf16', { queries: 3, keys: 5, size: 6, causal: true, offset: true }],
  ['bf16', { queries: 70, keys: 135, size: 16, causal: true, ragged: true, group: 1 }],
  ['f16', { queries: 66, keys: 66, size: 32, valueSize: 16, causal: true, packed: true, group: 1, rows: 1 }],
  ['bf16', { queries: 17, keys: 70, size: 16, maskKind: 'bool', packed: true }],
  ['f16', { queries: 9, keys: 40, size: 128, maskKind: 'float', causal: true, ragged: true, offset: true, group: 1 }],
  ['bf16', { queries: 1, keys: 700, size: 64, causal: true, ragged: true, rows: 1, group: 1 }],
  ['f32', { queries: 1, keys: 140, size: 24, ragged: true, packed: true, group: 3 }],
  ['f16', { queries: 1, keys: 1100, size: 8, causal: true, offset: true }],
  ['f32', { queries: 1, keys: 17_000, size: 8, ragged: true, group: 4 }],
  ['bf16', { queries: 1, keys: 4200, size: 8, ragged: true, causal: true, window: 3000, packed: true, group: 3 }],
  ['f32', { queries: 6, keys: 11, size: 132, valueSize: 4, causal: true, ragged: true, softCap: 3, packed: true }],
  ['bf16', { queries: 5, keys: 7, size: 8, valueSize: 264, maskKind: 'float' }],
  ['f64', { queries: 300, keys: 290, size: 2, causal: true, window: 20, rows: 1, group: 1 }],
  ['bf16', { queries: 80, keys: 150, size: 8, causal: true, window: 20, offset: true, rows: 1, group: 1 }],
  ['f32', { queries: 20, keys: 30, size: 4, window: [3, 5], softCap: 1.5, maskKind: 'float', rows: 1 }],
  ['f16', { queries: 12, keys: 40, size: 20, softCap: 2, causal: true, window: 9, ragged: true, packed: true }],
  ['f16', { queries: 1, keys: 90, size: 16, softCap: 2, causal: true, window: 50, ragged: true, maskKind: 'bool' }],
  ['bf16', { queries: 20, keys: 48, size: 64, causal: true, ragged: true, page: 8, rows: 2, group: 1 }],
  ['f32', { queries: 5, keys: 256, size: 8, causal: true, ragged: true, page: 128, packed: true, group: 1 }],
  ['bf16', { queries: 3, keys: 1100, size: 8, causal: true, packed: true, rows: 1, group: 1 }],
  ['bf16', { queries: 3, keys: 32, size: 5, valueSize: 6, causal: true, ragged: true, page: 16, rows: 2 }],
  ['f16', { queries: 1, keys: 45, size: 8, ragged: true, page: 5 }],
  ['f32', { queries: 5, keys: 64, size: 8, causal: true, window: 9, ragged: true, page: 16, packed: true, group: 2 }],
  ['bf16', { queries: 3, keys: 512, size: 16, causal: true, ragged: true, page: 128, packed: true, rows: 2, group: 3 }],
  [
    'f16',
    {
      queries: 2,
      keys: 1024,
      size: 16,
      causal: true,
      window: 130,
      ragged: true,
      offset: true,
      page: 64,
      packed: true,
      group: 4,
    },
  ],
  ['bf16', { queries: 5, keys: 1280, size: 8, causal: true, ragged: true, page: 128, packed: true, rows: 1, group: 2 }],
];

/** `forms` are entries of `FORMS`, each with its seed. */
function checkForms(name, gpu, forms) {
  // Side by side, a GPU's kernels compile together.
  describe(`each form on ${name}`, { concurrency: gpu.kind !== 'cpu' }, () => {
    for (const [seed, [dtype, form]] of forms) {
      test(`${dtype} ${JSON.stringify(form)} on ${name}`, async () => {
        const problem = randomProblem(seeded(seed), form);
        const { q, k, v, options } = operandsOf(gpu, problem, dtype, form.packed);
        const out = attention(q, k, v, options);
        const { rows, queries, heads, valueSize } = problem;
        const found = await (form.packed ? out.reshape([rows, queries, heads, valueSize]).transpose(1, 2) : out).read();
        const expected = referenceAttention(problem);
        assert.equal(found.length, expected.length);
        const bad = expected.findIndex((value, i) => !(Math.abs(found[i] - value) <= TOLERANCE[dtype]));
        assert.equal(bad, -1, `Element ${bad} is ${found[bad]}, not ${expected[bad]}.`);
      });
    }

    for (const [seed, [dtype, form]] of forms) {
      if (form.keys > 300 || form.page) continue;
      test(`gradients of ${dtype} ${JSON.stringify(form)} on ${name}`, async () => {
        const random = seeded(seed);
        const problem = randomProblem(random, form);
        const { rows, queries, heads, valueSize } = problem;
        const { options, ...operands } = operandsOf(gpu, problem, dtype, form.packed);
        if (form.maskKind === 'float') operands.mask = options.mask.cast(dtype);
        const weights = exactValues(random, rows * heads * queries * valueSize);
        const unpacked = (x, size) =>
          form.packed && size ? x.reshape([rows, x.shape[1], -1, size]).transpose(1, 2) : x;
        const [, grads] = valueAndGrad(({ q, k, v, mask = options.mask }) => {
          const out = unpacked(attention(q, k, v, { ...options, mask }), valueSize);
          return out.mul(gpu.tensor(weights, { shape: out.shape })).sum();
        })(operands);
        // Along a random direction, one pair of evaluations checks every element.
        for (const [operand, grad] of Object.entries(grads)) {
          const found = await unpacked(grad, { q: form.size, k: form.size, v: valueSize }[operand]).read();
          for (const direction of [exactValues(random, found.length), [...found]]) {
            const along = (by) => {
              const moved = { ...problem, [operand]: problem[operand].map((value, i) => value + by * direction[i]) };
              return referenceAttention(moved).reduce((sum, value, i) => sum + value * weights[i], 0);
            };
            const expected = (along(1e-5) - along(-1e-5)) / 2e-5;
            const terms = direction.map((step, i) => step * found[i]);
            const allowed = Math.max(1e-6, 2 * TOLERANCE[dtype]) * Math.hypot(...terms, expected / 8);
            const sum = terms.reduce((total, term) => total + term, 0);
            assert.ok(Math.abs(sum - expected) <= allowed, `${operand}: ${sum}, not ${expected}`);
          }
        }
      });
    }
  });
}

const sampled = (isSample, every) => [...FORMS.entries()].filter(([seed]) => !isSample || seed % every === 0);
const devices = await tunedDevices();

// The kernels with a thread for each query serve a GPU where no other can. The CPU device has them without its SIMD code.
if (devices[0][1].kind === 'cpu') {
  const bare = await deviceWith({ FRESHET_BLAS: '0', FRESHET_GPU_KERNELS: '0' });
  checkForms('cpu, with plain kernels', bare, sampled(!process.env.FRESHET_CHECK && !process.env.FRESHET_TEST_FULL, 7));
}

for (const [name, gpu] of devices) {
  checkForms(name, gpu, sampled(takesSample(gpu), 4));

  test(`tf32 rounds no more than the weights, on ${name}`, async () => {
    const forms = [
      { queries: 32, keys: 32, size: 32, maskKind: 'float', packed: true, group: 1 },
      { queries: 70, keys: 135, size: 64, ragged: true, causal: true },
      { queries: 300, keys: 260, size: 64, maskKind: 'float', ragged: true, group: 4, rows: 12 },
      { queries: 130, keys: 150, size: 128, maskKind: 'bool' },
      { queries: 20, keys: 1100, size: 8, rows: 1 },
    ];
    for (const [seed, form] of forms.slice(0, gpu.kind === 'cpu' ? 1 : Infinity).entries()) {
      const problem = randomProblem(seeded(seed), form);
      const { q, k, v, options } = operandsOf(gpu, problem, 'f32', form.packed);
      const out = attention(q, k, v, { ...options, precision: 'tf32' });
      const { rows, queries, heads, valueSize } = problem;
      const found = await (form.packed ? out.reshape([rows, queries, heads, valueSize]).transpose(1, 2) : out).read();
      const bad = referenceAttention(problem).findIndex((value, i) => !(Math.abs(found[i] - value) <= TOLERANCE.f16));
      assert.equal(bad, -1, `Element ${bad} of ${JSON.stringify(form)} is ${found[bad]}.`);
    }
    const x = gpu.ones([1, 1, 1, 8]);
    assert.throws(() => attention(x, x, x, { precision: 'f16' }), /precision is 'f32' or 'tf32'/);
  });

  test(`masked keys count for nothing, even whole tiles of them, on ${name}`, async () => {
    for (const dtype of ['f32', 'bf16']) {
      const attend = async (values, mask) => {
        const shape = [1, 1, values.length, 16];
        const v = gpu.tensor(values, { dtype, shape: shape.with(3, 1) }).broadcastTo(shape);
        return (
          await attention(gpu.full([1, 1, 1, 16], 1, dtype), gpu.full(shape, 1, dtype), v, {
            mask: gpu.tensor(mask),
          }).read()
        )[0];
      };
      assert.equal(await attend([10, 20], [false, true]), 20);
      assert.equal(await attend([10, 20], [false, false]), 0);
      assert.equal(await attend([10, 20], [-Infinity, -Infinity]), 0);
      const last = Array.from({ length: 4096 }, (_, j) => j === 4095);
      assert.equal(
        await attend(
          last.map((is) => (is ? 20 : 10)),
          last,
        ),
        20,
      );
    }
  });

  test(`the part of a cache that no causal query sees is not read, on ${name}`, async () => {
    for (const dtype of ['bf16', 'f64']) {
      const q = gpu.full([1, 1, 3, 16], 1, dtype);
      const cache = concat([gpu.full([1, 1, 5, 16], 2, dtype), gpu.full([1, 1, 9, 16], NaN, dtype)], 2);
      for (const offset of [2, gpu.tensor([2], { dtype: 'i32' })]) {
        const [sum, [dq, dk, dv]] = valueAndGrad((xs) => attention(...xs, { causal: true, offset }).sum())([
          q,
          cache,
          cache.copy(),
        ]);
        assert.equal(await sum.item(), 96);
        for (const zeros of [dq, dk]) assert.ok((await zeros.read()).every((value) => Math.abs(value) < 1e-2));
        assert.ok(Math.abs((await dv.sum().item()) - 48) < 0.5);
      }
    }
  });

  test(`a batch with no rows has empty gradients, on ${name}`, () => {
    const [, grad] = valueAndGrad((x) => attention(x, x, x).sum())(gpu.zeros([0, 2, 4, 16], 'bf16'));
    assert.deepEqual(grad.shape, [0, 2, 4, 16]);
  });

  test(`a query that sees no key has zero gradients, on ${name}`, async () => {
    for (const dtype of ['f32', 'bf16']) {
      const mask = gpu.tensor([false, false]);
      const operands = [1, 2, 2].map((length) => gpu.full([1, 1, length, 16], 1, dtype));
      const [, grads] = valueAndGrad(([q, k, v]) => attention(q, k, v, { mask }).sum())(operands);
      for (const grad of grads) assert.ok((await grad.read()).every((value) => value === 0));
    }
  });

  test(`weights in the gradient sum to one under huge masks and scores, on ${name}`, async () => {
    // All scores of a query are equal, so each of the 4 values gets a quarter from each query that sees them.
    for (const [dtype, queries, size, mask, maskType] of [
      ['f32', 2, 1, -1e9, 'f32'],
      ['f32', 2, 1, -1e9 - 1, 'f64'],
      ['f64', 2, 1, -1e300, 'f64'],
      ['bf16', 2, 1, -3e38, 'f32'],
      ['bf16', 2, 1, -Infinity, 'f32'],
      ['f32', 2, 12_345.678],
      ['f32', 1, 12_345.678],
      ['bf16', 2, 12_345.678],
    ]) {
      const [q, k, v] = [queries, 4, 4].map((length, i) => gpu.full([1, 1, length, 16], i < 2 ? size : 1, dtype));
      const options = { scale: 0.3, mask: mask && gpu.full([4], mask, maskType) };
      const [, [dq, dv]] = valueAndGrad(([q, v]) => attention(q, k, v, options).sum())([q, v]);
      const what = `${dtype} with scores from ${size} and a mask of ${mask}`;
      assert.deepEqual(new Set(await dv.read()), new Set([mask === -Infinity ? 0 : queries / 4]), what);
      assert.ok(
        (await dq.read()).every((value) => value === 0),
        what,
      );
    }
  });

  test(`no keys give zeros, and no queries nothing, on ${name}`, async () => {
    const [some, none] = [1, 0].map((length) => gpu.full([2, 1, length, 16], 1, 'bf16'));
    assert.deepEqual([...(await attention(some, none, none).read())], Array(32).fill(0));
    assert.deepEqual(attention(none, some, some).shape, [2, 1, 0, 16]);
  });

  test(`operands that do not suit are refused at the call, on ${name}`, () => {
    const x = (...shape) => gpu.zeros(shape);
    const four = x(1, 2, 3, 4);
    for (const [call, message] of [
      [() => attention(x(1, 3, 8), x(1, 3, 8), x(1, 3, 8)), /needs the option heads/],
      [() => attention(x(1, 3, 3, 4), four, four), /no multiple of their 2 key heads/],
      [() => attention(four, x(1, 2, 3, 5), four), /keys of size 5/],
      [() => attention(four, four.cast('f16'), four), /of one type/],
      [() => attention(four, four, four, { mask: x(2, 3) }), /does not broadcast/],
      [() => attention(four, four, four, { mask: x(3, 1) }), /first key alone, or all 3/],
      [() => attention(four, four, four, { lengths: x(1) }), /must be integers/],
      [() => attention(four, four, four, { isCausal: true }), /no option "isCausal"/],
    ])
      assert.throws(call, message);
  });
}
