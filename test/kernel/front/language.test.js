// Control flow, helpers and type inference, against the same code run as plain JavaScript where that means the same.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { generatedKernel, kernel } from '../../../dist/kernel/kernel.js';
import { range } from '../data.js';
import { run } from '../run.js';

const INTS = { x: 'i32[]', y: 'i32[]' };
const x = range(40, (i) => ((i * 37) % 23) - 5);

async function agreesWithJavaScript(fn, env = {}, compiled = kernel(INTS, fn, env)) {
  const expected = new Int32Array(x.length);
  for (let i = 0; i < x.length; i++) fn({ x, y: expected }, { global: { x: i } }, { ...env.helpers, ...env.constants });
  assert.deepEqual((await run(compiled, { threads: x.length }, { x, y: x.length })).y, [...expected]);
}

test('saxpy runs exactly the threads asked for', async () => {
  const saxpy = kernel({ a: 'f32', x: 'f32[]', y: 'f32[]' }, ({ a, x, y }, t) => {
    const i = t.global.x;
    y[i] += a * x[i];
  });
  assert.deepEqual((await run(saxpy, { threads: 3 }, { a: 2, x: [1, 2, 3, 4], y: [1, 1, 1, 1] })).y, [3, 5, 7, 1]);
});

test('loops, jumps and labels', () =>
  agreesWithJavaScript((args, t) => {
    const v = args.x[t.global.x];
    let sum = 0;
    rows: for (let a = 0; a < 6; a++) {
      let b = 0;
      while (args.x[b++] !== 9) {
        if (b === v) continue rows;
        if (a * b === v + 12) break rows;
        if (b & 1) continue;
        if (b > 7) break;
        sum += a + b;
      }
      do {
        sum++;
        if (sum % 3 === 0) continue;
        sum += 2;
      } while (sum % 5 !== 0 && sum < 200);
    }
    if (v === 4) return;
    args.y[t.global.x] = sum;
  }));

test('side effects happen in the order of JavaScript', () => {
  const source = `({ x, y }, t) => {
    const i = t.global.x;
    let a = x[i], k = i;
    const b = a + (a = 3) * a++ - --a;
    y[k++] = k + b;
    y[i] += (y[i] = 5) + (a > 2 && a++ > x[i] ? a-- : a += 2) + (x[i] || (a = 9)) + (x[i] && 7) + a;
  }`;
  return agreesWithJavaScript(new Function(`return ${source}`)(), {}, generatedKernel(INTS, source, { name: 'order' }));
});

test('minified text means the same', () => {
  const source =
    'function({x:n,y:r},{global:{x:e}}){for(var o=0,f=!0,u;;){if(u=n[e]+o,o++>=3)break;u>2&&(r[e]+=u,f=!f),' +
    'u<1/0||(r[e]=-1)}let c=2;{let c=5;c++,r[e]+=c}return f?r[e]*=c:void(r[e]-=~~(u/2))}';
  return agreesWithJavaScript(new Function(`return ${source}`)(), {}, generatedKernel(INTS, source, { name: 'small' }));
});

test('helpers take arrays and the thread, call each other and return early', () => {
  const clamp = (v, most = 9) => {
    if (v < 0) return 0;
    return Math.min(v, most);
  };
  const helpers = {
    clamp,
    find(array, wanted) {
      for (let i = 0; i < array.length; i++) if (array[i] === wanted) return i;
      return -1;
    },
    put(array, t, v) {
      if (v === 3) return;
      v += 100;
      array[t.global.x] = clamp(v, 120);
    },
    pair: (v) => [v, v + 1],
  };
  return agreesWithJavaScript(
    ({ x, y }, t, { find, put, pair, STEP }) => {
      const [low, high] = pair(clamp(x[t.global.x]));
      put(y, t, find(x, low * STEP + high));
    },
    { helpers, constants: { STEP: 2 } },
  );
});

test('constants specialise a kernel', async () => {
  const fn = ({ y }, t, { TYPE, BIG, FLIP }) => {
    const a = t.array(TYPE, 2);
    a[1] = 300;
    y[0] = TYPE === 'u8' ? a[1] : t[TYPE](a[1] + a[0]) + BIG;
    if (FLIP) y[0] = -y[0];
  };
  const result = async (constants) =>
    (await run(kernel({ y: 'i64[]' }, fn, { constants }), { threads: 1 }, { y: 1 })).y;
  assert.deepEqual(await result({ TYPE: 'u8', BIG: 0n, FLIP: false }), [44n]);
  assert.deepEqual(await result({ TYPE: 'i16', BIG: 2n ** 60n, FLIP: true }), [-(2n ** 60n + 300n)]);
});

test('literals take their type from their use, and variables from what is assigned', async () => {
  const k = kernel({ f: 'f32[]', d: 'f64', n: 'i32', bytes: 'u8[]', y: 'f64[]' }, ({ f, d, n, bytes, y }, t) => {
    let sum = 0;
    let before = 0;
    const sums = [0, 0];
    for (let i = 0; i < f.length; i++) {
      before = sum;
      sum += f[i];
      sums[i & 1] += f[i];
    }
    let hash = 2166136261;
    for (let i = 0; i < bytes.length; i++) hash = Math.imul(hash ^ bytes[i], 16777619);
    let state = t.global.x;
    state = (state - 1) >>> 0;
    const tenth = 0.1;
    t.store(y, 0, [sum, before, sums[0], d * tenth, d + 1 / n, 7 / 2, 0.1]);
    y[7] = hash;
    y[8] = state % y.length;
    y[9] = hash % y.length;
    y[10] = n / 2;
  });
  const { y } = await run(k, { threads: 1 }, { f: [0.5, 0.25, 2], d: 3, n: 3, bytes: [97], y: 11 });
  // 0xe40c292c is the published FNV-1a hash of "a".
  assert.deepEqual(y, [
    2.75,
    0.75,
    2.5,
    3 * 0.1,
    3 + 1 / 3,
    3.5,
    0.1,
    0xe40c292c,
    0xffffffff % 11,
    0xe40c292c % 11,
    1.5,
  ]);
});

test('a three-dimensional launch covers each point once', async () => {
  const k = kernel({ y: 'i32[]' }, ({ y }, t) => {
    const { x, y: row, z } = t.global;
    const same = row === t.block.y * t.blockSize.y + t.local.y && z === t.block.z * t.blockSize.z + t.local.z;
    y[(z * t.threads.y + row) * t.threads.x + x] += same ? x + 100 * row + 10000 * z : -1;
  });
  const expected = range(6 * 4 * 6, (i) => (i % 6) + 100 * (Math.floor(i / 6) % 4) + 10000 * Math.floor(i / 24));
  assert.deepEqual((await run(k, { threads: [6, 4, 6] }, { y: 144 })).y, expected);
  assert.deepEqual((await run(k, { blocks: [2, 2, 3], block: [3, 2, 2] }, { y: 144 })).y, expected);
});

test('names that mean something in C or JavaScript are harmless', async () => {
  const odd = '"); */ \n#error';
  const k = generatedKernel(
    { [odd]: 'i32', float: 'i32[]' },
    `(a, t) => { const int = a[${JSON.stringify(odd)}] + 1; let fault = int, é$ = 2; fault += é$++; a.float[0] = fault; t.assert(int, '*/"'); }`,
    { name: odd },
  );
  assert.deepEqual((await run(k, { threads: 1 }, { [odd]: 4, float: 1 })).float, [7]);
  for (const target of ['cuda', 'hip', 'cpu']) assert.doesNotMatch(k.source(target), /#error|\*\//);
});
