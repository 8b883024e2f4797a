// Turns a TensorProto into its type, its shape and its elements as the device stores them.

import { DTYPES, type DType, type HostArray } from '../../base/dtype.js';
import { decodeElements, hostArray } from '../../base/elements.js';
import { showShape, sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import { InputError, quote } from '../../io/errors.js';
import { bytesOf, dtypeOfCode, Known, typeNameOf } from '../values.js';
import type { Bytes, Extent, TensorProto } from './protobuf.js';

/** Integers that are packed several to a byte, the first in the low bits. They are widened to a byte each. */
const PACKED: Readonly<Record<string, { dtype: DType; bits: number }>> = {
  UINT4: { dtype: 'u8', bits: 4 },
  INT4: { dtype: 'i8', bits: 4 },
  UINT2: { dtype: 'u8', bits: 2 },
  INT2: { dtype: 'i8', bits: 2 },
};

const EXTERNAL = 1;

export interface Stored {
  readonly proto: TensorProto;
  readonly dtype: DType;
  readonly shape: readonly number[];
  /** Its size in a file. */
  readonly bytes: number;
  readonly packedBits: number | undefined;
  readonly external: boolean;
}

export const titleOf = ({ name }: TensorProto): string => (name ? `The tensor ${quote(name)}` : 'A constant');

export function storedOf(proto: TensorProto): Stored {
  const { dims: shape, dataType = 0 } = proto;
  const packed = PACKED[typeNameOf(dataType)];
  const dtype = packed?.dtype ?? dtypeOfCode(dataType);
  if (shape.some((length) => length < 0) || !Number.isSafeInteger(bytesOf(dtype, shape)))
    throw new InputError(`${titleOf(proto)} has the impossible shape ${showShape(shape)}.`);
  const bytes = packed ? Math.ceil((sizeOf(shape) * packed.bits) / 8) : bytesOf(dtype, shape);
  return { proto, dtype, shape, bytes, packedBits: packed?.bits, external: proto.dataLocation === EXTERNAL };
}

export function checkBytes({ proto, dtype, shape, bytes }: Stored, found: number): void {
  if (found === bytes) return;
  throw new InputError(`${titleOf(proto)} is ${dtype}${showShape(shape)}, which is ${bytes} bytes, but has ${found}.`);
}

export const inMemory = (bytes: Uint8Array): Bytes => ({
  size: bytes.length,
  read: async (start, count) => bytes.subarray(start, start + count),
});

/** The bytes of a tensor that is in the model's own file, or where they are. */
export function inlineBytes(stored: Stored): Uint8Array | Extent {
  const { proto, dtype } = stored;
  const lists = { f32: proto.floatData, f64: proto.doubleData, i64: proto.int64Data, u64: proto.uint64Data };
  const list = dtype === 'u32' ? proto.uint64Data.map(Number) : (lists[dtype as 'f32'] ?? proto.int32Data);
  const bytes = proto.rawData ?? new Uint8Array(new DTYPES[dtype].storage(list as never).buffer);
  checkBytes(stored, bytes.length);
  return bytes;
}

/** Widens packed integers, and leaves any other bytes as they are. */
export function* unpacked({ dtype, shape, packedBits: bits }: Stored, bytes: Uint8Array): Sliced<Uint8Array> {
  if (bits === undefined) return bytes;
  const wide = new Uint8Array(sizeOf(shape));
  const perByte = 8 / bits;
  for (let i = 0; i < wide.length; i++) {
    const top = bytes[Math.floor(i / perByte)] << (32 - bits - (i % perByte) * bits);
    wide[i] = dtype === 'i8' ? top >> (32 - bits) : top >>> (32 - bits);
    if (i % 65536 === 65535) yield;
  }
  return wide;
}

/** The bytes are copied, since a file aligns nothing. */
const bitsOf = (dtype: DType, bytes: Uint8Array): HostArray => new DTYPES[dtype].storage(new Uint8Array(bytes).buffer);

export function knownOf({ dtype, shape }: Stored, bytes: Uint8Array): Known {
  const elements = hostArray(dtype, sizeOf(shape));
  decodeElements(dtype, bitsOf(dtype, bytes), elements, 0);
  return new Known(dtype, shape, elements);
}
