// A strided convolution of a few channels, such as a network's first, wastes most of a tensor core's work. Each block of pixels that
// one stride covers can be taken for a single pixel with more channels, and the convolution then has a stride of one.

import { isNarrowFloat } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import type { Convolution, Pair } from '../../command/library-calls.js';
import type { Operator } from '../fusion/operators.js';
import { extentOf, type Shape } from '../strides.js';
import { cast, copy, indexAlong, inMemory, length, map, reshape, type Value } from '../value.js';
import { beforeCopy } from './padding.js';
import { along } from './placing.js';

const both = (size: (axis: number) => number): Pair => [size(0), size(1)];
const integer = (operator: Operator, a: Value, b: Value | number): Value =>
  map(operator, 'i32', a, typeof b === 'number' ? length(b, 'i32') : b);

export function suitsDepth({
  pass,
  dtype,
  tf32,
  inputs,
  groups,
  image,
  window,
  stride,
  dilation,
}: Convolution): boolean {
  const isPlain = groups === 1 && dilation.every((step) => step === 1) && image[0] * image[1] < 2 ** 24;
  const strides = stride.every((step, axis) => step > 1 && step <= window[axis]);
  return pass !== 'input' && (isNarrowFloat(dtype) || tf32) && inputs < 8 && isPlain && strides;
}

const isCompact = ({ shape, strides }: Value): boolean => extentOf(shape.slice(1), strides.slice(1)) < 2 ** 30;

/** For each index along the first axis, the elements at these three coordinates, or zero where one is out of range. */
function gathered(source: Value, coordinates: readonly Value[]): Value {
  const uncast = beforeCopy(source);
  // A copy may be what brings the elements of one image within the reach of 32 bits.
  if (uncast && isCompact(uncast)) return cast(gathered(uncast, coordinates), source.node.dtype);
  const table = isCompact(source) ? inMemory(source) : copy(source);
  const [[count, ...sizes], [step, ...steps]] = [table.shape, table.strides];
  const extent = extentOf(sizes, steps);
  const inside = coordinates
    .flatMap((at, axis) => [map('ge', 'bool', at, length(0, 'i32')), map('lt', 'bool', at, length(sizes[axis], 'i32'))])
    .reduce((a, b) => map('and', 'bool', a, b));
  const offsets = coordinates.map((at, axis) => integer('mul', at, steps[axis])).reduce((a, b) => integer('add', a, b));
  const places = map('where', 'i32', inside, offsets, length(-1, 'i32'));
  const flat = reshape(places, [1, sizeOf(places.shape)]);
  return reshape(along({ ...table, shape: [count, extent], strides: [step, 1] }, 1, flat), [count, ...places.shape]);
}

/** The call and its operands have their channels last. `run` does a convolution. */
export function throughDepth(
  call: Convolution,
  [x, other]: readonly Value[],
  run: (call: Convolution, operands: Value[]) => Value,
): Value {
  const { inputs, stride, padding, result } = call;
  const window = both((axis) => Math.ceil(call.window[axis] / stride[axis]));
  const image = both((axis) => result[axis] + window[axis] - 1);
  const depth = 8 * Math.ceil((stride[0] * stride[1] * inputs) / 8);
  const indicesOf = (shape: Shape): Value[] => shape.map((_, axis) => indexAlong(shape, axis, 'i32'));
  const deepened = (source: Value, plane: Pair, before: Pair): Value => {
    const [row, column, channel] = indicesOf([...plane, depth]);
    const pixel = integer('quotient', channel, inputs);
    const [down, across] = [integer('quotient', pixel, stride[1]), integer('mod', pixel, stride[1])];
    const place = (block: Value, within: Value, axis: number): Value =>
      integer('sub', integer('add', integer('mul', block, stride[axis]), within), before[axis]);
    // The channels that only fill the depth up to a multiple of 8 are zero.
    const isReal = map('lt', 'bool', down, length(stride[0], 'i32'));
    const own = map('where', 'i32', isReal, integer('mod', channel, inputs), length(-1, 'i32'));
    return gathered(source, [place(row, down, 0), place(column, across, 1), own]);
  };
  const deep: Convolution = { ...call, inputs: depth, image, window, stride: [1, 1], padding: [0, 0] };
  const blocks = deepened(x, image, padding);
  if (call.pass === 'forward') return run(deep, [blocks, deepened(other, window, [0, 0])]);
  const [row, column, channel] = indicesOf([...call.window, inputs]);
  const pixel = integer(
    'add',
    integer('mul', integer('mod', row, stride[0]), stride[1]),
    integer('mod', column, stride[1]),
  );
  return gathered(run(deep, [blocks, other]), [
    integer('quotient', row, stride[0]),
    integer('quotient', column, stride[1]),
    integer('add', integer('mul', pixel, inputs), channel),
  ]);
}
