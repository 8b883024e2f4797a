// The convolutional layer.

import { checkOptions } from '../../base/options.js';
import { type Random, scope, type Tensor } from '../../index.js';
import { checkPrecision, checkSizes, computing, drawUniform, Layer, type Precision } from './layer.js';

type ConvolutionOptions = Omit<NonNullable<Parameters<Tensor['conv2d']>[1]>, 'bias' | 'precision'>;

export interface Conv2dOptions extends ConvolutionOptions {
  /** True by default. */
  readonly bias?: boolean;
  readonly precision?: Precision;
}

/** `x.conv2d`, with PyTorch's layout of weights and initial distribution. */
export class Conv2d extends Layer {
  /** `[outputs, inputs / groups, height, width]`. */
  readonly weight: Tensor;
  readonly bias: Tensor | undefined;
  readonly precision: Precision | undefined;
  /** @internal */
  private readonly options: ConvolutionOptions;

  constructor(
    inputs: number,
    outputs: number,
    window: number | readonly [number, number],
    random: Random,
    given: Conv2dOptions = {},
  ) {
    super();
    checkOptions(given, ['bias', 'precision', 'stride', 'padding', 'dilation', 'groups', 'channelsLast'], 'Conv2d');
    const { bias = true, precision, ...options } = given;
    const [rows, columns] = Array.isArray(window) ? window : [window, window];
    const { groups = 1 } = options;
    checkSizes('Conv2d', { inputs, outputs, rows, columns, groups });
    if (inputs % groups !== 0 || outputs % groups !== 0)
      throw new RangeError(`Conv2d: ${groups} groups do not divide ${inputs} inputs and ${outputs} outputs.`);
    const terms = (inputs / groups) * rows * columns;
    this.precision = checkPrecision(precision);
    this.options = options;
    this.weight = drawUniform('Conv2d', random, [outputs, inputs / groups, rows, columns], terms);
    this.bias = bias ? drawUniform('Conv2d', random, [outputs], terms) : undefined;
  }

  forward(x: Tensor): Tensor {
    const { cast, precision } = computing(this.precision);
    return scope(() =>
      cast(x).conv2d(cast(this.weight), { ...this.options, precision, bias: this.bias && cast(this.bias) }),
    );
  }
}
