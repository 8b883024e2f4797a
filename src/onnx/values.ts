// What flows along a graph's edges: tensors on the device, small arrays that the host knows, and sequences of either.

import { DTYPES, type DType } from '../base/dtype.js';
import { Length } from '../base/length.js';
import { sizeOf } from '../base/shape.js';
import { type Device, stack, type Tensor } from '../index.js';

/** A bigint only if a number cannot hold it, and a `Length` only if it varies between the runs of one graph. */
export type Element = number | bigint | Length;

/** Constants and shape arithmetic stay on the host up to this many elements. */
export const MOST_KNOWN = 64;

function simplest(element: Element): Element {
  if (element instanceof Length) return element.varies ? element : Number(element);
  return typeof element === 'bigint' && Number.isSafeInteger(Number(element)) ? Number(element) : element;
}

/** An array whose elements the host has while a graph is traced. */
export class Known {
  readonly dtype: DType;
  readonly shape: readonly number[];
  readonly elements: readonly Element[];

  constructor(dtype: DType, shape: readonly number[], elements: ArrayLike<Element>) {
    this.dtype = dtype;
    this.shape = shape;
    this.elements = Array.from(elements, simplest);
  }

  get lengths(): readonly Length[] {
    return this.shape.map(Length.of);
  }
}

export class Sequence {
  readonly items: readonly (Tensor | Known)[];
  readonly dtype: DType | undefined;

  constructor(items: readonly (Tensor | Known)[], dtype?: DType) {
    this.items = items;
    this.dtype = items[0]?.dtype ?? dtype;
  }
}

/** `null` is an optional with nothing in it. */
export type Value = Tensor | Known | Sequence | null;

export function isTensor(value: Value | undefined): value is Tensor {
  return value !== null && value !== undefined && !(value instanceof Known) && !(value instanceof Sequence);
}

export function tensorOf(device: Device, value: Tensor | Known): Tensor {
  if (!(value instanceof Known)) return value;
  const { dtype, shape, elements } = value;
  // In a trace, `full` is a constant in the kernels that use it.
  if (elements.every((element) => Object.is(element, elements[0]))) return device.full(shape, elements[0] ?? 0, dtype);
  if (!elements.some((element) => element instanceof Length))
    return device.tensor(elements as number[], { dtype, shape });
  return stack(elements.map((element) => device.full([], element, dtype))).reshape(shape);
}

export const bytesOf = (dtype: DType, shape: readonly number[]): number => sizeOf(shape) * DTYPES[dtype].bytes;

/** By their values of TensorProto.DataType. Those in capitals are the ones that Freshet lacks. */
const TYPE_NAMES = (
  'UNDEFINED f32 u8 i8 u16 i16 i32 i64 STRING bool f16 f64 u32 u64 COMPLEX64 COMPLEX128 bf16 f8_e4m3 FLOAT8E4M3FNUZ ' +
  'f8_e5m2 FLOAT8E5M2FNUZ UINT4 INT4 FLOAT4E2M1 FLOAT8E8M0 UINT2 INT2 FLOAT6E2M3 FLOAT6E3M2'
).split(' ');

export const typeNameOf = (code: number): string => TYPE_NAMES[code] ?? `number ${code}`;

export function dtypeOfCode(code: number): DType {
  const name = typeNameOf(code);
  if (Object.hasOwn(DTYPES, name)) return name as DType;
  throw new TypeError(`Freshet has no element type for ONNX's ${name}.`);
}
