// PackedMatrix, against weights and sums that plain JavaScript works out.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { compile, mapTensors, PackedMatrix, scope, valueAndGrad } from 'freshet';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const TOLERANCES = { f32: 1e-5, f16: 2e-3, bf16: 1.5e-2 };
const FORMS = [
  { bits: 4, group: 32 },
  { bits: 4, group: 16, shift: 'zeros', wide: true },
  { bits: 5, group: 32, shift: 'offsets' },
  { bits: 6, group: 16 },
  { bits: 8, group: 64, shift: 'zeros' },
  { bits: 8, group: 16, shift: 'offsets', wide: true },
  { fp8: true, wide: true },
  { fp8: true, group: 128, wide: true },
];
const fill = (length, make) => Array.from({ length }, (_, i) => make(i));

function fromE4m3(code) {
  const [exponent, fraction] = [(code >> 3) & 15, code & 7];
  return (code & 128 ? -1 : 1) * (exponent ? (8 + fraction) * 2 ** (exponent - 10) : fraction * 2 ** -9);
}

/** Its scales and offsets have few bits, so every weight is exact in f32. */
function randomMatrix(gpu, { bits = 8, fp8, group, shift, wide }, [rows, columns], dtype, { next }) {
  const below = (count) => Math.floor(next() * count);
  const groups = Math.ceil(columns / (group ?? columns));
  const codes = fill(rows * columns, () => (fp8 ? fromE4m3(below(127) + 128 * below(2)) : below(2 ** bits)));
  const scales = fill(rows * groups, () => ((below(2) ? 1 : -1) * (300 + below(700))) / 2 ** (10 + bits));
  const shifts = fill(rows * groups, (i) =>
    shift === 'zeros' ? below(2 ** bits) : -Math.sign(scales[i]) * (below(64) / 128),
  );
  const weights = codes.map((code, i) => {
    const at = Math.floor(i / columns) * groups + Math.floor((i % columns) / (group ?? columns));
    if (shift === 'offsets') return code * scales[at] + shifts[at];
    return (code - (shift ? shifts[at] : fp8 ? 0 : 2 ** (bits - 1))) * scales[at];
  });
  const field = (values) => gpu.tensor(values, { shape: [rows, groups], dtype: wide ? 'f32' : 'f16' });
  const matrix = scope(() =>
    PackedMatrix.from({
      codes: gpu.tensor(codes, { shape: [rows, columns], dtype: fp8 ? 'f8_e4m3' : 'u8' }),
      ...{ bits, group, dtype, scales: field(scales), ...(shift && { [shift]: field(shifts) }) },
    }),
  );
  return { matrix, weights };
}

const randomRows = (gpu, shape, { next }) =>
  gpu.tensor(
    fill(shape[0] * (shape[1] ?? 1), () => Math.round(64 * next() - 32) / 32),
    { shape },
  );

/** a × bᵀ, for rows of `depth`. */
function product(a, b, depth) {
  const width = b.length / depth;
  return fill((a.length / depth) * width, (i) => {
    let sum = 0;
    for (let k = 0; k < depth; k++) sum += a[Math.floor(i / width) * depth + k] * b[(i % width) * depth + k];
    return sum;
  });
}

/** The worst error is measured against the largest value. */
async function assertNear(tensor, expected, tolerance, what) {
  const got = await tensor.read();
  assert.equal(got.length, expected.length, what);
  const largest = expected.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const worst = expected.reduce((most, value, i) => Math.max(most, Math.abs(value - got[i])), 0);
  assert.ok(worst <= tolerance * largest, `${what}: an error of ${worst}, among values up to ${largest}`);
}

for (const [label, gpu] of await tunedDevices()) {
  const { parallel } = gpu.info;
  describe(label, () => {
    for (const [index, form] of FORMS.entries()) {
      const name = JSON.stringify(form);
      test(`${name} unpacks exactly, and multiplies any number of rows`, async () => {
        const random = seeded(index);
        const shape = [
          [19, 300],
          [32, 160],
          [16, 1312],
        ][index % 3];
        const dtypes = parallel ? ['bf16', 'f16', 'f32'] : ['f32', 'bf16', 'f32'];
        const cases = process.env.FRESHET_TEST_FULL
          ? dtypes.flatMap((dtype) => [1, 7, 9, 50, 70, 390].map((rows) => [dtype, rows]))
          : [
              ['f32', 0],
              [dtypes[index % 3], 1 + index],
              [dtypes[(index + 1) % 2], 9 + 8 * index],
            ];
        for (const [dtype, rows] of cases) {
          const { matrix, weights } = randomMatrix(gpu, form, shape, dtype, random);
          if (dtype === 'f32')
            assert.deepEqual(
              [...(await matrix.unpack().read())].map((x) => x + 0),
              weights.map((x) => x + 0),
            );
          const [x, bias] = [randomRows(gpu, [rows, shape[1]], random), randomRows(gpu, [shape[0]], random)];
          const added = await bias.read();
          const expected = product(await x.read(), weights, shape[1]).map((sum, i) => sum + added[i % shape[0]]);
          const result = matrix.multiply(x, { bias });
          assert.deepEqual([result.dtype, result.shape], [dtype, [rows, shape[0]]]);
          const isRounded = form.fp8 && !form.group && parallel && rows > 5 && dtype !== 'f32';
          await assertNear(result, expected, isRounded ? 0.06 : TOLERANCES[dtype], `${rows} rows of ${dtype}`);
        }
      });
    }

    test('one matrix multiplies with a bias, and then without', async () => {
      const random = seeded(3);
      const { matrix, weights } = randomMatrix(gpu, FORMS[2], [16, 64], 'f32', random);
      const x = randomRows(gpu, [2, 64], random);
      const expected = product(await x.read(), weights, 64);
      const [biased, plain] = [matrix.multiply(x, { bias: gpu.ones([16]) }), matrix.multiply(x)];
      for (const result of [biased.sub(1), plain]) await assertNear(result, expected, TOLERANCES.f32, 'the product');
    });

    test('fp8 weights with many rows scale each row of activations by itself', async () => {
      const random = seeded(1);
      const { matrix, weights } = randomMatrix(gpu, FORMS[6], [16, 64], 'bf16', random);
      const sizes = gpu.tensor(
        fill(70, (row) => (row === 3 ? 0 : 2 ** (row - 35))),
        { shape: [70, 1] },
      );
      const x = randomRows(gpu, [70, 64], random).mul(sizes.ne(0));
      const result = matrix.multiply(x.mul(sizes)).div(sizes.maximum(2 ** -40));
      await assertNear(result, product(await x.read(), weights, 64), 0.06, 'the rows');
    });

    test('the gradient reaches the rows and the bias, also under compile and through a copy of the tree', async () => {
      const random = seeded(2);
      const { matrix, weights } = randomMatrix(gpu, FORMS[2], [20, 64], 'f32', random);
      const transposed = fill(64 * 20, (i) => weights[(i % 20) * 64 + Math.floor(i / 20)]);
      const copy = mapTensors(matrix, (tensor) => tensor.detach());
      const step = valueAndGrad(({ x, bias }, factors) => copy.multiply(x, { bias }).mul(factors).sum());
      const compiled = compile(step);
      for (const [run, rows] of [
        [step, 3],
        [compiled, 3],
        [compiled, 11],
        [compiled, 13],
        [compiled, 14],
      ]) {
        const [x, bias, factors] = [[rows, 64], [20], [rows, 20]].map((shape) => randomRows(gpu, shape, random));
        const [, gradients] = run({ x, bias }, factors);
        await assertNear(gradients.x, product(await factors.read(), transposed, 20), 1e-5, `x of ${rows} rows`);
        await assertNear(gradients.bias, [...(await factors.sum(0).read())], 1e-5, 'the bias');
      }
    });

    test('gather unpacks the rows that it names, and one past the end is a fault', async () => {
      const { matrix, weights } = randomMatrix(gpu, FORMS[0], [19, 40], 'f32', seeded(3));
      const rows = matrix.gather(gpu.tensor([[18, 0, 9]], { dtype: 'i32' }));
      assert.deepEqual(rows.shape, [1, 3, 40]);
      await assertNear(
        rows,
        [18, 0, 9].flatMap((row) => weights.slice(40 * row, 40 * row + 40)),
        0,
        'the rows',
      );
      await assert.rejects(matrix.gather(gpu.tensor([19], { dtype: 'i32' })).read(), /out of range/);
    });

    test('quantize loses no more than its bits allow, keeps zeros, and takes the memory that it should', async () => {
      const { next } = seeded(4);
      const values = fill(16 * 128, (i) => (i < 128 ? 0 : (next() + next() - 1) / 2 ** (i >> 8)));
      for (const [form, error, bits] of [
        ['fp8', 0.03, 8.25],
        ['int8', 0.005, 8.5],
        ['int4', 0.07, 5],
      ]) {
        const matrix = PackedMatrix.quantize(gpu.tensor(values, { shape: [16, 128] }), form);
        const got = await matrix.unpack().read();
        const size = (all) => Math.hypot(...all);
        assert.ok(size(values.map((value, i) => value - got[i])) < error * size(values), form);
        assert.equal(size(got.slice(0, 128)), 0);
        assert.ok(matrix.bytes <= (values.length * bits) / 8 + 64, `${form} takes ${matrix.bytes} bytes`);
      }
    });

    test('parts that do not suit each other are refused', async () => {
      const [codes, scales] = [gpu.full([4, 64], 16, 'u8'), gpu.zeros([4, 2])];
      for (const [parts, message] of [
        [{ codes: scales, scales }, /codes must be a matrix of u8/],
        [{ codes, scales, bits: 3 }, /4, 5, 6 or 8 bits, not 3/],
        [{ codes, scales, group: 24 }, /multiple of 32, not 24/],
        [{ codes, scales, group: 16 }, /scales must be floats of shape \[4, 4\]/],
        [{ codes, scales, group: 32, zeros: scales, offsets: scales }, /zeros or offsets/],
      ])
        assert.throws(() => PackedMatrix.from(parts), message);
      const matrix = PackedMatrix.from({ codes, scales, group: 32, bits: 4 });
      assert.throws(() => matrix.multiply(scales), /last axis has 64 elements/);
      await assert.rejects(matrix.unpack().read(), /more than 4 bits/);
    });
  });
}
