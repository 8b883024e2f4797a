import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { HEAP_BYTES, Heap } from '../../../dist/backend/cpu/heap.js';
import { CpuLibrary } from '../../../dist/backend/cpu/library.js';
import { Method, planMatmul } from '../../../dist/backend/cpu/matmul/plan.js';
import { Pool } from '../../../dist/backend/cpu/pool/pool.js';
import { ROUTINES, WORKER_ENTRY } from '../../../dist/backend/cpu/routines.js';
import { fromBf16Bits, fromF16Bits, toBf16Bits, toF16Bits } from '../../../dist/base/half.js';
import { seeded } from '../../support/random.js';

const same = (value) => value;
/** `unit` bounds the relative error of one rounding to the type, and `sumUnit` of one in the type that sums it. */
const TYPES = {
  f16: { Storage: Uint16Array, encode: toF16Bits, decode: fromF16Bits, unit: 2 ** -11, sumUnit: 2 ** -24 },
  bf16: { Storage: Uint16Array, encode: toBf16Bits, decode: fromBf16Bits, unit: 2 ** -8, sumUnit: 2 ** -24 },
  f32: { Storage: Float32Array, encode: Math.fround, decode: same, unit: 0, sumUnit: 2 ** -24 },
  f64: { Storage: Float64Array, encode: same, decode: same, unit: 0, sumUnit: 2 ** -52 },
};
const GUARD_BYTES = 64;

function deviceOf(threads) {
  const heap = new Heap();
  const pool = new Pool(heap, threads, ROUTINES, WORKER_ENTRY);
  after(() => pool.close());
  return { heap, pool, products: new CpuLibrary(heap, pool) };
}

const [single, ...several] = [1, 2, 5].map(deviceOf);
const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);

/** Each array lies between guards of NaN, and is aligned no better than its elements. */
function multiply({ heap, products }, call, a, b, inHeap = [true, true, true]) {
  const c = new a.constructor(call.batch * call.m * call.n);
  const margin = GUARD_BYTES + a.BYTES_PER_ELEMENT;
  const places = [a, b, c].map((array, i) => {
    const size = Math.ceil((array.byteLength + 2 * margin) / 16) * 16;
    const start = inHeap[i] ? heap.allocate(size) : 0;
    const buffer = inHeap[i] ? heap.buffer : new SharedArrayBuffer(size);
    const all = new Uint8Array(buffer, start, size).fill(0xff);
    if (array !== c) all.set(bytesOf(array), margin);
    return { all, buffer, address: start + margin, bytes: array.byteLength, inHeap: inHeap[i] };
  });
  for (const _ of products.run({ ...call, type: 'matmul' }, places));
  const { all } = places[2];
  bytesOf(c).set(all.subarray(margin, margin + c.byteLength));
  const guards = [...all.subarray(0, margin), ...all.subarray(margin + c.byteLength)];
  assert.deepEqual(new Set(guards), new Set([0xff]), JSON.stringify(call));
  for (const place of places) if (place.inHeap) heap.free(place.all.byteOffset, place.all.length);
  return c;
}

/** By rows, by columns, spaced out or broadcast. The gaps hold NaN, so that reading one shows. */
function randomMatrices(random, { Storage, encode }, batch, rows, columns, special) {
  const pad = random.pick([0, 0, 1, 5]);
  const [row, column] = random.pick([
    ...Array(3).fill([columns + pad, 1]),
    ...Array(3).fill([1, rows + pad]),
    [2 * columns + pad, 2],
    random.pick([
      [0, 1],
      [1, 0],
    ]),
  ]);
  const extent = (rows - 1) * row + (columns - 1) * column + 1;
  const strides = { batch: random.chance(0.2) ? 0 : extent + pad, row, column };
  const data = new Storage((batch - 1) * strides.batch + extent).fill(encode(Number.NaN));
  const values = Array.from({ length: 251 }, () => encode(2 * random.next() - 1));
  for (let i = 0; i < batch * rows * columns; i++) {
    const at = Math.floor(i / columns / rows) * strides.batch + (Math.floor(i / columns) % rows) * row;
    const unusual = special && random.chance(0.2 / Math.max(rows, columns));
    data[at + (i % columns) * column] = unusual
      ? encode(random.pick([NaN, Infinity, -Infinity, 0, 3e-7]))
      : random.pick(values);
  }
  return [strides, data];
}

function randomCase(random, dtype, [batch, m, n, k], special = false) {
  const [a, left] = randomMatrices(random, TYPES[dtype], batch, m, k, special);
  const [b, right] = randomMatrices(random, TYPES[dtype], batch, k, n, special);
  return [{ type: 'matmul', dtype, tf32: false, batch, m, n, k, a, b }, left, right];
}

function check(call, left, right, result) {
  const { batch, m, n, k, a, b } = call;
  const { decode, unit, sumUnit } = TYPES[call.dtype];
  const [x, y] = [left, right].map((data) => Float64Array.from(data).map(decode));
  for (let at = 0; at < batch * m * n; at++) {
    const product = Math.floor(at / n / m);
    const row = product * a.batch + (Math.floor(at / n) % m) * a.row;
    const column = product * b.batch + (at % n) * b.column;
    let sum = 0;
    let size = 0;
    for (let i = 0; i < k; i++) {
      const term = x[row + i * a.column] * y[column + i * b.row];
      sum += term;
      size += Math.abs(term);
    }
    const got = decode(result[at]);
    const bound = (Math.min(k, 64) + 1) * sumUnit * size + unit * Math.max(Math.abs(sum), 2 ** -14);
    if (Number.isFinite(sum) ? Math.abs(got - sum) <= bound : Object.is(got, sum)) continue;
    assert.fail(`element ${at} is ${got}, not ${sum}, in ${JSON.stringify(call)}`);
  }
}

function randomSizes(random) {
  const sizes = [random.pick([1, 1, 2, 3]), ...[0, 1, 2].map(() => 1 + random.below(random.pick([1, 4, 18, 40])))];
  // One long side crosses the edges of blocks.
  if (random.chance(0.25)) sizes[1 + random.below(3)] = random.pick([127, 255, 511, 1023, 2047]) + random.below(12);
  return sizes;
}

for (const dtype of Object.keys(TYPES)) {
  test(`${dtype} products of any size and layout match sums in f64, and write nothing else`, () => {
    const [random, methods] = [seeded(1), new Set()];
    for (let round = 0; round < 400; round++) {
      const given = randomCase(random, dtype, randomSizes(random), round % 4 === 0);
      methods.add(Method[planMatmul(given[0], [0, 0, 0], 1).plan.method]);
      check(...given, multiply(single, ...given));
    }
    assert.deepEqual([...methods].sort(), ['Dots', 'Packed', 'Sweep']);
  });
}

test('any number of threads gives the same bits', () => {
  const random = seeded(2);
  const shapes = [
    [1, 270, 290, 300],
    [1, 1, 2100, 300],
    [1, 3, 203, 2100],
    [1, 1100, 2, 270],
    [900, 5, 3, 7],
  ];
  for (const dtype of Object.keys(TYPES)) {
    for (const sizes of shapes) {
      const given = randomCase(random, dtype, sizes);
      const expected = multiply(single, ...given);
      check(...given, expected);
      for (let round = 0; round < 6; round++) {
        assert.ok(Buffer.compare(bytesOf(multiply(several[round % 2], ...given)), bytesOf(expected)) === 0);
      }
    }
  }
  assert.deepEqual(
    several.map(({ pool }) => pool.workers),
    [1, 4],
  );
});

for (const dtype of ['f16', 'bf16']) {
  test(`every ${dtype} is widened exactly, and rounded to nearest even`, () => {
    const { encode, decode } = TYPES[dtype];
    const all = Uint16Array.from({ length: 1 << 16 }, (_, bits) => bits);
    const a = { batch: 0, row: 1, column: 1 };
    // A step of two goes an element at a time.
    for (const column of [1, 2]) {
      const call = { dtype, batch: 1, m: 1, n: all.length / column, k: 1, a, b: { batch: 0, row: all.length, column } };
      for (const scale of [1, 1.5, -0.3, 2 ** -10, 1000].map(encode)) {
        multiply(single, call, Uint16Array.of(scale), all).forEach((bits, i) => {
          const expected = decode(encode(Math.fround(decode(scale) * decode(i * column))));
          if (decode(bits) !== expected) assert.equal(decode(bits), expected, `bits ${i * column} times bits ${scale}`);
        });
      }
    }
  });
}

test("operands and results may be in the host's memory", () => {
  const random = seeded(3);
  for (let mask = 0; mask < 8; mask++) {
    const given = randomCase(random, 'f32', randomSizes(random));
    check(
      ...given,
      multiply(
        single,
        ...given,
        [1, 2, 4].map((bit) => (mask & bit) > 0),
      ),
    );
  }
});

test('addresses may pass 2^31, and reach the last byte of the heap', () => {
  const { heap, products } = single;
  const start = heap.allocate(1 << 30);
  heap.free(start, 1 << 30);
  assert.equal(heap.allocate(HEAP_BYTES - start), start);
  const random = seeded(4);
  for (let round = 0; round < 120; round++) {
    const [call, a, b] = randomCase(random, random.pick(Object.keys(TYPES)), randomSizes(random));
    const c = new a.constructor(call.batch * call.m * call.n);
    const spans = [a, b, c].map(({ byteLength: bytes }, i) => {
      const address = [HEAP_BYTES - bytes, 2 ** 31 - 8 * Math.floor(bytes / 16), 3 * 2 ** 30][(round + i) % 3];
      return { buffer: heap.buffer, address, bytes, inHeap: true };
    });
    const views = spans.map(
      ({ buffer, address, bytes }) => new a.constructor(buffer, address, bytes / a.BYTES_PER_ELEMENT),
    );
    views[0].set(a);
    views[1].set(b);
    for (const _ of products.run({ ...call, type: 'matmul' }, spans));
    check(call, a, b, views[2]);
  }
  heap.free(start, HEAP_BYTES - start);
});
