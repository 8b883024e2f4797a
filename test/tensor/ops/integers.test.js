// Whole numbers stay exact, or there is an error: in totals, in division, and on their way into a tensor.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { compile } from 'freshet';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const OVERFLOW = { name: 'DeviceFault', message: /overflows \w+\. Give the op a wider dtype/ };
const BY_ZERO = { name: 'DeviceFault', message: /divided by zero/ };
const WAYS = [(fn) => fn, compile];
const whole = async (tensor) => Array.from(await tensor.read(), BigInt);
const sum = (values) => values.reduce((a, b) => a + b, 0n);
const product = (values) => values.reduce((a, b) => a * b, 1n);

function rangeOf(dtype) {
  const bits = BigInt(dtype.slice(1));
  return dtype[0] === 'u' ? [0n, 2n ** bits - 1n] : [-(2n ** (bits - 1n)), 2n ** (bits - 1n) - 1n];
}

const devices = await tunedDevices();

for (const [index, [name, gpu]] of devices.entries()) {
  const of = (values, dtype = 'i32') => gpu.tensor(values, { dtype });

  describe(name, () => {
    test('a total is what bigints give if that fits, and a fault if not', async () => {
      const at = of([0, 0, 0]);
      const into = (reduce) => (x) => x.slice(0, 0, 1).scatter(at, x.slice(0, 1), 0, { reduce });
      const floored = (total) => [(total - (((total % 4n) + 4n) % 4n)) / 4n];
      const ops = {
        sum: [(x) => x.sum(), (x) => [sum(x)]],
        prod: [(x) => x.prod(), (x) => [product(x)]],
        cumsum: [(x) => x.cumsum(), (x) => x.map((_, i) => sum(x.slice(0, i + 1)))],
        scatterAdd: [into('add'), (x) => [sum(x)]],
        scatterMul: [into('mul'), (x) => [product(x)]],
        scatterMean: [into('mean'), (x) => floored(sum(x))],
        matmul: [
          (x) => x.slice(0, 1).matmul(of([1, 2, 1], x.dtype), { bias: x.slice(0, 0, 1) }),
          (x) => [sum(x) + x[2]],
        ],
      };
      const random = seeded(1);
      const outcomes = { exact: 0, fault: 0 };
      const trials = [
        ['i32', WAYS[0]],
        ['i64', compile],
        ['i8', WAYS[0]],
        ['u64', WAYS[0]],
      ];
      for (const [dtype, wrap] of trials.slice(0, index === 0 ? 4 : 2)) {
        const [least, most] = rangeOf(dtype);
        const values = [least, most, most - 1n, most / 2n + 1n, 0n, 1n, 2n, least < 0n ? -1n : 0n];
        const rows = [
          [most, 0n, 0n, 0n],
          [most, 1n, 0n, 0n],
          [most, most, most, 0n],
          [least, 1n, 1n, 1n],
          ...(least < 0n
            ? [
                [most, most, least, most],
                [least, -1n, 0n, 0n],
                [least, -1n, -1n, 1n],
              ]
            : []),
          ...Array.from({ length: 3 }, () => Array.from({ length: 4 }, () => random.pick(values))),
        ];
        for (const [op, [onDevice, exactly]] of Object.entries(ops)) {
          const run = wrap(onDevice);
          await Promise.all(
            rows.map(async (row) => {
              const [result, expected] = [run(of(row, dtype)), exactly(row)];
              const [low, high] = rangeOf(result.dtype);
              const fits = expected.every((value) => value >= low && value <= high);
              outcomes[fits ? 'exact' : 'fault']++;
              if (fits) assert.deepEqual(await whole(result), expected, `${op} of ${dtype} ${row}`);
              else await assert.rejects(result.read(), OVERFLOW, `${op} of ${dtype} ${row}`);
            }),
          );
        }
      }
      assert.ok(outcomes.exact > 50 && outcomes.fault > 50);
    });

    test('long totals fault, and a wider dtype gives them', async () => {
      const x = gpu.arange(9000).mul(100);
      const ones = gpu.ones([9000], 'i32');
      for (const total of [
        (options) => x.sum(0, options),
        (options) => x.cumsum(0, options).select(0, -1),
        (options) => x.matmul(ones, options),
        (options) => of([0]).scatter(ones.sub(1), x, 0, { reduce: 'add', ...options }),
      ]) {
        await assert.rejects(total().read(), OVERFLOW);
        assert.equal(await total({ dtype: 'i64' }).item(), 100 * ((9000 * 8999) / 2));
      }
      const factors = gpu.arange(1, 21);
      assert.deepEqual(await whole(factors.prod(0, { dtype: 'i64' })), [2_432_902_008_176_640_000n]);
      assert.equal(await gpu.arange(299, -1, -1).prod().item(), 0);
      assert.equal(
        await of([[200, 200]], 'u8')
          .matmul(of([200, 200], 'u8'), { dtype: 'i32' })
          .item(),
        80_000,
      );
      for (const dtype of ['i16', 'u32', 'bool']) assert.throws(() => x.sum(0, { dtype }), /holds every i32/);
    });

    test('division by zero is a fault, and other arithmetic still wraps', async () => {
      for (const wrap of WAYS) {
        for (const dtype of ['u8', 'i64']) {
          for (const divide of [
            (x, y) => x.div(y, { rounding: 'floor' }),
            (x, y) => x.div(y, { rounding: 'trunc' }),
            (x, y) => x.mod(y),
          ].map(wrap)) {
            for (const zero of [of([2, 0], dtype), 0])
              await assert.rejects(divide(of([7, 8], dtype), zero).read(), BY_ZERO);
          }
        }
        await assert.rejects(wrap((x) => x.pow(-1))(of([1, 0])).read(), BY_ZERO);
      }
      assert.deepEqual(
        await of([0, 2])
          .pow(of([0, -1]))
          .toArray(),
        [1, 0],
      );
      assert.equal(await of(1).div(0).item(), Infinity);
      assert.equal(
        await of(2 ** 31 - 1)
          .add(1)
          .item(),
        -(2 ** 31),
      );
    });

    test("floor division of floats is Python's", async () => {
      const rows = [
        [-3, Infinity, -1],
        [3, -Infinity, -1],
        [3, Infinity, 0],
        [-3, -Infinity, 0],
        [0, -Infinity, -0],
        [1, 0.1, 9],
        [-5, 3, -2],
        [-1, -3, 0],
        [-3e38, 2e38, -2],
        [Infinity, 3, Number.NaN],
        [-1, 0, -Infinity],
      ];
      for (const dtype of ['f32', 'f64']) {
        const [x, y] = [0, 1].map((i) =>
          of(
            rows.map((row) => row[i]),
            dtype,
          ),
        );
        assert.deepEqual(
          await x.div(y, { rounding: 'floor' }).toArray(),
          rows.map((row) => row[2]),
        );
      }
    });
  });
}

const [[, gpu]] = devices;

test('a number that f32 would spoil needs a dtype', async () => {
  const yes = gpu.tensor(true);
  const makers = [
    (value) => gpu.tensor(value),
    (value) => gpu.tensor([[0.5], [value]]).select(0, 1),
    (value) => gpu.tensor([new Float32Array(1), [value]]).select(0, 1),
    (value) => gpu.full([1], value),
    (value) => yes.where(value, 0),
  ];
  for (const make of makers) {
    for (const value of [16_777_217, -16_777_217, 1_700_000_001, 1_700_000_001_234, 1_700_000_001_234e6, 1e300])
      assert.throws(() => make(value), /f32 would turn into .* dtype/, `${make} of ${value}`);
    for (const value of [16_777_218, 1e12, -1e30, 2 ** 40, 6.02214076e23, -3.4028234663852886e38, 1e9 / 3, Infinity])
      assert.equal(await make(value).item(), Math.fround(value));
  }
  assert.throws(() => gpu.tensor([1, 2n ** 60n + 1n]), /f32 would turn into/);
  assert.equal(await gpu.tensor(16_777_217, { dtype: 'f32' }).item(), 16_777_216);
  assert.throws(() => gpu.main.upload([1e12, 16_777_217]), /upload: an element is 16777217.*'i64'/);
  assert.equal(await gpu.main.upload([16_777_217], { dtype: 'f32' }).asTensor().item(), 16_777_216);
  assert.equal(await gpu.full([], 1_700_000_001_234, 'i64').item(), 1_700_000_001_234);
  assert.equal(await gpu.tensor(1_700_000_001_234n).gt(1_700_000_001_233.5).item(), 1);
});

test('the spread of timestamps is found before they are rounded', async () => {
  const times = gpu.tensor([1_700_000_001_230n, 1_700_000_001_232n, 1_700_000_001_234n]);
  assert.deepEqual([await times.variance().item(), await times.std().item()], [4, 2]);
});

test('booleans among numbers are numbers', async () => {
  const mixed = [
    [true, 2],
    [[false], [0.5]],
    [true, 2n],
    [true, false],
  ].map((data) => gpu.tensor(data));
  assert.deepEqual(await Promise.all(mixed.map((x) => x.toArray())), [
    [1, 2],
    [[0], [0.5]],
    [1n, 2n],
    [true, false],
  ]);
});

test('bitwise ops and shifts give what bigints do', async () => {
  const [[, gpu]] = devices;
  for (const [seed, dtype] of ['i8', 'u32', 'i64'].entries()) {
    const [random, bits] = [seeded(seed), Number(dtype.slice(1))];
    const wrap = (value) => BigInt[dtype[0] === 'u' ? 'asUintN' : 'asIntN'](bits, value);
    const draw = () => wrap((BigInt(random.below(2 ** 32)) << 32n) | BigInt(random.below(2 ** 32)));
    const a = Array.from({ length: 40 }, draw);
    const b = a.map((_, i) => (i < 8 ? draw() : BigInt(bits + 1 - random.below(bits + 2))));
    const count = (y) => (y < 0n || y > bits ? BigInt(bits) : y);
    const ops = {
      bitwiseAnd: (x, y) => x & y,
      bitwiseOr: (x, y) => x | y,
      bitwiseXor: (x, y) => x ^ y,
      bitwiseNot: (x) => ~x,
      shiftLeft: (x, y) => x << count(y),
      shiftRight: (x, y) => x >> count(y),
    };
    const [x, y] = [a, b].map((values) => gpu.tensor(values, { dtype }));
    for (const [op, expected] of Object.entries(ops)) {
      assert.deepEqual(
        await whole(x[op](y)),
        a.map((value, i) => wrap(expected(value, b[i]))),
        `${op} of ${dtype}`,
      );
    }
  }
  const flags = gpu.tensor([true, false]);
  assert.deepEqual(await flags.bitwiseXor(flags.bitwiseNot()).toArray(), await gpu.tensor([true, true]).toArray());
  assert.throws(() => gpu.ones([2]).bitwiseAnd(1), /integer type.*f32.*Use cast/);
});
