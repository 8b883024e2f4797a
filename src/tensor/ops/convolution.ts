// Convolutions as tensor methods, with PyTorch's meanings: their options and shapes are checked here.

import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { showShape } from '../../base/shape.js';
import type { Pair } from '../../command/library-calls.js';
import { scope } from '../../runtime/api/array.js';
import { convolution, type Geometry } from '../primitives/convolution.js';
import { addMethods, Tensor } from '../tensor.js';

/** One number for both axes, or the height's and the width's. */
type Sizes = number | readonly [height: number, width: number];

export interface ConvolutionOptions<S = Sizes> {
  /** One number for each output channel. */
  readonly bias?: Tensor;
  readonly stride?: S;
  /** Zeros on both sides. 'same' keeps the image's size, and 'valid' is none. */
  readonly padding?: S | 'same' | 'valid';
  readonly dilation?: S;
  readonly groups?: number;
  /** The input's and the result's channels are their last axis. The weight's shape stays as it is. */
  readonly channelsLast?: boolean;
  readonly precision?: 'f32' | 'tf32';
}

export interface TransposedConvolutionOptions extends Omit<ConvolutionOptions, 'padding'> {
  /** Taken off both sides of the result. */
  readonly padding?: Sizes;
  /** Added to the result's bottom and right. */
  readonly outputPadding?: Sizes;
}

const OPTIONS = ['bias', 'stride', 'padding', 'dilation', 'groups', 'channelsLast', 'precision'];

const both = (size: (axis: number) => number): Pair => [size(0), size(1)];
const show = (value: unknown): string => (Array.isArray(value) ? `[${value.join(', ')}]` : describe(value));

/** The checks of one call. A 1-D convolution is a 2-D one of height one. */
class Call {
  readonly #name: string;
  readonly #axes: number;
  readonly #x: Tensor;
  readonly #weight: Tensor;
  readonly #options: ConvolutionOptions;
  readonly channels: number;
  readonly plane: Pair;
  readonly shared: Pick<Geometry, 'tf32' | 'channelsLast' | 'batch' | 'groups' | 'window' | 'stride' | 'dilation'>;
  /** How far the dilated window reaches. */
  readonly span: Pair;

  constructor(name: string, axes: number, x: Tensor, weight: Tensor, options: ConvolutionOptions, known = OPTIONS) {
    this.#name = name;
    this.#axes = axes;
    this.#x = x;
    this.#weight = weight;
    this.#options = options;
    if (!(weight instanceof Tensor)) throw new TypeError(`${name} takes a tensor of weights, not ${describe(weight)}.`);
    if (typeof options !== 'object' || options === null || options instanceof Tensor) {
      throw new TypeError(`${name} takes options such as { bias, stride } after the weight, not ${describe(options)}.`);
    }
    checkOptions(options, known, name);
    const { groups = 1, precision = 'f32' } = options;
    const channelsLast = Boolean(options.channelsLast);
    if (precision !== 'f32' && precision !== 'tf32') this.fail(`precision is 'f32' or 'tf32', not ${show(precision)}`);
    if (!Number.isInteger(groups) || groups < 1) this.fail(`groups must be a whole number from 1, not ${show(groups)}`);
    const plane = axes === 1 ? 'length' : 'height, width';
    if (x.shape.length !== axes + 2) {
      const wanted = channelsLast ? `${plane}, channels` : `channels, ${plane}`;
      this.fail(`the input must be [batch, ${wanted}], not ${showShape(x.shape)}`);
    }
    if (weight.shape.length !== axes + 2 || weight.shape.slice(2).includes(0)) {
      this.fail(
        `the weight must have two axes of channels and then a window's ${plane}, not ${showShape(weight.shape)}`,
      );
    }
    if (weight.shape[0] % groups !== 0) {
      this.fail(`${groups} groups do not divide the first axis of the weight, ${showShape(weight.shape)}`);
    }
    const pairAt = ({ shape }: Tensor, at: number): Pair => [axes === 1 ? 1 : shape[at], shape[at + axes - 1]];
    const window = pairAt(weight, 2);
    const [stride, dilation] = [this.sizes('stride', options.stride, 1), this.sizes('dilation', options.dilation, 1)];
    this.channels = x.shape[channelsLast ? axes + 1 : 1];
    this.plane = pairAt(x, channelsLast ? 1 : 2);
    this.span = both((axis) => dilation[axis] * (window[axis] - 1) + 1);
    this.shared = { tf32: precision === 'tf32', channelsLast, batch: x.shape[0], groups, window, stride, dilation };
  }

  fail(problem: string): never {
    throw new RangeError(`${this.#name}: ${problem}.`);
  }

  show(pair: Pair): string {
    return pair.slice(-this.#axes).join(' × ');
  }

  /** `least` is also the default. */
  sizes(what: string, given: unknown, least: number): Pair {
    const list: unknown[] = Array.isArray(given) ? given : Array(this.#axes).fill(given ?? least);
    const fits = (size: unknown): boolean => Number.isInteger(size) && (size as number) >= least;
    if (list.length !== this.#axes || !list.every(fits)) {
      const pair = this.#axes === 2 ? ', or [height, width]' : '';
      this.fail(`${what} must be a whole number from ${least}${pair}, not ${show(given)}`);
    }
    if (list.some((size) => (size as number) >= 2 ** 31)) this.fail(`${what} must be under 2³¹, not ${show(given)}`);
    return (this.#axes === 1 ? [least, ...list] : list) as unknown as Pair;
  }

  expectChannels(count: number): void {
    if (count === this.channels) return;
    const { groups, channelsLast } = this.shared;
    this.fail(
      `a weight of ${showShape(this.#weight.shape)}${groups > 1 ? ` in ${groups} groups` : ''} takes ${count} channels, ` +
        `but ${showShape(this.#x.shape)} has ${this.channels} on its ${channelsLast ? 'last' : 'second'} axis`,
    );
  }

  run(pass: 'forward' | 'input', geometry: Geometry): Tensor {
    const { bias } = this.#options;
    const { channelsLast } = geometry;
    const count = pass === 'forward' ? geometry.outputs : geometry.inputs;
    if (bias != null && !(bias instanceof Tensor && bias.shape.length === 1 && bias.size === count)) {
      const shown = bias instanceof Tensor ? showShape(bias.shape) : describe(bias);
      this.fail(`the bias must be a tensor of shape [${count}], not ${shown}`);
    }
    const flat = this.#axes === 1;
    const height = channelsLast ? 1 : 2;
    const lift = (tensor: Tensor, at: number): Tensor =>
      flat ? tensor.reshape(tensor.shape.toSpliced(at, 0, 1)) : tensor;
    return scope(() => {
      const made = lift(this.#x, height).apply(convolution(pass, geometry), lift(this.#weight, 2));
      const y = bias ? made.add(channelsLast ? bias : bias.reshape([count, 1, 1])) : made;
      return flat ? y.reshape(y.shape.toSpliced(height, 1)) : y;
    });
  }
}

function paddingOf(call: Call, given: ConvolutionOptions['padding']): Pair {
  if (given !== 'same') return call.sizes('padding', given === 'valid' ? 0 : given, 0);
  const { span, shared } = call;
  if (shared.stride.some((step) => step > 1))
    call.fail(`padding 'same' needs a stride of 1, not ${call.show(shared.stride)}`);
  if (span.some((size) => size % 2 === 0)) {
    call.fail(`padding 'same' would be uneven for a window that spans ${call.show(span)}. Pad the input first`);
  }
  return both((axis) => (span[axis] - 1) / 2);
}

function convolve(name: string, axes: number, x: Tensor, weight: Tensor, options: ConvolutionOptions): Tensor {
  const call = new Call(name, axes, x, weight, options);
  const { shared, span, plane: image, channels: inputs } = call;
  call.expectChannels(weight.shape[1] * shared.groups);
  const padding = paddingOf(call, options.padding);
  const padded = both((axis) => image[axis] + 2 * padding[axis]);
  if (span.some((size, axis) => size > padded[axis])) {
    call.fail(`the window spans ${call.show(span)}, but the padded input is only ${call.show(padded)}`);
  }
  const result = both((axis) => Math.floor((padded[axis] - span[axis]) / shared.stride[axis]) + 1);
  return call.run('forward', { ...shared, inputs, outputs: weight.shape[0], image, result, padding });
}

class ConvolutionOps {
  /** Of [batch, channels, height, width], with a weight of [outputs, channels / groups, height, width]. */
  conv2d(this: Tensor, weight: Tensor, options: ConvolutionOptions = {}): Tensor {
    return convolve('conv2d', 2, this, weight, options);
  }

  /** Of [batch, channels, length], with a weight of [outputs, channels / groups, length]. */
  conv1d(this: Tensor, weight: Tensor, options: ConvolutionOptions<number> = {}): Tensor {
    return convolve('conv1d', 1, this, weight, options);
  }

  /** The gradient of `conv2d` for its input. The weight is [channels, outputs / groups, height, width]. */
  convTranspose2d(this: Tensor, weight: Tensor, options: TransposedConvolutionOptions = {}): Tensor {
    const call = new Call('convTranspose2d', 2, this, weight, options, [...OPTIONS, 'outputPadding']);
    const { shared, span, plane: result, channels: outputs } = call;
    const { stride, dilation, groups } = shared;
    call.expectChannels(weight.shape[0]);
    const padding = call.sizes('padding', options.padding, 0);
    const extra = call.sizes('outputPadding', options.outputPadding, 0);
    if (extra.some((size, axis) => size >= Math.max(stride[axis], dilation[axis]))) {
      call.fail(`outputPadding must be less than the stride or the dilation, not ${call.show(extra)}`);
    }
    const image = both((axis) => (result[axis] - 1) * stride[axis] + span[axis] + extra[axis] - 2 * padding[axis]);
    if (image.some((size) => size < 0)) call.fail(`a padding of ${call.show(padding)} is more than the whole result`);
    return call.run('input', { ...shared, inputs: weight.shape[1] * groups, outputs, image, result, padding });
  }
}

declare module '../tensor.js' {
  interface Tensor extends ConvolutionOps {}
}

addMethods(ConvolutionOps);
