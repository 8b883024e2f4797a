// Radix keys: for each element, an unsigned integer with the same order. Kernels move the elements themselves, and compute a key
// where they need it, so that -0 comes out of a sort as it went in.

import { accumulatorOf, DTYPES, type DType, isFloat } from '../../../base/dtype.js';
import type { Thread } from '../../../kernel/thread.js';

/** A digit is a byte. A block has one thread for each value of it. */
export const DIGITS = 256;

/** The constants of a kernel that computes keys. TypeScript sees every element as an f32, and every key as a u32. */
export interface Keys {
  /** The type that holds an element in registers and in shared memory. */
  readonly HELD: 'f32';
  readonly KEY: 'u32';
  readonly PASSES: number;
  readonly FLOAT: boolean;
  readonly BF16: boolean;
  /** The key of zero. */
  readonly ZERO: number;
  /** The bits of Infinity. */
  readonly INFINITE: number;
}

const INFINITIES: Partial<Record<DType, number | bigint>> = { bf16: 0x7f80, f32: 0x7f800000, f64: 0x7ffn << 52n };

/** Every fp8 value is also an f16, and has that one's key. */
export const passesOf = (dtype: DType): number => Math.max(isFloat(dtype) ? 2 : 1, DTYPES[dtype].bytes);

export function keysOf(dtype: DType): Keys {
  const passes = passesOf(dtype);
  const middle = passes === 8 ? 1n << 63n : 2 ** (8 * passes - 1);
  return {
    HELD: accumulatorOf(dtype) as 'f32',
    KEY: (passes === 8 ? 'u64' : 'u32') as 'u32',
    PASSES: passes,
    FLOAT: isFloat(dtype),
    BF16: dtype === 'bf16',
    ZERO: (isFloat(dtype) || DTYPES[dtype].kind === 'int' ? middle : 0) as number,
    INFINITE: (INFINITIES[dtype] ?? 0x7c00) as number,
  };
}

/** A kernel's argument `flip`, with which keys are xored. All ones reverse their order. */
export function flipOf(dtype: DType, descending: boolean): number {
  const passes = passesOf(dtype);
  return descending ? ((passes === 8 ? 2n ** 64n - 1n : 2 ** (8 * passes) - 1) as number) : 0;
}

/** Both zeros have one key, and so have all NaNs, just above that of Infinity. */
export function keyOf(t: Thread, c: Keys, value: number, flip: number): number {
  const zero = c.PASSES === 8 ? t.u64(c.ZERO) : t.u32(c.ZERO);
  if (!c.FLOAT) return ((c.PASSES === 8 ? t.u64(value) : t.u32(value)) + zero) ^ flip;
  // Scaling by 2⁻¹¹² gives an f32 the exponent that the value has as an f16, subnormal ones included.
  const bits =
    c.PASSES > 2
      ? t.bitcast(Math.abs(value), c.KEY)
      : c.BF16
        ? t.bitcast(Math.abs(value), 'u32') >>> 16
        : t.bitcast(Math.abs(value) * 2 ** -112, 'u32') >>> 13;
  const magnitude = Math.min(bits, c.INFINITE);
  return (Number.isNaN(value) ? zero + c.INFINITE + 1 : value < 0 ? zero - magnitude : zero + magnitude) ^ flip;
}

export function digitOf(t: Thread, key: number, pass: number): number {
  return t.i32(key >>> (8 * pass)) & 255;
}

/** The arguments that every sorting kernel has. `given` has the index of each element, where that is not its place in its row. */
export function sortingSchema(dtype: 'f32') {
  const array = `${dtype}[]` as const;
  return { x: array, given: 'i32[]', values: array, indices: 'i32[]', length: 'i32', flip: keysOf(dtype).KEY } as const;
}
