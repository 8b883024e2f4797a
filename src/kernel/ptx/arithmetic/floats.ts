// Float arithmetic. The commonest instructions have a function from bits to bits, so that printed code holds no doubles.

import { fma } from './exact.js';
import { double, doubleBits, oddSum, Rounding, roundToInteger, single, singleBits } from './rounding.js';
import { pair, split } from './words.js';

export const addSingles = (a: number, b: number): number => singleBits(single(a) + single(b));
export const subtractSingles = (a: number, b: number): number => singleBits(single(a) - single(b));
export const multiplySingles = (a: number, b: number): number => singleBits(single(a) * single(b));
export const divideSingles = (a: number, b: number): number => singleBits(single(a) / single(b));

export function fmaSingles(a: number, b: number, c: number): number {
  const product = single(a) * single(b);
  const addend = single(c);
  const sum = product + addend;
  const nearest = Math.fround(sum);
  // Rounding twice goes wrong only where the double lands just between two singles, which then mirror each other in it.
  const mirror = sum + (sum - nearest);
  return singleBits(nearest === sum || Math.fround(mirror) !== mirror ? nearest : oddSum(product, addend));
}

type Binary64 = (a: number, aHigh: number, b: number, bHigh: number) => number;
export const addDoubles: Binary64 = (a, aHigh, b, bHigh) => doubleBits(double(a, aHigh) + double(b, bHigh));
export const subtractDoubles: Binary64 = (a, aHigh, b, bHigh) => doubleBits(double(a, aHigh) - double(b, bHigh));
export const multiplyDoubles: Binary64 = (a, aHigh, b, bHigh) => doubleBits(double(a, aHigh) * double(b, bHigh));
export const divideDoubles: Binary64 = (a, aHigh, b, bHigh) => doubleBits(double(a, aHigh) / double(b, bHigh));

export function fmaDoubles(a: number, aHigh: number, b: number, bHigh: number, c: number, cHigh: number): number {
  return doubleBits(fma(double(a, aHigh), double(b, bHigh), double(c, cHigh)));
}

/** `.ftz`: a value below the least normal one becomes a zero of its sign. */
export const flush = (value: number, least: number): number => (Math.abs(value) < least ? value * 0 : value);

/** The same for bits, where `exponent` is the mask of the exponent's. */
export function flushBits(bits: number, exponent: number, sign: number): number {
  return bits & exponent ? bits : bits & sign;
}

/** `.sat`. NaN gives zero. */
export const saturate = (value: number): number => (value > 0 ? Math.min(value, 1) : 0);

/** The least or the greatest of two, where a NaN loses to a number. */
export function minimum(a: number, b: number): number {
  return Number.isNaN(a) ? b : Number.isNaN(b) ? a : Math.min(a, b);
}

export function maximum(a: number, b: number): number {
  return Number.isNaN(a) ? b : Number.isNaN(b) ? a : Math.max(a, b);
}

/** To an integer of up to 32 bits, saturating. */
export function toInteger(value: number, rounding: Rounding, least: number, most: number, nan: number): number {
  if (Number.isNaN(value)) return nan;
  return Math.max(least, Math.min(most, rounding === Rounding.Zero ? value : roundToInteger(value, rounding))) | 0;
}

export function toInteger64(value: number, rounding: Rounding, signed: boolean): number {
  if (Number.isNaN(value)) return pair(0, 1 << 31);
  if (value >= (signed ? 2 ** 63 : 2 ** 64)) return pair(-1, signed ? 0x7fffffff : -1);
  return split(Math.max(signed ? -(2 ** 63) : 0, roundToInteger(value, rounding)));
}
