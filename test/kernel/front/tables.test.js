// Arrays and objects among a kernel's constants.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { range, seeded } from '../data.js';
import { run } from '../run.js';
import { agrees, kernelOf } from './like-javascript.js';

/** A maker of values that are all alike, and code that writes each of a value's numbers to `y`. */
function randomForm(random, depth, name) {
  const choice = depth === 0 ? 0 : random.below(4);
  if (choice === 0) {
    const leaves = [
      () => random.below(99) - 9,
      () => random.next(),
      () => random.next() / 7,
      () => random.below(2) === 1,
    ];
    return { make: random.pick(leaves), text: `y[n++] = ${name};` };
  }
  if (choice === 1) {
    const [a, b] = ['a', 'b'].map((key) => randomForm(random, depth - 1, `${name}.${key}`));
    return { make: () => ({ a: a.make(), b: b.make() }), text: a.text + b.text };
  }
  const item = randomForm(random, depth - 1, `${name}[i${depth}]`);
  const length = 1 + random.below(3);
  return {
    make: () => range(choice === 2 ? length : 1 + random.below(3), item.make),
    text: `for (let i${depth} = 0; i${depth} < ${name}.length; i${depth}++) { ${item.text} }`,
  };
}

test('random nested and ragged constants read as they do in JavaScript', async () => {
  for (let seed = 0; seed < 30; seed++) {
    const { make, text } = randomForm(seeded(seed), 4, 'T');
    await agrees({ y: 'f64[]' }, `let n = 0; ${text}`, { y: 81 }, { constants: { T: make() } });
  }
});

test('typed arrays keep their types and their special values', async () => {
  const constants = {
    BYTES: Int8Array.of(-128, 5, 127),
    SHORTS: Uint16Array.of(65535, 0, 1),
    SINGLES: Float32Array.of(0.1, NaN, -Infinity),
    DOUBLES: Float64Array.of(0.1, -0, 1e300),
    LONGS: BigInt64Array.of(-(2n ** 63n), 2n ** 53n, 1n),
    MIXED: [-1, 2 ** 32 - 1, 2 ** 40],
  };
  const stores = Object.keys(constants).map((name, at) => `y[${3 * at} + t.global.x] = ${name}[t.global.x];`);
  const { compiled } = kernelOf({ y: 'f64[]' }, stores.join(''), { constants });
  const wanted = Object.values(constants).flatMap((it) => Array.from(it, Number));
  assert.deepEqual((await run(compiled, { threads: 3 }, { y: 18 })).y, wanted);
});

test('plain fractions take the precision of their use, and a table of f32 needs no f64', async () => {
  const constants = { W: [0.1, 0.7] };
  await agrees({ y: 'f64[]' }, 'const w = W[t.global.x]; y[t.global.x] = w * 3;', { y: 2 }, { threads: 2, constants });
  const { compiled } = kernelOf({ x: 'f32[]' }, 'const w = W[t.global.x]; x[t.global.x] *= w + W[t.global.x];', {
    constants,
  });
  assert.doesNotMatch(compiled.source(), /double/);
  const wanted = constants.W.map((it) => Math.fround(3 * 2 * Math.fround(it)));
  assert.deepEqual((await run(compiled, { threads: 2 }, { x: [3, 3] })).x, wanted);
});

test('parts of tables are constants, vectors and structs, and are copied when the kernel is made', async () => {
  const BALLS = [
    { centre: [1, 2], radius: 3 },
    { centre: [4, 5], radius: 6 },
  ];
  const k = kernel(
    { y: 'f32[]' },
    ({ y }, t, { BALLS, SETTINGS, SCALE }) => {
      let best = BALLS[0];
      for (let i = 0; i < BALLS.length; i++) if (BALLS[i].radius > best.radius) best = BALLS[i];
      const [first] = best.centre;
      const { length } = t.array(SETTINGS.dtype, SETTINGS.sizes[1]);
      t.store(y, 0, [
        ...(BALLS[t.global.x].centre * SCALE),
        first,
        BALLS[1].centre.y,
        length,
        ...t.load(SETTINGS.sizes, t.global.x, 2),
      ]);
    },
    { constants: { BALLS, SETTINGS: { dtype: 'u8', sizes: [7, 8] }, SCALE: 1 } },
  );
  BALLS[0].centre[0] = 99;
  assert.deepEqual((await run(k.with({ SCALE: 10 }), { threads: 1 }, { y: 7 })).y, [10, 20, 4, 5, 8, 7, 8]);
});

test('a list is stored whole, in an array of numbers or of vectors', async () => {
  const { compiled } = kernelOf({ y: 'f64[]', v: 'f32x2[]' }, 't.store(y, 0, T[0]); v[0] = T[t.global.x + 1];', {
    constants: {
      T: [
        [0.1, 2],
        [3, 4],
      ],
    },
  });
  assert.deepEqual(await run(compiled, { threads: 1 }, { y: 2, v: 2 }), { y: [0.1, 2], v: [3, 4] });
});

test('each subscript is checked against its own list', async () => {
  const constants = {
    FLAT: [1, 2],
    GRID: [
      [1, 2],
      [3, 4],
    ],
    RAGGED: [[1], [], [2, 3]],
    NONE: [],
  };
  for (const [text, argument, index, bound] of [
    ['FLAT[n]', 'FLAT', 2, 2],
    ['FLAT[-1]', 'FLAT', -1, 2],
    ['NONE[n]', 'NONE', 2, 0],
    ['GRID[0][n]', 'GRID[]', 2, 2],
    ['GRID[n][0]', 'GRID', 2, 2],
    ['GRID[n - 3][n]', 'GRID', -1, 2],
    ['RAGGED[n - 1][0]', 'RAGGED[]', 0, 0],
  ]) {
    const { compiled } = kernelOf({ n: 'i32', y: 'i32[]' }, `y[0] = ${text};`, { constants });
    await assert.rejects(run(compiled, { threads: 1 }, { n: 2, y: 1 }), { argument, index, bound }, text);
  }
});

test('bad tables and writes are refused', () => {
  const cycle = [];
  cycle.push(cycle);
  for (const [T, text, message] of [
    [[1, [2]], '', /Constant T: One T\[\] is of type number and another of type array/],
    [[{ a: 1 }, { b: 1 }], '', /object with \{ a \} and another/],
    [{ a: new Map() }, '', /T\.a is .*Use numbers/],
    [new Array(2), '', /T\[\] is undefined/],
    [cycle, '', /contains itself/],
    [new Uint8Array(1e8), '', /over 65536 values/],
    [[1, 2], 'T[0] = 3;', /T is a constant/],
    [[1, 2], 't.atomicAdd(T, 0, 1);', /this is the constant T/],
    [[1, 2], 'let v = T; v[0] = 3; v = T;', /would not reach the original/],
    [[{ a: 1 }], 'let p = T[0]; p.a = 3; p = T[0];', /would not reach the original/],
    [['f32', 'i32'], 't.array(T[y[0]], 1);', /cannot be chosen at run time/],
  ]) {
    assert.throws(
      () => kernelOf({ y: 'i32[]' }, text, { constants: { T } }),
      { name: 'KernelError', message },
      String(message),
    );
  }
});
