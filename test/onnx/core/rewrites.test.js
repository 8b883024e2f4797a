// What is recognised in a graph's pieces gives the results of the pieces, and what only looks like it is left alone.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { loadOnnx } from 'freshet/onnx';
import { Node } from '../../../dist/onnx/node.js';
import { Trace } from '../../../dist/tensor/compile/trace.js';
import { tunedDevices } from '../../support/devices.js';
import { array, float, ints, modelOf, ramp, valuesOf } from './build.js';

const [, gpu] = (await tunedDevices()).at(-1);

/** Runs each node as a model of its own, with the constants as inputs, so that nothing can be rewritten. */
async function piecewise({ nodes, constants }, inputs) {
  const values = { ...constants, ...inputs };
  for (const node of nodes) {
    const [name, , , ...names] = [node].flat()[0].split(' ');
    const used = [...new Set(names)];
    const model = await loadOnnx(gpu, modelOf({ inputs: used, outputs: [name], nodes: [node] }));
    const given = used.map((one) => [
      one,
      values[one].dtype === 'bool' && values[one].data
        ? gpu.tensor(values[one].data, { dtype: 'bool', shape: values[one].shape })
        : values[one],
    ]);
    Object.assign(values, await model.run(Object.fromEntries(given)));
    await model.close();
  }
  return (await valuesOf({ y: values.y })).y;
}

/** `expected` is the nodes that run, and 'attention' if that is launched. */
function check(name, graph, inputs, expected) {
  test(name, async (t) => {
    const wanted = await piecewise(graph, inputs);
    const model = await loadOnnx(gpu, modelOf({ ...graph, inputs: Object.keys(inputs), outputs: ['y'] }), {
      precision: 'tf32',
    });
    const [value, record] = [t.mock.method(Node.prototype, 'value'), t.mock.method(Trace.prototype, 'record')];
    const { y } = await valuesOf(model.run(inputs));
    const types = [...new Set(value.mock.calls.map((call) => call.this.proto))].map(({ type }) =>
      type.replace('freshet.', ''),
    );
    const attends = record.mock.calls.some(({ arguments: [, { subject }] }) =>
      /attention/i.test(subject?.program?.name ?? subject?.type),
    );
    assert.equal(typeof expected === 'boolean' ? attends : types.join(' '), expected);
    assert.deepEqual(y.shape, wanted.shape);
    const allowed = gpu.kind === 'cpu' ? 1e-5 : 1e-2;
    for (const [i, one] of wanted.elements.entries())
      assert.ok(Math.abs(y.elements[i] - one) < allowed, `${y.elements[i]}, not ${one}`);
    await model.close();
  });
}

const floats = (values) => Object.fromEntries(Object.entries(values).map(([name, value]) => [name, float(value)]));
const x = ramp(2, 3, 8);

const gelu = (root) => ({
  nodes: ['d = Div x root', 'e = Erf d', 'g = Add e one', 'h = Mul x half', 'y = Mul h g'],
  constants: floats({ root, one: 1, half: 0.5 }),
});
check('GELU', gelu(Math.SQRT2), { x }, 'Gelu');
check('not GELU, by a constant', gelu(Math.SQRT2 - 1e-4), { x }, 'Div Erf Add Mul Mul');
check(
  "GELU by tanh, as a matmul's activation",
  {
    nodes: [
      'm = MatMul x w',
      'b = Add bias m',
      'h = Mul b half',
      'p = Pow b three',
      'c = Mul p cubic',
      's = Add b c',
      'r = Mul s slope',
      't = Tanh r',
      'g = Add t one',
      'y = Mul h g',
    ],
    constants: {
      w: ramp(8, 16),
      bias: ramp(16),
      ...floats({ half: 0.5, three: 3, cubic: 0.044715, slope: Math.sqrt(2 / Math.PI), one: 1 }),
    },
  },
  { x },
  'Linear',
);

test("PyTorch's atan2 is 0 at the origin", async () => {
  const nodes = [
    'd = Div b a',
    't = Atan d',
    'up = Add t pi',
    'down = Sub t pi',
    'high = Greater b zero',
    'far = Where high up down',
    'left = Less a zero',
    'y = Where left far t',
  ];
  const model = await loadOnnx(
    gpu,
    modelOf({ inputs: ['a', 'b'], outputs: ['y'], nodes, constants: floats({ pi: Math.PI, zero: 0 }) }),
  );
  const [a, b] = [
    [0, 0, -1, -1, 2],
    [0, 1, 1, -1, -1],
  ];
  const { y } = await valuesOf(model.run({ a: array('f32', [5], a), b: array('f32', [5], b) }));
  for (const [i, found] of y.elements.entries()) assert.ok(Math.abs(found - Math.atan2(b[i], a[i])) < 1e-6);
  await model.close();
});

const norm = (axis) => ({
  nodes: [
    'm = ReduceMean x k',
    'd = Sub x m',
    'p = Pow d two',
    'v = ReduceMean p k',
    's = Add v epsilon',
    'r = Sqrt s',
    'y = Div d r',
  ],
  constants: { k: ints(axis), ...floats({ two: 2, epsilon: 0.25 }) },
});
check('a layer norm', norm(-1), { x }, 'LayerNorm');
check('a norm along another axis', norm(1), { x }, 'ReduceMean Sub Pow ReduceMean Add Sqrt Div');
check(
  'an RMS norm',
  {
    ...norm(-1),
    nodes: ['p = Mul x x', 'v = ReduceMean p k', 's = Add v epsilon', 'r = Sqrt s', 'i = Reciprocal r', 'y = Mul x i'],
  },
  { x },
  'RMSNorm',
);

check(
  'matmuls of one input, with a bias and a scale or without',
  {
    nodes: ['a = MatMul x u', 'b = Add a bias', 'q = Div b three', 'k = MatMul x w', ['y = Concat q k', { axis: -1 }]],
    constants: { u: ramp(8, 16), w: ramp(8, 4), bias: ramp(16), three: float(3) },
  },
  { x },
  'Linear Columns Columns Concat',
);
check(
  'a product that is used both before and after its bias',
  {
    nodes: [['a = Gemm x w', { transB: 1 }], 'b = Add a bias', 'y = Mul a b'],
    constants: { w: ramp(16, 8), bias: ramp(16) },
  },
  { x: ramp(3, 8) },
  'Linear Add Mul',
);

check(
  'convolutions take in their norms, and keep their channels last',
  {
    nodes: [
      ['c = Conv x w', { pads: [1, 1, 1, 1], strides: [2, 1] }],
      ['n = BatchNormalization c scale shift mean variance', { epsilon: 0.5 }],
      'p = Conv n u shift',
      'm = Mul p each',
      'a = Add m each',
      'r = Relu a',
      'y = Add r n',
    ],
    constants: {
      w: ramp(4, 3, 3, 3),
      u: ramp(4, 4, 1, 1),
      scale: ramp(4),
      shift: ramp(4),
      mean: array('f32', [4], [1, 0, -1, 2]),
      variance: array('f32', [4], [1, 2, 3, 4]),
      each: ramp(1, 4, 1, 1),
    },
  },
  { x: ramp(2, 3, 5, 4) },
  'Transpose ChannelsLastConv Linear Add Transpose',
);

const heads = { q: ramp(2, 2, 3, 8), k: ramp(2, 2, 8, 5), v: ramp(2, 2, 5, 4) };
const attending = (middle, constants, last = ['w = Softmax z']) => ({
  nodes: ['s = MatMul q k', ...middle, ...last, 'y = MatMul w v'],
  constants,
});
const keep = array('bool', [3, 5], [1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 1, 1, 1]);
const low = float(-3.4e38);
check(
  'attention with a scale and a mask',
  attending(['d = Div s three', 'z = Add mask d'], { three: float(3), mask: ramp(2, 1, 1, 5) }),
  heads,
  true,
);
check(
  'attention that fills its masked scores',
  attending(['a = Add s mask', 'z = Where keep a low'], { mask: ramp(3, 1), keep, low }),
  heads,
  true,
);
check(
  'attention with a mask that is added before its scale',
  attending(['a = Add s mask', 'z = Mul a three'], { three: float(3), mask: ramp(5) }),
  heads,
  false,
);
check(
  'attention that fills scores with a small number',
  attending(['z = Where keep s low'], { keep, low: float(-2) }),
  heads,
  false,
);
check('a softmax over the queries', attending([], {}, [['w = Softmax s', { axis: 2 }]]), heads, false);
check(
  'attention whose rows and heads are one axis',
  attending(['p = Reshape s parted', 'a = Add p mask', 'z = Reshape a merged'], {
    parted: ints(2, 2, 3, 5),
    merged: ints(4, 3, 5),
    mask: ramp(2, 1, 3, 5),
  }),
  { q: ramp(4, 3, 8), k: ramp(4, 8, 5), v: ramp(4, 5, 4) },
  true,
);
check(
  'scores that are masked again after their rows and heads are parted another way',
  attending(['a = Add s mask', 'p = Reshape a parted', 'b = Add p other', 'z = Reshape b usual'], {
    mask: ramp(2, 1, 3, 5),
    parted: ints(1, 4, 3, 5),
    other: ramp(1, 4, 3, 5),
    usual: ints(2, 2, 3, 5),
  }),
  heads,
  false,
);
check(
  'attention that gives zeros to a query with no keys',
  attending(['z = Where keep s never'], { keep, never: float(-Infinity), zero: float(0) }, [
    'p = Softmax z',
    'n = IsNaN p',
    'w = Where n zero p',
  ]),
  heads,
  true,
);
