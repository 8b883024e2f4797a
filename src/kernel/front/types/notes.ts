// What the front end knows about a value besides its type. No later stage reads these.

import { type Expression, isLong, type Operation, type Type } from '../../ir.js';
import { refuse } from '../source/source.js';

/** Flags for the kinds of value that a variable or a conditional may hold, but that its type cannot represent. */
export const Hazard = {
  /** A negative literal, in an unsigned type. */
  Negative: 1,
  /** A 64-bit integer, in a float. */
  Long: 2,
  /** A quotient of 64-bit integers, in a float. */
  LongQuotient: 4,
} as const;

export interface Notes {
  /**
   * On a literal, this means that its type is a default, which its use may replace. On any other f32, it marks an open
   * real: a float made only from literals and integers, whose uses decide between f32 and f64.
   */
  readonly loose?: boolean;
  /** The program asked for this type, with a cast, so no use may widen it. */
  readonly exact?: boolean;
  /** On an operation: it rounds nothing, in f32 or in f64. */
  readonly lossless?: boolean;
  /** The quotient of integers that this variable names. */
  readonly quotient?: Operation;
  /** An i64 that holds an index, and so is exact as an f64. */
  readonly wasIndex?: boolean;
  readonly hazards?: number;
}

export type Noted = Expression & Notes;

export function isLoose(value: Noted): boolean {
  return value.loose === true;
}

export function hazardsOf(value: Noted): number {
  return value.hazards ?? 0;
}

export function noted<T extends Expression>(value: T, notes: Notes): T {
  return { ...value, ...notes };
}

export function withHazards<T extends Expression>(value: T, hazards: number): T {
  return hazards === hazardsOf(value) ? value : noted(value, { hazards });
}

/** Returns `copy`, which holds the same number as the second argument, with that value's notes added. */
export function alike<T extends Expression>(copy: T, { loose, wasIndex, hazards }: Noted): T {
  return loose || wasIndex || hazards ? noted(copy, { loose, wasIndex, hazards }) : copy;
}

export function isLongInteger(value: Noted): boolean {
  return isLong(value.type) && value.kind !== 'constant' && !value.wasIndex;
}

export function isUnsigned(type: Type): boolean {
  return type === 'u32' || type === 'u64';
}

/** Call this where a value's sign matters. */
export function checkSign(value: Noted): void {
  if (!(hazardsOf(value) & Hazard.Negative)) return;
  refuse(
    `This can be a negative literal or a ${value.type}, so it is unsigned, and the negative number becomes a large ` +
      `one. Convert the ${value.type} with t.i64(...), or write the literal as t.${value.type}(...).`,
  );
}

/** Call this where a float must exactly equal the integer that it was converted from. */
export function checkWhole(value: Noted, hazards: number = Hazard.Long): void {
  if (!(hazardsOf(value) & hazards)) return;
  refuse(
    'This holds both floats and 64-bit integers, or their quotients, and no float has the precision for those. Keep ' +
      'it an integer: start from an element or a bigint in place of Infinity, and round a quotient where it is made. ' +
      'If 53 bits are enough, convert the integers with t.f64(...).',
  );
}
