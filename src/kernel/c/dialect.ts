// What differs between vendors' C. The printer and its support functions assume nothing beyond this table.

export const INLINE = '__device__ __forceinline__';

export interface Dialect {
  readonly warpSize: number;
  /** Bodies of functions. `x` is a float, and `h` holds the 16 bits. */
  readonly toF16: string;
  readonly fromF16: string;
  readonly toBf16: string;
  /** Bodies of functions of the floats `a` and `b`, where one instruction propagates NaN. */
  readonly minF32?: string;
  readonly maxF32?: string;
  /** An expression for the `value` of lane `from`, in a warp whose first `lanes` lanes exist. */
  readonly shuffle: string;
  /** The same for lane `lane - step`, if there is one. */
  readonly shuffleUp: string;
  /** An expression for the `value` of lane `lane ^ mask`, in a whole warp. */
  readonly butterfly: string;
  /** Bodies of functions with no parameters. */
  readonly nanoseconds: string;
  readonly dynamicSharedBytes: string;
  /** The body of a function that combines a 32-bit `value` over a whole warp, where one instruction does. */
  reduce(operator: 'add' | 'min' | 'max', signed: boolean): string | undefined;
  /** A float that is not NaN, truncated and saturated. */
  truncate(from: 'f32' | 'f64', to: 'i32' | 'u32' | 'i64' | 'u64', value: string): string;
}

const ROUND_TO_BF16 =
  'unsigned u = __float_as_uint(x); return x != x ? 0x7fff : (unsigned short)((u + 0x7fffu + (u >> 16 & 1u)) >> 16);';

export function cudaDialect(arch: number): Dialect {
  const convert = (type: string): string =>
    `unsigned short h; asm("cvt.rn.${type}.f32 %0, %1;" : "=h"(h) : "f"(x)); return h;`;
  const extreme = (name: string): string | undefined =>
    arch >= 80 ? `float r; asm("${name}.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r;` : undefined;
  const integers = { i32: 'int', u32: 'uint', i64: 'll', u64: 'ull' };
  return {
    warpSize: 32,
    toF16: convert('f16'),
    fromF16: 'float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x;',
    toBf16: arch >= 80 ? convert('bf16') : ROUND_TO_BF16,
    minF32: extreme('min'),
    maxF32: extreme('max'),
    shuffle: '__shfl_sync(0xffffffffu >> (32 - lanes), value, from)',
    shuffleUp: '__shfl_up_sync(0xffffffffu >> (32 - lanes), value, step)',
    butterfly: '__shfl_xor_sync(0xffffffffu, value, mask)',
    nanoseconds: 'long long now; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory"); return now;',
    dynamicSharedBytes: 'unsigned bytes; asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes)); return bytes;',
    reduce: (operator, signed) =>
      arch >= 80
        ? `asm volatile("redux.sync.${operator}.${signed ? 's' : 'u'}32 %0, %0, 0xffffffff;" : "+r"(value)); return value;`
        : undefined,
    truncate: (from, to, value) => `__${from === 'f32' ? 'float' : 'double'}2${integers[to]}_rz(${value})`,
  };
}
