// Symbolic lengths: what takes them, what pins them, and which calls share a trace.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, customOp, kernel, scope, tensorScatter, valueAndGrad } from 'freshet';
import { device, settledBytes } from '../../support/devices.js';
import { seeded } from '../../support/random.js';
import { assertAsEager, counted, noise } from './support.js';

const gpu = await device();
const random = seeded(1);

/** Calls `fn` at each length, compiled and not. Gives the number of traces, and the errors that both had. */
async function over(lengths, fn, argsAt = (n) => [noise(gpu, random, [n])]) {
  const [compiled, errors] = [counted(fn), []];
  for (const n of lengths) errors.push(await assertAsEager(compiled, fn, argsAt(n), `length ${n}`));
  compiled.free();
  return { traces: compiled.traces, errors: errors.filter(Boolean) };
}

const SHARED = { traces: 2, errors: [] };

test('a transposed convolution follows the height and width of its image', async () => {
  const weight = noise(gpu, random, [2, 3, 3, 2]);
  for (const channelsLast of [false, true]) {
    const options = { stride: [2, 3], padding: [1, 0], outputPadding: [1, 0], dilation: [1, 2], channelsLast };
    // The shift makes the padding other than zero.
    const spread = (x) => x.add(1).convTranspose2d(weight, options);
    const imageOf = (n) => [noise(gpu, random, channelsLast ? [1, n, n + 4, 2] : [1, 2, n, n + 4])];
    assert.deepEqual(await over([5, 6, 7, 8], spread, imageOf), SHARED);
  }
});

test("a reshape's free axis is fixed where the varying lengths cancel", async () => {
  const heads = (x) => {
    const [rows, length] = x.slice(1, 1).lengths;
    const parted = x.slice(1, 1).reshape([rows, length, -1, 2]);
    return parted.mul(parted.shape[2]);
  };
  assert.deepEqual(await over([5, 6, 7, 8], heads, (n) => [noise(gpu, random, [n, n + 4, 6])]), SHARED);
});

test('arithmetic on lengths is that of whole numbers', async () => {
  const expression = (seed, leaves, apply) => {
    const choices = seeded(seed);
    const grow = (depth) => {
      if (depth === 0) return choices.pick(leaves);
      const [left, op] = [grow(depth - 1), choices.pick(['add', 'sub', 'mul', 'div'])];
      return apply(
        op,
        left,
        op === 'div' ? choices.pick([...leaves, 2, 3]) : choices.chance(0.3) ? 5 : grow(depth - 1),
      );
    };
    return grow(3);
  };
  const PLAIN = { add: (a, b) => a + b, sub: (a, b) => a - b, mul: (a, b) => a * b, div: (a, b) => Math.floor(a / b) };
  const seeds = [...Array(40).keys()];
  const compiled = counted((x) => {
    const lengths = seeds.map((seed) => expression(seed, x.lengths, (op, a, b) => a[op](b)));
    return [lengths, lengths.map((length) => gpu.full([], length, 'f64'))];
  });
  for (const shape of [
    [2, 3],
    [5, 16],
    [8, 9],
    [7, 13],
  ]) {
    const [lengths, tensors] = compiled(gpu.zeros(shape));
    const expected = seeds.map((seed) => expression(seed, shape, (op, a, b) => PLAIN[op](a, b)) + 0);
    assert.deepEqual(lengths.map(Number), expected);
    assert.deepEqual(await Promise.all(tensors.map((x) => x.item())), expected);
  }
  assert.equal(compiled.traces, 2);
  assert.throws(() => gpu.zeros([3]).lengths[0].mul(0.5), /whole number or another length, not 0.5/);
  assert.throws(() => gpu.zeros([3]).lengths[0].div(0), /divided by 1 or more/);
});

test('reading a shape pins that axis alone', async () => {
  const fn = (x) => x.sum(0).mul(x.shape[1]);
  const shaped = ([rows, columns]) => [noise(gpu, random, [rows, columns])];
  // The second call learns that the rows vary. The fourth tries the columns too, and is traced again without them.
  const { traces } = await over(
    [
      [9, 3],
      [10, 3],
      [16, 3],
      [11, 4],
      [12, 4],
      [13, 3],
    ],
    fn,
    shaped,
  );
  assert.equal(traces, 4);
});

test('the warning about retracing names the line that pinned an axis', async () => {
  const warning = new Promise((resolve) => process.once('warning', resolve));
  const [line] = new Error().stack.match(/(?<=lengths\.test\.js:)\d+/);
  const compiled = compile((x) => x.div(x.size));
  for (let n = 2; n < 36; n++) compiled.toDot(gpu.zeros([n]));
  assert.match(
    (await warning).message,
    RegExp(`axis 0 of tensor 0 was pinned by .*lengths.test.js:${Number(line) + 1}\\.`),
  );
  compiled.free();
});

test('a function that catches the error of a pin still gets the number', async () => {
  const fn = (x) => {
    try {
      return x.mul(x.shape[0]);
    } catch {
      return x;
    }
  };
  assert.deepEqual((await over([5, 6, 7], fn)).errors, []);
});

test('lengths of zero and one, and mistakes, do what they do in eager code', async () => {
  const table = noise(gpu, random, [12]);
  const { errors } = await over([9, 10, 1, 0, 12, 13, 11, 16], (x) => x.add(table.slice(0, 0, x.lengths[0])).mean());
  assert.equal(errors.length, 2);
  assert.match(errors[0], /the shapes \[13\] and \[12\] do not broadcast/);
  const pair = ([a, b]) => [noise(gpu, random, [a]), noise(gpu, random, [b])];
  const unequal = await over(
    [
      [5, 5],
      [6, 6],
      [7, 8],
      [8, 1],
      [7, 7],
    ],
    (x, y) => x.mul(y),
    pair,
  );
  assert.equal(unequal.errors.length, 1);
});

test('an index into the padding is a fault, and padding causes none', async () => {
  const ids = (n, last) => gpu.tensor([...Array(n - 1).fill(1), last], { dtype: 'i32' });
  const { traces, errors } = await over(
    [
      [5, 4],
      [6, 5],
      [6, 6],
      [7, -1],
      [7, -8],
    ],
    (x, places) => [x.take(places), x.gather(places.abs().div(places.abs(), { rounding: 'floor' }).sub(1))],
    ([n, last]) => [noise(gpu, random, [n]), ids(n, last)],
  );
  assert.equal(traces, 2);
  assert.deepEqual(
    errors.map((error) => error.match(/index.*bound \d+/)[0]),
    ['index 6, bound 6', 'index -8, bound 7'],
  );
});

test('writes in place reach the argument, and a captured cache only up to the length', async () => {
  const double = compile((x) => void x.assign(x.mul(2)));
  for (const n of [5, 6, 7]) {
    const x = gpu.ones([n]);
    double(x);
    assert.deepEqual([...(await x.read())], Array(n).fill(2));
  }
  const cache = gpu.zeros([10]);
  const store = compile((x) => void cache.slice(0, 0, x.lengths[0]).assign(x));
  for (const n of [9, 8, 6, 5]) store(gpu.full([n], n));
  assert.deepEqual([...(await cache.read())], [5, 5, 5, 5, 5, 6, 8, 8, 9, 0]);
  const append = (update, starts) => tensorScatter(gpu.zeros([2, 2, 9, 2], 'f64'), update, starts);
  const { traces, errors } = await over([5, 6, 7, 8], append, (n) => [
    noise(gpu, random, [2, 2, n, 2]),
    gpu.tensor([0, 2], { dtype: 'i32' }),
  ]);
  assert.deepEqual([traces, errors], [2, ['DeviceFault: index 2, bound 9, row 1']]);
});

test('a clean assign clears the mark of a fault, at one length and at many', async () => {
  const table = gpu.ones([4]);
  for (const lengths of [
    [5, 5, 5, 5],
    [5, 6, 7, 6],
  ]) {
    const captured = gpu.zeros([10]);
    const store = (cache, ids) => cache.slice(0, 1, ids.lengths[0].add(1)).assign(table.gather(ids)).sum();
    for (const compiled of [compile((_, ids) => store(captured, ids)), compile(store)]) {
      const cache = gpu.zeros([10]);
      const sums = lengths.map((n, call) =>
        compiled(cache, gpu.full([call === 1 ? 5 : n], call === 1 ? 9 : 0, 'i32')).item(),
      );
      const outcomes = (await Promise.allSettled(sums)).map(({ value, reason }) => value ?? reason.name);
      assert.deepEqual(outcomes, lengths.with(1, 'DeviceFault'));
      assert.deepEqual(await Promise.all([captured, cache].map((x) => x.select(0, 9).item())), [0, 0]);
    }
  }
});

test('a gradient counts the views and the other handles that were made before it', async () => {
  const weight = noise(gpu, random, [2, 8]);
  const gradientOf = (parameter, used) => valueAndGrad(() => used.square().sum())(parameter)[1];
  for (const fn of [
    (x) => gradientOf(x, x.flatten()),
    (x) => gradientOf(x.flatten(), x),
    (x) => gradientOf(x, x.select(1, -1)),
    (x) => gradientOf(weight, weight.slice(1, x.lengths[1].mul(-1))),
  ]) {
    assert.deepEqual((await over([5, 6, 7], fn, (n) => [noise(gpu, random, [2, n])])).errors, [], `${fn}`);
  }
  const series = noise(gpu, random, [9]);
  const windows = (n) => [series.slice(0, 0, n), series.slice(0, 0, n)];
  for (const fn of [
    (x, y) => gradientOf(x, y),
    (x) => gradientOf(x, series.slice(0, 0, 2)),
    (x) => gradientOf(series, x),
  ]) {
    assert.deepEqual((await over([5, 6, 7], fn, windows)).errors, [], `${fn}`);
  }
});

test('arguments that share memory are padded, unless it is written', async () => {
  const series = noise(gpu, random, [9]);
  const windows = (n) => [series.slice(0, 0, n), series.slice(0, 1, n + 1)];
  assert.deepEqual(await over([5, 6, 7, 8], (x, y) => x.sub(y).mul(series.sum()), windows), SHARED);
  const bump = (x, all) => {
    all.assign(all.add(1));
    return x.sum();
  };
  const [captured, given] = [compile((x) => bump(x, series)), compile(bump)];
  for (const compiled of [captured, given]) {
    series.assign(0);
    for (const [call, n] of [5, 6, 7].entries())
      assert.equal(await compiled(series.slice(0, 0, n), series).item(), n * (call + 1));
  }
});

test('lengths are compared by equals, and never by ===', async () => {
  const fn = (a, b) =>
    a.sum().add(Number(a.lengths[0] === b.lengths[0]) + 2 * Number(a.lengths[0].equals(b.lengths[0])));
  const pair = ([a, b]) => [noise(gpu, random, [a]), noise(gpu, random, [b])];
  assert.deepEqual(
    (
      await over(
        [
          [5, 5],
          [6, 6],
          [6, 7],
          [7, 7],
        ],
        fn,
        pair,
      )
    ).errors,
    [],
  );
  const x = gpu.ones([3]);
  assert.deepEqual(
    gpu.main
      .zeros('f32', x.lengths[0])
      .asTensor(x.lengths)
      .split([x.lengths[0].sub(1), 1])[0].shape,
    [2],
  );
  assert.throws(() => x.roll(x.lengths[0], 0), /pass Number\(length\) here/);
});

test('number arguments, strided views, nested functions and other streams share a trace too', async () => {
  const inner = compile((x, n) => x.mean(0).add(n));
  const stream = gpu.stream();
  const fn = ({ x }, rate) => ({ y: inner(x.mul(rate), x.lengths[0]), x: x.on(stream) });
  const args = (n) => [
    {
      x: noise(gpu, random, [3, n + 1])
        .slice(1, 1)
        .transpose()
        .on(stream),
    },
    n / 7.5,
  ];
  assert.deepEqual(await over([5, 6, 8, 7], fn, args), SHARED);
  const scaled = (x, by) => (by === 1 ? x : x.div(by));
  const tested = (x, by) => scaled(x, by).sum().div(x.lengths[0]);
  assert.deepEqual((await over([5, 6, 7, 8, 7], tested, (n) => [noise(gpu, random, [n]), n % 3])).errors, []);
});

const reverse = kernel({ x: 'f64[]', out: 'f64[]', shift: 'i32' }, ({ x, out, shift }, t) => {
  out[t.global.x] = x[x.length - 1 - t.global.x + shift] + out.length;
});

function reversed(x, shift = 0) {
  const out = gpu.zeros(x.lengths, 'f64');
  const threads = x.lengths.reduce((a, b) => a.mul(b));
  x.stream.launch(reverse, { threads }, { x, out, shift });
  return out;
}

test('a kernel sees its arrays at their true lengths, and is checked against them', async () => {
  assert.deepEqual(await over([5, 6, 8, 7], reversed), SHARED);
  assert.deepEqual(await over([5, 6, 8, 7], reversed, (n) => [noise(gpu, random, [3, n])]), SHARED);
  const { traces, errors } = await over([5, 6, 7], (x) => reversed(x, x.lengths[0].sub(5).div(2)));
  assert.deepEqual([traces, errors], [2, ['DeviceFault: index 7, bound 7, row undefined']]);
});

test("a custom op's functions get lengths too", async () => {
  const op = customOp({ forward: (x) => reversed(x), gradient: (grad) => [reversed(grad)] });
  const weight = noise(gpu, random, [1]);
  const fn = (x) => valueAndGrad((w) => op(x.mul(w)).square().mean())(weight);
  assert.deepEqual(await over([5, 6, 8, 7], fn, (n) => [noise(gpu, random, [2, n])]), SHARED);
});

test('a length that keeps coming gets a trace of its own, and nothing is left behind', async () => {
  const before = await settledBytes(gpu);
  const compiled = counted((x) => x.transpose().softmax());
  for (const n of [3, ...Array(110).fill(5)]) scope(() => void compiled(gpu.ones([n, 2])));
  assert.equal(compiled.traces, 3);
  compiled.free();
  assert.ok((await gpu.memory()).liveBytes <= before);
});

test('padding takes no share of the gradient of an infinite max or min', async () => {
  const fn = (x) => valueAndGrad((x) => x.max(1).sum().add(x.neg().min().mul(3)))(x)[1];
  assert.deepEqual(await over([5, 6, 7], fn, (n) => [gpu.full([2, n], -Infinity, 'f64')]), SHARED);
});
