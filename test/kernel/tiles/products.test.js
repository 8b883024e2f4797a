// Products of block tiles, in each type and layout, against sums of small integers, which every type holds exactly.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { kernel } from 'freshet';
import { seeded, sweep } from '../../support/random.js';
import { info, run } from '../run.js';

/** `HELD` puts an operand in registers first. The matrices start `skip` elements in, and their rows have `gap` between. */
function multiply(
  { a, b, c, m, n, k, skip, gap },
  t,
  { M, N, K, WARPS, STAGES, TYPE, A_T, B_T, A_HELD, B_HELD, TF32 },
) {
  t.warps(WARPS);
  const left = t.view(a, A_T ? [k, m] : [m, k], { strides: [(A_T ? m : k) + gap, 1], offset: skip });
  const right = t.view(b, B_T ? [n, k] : [k, n], { strides: [(B_T ? k : n) + gap, 1], offset: skip });
  const result = t.view(c, [m, n], { strides: [n + gap, 1], offset: skip });
  const across = Math.ceil(n / N);
  for (let work = t.block.x; work < across * Math.ceil(m / M); work += t.blocks.x) {
    const [top, side] = [Math.trunc(work / across) * M, (work % across) * N];
    let sum = 0;
    for (let at = 0; at < k; at += K) {
      const x = A_T
        ? t.transpose(t.loadTile(left, [at, top], [K, M], { stages: STAGES }))
        : t.loadTile(left, [top, at], [M, K]);
      const y = B_T ? t.loadTile(right, [side, at], [N, K], { stages: STAGES }) : t.loadTile(right, [at, side], [K, N]);
      const z = B_HELD ? t[TYPE](-y) : y;
      sum = t.matmul(A_HELD ? t[TYPE](-x) : x, B_T ? t.transpose(z) : z, sum, { tf32: TF32 });
    }
    t.storeTile(result, [top, side], A_HELD === B_HELD ? sum : -sum);
  }
}

const TYPES = [
  ...[
    ['bf16', 'f32'],
    ['f16', 'f16'],
    ['f32', 'f32'],
    ['f32', 'f32', true],
    ['i8', 'i32'],
    ['f8_e4m3', 'bf16'],
  ],
  ...[
    ['bf16', 'bf16'],
    ['f8_e5m2', 'f32'],
    ['f16', 'f32'],
    ['f64', 'f64'],
    ['bf16', 'f64'],
    ['i32', 'i16'],
  ],
];
const BYTES = { bf16: 2, f16: 2, f32: 4, i32: 4, f64: 8, i8: 1, f8_e4m3: 1, f8_e5m2: 1 };

function testProduct(seed) {
  const random = seeded(seed);
  const [TYPE, result, TF32 = false] = TYPES[seed % TYPES.length];
  const bytes = BYTES[TYPE];
  const large = info.kind !== 'cpu' && bytes < 8 && info.sharedBytes > 100_000;
  const WARPS = random.pick(large ? [4, 8, 8, 12] : [4, 4, 8]);
  const M = 16 * WARPS * (WARPS < 12 && random.chance(large ? 0.3 : 0.1) && bytes < 8 ? 2 : 1);
  const N = random.pick(large && M === 16 * WARPS ? [16, 48, 64, 96, 128, 192] : [16, 32, 48]);
  const K = Math.max(8, 32 / bytes) * random.pick(large ? [1, 2, 3, 4, M > 128 ? 4 : 8] : [1, 2]);
  const [A_T, B_T] = [random.chance(0.3), random.chance(0.6)];
  const [A_HELD, B_HELD] = [random.chance(0.3), (B_T ? N : K) % (16 * WARPS) === 0];
  const constants = { M, N, K, WARPS, STAGES: 1 + random.below(3), TYPE, A_T, B_T, A_HELD, B_HELD, TF32 };
  test(`a product of ${JSON.stringify(constants)} into ${result}`, async () => {
    const sizes = { m: 'i32', n: 'i32', k: 'i32', skip: 'i32', gap: 'i32' };
    const code = kernel({ a: `${TYPE}[]`, b: `${TYPE}[]`, c: `${result}[]`, ...sizes }, multiply, { constants });
    // Rows of whole 16-byte runs take the bulk copies, and any others are copied by threads.
    for (const step of large ? [16, 16, 2, 1] : [random.pick([16, 1])]) {
      const size = (most) => step * (1 + random.below(Math.ceil(most / step)));
      const [m, n, k] = large
        ? [size(3 * M), size(2 * N), size(Math.min(250, 7 * K))]
        : [size(M + 20), size(N + 8), size(2 * K)];
      const [skip, gap] = [step * random.below(3), step * random.below(2)];
      const values = (lines, length) =>
        Array.from({ length: skip + lines * (length + gap) }, () => random.below(3) - 1);
      const [a, b] = [A_T ? values(k, m) : values(m, k), B_T ? values(n, k) : values(k, n)];
      const expected = values(m, n).fill(7);
      const { c } = await run(code, { blocks: 2 }, { a, b, c: [...expected], m, n, k, skip, gap });
      for (let i = 0; i < m; i++) {
        for (let j = 0; j < n; j++) {
          let sum = 0;
          for (let at = 0; at < k; at++) {
            const x = a[skip + (A_T ? at * (m + gap) + i : i * (k + gap) + at)];
            sum += x * b[skip + (B_T ? j * (k + gap) + at : at * (n + gap) + j)];
          }
          expected[skip + i * (n + gap) + j] = sum;
        }
      }
      const bad = expected.findIndex((value, at) => c[at] !== value);
      assert.equal(
        bad,
        -1,
        `With ${JSON.stringify({ m, n, k, skip, gap })}, c[${bad}] is ${c[bad]}, not ${expected[bad]}.`,
      );
    }
  });
}

describe('seeded products', { concurrency: 8 }, () => {
  for (let seed = 0; seed < (info.kind === 'cpu' ? sweep(48) : 72); seed++) testProduct(seed);
});

const once = (TF32) =>
  kernel(
    { a: 'f32[]', b: 'f32[]', c: 'f32[]' },
    ({ a, b, c }, t, { TF32 }) => {
      const [x, y] = [
        t.loadTile(t.view(a, [64, 64]), [0, 0], [64, 64]),
        t.loadTile(t.view(b, [16, 64]), [0, 0], [16, 64]),
      ];
      t.storeTile(t.view(c, [64, 16]), [0, 0], t.matmul(x, t.transpose(y), 0, { tf32: TF32 }));
    },
    { constants: { TF32 } },
  );

test('a product of f32 is as accurate as f32 arithmetic, and tf32 rounds to the nearest', async () => {
  const random = seeded(1);
  const [a, b] = [64, 16].map((rows) => Array.from({ length: rows * 64 }, () => Math.fround(0.5 + random.next())));
  for (const [tf32, allowed] of [
    [false, 6e-7],
    [true, 2e-4],
  ]) {
    const { c } = await run(once(tf32), { blocks: 1 }, { a, b, c: 1024 });
    for (const [at, value] of c.entries()) {
      const exact = a
        .slice(64 * (at >> 4), 64 * (at >> 4) + 64)
        .reduce((sum, x, i) => sum + x * b[64 * (at & 15) + i], 0);
      assert.ok(Math.abs(value - exact) <= allowed * exact, `With tf32 ${tf32}, c[${at}] is ${value}, not ${exact}.`);
    }
  }
});

test('infinities, NaN and the largest f32 go through a product as they do through arithmetic', async () => {
  const largest = 3.4028234663852886e38;
  const firsts = [Infinity, -Infinity, NaN, largest, -largest];
  const a = Array.from({ length: 64 * 64 }, (_, at) => (at % 64 === 0 ? (firsts[at / 64] ?? 0) : 0));
  const factors = [1, -0.3, 0, Infinity];
  const b = Array.from({ length: 16 * 64 }, (_, at) => (at % 64 === 0 ? (factors[at / 64] ?? 0) : 0));
  const { c } = await run(once(false), { blocks: 1 }, { a, b, c: 1024 });
  for (const [i, x] of firsts.entries()) {
    for (const [j, y] of factors.entries()) {
      const [found, exact] = [c[16 * i + j], x * Math.fround(y)];
      assert.ok(Object.is(found + 0, exact + 0) || Math.abs(found / exact - 1) < 1e-6, `${x} × ${y} gave ${found}.`);
    }
  }
});
