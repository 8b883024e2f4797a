// The fuser treats work that fills a GPU differently. Here a GPU's kernels take far smaller work to be that large.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, concat, customOp, kernel, valueAndGrad } from 'freshet';
import { crossEntropy } from 'freshet/nn';
import { tuningOf } from '../../../dist/tensor/fusion/tuning.js';
import { seeded, sweep } from '../../support/random.js';
import { assertMatches, Reference } from '../../support/reference.js';
import { randomProgram } from '../expressions.js';
import { assertClose, cpu, gpu, stepsOf } from './small-gpu.js';

const SEEDS = Number(process.env.FRESHET_TEST_SEEDS ?? sweep(24));

const withGradients =
  (loss) =>
  (...inputs) =>
    valueAndGrad((inputs) => loss(...inputs))(inputs).flat();

const twice = (dtype) =>
  kernel({ x: `${dtype}[]`, y: `${dtype}[]` }, ({ x, y }, t) => {
    y[t.global.x] = 2 * x[t.global.x];
  });
const KERNELS = { f32: twice('f32'), f64: twice('f64'), f16: twice('f16'), bf16: twice('bf16') };
function launchTwice(x) {
  const y = x.stream.empty(x.dtype, x.size).asTensor(x.shape);
  x.stream.launch(KERNELS[x.dtype], { threads: x.size }, { x: x.contiguous ? x : x.copy(), y });
  return y;
}
const doubled = customOp({ forward: launchTwice, gradient: (grad) => [launchTwice(grad)] });

test('random expressions match the reference', async () => {
  for (let seed = 0; seed < 2 * SEEDS; seed++) {
    const { inputs, rows, run } = randomProgram(seed, { steps: 14, lengths: [4, 16, 24, 33, 64] });
    const expected = run(inputs, rows);
    const results = compile(run)(
      inputs.map((input) => input.to(gpu)),
      rows.to(gpu, 'i32'),
    );
    for (const [i, result] of results.entries())
      await assertMatches(result, expected[i], 1e-4, `seed ${seed}, output ${i}`);
  }
});

test('random stacks of layers and their gradients match f64', async () => {
  const SHAPES = [
    [2, 7, 10, 24],
    [4, 12, 12, 8],
    [1, 5, 3, 328],
    [3, 9, 11, 6],
    [2, 3, 2, 1028],
    [8, 16, 15, 4],
  ];
  for (let seed = 0; seed < SEEDS; seed++) {
    const random = seeded(seed);
    const shape = SHAPES[seed % SHAPES.length];
    const width = shape[3];
    const dtype = seed % 4 === 3 ? 'bf16' : 'f32';
    const approximate = random.pick(['none', 'tanh']);
    const flat = (x) => x.reshape([x.size / width, width]);
    const layers = [
      (x, scale, shift) => x.layerNorm({ scale, shift }),
      (x, scale, shift) => flat(x).layerNorm({ scale, shift }).reshape(shape),
      (x, scale) => x.rmsNorm({ scale }),
      (x, scale, shift) => x.layerNorm({ scale, shift, axis: [0, 1, 2] }),
      (x) => x.layerNorm({ axis: [0, 2, 3] }),
      (x, _, shift) => x.add(shift).gelu({ approximate }),
      (x, scale) => x.mul(scale).silu(),
      (x) => x.softmax().mul(4),
      (x) => doubled(x).mul(0.5),
      (x) => concat(x.split(2, -1).reverse(), -1),
      (x) => x.avgPool2d(3, { stride: 1, padding: 1, channelsLast: true }),
      // Rounding to 16 bits would move these two's kinks.
      ...(dtype === 'f32'
        ? [
            (x, scale, shift) => doubled(x.layerNorm({ scale, shift, axis: [0, 1, 2] }).relu()),
            (x) => x.maxPool2d(3, { stride: 1, padding: 1, channelsLast: true }),
          ]
        : []),
    ];
    const chosen = Array.from({ length: 3 }, () => [random.pick(layers), random.chance(0.5)]);
    const loss = (x, target, ...rest) =>
      chosen
        .reduce((y, [layer, residual], i) => {
          const made = layer(y, rest[2 * i], rest[2 * i + 1]);
          return residual ? y.add(made) : made;
        }, doubled(x))
        .sub(target)
        .square()
        .sum()
        .div(dtype === 'f32' ? 16 : 64);
    const inputs = [shape, shape, ...Array(6).fill([width])].map((one) => Reference.random(one, random));
    await assertClose(withGradients(loss), inputs, dtype, dtype === 'f32' ? 2e-4 : 0.1, `seed ${seed}`);
  }
});

test('convolutions of 16 bits run with their channels last, and few strided channels become deep ones', async () => {
  for (let seed = 0; seed < SEEDS; seed++) {
    const random = seeded(seed);
    const channelsLast = seed % 2 === 1;
    const [inputs, window, stride] = [1 + random.below(4), [2 + random.below(4), 3], [2, 2 + random.below(2)]];
    const padding = [random.below(3), random.below(2)];
    const image = [11 + random.below(3), 12];
    const between = random.pick([
      (x) => x.avgPool2d(3, { stride: 2, padding: 1, channelsLast }),
      (x) => x.avgPool2d(2, { channelsLast }),
      (x) => x.add(x.layerNorm({ axis: channelsLast ? [0, 1, 2] : [0, 2, 3] }).tanh()),
      (x) => x.reshape([2, 2, -1]).layerNorm().reshape(x.shape),
      (x) => concat(x.split(2, channelsLast ? 3 : 1).reverse(), channelsLast ? 3 : 1).silu(),
      (x) => doubled(x),
    ]);
    const results = (x, first, second) => {
      const forward = ([x, first, second]) => {
        const hidden = between(x.conv2d(first, { stride, padding, channelsLast }));
        const y = hidden.conv2d(second, { padding: 1, channelsLast });
        return [y.square().sum(), y];
      };
      return valueAndGrad(forward)([x, first, second]).flat();
    };
    const shapes = [channelsLast ? [2, ...image, inputs] : [2, inputs, ...image], [8, inputs, ...window], [8, 8, 3, 3]];
    const values = shapes.map((shape) => Reference.random(shape, random).mul(0.25));
    await assertClose(results, values, 'f16', 4e-3, `seed ${seed}`);
  }
});

test("elementwise work on a matmul's result is done in its epilogue", async () => {
  const tuning = tuningOf(gpu.context);
  const { tiles } = tuning;
  // The CPU device runs the tiles that an H100 with less shared memory would get.
  if (gpu.kind === 'cpu') tuning.tiles = { arch: 90, processors: 2, sharedBytes: 128 << 10, parallel: true };
  const random = seeded(3);
  const gradients = (activate) =>
    withGradients((x, up, bias, down) => activate(x.matmul(up.transpose(), { bias })).matmul(down).square().sum());
  const CASES = {
    gelu: gradients((sums) => sums.gelu()),
    'a gate': (x, up, bias) => [x.matmul(up.transpose()).silu().mul(x.matmul(up.neg().transpose(), { bias }))],
    'scales and a residual': (x, up, _, down) => {
      const hidden = doubled(x.matmul(up.transpose()));
      return [
        hidden
          .matmul(down)
          .mul(x.slice(2, 3, 4))
          .mul(up.select(0, 1))
          .cast('f32')
          .add(x),
      ];
    },
    'a residual in tf32': (x, up, bias, down) => {
      const residual = doubled(x.matmul(down.transpose()));
      return [x.matmul(up.transpose(), { bias, precision: 'tf32' }).add(residual).relu()];
    },
  };
  const shapes = [[2, 70, 72], [136, 72], [136], [136, 72]];
  const inputs = shapes.map((shape) => Reference.random(shape, random).mul(0.25));
  try {
    for (const [name, results] of Object.entries(CASES)) {
      const dtype = name.endsWith('tf32') ? 'f32' : 'f16';
      await assertClose(results, inputs, dtype, 1e-3, name);
      const steps = stepsOf(results, ...inputs.map((input) => input.to(gpu, dtype)));
      const fused = steps.filter((step) => step.startsWith('matmul_'));
      assert.equal(fused.length > 0, tuning.tiles !== undefined, `${name}: ${steps}`);
    }
  } finally {
    tuning.tiles = tiles;
  }
});

test('parts that one kernel makes are stored straight into their concatenation', async () => {
  const x = Reference.random([6, 8, 16], seeded(1));
  for (const axis of [0, 1, 2]) {
    const turned = (x) => {
      const [a, b] = x.split(2, axis);
      return [concat([a.sub(b), b.mul(a)], axis)];
    };
    const gated = (x) =>
      valueAndGrad((x) => doubled(x.split(2, axis).reduce((a, b) => a.silu().mul(b))).sum())(x).slice(1);
    const rejoined = (x) => [concat(doubled(x).split(2, axis), axis).neg()];
    for (const results of [turned, gated, rejoined]) {
      await assertClose(results, [x], 'f32', 1e-6, `axis ${axis}`);
      assert.doesNotMatch(`${stepsOf(results, x.to(gpu))}`, /gather/);
    }
  }
});

test('transposed arrays are loaded in runs', async () => {
  const inputs = [Reference.random([2, 24, 40], seeded(1)), Reference.random([2, 40, 24], seeded(2))];
  for (const dtype of ['f32', 'f16'])
    await assertClose((a, b) => [a.transpose().maximum(b), b.transpose().copy()], inputs, dtype, 0, dtype);
});

test('launches, fills and ops on the same memory keep their order', async () => {
  const addTo = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => {
    y[t.global.x] += x[t.global.x] + 1;
  });
  for (let seed = 0; seed < 4 * SEEDS; seed++) {
    const random = seeded(seed);
    const moves = Array.from({ length: 9 }, () => [random.below(6), random.below(4), random.below(4)]);
    const state = [1, 2].map((value) => gpu.full([64], value));
    const step = compile((argument) => {
      const all = [...state, argument, argument.add(1)];
      for (const [kind, to, from] of moves) {
        if (kind === 0) all[to].assign(all[from].add(all[to]));
        if (kind === 1) all[to] = all[from].mul(3);
        if (kind === 2) all[to] = launchTwice(all[from]);
        if (kind === 3) all[to] = gpu.main.zeros('f32', 64).asTensor();
        if (kind >= 4) gpu.main.launch(addTo, { threads: 64 }, { x: all[from], y: all[to] });
      }
      return all;
    });
    const kept = [1, 2, 3].map((value) => ({ value }));
    const argument = gpu.full([64], 3);
    for (let call = 0; call < 2; call++) {
      const all = [...kept, { value: kept[2].value + 1 }];
      for (const [kind, to, from] of moves) {
        if (kind === 0 || kind >= 4) all[to].value += all[from].value + Math.sign(kind);
        else all[to] = { value: all[from].value * [0, 3, 2, 0][kind] };
      }
      const found = await Promise.all([...step(argument), ...state, argument].map((tensor) => tensor.read()));
      const wanted = [...all, ...kept].map(({ value }) => new Float32Array(64).fill(value));
      assert.deepEqual(found, wanted, `seed ${seed}, call ${call}`);
    }
  }
});

test('a norm and its gradient take few passes, also across launches', () => {
  const [x, scale, shift] = [gpu.zeros([8192, 16]), gpu.ones([16]), gpu.ones([16])];
  const count = (layer) => {
    const gradients = (x, scale, shift) =>
      valueAndGrad(([x, scale, shift]) => doubled(layer(x, scale, shift)).sum())([x, scale, shift])[1];
    return stepsOf(gradients, x, scale, shift).filter((step) => step.startsWith('fused_')).length;
  };
  // Forward; backward, with the residual and the blocks' sums for the parameters; and the merging of those.
  assert.equal(
    count((x, scale, shift) => x.add(x.layerNorm({ scale, shift }))),
    3,
  );
  // Each way, the blocks' sums, their merging, and the result.
  assert.equal(
    count((x, scale, shift) => x.layerNorm({ scale, shift, axis: 0 }).relu()),
    6,
  );
});

test('statistics from one pass are accurate far from zero, and beside outliers', async () => {
  const random = seeded(1);
  const rows = 4000;
  // Each column has a huge element in another row, and the first and last rows are among them.
  const isOutlier = ([row, column]) => column > 0 && row === Math.round(((rows - 1) * (column - 1)) / 6);
  const x = Reference.from([rows, 8], (index) => 1e4 + (isOutlier(index) ? 1e4 : random.next()));
  const statistics = (x) => [x.variance(0).log().mul(0.1), x.layerNorm({ axis: 0 }).variance(0)];
  await assertClose(statistics, [x], 'f32', 1e-6, 'statistics');
});

test('matmuls of odd sizes are padded, and cross-entropy writes its gradient over the logits', async () => {
  const random = seeded(2);
  const small = (shape) => Reference.random(shape, random).mul(0.125);
  for (const [depth, classes, options] of [
    [128, 131, {}],
    [133, 130, { labelSmoothing: 0.1, ignore: 3 }],
  ]) {
    const loss = (x, weight, bias) => {
      const labels = x.device.arange(2 * 65).reshape([2, 65]);
      const logits = x.matmul(weight.transpose(), { bias });
      return crossEntropy(logits, labels, { ...options, reduction: options.ignore ? 'sum' : 'mean' }).mul(200);
    };
    const inputs = [small([2, 65, depth]), small([classes, depth]), small([classes])];
    await assertClose(withGradients(loss), inputs, 'bf16', 0.01, `${classes} classes`);
    const products = stepsOf(withGradients(loss), ...inputs.map((input) => input.to(gpu, 'bf16'))).filter((step) =>
      step.startsWith('matmul'),
    );
    assert.equal(products.length, 3);
    for (const product of products) assert.doesNotMatch(product, /13[13]/);
  }

  const [rows, classes] = [128, 4099];
  const [x, weight, labels] = [gpu.zeros([rows, 128], 'bf16'), gpu.zeros([classes, 128], 'bf16'), gpu.arange(rows)];
  const graph = gpu.graph(() => withGradients((x) => crossEntropy(x.matmul(weight.transpose()), labels))(x));
  const [logitsBytes, weightBytes] = [2 * rows * classes, 2 * weight.size];
  assert.ok(graph.memory.temporaryBytes < weightBytes + 1.2 * logitsBytes, `${graph.memory.temporaryBytes} bytes`);
});

test('long rows are overwritten safely, whether or not they fit in registers', async () => {
  for (const length of [4100, 60_004]) {
    const inputs = [Reference.random([5, length], seeded(length))];
    await assertClose((x) => [doubled(doubled(x).logSoftmax())], inputs, 'f32', 1e-6, `rows of ${length}`);
  }
});

test('activations of 16 bits, and their slopes, are within a rounding of the exact ones', async () => {
  const points = [...Array.from({ length: 801 }, (_, i) => (i - 400) / 32), -60_000, 60_000, 2 ** -14];
  for (const activate of [(x) => x.silu(), (x) => x.gelu(), (x) => x.gelu({ approximate: 'tanh' })]) {
    const both = (x) => [activate(x), valueAndGrad((x) => activate(x).cast('f64').sum())(x)[1]];
    const exact = both(cpu.tensor(points, { dtype: 'f64' }));
    for (const [i, result] of compile(both)(gpu.tensor(points, { dtype: 'f16' })).entries()) {
      const [found, wanted] = await Promise.all([result.cast('f64').read(), exact[i].read()]);
      const wrong = wanted.findIndex(
        (value, at) => !(Math.abs(found[at] - value) <= 2 ** -11 * Math.abs(value) + 1e-6),
      );
      assert.equal(wrong, -1, `${activate}, result ${i}, at ${points[wrong]}`);
    }
  }
});
