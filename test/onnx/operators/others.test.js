// What no case with fixed results can show: faults, errors, random draws, and operators that onnxruntime's CPU provider lacks.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DeviceFault } from 'freshet';
import { loadOnnx } from 'freshet/onnx';
import { device } from '../../support/devices.js';
import { modelOf } from './encode.js';

const gpu = await device();
const ids = (data) => gpu.tensor(data, { dtype: 'i64' });

async function runGraph(nodes, inputs) {
  const model = await loadOnnx(gpu, modelOf(nodes));
  return model.run(inputs).finally(() => model.close());
}

async function run(op, tensors, attributes) {
  const inputs = Object.fromEntries(tensors.map((tensor, i) => [`x${i}`, tensor]));
  const { y } = await runGraph(
    [{ op, name: 'tested', inputs: Object.keys(inputs), outputs: ['y'], attributes }],
    inputs,
  );
  return y.toArray();
}

function assertClose(found, expected, allowed = 1e-5) {
  const [a, b] = [found, expected].map((values) => [values].flat(Infinity));
  assert.ok(a.length === b.length && a.every((one, i) => Math.abs(one - b[i]) <= allowed), `${a} is not ${b}.`);
}

test('an index out of range is a fault that names the node', async () => {
  const x = gpu.ones([2, 3]);
  // Each tuple's row-major place is in range, though one of its coordinates is not.
  const cases = [
    ['Gather', [x, ids([2])]],
    ['GatherElements', [x, ids([[0, -3, 0]])]],
    ['GatherND', [x, ids([[0, 3]])]],
    ['ScatterND', [x, ids([[0, 4]]), gpu.ones([1])]],
    ['ScatterElements', [x, ids([[2]]), gpu.ones([1, 1])]],
    ['ReverseSequence', [x, ids([1, 3, 1])]],
    ['NegativeLogLikelihoodLoss', [x, ids([0, -1])]],
    ['RoiAlign', [gpu.ones([1, 1, 2, 2]), gpu.ones([1, 4]), ids([1])]],
  ];
  for (const [op, inputs] of cases)
    await assert.rejects(run(op, inputs), (error) => error instanceof DeviceFault && /tested/.test(error.message), op);
});

test('a fused convolution or Gemm adds its bias and its residual before its activation', async () => {
  const [x, w] = [gpu.tensor([[[-3, 1, 2, 9]]]), gpu.tensor([[[1, 1]]])];
  const conv = (attributes, ...more) => run('com.microsoft.FusedConv', [x, w, gpu.tensor([1]), ...more], attributes);
  assertClose(await conv({ activation: 'Relu', strides: [2] }), [0, 12]);
  assertClose(await conv({ activation: 'LeakyRelu', activation_params: [0.25] }), [-0.25, 4, 12]);
  assertClose(await conv({ activation: 'Clip', activation_params: [0.5, 6.5] }, gpu.ones([1, 1, 3])), [0.5, 5, 6.5]);
  await assert.rejects(conv({ activation: 'Sin' }), /FusedConv \(with Sin\)/);
  const operands = [
    gpu.tensor([[1, 2]]),
    gpu.tensor([
      [1, -2],
      [3, 4],
    ]),
    gpu.tensor([1, 1]),
  ];
  const attributes = { transB: 1, activation: 'LeakyRelu', activation_alpha: 0.25 };
  assertClose(await run('com.microsoft.FusedGemm', operands, attributes), [-0.5, 12]);
});

test('a node whose inputs or attributes do not fit gets an error that says why', async () => {
  const image = gpu.ones([1, 1, 4, 4]);
  const cases = [
    ['Conv', [image, gpu.ones([1, 1, 5, 5])], {}, /spans 5 does not fit axis 2/],
    ['Conv', [image, gpu.ones([1, 1, 2, 2])], { strides: [0, 1] }, /strides must be at least 1/],
    ['MaxPool', [image], { kernel_shape: [2] }, /must have 2 elements/],
    ['Pad', [image, ids([1, 1])], {}, /pads must have 8 elements/],
    ['Softmax', [image], { axis: 4 }, /Axis 4 is out of range/],
    ['DepthToSpace', [image], { blocksize: 1, mode: 'RDC' }, /"RDC", and not one of DCR, CRD/],
    ['Range', [ids(0), ids(3), ids(0)], {}, /delta is zero/],
    ['Cast', [image], { to: 8 }, /no element type for STRING/],
  ];
  for (const [op, inputs, attributes, message] of cases) await assert.rejects(run(op, inputs, attributes), message);
});

test('random operators draw from their distributions', async () => {
  const count = 4000;
  const cases = [
    ['RandomNormal', [], { shape: [count], mean: 3, scale: 2 }, 3, 2],
    ['RandomNormalLike', [gpu.zeros([count])], {}, 0, 1],
    ['RandomUniform', [], { shape: [count], low: -1, high: 5 }, 2, Math.sqrt(3)],
    ['RandomUniformLike', [gpu.zeros([count])], {}, 0.5, Math.sqrt(1 / 12)],
    ['Bernoulli', [gpu.full([count], 0.2)], {}, 0.2, 0.4],
    ['Multinomial', [gpu.tensor([[0, -Infinity, Math.log(4)]])], { sample_size: count }, 1.6, 0.8],
    ['Dropout', [gpu.ones([count]), gpu.tensor(0.2), gpu.tensor(true)], {}, 1, 0.5],
  ];
  for (const [op, inputs, attributes, mean, deviation] of cases) {
    const draws = (await run(op, inputs, attributes)).flat();
    const meanOf = (f) => draws.reduce((sum, x) => sum + f(x), 0) / count;
    assertClose([meanOf((x) => x), Math.sqrt(meanOf((x) => (x - mean) ** 2))], [mean, deviation], 0.08 * deviation);
  }
});

test('a seed gives the same draws after each load, and new ones in each run', async () => {
  const draws = async (seed) => {
    const attributes = { shape: [4], seed };
    const model = await loadOnnx(gpu, modelOf([{ op: 'RandomUniform', inputs: [], outputs: ['y'], attributes }]));
    const runs = [await model.run(), await model.run()];
    await model.close();
    return Promise.all(runs.map(({ y }) => y.toArray()));
  };
  const [first, again, other] = [await draws(7), await draws(7), await draws(8)];
  assert.deepEqual(again, first);
  assert.notDeepEqual(first[0], first[1]);
  assert.notDeepEqual(first[0], other[0]);
});

test('sequences are split, erased from and joined', async () => {
  const nodes = [
    { op: 'SplitToSequence', inputs: ['x'], outputs: ['rows'], attributes: { keepdims: 0 } },
    { op: 'SequenceErase', inputs: ['rows', 'at'], outputs: ['fewer'] },
    { op: 'ConcatFromSequence', inputs: ['fewer'], outputs: ['joined'], attributes: { axis: 0 } },
    {
      op: 'ConcatFromSequence',
      name: 'stack',
      inputs: ['fewer'],
      outputs: ['stacked'],
      attributes: { axis: -1, new_axis: 1 },
    },
  ];
  const x = gpu.arange(6).reshape([3, 2]);
  const { joined, stacked } = await runGraph(nodes, { x, at: ids(-2) });
  assert.deepEqual(await joined.toArray(), [0, 1, 4, 5]);
  assert.equal(JSON.stringify(await stacked.toArray()), '[[0,4],[1,5]]');
  await assert.rejects(runGraph(nodes, { x, at: ids(3) }), /Position 3 is out of range for a sequence of 3/);
});

test("the operators of onnxruntime's diffusion models", async () => {
  const [x, bias] = [gpu.tensor([[[1, 3, -1, 5]]]), gpu.tensor([1, 0, 2, -5])];
  assertClose(await run('com.microsoft.BiasAdd', [x, bias, x]), [3, 6, 0, 5]);
  // The normal distribution has 0.841345 of its weight below 1.
  assertClose(await run('com.microsoft.BiasSplitGelu', [x, bias]), [2 * 0.841345, 0]);
  const normalised = await run('com.microsoft.GroupNorm', [x.unsqueeze(0), gpu.tensor([1, 2, 3, 4]), bias], {
    groups: 2,
    activation: 0,
  });
  assertClose(normalised, [0, 2, -1, -1], 1e-4);
});

test('integer sums stay exact past the 24 bits of f32', async () => {
  const inner = 2001;
  const [a, b] = [gpu.full([1, inner], 255, 'u8'), gpu.full([inner, 1], 127, 'i8')];
  assert.deepEqual(await run('MatMulInteger', [a, b]), [[inner * 255 * 127]]);
  const [image, weight] = [a, b].map((x) => x.reshape([1, inner, 1]));
  assert.deepEqual(await run('ConvInteger', [image, weight]), [[[inner * 255 * 127]]]);
});
