// Integer sums and products that fault on overflow. Wrapping arithmetic gives the right total whenever that fits its
// type, even if partial totals overflowed. A total that does not fit is wrong by a multiple of 2^bits, which comparing
// it with the same total in f64 reveals.

import { accumulatorOf, checkDType, DTYPES, type DType, isFloat } from '../../base/dtype.js';
import type { Primitive } from '../primitive.js';
import { join } from '../promotion.js';
import { cast, constant, map, neutralOf, type Value } from '../value.js';

/** What is known of a total before it is computed. */
export interface Total {
  /** The integer type of the result. */
  readonly dtype: DType;
  /** No partial total is further from zero than this. */
  readonly bound: number;
}

/** The largest magnitude in an integer type. */
export function magnitudeOf(dtype: DType): number {
  return dtype === 'bool' ? 1 : Math.max(-Number(neutralOf('max', dtype)), Number(neutralOf('min', dtype)));
}

/** Checks an op's option `dtype` against the type of its terms. */
export function checkWider(given: DType, terms: DType, op: string): DType {
  if (checkDType(given) !== 'bool' && join(terms, given) === given) return given;
  throw new TypeError(`${op}: the dtype must be a type of number that holds every ${terms}, and ${given} is not.`);
}

/** The types that a total must be computed in. With small terms, f64 alone is exact. */
export function typesFor({ dtype, bound }: Total): DType[] {
  if (bound < Number(neutralOf('min', dtype))) return [accumulatorOf(dtype)];
  return bound <= 2 ** 53 ? ['f64'] : [accumulatorOf(dtype), 'f64'];
}

/** The result, from the total in each of those types. */
export function checkedTotal(dtype: DType, [total, estimate]: readonly Value[]): Value {
  const result = cast(total, dtype);
  if (estimate === undefined && !isFloat(total.node.dtype)) return result;
  const gap = map('abs', 'f64', map('sub', 'f64', cast(result, 'f64'), estimate ?? total));
  const wraps = map('ge', 'bool', gap, constant(estimate ? 2 ** (8 * DTYPES[dtype].bytes - 1) : 1, 'f64'));
  // An estimate of NaN passes. It is a product that reached infinity and then met a zero, so the result is 0.
  return map('checkTotal', dtype, result, map('eq', 'bool', wraps, constant(0, 'bool')));
}

/** `totalIn` computes the total in the type that it is given. */
export function integerTotal(total: Total, totalIn: (dtype: DType) => Value): Value {
  return checkedTotal(total.dtype, typesFor(total).map(totalIn));
}

/** Casts a total of 32 bits to a narrower integer type, and faults if it does not fit. */
export function narrowedTotal(dtype: DType): Primitive {
  return { name: 'narrow', detail: dtype, build: ([total]) => checkedTotal(dtype, [cast(total, 'f64')]) };
}
