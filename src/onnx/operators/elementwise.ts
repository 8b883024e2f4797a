// Arithmetic, comparisons and activations.

import { isFloat } from '../../base/dtype.js';
import type { Tensor } from '../../index.js';
import type { Node, Operator } from '../node.js';
import { asType, choiceOf, flag, type Operators, wide, widely } from './operands.js';

type Methods<Signature> = { [Name in keyof Tensor]: Tensor[Name] extends Signature ? Name : never }[keyof Tensor];

const unary =
  (method: Methods<() => Tensor>): Operator =>
  (node) =>
    node.tensor(0)[method]();

const binary =
  (method: Methods<(other: Tensor) => Tensor>): Operator =>
  (node) =>
    node.tensor(0)[method](node.tensor(1) as never);

const variadic =
  (method: 'add' | 'maximum' | 'minimum'): Operator =>
  (node) =>
    node.tensors().reduce((a, b) => a[method](b));

const withSignOf = (magnitude: Tensor, x: Tensor): Tensor => x.lt(0).where(magnitude.neg(), magnitude);

export const hardSigmoid = (x: Tensor, alpha: number, beta: number): Tensor => x.mul(alpha).add(beta).clamp(0, 1);
export const softsign = (x: Tensor): Tensor => x.div(x.abs().add(1));

const swish = (x: Tensor, alpha: number): Tensor => (alpha === 1 ? x.silu() : x.mul(x.mul(alpha).sigmoid()));
const gelu = (x: Tensor, node: Node): Tensor =>
  x.gelu({ approximate: choiceOf(node, 'approximate', ['none', 'tanh']) });
const biased = (node: Node): Tensor => (node.has(1) ? node.tensor(0).add(node.tensor(1)) : node.tensor(0));

/** Past this, x² + 1 is x² in f64, and soon overflows in f32. */
const LARGE = 2 ** 28;

function asinh(x: Tensor): Tensor {
  const size = x.abs();
  const usual = size.add(x.square().div(x.square().add(1).sqrt().add(1))).log1p();
  return withSignOf(size.gt(LARGE).where(size.log().add(Math.LN2), usual), x);
}

function acosh(x: Tensor): Tensor {
  const excess = x.sub(1);
  const usual = excess.add(excess.sqrt().mul(x.add(1).sqrt())).log1p();
  return x.gt(LARGE).where(x.log().add(Math.LN2), usual);
}

/** Exports write squares and cubes as powers, and a product is many times cheaper than `pow`. */
function power(node: Node): Tensor {
  const x = node.tensor(0);
  const known = node.known(1);
  if (isFloat(x.dtype) && known?.elements.length === 1 && known.shape.length <= x.shape.length) {
    const [exponent] = known.elements;
    if (exponent === 1) return x;
    if (exponent === 2) return x.square();
    if (exponent === 3) return asType(wide(x).square().mul(x), x.dtype);
  }
  const exponent = node.tensor(1);
  const base = isFloat(exponent.dtype) && !isFloat(x.dtype) ? x.cast('f64') : x;
  return asType(base.pow(exponent), x.dtype);
}

function remainder(node: Node): Tensor {
  const [a, b] = node.tensors();
  if (!flag(node, 'fmod')) return a.mod(b);
  return isFloat(a.dtype) ? withSignOf(a.abs().mod(b.abs()), a) : a.sub(a.div(b, { rounding: 'trunc' }).mul(b));
}

function clip(node: Node): Tensor {
  const [least, most] = ['min', 'max'].map((name, i) =>
    node.hasAttribute(name) ? node.float(name) : node.optional(i + 1)?.reshape([]),
  );
  return node.tensor(0).clamp(least, most);
}

export const ELEMENTWISE: Operators = {
  Abs: unary('abs'),
  Acos: unary('acos'),
  Asin: unary('asin'),
  Atan: unary('atan'),
  BitwiseNot: unary('bitwiseNot'),
  Ceil: unary('ceil'),
  Cos: unary('cos'),
  Cosh: unary('cosh'),
  Exp: unary('exp'),
  Expm1: unary('expm1'),
  Floor: unary('floor'),
  IsNaN: unary('isNaN'),
  Log: unary('log'),
  Log1p: unary('log1p'),
  Neg: unary('neg'),
  Not: unary('not'),
  Reciprocal: unary('reciprocal'),
  Relu: unary('relu'),
  Round: unary('round'),
  Sigmoid: unary('sigmoid'),
  Sign: unary('sign'),
  Sin: unary('sin'),
  Sinh: unary('sinh'),
  Softplus: unary('softplus'),
  Sqrt: unary('sqrt'),
  Tan: unary('tan'),
  Tanh: unary('tanh'),
  Erf: widely((x) => x.erf()),
  Acosh: widely(acosh),
  Asinh: widely(asinh),
  Atanh: widely((x) => x.log1p().sub(x.neg().log1p()).mul(0.5)),
  IsInf(node) {
    const x = wide(node.tensor(0));
    const [positive, negative] = ['detect_positive', 'detect_negative'].map((name) => flag(node, name, 1));
    if (positive && negative) return x.abs().eq(Infinity);
    return positive || negative ? x.eq(positive ? Infinity : -Infinity) : node.device.zeros(x.lengths, 'bool');
  },

  Add: binary('add'),
  And: binary('and'),
  BitwiseAnd: binary('bitwiseAnd'),
  BitwiseOr: binary('bitwiseOr'),
  BitwiseXor: binary('bitwiseXor'),
  Equal: binary('eq'),
  Greater: binary('gt'),
  GreaterOrEqual: binary('ge'),
  Less: binary('lt'),
  LessOrEqual: binary('le'),
  Mul: binary('mul'),
  Or: binary('or'),
  Sub: binary('sub'),
  Xor: binary('xor'),
  BitShift: (node) =>
    binary(choiceOf(node, 'direction', ['LEFT', 'RIGHT']) === 'LEFT' ? 'shiftLeft' : 'shiftRight')(node),
  Div: (node) => node.tensor(0).div(node.tensor(1), isFloat(node.dtype(0)) ? {} : { rounding: 'trunc' }),
  Mod: remainder,
  Pow: power,
  Max: variadic('maximum'),
  Min: variadic('minimum'),
  Sum: variadic('add'),
  Mean: widely((x, node) =>
    node
      .tensors(1)
      .reduce((a, b) => a.add(b), x)
      .div(node.inputCount),
  ),
  Clip: clip,
  Where: (node) => node.tensor(0).where(node.tensor(1), node.tensor(2)),

  Celu: widely((x, node) => x.gt(0).where(x, x.div(node.float('alpha', 1)).expm1().mul(node.float('alpha', 1)))),
  Elu: widely((x, node) => x.elu(node.float('alpha', 1))),
  Gelu: (node) => gelu(node.tensor(0), node),
  GeGLU: widely((x, node) => gelu(x, node).mul(node.tensor(1))),
  HardSigmoid: widely((x, node) => hardSigmoid(x, node.float('alpha', 0.2), node.float('beta', 0.5))),
  HardSwish: widely((x) => x.mul(hardSigmoid(x, 1 / 6, 0.5))),
  LeakyRelu: (node) => node.tensor(0).leakyRelu(node.float('alpha', 0.01)),
  Mish: widely((x) => x.mul(x.softplus().tanh())),
  PRelu(node) {
    const [x, slope] = node.tensors();
    return x.lt(0).where(x.mul(slope), x);
  },
  Selu: widely((x, node) =>
    x.elu(node.float('alpha', 1.6732632423543772)).mul(node.float('gamma', 1.0507009873554805)),
  ),
  Shrink: widely((x, node) => {
    const [bias, limit] = [node.float('bias', 0), node.float('lambd', 0.5)];
    return x.lt(-limit).where(x.add(bias), x.gt(limit).where(x.sub(bias), 0));
  }),
  Softsign: widely(softsign),
  SwiGLU: widely((x, node) => swish(x, node.float('alpha', 1)).mul(node.tensor(1))),
  Swish: widely((x, node) => swish(x, node.float('alpha', 1))),
  ThresholdedRelu: widely((x, node) => x.gt(node.float('alpha', 1)).where(x, 0)),

  'ai.onnx.ml.Binarizer': (node) => node.tensor(0).gt(node.float('threshold', 0)).cast(node.dtype(0)),
  'com.microsoft.BiasAdd': variadic('add'),
  'com.microsoft.BiasGelu': (node) => biased(node).gelu(),
  'com.microsoft.BiasSplitGelu'(node) {
    const [value, gate] = biased(node).split(2, -1);
    return value.mul(gate.gelu());
  },
  'com.microsoft.FastGelu': (node) => biased(node).gelu({ approximate: 'tanh' }),
  'com.microsoft.Gelu': unary('gelu'),
  'com.microsoft.QuickGelu': widely((x, node) => swish(x, node.float('alpha', 1.702))),
};
