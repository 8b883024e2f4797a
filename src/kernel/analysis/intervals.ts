// Interval arithmetic on integers. A bound past 2⁵³ is not exact in a double, so it counts as unknown.

import { byDType, DTYPES, type DType, isFloat } from '../../base/dtype.js';
import type { Geometry, Operator, Promises, Type } from '../ir.js';
import { LIMITS } from '../limits.js';

export type Interval = readonly [least: number, most: number];

export const UNKNOWN: Interval = [-Infinity, Infinity];

const RANGES = byDType((dtype): Interval => {
  if (dtype === 'bool') return [0, 1];
  if (dtype === 'u64') return [0, Infinity];
  const [least, end] = DTYPES[dtype].bounds;
  return isFloat(dtype) || dtype === 'i64' ? UNKNOWN : [least, end - 1];
});

export function rangeOf(type: Type | DType, wide: boolean): Interval {
  return RANGES[type === 'index' ? (wide ? 'i64' : 'i32') : type];
}

export function fits([least, most]: Interval, range: Interval): boolean {
  return least >= Math.max(range[0], Number.MIN_SAFE_INTEGER) && most <= Math.min(range[1], Number.MAX_SAFE_INTEGER);
}

export function hull(a: Interval, b: Interval): Interval {
  return [Math.min(a[0], b[0]), Math.max(a[1], b[1])];
}

/** The most elements that an array, or threads that a launch, can have. */
export function largestSize(wide: boolean): number {
  return wide ? 2 ** 48 : 2 ** 31 - 1;
}

export function geometryRange(name: Geometry, axis: number, promises: Promises, wide: boolean): Interval {
  const { block, blocks, threads } = promises;
  const flat = axis > 0 && (block ?? blocks ?? threads) !== undefined;
  const blockSize = flat ? 1 : (block ?? LIMITS.blockThreads);
  const mostBlocks = flat ? 1 : (blocks ?? Math.ceil((threads ?? largestSize(wide)) / (block ?? 1)));
  const mostThreads = Math.min(threads ?? largestSize(wide), mostBlocks * blockSize);
  switch (name) {
    case 'global':
      return [0, mostThreads - 1];
    case 'local':
      return [0, blockSize - 1];
    case 'block':
      return [0, mostBlocks - 1];
    case 'blockSize':
      return [1, blockSize];
    case 'blocks':
      return [1, mostBlocks];
    case 'threads':
      return [1, mostThreads];
    // One program serves devices with either size of warp.
    case 'lane':
      return [0, Math.min(blockSize, 64) - 1];
    case 'warp':
      return [0, Math.ceil(blockSize / 32) - 1];
    case 'warpSize':
      return [32, 64];
  }
}

function corners(a: Interval, b: Interval, apply: (x: number, y: number) => number): Interval {
  const values = [apply(a[0], b[0]), apply(a[0], b[1]), apply(a[1], b[0]), apply(a[1], b[1])];
  return [Math.min(...values), Math.max(...values)];
}

/** The range of a result before it wraps. A bound may be NaN, and then the range fits in no type. */
export function resultRange(operator: Operator, a: Interval, b: Interval = UNKNOWN): Interval {
  const shifts = b[0] >= 0 && b[1] < 32;
  switch (operator) {
    case 'add':
      return [a[0] + b[0], a[1] + b[1]];
    case 'sub':
      return [a[0] - b[1], a[1] - b[0]];
    case 'mul':
      return corners(a, b, (x, y) => x * y);
    case 'neg':
      return [-a[1], -a[0]];
    case 'abs':
      return [Math.max(0, a[0], -a[1]), Math.max(-a[0], a[1])];
    case 'sign':
      return [-1, 1];
    case 'clz':
    case 'popCount':
      return [0, 32];
    case 'min':
      return [Math.min(a[0], b[0]), Math.min(a[1], b[1])];
    case 'max':
      return [Math.max(a[0], b[0]), Math.max(a[1], b[1])];
    case 'quot':
    case 'floorDiv':
    case 'ceilDiv':
      if (a[0] < 0 || b[0] < 0) return UNKNOWN;
      if (b[0] === 0) return [0, a[1]];
      return corners(a, b, (x, y) => (operator === 'ceilDiv' ? Math.ceil(x / y) : Math.floor(x / y)));
    case 'rem': {
      const most = Math.max(-b[0], b[1], 1) - 1;
      return [Math.max(-most, Math.min(a[0], 0)), Math.min(most, Math.max(a[1], 0))];
    }
    case 'bitAnd':
      return a[0] < 0 && b[0] < 0 ? UNKNOWN : [0, Math.min(a[0] < 0 ? Infinity : a[1], b[0] < 0 ? Infinity : b[1])];
    case 'bitOr':
    case 'bitXor': {
      const most = Math.max(a[1], b[1]);
      return a[0] < 0 || b[0] < 0 || most >= 2 ** 32 ? UNKNOWN : [0, 2 ** (32 - Math.clz32(most)) - 1];
    }
    case 'shl':
      return shifts ? corners(a, b, (x, y) => x * 2 ** y) : UNKNOWN;
    case 'shr':
      return shifts ? corners(a, b, (x, y) => Math.floor(x / 2 ** y)) : hull(a, [0, 0]);
    default:
      return UNKNOWN;
  }
}
