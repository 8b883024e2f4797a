// The rules for matmuls, convolutions and pooling of tensors whose lengths vary.

import { type Count, Length, pinned } from '../../base/length.js';
import type { ConvolutionOptions, TransposedConvolutionOptions } from '../ops/convolution.js';
import type { MatmulOptions } from '../ops/matmul.js';
import type { Tensor } from '../tensor.js';
import { neutral } from './masks.js';
import { aligned, fromLast, type Label, withLengths, withLengthsOf } from './padded.js';
import { unsuited } from './range.js';

function labelsOf({ lengths }: Tensor, index: number): Label[] {
  if (lengths.length === 1) return [index < 2 ? 'inner' : 'columns'];
  return [...fromLast(lengths.length - 2), ...(index === 0 ? ['rows', 'inner'] : ['inner', 'columns'])];
}

function matmul(first: Tensor, second: Tensor, options: MatmulOptions = {}): Tensor {
  const { bias } = options;
  if (bias && (bias.lengths.length !== 1 || second.lengths.length < 2)) unsuited('a bias has no columns to follow');
  const { tensors, lengths } = aligned(bias ? [first, second, bias] : [first, second], labelsOf);
  const [a, b] = tensors.slice(0, 2).map((x, index) => neutral(x, 0, [labelsOf(x, index).indexOf('inner')]));
  const batches = fromLast(Math.max(first.lengths.length, second.lengths.length, 2) - 2);
  return withLengths(
    a.matmul(b, bias ? { ...options, bias: tensors[2].padded } : options),
    [...batches, 'rows', 'columns'].flatMap((label) => lengths.get(label) ?? []),
  );
}

function convolution(name: 'conv1d' | 'conv2d'): (x: Tensor, weight: Tensor, options?: ConvolutionOptions) => Tensor {
  return (x, weight, options = {}) => {
    const { lengths } = x;
    const first = options.channelsLast ? 1 : 2;
    const plane = Array.from({ length: lengths.length - 2 }, (_, i) => first + i);
    pinned(lengths.at(options.channelsLast ? -1 : 1));
    // Zeros in the padding are what the window would see past the edge.
    const whole = neutral(x, 0, plane)[name](weight, options as ConvolutionOptions<number>);
    const lengthOf = (count: number, axis: number): Length => {
      if (!plane.includes(axis)) return axis === 0 ? lengths[0] : Length.of(count);
      const along = (sizes: unknown, usual: number): number =>
        Array.isArray(sizes) ? sizes[axis - first] : ((sizes as number) ?? usual);
      if (options.padding === 'same') return lengths[axis];
      const padding = options.padding === 'valid' ? 0 : along(options.padding, 0);
      const span = (weight.shape[axis - first + 2] - 1) * along(options.dilation, 1) + 1;
      const room = lengths[axis].add(2 * padding - span);
      return room.atLeast(0) ? room.div(along(options.stride, 1)).add(1) : unsuited('the window does not fit');
    };
    return withLengths(whole, whole.shape.map(lengthOf));
  };
}

function convTranspose2d(x: Tensor, weight: Tensor, options: TransposedConvolutionOptions = {}): Tensor {
  const { lengths, padded } = x;
  const first = options.channelsLast ? 1 : 2;
  const plane = [first, first + 1];
  pinned(lengths.at(options.channelsLast ? -1 : 1));
  // Zeros in the padding add nothing to the result, and each element that is missing shortens that by a stride.
  const whole = neutral(x, 0, plane).convTranspose2d(weight, options);
  const { stride = 1 } = options;
  const strideOf = (axis: number): number => (typeof stride === 'number' ? stride : stride[axis - first]);
  const lengthOf = (count: number, axis: number): Count =>
    plane.includes(axis)
      ? lengths[axis].sub(padded.shape[axis]).mul(strideOf(axis)).add(count)
      : axis === 0
        ? lengths[0]
        : count;
  return withLengths(whole, whole.shape.map(lengthOf));
}

/** For an op that treats each image of a batch apart. Only the batch's length may vary. */
function byImage(name: 'maxPool2d' | 'avgPool2d'): (x: Tensor, ...rest: never[]) => Tensor {
  return (x, ...rest) => {
    for (const length of x.lengths.slice(x.lengths.length === 4 ? 1 : 0)) pinned(length);
    return withLengthsOf(x, (neutral(x, 0, [])[name] as (...args: never[]) => Tensor)(...rest));
  };
}

export const PRODUCTS = {
  matmul,
  conv1d: convolution('conv1d'),
  conv2d: convolution('conv2d'),
  convTranspose2d,
  maxPool2d: byImage('maxPool2d'),
  avgPool2d: byImage('avgPool2d'),
};
