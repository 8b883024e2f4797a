// The element types, and how their values are held on the host.

export type DType =
  'bool' | 'i8' | 'u8' | 'i16' | 'u16' | 'i32' | 'u32' | 'i64' | 'u64' | 'f16' | 'bf16' | 'f32' | 'f64';

/** The array that a read of each type gives. */
export interface HostArrays {
  bool: Uint8Array;
  i8: Int8Array;
  u8: Uint8Array;
  i16: Int16Array;
  u16: Uint16Array;
  i32: Int32Array;
  u32: Uint32Array;
  i64: BigInt64Array;
  u64: BigUint64Array;
  f16: Float32Array;
  bf16: Float32Array;
  f32: Float32Array;
  f64: Float64Array;
}

export type HostArray = HostArrays[DType];

export interface ArrayType {
  new (length: number): HostArray;
  new (buffer: ArrayBufferLike, byteOffset?: number, length?: number): HostArray;
}

export interface DTypeInfo {
  readonly bytes: 1 | 2 | 4 | 8;
  readonly kind: 'bool' | 'int' | 'uint' | 'float';
  /** The array with the device's bit patterns: `Uint16Array` for the 16-bit floats. */
  readonly storage: ArrayType;
}

export const DTYPES: Readonly<Record<DType, DTypeInfo>> = {
  bool: { bytes: 1, kind: 'bool', storage: Uint8Array },
  i8: { bytes: 1, kind: 'int', storage: Int8Array },
  u8: { bytes: 1, kind: 'uint', storage: Uint8Array },
  i16: { bytes: 2, kind: 'int', storage: Int16Array },
  u16: { bytes: 2, kind: 'uint', storage: Uint16Array },
  i32: { bytes: 4, kind: 'int', storage: Int32Array },
  u32: { bytes: 4, kind: 'uint', storage: Uint32Array },
  i64: { bytes: 8, kind: 'int', storage: BigInt64Array },
  u64: { bytes: 8, kind: 'uint', storage: BigUint64Array },
  f16: { bytes: 2, kind: 'float', storage: Uint16Array },
  bf16: { bytes: 2, kind: 'float', storage: Uint16Array },
  f32: { bytes: 4, kind: 'float', storage: Float32Array },
  f64: { bytes: 8, kind: 'float', storage: Float64Array },
};

export function isDType(name: unknown): name is DType {
  return typeof name === 'string' && Object.hasOwn(DTYPES, name);
}

export function checkDType(name: unknown): DType {
  if (isDType(name)) return name;
  throw new TypeError(`Unknown dtype ${JSON.stringify(name)}. Use one of ${Object.keys(DTYPES).join(', ')}.`);
}

export function isFloat(dtype: DType): boolean {
  return DTYPES[dtype].kind === 'float';
}
