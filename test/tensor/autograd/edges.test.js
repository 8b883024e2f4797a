// First and second derivatives at zeros, infinities, ties, huge values and masked rows. The expected values are from calculus.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, valueAndGrad } from 'freshet';
import { binaryCrossEntropy, clipGradients, crossEntropy, huberLoss } from 'freshet/nn';
import { device } from '../../support/devices.js';

const gpu = await device();
const INF = Infinity;
const gradientOf = (fn) => (x) => valueAndGrad((x) => fn(x).sum())(x)[1];
const ofPair = (op) => (x) => x.select(-1, 0)[op](x.select(-1, 1));
const firstOf = (fn) => (x) => fn(x).flatten().slice(0, 0, 1);
const ints = (values) => gpu.tensor(values, { dtype: 'i32' });
const scattered = (reduce, at) => (x) => x.slice(0, 0, 2).scatter(ints(at), x.slice(0, 2), 0, { reduce });

async function assertNear(tensor, expected, what) {
  const found = [...(await tensor.read())];
  const near = (value, i) => Object.is(value, found[i]) || Math.abs(found[i] - value) <= 1e-5 * Math.abs(value);
  assert.ok(found.length === expected.length && expected.every(near), `${what}: ${found}, not ${expected}`);
}

/** A function, a point, and the gradient of the function's sum there. */
const CASES = {
  'a padding value for each column': [
    (value) =>
      gpu.ones([2, 2]).pad(
        [
          [1, 0],
          [0, 1],
        ],
        { value },
      ),
    [7, 8, 9],
    [1, 1, 3],
  ],
  "the same, squared, in the gradient's gradient": [
    gradientOf((value) =>
      gpu
        .ones([2, 2])
        .pad(
          [
            [1, 0],
            [0, 1],
          ],
          { value },
        )
        .square(),
    ),
    [7, 8, 9],
    [2, 2, 6],
  ],
  'atan2 at the origin, infinity and extreme sizes': [
    ofPair('atan2'),
    [
      [0, 0],
      [INF, 1],
      [3e-30, 4e-30],
      [3e30, 4e30],
    ],
    [0, 0, 0, 0, 1.6e29, -1.2e29, 1.6e-31, -1.2e-31],
  ],
  'atan2 twice at the origin': [gradientOf(ofPair('atan2')), [0, 0], [0, 0]],
  'pow at zero': [
    ofPair('pow'),
    [
      [0, 0],
      [0, 1],
      [0, 2],
      [INF, -1],
    ],
    [0, 0, 1, 0, 0, 0, 0, 0],
  ],
  'pow twice at zero': [gradientOf((x) => x.pow(gpu.tensor([0, 1, 2, 3]))), [0, 0, 0, 0], [0, 0, 2, 0]],
  'pow by a number twice at zero': [gradientOf((x) => x.pow(0).add(x.pow(1)).add(x.pow(2))), [0], [2]],
  'pow by its base and then by an exponent of zero': [firstOf(gradientOf(ofPair('pow'))), [2, 0], [0, 0.5]],
  'logSumExp of masked rows': [
    (x) => x.logSumExp(1),
    [
      [-INF, -INF],
      [-1e9, -1e9],
      [-3e38, -3e38],
      [-INF, 5],
      [INF, 1],
      [INF, INF],
    ],
    [0, 0, 0.5, 0.5, 0.5, 0.5, 0, 1, 1, 0, 0.5, 0.5],
  ],
  'logSumExp twice under a large mask': [firstOf(gradientOf((x) => x.logSumExp())), [-1e9, -1e9], [0.25, -0.25]],
  'logSumExp twice of a row of -Infinity': [firstOf(gradientOf((x) => x.logSumExp())), [-INF, -INF], [0, 0]],
  'softmax with a row that is masked and unused': [
    firstOf((x) => x.softmax()),
    [
      [0, 0],
      [-INF, -INF],
    ],
    [0.25, -0.25, 0, 0],
  ],
  'crossEntropy with a row that is masked and ignored': [
    (x) => crossEntropy(x, ints([0, -1]), { ignore: -1 }),
    [
      [0, 0],
      [-INF, -INF],
    ],
    [-0.5, 0.5, 0, 0],
  ],
  'prod beside zeros, infinities and overflow': [
    (x) => x.prod(1),
    [
      [INF, 2, 3],
      [1e30, 1e30, 0],
      [1e-30, 1e-30, 1],
      [1e20, 1e20, 1],
    ],
    [6, INF, INF, 0, 0, INF, 1e-30, 1e-30, 0, 1e20, 1e20, INF],
  ],
  'norm at zero and extreme sizes': [
    (x) => x.norm(1),
    [
      [0, 0],
      [3e30, 4e30],
      [3e-30, 4e-30],
    ],
    [0, 0, 0.6, 0.8, 0.6, 0.8],
  ],
  'norm twice at zero': [gradientOf((x) => x.norm()), [0, 0], [0, 0]],
  'std of equal values': [(x) => x.std(), Array(7).fill(0.1), Array(7).fill(0)],
  'std of huge values': [(x) => x.std(), [-(2 ** 100), 0, 2 ** 100], [-0.5, 0, 0.5]],
  'max of ties and NaN': [
    (x) => x.max(1),
    [
      [2, 2],
      [-INF, -INF],
      [1, Number.NaN],
    ],
    [0.5, 0.5, 0.5, 0.5, 0, 1],
  ],
  'a scatter of maxima, at ties and untouched -Infinity': [
    scattered('max', [0, 0]),
    [1, -INF, 1, 1],
    [1 / 3, 1, 1 / 3, 1 / 3],
  ],
  'huberLoss twice at no error': [
    gradientOf((x) => huberLoss(x, gpu.zeros([2]), { reduction: 'sum' })),
    [0, 5],
    [1, 0],
  ],
  'binaryCrossEntropy at infinite logits': [
    (x) => binaryCrossEntropy(x, gpu.tensor([1, 0]), { reduction: 'sum' }),
    [INF, INF],
    [0, 1],
  ],
};
for (const [name, fn] of Object.entries({
  silu: (x) => x.silu(),
  gelu: (x) => x.gelu(),
  geluTanh: (x) => x.gelu({ approximate: 'tanh' }),
  softplus: (x) => x.softplus(),
})) {
  CASES[`${name} far out`] = [fn, [-INF, -1e30, 1e30, INF], [0, 0, 1, 1]];
  CASES[`${name} twice far out`] = [gradientOf(fn), [-INF, -1e30, 1e30, INF], [0, 0, 0, 0]];
  test(`${name} of -Infinity`, () => assertNear(fn(gpu.tensor([-INF])), [0], name));
}

for (const [name, [fn, point, expected]] of Object.entries(CASES)) {
  test(name, async () => {
    const x = gpu.tensor(point);
    await assertNear(gradientOf(fn)(x), expected, 'eager');
    await assertNear(compile(gradientOf(fn))(x), expected, 'compiled');
  });
}

test('an element that the loss does not use has a gradient of zero, whatever its slope', async () => {
  const x = gpu.tensor([0, -1, 1, 1e30, INF, -INF, Number.NaN]);
  const unary = `square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh erf
    sigmoid logSigmoid silu gelu softplus elu softmax logSoftmax logSumExp prod norm std variance layerNorm rmsNorm`;
  const ops = [
    ...unary.split(/\s+/).map((op) => [op, (y) => y[op]()]),
    ...['mul', 'div', 'pow', 'mod', 'atan2'].map((op) => [op, (y) => y.unsqueeze(1)[op](y)]),
  ];
  const never = gpu.tensor(false);
  await Promise.all(
    ops.map(([op, fn]) => assertNear(gradientOf((y) => never.where(fn(y), 0))(x), Array(7).fill(0), op)),
  );
  // The rule must not hide a second derivative where the first happens to be zero.
  await assertNear(gradientOf(gradientOf((y) => y.exp().sub(1).square()))(gpu.zeros([1])), [2], 'curvature');
});

test('gradients too large to square are still clipped', async () => {
  const { gradients, norm } = clipGradients([gpu.tensor([3e30]), gpu.tensor([4e30])], 1);
  await assertNear(norm, [5e30], 'norm');
  await assertNear(gradients[1], [0.8], 'gradient');
});
