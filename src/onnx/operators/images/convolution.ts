// Convolutions over any number of axes. Those past two are folded into the channels.

import { type Count, Length, productOf } from '../../../base/length.js';
import { concat, type Tensor } from '../../../index.js';
import type { Node } from '../../node.js';
import {
  along,
  asType,
  choiceOf,
  expectCount,
  expectLengths,
  expectRank,
  moveAxis,
  type Operators,
  rankOf,
  wide,
  without,
} from '../operands.js';
import { padded } from '../shapes.js';
import {
  autoPadOf,
  overlapAdd,
  type Sliding,
  slidingsOf,
  spanOf,
  takeOrZero,
  tapsByAxis,
  unfold,
  type Window,
  windowsOf,
  withPadding,
} from './windows.js';

type Pair = [number, number];

const UNIT: Window = { size: 1, stride: 1, dilation: 1, before: 0, after: 0 };

const withBias = (y: Tensor, bias: Tensor | undefined): Tensor =>
  bias ? y.add(along(expectLengths(bias, 'The bias', [y.lengths[1]]), 1, rankOf(y))) : y;

/** The options of a tensor op over two axes, with as much of the padding as both sides share. */
function optionsOf(node: Node, windows: readonly Window[]) {
  return {
    stride: windows.map(({ stride }) => stride) as Pair,
    dilation: windows.map(({ dilation }) => dilation) as Pair,
    padding: windows.map(({ before, after }) => Math.max(0, Math.min(before, after))) as Pair,
    groups: node.int('group', 1),
    precision: node.precision,
  };
}

/** What that leaves of the padding, for every axis of the tensor. */
function unevenPadding(windows: readonly Window[], shared: Pair, sign: number): number[][] {
  const widths = windows.map(({ before, after }, i) => [before, after].map((width) => sign * (width - shared[i]) + 0));
  return [[0, 0], [0, 0], ...widths];
}

function convolve(node: Node, x: Tensor, weight: Tensor, slidings: readonly Sliding[]): Tensor {
  if (slidings.length === 1) {
    const lifted = [{ ...UNIT, count: Length.of(1) }, ...slidings];
    return convolve(node, x.unsqueeze(2), weight.unsqueeze(2), lifted).squeeze(2);
  }
  if (slidings.length === 2) {
    const options = optionsOf(node, slidings);
    return padded(x, unevenPadding(slidings, options.padding, 1)).conv2d(weight, options);
  }
  const [depth, ...rest] = slidings;
  const slices = moveAxis(unfold(x, 2, depth), 3, 1)
    .flatten(2, 3)
    .flatten(0, 1);
  const y = convolve(node, slices, weight.flatten(1, 2), rest);
  return y.reshape([x.lengths[0], depth.count, ...y.lengths.slice(1)]).transpose(1, 2);
}

function convolveTransposed(node: Node, x: Tensor, weight: Tensor, windows: readonly Window[]): Tensor {
  if (windows.length === 1)
    return convolveTransposed(node, x.unsqueeze(2), weight.unsqueeze(2), [UNIT, ...windows]).squeeze(2);
  if (windows.length === 2) {
    const options = optionsOf(node, windows);
    return padded(x.convTranspose2d(weight, options), unevenPadding(windows, options.padding, -1));
  }
  const [depth, ...rest] = windows;
  const [batch, , count] = x.lengths;
  const y = convolveTransposed(node, x.transpose(1, 2).flatten(0, 1), weight.flatten(1, 2), rest);
  const taps = y.reshape([batch, count, y.lengths[1].div(depth.size), depth.size, ...y.lengths.slice(2)]);
  return overlapAdd(moveAxis(taps, 1, 3), 2, depth, fullLength(count, depth).sub(depth.before + depth.after));
}

/** The length that so many windows cover, padding included. */
const fullLength = (count: Length, window: Window): Length => count.sub(1).mul(window.stride).add(spanOf(window));

export function slidingsOfWeight(node: Node, x: Tensor, weight: Tensor): Sliding[] {
  expectRank(weight, 'The weight', rankOf(expectRank(x, 'The input', 3, Infinity)));
  return slidingsOf(node, x.lengths.slice(2), weight.shape.slice(2));
}

function conv(node: Node): Tensor {
  const [x, weight] = [node.tensor(0), node.tensor(1)];
  return withBias(convolve(node, x, weight, slidingsOfWeight(node, x, weight)), node.optional(2));
}

function convTranspose(node: Node): Tensor {
  const x = expectRank(node.tensor(0), 'The input', 3, Infinity);
  const [image, weight] = [x.lengths.slice(2), expectRank(node.tensor(1), 'The weight', rankOf(x))];
  const extra = expectCount(node.ints('output_padding', Array(image.length).fill(0)), 'output_padding', image.length);
  const wanted = node.ints('output_shape', []).slice(-image.length);
  const windows = windowsOf(node, weight.shape.slice(2)).map((given, i) => {
    let window = given;
    if (wanted.length > 0)
      window = withPadding(node, given, Math.max(0, Number(fullLength(image[i], given)) + extra[i] - wanted[i]));
    else if (autoPadOf(node).startsWith('SAME'))
      window = withPadding(node, given, Math.max(0, spanOf(given) + extra[i] - given.stride));
    const after =
      wanted.length > 0 ? Number(fullLength(image[i], given)) - window.before - wanted[i] : window.after - extra[i];
    return { ...window, after };
  });
  return withBias(convolveTransposed(node, x, weight, windows), node.optional(2));
}

/**
 * A convolution as a matrix product. The patches are [batch, channels, …window, …result], and `multiply` gets the weights
 * and the patches of each group as matrices.
 */
export function multiplyPatches(
  node: Node,
  patches: Tensor,
  weight: Tensor,
  multiply: (weights: Tensor, columns: Tensor) => Tensor,
): Tensor {
  const [[batch, channels], groups] = [patches.lengths, node.int('group', 1)];
  const [result, inner] = [patches.lengths.slice(rankOf(weight)), productOf(weight.lengths.slice(1))];
  if (!channels.equals(weight.shape[1] * groups) || weight.shape[0] % groups !== 0)
    throw new RangeError(
      `A weight of [${weight.shape.join(', ')}] in ${groups} groups does not suit ${channels} channels.`,
    );
  const columns = patches.reshape([batch, groups, inner, productOf(result)]);
  return multiply(weight.reshape([groups, -1, inner]), columns).reshape([batch, weight.shape[0], ...result]);
}

/** The patches that `multiplyPatches` takes, in one gather. Padding is zero. */
export function patchesOf(x: Tensor, slidings: readonly Sliding[]): Tensor {
  const [batch, channels, ...image] = x.lengths;
  const lengths = [...slidings.map(({ size }) => size), ...slidings.map(({ count }) => count)];
  const isImage = slidings.every(({ size, stride, before, after }) => size * stride === 1 && before + after === 0);
  if (isImage) return x.reshape([batch, channels, ...lengths]);
  const taps = tapsByAxis(x, slidings);
  const inside = taps.map((places, axis) => places.ge(0).and(places.lt(image[axis]))).reduce((a, b) => a.and(b));
  const places = taps.reduce((place, next, axis) => place.mul(image[axis]).add(next));
  return takeOrZero(x.flatten(2), places, 2, inside);
}

function col2Im(node: Node): Tensor {
  const x = expectRank(node.tensor(0), 'The input', 3);
  const [image, sizes] = [node.counts(1).map(Length.of), node.numbers(2)];
  const slidings = slidingsOf(node, image, sizes);
  const lengths: Count[] = [x.lengths[0], x.lengths[1].div(productOf(sizes.map(Length.of))), ...sizes];
  return slidings.reduceRight(
    (y, sliding, i) => overlapAdd(moveAxis(y, 2 + i, 2 + 2 * i), 2 + 2 * i, sliding, image[i]),
    x.reshape([...lengths, ...slidings.map(({ count }) => count)]),
  );
}

function causalConvWithState(node: Node): Tensor[] {
  const [x, weight] = [expectRank(node.tensor(0), 'input', 3), expectRank(node.tensor(1), 'weight', 3)];
  const [[batch, channels, length], dilation] = [x.lengths, node.int('dilation', 1)];
  const history = [batch, channels, (weight.shape[2] - 1) * dilation];
  const past = expectLengths(node.optional(3) ?? node.device.zeros(history, x.dtype), 'past_state', history);
  const samples = concat([past, x], 2);
  // The window is a few samples, so its sum fuses with the join and the activation.
  const terms = weight
    .split(weight.shape[2], 2)
    .map((tap, j) => wide(tap.squeeze(1)).mul(samples.slice(2, j * dilation, length.add(j * dilation))));
  const y = withBias(
    terms.reduce((a, b) => a.add(b)),
    node.optional(2),
  );
  const isPlain = choiceOf(node, 'activation', ['none', 'silu', 'swish']) === 'none';
  return [asType(isPlain ? y : y.silu(), x.dtype), samples.slice(2, length)];
}

export const CONVOLUTIONS: Operators = {
  Conv: conv,
  ConvTranspose: convTranspose,
  Col2Im: col2Im,
  CausalConvWithState: causalConvWithState,
  'com.microsoft.CausalConvWithState': without(
    [
      'channels_last',
      'input_channels',
      'input_channel_offset',
      'state_channels_last',
      'state_length',
      'state_update_capacity',
      'state_window',
    ],
    causalConvWithState,
  ),
};
