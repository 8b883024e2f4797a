// Eager ops that a GPU runs in ways of their own: formulas as one kernel, transposes in tiles, and max pooling.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, valueAndGrad } from 'freshet';
import * as nn from 'freshet/nn';
import { Kind } from '../../../dist/command/command.js';
import { tunedDevices } from '../../support/devices.js';
import { seeded, sweep } from '../../support/random.js';

const [, gpu] = (await tunedDevices()).at(-1);
const list = async (tensor) => Array.from(await tensor.read(), Number);
const sizeOf = (shape) => shape.reduce((a, b) => a * b);
const drawn = (shape, draw) => Array.from({ length: sizeOf(shape) }, draw);

/** The kernels that `fn` launches. */
function kernelsOf(t, fn) {
  const { mock } = t.mock.method(gpu.main.context, 'submit');
  fn();
  mock.restore();
  return mock.calls.filter((call) => call.arguments[1] === Kind.Launch).map((call) => call.arguments[2]);
}

test('a formula and a gradient are one kernel each, which serves other sizes and numbers', (t) => {
  const ops = [(x, n) => x.elu(n), (x, n) => x.clamp(-n, n), (x) => x.gelu(), (x) => x.variance(1)];
  for (const op of ops) {
    const [first, second] = [5, 7].map((n) => {
      const x = gpu.ones([2, n]);
      const plain = kernelsOf(t, () => valueAndGrad((x) => x.sum())(x));
      const all = kernelsOf(t, () => valueAndGrad((x) => op(x, n).sum())(x));
      // The plain gradient is a broadcast, and takes one kernel to copy.
      assert.equal(all.length, plain.length + 1, `${op}`);
      return all;
    });
    assert.ok(
      first.every((kernel, i) => kernel === second[i]),
      `${op}`,
    );
  }
});

test("the kernels of freshet/nn's formulas are few, and serve other sizes and settings", (t) => {
  const ops = [
    (x, other, n) => nn.huberLoss(x, other, { delta: n + 0.5 }),
    (x, other) => nn.binaryCrossEntropy(x, other),
    (x, _, n, labels) => nn.crossEntropy(x, labels, { ignore: n, labelSmoothing: 1 / n }),
    (x, other) => nn.swiglu(x, other).sum(),
    (x, other) => nn.rotary(x, ...other.select(1, 0).split(2, -1)).sum(),
  ];
  for (const op of ops) {
    const [first, second] = [52, 60].map((n) => {
      const [x, other, labels] = [gpu.ones([2, 3, n, 8]), gpu.ones([2, 3, n, 8]), gpu.zeros([2, 3, n], 'i32')];
      return kernelsOf(t, () => valueAndGrad((x) => op(x, other, n, labels))(x));
    });
    assert.ok(first.length <= 7, `${op}: ${first.length} kernels`);
    assert.deepEqual(
      first.map((kernel) => second.includes(kernel)),
      first.map(() => true),
      `${op}`,
    );
  }
});

test('large operands that are transposed or of odd lengths, with blocks that pass their edges', async () => {
  // The size from which tiles are used follows the device's.
  const batch = Math.ceil((gpu.kind === 'cpu' ? 4 : gpu.info.processors) * 0.75);
  for (const [seed, [dtype, rows, columns]] of [
    ['f32', 70, 83],
    ['bf16', 41, 136],
    ['f64', 164, 36],
  ].entries()) {
    const random = seeded(seed);
    const [a, b, c] = [0, 1, 2].map(() => drawn([batch, rows, columns], () => random.below(40)));
    const [x, y] = [a, b].map((data) => gpu.tensor(data, { dtype, shape: [batch, columns, rows] }).transpose());
    const z = gpu.tensor(c, { dtype, shape: [batch, rows, columns] });
    const stored = (i) => i - (i % (rows * columns)) + (i % columns) * rows + (Math.floor(i / columns) % rows);
    assert.deepEqual(
      await list(x.clamp(y, z)),
      c.map((most, i) => Math.min(Math.max(a[stored(i)], b[stored(i)]), most)),
      dtype,
    );
    if (dtype !== 'f32') continue;
    const cut = c.filter((_, i) => i % columns >= 2);
    assert.deepEqual(await list(z.slice(2, 2).copy()), cut);
  }
});

test('max pooling and its gradient equal the compiled ones, with ties and NaN', async () => {
  for (let seed = 0; seed < sweep(8); seed++) {
    const random = seeded(seed);
    const pair = (most) => [1 + random.below(most), 1 + random.below(most)];
    const window = pair(3);
    const padding = window.map((size) => random.below(1 + (size >> 1)));
    const options = {
      stride: pair(3),
      dilation: pair(2),
      padding,
      ceil: random.chance(0.5),
      channelsLast: seed % 2 === 1,
    };
    const shape = [2, 6 + random.below(3), 7, 6];
    const draw = () => (random.chance(0.1) ? random.pick([NaN, -Infinity]) : random.below(4));
    const x = gpu.tensor(drawn(shape, draw), { shape });
    const run = valueAndGrad((x) => {
      const y = x.maxPool2d(window, options);
      return [y.flatten().mul(gpu.arange(y.size)).sum(), y];
    });
    const [eager, compiled] = [run, compile(run)].map((how) => {
      const [[, y], grad] = how(x);
      return Promise.all([y, grad].map(list));
    });
    assert.deepEqual(await eager, await compiled, JSON.stringify({ window, ...options }));
  }
});

test("max pooling's gradient goes to the last NaN and never to padding, as PyTorch's does", async () => {
  const cases = [
    [[NaN, 1, NaN, 3], 2, {}, [0, 0, 1, 0]],
    [[NaN, NaN, 5, 3], 2, { stride: 1, padding: 1 }, [2, 4, 2, 1]],
    [[-Infinity, -Infinity, -Infinity, -Infinity], 5, { stride: 1, padding: 2 }, [4, 0, 0, 0]],
  ];
  for (const [data, window, options, expected] of cases) {
    const run = valueAndGrad((x) => x.maxPool2d(window, options).sum());
    for (const how of [run, compile(run)])
      assert.deepEqual(await list(how(gpu.tensor(data, { shape: [2, 2] }))[1]), expected);
  }
});

test('argmax and argmin of long rows, which are searched in chunks, give the first of equals and of NaNs', async () => {
  // In the second shape the rows lie side by side.
  for (const [rows, length, axis] of [
    [3, 8219, 1],
    [3, 8219, 0],
  ]) {
    const random = seeded(axis);
    const lines = drawn([rows], () => drawn([length], () => random.below(2000) - 1000));
    lines[1][length - 1] = 5000;
    lines[1][0] = -5000;
    lines[2][4100] = lines[2][7000] = Number.NaN;
    const x = gpu.tensor(lines);
    const laid = axis === 1 ? x : x.transpose().copy();
    for (const name of ['max', 'min']) {
      const expected = lines.map((line) => line.findIndex(Object.is.bind(null, Math[name](...line))));
      assert.deepEqual(await list(laid[`arg${name}`](axis)), expected);
    }
  }
});

test("prod's gradient is the product of the others, in rows of any length or layout", async () => {
  for (const length of [7, 70]) {
    const random = seeded(length);
    const lines = drawn([3], () => drawn([length], () => random.pick([0.5, -1, 2])));
    lines[1][5] = 0;
    const expected = lines.flatMap((line) => line.map((_, i) => line.toSpliced(i, 1).reduce((a, b) => a * b) + 0));
    const [, grad] = valueAndGrad((x) => x.prod(1).sum())(gpu.tensor(lines).transpose().copy().transpose());
    assert.deepEqual(
      (await list(grad)).map((value) => value + 0),
      expected,
    );
  }
});

test('a small operand takes one launch to reduce across its memory, and several blocks if its terms are slow', async (t) => {
  const random = seeded(1);
  const data = drawn([2500, 6], () => 1000 + random.below(64) / 16);
  const x = gpu.tensor(data, { shape: [2500, 6] });
  assert.equal(kernelsOf(t, () => x.std(0)).length, 1);
  // Repeating the columns makes the operand large, and it is then reduced in one pass.
  const wide = x.tile([1, gpu.kind === 'cpu' ? 2 : gpu.info.processors]);
  for (const [place, found] of [...(await list(x.std(0))), ...(await list(wide.std(0))).slice(0, 6)].entries()) {
    const column = place % 6;
    const line = data.filter((_, at) => at % 6 === column);
    const mean = line.reduce((a, b) => a + b) / line.length;
    const squares = line.reduce((sum, value) => sum + (value - mean) ** 2, 0);
    assert.ok(Math.abs(found - Math.sqrt(squares / (line.length - 1))) < 1e-6);
  }
  const [logits, target] = [x.sub(1002).cast('f64'), gpu.ones(x.shape, 'f64')];
  assert.equal(kernelsOf(t, () => nn.binaryCrossEntropy(logits, target)).length, 2);
  const loss = data.reduce((sum, value) => sum + Math.log1p(Math.exp(1002 - value)), 0) / data.length;
  assert.ok(Math.abs((await nn.binaryCrossEntropy(logits, target).item()) - loss) < 1e-12);
});

test("logSoftmax's gradient, in rows that a block keeps in registers and in longer ones", async () => {
  const rows = 2 * (gpu.kind === 'cpu' ? 4 : gpu.info.processors);
  for (const length of [1030, 16_390]) {
    const random = seeded(length);
    const line = drawn([length], () => random.below(64) / 16);
    const x = gpu.tensor([line]).tile([rows, 1]);
    const [, grad] = valueAndGrad((y) => y.logSoftmax().mul(x).sum())(x.copy());
    const [weight, total] = [line, line.map(Math.exp)].map((terms) => terms.reduce((a, b) => a + b));
    const found = await list(grad.select(0, rows - 1));
    assert.ok(line.every((value, i) => Math.abs(found[i] - (value - (weight * Math.exp(value)) / total)) < 1e-4));
  }
});
