// Elementwise primitives.

import { accumulatorOf, byDType, DTYPES, type DType, isFloat, isFp8, isHalfFloat } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import { GELU, type Operator, SATURATED } from '../fusion/operators.js';
import { type Gradient, type Operand, PASS_ON, type Primitive } from '../primitive.js';
import { floating, numeric, promote } from '../promotion.js';
import { broadcastShapes } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { cast, constant, copy, map, type Value } from '../value.js';
import { withFusedGradient } from './fused-gradient.js';

/** The operators that keep integers integral, as JavaScript's arithmetic would. */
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
      // In fp8, a number such as 1000 or Infinity would saturate and equal 448.
      return map(name, 'bool', ...operands.map((operand) => cast(operand, isFp8(dtype) ? 'f32' : dtype)));
    },
  };
}

function unary(
  name: Operator,
  typing: (dtype: DType) => DType,
  gradient: (grad: Tensor, x: Tensor, y: Tensor) => Tensor,
): Primitive {
  return withFusedGradient(elementwise(name, typing, (grad, _, [x], y) => gradient(grad, x as Tensor, y)));
}

type Derivative = (grad: Tensor, a: Tensor, b: Operand, y: Tensor) => Tensor | undefined;

/** The first operand is always a tensor. The second's gradient is asked for only when it is one too. */
function binary(name: Operator, typing: (dtype: DType) => DType, ...derivatives: [Derivative, Derivative]): Primitive {
  return withFusedGradient(
    elementwise(name, typing, (grad, index, [a, b], y) => derivatives[index](grad, a as Tensor, b, y)),
  );
}

/**
 * The chain rule's product. Where `grad` is zero the element does not affect the loss, as in the unused side of a `where`,
 * so the result is zero even if the slope is infinite or NaN. Its own gradient is that of any product.
 */
export function chain(grad: Tensor, slope: Operand): Tensor {
  return grad.apply(ELEMENTWISE.chain, slope);
}

/** The same for a slope of one over `divisor`. */
export function chainDiv(grad: Tensor, divisor: Operand): Tensor {
  return grad.apply(ELEMENTWISE.chainDiv, divisor);
}

const OF_PRODUCT: [Derivative, Derivative] = [(grad, _, b) => chain(grad, b), (grad, a) => chain(grad, a)];

const OF_QUOTIENT: [Derivative, Derivative] = [
  (grad, _, b) => chainDiv(grad, b),
  (grad, _, b, y) => chainDiv(chain(grad, y), b).neg(),
];

/** `loses` has the comparison under which each operand is not chosen. A tie gives half the gradient to each, and NaN passes it on. */
function extremum(name: Operator, loses: readonly ('lt' | 'gt')[]): Primitive {
  const gradient: Gradient = (grad, index, operands) => {
    const [a, b] = operands as [Tensor, Operand];
    const [lost, tied] = [a[loses[index]](b), a.eq(b)];
    return tied.where(grad.mul(0.5), lost.where(0, grad));
  };
  return withFusedGradient(elementwise(name, numeric, gradient));
}

function powerByBase(grad: Tensor, a: Tensor, b: Operand): Tensor | undefined {
  if (typeof b === 'object') return chain(grad, a.pow(b.sub(1)).apply(ELEMENTWISE.absorb, b));
  return Number(b) === 0 ? undefined : chain(grad, a.pow(Number(b) - 1).mul(b));
}

/** A base of zero gives a power that does not change with the exponent. */
function powerByExponent(grad: Tensor, a: Tensor, _: Operand, y: Tensor): Tensor {
  const logarithm = a
    .eq(0)
    .where(1, a.dtype === y.dtype ? a : a.cast(y.dtype))
    .log();
  return chain(grad, a.eq(0).where(0, chain(y, logarithm)));
}

/** Gradients of several steps are worked out in at least 32 bits, and rounded once. */
export function widened(x: Tensor): Tensor {
  return DTYPES[x.dtype].bytes < 4 ? x.cast('f32') : x;
}

/**
 * Clamps the input of a gated activation. The slope is constant far from zero, where its formula would multiply
 * infinity by zero.
 */
function saturated(x: Tensor): Tensor {
  return widened(x).maximum(-SATURATED).minimum(SATURATED);
}

/** The derivative of x times a gate, which is the sigmoid of something whose own derivative is `inner`. */
function gatedSlope(x: Tensor, gate: Tensor, inner: Operand): Tensor {
  return gate.mul(x.mul(gate.neg().add(1)).mul(inner).add(1));
}

/** What an activation's slope is made from. */
type Gates = Readonly<Record<'exp' | 'sigmoid' | 'normalCdf', Primitive>>;

function siluSlope(x: Tensor, gates: Gates): Tensor {
  return gatedSlope(x, x.apply(gates.sigmoid), 1);
}

function normalDensity(x: Tensor, gates: Gates): Tensor {
  return x
    .square()
    .mul(-0.5)
    .apply(gates.exp)
    .mul(1 / Math.sqrt(2 * Math.PI));
}

function geluSlope(x: Tensor, gates: Gates): Tensor {
  return x.apply(gates.normalCdf).add(x.mul(normalDensity(x, gates)));
}

function geluTanhSlope(x: Tensor, gates: Gates): Tensor {
  const times = (cubic: number): Tensor =>
    x
      .square()
      .mul(2 * GELU.slope * cubic)
      .add(2 * GELU.slope);
  return gatedSlope(x, x.mul(times(GELU.cubic)).apply(gates.sigmoid), times(3 * GELU.cubic));
}

/** Uses the operator `rough` on a GPU, for the dtypes that `suits` accepts. */
function roughly(exact: Primitive, rough: Operator, suits = (_: DType): boolean => true): Primitive {
  return {
    ...exact,
    detail: 'rough',
    build([x], target) {
      const { dtype } = x.node;
      return target.tuning.parallel && suits(dtype) ? map(rough, dtype, x) : exact.build([x], target);
    },
  };
}

const EXACT: Gates = {
  exp: unary('exp', floating, (grad, _, y) => chain(grad, y)),
  sigmoid: unary('sigmoid', floating, (grad, _, y) => chain(grad, y.mul(y.neg().add(1)))),
  normalCdf: unary('normalCdf', floating, (grad, x) => chain(grad, normalDensity(x, EXACT))),
};

const ROUGH: Gates = {
  exp: roughly(EXACT.exp, 'roughExp'),
  sigmoid: roughly(EXACT.sigmoid, 'roughSigmoid'),
  normalCdf: roughly(EXACT.normalCdf, 'roughNormalCdf'),
};

/** For 16 bits, its value and its slope use rough operators, whose errors vanish when the result is rounded. */
function activation(name: Operator, rough: Operator, slope: (x: Tensor, gates: Gates) => Tensor): Primitive {
  const exact = unary(name, floating, (grad, x) =>
    chain(grad, slope(saturated(x), isHalfFloat(x.dtype) ? ROUGH : EXACT)),
  );
  return roughly(exact, rough, isHalfFloat);
}

/** Rounds floats, and leaves integers as they are. */
function stepwise(name: Operator): Primitive {
  const { build, gradient } = elementwise(name, numeric, () => undefined);
  return { name, gradient, build: ([x], target) => (isFloat(x.node.dtype) ? build([x], target) : copy(x)) };
}

/** Anything but zero is true. */
function logical(name: Operator): Primitive {
  return { name, build: (operands) => map(name, 'bool', ...operands.map(truthOf)) };
}

export function truthOf(x: Value): Value {
  return x.node.dtype === 'bool' ? x : map('ne', 'bool', x, constant(0, x.node.dtype));
}

/** The slope of atan2(a, b) for operand `index`. At the origin and at infinity it is taken as zero. */
function angleSlope(index: number, a: Tensor, b: Operand, { dtype }: Tensor): Tensor {
  const y = a.cast(accumulatorOf(dtype));
  // Both are divided by the larger, so that their squares stay in range.
  const larger = y
    .abs()
    .maximum(typeof b === 'object' ? b.abs() : Math.abs(Number(b)))
    .detach();
  const flat = larger.eq(0).or(larger.eq(Infinity));
  const scale = flat.where(1, larger);
  const [u, v] = [y, b].map((side) => flat.where(scale, side).div(scale));
  return flat.where(0, (index === 0 ? v : u.neg()).div(u.square().add(v.square())).div(scale));
}

export const ELEMENTWISE = {
  add: elementwise('add', numeric, PASS_ON),
  sub: elementwise('sub', numeric, (grad, index) => (index === 0 ? grad : grad.neg())),
  mul: binary('mul', numeric, ...OF_PRODUCT),
  chain: binary('chain', numeric, ...OF_PRODUCT),
  absorb: binary('absorb', numeric, ...OF_PRODUCT),
  div: binary('div', floating, ...OF_QUOTIENT),
  chainDiv: binary('chainDiv', floating, ...OF_QUOTIENT),
  pow: binary('pow', numeric, powerByBase, powerByExponent),
  maximum: extremum('maximum', ['lt', 'gt']),
  minimum: extremum('minimum', ['gt', 'lt']),
  eq: comparison('eq'),
  ne: comparison('ne'),
  lt: comparison('lt'),
  le: comparison('le'),
  gt: comparison('gt'),
  ge: comparison('ge'),
  neg: unary('neg', numeric, (grad) => grad.neg()),
  square: unary('square', numeric, (grad, x) => chain(grad, x).mul(2)),
  abs: unary('abs', numeric, (grad, x) => x.gt(0).where(grad, x.lt(0).where(grad.neg(), 0))),
  relu: unary('relu', numeric, (grad, _, y) => y.le(0).where(0, grad)),
  sqrt: unary('sqrt', floating, (grad, _, y) => chainDiv(grad, y).mul(0.5)),
  exp: EXACT.exp,
  log: unary('log', floating, (grad, x) => chainDiv(grad, x)),
  tanh: unary('tanh', floating, (grad, _, y) => chain(grad, y.square().neg().add(1))),
  sigmoid: EXACT.sigmoid,
  rsqrt: unary('rsqrt', floating, (grad, _, y) => chain(grad, widened(y).square().mul(y)).mul(-0.5)),
  erf: unary('erf', floating, (grad, x) =>
    chain(
      grad,
      widened(x)
        .square()
        .neg()
        .exp()
        .mul(2 / Math.sqrt(Math.PI)),
    ),
  ),
  sin: unary('sin', floating, (grad, x) => chain(grad, x.cos())),
  cos: unary('cos', floating, (grad, x) => chain(grad, x.sin()).neg()),
  silu: activation('silu', 'roughSilu', siluSlope),
  gelu: activation('gelu', 'roughGelu', geluSlope),
  geluTanh: activation('geluTanh', 'roughGeluTanh', geluTanhSlope),
  floor: stepwise('floor'),
  ceil: stepwise('ceil'),
  trunc: stepwise('trunc'),
  round: stepwise('round'),
  sign: elementwise('sign', numeric, () => undefined),
  log1p: unary('log1p', floating, (grad, x) => chainDiv(grad, widened(x).add(1))),
  expm1: unary('expm1', floating, (grad, x) => chain(grad, x.exp())),
  log2: unary('log2', floating, (grad, x) => chainDiv(grad, x).mul(Math.LOG2E)),
  log10: unary('log10', floating, (grad, x) => chainDiv(grad, x).mul(Math.LOG10E)),
  tan: unary('tan', floating, (grad, _, y) => chain(grad, widened(y).square().add(1))),
  asin: unary('asin', floating, (grad, x) => chain(grad, widened(x).square().neg().add(1).rsqrt())),
  acos: unary('acos', floating, (grad, x) => chain(grad, widened(x).square().neg().add(1).rsqrt()).neg()),
  atan: unary('atan', floating, (grad, x) => chainDiv(grad, widened(x).square().add(1))),
  sinh: unary('sinh', floating, (grad, x) => chain(grad, x.cosh())),
  cosh: unary('cosh', floating, (grad, x) => chain(grad, x.sinh())),
  softplus: unary('softplus', floating, (grad, x) => chain(grad, x.sigmoid())),
  atan2: withFusedGradient(
    elementwise('atan2', floating, (grad, index, [a, b], y) => chain(grad, angleSlope(index, a as Tensor, b, y))),
  ),
  mod: binary(
    'mod',
    numeric,
    (grad) => grad,
    (grad, a, b) => chain(grad, a.div(b, { rounding: 'floor' })).neg(),
  ),
  quotient: elementwise('quotient', numeric, () => undefined),
  floorDiv: elementwise('floorDiv', numeric, () => undefined),
  and: logical('and'),
  or: logical('or'),
  xor: logical('ne'),
  not: { name: 'not', build: ([x]) => map('eq', 'bool', x, constant(0, x.node.dtype)) } as Primitive,
  isNaN: { name: 'isNaN', build: ([x]) => map('ne', 'bool', x, x) } as Primitive,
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

/** Each always makes a new, contiguous tensor. */
export const CASTS = byDType<Primitive>((dtype) => ({
  name: 'cast',
  detail: dtype,
  build: ([x]) => copy(cast(x, dtype)),
  gradient: PASS_ON,
}));
