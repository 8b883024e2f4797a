// Each ONNX operator in terms of the public API. An entry takes the inputs as tensors, the attributes, and the inputs' data.

import assert from 'node:assert/strict';
import { concat, tensorScatter } from 'freshet';
import { attention, BatchNorm, rotary } from 'freshet/nn';

const axesFrom = (x, axis = -1) => x.shape.map((_, i) => i).slice(axis);

const method =
  (name) =>
  ([x, ...others]) =>
    x[name](...others);
const methods = (names) => Object.fromEntries(Object.entries(names).map(([op, name]) => [op, method(name)]));
const reduction =
  (name) =>
  ([x], { axes, keepdims = 1 }, [, given]) =>
    x[name](given?.length ? given : axes, { keepDims: keepdims === 1 });

/** ONNX lists all the starts and then all the ends. */
const widthsOf = (pads) => pads.slice(0, pads.length / 2).map((before, i) => [before, pads[pads.length / 2 + i]]);

function window({ strides = 1, dilations, pads = [0, 0, 0, 0], ceil_mode }) {
  assert.deepEqual(pads.slice(0, 2), pads.slice(2));
  return { stride: strides, dilation: dilations, padding: pads.slice(0, 2), ceil: ceil_mode === 1 };
}

export const OPERATORS = {
  ...methods({
    Abs: 'abs',
    Add: 'add',
    Equal: 'eq',
    Erf: 'erf',
    Exp: 'exp',
    Greater: 'gt',
    Less: 'lt',
    Log: 'log',
    MatMul: 'matmul',
  }),
  ...methods({
    Mul: 'mul',
    Neg: 'neg',
    Relu: 'relu',
    Sigmoid: 'sigmoid',
    Sqrt: 'sqrt',
    Sub: 'sub',
    Tanh: 'tanh',
    Where: 'where',
    Clip: 'clamp',
  }),
  ...{
    ReduceMax: reduction('max'),
    ReduceMean: reduction('mean'),
    ReduceMin: reduction('min'),
    ReduceSum: reduction('sum'),
  },
  Div: ([a, b]) => a.div(b, a.dtype[0] === 'f' ? {} : { rounding: 'trunc' }),
  Pow: ([a, b]) => a.pow(b).cast(a.dtype),
  Max: (inputs) => inputs.reduce((a, b) => a.maximum(b)),
  Min: (inputs) => inputs.reduce((a, b) => a.minimum(b)),
  ArgMax: ([x], { axis = 0, keepdims = 1 }) => x.argmax(axis, { keepDims: keepdims === 1 }),
  Softmax: ([x], { axis }) => x.softmax(axis),
  LogSoftmax: ([x], { axis }) => x.logSoftmax(axis),
  CumSum: ([x], _, [, [axis]]) => x.cumsum(axis),
  TopK: ([x], { axis, largest = 1 }, [, [k]]) => Object.values(x.topK(k, axis, { largest: largest === 1 })),
  Concat: (inputs, { axis }) => concat(inputs, axis),
  Reshape: ([x], _, [, shape]) => x.reshape(shape),
  Transpose: ([x], { perm }) => x.permute(perm ?? x.shape.map((_, i) => i).reverse()),
  Slice: ([x], _, [, starts, ends, axes, steps]) =>
    starts.reduce((part, start, i) => part.slice(axes?.[i] ?? i, start, ends[i], steps?.[i]), x),
  Pad([x, , value], { mode }, [, pads, , axes]) {
    const given = widthsOf(pads);
    const widths = x.shape.map(
      (_, axis) =>
        given[axes ? axes.findIndex((one) => (one + x.shape.length) % x.shape.length === axis) : axis] ?? [0, 0],
    );
    return x.pad(widths, { mode, value });
  },
  Gather: ([x, indices], { axis }) => x.take(indices, axis),
  GatherElements: ([x, indices], { axis = 0 }) => x.takeAlong(indices, axis),
  ScatterElements: ([x, indices, updates], { axis = 0, reduction }) =>
    x.scatter(indices, updates, axis, { reduce: reduction }),
  Gemm([a, b, c], { alpha = 1, beta = 1, transA, transB }) {
    const product = (transA ? a.transpose() : a).matmul(transB ? b.transpose() : b).mul(alpha);
    return c ? product.add(c.mul(beta)) : product;
  },
  Conv: ([x, weight, bias], { strides, dilations, group, pads = [0, 0, 0, 0] }) =>
    x.pad(widthsOf(pads)).conv2d(weight, { bias, stride: strides, dilation: dilations, groups: group }),
  MaxPool: ([x], attributes) => x.maxPool2d(attributes.kernel_shape, window(attributes)),
  AveragePool: ([x], attributes) =>
    x.avgPool2d(attributes.kernel_shape, { ...window(attributes), countPadding: attributes.count_include_pad === 1 }),
  BatchNormalization([x, ...given], { epsilon, training_mode }) {
    const layer = new BatchNorm(x.shape[1], x.device, { eps: epsilon });
    for (const [i, name] of ['weight', 'bias', 'runningMean', 'runningVariance'].entries())
      layer[name].assign(given[i]);
    return layer.forward(x, { training: training_mode === 1 });
  },
  Attention([q, k, v, mask, key, value, lengths], { is_causal, scale, q_num_heads, kv_num_heads }) {
    const options = { mask, lengths, scale, causal: is_causal === 1, heads: q_num_heads, kvHeads: kv_num_heads };
    if (key === undefined) return attention(q, k, v, options);
    const { output, present } = attention(q, k, v, { ...options, past: { key, value } });
    return [output, present.key, present.value];
  },
  TensorScatter: ([cache, update, indices], { axis, mode }) => tensorScatter(cache, update, indices, { axis, mode }),
  RotaryEmbedding: ([x, cos, sin, positions], { interleaved, num_heads }) =>
    rotary(x, cos, sin, { positions, interleaved: interleaved === 1, heads: num_heads }),
  LayerNormalization: ([x, scale, shift], { axis, epsilon }) =>
    x.layerNorm({ scale, shift, axis: axesFrom(x, axis), epsilon }),
  RMSNormalization: ([x, scale], { axis, epsilon }) => x.rmsNorm({ scale, axis: axesFrom(x, axis), epsilon }),
  Gelu: ([x], { approximate }) => x.gelu({ approximate }),
};
