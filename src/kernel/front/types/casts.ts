// Conversions to an element type: for a store, for a cast, and of bits.

import { DTYPES, type DType, isNarrowFloat } from '../../../base/dtype.js';
import { computeType, type Expression, isLong, isReal, isSmall, type Type } from '../../ir.js';
import { refuse } from '../source/source.js';
import { convert, convertExactly, exactly, literal, operation, promote, quotientOf, settle } from './types.js';

/** Converts to what a store to `dtype` takes. The store itself wraps small integers and rounds small floats. */
export function forStore(expression: Expression, dtype: DType): Expression {
  const value = convert(expression, computeType(dtype));
  const isFloat = isReal(expression.type) && !quotientOf(expression);
  if (!isFloat || !isSmall(dtype) || isNarrowFloat(dtype)) return value;
  const [least, end] = DTYPES[dtype].bounds;
  return promote('min', 'i32', [promote('max', 'i32', [value, literal(least)]), literal(end - 1)]);
}

export function cast(expression: Expression, dtype: DType): Expression {
  const operand = forStore(expression, dtype);
  return isSmall(dtype) ? { kind: 'narrow', type: operand.type, dtype, operand } : exactly(operand);
}

export function bitcast(expression: Expression, dtype: DType): Expression {
  const operand = settle(expression);
  const from = operand.type;
  if (isNarrowFloat(dtype) && !isReal(from)) {
    return { kind: 'narrow', type: 'f32', dtype, operand: convert(operand, 'i32'), bits: true };
  }
  const isDouble = (type: Type): boolean => isLong(type) || type === 'f64';
  if (isSmall(dtype) || [from, dtype].includes('bool') || from === 'index' || isDouble(from) !== isDouble(dtype)) {
    refuse(`Cannot read the bits of ${from} as ${dtype}. Cast first, so that both have 32 bits or both have 64.`);
  }
  return isReal(from) === isReal(dtype) ? convertExactly(operand, dtype) : operation('bitcast', dtype, operand);
}
