// Linear quantisation, and the operators that dequantise, apply a float operator and quantise again.

import { type DType, isFloat } from '../../../base/dtype.js';
import { productOf } from '../../../base/length.js';
import { concat, type Tensor } from '../../../index.js';
import type { Node, Operator } from '../../node.js';
import { convert, typedBy, typeOf } from '../casts.js';
import { averagePool, globalAveragePool } from '../images/pooling.js';
import { along, asType, axisOf, flag, moveAxis, type Operators, rankOf, wide } from '../operands.js';
import { overRows } from '../reductions.js';
import { repeated } from '../shapes.js';

/** A scale or a zero point, shaped for `x`: one in all, one for each place along an axis, or one for each block of places. */
export function spread(given: Tensor, x: Tensor, axis: number, block = 0): Tensor {
  if (productOf(given.lengths).equals(1)) return given.reshape([]);
  const at = axisOf(axis, rankOf(x));
  if (block > 0) return repeated(given, at, block).slice(at, 0, x.lengths[at]);
  return along(given, at, rankOf(x));
}

/** The differences from the zero point, as f32, which holds those of 8 and 16 bits exactly. */
export const centred = (x: Tensor, zero: Tensor | undefined): Tensor => (zero ? wide(x).sub(wide(zero)) : wide(x));

export const dequantised = (x: Tensor, scale: Tensor, zero: Tensor | undefined): Tensor => centred(x, zero).mul(scale);

/** `steps` is the value over its scale. A cast to an integer saturates. */
export function quantised(
  node: Node,
  steps: Tensor,
  zero: Tensor | undefined,
  dtype: DType = zero?.dtype ?? 'u8',
): Tensor {
  const rounded = isFloat(dtype) ? wide(steps) : wide(steps).round();
  return convert(node, zero ? rounded.add(wide(zero)) : rounded, dtype);
}

/** The u8 form of a tensor, over a range that includes zero, with its scale and its zero point. */
export function quantiseDynamically(node: Node, x: Tensor): Tensor[] {
  const isEmpty = productOf(x.lengths).equals(0);
  const [least, most] = isEmpty ? [x.sum(), x.sum()] : [x.min().minimum(0), x.max().maximum(0)];
  const scale = most.eq(least).where(1, most.sub(least).div(255));
  const zero = least.neg().div(scale).round().cast('u8');
  return [quantised(node, x.div(scale), zero), scale, zero];
}

function parametersOf(node: Node, x: Tensor): [scale: Tensor, zero: Tensor | undefined] {
  const shaped = (input: number): Tensor =>
    spread(node.tensor(input), x, node.int('axis', 1), node.int('block_size', 0));
  return [shaped(1), node.has(2) ? shaped(2) : undefined];
}

const quantizeLinear = typedBy('output_dtype', (node) => {
  const x = node.tensor(0);
  const [scale, zero] = parametersOf(node, x);
  // As in onnxruntime, narrow floats are divided in f32 unless the node says otherwise.
  const precision = typeOf(node, 'precision', 'f32');
  const steps = asType(x, precision).div(asType(scale, precision));
  const y = quantised(node, steps, zero, typeOf(node, 'output_dtype', zero?.dtype ?? 'u8'));
  // A zero point of 2 or 4 bits was widened at load, and its own type sets the range.
  const levels = 2 ** (node.packedBits(2) ?? 0);
  if (levels === 1) return y;
  return y.dtype === 'i8' ? y.clamp(-levels / 2, levels / 2 - 1) : y.minimum(levels - 1);
});

const dequantizeLinear = typedBy('output_dtype', (node) => {
  const x = node.tensor(0);
  return asType(dequantised(x, ...parametersOf(node, x)), typeOf(node, 'output_dtype', node.dtype(1)));
});

/** An input that its scale and its zero point follow. */
const realInput = (node: Node, input: number): Tensor =>
  dequantised(node.tensor(input), node.tensor(input + 1).reshape([]), node.optional(input + 2)?.reshape([]));

/** The result, by the scale at this input and the zero point after it. */
const requantised = (node: Node, y: Tensor, input: number, dtype: DType): Tensor =>
  quantised(node, y.div(node.tensor(input).reshape([])), node.optional(input + 1)?.reshape([]), dtype);

const unary =
  (compute: (x: Tensor, node: Node) => Tensor): Operator =>
  (node) =>
    requantised(node, compute(realInput(node, 0), node), 3, node.dtype(0));

const binary =
  (method: 'add' | 'mul'): Operator =>
  (node) =>
    requantised(node, realInput(node, 0)[method](realInput(node, 3)), 6, node.dtype(0));

const pooling = (pool: (x: Tensor, node: Node) => Tensor): Operator =>
  unary((x, node) => {
    const channel = flag(node, 'channels_last') ? rankOf(x) - 1 : 1;
    return moveAxis(pool(moveAxis(x, channel, 1), node), 1, channel);
  });

export const LINEAR_QUANTISATION: Operators = {
  QuantizeLinear: quantizeLinear,
  DequantizeLinear: dequantizeLinear,
  DynamicQuantizeLinear: (node) => quantiseDynamically(node, node.tensor(0)),
  'com.microsoft.QuantizeLinear': quantizeLinear,
  'com.microsoft.DequantizeLinear': dequantizeLinear,
  'com.microsoft.QLinearAdd': binary('add'),
  'com.microsoft.QLinearMul': binary('mul'),
  'com.microsoft.QLinearSigmoid': unary((x) => x.sigmoid()),
  'com.microsoft.QLinearLeakyRelu': unary((x, node) => x.leakyRelu(node.float('alpha', 0.01))),
  'com.microsoft.QLinearSoftmax': unary((x, node) =>
    overRows(x, axisOf(node.int('axis', -1), rankOf(x)), node.int('opset'), (rows, axis) => rows.softmax(axis)),
  ),
  'com.microsoft.QLinearAveragePool': pooling(averagePool),
  'com.microsoft.QLinearGlobalAveragePool': pooling(globalAveragePool),
  'com.microsoft.QLinearConcat'(node) {
    const parts = Array.from({ length: (node.inputCount - 2) / 3 }, (_, i) => realInput(node, 2 + 3 * i));
    return requantised(node, concat(parts, node.int('axis')), 0, node.dtype(2));
  },
  'com.microsoft.QLinearWhere': (node) =>
    requantised(node, node.tensor(0).where(realInput(node, 1), realInput(node, 4)), 7, node.dtype(1)),
};
