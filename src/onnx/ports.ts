// A model's inputs and outputs: how they are described, and how what a run is given is checked and sent to the device.

import { DTYPES, type DType, type HostArray, isNarrowFloat } from '../base/dtype.js';
import { decodeElements, dtypeOf, type Element, encodeElements, hostArray } from '../base/elements.js';
import { describe, messageOf } from '../base/errors.js';
import { isCounts, showShape, sizeOf } from '../base/shape.js';
import type { Device, Tensor } from '../index.js';
import { printable, quote } from '../io/errors.js';
import type { TypeProto, ValueInfoProto } from './format/protobuf.js';
import { dtypeOfCode, Known, MOST_KNOWN, Sequence, type Value } from './values.js';

/** One of a model's inputs or outputs, as its file declares it. */
export interface OnnxPort {
  readonly name: string;
  readonly dtype: DType | undefined;
  /** A length that may vary has its name, or null. The shape is undefined if even the rank may. */
  readonly shape: readonly (number | string | null)[] | undefined;
  /** If set, it is an array of such tensors. */
  readonly sequence: boolean;
  /** If set, it may be null. */
  readonly optional: boolean;
}

/** Elements on the host, in row-major order. */
export interface HostTensor {
  readonly data: HostArray | readonly Element[];
  readonly shape: readonly number[];
}

export type OnnxInput = Tensor | HostTensor | readonly (Tensor | HostTensor)[] | null;

/** Larger data is sent over several turns of the event loop. */
const MOST_AT_ONCE_BYTES = 4 << 20;

/** @internal Throws a TypeError if Freshet has no such type. */
export function portOf({ name = '', type }: ValueInfoProto): OnnxPort {
  const held: TypeProto | undefined = type?.optional?.elemType ?? type;
  const { tensor, map, sequence } = held?.sequence?.elemType ?? held ?? {};
  if (map || sequence) throw new TypeError('Freshet has no maps, and no sequences of anything but tensors.');
  return Object.freeze({
    name,
    dtype: tensor?.elemType ? dtypeOfCode(tensor.elemType) : undefined,
    shape: tensor?.shape?.dim.map(({ value = -1, param }) => (value >= 0 ? value : param || null)),
    sequence: held?.sequence !== undefined,
    optional: type?.optional !== undefined,
  });
}

function checkShape({ name, shape: wanted }: OnnxPort, shape: readonly number[]): void {
  if (wanted === undefined) return;
  if (
    wanted.length === shape.length &&
    wanted.every((length, axis) => typeof length !== 'number' || length === shape[axis])
  )
    return;
  const shown = printable(wanted.map((length) => length ?? '?').join(', '));
  throw new RangeError(`The input ${quote(name)} must have the shape [${shown}], not ${showShape(shape)}.`);
}

/** @internal Takes the values that a run is given. It must run in a scope, since what it has made by an error is not freed. */
export class Intake {
  /** The uploads that have not yet taken all of their data. */
  readonly writes: Promise<void>[] = [];
  readonly #device: Device;

  constructor(device: Device) {
    this.#device = device;
  }

  /** With `onHost`, a small array that is given on the host stays there. */
  value(port: OnnxPort, given: unknown, onHost: boolean): Value {
    if (given === null || given === undefined) {
      if (port.optional) return null;
      throw new TypeError(`The model needs the input ${quote(port.name)}.`);
    }
    if (!port.sequence) return this.#array(port, given, onHost);
    if (Array.isArray(given))
      return new Sequence(
        given.map((item) => this.#array(port, item, false)),
        port.dtype,
      );
    throw new TypeError(`The input ${quote(port.name)} is a sequence, so it must be an array, not ${describe(given)}.`);
  }

  #array(port: OnnxPort, given: unknown, onHost: boolean): Tensor | Known {
    const { data, shape, storage } = Object(given) as HostTensor & Tensor;
    const title = (): string => `The input ${quote(port.name)}`;
    if (storage && shape) {
      const x = given as Tensor;
      x.check(this.#device.main.context, title());
      if (port.dtype && x.dtype !== port.dtype)
        throw new TypeError(`${title()} must be ${port.dtype}, not ${x.dtype}.`);
      checkShape(port, shape);
      return x.twin();
    }
    const natural = dtypeOf(data);
    const isData = natural || Array.isArray(data);
    if (isData && !isCounts(shape))
      throw new TypeError(
        `${title()} needs a \`shape\` beside its data, as an array of whole numbers, not ${describe(shape)}.`,
      );
    if (!isData)
      throw new TypeError(
        `${title()} must be a tensor, or { data, shape } with an array of its elements, not ${describe(given)}.`,
      );
    const dtype = port.dtype ?? natural ?? 'f32';
    const isBits = data instanceof DTYPES[dtype].storage;
    if (natural && natural !== dtype && !isBits && !(natural === 'f32' && isNarrowFloat(dtype)))
      throw new TypeError(
        `${title()} is ${dtype}, so its data must be a ${hostArray(dtype, 0).constructor.name}, not ${describe(data)}.`,
      );
    checkShape(port, shape);
    if (data.length !== sizeOf(shape))
      throw new RangeError(
        `${title()} has the shape ${showShape(shape)}, of ${sizeOf(shape)} elements, but its data has ${data.length}.`,
      );
    try {
      return this.#send(
        dtype,
        shape,
        isBits && dtype !== 'bool' ? (data as HostArray) : encodeElements(dtype, data),
        onHost,
      );
    } catch (cause) {
      const Kind = [RangeError, TypeError].find((one) => cause instanceof one);
      throw Kind ? new Kind(`${title()}: ${messageOf(cause)}`, { cause }) : cause;
    }
  }

  #send(dtype: DType, shape: readonly number[], bits: HostArray, onHost: boolean): Tensor | Known {
    if (onHost && bits.length <= MOST_KNOWN) {
      const elements = hostArray(dtype, bits.length);
      decodeElements(dtype, bits, elements, 0);
      return new Known(dtype, [...shape], elements);
    }
    const stream = this.#device.main;
    if (bits.byteLength <= MOST_AT_ONCE_BYTES && dtypeOf(bits) === dtype) return stream.upload(bits).asTensor(shape);
    const buffer = stream.empty(dtype, bits.length);
    this.writes.push(stream.write(buffer, Buffer.from(bits.buffer, bits.byteOffset, bits.byteLength)));
    this.writes.at(-1)?.catch(() => {});
    return buffer.asTensor(shape);
  }
}
