// The IR's operators on four lanes.

import type { Operator, Type } from '../../../kernel/ir.js';
import type { Code } from '../wasm/encoding.js';
import { f32x4, f64x2, i32, i32x4, v128 } from '../wasm/instructions.js';
import { either, set } from '../wasm/procedure.js';
import { FUNCTIONS } from './functions.js';
import { type Affine, Inexpressible, LANES, type Value, type Writer } from './writer.js';

type Table = Readonly<Partial<Record<Operator, (...operands: Code[]) => Code>>>;

const { add, sub, mul, div, neg, abs, min, max, sqrt, floor, ceil, trunc, lt, le, eq, ne } = f32x4;
const BITS: Table = { bitAnd: v128.and, bitOr: v128.or, bitXor: v128.xor, eq: i32x4.eq, ne: i32x4.ne };
const WRAPPING: Table = { ...BITS, add: i32x4.add, sub: i32x4.sub, mul: i32x4.mul, neg: i32x4.neg };
const SIGNED: Table = { ...WRAPPING, abs: i32x4.abs, min: i32x4.minS, max: i32x4.maxS, lt: i32x4.ltS, le: i32x4.leS };

/** Those that are one instruction, by the type of their operands. */
const DIRECT: Readonly<Partial<Record<Type, Table>>> = {
  bool: { ...BITS, not: v128.not, and: v128.and, or: v128.or },
  i32: SIGNED,
  index: SIGNED,
  u32: { ...WRAPPING, min: i32x4.minU, max: i32x4.maxU, lt: i32x4.ltU, le: i32x4.leU },
  f32: { add, sub, mul, div, neg, abs, min, max, sqrt, floor, ceil, trunc, lt, le, eq, ne },
};
const DOUBLE: Table = { add: f64x2.add, sub: f64x2.sub, mul: f64x2.mul, div: f64x2.div };
const ROUNDINGS: Table = { quot: f64x2.trunc, rem: f64x2.trunc, floorDiv: f64x2.floor, ceilDiv: f64x2.ceil };

export const isWord = (type: Type): boolean => type === 'i32' || type === 'u32' || type === 'index';

const upper = (vector: Code): Code => v128.shuffle(vector, vector, [1, 1]);
const join = (low: Code, high: Code): Code => v128.shuffle(low, high, [0, 2]);

export function both(a: Code | undefined, b: Code | undefined): Code | undefined {
  return a && b ? i32.and(a, b) : (a ?? b);
}

export function select(w: Writer, test: Code, yes: Value, no: Value): Value {
  const pick = (a: Code, b: Code, lanes: Code): Code => w.vector(v128.bitselect(a, b, lanes));
  if (!yes.high || !no.high) return { vector: pick(yes.vector, no.vector, test) };
  return {
    vector: pick(yes.vector, no.vector, v128.shuffle(test, test, [0, 0, 1, 1])),
    high: pick(yes.high, no.high, v128.shuffle(test, test, [2, 2, 3, 3])),
  };
}

export function cast(w: Writer, value: Value, from: Type, to: Type): Value {
  const { vector, high } = value;
  const made = (code: Code): Value => ({ vector: w.vector(code) });
  if (from === to || (isWord(from) && isWord(to))) return value;
  if (from === 'bool' && (to === 'f32' || isWord(to))) {
    return made(v128.and(vector, to === 'f32' ? w.real(1) : w.integer(1)));
  }
  if (isWord(from) && to === 'f32') return made((from === 'u32' ? f32x4.fromI32U : f32x4.fromI32S)(vector));
  if (from === 'f32' && isWord(to)) return made((to === 'u32' ? i32x4.fromF32U : i32x4.fromF32S)(vector));
  if (high && to === 'f32') return made(join(f32x4.demote(vector), f32x4.demote(high)));
  if (to === 'f64' && (from === 'f32' || from === 'i32' || from === 'index')) {
    const widen = from === 'f32' ? f64x2.promoteLow : f64x2.fromLowI32S;
    return { vector: w.vector(widen(vector)), high: w.vector(widen(upper(vector))) };
  }
  throw new Inexpressible(`a cast from ${from} to ${to}`);
}

function affineOf(w: Writer, operator: Operator, a?: Affine, b?: Affine): Affine | undefined {
  if (!a || !b || (operator !== 'add' && operator !== 'sub' && operator !== 'mul')) return undefined;
  const step = operator === 'sub' ? a.step - b.step : a.step + b.step;
  if (step !== 0 && (step !== 1 || operator === 'mul')) return undefined;
  const holds = both(a.holds, b.holds);
  return { base: w.scalar(i32[operator](a.base, b.base)), step, holds: holds && w.scalar(holds) };
}

/** There is no vector division of integers, but doubles are exact. */
function divideLanes(w: Writer, operator: Operator, a: Code, b: Code): Code {
  const round = ROUNDINGS[operator] as (value: Code) => Code;
  const half = (x: Code, y: Code): Code => i32x4.fromF64S(round(f64x2.div(f64x2.fromLowI32S(x), f64x2.fromLowI32S(y))));
  // The one quotient that overflows must wrap.
  const quotient = v128.bitselect(i32x4.neg(a), join(half(a, b), half(upper(a), upper(b))), i32x4.eq(b, w.integer(-1)));
  return v128.andNot(operator === 'rem' ? i32x4.sub(a, i32x4.mul(quotient, b)) : quotient, i32x4.eq(b, w.integer(0)));
}

/**
 * Divides with a fast path for broadcasts: neighbouring indices in one row share a quotient, and their remainders are
 * affine.
 */
function divide(w: Writer, operator: Operator, a: Value, b: Value): Value {
  const general = divideLanes(w, operator, a.vector, b.vector);
  if (!a.affine || b.affine?.step !== 0 || operator === 'ceilDiv') return { vector: w.vector(general) };
  const { base, step } = a.affine;
  const positive = w.scalar(i32.gtS(b.affine.base, 0));
  const quotient = w.scalar(i32.divU(base, i32.select(b.affine.base, 1, positive)));
  const rest = w.scalar(i32.sub(base, i32.mul(quotient, b.affine.base)));
  const oneRow = i32.and(i32.ltU(base, 2 ** 31 - LANES), i32.ltU(i32.add(rest, step * (LANES - 1)), b.affine.base));
  const holds = w.scalar(both(i32.and(positive, oneRow), both(a.affine.holds, b.affine.holds)) as Code);
  const affine: Affine = operator === 'rem' ? { base: rest, step, holds } : { base: quotient, step: 0, holds };
  const vector = w.local('v128');
  w.add(either(holds, set(vector, w.spread(affine)), set(vector, general)));
  return { vector, affine };
}

function real(w: Writer, operator: Operator, operands: readonly Value[]): Code | undefined {
  const x = operands[0].vector;
  switch (operator) {
    case 'rsqrt':
      return div(w.real(1), sqrt(x));
    case 'sign':
      return v128.bitselect(v128.or(v128.and(x, w.real(-0)), w.real(1)), x, lt(w.real(0), abs(x)));
    case 'round':
      return sub(ceil(x), v128.and(lt(x, sub(ceil(x), w.real(0.5))), w.real(1)));
    case 'fma': {
      const [a, b, c] = operands.map((operand) => cast(w, operand, 'f32', 'f64'));
      return cast(w, operate(w, 'add', 'f64', [operate(w, 'mul', 'f64', [a, b]), c]), 'f64', 'f32').vector;
    }
    default:
      return FUNCTIONS[operator]?.(w, x);
  }
}

/** `type` is that of the first operand. */
export function operate(w: Writer, operator: Operator, type: Type, operands: readonly Value[]): Value {
  const [a, b] = operands;
  const direct = DIRECT[type]?.[operator];
  if (direct) {
    const vector = w.vector(direct(...operands.map((operand) => operand.vector)));
    return { vector, affine: affineOf(w, operator, a.affine, b?.affine) };
  }
  const double = DOUBLE[operator];
  if (double && a.high && b.high) {
    return { vector: w.vector(double(a.vector, b.vector)), high: w.vector(double(a.high, b.high)) };
  }
  if ((type === 'i32' || type === 'index') && ROUNDINGS[operator]) return divide(w, operator, a, b);
  if ((operator === 'shl' || operator === 'shr') && isWord(type) && b.affine?.step === 0 && !b.affine.holds) {
    const shift = operator === 'shl' ? i32x4.shl : type === 'u32' ? i32x4.shrU : i32x4.shrS;
    return { vector: w.vector(shift(a.vector, b.affine.base)) };
  }
  const code = type === 'f32' && real(w, operator, operands);
  if (code) return { vector: w.vector(code) };
  throw new Inexpressible(`${operator} of ${type}`);
}
