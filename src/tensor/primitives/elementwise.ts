// Elementwise primitives.

import { DTYPES, type DType, isFloat } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import { GELU, type Operator } from '../operators.js';
import type { Gradient, Operand, Primitive } from '../primitive.js';
import { floating, numeric, promote } from '../promotion.js';
import { broadcastShapes } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { accumulatorOf, cast, constant, copy, map, type Value } from '../value.js';

/** Keep whole numbers whole, as JavaScript's arithmetic would. */
const CLOSED: readonly Operator[] = ['add', 'sub', 'mul', 'neg', 'square', 'abs', 'relu', 'maximum', 'minimum'];

const DIVIDING: readonly Operator[] = ['quotient', 'floorDiv', 'mod', 'pow'];

/** The second operand of an op on integers, with a check if the op could divide by zero. A negative power divides too. */
function checkedDivisor(name: Operator, a: Value, b: Value): Value {
  const { node } = b;
  const { dtype } = node;
  const isPower = name === 'pow';
  const isSafe = node.kind === 'constant' && (isPower ? node.value >= 0 : Number(node.value) !== 0);
  if (isSafe || sizeOf(a.shape) === 0) return b;
  const zero = constant(0, dtype);
  const nonZero = map('ne', 'bool', isPower ? a : b, zero);
  return map('checkDivisor', dtype, b, isPower ? map('or', 'bool', nonZero, map('ge', 'bool', b, zero)) : nonZero);
}

function elementwise(name: Operator, typing: (dtype: DType) => DType, gradient: Gradient): Primitive {
  return {
    name,
    gradient,
    recent: undefined,
    build(operands) {
      if (operands.every((operand) => operand.weak)) {
        const whole = CLOSED.includes(name) && operands.every((operand) => operand.weak === 'integer');
        return { ...map(name, 'f64', ...operands), weak: whole ? 'integer' : 'fraction' };
      }
      const dtype = typing(promote(operands));
      // Beside 16-bit floats a number stays f32, or a scale such as 65536 would overflow before it was used.
      const ofNumbers = isFloat(dtype) ? accumulatorOf(dtype) : dtype;
      const typed = operands.map((operand) => cast(operand, operand.weak ? ofNumbers : dtype));
      if (!isFloat(dtype) && DIVIDING.includes(name)) {
        broadcastShapes(
          typed.map(({ shape }) => shape),
          name,
        );
        typed[1] = checkedDivisor(name, typed[0], typed[1]);
      }
      return map(name, dtype, ...typed);
    },
  };
}

function comparison(name: Operator): Primitive {
  return {
    name,
    recent: undefined,
    build(operands) {
      // f64 holds any number, and any integer of up to 32 bits, so that u8 can be compared with 256.
      const widens = ({ weak, node }: Value): boolean =>
        weak !== undefined || (!isFloat(node.dtype) && DTYPES[node.dtype].bytes < 8);
      const promoted = operands.some(({ weak }) => weak) && operands.every(widens) ? 'f64' : promote(operands);
      // Beside a fraction, a 64-bit integer would become f32, and lose the digits that decide.
      const dtype =
        isFloat(promoted) && operands.every(({ weak, node }) => weak || !isFloat(node.dtype)) ? 'f64' : promoted;
      return map(name, 'bool', ...operands.map((operand) => cast(operand, dtype)));
    },
  };
}

function unary(
  name: Operator,
  typing: (dtype: DType) => DType,
  gradient: (grad: Tensor, x: Tensor, y: Tensor) => Tensor,
): Primitive {
  return elementwise(name, typing, (grad, _, [x], y) => gradient(grad, x as Tensor, y));
}

type Derivative = (grad: Tensor, a: Tensor, b: Operand, y: Tensor) => Tensor;

/** The first operand is always a tensor. The second's gradient is asked for only when it is one too. */
function binary(name: Operator, typing: (dtype: DType) => DType, ...derivatives: [Derivative, Derivative]): Primitive {
  return elementwise(name, typing, (grad, index, [a, b], y) => derivatives[index](grad, a as Tensor, b, y));
}

/** A tie gives half to each side. */
function winner(grad: Tensor, wins: Tensor, ties: Tensor): Tensor {
  return ties.where(grad.mul(0.5), wins.where(grad, 0));
}

function powerByBase(grad: Tensor, a: Tensor, b: Operand): Tensor {
  if (typeof b !== 'object') return Number(b) === 0 ? grad.mul(0) : grad.mul(a.pow(Number(b) - 1).mul(b));
  return b.eq(0).where(0, grad.mul(a.pow(b.sub(1)).mul(b)));
}

/** Gradients of several steps are worked out in at least 32 bits, and rounded once. */
export function widened(x: Tensor): Tensor {
  return DTYPES[x.dtype].bytes < 4 ? x.cast('f32') : x;
}

/** The derivative of x times a gate, which is the sigmoid of something whose own derivative is `inner`. */
function gatedSlope(x: Tensor, gate: Tensor, inner: Operand): Tensor {
  return gate.mul(x.mul(gate.neg().add(1)).mul(inner).add(1));
}

function geluSlope(x: Tensor): Tensor {
  const density = x
    .square()
    .mul(-0.5)
    .exp()
    .mul(1 / Math.sqrt(2 * Math.PI));
  return x.mul(Math.SQRT1_2).erf().add(1).mul(0.5).add(x.mul(density));
}

function geluTanhSlope(x: Tensor): Tensor {
  const times = (cubic: number): Tensor =>
    x
      .square()
      .mul(cubic)
      .add(1)
      .mul(2 * GELU.slope);
  return gatedSlope(x, x.mul(times(GELU.cubic)).sigmoid(), times(3 * GELU.cubic));
}

/** Rounds floats, and leaves integers as they are. */
function stepwise(name: Operator): Primitive {
  const { build } = elementwise(name, numeric, () => undefined);
  return {
    name,
    build: ([x], target) => (isFloat(x.node.dtype) ? build([x], target) : copy(x)),
    gradient: () => undefined,
  };
}

/** Anything but zero is true. */
function logical(name: Operator): Primitive {
  return { name, build: (operands) => map(name, 'bool', ...operands.map(truthOf)) };
}

export function truthOf(x: Value): Value {
  return x.node.dtype === 'bool' ? x : map('ne', 'bool', x, constant(0, x.node.dtype));
}

function squaredLength(a: Tensor, b: Operand): Tensor {
  return widened(a)
    .square()
    .add(typeof b === 'object' ? widened(b).square() : Number(b) ** 2);
}

export const ELEMENTWISE = {
  add: binary(
    'add',
    numeric,
    (grad) => grad,
    (grad) => grad,
  ),
  sub: binary(
    'sub',
    numeric,
    (grad) => grad,
    (grad) => grad.neg(),
  ),
  mul: binary(
    'mul',
    numeric,
    (grad, _, b) => grad.mul(b),
    (grad, a) => grad.mul(a),
  ),
  div: binary(
    'div',
    floating,
    (grad, _, b) => grad.div(b),
    (grad, _, b, y) => grad.mul(y).div(b).neg(),
  ),
  pow: binary('pow', numeric, powerByBase, (grad, a, _, y) => a.eq(0).where(0, grad.mul(y).mul(a.log()))),
  maximum: binary(
    'maximum',
    numeric,
    (grad, a, b) => winner(grad, a.gt(b), a.eq(b)),
    (grad, a, b) => winner(grad, a.lt(b), a.eq(b)),
  ),
  minimum: binary(
    'minimum',
    numeric,
    (grad, a, b) => winner(grad, a.lt(b), a.eq(b)),
    (grad, a, b) => winner(grad, a.gt(b), a.eq(b)),
  ),
  eq: comparison('eq'),
  ne: comparison('ne'),
  lt: comparison('lt'),
  le: comparison('le'),
  gt: comparison('gt'),
  ge: comparison('ge'),
  neg: unary('neg', numeric, (grad) => grad.neg()),
  square: unary('square', numeric, (grad, x) => grad.mul(x).mul(2)),
  abs: unary('abs', numeric, (grad, x) => x.gt(0).where(grad, x.lt(0).where(grad.neg(), 0))),
  relu: unary('relu', numeric, (grad, _, y) => y.le(0).where(0, grad)),
  sqrt: unary('sqrt', floating, (grad, _, y) => grad.div(y).mul(0.5)),
  exp: unary('exp', floating, (grad, _, y) => grad.mul(y)),
  log: unary('log', floating, (grad, x) => grad.div(x)),
  tanh: unary('tanh', floating, (grad, _, y) => grad.mul(y.square().neg().add(1))),
  sigmoid: unary('sigmoid', floating, (grad, _, y) => grad.mul(y).mul(y.neg().add(1))),
  rsqrt: unary('rsqrt', floating, (grad, _, y) => grad.mul(y.square().mul(y)).mul(-0.5)),
  erf: unary('erf', floating, (grad, x) =>
    grad.mul(
      widened(x)
        .square()
        .neg()
        .exp()
        .mul(2 / Math.sqrt(Math.PI)),
    ),
  ),
  sin: unary('sin', floating, (grad, x) => grad.mul(x.cos())),
  cos: unary('cos', floating, (grad, x) => grad.mul(x.sin()).neg()),
  silu: unary('silu', floating, (grad, x) => grad.mul(gatedSlope(widened(x), widened(x).sigmoid(), 1))),
  gelu: unary('gelu', floating, (grad, x) => grad.mul(geluSlope(widened(x)))),
  geluTanh: unary('geluTanh', floating, (grad, x) => grad.mul(geluTanhSlope(widened(x)))),
  floor: stepwise('floor'),
  ceil: stepwise('ceil'),
  trunc: stepwise('trunc'),
  round: stepwise('round'),
  sign: elementwise('sign', numeric, () => undefined),
  log1p: unary('log1p', floating, (grad, x) => grad.div(widened(x).add(1))),
  expm1: unary('expm1', floating, (grad, x) => grad.mul(x.exp())),
  log2: unary('log2', floating, (grad, x) => grad.div(x).mul(Math.LOG2E)),
  log10: unary('log10', floating, (grad, x) => grad.div(x).mul(Math.LOG10E)),
  tan: unary('tan', floating, (grad, _, y) => grad.mul(widened(y).square().add(1))),
  asin: unary('asin', floating, (grad, x) => grad.mul(widened(x).square().neg().add(1).rsqrt())),
  acos: unary('acos', floating, (grad, x) => grad.mul(widened(x).square().neg().add(1).rsqrt()).neg()),
  atan: unary('atan', floating, (grad, x) => grad.div(widened(x).square().add(1))),
  sinh: unary('sinh', floating, (grad, x) => grad.mul(x.cosh())),
  cosh: unary('cosh', floating, (grad, x) => grad.mul(x.sinh())),
  softplus: unary('softplus', floating, (grad, x) => grad.mul(x.sigmoid())),
  atan2: binary(
    'atan2',
    floating,
    (grad, a, b) => grad.mul(b).div(squaredLength(a, b)),
    (grad, a, b) => grad.mul(a).div(squaredLength(a, b)).neg(),
  ),
  mod: binary(
    'mod',
    numeric,
    (grad) => grad,
    (grad, a, b) => grad.mul(a.div(b, { rounding: 'floor' })).neg(),
  ),
  quotient: elementwise('quotient', numeric, () => undefined),
  floorDiv: elementwise('floorDiv', numeric, () => undefined),
  and: logical('and'),
  or: logical('or'),
  xor: logical('ne'),
  isFinite: { name: 'isFinite', build: ([x]) => map('isFinite', 'bool', cast(x, floating(x.node.dtype))) } as Primitive,
} as const;

export const WHERE: Primitive = {
  name: 'where',
  build([condition, ...choices]) {
    if (condition.node.dtype !== 'bool') {
      throw new TypeError(`where needs a bool condition, not ${condition.node.dtype}. Compare first, as in x.ne(0).`);
    }
    const dtype = promote(choices);
    return map('where', dtype, condition, ...choices.map((choice) => cast(choice, dtype)));
  },
  gradient: (grad, index, [condition]) =>
    index === 1 ? (condition as Tensor).where(grad, 0) : (condition as Tensor).where(0, grad),
};

const casts = new Map<DType, Primitive>();

/** Always makes a new, contiguous tensor. */
export function castTo(dtype: DType): Primitive {
  const primitive = casts.get(dtype) ?? {
    name: 'cast',
    detail: dtype,
    build: ([x]) => copy(cast(x, dtype)),
    gradient: (grad) => grad,
  };
  casts.set(dtype, primitive);
  return primitive;
}
