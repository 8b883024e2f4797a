// The instructions that count, pick and move bits.

import { fromBig, pair, toBig } from './words.js';

export function countOnes(word: number): number {
  const pairs = (word - ((word >>> 1) & 0x55555555)) | 0;
  const nibbles = (pairs & 0x33333333) + ((pairs >>> 2) & 0x33333333);
  return Math.imul((nibbles + (nibbles >>> 4)) & 0x0f0f0f0f, 0x01010101) >>> 24;
}

export const lowestBit = (word: number): number => 31 - Math.clz32(word & -word);

export function reverse(word: number): number {
  let reversed = 0;
  for (let bit = 0; bit < 32; bit++) reversed = (reversed << 1) | ((word >>> bit) & 1);
  return reversed;
}

/** `bfind`: the highest bit that is not a sign bit. A 32-bit value comes with its sign, or zero, as its high word. */
export function findHighest(low: number, high: number, signed: boolean, topForShift: number): number {
  const sign = signed ? high >> 31 : 0;
  const bit = high !== sign ? 63 - Math.clz32(high ^ sign) : 31 - Math.clz32(low ^ sign);
  return bit >= 0 && topForShift > 0 ? topForShift - bit : bit;
}

/** `fns`: the place of the set bit that is `offset` such bits from `base`. */
export function findNth(mask: number, base: number, offset: number): number {
  if (offset === 0) return (mask >>> base) & 1 ? base : -1;
  for (let bit = base, left = Math.abs(offset); bit >= 0 && bit < 32; bit += Math.sign(offset))
    if ((mask >>> bit) & 1 && --left === 0) return bit;
  return -1;
}

const ones = (count: number): number => (count >= 32 ? -1 : ~(-1 << count));

export function extract32(word: number, position: number, length: number, signed: boolean): number {
  const [start, count] = [position & 255, length & 255];
  if (count === 0) return 0;
  if (!signed) return start > 31 ? 0 : (word >>> start) & ones(count);
  const spare = Math.max(0, 32 - count);
  return ((word >> Math.min(start, 31)) << spare) >> spare;
}

export function extract64(low: number, high: number, position: number, length: number, signed: boolean): number {
  const field = toBig(low, high, signed) >> BigInt(position & 255);
  return fromBig((signed ? BigInt.asIntN : BigInt.asUintN)(length & 255, field));
}

export function insert32(field: number, word: number, position: number, length: number): number {
  const start = position & 255;
  const mask = start > 31 ? 0 : ones(length & 255) << start;
  return (word & ~mask) | ((field << start) & mask);
}

export function insert64(a: number, aHigh: number, b: number, bHigh: number, position: number, length: number): number {
  if (position === 32 && length === 32) return pair(b, a);
  const start = BigInt(position & 255);
  const mask = ((1n << BigInt(length & 255)) - 1n) << start;
  return fromBig((toBig(b, bHigh, false) & ~mask) | ((toBig(a, aHigh, false) << start) & mask));
}

/** `prmt`: each nibble of the selector picks one of eight bytes, and its top bit asks for that byte's sign. */
export function permute(a: number, b: number, selector: number): number {
  let result = 0;
  for (let byte = 0; byte < 4; byte++) {
    const nibble = selector >> (4 * byte);
    const picked = (nibble & 4 ? b : a) << (24 - 8 * (nibble & 3));
    result |= ((picked >> (nibble & 8 ? 31 : 24)) & 255) << (8 * byte);
  }
  return result;
}

export function funnelShift(low: number, high: number, count: number, left: boolean, clamp: boolean): number {
  const by = clamp ? Math.min(count >>> 0, 32) : count & 31;
  const right = left ? 32 - by : by;
  return right === 0 ? low : right === 32 ? high : (low >>> right) | (high << (32 - right));
}

export function lookUp3(a: number, b: number, c: number, table: number): number {
  let result = 0;
  for (let row = 0; row < 8; row++)
    if ((table >> row) & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

export function bitMask(start: number, width: number, clamp: boolean): number {
  if (clamp && start >>> 0 >= 32) return 0;
  return ones(clamp ? width >>> 0 : width & 31) << start;
}

/** `dp4a` and `dp2a`: the parts of `a`, of `bits` each, times as many bytes of `b`. */
export function dot(a: number, b: number, c: number, bits: number, aSigned: boolean, bSigned: boolean): number {
  let sum = c;
  for (let part = 0; part < 32 / bits; part++)
    sum += extract32(a, bits * part, bits, aSigned) * extract32(b, 8 * part, 8, bSigned);
  return sum | 0;
}
