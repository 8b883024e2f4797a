// Checks on the device: each names its row and value, eagerly and in a graph, and writes nothing out of place.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { compile, tensorScatter } from 'freshet';
import { attention, lengthsOf } from 'freshet/nn';
import { device } from '../support/devices.js';
import { seeded } from '../support/random.js';

const gpu = await device();
const GUARD = 64;

/** A tensor of sevens, in the middle of a buffer of them. */
function guarded(shape) {
  const size = shape.reduce((count, length) => count * length);
  const all = gpu.main.upload(new Float32Array(size + 2 * GUARD).fill(7));
  const guards = () => Promise.all([0, GUARD + size].map((at) => gpu.main.download(all.view(at, GUARD))));
  return {
    inner: all.view(GUARD, size).asTensor(shape),
    check: async () => assert.deepEqual(await guards(), Array(2).fill(new Float32Array(GUARD).fill(7))),
  };
}

const WAYS = {
  eagerly: (fn, input) => fn(input),
  compiled: (fn, input) => compile(fn)(input),
  // Recorded on sound input, so that nothing can have been learnt from the bad one.
  'in a graph': (fn, input) =>
    gpu.graph(({ x }) => fn(x), { x: gpu.full(input.shape, 1, input.dtype) }).launch({ x: input }),
};

for (const [way, run] of Object.entries(WAYS)) {
  describe(way, () => {
    for (const [mode, dtype, index, message] of [
      ['linear', 'i32', -1, /negative/],
      ['circular', 'i64', -5, /negative/],
      ['linear', 'i32', 3, /pass the end/],
      ['linear', 'i32', 2 ** 31 - 1, /pass the end/],
      ['linear', 'u32', 2 ** 32 - 1, /pass the end/],
      ['linear', 'i64', 2 ** 32, /pass the end/],
    ]) {
      test(`a ${mode} write at ${dtype} ${index} faults, and leaves its row as it was`, async () => {
        const { inner: cache, check } = guarded([3, 4, 2]);
        const update = gpu.full([3, 2, 2], 1);
        run((indices) => void tensorScatter(cache, update, indices, { mode }), gpu.tensor([2, index, 0], { dtype }));
        await assert.rejects(cache.read(), { name: 'DeviceFault', row: 1, index, message });
        cache.clearFault();
        const rows = [
          [7, 7, 1, 1],
          [7, 7, 7, 7],
          [1, 1, 7, 7],
        ];
        assert.deepEqual(
          [...(await cache.read())],
          rows.flat().flatMap((value) => [value, value]),
        );
        await check();
      });
    }

    for (const token of [-1, 5, 2 ** 31 - 1]) {
      test(`the token id ${token} faults`, async () => {
        const { inner: table, check } = guarded([5, 3]);
        const rows = run(
          (ids) => table.gather(ids),
          gpu.tensor(
            [
              [0, 1],
              [2, 3],
              [4, token],
            ],
            { dtype: 'i32' },
          ),
        );
        await assert.rejects(rows.read(), { name: 'DeviceFault', row: 2, index: token, bound: 5 });
        await check();
      });
    }

    for (const [bad, index, message] of [
      [[0, 1, 1, 1], 0, /does not start true \(row 1/],
      [[0, 0, 0, 0], 0, /does not start true/],
      [[1, 0, 1, 0], 2, /true again after its padding \(row 1, value 2/],
    ]) {
      test(`the padding mask ${bad} faults, and so does attention that uses it`, async () => {
        const { inner: cache, check } = guarded([2, 1, 4, 8]);
        const q = gpu.zeros([2, 1, 1, 8]);
        const out = run(
          (mask) => attention(q, cache, cache, { lengths: lengthsOf(mask) }),
          gpu.tensor([[1, 1, 0, 0], bad], { dtype: 'bool' }),
        );
        await assert.rejects(out.read(), { name: 'DeviceFault', row: 1, index, message });
        await check();
      });
    }

    for (const [queries, length] of [
      [1, 5],
      [1, -1],
      [3, 2 ** 40],
    ]) {
      test(`a length of ${length} faults for ${queries} queries`, async () => {
        const cache = gpu.zeros([2, 1, 4, 16], 'bf16');
        const q = gpu.zeros([2, 1, queries, 16], 'bf16');
        const out = run(
          (lengths) => attention(q, cache, cache, { lengths }),
          gpu.tensor([4, length], { dtype: 'i64' }),
        );
        await assert.rejects(out.read(), { name: 'DeviceFault', row: 1, index: length, bound: 4 });
      });
    }
  });
}

test('lengthsOf counts a sound mask of any width', async () => {
  const lengths = [1, 64, 65, 199, 200];
  const mask = gpu.tensor(lengths.map((length) => Array.from({ length: 200 }, (_, i) => i < length)));
  assert.deepEqual([...(await lengthsOf(mask).read())], lengths);
});

test('tensorScatter follows its definition on any axis, in both modes', async () => {
  for (let seed = 0; seed < 24; seed++) {
    const random = seeded(seed);
    const shape = Array.from({ length: 2 + random.below(3) }, () => random.pick([1, 2, 3, 8]));
    const axis = 1 + random.below(shape.length - 1);
    const [length, mode] = [random.below(shape[axis] + 1), random.pick(['linear', 'circular'])];
    const starts = Array.from({ length: shape[0] }, () =>
      random.below(mode === 'linear' ? shape[axis] - length + 1 : 50),
    );
    const countOf = (lengths) => lengths.reduce((count, one) => count * one, 1);
    const values = Array.from({ length: countOf(shape.with(axis, length)) }, (_, i) => 1 + (i % 200));
    const expected = Array(countOf(shape)).fill(0);
    for (const [i, value] of values.entries()) {
      const index = shape.map(
        (_, at) => Math.floor(i / countOf(shape.with(axis, length).slice(at + 1))) % shape.with(axis, length)[at],
      );
      index[axis] = (index[axis] + starts[index[0]]) % shape[axis];
      expected[index.reduce((at, one, on) => at * shape[on] + one, 0)] = value;
    }
    const cache = gpu.zeros(shape, random.pick(['bf16', 'f32']));
    const update = gpu.tensor(values, { shape: shape.with(axis, length) });
    assert.equal(tensorScatter(cache, update, gpu.tensor(starts, { dtype: 'i32' }), { axis, mode }), cache);
    assert.deepEqual([...(await cache.read())], expected, `seed ${seed}`);
  }
});

test("tensorScatter reads an update in the cache's own memory before it writes", async () => {
  const cache = gpu.tensor([[[1], [2], [3], [4]]]);
  tensorScatter(cache, cache.slice(1, 0, 3), gpu.tensor([1], { dtype: 'i32' }));
  assert.deepEqual([...(await cache.read())], [1, 1, 2, 3]);
});

test('tensorScatter refuses options that it would otherwise ignore', () => {
  const scatter = (options) => tensorScatter(gpu.zeros([1, 4, 1]), gpu.zeros([1, 1, 1]), undefined, options);
  assert.throws(() => scatter({ mod: 'circular' }), /no option "mod"/);
  assert.throws(() => scatter('circular'), /options must be an object/);
});
