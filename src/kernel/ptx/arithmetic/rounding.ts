// Floats as bits, and rounding to each format in each direction.
//
// A double has more than twice the precision of the narrower formats. So an operation on those is done in doubles,
// rounded to odd where it can be inexact in a way that matters, and then rounded once more, which gives the right result.

import { HIGH } from './words.js';

export enum Rounding {
  Nearest,
  Zero,
  Down,
  Up,
  /** To nearest, with ties away from zero. */
  Away,
}

export interface Format {
  /** The bits of the fraction and of the exponent. */
  readonly fraction: number;
  readonly exponent: number;
  /** The bits of the largest finite value. */
  readonly largest: number;
}

const format = (exponent: number, fraction: number, lost = 2 ** fraction): Format => ({
  fraction,
  exponent,
  largest: 2 ** (exponent + fraction) - 1 - lost,
});

export const FORMATS: Readonly<Record<string, Format>> = {
  f32: format(8, 23),
  tf32: format(8, 10),
  f16: format(5, 10),
  bf16: format(8, 7),
  e5m2: format(5, 2),
  e4m3: format(4, 3, 1),
};

const words = new Int32Array(2);
const singles = new Float32Array(words.buffer);
const doubles = new Float64Array(words.buffer);
const SINGLE_NAN = 0x7fffffff;
/** From 2⁻¹⁶⁰ up. */
const POWERS = Float64Array.from({ length: 330 }, (_, i) => 2 ** (i - 160));
const power = (exponent: number): number => POWERS[exponent + 160];

export function single(bits: number): number {
  words[0] = bits;
  return singles[0];
}

/** To nearest. Every NaN becomes the one that a GPU makes. */
export function singleBits(value: number): number {
  singles[0] = value;
  return Number.isNaN(value) ? SINGLE_NAN : words[0];
}

export function double(low: number, high: number): number {
  words[0] = low;
  words[1] = high;
  return doubles[0];
}

export function doubleBits(value: number): number {
  doubles[0] = value;
  HIGH[0] = words[1];
  return words[0];
}

export const isNegative = (value: number): boolean => value < 0 || Object.is(value, -0);

/** Whether an inexact magnitude is rounded up, for the roundings that have a direction. */
export const growsIn = (rounding: Rounding, negative: boolean): boolean =>
  rounding === (negative ? Rounding.Down : Rounding.Up);

export function roundToInteger(value: number, rounding: Rounding): number {
  if (rounding === Rounding.Zero) return Math.trunc(value);
  if (rounding === Rounding.Down) return Math.floor(value);
  if (rounding === Rounding.Up) return Math.ceil(value);
  const rounded = Math.round(value);
  const odd = rounding === Rounding.Nearest && rounded - value === 0.5 && rounded % 2 !== 0;
  return odd ? rounded - 1 : rounded;
}

export function decode(bits: number, { fraction, exponent, largest }: Format): number {
  const magnitude = bits & ~(-1 << (exponent + fraction));
  const sign = (bits >> (exponent + fraction)) & 1 ? -1 : 1;
  // In e4m3 the code after the largest is NaN, and has a fraction.
  if (magnitude > largest) return magnitude & ~(-1 << fraction) ? Number.NaN : sign * Number.POSITIVE_INFINITY;
  const biased = Math.max(1, magnitude >> fraction);
  return sign * (magnitude - ((biased - 1) << fraction)) * power(biased - (1 << (exponent - 1)) + 1 - fraction);
}

/** With `finite`, what is too large becomes the largest value, and so does an infinity. */
export function encode(
  value: number,
  { fraction, exponent, largest }: Format,
  rounding: Rounding,
  finite = false,
): number {
  if (Number.isNaN(value)) return ~(-1 << (exponent + fraction));
  doubles[0] = value;
  const negative = words[1] < 0;
  const lowest = 2 - (1 << (exponent - 1));
  const scale = Math.min(Math.max(((words[1] >> 20) & 2047) - 1023, lowest), 2 - lowest);
  const nearest = rounding === Rounding.Nearest || rounding === Rounding.Away;
  const direction = nearest ? rounding : growsIn(rounding, negative) ? Rounding.Up : Rounding.Zero;
  const units = roundToInteger(Math.abs(value) * power(fraction - scale), direction);
  const overflows = !finite && (direction !== Rounding.Zero || !Number.isFinite(value));
  const magnitude = Math.min((scale - lowest) * (1 << fraction) + units, overflows ? largest + 1 : largest);
  return magnitude | (negative ? 1 << (exponent + fraction) : 0);
}

/** What was lost when `sum` was rounded from a + b. */
export function errorOfSum(a: number, b: number, sum: number): number {
  const part = sum - a;
  return a - (sum - part) + (b - part);
}

/** a + b, rounded to whichever neighbour has an odd last bit if it is inexact. */
export function oddSum(a: number, b: number): number {
  const sum = a + b;
  const error = errorOfSum(a, b, sum);
  doubles[0] = sum;
  if (error === 0 || Number.isNaN(error) || words[0] & 1) return sum;
  const step = error > 0 === sum > 0 ? 1 : -1;
  if (step < 0 && words[0] === 0) words[1]--;
  words[0] += step;
  return doubles[0];
}

/** `oddSum`, with the sign that a zero has in this rounding. */
export function sumFor(a: number, b: number, rounding: Rounding): number {
  return rounding === Rounding.Down ? -oddSum(-a, -b) : oddSum(a, b);
}
