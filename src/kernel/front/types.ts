// The types of literals, how types join, and conversions between them.

import type { DType } from '../../base/dtype.js';
import {
  type Axis,
  type Constant,
  computeType,
  type Division,
  type Expression,
  type Geometry,
  isLong,
  isReal,
  isSmall,
  type Operation,
  type Operator,
  type Type,
} from '../ir.js';
import { refuse } from './source.js';

const RANK: Readonly<Record<Type, number>> = { bool: 0, i32: 1, u32: 2, index: 3, i64: 4, u64: 5, f32: 6, f64: 7 };
const SMALL_RANGES = { i8: [-128, 127], u8: [0, 255], i16: [-32768, 32767], u16: [0, 65535] } as const;

export function join(a: Type, b: Type): Type {
  return RANK[a] >= RANK[b] ? a : b;
}

/** A hash seeded from a thread's index and stirred with `>>>` must stay unsigned, so u32 wins over index here. */
export function joinAssigned(a: Type, b: Type): Type {
  return (a === 'u32' && b === 'index') || (a === 'index' && b === 'u32') ? 'u32' : join(a, b);
}

/** The type that arithmetic on these values happens in. */
export function commonType(operands: readonly Expression[], least: Type = 'i32'): Type {
  return operands.reduce((type, operand) => join(type, operand.type), least);
}

export function literal(value: number | boolean | bigint): Constant {
  if (typeof value === 'boolean') return { kind: 'constant', type: 'bool', value };
  if (typeof value === 'bigint') {
    if (value < -(2n ** 63n) || value >= 2n ** 64n) refuse(`${value}n does not fit in 64 bits. Use a float.`);
    return { kind: 'constant', type: value < 2n ** 63n ? 'i64' : 'u64', value };
  }
  let type: Type = 'f32';
  if (Number.isSafeInteger(value)) type = (value | 0) === value ? 'i32' : value >>> 0 === value ? 'u32' : 'i64';
  return { kind: 'constant', type, value, loose: true };
}

export function geometry(name: Geometry, axis: Axis = 0): Expression {
  return { kind: 'geometry', type: 'index', name, axis };
}

/** The value of a number that is known at compile time and has no type of its own yet. */
export function literalValue(expression: Expression): number | undefined {
  return expression.kind === 'constant' && expression.loose ? (expression.value as number) : undefined;
}

export function isLoose(expression: Expression): expression is (Constant | Operation) & { loose: true } {
  return 'loose' in expression && expression.loose === true;
}

export function operation(operator: Operator, type: Type, ...operands: Expression[]): Operation {
  return { kind: 'operation', type, operator, operands };
}

/** An operation on operands converted to `type`. With no float among them but literals, its use picks f32 or f64. */
export function promote(operator: Operator, type: Type, operands: readonly Expression[]): Operation {
  if (type !== 'f32' || operands.some((it) => isReal(it.type) && !isLoose(it))) {
    return operation(operator, type, ...operands.map((it) => convert(it, type)));
  }
  const loosen = (it: Expression): Expression => {
    if (isLoose(it)) return it.kind === 'constant' ? { ...it, type } : it;
    return { ...operation('cast', type, it), loose: true };
  };
  return { ...operation(operator, type, ...operands.map(loosen)), loose: true };
}

/** Rewrites the real quotient of two integers as an exact integer division. */
export function exactQuotient(quotient: Expression, operator: Division): Expression | undefined {
  if (quotient.kind !== 'operation' || quotient.operator !== 'div' || !quotient.loose) return undefined;
  const operands = quotient.operands.map((it) => {
    if (it.kind === 'operation' && it.operator === 'cast') return it.operands[0];
    return it.kind === 'constant' ? literal(it.value) : it;
  });
  return operands.some((it) => isReal(it.type)) ? undefined : byValue(operator, operands);
}

/** For operators whose result depends on sign: a u32 may not fit a 32-bit index, so that pair meets in i64. */
export function byValue(operator: Operator, operands: readonly Expression[]): Expression {
  const type = commonType(operands);
  if (type !== 'index' || !operands.some((it) => it.type === 'u32')) return promote(operator, type, operands);
  return convert(promote(operator, 'i64', operands), type);
}

function saturate(value: number, type: Type): bigint {
  const bits = type === 'i32' || type === 'u32' ? 32n : 64n;
  const least = type === 'u32' || type === 'u64' ? 0n : -(1n << (bits - 1n));
  const most = least + (1n << bits) - 1n;
  if (Number.isNaN(value)) return 0n;
  return value <= least ? least : value >= most ? most : BigInt(Math.trunc(value));
}

function convertConstant(constant: Constant, type: Type): Expression {
  const make = (value: Constant['value']): Constant => ({ kind: 'constant', type, value });
  const value = constant.type === 'f32' && !constant.loose ? Math.fround(Number(constant.value)) : constant.value;
  if (type === 'bool') return make(Boolean(value));
  if (isReal(type)) return make(Number(value));
  const whole = isReal(constant.type) ? saturate(Number(value), type) : BigInt(value);
  if (type === 'i64') return make(BigInt.asIntN(64, whole));
  if (type === 'u64') return make(BigInt.asUintN(64, whole));
  if (type === 'i32') return make(Number(BigInt.asIntN(32, whole)));
  if (type === 'u32') return make(Number(BigInt.asUintN(32, whole)));
  // What a larger value becomes depends on the variant.
  if (BigInt.asIntN(32, whole) === whole) return make(Number(whole));
  return operation('cast', type, convertConstant(constant, isReal(constant.type) ? 'f64' : 'i64'));
}

function inDouble(expression: Expression): Expression {
  if (!isLoose(expression)) return expression;
  if (expression.kind === 'constant') return convertConstant(expression, 'f64');
  return operation(expression.operator, 'f64', ...expression.operands.map(inDouble));
}

export function convert(expression: Expression, type: Type): Expression {
  if (expression.kind === 'constant') return convertConstant(expression, type);
  if (isLoose(expression)) {
    if (type === 'f64') return inDouble(expression);
    const quotient = type !== 'f32' && type !== 'bool' && exactQuotient(expression, 'quot');
    return convert(quotient || { ...expression, loose: false }, type);
  }
  if (expression.type === type) return expression;
  if (type !== 'bool') return operation('cast', type, expression);
  // As in JavaScript, NaN is false.
  const zero = convert(literal(0), expression.type);
  if (isReal(expression.type)) return operation('lt', type, zero, operation('abs', expression.type, expression));
  return operation('ne', type, expression, zero);
}

/** Gives a value its default type for good. */
export function settle(expression: Expression): Expression {
  return convert(expression, expression.type);
}

/** Converts to what a store to `dtype` takes. The store itself wraps small integers and rounds small floats. */
export function forStore(expression: Expression, dtype: DType): Expression {
  const value = convert(expression, computeType(dtype));
  const isFloat = isReal(expression.type) && !exactQuotient(expression, 'quot');
  if (!isFloat || !Object.hasOwn(SMALL_RANGES, dtype)) return value;
  const [least, most] = SMALL_RANGES[dtype as keyof typeof SMALL_RANGES];
  return promote('min', 'i32', [promote('max', 'i32', [value, literal(least)]), literal(most)]);
}

export function cast(expression: Expression, dtype: DType): Expression {
  const operand = forStore(expression, dtype);
  return isSmall(dtype) ? { kind: 'narrow', type: operand.type, dtype, operand } : operand;
}

export function bitcast(expression: Expression, dtype: DType): Expression {
  const operand = settle(expression);
  const from = operand.type;
  if ((dtype === 'f16' || dtype === 'bf16') && !isReal(from)) {
    return { kind: 'narrow', type: 'f32', dtype, operand: convert(operand, 'i32'), bits: true };
  }
  const isDouble = (type: Type): boolean => isLong(type) || type === 'f64';
  if (isSmall(dtype) || [from, dtype].includes('bool') || from === 'index' || isDouble(from) !== isDouble(dtype)) {
    refuse(`Cannot read the bits of ${from} as ${dtype}. Cast first, so that both have 32 bits or both have 64.`);
  }
  return isReal(from) === isReal(dtype) ? convert(operand, dtype) : operation('bitcast', dtype, operand);
}

export function integer(expression: Expression, role: string): Expression {
  if (!isReal(expression.type)) return convert(expression, join(expression.type, 'i32'));
  return refuse(
    `${role} must be an integer, but this is ${expression.type}. Convert it with t.index(...), ` +
      'or divide integers with Math.floor(a / b).',
  );
}
