// Operators whose result depends on sign, between a signed integer and an unsigned one that it would wrap into.

import type { Comparison, Expression, Operator, Type } from '../../ir.js';
import { checkSign, isUnsigned } from './notes.js';
import { commonType, convert, literal, operation, promote } from './types.js';

const MIRRORED: Partial<Record<Operator, Operator>> = { floorDiv: 'ceilDiv', ceilDiv: 'floorDiv' };

function mayBeNegative(value: Expression): boolean {
  if (value.kind === 'constant') return Number(value.value) < 0;
  return (value.type === 'i32' || value.type === 'index' || value.type === 'i64') && !isCount(value);
}

function isCount(value: Expression): boolean {
  return value.kind === 'geometry' || value.kind === 'length';
}

function isNegative(value: Expression): Expression {
  return operation('lt', 'bool', convert(value, value.type), convert(literal(0), value.type));
}

/** A minimum, a maximum, a remainder or an integer division, of the operands' values. */
export function byValue(operator: Operator, a: Expression, b: Expression): Expression {
  checkSign(a);
  checkSign(b);
  const type = commonType([a, b]);
  // A u32 may not fit a 32-bit index, so that pair meets in i64.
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

export function compareIntegers(operator: Comparison, a: Expression, b: Expression): Expression {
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
