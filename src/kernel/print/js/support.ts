// The functions that printed JavaScript calls, for what the language lacks.

import { DTYPES, NARROW_FLOATS } from '../../../base/dtype.js';
import { type CpuLaunch, placeIn } from '../../abi.js';
import { collect, inLockstep } from './cooperation.js';
import { WORD_SUPPORT } from './words.js';

const scratch = new ArrayBuffer(8);
const views = {
  i32: new Int32Array(scratch),
  u32: new Uint32Array(scratch),
  f32: new Float32Array(scratch),
  i64: new BigInt64Array(scratch),
  u64: new BigUint64Array(scratch),
  f64: new Float64Array(scratch),
};

function saturateLong(x: number, least: bigint, most: bigint): bigint {
  if (Number.isNaN(x)) return 0n;
  return x <= least ? least : x >= most ? most : BigInt(Math.trunc(x));
}

/** Rounds once: bits that a double would drop are kept as one sticky bit. */
function longToF32(x: bigint): number {
  const size = x < 0n ? -x : x;
  const kept = size < 2n ** 53n || (size & 0x7ffn) === 0n ? size : (size & ~0x7ffn) | 0x800n;
  return Math.fround(x < 0n ? -Number(kept) : Number(kept));
}

/** `toward` is the way to round: -1 down, 0 to zero, 1 up. */
function divideLong(a: bigint, b: bigint, toward: number): bigint {
  if (b === 0n) return 0n;
  const side = a < 0n === b < 0n ? 1 : -1;
  return a / b + (toward === side && a % b !== 0n ? BigInt(side) : 0n);
}

function mulHi(a: number, b: number): number {
  const low = (a & 0xffff) * b;
  return Math.floor(((a >>> 16) * b + Math.floor(low / 65536)) / 65536);
}

/** Sums the bits in pairs, then in fours, and then adds up the bytes by a multiplication. */
function popCount(x: number): number {
  const pairs = x - ((x >>> 1) & 0x55555555);
  const fours = (pairs & 0x33333333) + ((pairs >>> 2) & 0x33333333);
  return Math.imul((fours + (fours >>> 4)) & 0x0f0f0f0f, 0x01010101) >>> 24;
}

/** A series of positive terms, so nothing cancels. Past 6, erf is 1 to the last bit. */
function erf(x: number): number {
  if (!(Math.abs(x) < 6)) return Math.sign(x);
  const square = x * x;
  let sum = 1;
  for (let term = 1, odd = 3; term > sum * 1e-17; odd += 2) {
    term *= (2 * square) / odd;
    sum += term;
  }
  return Math.max(-1, Math.min(1, (2 / Math.sqrt(Math.PI)) * Math.exp(-square) * sum * x));
}

function highHalf(x: number): number {
  const scaled = 134217729 * x;
  return scaled - (scaled - x);
}

/** Adds back the rounding errors of the product (Dekker) and the sum (Knuth). */
function fma(a: number, b: number, c: number): number {
  const product = a * b;
  const aHigh = highHalf(a);
  const bHigh = highHalf(b);
  const productError = aHigh * bHigh - product + aHigh * (b - bHigh) + (a - aHigh) * bHigh + (a - aHigh) * (b - bHigh);
  const sum = product + c;
  const part = sum - product;
  const error = product - (sum - part) + (c - part) + productError;
  return Number.isFinite(error) && error !== 0 ? sum + error : sum;
}

/** `thread` and `block` count with x fastest. Returns what a failed read gives. */
function fault(
  launch: CpuLaunch,
  site: number,
  index: number | bigint,
  bound: number | bigint,
  thread: number,
  block: number,
  row = 0,
): number {
  // A GPU's log holds signed 64-bit numbers.
  const signed = (value: number | bigint): number =>
    typeof value === 'bigint' ? Number(BigInt.asIntN(64, value)) : value;
  launch.fault(site, signed(index), signed(bound), placeIn(launch.block, thread), placeIn(launch.blocks, block), row);
  return 0;
}

/** Wakes the threads that wait at `label`, and returns how many. */
function wake(waiting: Int32Array, count: number, label: number): number {
  let woken = 0;
  for (let thread = 0; thread < count; thread++) {
    if (waiting[thread] !== label) continue;
    waiting[thread] = 0;
    woken++;
  }
  return woken;
}

export const SUPPORT = {
  views,
  ...Object.fromEntries(NARROW_FLOATS.map((dtype) => [`to_${dtype}`, DTYPES[dtype].codec?.encode])),
  ...Object.fromEntries(NARROW_FLOATS.map((dtype) => [`from_${dtype}`, DTYPES[dtype].codec?.decode])),
  to_i32: (x: number): number => (x >= 2147483647 ? 2147483647 : x <= -2147483648 ? -2147483648 : x | 0),
  to_u32: (x: number): number => (x >= 4294967295 ? 4294967295 : x > 0 ? x >>> 0 : 0),
  to_i64: (x: number): bigint => saturateLong(x, -(2n ** 63n), 2n ** 63n - 1n),
  to_u64: (x: number): bigint => saturateLong(x, 0n, 2n ** 64n - 1n),
  /** For a wide index, which is a double: a division by zero gives 0. */
  finite: (x: number): number => (Number.isFinite(x) ? x + 0 : 0),
  remLong: (a: bigint, b: bigint): bigint => (b === 0n ? 0n : a % b),
  minLong: (a: bigint, b: bigint): bigint => (a < b ? a : b),
  maxLong: (a: bigint, b: bigint): bigint => (a > b ? a : b),
  absLong: (a: bigint): bigint => (a < 0n ? -a : a),
  signLong: (a: bigint): bigint => (a > 0n ? 1n : a < 0n ? -1n : 0n),
  divideLong,
  longToF32,
  ...WORD_SUPPORT,
  mulHi,
  popCount,
  erf,
  fma,
  fault,
  wake,
  collect,
  inLockstep,
  clock: process.hrtime.bigint,
};
