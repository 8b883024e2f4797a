// Integers of 64 bits as two signed words. A function returns the low word, and leaves the high one in `HIGH`.

export const HIGH = new Int32Array(1);
export const WORD = 2 ** 32;

/** Of a whole number that is at most 2⁶⁴ in size. */
export function split(value: number): number {
  HIGH[0] = Math.floor(value / WORD);
  return value | 0;
}

export function pair(low: number, high: number): number {
  HIGH[0] = high;
  return low;
}

export function toBig(low: number, high: number, signed: boolean): bigint {
  return (BigInt(signed ? high : high >>> 0) << 32n) | BigInt(low >>> 0);
}

export function fromBig(value: bigint): number {
  HIGH[0] = Number(BigInt.asIntN(32, value >> 32n));
  return Number(BigInt.asIntN(32, value));
}

export function add64(a: number, aHigh: number, b: number, bHigh: number): number {
  const low = (a + b) | 0;
  HIGH[0] = aHigh + bHigh + (low >>> 0 < a >>> 0 ? 1 : 0);
  return low;
}

export function subtract64(a: number, aHigh: number, b: number, bHigh: number): number {
  HIGH[0] = aHigh - bHigh - (a >>> 0 < b >>> 0 ? 1 : 0);
  return (a - b) | 0;
}

/** The product as a double is off by 2¹¹ at most, so less its exact low word it rounds to the exact high one. */
export function highUnsigned(a: number, b: number): number {
  return (((a >>> 0) * (b >>> 0) - (Math.imul(a, b) >>> 0)) / WORD + 0.5) | 0;
}

export function highSigned(a: number, b: number): number {
  return (highUnsigned(a, b) - ((a >> 31) & b) - ((b >> 31) & a)) | 0;
}

export function multiply64(a: number, aHigh: number, b: number, bHigh: number): number {
  HIGH[0] = highUnsigned(a, b) + Math.imul(a, bHigh) + Math.imul(aHigh, b);
  return Math.imul(a, b);
}

export function high64(a: number, aHigh: number, b: number, bHigh: number, signed: boolean): number {
  const second = (highUnsigned(a, b) >>> 0) + (Math.imul(a, bHigh) >>> 0) + (Math.imul(aHigh, b) >>> 0);
  let third = (highUnsigned(a, bHigh) >>> 0) + (highUnsigned(aHigh, b) >>> 0) + (Math.imul(aHigh, bHigh) >>> 0);
  let fourth = highUnsigned(aHigh, bHigh);
  third += Math.floor(second / WORD);
  if (signed && aHigh < 0) [third, fourth] = [third - (b >>> 0), fourth - bHigh];
  if (signed && bHigh < 0) [third, fourth] = [third - (a >>> 0), fourth - aHigh];
  return pair(third | 0, fourth + Math.floor(third / WORD));
}

/** PTX leaves division by zero to the machine. Here it gives all ones. */
export function divide32(a: number, b: number, signed: boolean, remainder: boolean): number {
  if (b === 0) return -1;
  if (signed) return (remainder ? a % b : a / b) | 0;
  return (remainder ? (a >>> 0) % (b >>> 0) : (a >>> 0) / (b >>> 0)) | 0;
}

export function divide64(
  a: number,
  aHigh: number,
  b: number,
  bHigh: number,
  signed: boolean,
  remainder: boolean,
): number {
  if ((b | bHigh) === 0) return pair(-1, -1);
  if ((aHigh | bHigh) >>> 21 === 0) {
    const [x, y] = [aHigh * WORD + (a >>> 0), bHigh * WORD + (b >>> 0)];
    return split(remainder ? x % y : (x - (x % y)) / y);
  }
  const [x, y] = [toBig(a, aHigh, signed), toBig(b, bHigh, signed)];
  return fromBig(remainder ? x % y : x / y);
}

/** Negative, zero or positive. */
export function compare64(a: number, aHigh: number, b: number, bHigh: number, signed: boolean): number {
  if (aHigh !== bHigh) return (signed ? aHigh < bHigh : aHigh >>> 0 < bHigh >>> 0) ? -1 : 1;
  return a === b ? 0 : a >>> 0 < b >>> 0 ? -1 : 1;
}

/** A count above the width shifts everything out. */
export function shiftLeft64(low: number, high: number, count: number): number {
  if (count >>> 0 >= 32) return pair(0, count >>> 0 >= 64 ? 0 : low << count);
  return pair(low << count, (high << count) | ((low >>> 1) >>> (31 - count)));
}

export function shiftRight64(low: number, high: number, count: number, signed: boolean): number {
  const fill = signed ? high >> 31 : 0;
  if (count >>> 0 >= 64) return pair(fill, fill);
  const upper = signed ? high >> count : (high >>> count) | 0;
  return count >= 32 ? pair(upper, fill) : pair((low >>> count) | ((high << 1) << (31 - count)), upper);
}
