// Making tensors. The runtime knows nothing of them, so its classes gain these methods here.

import { checkDType, type DType } from '../base/dtype.js';
import { CHOOSE_DTYPE, checkSuitsF32, dtypeOf, type Element } from '../base/elements.js';
import { describe } from '../base/errors.js';
import { checkOptions } from '../base/options.js';
import { showShape, sizeOf } from '../base/shape.js';
import { scope } from '../runtime/api/array.js';
import { checkCount, DeviceBuffer } from '../runtime/api/buffer.js';
import { Device } from '../runtime/api/device.js';
import { Stream } from '../runtime/api/stream.js';
import { currentTrace } from './dispatch.js';
import { layoutOf } from './layout.js';
import { PASS_ON, type Primitive } from './primitive.js';
import { Random } from './random.js';
import { checkShape, MOST_DIMENSIONS, type Shape } from './strides.js';
import { applyOn, Tensor } from './tensor.js';
import { broadcast, cast, indexAlong } from './value.js';

export type TensorData = Element | ArrayLike<Element> | readonly TensorData[];

export interface TensorOptions {
  /** By default, that of the nested arrays. */
  shape?: Shape;
  /** By default a typed array's own; else bool for booleans alone, i64 for bigints, and f32 for numbers. */
  dtype?: DType;
}

const isList = (data: unknown): data is ArrayLike<unknown> => Array.isArray(data) || dtypeOf(data) !== undefined;

function flatten(data: TensorData): { elements: ArrayLike<Element>; shape: Shape; natural: DType } {
  const shape: number[] = [];
  let first: unknown = data;
  let natural: DType | undefined;
  for (; isList(first); first = first[0]) {
    if (shape.push(first.length) > MOST_DIMENSIONS) checkShape(shape);
    natural = dtypeOf(first);
  }
  if (natural && dtypeOf(data)) return { elements: data as ArrayLike<Element>, shape, natural };
  const elements: Element[] = [];
  const path: number[] = [];
  const visit = (part: unknown): void => {
    const expected = shape[path.length];
    const isElement = typeof part === 'number' || typeof part === 'boolean' || typeof part === 'bigint';
    if (expected === undefined && isElement) return void elements.push(part);
    if (!isList(part) || part.length !== expected) {
      const found = isList(part) ? `has ${part.length} elements` : `is ${describe(part)}`;
      const wanted = expected === undefined ? 'a number' : `an array of ${expected}`;
      throw new TypeError(`tensor: data${path.map((i) => `[${i}]`).join('')} ${found}, where ${wanted} is needed.`);
    }
    for (let i = 0; i < expected; i++) {
      path.push(i);
      visit(part[i]);
      path.pop();
    }
  };
  visit(data);
  // Among numbers, a boolean is 0 or 1.
  const sample = elements.find((element) => typeof element !== 'boolean') ?? elements[0];
  natural ??= typeof sample === 'boolean' ? 'bool' : typeof sample === 'bigint' ? 'i64' : 'f32';
  return { elements, shape, natural };
}

function asTensor(buffer: DeviceBuffer, given: Shape = [buffer.length]): Tensor {
  const shape = checkShape(given);
  buffer.check(buffer.storage.context, 'The buffer');
  if (sizeOf(shape) !== buffer.length) {
    throw new RangeError(
      `The shape ${showShape(shape)} has ${sizeOf(shape)} elements, but the data has ${buffer.length}.`,
    );
  }
  return new Tensor(buffer.stream, buffer.storage, buffer.offset, layoutOf(buffer.dtype, shape));
}

function tensor(stream: Stream, data: TensorData, options: TensorOptions = {}): Tensor {
  if (Array.isArray(options)) throw new TypeError(`tensor takes its shape as { shape: ${showShape(options)} }.`);
  checkOptions(options, ['shape', 'dtype'], 'tensor');
  const { elements, shape, natural } = flatten(data);
  if (options.dtype === undefined && natural === 'f32' && Array.isArray(elements)) {
    for (const element of elements) checkSuitsF32(element, 'tensor: an element', CHOOSE_DTYPE);
  }
  const buffer = stream.upload(elements, { dtype: options.dtype ?? natural });
  currentTrace()?.outline?.describeConstant(buffer.dtype, elements);
  try {
    return asTensor(buffer, options.shape ?? shape);
  } finally {
    buffer.free();
  }
}

export function full(stream: Stream, given: Shape, value: Element, dtype: DType): Tensor {
  const shape = checkShape(given);
  const detail = `${checkDType(dtype)} ${shape}`;
  const operand = typeof value === 'boolean' ? Number(value) : value;
  const build: Primitive['build'] = ([number]) => broadcast(cast(number, dtype), shape);
  return applyOn(stream, { name: 'full', detail, build, gradient: PASS_ON }, [operand]);
}

export function arange(stream: Stream, count: number): Tensor {
  if (checkCount(count, "arange's count") > 2 ** 31)
    throw new RangeError(`arange gives i32, so it ends at 2³¹, not ${count}.`);
  return applyOn(stream, { name: 'arange', detail: `${count}`, build: () => indexAlong([count], 0, 'i32') }, []);
}

declare module '../runtime/api/buffer.js' {
  interface DeviceBuffer<D extends DType> {
    /** The same memory as a tensor. It stays valid until both are freed. */
    asTensor(shape?: Shape): Tensor;
  }
}

declare module '../runtime/api/stream.js' {
  interface Stream {
    /** A tensor on this stream, with a copy of the data. */
    tensor(data: TensorData, options?: TensorOptions): Tensor;
  }
}

declare module '../runtime/api/device.js' {
  interface Device {
    /** A tensor on the main stream, with a copy of the data: a number, nested arrays, or a typed array. */
    tensor(data: TensorData, options?: TensorOptions): Tensor;
    zeros(shape: Shape, dtype?: DType): Tensor;
    ones(shape: Shape, dtype?: DType): Tensor;
    /** The identity matrix. */
    eye(size: number, dtype?: DType): Tensor;
    full(shape: Shape, value: Element, dtype?: DType): Tensor;
    /** 0, 1, … up to `count` − 1, as i32. */
    arange(count: number): Tensor;
    /** As Python's `range`. */
    arange(start: number, end: number, step?: number): Tensor;
    /** A source of random tensors, whose state is on the device. */
    random(seed: number): Random;
  }
}

DeviceBuffer.prototype.asTensor = function (shape) {
  return asTensor(this, shape);
};

Stream.prototype.tensor = function (data, options) {
  return tensor(this, data, options);
};

Device.prototype.tensor = function (data, options) {
  return tensor(this.main, data, options);
};

Device.prototype.zeros = function (shape, dtype = 'f32') {
  return full(this.main, shape, 0, dtype);
};

Device.prototype.full = function (shape, value, dtype) {
  if (dtype === undefined && typeof value !== 'object') checkSuitsF32(value, 'full: the value', CHOOSE_DTYPE);
  return full(this.main, shape, value, dtype === undefined ? 'f32' : dtype);
};

Device.prototype.ones = function (shape, dtype = 'f32') {
  return full(this.main, shape, 1, dtype);
};

Device.prototype.eye = function (size, dtype = 'f32') {
  return scope(() => {
    const places = arange(this.main, checkCount(size, "eye's size"));
    return places.reshape([size, 1]).eq(places).cast(dtype);
  });
};

Device.prototype.arange = function (start: number, end?: number, step: number = 1) {
  if (end === undefined) return arange(this.main, start);
  if (![start, end, step].every((one) => typeof one === 'number' && (one | 0) === one) || step === 0) {
    throw new RangeError(
      `arange takes a start, an end and a step other than zero that i32 can hold, not ${[start, end, step].map((one) => describe(one)).join(', ')}.`,
    );
  }
  return scope(() =>
    arange(this.main, Math.max(0, Math.ceil((end - start) / step)))
      .mul(step)
      .add(start),
  );
};

Device.prototype.random = function (seed) {
  return new Random(this.main, seed);
};
