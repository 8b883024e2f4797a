// The methods that give or take tensors on the runtime's classes, such as `gpu.zeros`. The runtime knows nothing of
// tensors, so they are added here. scripts/check-layers.js lets no other file add to another layer's classes.

import type { DType } from '../base/dtype.js';
import { CHOOSE_DTYPE, checkSuitsF32, type Element } from '../base/elements.js';
import { describe } from '../base/errors.js';
import { type Count, Length, type Lengths } from '../base/length.js';
import type { Sliced } from '../base/slices.js';
import { Kernel } from '../kernel/kernel.js';
import { scope, unscoped } from '../runtime/api/array.js';
import { DeviceBuffer } from '../runtime/api/buffer.js';
import { Device } from '../runtime/api/device.js';
import { Stream } from '../runtime/api/stream.js';
import { recordWith } from '../runtime/graph/recording.js';
import { DeviceGraph, type Recorded } from './compile/recorded-graph.js';
import { SlicedFunction } from './compile/sliced.js';
import { arange, asTensor, eye, full, linspace, type TensorData, type TensorOptions, tensor } from './create.js';
import type { Operand } from './primitive.js';
import { Random } from './random.js';
import { launchOverRange } from './ranges/launches.js';
import { tracing, withRange } from './ranges/range.js';
import { reserve, type Work } from './reserve.js';
import type { Shape } from './strides.js';
import type { Tensor } from './tensor.js';
import { checkLabel } from './value.js';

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
    zeros(shape: Lengths, dtype?: DType): Tensor;
    ones(shape: Lengths, dtype?: DType): Tensor;
    /** The identity matrix. */
    eye(size: Count, dtype?: DType): Tensor;
    full(shape: Lengths, value: Element | Length, dtype?: DType): Tensor;
    /** 0, 1, … up to `count` − 1, as i32. */
    arange(count: Count): Tensor;
    /** As Python's `range`. */
    arange(start: Count, end: Count, step?: number): Tensor;
    /** `count` evenly spaced numbers, with both ends included. */
    linspace(start: Operand, end: Operand, count: number, dtype?: DType): Tensor;
    /** A source of random tensors, whose state is on the device. */
    random(seed: number): Random;
    /** Records the work that `fn` enqueues, on any streams, without running it. */
    graph<Result, P extends object = object>(
      fn: (parameters: Recorded<P>) => Result,
      parameters?: P,
    ): DeviceGraph<P, Result>;
    /**
     * @internal Later commands on these tensors wait until `work` has settled. It is called at once, and reaches each
     * tensor's memory through an alias. If it rejects, the tensors are marked as faulted. If it only
     * reads, only later writes wait, and nothing is marked.
     */
    reserve<T>(tensors: readonly Tensor[], what: string, work: Work<T>, only?: 'reads'): Promise<T>;
    /** @internal As `compile`, for a generator, which is traced a slice at a time. */
    compileInSlices<Args extends unknown[], Result extends object>(
      name: string,
      fn: (...args: Args) => Sliced<Result>,
    ): SlicedFunction<Args, Result>;
    /** @internal Runs `fn` eagerly even inside a trace. What it returns belongs to no scope. */
    untraced<T>(fn: () => T): T;
    /** @internal A check that fails in one of `fn`'s ops has this text in its fault. */
    labelled<T>(label: () => string, fn: () => T): T;
  }
}

DeviceBuffer.prototype.asTensor = function (shape) {
  return asTensor(this, shape);
};

Stream.prototype.tensor = function (data, options) {
  return tensor(this, data, options);
};

const { launch } = Stream.prototype;

Stream.prototype.launch = function (kernel, shape, args) {
  if (tracing.range === undefined || !(kernel instanceof Kernel)) launch.call(this, kernel, shape, args);
  else launchOverRange(tracing.range, this, kernel, shape, args);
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
  return eye(this.main, size, dtype);
};

Device.prototype.arange = function (start: Count, end?: Count, step: number = 1) {
  if (end === undefined) return arange(this.main, start);
  const isI32 = (one: unknown): boolean => typeof one === 'number' && (one | 0) === one;
  if (![start, end].every((one) => isI32(one instanceof Length ? one.most : one)) || !isI32(step) || step === 0) {
    throw new RangeError(
      `arange takes a start, an end and a step other than zero that i32 can hold, not ${[start, end, step].map((one) => describe(one)).join(', ')}.`,
    );
  }
  const span = Length.of(end).sub(start).mul(Math.sign(step));
  const count = span.atLeast(1) ? span.sub(1).div(Math.abs(step)).add(1) : 0;
  return scope(() => arange(this.main, count).mul(step).add(start));
};

Device.prototype.linspace = function (start, end, count, dtype = 'f32') {
  return linspace(this.main, start, end, count, dtype);
};

Device.prototype.random = function (seed) {
  return new Random(this.main, seed);
};

Device.prototype.graph = function <Result, P extends object>(
  fn: (parameters: Recorded<P>) => Result,
  parameters = {} as P,
) {
  return new DeviceGraph(this, fn, parameters);
};

Device.prototype.reserve = function (tensors, what, work, only) {
  return reserve(this, tensors, what, work, only);
};

Device.prototype.compileInSlices = (name, fn) => new SlicedFunction(name, fn);

Device.prototype.untraced = (fn) => recordWith(undefined, () => withRange(undefined, () => unscoped(() => scope(fn))));

Device.prototype.labelled = (label, fn) => {
  const outer = checkLabel.current;
  checkLabel.current = label;
  try {
    return fn();
  } finally {
    checkLabel.current = outer;
  }
};
