// The tensor cores' instructions for each type, against products in JavaScript.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { seeded } from '../../support/random.js';
import { range } from '../data.js';
import { needs, run } from './run.js';

const ONE_WARP = { blocks: 1, block: 32 };
const singleBits = (value) => new Uint32Array(Float32Array.of(value).buffer)[0];
const ENCODERS = {
  s8: (values) => Int8Array.from(values),
  s32: (values) => Int32Array.from(values),
  bf16: (values) => Uint16Array.from(values, (value) => singleBits(value) >>> 16),
  tf32: (values) => Float32Array.from(values),
  f32: (values) => Float32Array.from(values),
  f64: (values) => Float64Array.from(values),
};
const bytesOf = (type, values) => new Uint8Array(ENCODERS[type](values).buffer);

function problem(m, n, k) {
  const random = seeded(m + n + k);
  const matrix = (rows, columns) => range(rows, () => range(columns, () => random.below(17) - 8));
  const [a, b, c] = [matrix(m, k), matrix(k, n), matrix(m, n)];
  const d = c.map((row, i) => row.map((value, j) => a[i].reduce((sum, left, at) => sum + left * b[at][j], value)));
  return { a, b, c, d };
}

/** A kernel whose one asm statement has the addresses of a, b, c and d as %0 to %3, and vectors of registers. */
function kernelOf(types, counts, body) {
  const names = ['a', 'b', 'c'];
  const holder = (type) => (type === 'f64' || type === 'f32' ? type : 'b32');
  const declared = names.map((name, i) => `.reg .${holder(types[i])} ${name}<${counts[i]}>;`);
  const registers = names.map((name, i) => range(counts[i], (at) => `${name}${at}`));
  return (offsets) => `extern "C" __global__ void product(char* a, char* b, char* c, char* d) {
    asm volatile("{ ${declared.join(' ')} ${body(registers, types.map(holder))} }"
      :: ${['a', 'b', 'c', 'd'].map((name, i) => `"l"(${name} + ${offsets[i] ?? 0} * threadIdx.x)`)} : "memory");
  }`;
}

/** From the manual's figures: where element i of a lane is, by the lane's group g and its place t in that. */
const MMA = [
  [
    'm16n8k8',
    'tf32',
    'f32',
    [4, 2, 4],
    (g, t, i) => [g + 8 * (i % 2), t + (i < 2 ? 0 : 4)],
    (g, t, i) => [t + 4 * i, g],
  ],
  [
    'm16n8k8',
    'bf16',
    'f32',
    [4, 2, 4],
    (g, t, i) => [g + (i < 2 ? 0 : 8), 2 * t + (i & 1)],
    (g, t, i) => [2 * t + i, g],
  ],
  ['m8n8k4', 'f64', 'f64', [1, 1, 2], (g, t) => [g, t], (g, t) => [t, g]],
  [
    'm16n8k32',
    's8',
    's32',
    [16, 8, 4],
    (g, t, i) => [g + (i % 8 < 4 ? 0 : 8), 4 * t + (i & 3) + (i < 8 ? 0 : 16)],
    (g, t, i) => [4 * t + (i & 3) + (i < 4 ? 0 : 16), g],
  ],
];
const placeInSum = (g, t, i) => [g + (i < 2 ? 0 : 8), 2 * t + (i & 1)];

const WMMA = [
  ['m32n8k16', 'bf16', 'f32', [8, 2, 8]],
  ['m16n16k8', 'tf32', 'f32', [4, 4, 8]],
  ['m8n32k16', 's8', 's32', [1, 4, 8]],
  ['m8n8k4', 'f64', 'f64', [1, 1, 2]],
];
const sizesOf = (shape) => shape.match(/\d+/g).map(Number);

describe('tensor cores', { concurrency: true }, () => {
  for (const [shape, input, sum, elements, ...places] of MMA) {
    test(`mma ${shape} on ${input}`, needs(80), async () => {
      const matrices = Object.values(problem(...sizesOf(shape)));
      const types = [input, input, sum, sum];
      const [a, b, c, d] = matrices.map((matrix, which) => {
        const at = (lane, i) => (places[which] ?? placeInSum)(lane >> 2, lane & 3, i);
        const spread = range(32, (lane) => range(elements[Math.min(which, 2)], (i) => at(lane, i))).flat();
        return bytesOf(
          types[which],
          spread.map(([row, column]) => matrix[row][column]),
        );
      });
      const [width, laneBytes] = [input === 'f64' ? 8 : 4, [a, b, c, d].map(({ length }) => length / 32)];
      const source = kernelOf(
        types,
        laneBytes.map((bytes) => bytes / width),
        ([left, right, total], holders) =>
          [
            ...[left, right, total].flatMap((names, which) =>
              names.map((name, i) => `ld.${holders[which]} ${name}, [%${which}+${width * i}];`),
            ),
            `mma.sync.aligned.${shape}.row.col.${sum}.${input}.${input}.${sum} {${total}}, {${left}}, {${right}}, {${total}};`,
            ...total.map((name, i) => `st.${holders[2]} [%3+${width * i}], ${name};`),
          ].join(' '),
      )(laneBytes);
      assert.deepEqual((await run(source, ONE_WARP, { a, b, c, d: new Uint8Array(d.length) })).d, d);
    });
  }

  for (const [shape, input, sum, counts] of WMMA) {
    test(`wmma ${shape} on ${input}`, needs(80), async () => {
      const types = [input, input, sum, sum];
      const [a, b, c, d] = Object.values(problem(...sizesOf(shape))).map((it, which) =>
        bytesOf(types[which], it.flat()),
      );
      const tail = `sync.aligned.row.${shape}`;
      const source = kernelOf(types, counts, ([left, right, total]) =>
        [
          ...[left, right, total].map(
            (names, which) => `wmma.load.${'abc'[which]}.${tail}.${types[which]} {${names}}, [%${which}];`,
          ),
          `wmma.mma.sync.aligned.row.row.${shape}.${sum}.${input}.${input}.${sum} {${total}}, {${left}}, {${right}}, {${total}};`,
          `wmma.store.d.${tail}.${sum} [%3], {${total}};`,
        ].join(' '),
      )([]);
      assert.deepEqual((await run(source, ONE_WARP, { a, b, c, d: new Uint8Array(d.length) })).d, d);
    });
  }

  test('stmatrix transposes what ldmatrix has loaded', needs(90), async () => {
    const { x } = await run(
      `extern "C" __global__ void transpose(int* x) {
        __shared__ __align__(16) short tile[128];
        for (int k = threadIdx.x; k < 128; k += 32) tile[k] = k;
        __syncwarp();
        asm volatile("{ .reg .b32 p, q; ldmatrix.sync.aligned.m8n8.x2.b16 {p, q}, [%0];"
          "stmatrix.sync.aligned.m8n8.x2.trans.b16 [%0], {p, q}; }" :: "l"(tile + 8 * (threadIdx.x % 16)) : "memory");
        __syncwarp();
        for (int k = threadIdx.x; k < 128; k += 32) x[k] = tile[k];
      }`,
      ONE_WARP,
      { x: new Int32Array(128) },
    );
    assert.deepEqual(
      [...x],
      range(128, (k) => (k & 64) + 8 * (k & 7) + ((k >> 3) & 7)),
    );
  });
});
