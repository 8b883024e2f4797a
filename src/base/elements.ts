// Converts between JavaScript values and the bit patterns of device elements.

import { memoise } from './containers/memoise.js';
import {
  byDType,
  DTYPE_NAMES,
  DTYPES,
  type DType,
  type DTypeInfo,
  type HostArray,
  isNarrowFloat,
  widened,
} from './dtype.js';
import { describe } from './errors.js';

export type Element = number | bigint | boolean;

/** The dtype of each typed array, by its class's name. The last two classes are not the storage of any dtype. */
const NATURAL: Readonly<Record<string, DType>> = {
  ...Object.fromEntries(
    DTYPE_NAMES.filter((it) => it !== 'bool' && !isNarrowFloat(it)).map((it) => [DTYPES[it].storage.name, it]),
  ),
  Uint8ClampedArray: 'u8',
  Float16Array: 'f16',
};

/** The dtype of a typed array, or undefined for any other value. */
export function dtypeOf(data: unknown): DType | undefined {
  return ArrayBuffer.isView(data) ? NATURAL[(data as HostArray)[Symbol.toStringTag]] : undefined;
}

/** Whether an integer type holds the value exactly. */
function fitsInteger({ bounds }: DTypeInfo, value: number | bigint): boolean {
  return (typeof value === 'bigint' || Number.isInteger(value)) && value >= bounds[0] && value < bounds[1];
}

/** The significant digits that f32 always keeps. A whole number with no more is a round figure, such as 1e12. */
const F32_DIGITS = 6;

/**
 * Checks a value that would become f32 only by default. Throws if it is too large for f32, or is a whole number that
 * f32 would round, such as an id or a timestamp. Round figures, and numbers past any 64-bit integer, may be rounded.
 */
export function checkSuitsF32(value: Element, what: string, remedy: string): void {
  const number = Number(value);
  const rounded = Math.fround(number);
  if (Math.abs(number) < 2 ** 24 || !Number.isInteger(number)) return;
  const isMagnitude = Math.abs(number) >= 2 ** 64 || Number(number.toPrecision(F32_DIGITS)) === number;
  if (Number.isFinite(rounded) && (isMagnitude || BigInt(rounded) === BigInt(value))) return;
  throw new RangeError(`${what} is ${value}, which f32 would turn into ${rounded}. ${remedy}`);
}

/** What to store in the dtype's storage array. Floats round; an integer type refuses what it cannot hold. */
export function toStored(dtype: DType, value: unknown, what: string): number | bigint {
  if (typeof value === 'boolean') return toStored(dtype, Number(value), what);
  if (typeof value !== 'number' && typeof value !== 'bigint') {
    throw new TypeError(`${what} must be a number, but is ${describe(value)}.`);
  }
  if (dtype === 'f32' || dtype === 'f64') return Number(value);
  const info = DTYPES[dtype];
  if (info.codec) return info.codec.encode(Number(value));
  if (dtype === 'bool') return Number(value) === 0 ? 0 : 1;
  if (!fitsInteger(info, value)) throw new RangeError(`${what} is ${value}, which ${dtype} cannot hold.`);
  return info.bytes === 8 ? BigInt(value) : Number(value);
}

/** The data as the device stores it. A typed array of the right type is given back as it is. */
export function encodeElements(dtype: DType, data: ArrayLike<unknown>): HostArray {
  if (dtypeOf(data) === dtype) return data as HostArray;
  const stored = new DTYPES[dtype].storage(data.length);
  const { codec } = DTYPES[dtype];
  const floats = data instanceof Float32Array || data instanceof Float64Array ? data : undefined;
  if (floats && (dtype === 'f32' || dtype === 'f64')) (stored as Float64Array).set(floats);
  else if (floats && codec) for (let i = 0; i < floats.length; i++) stored[i] = codec.encode(floats[i]);
  else for (let i = 0; i < data.length; i++) stored[i] = toStored(dtype, data[i], 'An element of the data');
  return stored;
}

/** The value of every bit pattern of a narrow float. */
const decodingTable = memoise((dtype: DType): Float32Array => {
  const { bytes, codec } = DTYPES[dtype];
  const table = new Float32Array(1 << (8 * bytes));
  for (let bits = 0; bits < table.length; bits++) table[bits] = codec?.decode(bits) as number;
  return table;
});

/** Copies stored elements into the array that a read gives, from element `at` on. */
export function decodeElements(dtype: DType, stored: HostArray, into: HostArray, at: number): void {
  const { bytes, codec } = DTYPES[dtype];
  if (codec === undefined) {
    (into as Float64Array).set(stored as Float64Array, at);
  } else if (stored.length < 1 << (8 * bytes)) {
    for (let i = 0; i < stored.length; i++) into[at + i] = codec.decode(stored[i] as number);
  } else {
    const table = decodingTable(dtype);
    for (let i = 0; i < stored.length; i++) into[at + i] = table[stored[i] as number];
  }
}

export function hostArray(dtype: DType, length: number): HostArray {
  return new DTYPES[widened(dtype)].storage(length);
}

const words = new Uint32Array(2);
const views = byDType((dtype) => new DTYPES[dtype].storage(words.buffer));

/** Appends the low and high 32 bits of an element. */
export function pushBits(into: number[], dtype: DType, value: unknown, what: string): void {
  words[0] = words[1] = 0;
  views[dtype][0] = toStored(dtype, value, what);
  into.push(words[0], words[1]);
}

/** The stored element with these bits. */
export function fromBits(dtype: DType, low: number, high: number): number | bigint {
  words[0] = low;
  words[1] = high;
  return views[dtype][0];
}

/** The remedy for `checkSuitsF32`, where the call takes a dtype. */
export const CHOOSE_DTYPE = "Give the dtype: 'i64' or 'f64' to keep it, or 'f32' to round it.";
