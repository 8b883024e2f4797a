import {
  type Axis,
  type Constant,
  type Division,
  type Expression,
  type Geometry,
  isLong,
  isReal,
  type Operation,
  type Operator,
  type Type,
} from '../../ir.js';
import { refuse } from '../source/source.js';
import {
  checkSign,
  checkWhole,
  Hazard,
  hazardsOf,
  isLongInteger,
  isLoose,
  isUnsigned,
  type Noted,
  noted,
  withHazards,
} from './notes.js';

const RANK: Readonly<Record<Type, number>> = { bool: 0, i32: 1, u32: 2, index: 3, i64: 4, u64: 5, f32: 6, f64: 7 };

export function join(a: Type, b: Type): Type {
  return RANK[a] >= RANK[b] ? a : b;
}

/**
 * The type of a variable that is assigned both types. u32 wins over index here, since a hash that is seeded from a
 * thread's index and mixed with `>>>` must stay unsigned.
 */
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

/** Whether this is a literal past 2⁵³ that may be meant as a 64-bit integer. It may have lost digits when parsed. */
export function isHugeLiteral(expression: Expression): boolean {
  const size = Math.abs(literalValue(expression) ?? 0);
  return size > Number.MAX_SAFE_INTEGER && size <= 2 ** 64;
}

export function refuseHugeLiteral(expression: Expression): never {
  return refuse(
    `${literalValue(expression)} is past 2⁵³, where a number loses digits. Write it as a bigint, with n after its ` +
      'digits, or as t.f64(...) if a float is meant.',
  );
}

/** A huge literal as a bigint, if it is a round figure in decimal or in binary. Any other has probably lost digits. */
export function wholeLiteral(expression: Expression): Constant | undefined {
  if (!isHugeLiteral(expression)) return undefined;
  const number = literalValue(expression) as number;
  const whole = BigInt(number);
  if (whole % 10_000n !== 0n && Math.fround(number) !== number) refuseHugeLiteral(expression);
  return whole >= -(2n ** 63n) && whole < 2n ** 64n ? literal(whole) : undefined;
}

export function operation(operator: Operator, type: Type, ...operands: Expression[]): Operation {
  return { kind: 'operation', type, operator, operands };
}

/** Whether this is a float with a type of its own, which its use cannot change. */
export function isTypedReal(value: Expression): boolean {
  return isReal(value.type) && !isLoose(value);
}

/** Converts to an open real, an f32 that can still be moved to f64 with no loss. An f32 is returned unchanged. */
export function loosen(value: Expression): Expression {
  if (value.type === 'f32') return value;
  checkSign(value);
  if (value.kind !== 'constant') return { ...operation('cast', 'f32', value), loose: true };
  return { kind: 'constant', type: 'f32', value: Number(value.value), loose: true };
}

/** An operation on operands converted to `type`. With no typed float among them, an f32 result is an open real. */
export function promote(operator: Operator, type: Type, operands: readonly Expression[]): Operation {
  if (type !== 'f32' || operands.some(isTypedReal)) {
    return operation(operator, type, ...operands.map((it) => convert(it, type)));
  }
  // An integer constant keeps its type under a cast, for the sake of an exact quotient.
  const open = operands.map((it) =>
    it.kind === 'constant' && !it.loose ? { ...operation('cast', type, it), loose: true } : loosen(it),
  );
  const hazards = operands.reduce((all, it) => all | hazardsOf(it), 0);
  return withHazards({ ...operation(operator, type, ...open), loose: true }, hazards);
}

/** The hazards of a value once it is merged with others into a variable, an array or a conditional of this type. */
export function hazardsAmong(value: Expression, type: Type): number {
  if (isUnsigned(type) && value.kind === 'constant') return Number(value.value) < 0 ? Hazard.Negative : 0;
  if (type !== 'f32') return isUnsigned(type) ? hazardsOf(value) : 0;
  if (isLongInteger(value) || (value.kind === 'constant' && isUnsafe(value.value))) return Hazard.Long;
  return hazardsOf(value) | (quotientOf(value)?.some(isLongInteger) ? Hazard.LongQuotient : 0);
}

function isUnsafe(value: Constant['value']): boolean {
  return typeof value === 'bigint' && !Number.isSafeInteger(Number(value));
}

/** Converts a value that is merged with others into this type. The choice between f32 and f64 is left open. */
export function among(value: Expression, type: Type): Expression {
  return type === 'f32' ? loosen(value) : convert(value, type);
}

/** The dividend and the divisor, if this is the real quotient of two integers or a constant name for one. */
export function quotientOf(value: Noted): [Expression, Expression] | undefined {
  const quotient = value.quotient ?? value;
  if (!isLoose(value) || quotient.kind !== 'operation' || quotient.operator !== 'div') return undefined;
  const [a, b] = quotient.operands.map((it) => {
    if (it.kind === 'operation' && it.operator === 'cast') return it.operands[0];
    return it.kind === 'constant' ? literal(it.value) : it;
  });
  return isReal(a.type) || isReal(b.type) ? undefined : [a, b];
}

const MIRRORED: Partial<Record<Operator, Operator>> = { floorDiv: 'ceilDiv', ceilDiv: 'floorDiv' };

export function mayBeNegative(value: Expression): boolean {
  if (value.kind === 'constant') return Number(value.value) < 0;
  return (value.type === 'i32' || value.type === 'index' || value.type === 'i64') && !isCount(value);
}

export function isCount(value: Expression): boolean {
  return value.kind === 'geometry' || value.kind === 'length';
}

export function isNegative(value: Expression): Expression {
  return operation('lt', 'bool', convert(value, value.type), convert(literal(0), value.type));
}

/** A minimum, a maximum, a remainder or an integer division, of the operands' values, even where a signed one meets an unsigned. */
export function byValue(operator: Operator, a: Expression, b: Expression): Expression {
  checkSign(a);
  checkSign(b);
  const type = commonType([a, b]);
  // A u32 may not fit a 32-bit index, so that pair is computed in i64.
  if (type === 'index' && (a.type === 'u32' || b.type === 'u32')) {
    return convert(promote(operator, 'i64', [a, b]), type);
  }
  if (!isUnsigned(type) || !(mayBeNegative(a) || mayBeNegative(b))) return promote(operator, type, [a, b]);

  const [signed, unsigned] = mayBeNegative(a) ? [a, b] : [b, a];
  if (operator === 'max') return promote('max', type, [promote('max', signed.type, [signed, literal(0)]), unsigned]);
  const twin: Type = type === 'u32' ? 'i32' : 'i64';
  if (operator === 'min') {
    const most = literal(type === 'u32' ? 2 ** 31 - 1 : 2n ** 63n - 1n);
    return promote('min', twin, [signed, promote('min', type, [unsigned, most])]);
  }
  const sizes = [a, b].map((it) => (it === signed ? promote('abs', twin, [it]) : it));
  const positive = promote(operator, type, sizes);
  if (operator === 'rem' && signed === b) return positive;
  const negative = operation('neg', type, promote(MIRRORED[operator] ?? operator, type, sizes));
  return convert(operation('select', type, isNegative(signed), negative, positive), signed === a ? twin : type);
}

/** Rewrites the real quotient of two integers as an exact integer division. */
export function exactQuotient(quotient: Expression, operator: Division): Expression | undefined {
  const operands = quotientOf(quotient);
  return operands && byValue(operator, ...operands);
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
  if (isLong(type)) wholeLiteral(constant);
  const whole = isReal(constant.type) ? saturate(Number(value), type) : BigInt(value);
  if (type === 'i64') return make(BigInt.asIntN(64, whole));
  if (type === 'u64') return make(BigInt.asUintN(64, whole));
  if (type === 'i32') return make(Number(BigInt.asIntN(32, whole)));
  if (type === 'u32') return make(Number(BigInt.asUintN(32, whole)));
  // What a larger value becomes depends on the variant.
  if (BigInt.asIntN(32, whole) === whole) return make(Number(whole));
  return operation('cast', type, convertConstant(constant, isReal(constant.type) ? 'f64' : 'i64'));
}

/** An open real under a cast is still typed f32 here. `choosePrecision` moves it to f64 once all its uses are known. */
export function convert(expression: Expression, type: Type): Expression {
  if (expression.kind === 'constant') return convertConstant(expression, type);
  if (expression.type === type) return isLoose(expression) ? noted(expression, { loose: false }) : expression;
  if (type === 'bool') {
    const zero = literal(0);
    if (!isReal(expression.type)) return operation('ne', type, expression, convert(zero, expression.type));
    // As in JavaScript, NaN is false.
    return operation('lt', type, among(zero, expression.type), promote('abs', expression.type, [expression]));
  }
  if (isReal(type) || (isLong(type) && !isLong(expression.type))) checkSign(expression);
  if (isReal(expression.type) && !isReal(type)) {
    const quotient = exactQuotient(expression, 'quot');
    if (quotient) return convert(quotient, type);
    checkWhole(expression, isLong(type) ? Hazard.Long | Hazard.LongQuotient : Hazard.Long);
  }
  return operation('cast', type, expression);
}

/** An explicit cast by the program. The result is rounded or wrapped whatever its use. */
export function convertExactly(expression: Expression, type: Type): Expression {
  return exactly(convert(expression, type));
}

export function exactly(value: Expression): Expression {
  const mayWiden = value.type === 'i32' || (value.type === 'f32' && passesOn(value));
  if (value.kind === 'constant' || !(mayWiden || hazardsOf(value))) return value;
  return noted(value, { exact: true, hazards: 0 });
}

/** Whether the value is as precise as those that it comes from, whatever its type. */
export function passesOn(value: Noted): boolean {
  if (value.kind === 'operation') return value.operator === 'select' || value.lossless === true;
  return value.kind === 'variable' || value.kind === 'load';
}

/** For an operation whose result always fits the type of its operands. */
export function lossless(value: Expression): Expression {
  return value.kind === 'operation' ? noted(value, { lossless: true }) : value;
}

/** Makes a value's default type final. */
export function settle(expression: Expression): Expression {
  return convert(expression, expression.type);
}

export function integer(expression: Expression, role: string): Expression {
  if (!isReal(expression.type)) return convert(expression, join(expression.type, 'i32'));
  return refuse(
    `${role} must be an integer, but this is ${expression.type}. Convert it with t.index(...), ` +
      'or divide integers with Math.floor(a / b).',
  );
}
