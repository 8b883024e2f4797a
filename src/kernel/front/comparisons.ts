// Lowers comparisons. They compare the operands' exact values, unless an operand is a float with a declared type.

import { type Comparison, type Expression, isLong, isReal, type Operator } from '../ir.js';
import { checkSign, checkWhole, Hazard, isLongInteger, isLoose } from './types/notes.js';
import {
  commonType,
  convert,
  exactQuotient,
  isCount,
  isNegative,
  literalValue,
  loosen,
  mayBeNegative,
  operation,
  quotientOf,
  wholeLiteral,
} from './types/types.js';

export function isComparison(operator: Operator): boolean {
  return operator === 'lt' || operator === 'le' || operator === 'eq' || operator === 'ne';
}

/** Whether this is a literal that compares with every integer in the same way after both are rounded to f32. */
export function ordersLikeF32(value: Expression): boolean {
  const number = literalValue(value);
  if (number === undefined) return false;
  if (!Number.isFinite(number)) return true;
  const rounded = Math.fround(number);
  return Math.abs(number) < 2 ** 24 && (rounded === number || !Number.isInteger(rounded));
}

/** `i < n / 2` is `i < Math.ceil(n / 2)`, which needs no float. A divisor that could be zero has no such form. */
function roundedFor(operator: Comparison, value: Expression, isLeft: boolean): Expression | undefined {
  const divisor = quotientOf(value)?.[1];
  if (operator === 'eq' || operator === 'ne' || divisor?.kind !== 'constant' || Number(divisor.value) <= 0) return;
  return exactQuotient(value, (operator === 'lt') === isLeft ? 'floorDiv' : 'ceilDiv');
}

function asInteger(operator: Comparison, value: Expression, other: Expression, isLeft: boolean): Expression {
  if (!isReal(value.type) || isReal(other.type)) return value;
  return (isLong(other.type) ? wholeLiteral(value) : undefined) ?? roundedFor(operator, value, isLeft) ?? value;
}

export function compare(operator: Comparison, left: Expression, right: Expression): Expression {
  const [a, b] = [asInteger(operator, left, right, true), asInteger(operator, right, left, false)];
  const type = commonType([a, b]);
  if (!isReal(type)) return compareIntegers(operator, a, b);
  if (type === 'f64') return operation(operator, 'bool', convert(a, type), convert(b, type));
  for (const [value, other] of [
    [a, b],
    [b, a],
  ]) {
    if (isLongInteger(other)) checkWhole(value, Hazard.Long | Hazard.LongQuotient);
    else if (!ordersLikeF32(other) && (isLoose(other) || !isReal(other.type))) checkWhole(value);
  }
  return operation(operator, 'bool', loosen(a), loosen(b));
}

function compareIntegers(operator: Comparison, a: Expression, b: Expression): Expression {
  checkSign(a);
  checkSign(b);
  let type = commonType([a, b]);
  const signed = (it: Expression): boolean => mayBeNegative(it) || isCount(it);
  if (type !== 'u64' && (a.type === 'u32' || b.type === 'u32')) {
    if (signed(a) || signed(b)) type = 'i64';
    else if (type === 'index') type = 'u32';
  }
  const test = operation(operator, 'bool', convert(a, type), convert(b, type));
  if (type !== 'u64' || !(mayBeNegative(a) || mayBeNegative(b))) return test;
  // No type holds both, so the sign decides first.
  const negative = isNegative(mayBeNegative(a) ? a : b);
  const holdsIfNegative = operator === 'ne' || (operator !== 'eq' && mayBeNegative(a));
  return holdsIfNegative
    ? operation('or', 'bool', negative, test)
    : operation('and', 'bool', operation('not', 'bool', negative), test);
}
