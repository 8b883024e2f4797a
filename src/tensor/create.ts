// Making tensors.

import { checkDType, type DType } from '../base/dtype.js';
import { CHOOSE_DTYPE, checkSuitsF32, dtypeOf, type Element } from '../base/elements.js';
import { describe } from '../base/errors.js';
import { type Count, type Length, type Lengths, varies } from '../base/length.js';
import { checkOptions } from '../base/options.js';
import { showShape, sizeOf } from '../base/shape.js';
import { scope } from '../runtime/api/array.js';
import { checkCount, type DeviceBuffer } from '../runtime/api/buffer.js';
import type { Stream } from '../runtime/api/stream.js';
import { recording } from '../runtime/graph/recording.js';
import { withoutTapes } from './autograd/tape.js';
import { currentTrace } from './dispatch.js';
import { layoutOf } from './layout.js';
import { type Operand, PASS_ON, type Primitive } from './primitive.js';
import { varyingShape, withLengths } from './ranges/padded.js';
import { checkShape, MOST_DIMENSIONS, type Shape } from './strides.js';
import { applyOn, Tensor } from './tensor.js';
import { broadcast, cast, indexAlong, length, map } from './value.js';

export type TensorData = Element | ArrayLike<Element> | readonly TensorData[];

export interface TensorOptions {
  /** By default, that of the nested arrays. */
  shape?: Shape;
  /** By default a typed array's own; else bool for booleans alone, i64 for bigints, and f32 for numbers. */
  dtype?: DType;
}

/** The shape is taken from the first lists alone, so ragged data could ask for any size. */
const MOST_QUICK_ELEMENTS = 2 ** 28;

const isList = (data: unknown): data is ArrayLike<unknown> => Array.isArray(data) || dtypeOf(data) !== undefined;

/** The quick way through the usual data. Undefined unless it has only numbers, in lists of the right lengths. */
function numbersIn(data: unknown, shape: Shape): Float64Array | undefined {
  if (shape.length === 0 || sizeOf(shape) > MOST_QUICK_ELEMENTS) return undefined;
  const numbers = new Float64Array(sizeOf(shape));
  let at = 0;
  const copy = (part: unknown, axis: number): boolean => {
    if (!isList(part) || part.length !== shape[axis]) return false;
    const isLast = axis === shape.length - 1;
    for (let i = 0; i < part.length; i++) {
      const item = part[i];
      if (isLast && typeof item === 'number') numbers[at++] = item;
      else if (isLast || !copy(item, axis + 1)) return false;
    }
    return true;
  };
  return copy(data, 0) ? numbers : undefined;
}

function flatten(data: TensorData): { elements: ArrayLike<Element>; shape: Shape; natural: DType } {
  const shape: number[] = [];
  let first: unknown = data;
  let natural: DType | undefined;
  for (; isList(first); first = first[0]) {
    if (shape.push(first.length) > MOST_DIMENSIONS) checkShape(shape);
    natural = dtypeOf(first);
  }
  if (natural && dtypeOf(data)) return { elements: data as ArrayLike<Element>, shape, natural };
  const numbers = numbersIn(data, shape);
  if (numbers) return { elements: numbers, shape, natural: natural ?? 'f32' };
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

export function asTensor(buffer: DeviceBuffer, given: Shape = [buffer.length]): Tensor {
  const shape = checkShape(given);
  buffer.check(buffer.storage.context, 'The buffer');
  if (sizeOf(shape) !== buffer.length) {
    throw new RangeError(
      `The shape ${showShape(shape)} has ${sizeOf(shape)} elements, but the data has ${buffer.length}.`,
    );
  }
  return new Tensor(buffer.stream, buffer.storage, buffer.offset, layoutOf(buffer.dtype, shape));
}

export function tensor(stream: Stream, data: TensorData, options: TensorOptions = {}): Tensor {
  if (Array.isArray(options)) throw new TypeError(`tensor takes its shape as { shape: ${showShape(options)} }.`);
  checkOptions(options, ['shape', 'dtype'], 'tensor');
  const { elements, shape, natural } = flatten(data);
  if (options.dtype === undefined && natural === 'f32' && elements !== data) {
    for (let i = 0; i < elements.length; i++) checkSuitsF32(elements[i], 'tensor: an element', CHOOSE_DTYPE);
  }
  const buffer = stream.upload(elements, { dtype: options.dtype ?? natural });
  currentTrace()?.outline?.describeConstant(buffer.dtype, elements);
  try {
    return asTensor(buffer, options.shape ?? shape);
  } finally {
    buffer.free();
  }
}

export function full(stream: Stream, given: Lengths, value: Element | Length, dtype: DType): Tensor {
  const lengths = varyingShape(given);
  if (lengths) {
    const longest = lengths.map(({ most }) => most);
    return scope(() => withLengths(full(stream, longest, value, dtype), lengths));
  }
  const shape = checkShape(given);
  const detail = `${checkDType(dtype)} ${shape}`;
  const operand = typeof value === 'boolean' ? Number(value) : value;
  const build: Primitive['build'] = ([number]) => broadcast(cast(number, dtype), shape);
  return applyOn(stream, { name: 'full', detail, build, gradient: PASS_ON }, [operand as Operand]);
}

export function eye(stream: Stream, size: Count, dtype: DType): Tensor {
  const side = typeof size === 'object' ? size : checkCount(size, "eye's size");
  return scope(() => {
    // In a trace, a formula fuses with its users and follows a length that varies.
    if (recording.current || typeof side === 'object') {
      const places = arange(stream, side);
      return places.unsqueeze(1).eq(places).cast(dtype);
    }
    const zeros = full(stream, [side, side], 0, dtype);
    withoutTapes(() => new Tensor(stream, zeros.storage, 0, layoutOf(dtype, [side], [side + 1])).assign(1));
    return zeros;
  });
}

export function arange(stream: Stream, given: Count): Tensor {
  if (varies(given)) return scope(() => withLengths(arange(stream, given.most), [given]));
  const count = checkCount(given, "arange's count");
  if (count > 2 ** 31) throw new RangeError(`arange gives i32, so it ends at 2³¹, not ${count}.`);
  return applyOn(stream, { name: 'arange', detail: `${count}`, build: () => indexAlong([count], 0, 'i32') }, []);
}

/** Its operands are the two ends. Each half counts from its own end, in f64, so that both ends are exact. */
function evenlySpaced(count: number, dtype: DType): Primitive {
  return {
    name: 'linspace',
    detail: `${count} ${dtype}`,
    build(ends) {
      const [start, end] = ends.map((one) => cast(one, 'f64'));
      const [index, last] = [indexAlong([count], 0, 'f64'), length(count - 1, 'f64')];
      if (count < 2) return broadcast(cast(start, dtype), [count]);
      const step = map('div', 'f64', map('sub', 'f64', end, start), last);
      const fromStart = map('add', 'f64', start, map('mul', 'f64', index, step));
      const fromEnd = map('sub', 'f64', end, map('mul', 'f64', map('sub', 'f64', last, index), step));
      const isEarly = map('lt', 'bool', index, length(count / 2, 'f64'));
      return cast(map('where', 'f64', isEarly, fromStart, fromEnd), dtype);
    },
    gradient: (grad, index) => grad.mul(linspace(grad.stream, 1 - index, index, count, grad.dtype)),
  };
}

export function linspace(stream: Stream, start: Operand, end: Operand, count: number, dtype: DType): Tensor {
  for (const [name, given] of Object.entries({ start, end })) {
    if (given instanceof Tensor ? given.shape.length === 0 : typeof given === 'bigint' || Number.isFinite(given))
      continue;
    const shown = given instanceof Tensor ? `a tensor of shape ${showShape(given.shape)}` : describe(given);
    throw new RangeError(`linspace: the ${name} must be a finite number or a scalar tensor, not ${shown}.`);
  }
  return applyOn(stream, evenlySpaced(checkCount(count, "linspace's count"), checkDType(dtype)), [start, end]);
}
