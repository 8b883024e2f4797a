// The element types. Each has one record here, and the rest of Freshet asks the record.

import {
  fromBf16Bits,
  fromE4m3Bits,
  fromE5m2Bits,
  fromF16Bits,
  toBf16Bits,
  toE4m3Bits,
  toE5m2Bits,
  toF16Bits,
} from './half.js';

export interface ArrayType {
  new (length: number): HostArray;
  new (buffer: ArrayBufferLike, byteOffset?: number, length?: number): HostArray;
}

/** How a narrow float, which is stored as bits and computes in f32, converts to and from a number. */
export interface Codec {
  encode(value: number): number;
  decode(bits: number): number;
  /** Bodies of C functions, of the float `x` and of the bits `h`. A dialect may replace them with instructions. */
  readonly encodeC: string;
  readonly decodeC: string;
}

export interface DTypeInfo {
  readonly bytes: number;
  /** For an integer type: its least value, and the first that is too large for it. */
  readonly bounds: readonly [least: number, end: number];
  readonly kind: 'bool' | 'int' | 'uint' | 'float';
  /** The array with the device's bit patterns: `Uint16Array` for the 16-bit floats. */
  readonly storage: ArrayType;
  /** The type that a kernel's arithmetic on it happens in. */
  readonly compute: 'bool' | 'i32' | 'u32' | 'i64' | 'u64' | 'f32' | 'f64';
  /** The C type that stores it. */
  readonly c: string;
  readonly codec?: Codec;
  /** Whether `t.mma` multiplies tiles of it. The instructions are for 16-bit floats, and spell them by the dtype's name. */
  readonly mma?: boolean;
  /** Its values of `cudaDataType_t`, which hipBLASLt shares, and of `cudnnDataType_t`. Without one, a fallback kernel runs. */
  readonly blas?: number;
  readonly cudnn?: number;
  /** Its value of `ncclDataType_t`. Without one, collectives can move it but not reduce it. */
  readonly nccl?: number;
  /** Its code in an .npy header. A narrow float without one is saved as f32. */
  readonly npy?: string;
}

const F16: Codec = {
  encode: toF16Bits,
  decode: fromF16Bits,
  encodeC: 'return __builtin_bit_cast(unsigned short, (_Float16)x);',
  decodeC: 'return (float)__builtin_bit_cast(_Float16, h);',
};

const BF16: Codec = {
  encode: toBf16Bits,
  decode: fromBf16Bits,
  encodeC:
    'unsigned u = __float_as_uint(x); return x != x ? 0x7fff : (unsigned short)((u + 0x7fffu + (u >> 16 & 1u)) >> 16);',
  decodeC: 'return __uint_as_float((unsigned)h << 16);',
};

/**
 * C that rounds to 8 bits, given the size `most` that has the last bits before NaN's. Adding a power of two whose last
 * place is the result's last place makes the processor do the rounding, and leaves the count of steps in the low bits.
 */
function encodeByteC(fractionBits: number, bias: number, most: number): string {
  const least = 128 - bias;
  return (
    `float a = fminf(fabsf(x), ${most}.0f); unsigned e = __float_as_uint(a) >> 23; e = e < ${least}u ? ${least}u : e; ` +
    `unsigned steps = __float_as_uint(a + __uint_as_float((e + ${23 - fractionBits}u) << 23)) & 31u; ` +
    `return x != x ? 0x7f : (__float_as_uint(x) >> 24 & 0x80u) | (((e - ${least}u) << ${fractionBits}) + steps);`
  );
}

/** C that moves the fields into a float's. Scaling then corrects the exponent's bias, for subnormals too. */
function decodeByteC(fractionBits: number, bias: number, special: number): string {
  return (
    `unsigned rest = h & 0x7fu; return __uint_as_float((h & 0x80u) << 24 | rest << ${23 - fractionBits} | ` +
    `(rest >= ${special}u ? 0x7f800000u : 0u)) * __uint_as_float(${254 - bias}u << 23);`
  );
}

const E4M3: Codec = {
  encode: toE4m3Bits,
  decode: fromE4m3Bits,
  encodeC: encodeByteC(3, 7, 448),
  decodeC: decodeByteC(3, 7, 0x7f),
};

const E5M2: Codec = {
  encode: toE5m2Bits,
  decode: fromE5m2Bits,
  encodeC: encodeByteC(2, 15, 2 ** 16),
  decodeC: decodeByteC(2, 15, 0x7c),
};

const FP8 = { kind: 'float', storage: Uint8Array, compute: 'f32', c: 'unsigned char' } as const;
const HALF = { kind: 'float', storage: Uint16Array, compute: 'f32', c: 'unsigned short', mma: true } as const;

/** A dtype's name is the one that safetensors files give it, in lower case. */
const RECORDS = {
  bool: { kind: 'bool', storage: Uint8Array, compute: 'bool', c: 'unsigned char', npy: 'b1' },
  i8: { kind: 'int', storage: Int8Array, compute: 'i32', c: 'signed char', nccl: 0, npy: 'i1' },
  u8: { kind: 'uint', storage: Uint8Array, compute: 'i32', c: 'unsigned char', nccl: 1, npy: 'u1' },
  i16: { kind: 'int', storage: Int16Array, compute: 'i32', c: 'short', npy: 'i2' },
  u16: { kind: 'uint', storage: Uint16Array, compute: 'i32', c: 'unsigned short', npy: 'u2' },
  i32: { kind: 'int', storage: Int32Array, compute: 'i32', c: 'int', nccl: 2, npy: 'i4' },
  u32: { kind: 'uint', storage: Uint32Array, compute: 'u32', c: 'unsigned', nccl: 3, npy: 'u4' },
  i64: { kind: 'int', storage: BigInt64Array, compute: 'i64', c: 'long long', nccl: 4, npy: 'i8' },
  u64: { kind: 'uint', storage: BigUint64Array, compute: 'u64', c: 'unsigned long long', nccl: 5, npy: 'u8' },
  f8_e4m3: { ...FP8, codec: E4M3, blas: 28 },
  f8_e5m2: { ...FP8, codec: E5M2 },
  f16: { ...HALF, codec: F16, blas: 2, cudnn: 2, nccl: 6, npy: 'f2' },
  bf16: { ...HALF, codec: BF16, blas: 14, cudnn: 9, nccl: 9 },
  f32: { kind: 'float', storage: Float32Array, compute: 'f32', c: 'float', blas: 0, cudnn: 0, nccl: 7, npy: 'f4' },
  f64: { kind: 'float', storage: Float64Array, compute: 'f64', c: 'double', blas: 1, cudnn: 1, nccl: 8, npy: 'f8' },
} as const;

export type DType = keyof typeof RECORDS;

type DTypeWith<Fields> = { [D in DType]: (typeof RECORDS)[D] extends Fields ? D : never }[DType];
export type FloatDType = DTypeWith<{ kind: 'float' }>;
export type NarrowFloat = DTypeWith<{ codec: Codec }>;

/** The array that holds each type's bit patterns, and the array that a read of it gives. */
export type StoredArrays = { [D in DType]: (typeof RECORDS)[D]['storage']['prototype'] };
export type HostArrays = { [D in DType]: D extends NarrowFloat ? Float32Array : StoredArrays[D] };
export type HostArray = HostArrays[DType];

const FIELDS = ['kind', 'storage', 'compute', 'c', 'codec', 'mma', 'blas', 'cudnn', 'nccl', 'npy'] as const;

/** Every record gets every field, in one order, so that V8 sees one shape where each launch reads them. */
function complete(record: Omit<DTypeInfo, 'bytes' | 'bounds'>): DTypeInfo {
  const bytes = new record.storage(0).BYTES_PER_ELEMENT;
  const least = record.kind === 'int' ? -(2 ** (8 * bytes - 1)) : 0;
  const blank = Object.fromEntries(FIELDS.map((field) => [field, undefined]));
  return Object.assign(blank, record, { bytes, bounds: [least, least + 2 ** (8 * bytes)] as const });
}

export const DTYPE_NAMES = Object.keys(RECORDS) as readonly DType[];
export const DTYPES = byDType((dtype) => complete(RECORDS[dtype]));
export const NARROW_FLOATS = DTYPE_NAMES.filter(isNarrowFloat);
export const MMA_DTYPES = DTYPE_NAMES.filter((dtype) => DTYPES[dtype].mma);

export function byDType<T>(make: (dtype: DType) => T): Readonly<Record<DType, T>> {
  return Object.fromEntries(DTYPE_NAMES.map((dtype) => [dtype, make(dtype)])) as Record<DType, T>;
}

export function isDType(name: unknown): name is DType {
  return typeof name === 'string' && Object.hasOwn(DTYPES, name);
}

export function checkDType(name: unknown): DType {
  if (isDType(name)) return name;
  throw new TypeError(`Unknown dtype ${JSON.stringify(name)}. Use one of ${DTYPE_NAMES.join(', ')}.`);
}

export function isFloat(dtype: DType): boolean {
  return DTYPES[dtype].kind === 'float';
}

export function isNarrowFloat(dtype: DType): dtype is NarrowFloat {
  return DTYPES[dtype].codec !== undefined;
}

/** Arithmetic on these gives the same type, where that on fp8 gives f32. */
export function isHalfFloat(dtype: DType): boolean {
  return isNarrowFloat(dtype) && DTYPES[dtype].bytes === 2;
}

export function isFp8(dtype: DType): boolean {
  return isFloat(dtype) && DTYPES[dtype].bytes === 1;
}

/** f32 for a narrow float, and any other type as it is. Reads give this type, and scalar arguments travel in it. */
export function widened(dtype: DType): DType {
  return isNarrowFloat(dtype) ? 'f32' : dtype;
}

/** The type that sums are kept in. */
export function accumulatorOf(dtype: DType): DType {
  return dtype === 'bool' ? 'i32' : DTYPES[dtype].compute;
}
