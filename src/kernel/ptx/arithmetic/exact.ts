// Operations on doubles that JavaScript cannot round as PTX asks: fma, and anything in a direction.

import { double, doubleBits, errorOfSum, growsIn, oddSum, Rounding } from './rounding.js';
import { fromBig, HIGH, toBig } from './words.js';

/** `units` times two to the power of `scale`. */
type Exact = readonly [units: bigint, scale: number];

const LOWEST_SCALE = -1074;
const INFINITY_BITS = 0x7ffn << 52n;
/** A quotient or a root is worked out to this many more bits, which is enough even for a subnormal operand. */
const EXTRA_BITS = 128;

function exact(value: number): Exact {
  const bits = toBig(doubleBits(Math.abs(value)), HIGH[0], false);
  const biased = Math.max(1, Number(bits >> 52n));
  const units = bits - (BigInt(biased - 1) << 52n);
  return [value < 0 ? -units : units, biased - 1 + LOWEST_SCALE];
}

/** Of a value that is not zero. */
function rounded([units, scale]: Exact, rounding: Rounding): number {
  const negative = units < 0n;
  const magnitude = negative ? -units : units;
  const target = Math.max(LOWEST_SCALE, scale + magnitude.toString(2).length - 53);
  const dropped = BigInt(target - scale);
  let kept = magnitude >> dropped;
  const rest = dropped > 0n ? magnitude - (kept << dropped) : 0n;
  const grows = rounding === Rounding.Nearest || growsIn(rounding, negative);
  if (rest > 0n && grows && (rounding !== Rounding.Nearest || 2n * rest + (kept & 1n) > 1n << dropped)) kept++;
  const bits = (BigInt(target - LOWEST_SCALE) << 52n) + kept;
  const low = fromBig(bits < INFINITY_BITS ? bits : grows ? INFINITY_BITS : INFINITY_BITS - 1n);
  return (negative ? -1 : 1) * double(low, HIGH[0]);
}

const isOrdinary = (value: number): boolean => value !== 0 && Number.isFinite(value);

export function fmaExact(a: number, b: number, c: number, rounding: Rounding): number {
  if (!isOrdinary(a) || !isOrdinary(b)) return rounding === Rounding.Down ? -(-a * b - c) : a * b + c;
  if (!Number.isFinite(c)) return c;
  const [[x, xScale], [y, yScale], [z, zScale]] = [exact(a), exact(b), exact(c)];
  const scale = Math.min(xScale + yScale, zScale);
  const units = ((x * y) << BigInt(xScale + yScale - scale)) + (z << BigInt(zScale - scale));
  return units === 0n ? (rounding === Rounding.Down ? -0 : 0) : rounded([units, scale], rounding);
}

const SPLITTER = 2 ** 27 + 1;
const isModerate = (value: number): boolean => Math.abs(value) > 2 ** -400 && Math.abs(value) < 2 ** 400;

/** To nearest, by Boldo and Melquiond's method: an exact product, an exact sum, and their errors rounded to odd. */
export function fma(a: number, b: number, c: number): number {
  if (a === 0 || b === 0) return a * b + c;
  if (!isModerate(a) || !isModerate(b) || !(Math.abs(c) < 2 ** 900)) return fmaExact(a, b, c, Rounding.Nearest);
  const product = a * b;
  const aHigh = SPLITTER * a - (SPLITTER * a - a);
  const bHigh = SPLITTER * b - (SPLITTER * b - b);
  const aLow = a - aHigh;
  const bLow = b - bHigh;
  const error = aHigh * bHigh - product + aHigh * bLow + aLow * bHigh + aLow * bLow;
  const sum = c + product;
  return sum + oddSum(errorOfSum(c, product, sum), error);
}

export function multiplyExact(a: number, b: number, rounding: Rounding): number {
  return isOrdinary(a) && isOrdinary(b) ? fmaExact(a, b, 0, rounding) : a * b;
}

/** An inexact result gets a last bit of one, so that it rounds as the true value would. */
export function divideExact(a: number, b: number, rounding: Rounding): number {
  if (!isOrdinary(a) || !isOrdinary(b)) return a / b;
  const [[x, xScale], [y, yScale]] = [exact(Math.abs(a)), exact(Math.abs(b))];
  const wide = x << BigInt(EXTRA_BITS);
  const units = (wide / y) | (wide % y === 0n ? 0n : 1n);
  return rounded([a < 0 === b < 0 ? units : -units, xScale - yScale - EXTRA_BITS], rounding);
}

export function sqrtExact(a: number, rounding: Rounding): number {
  const nearest = Math.sqrt(a);
  if (!isOrdinary(nearest)) return nearest;
  const [[root, scale], [x, xScale]] = [exact(nearest), exact(a)];
  const excess = root * root - (x << BigInt(xScale - 2 * scale));
  return rounded([8n * root - (excess > 0n ? 1n : excess < 0n ? -1n : 0n), scale - 3], rounding);
}
