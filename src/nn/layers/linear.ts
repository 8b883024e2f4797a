// The fully connected layer.

import { checkOptions } from '../../base/options.js';
import { type Random, scope, type Tensor } from '../../index.js';
import { checkPrecision, checkSizes, computing, drawUniform, Layer, type Precision } from './layer.js';

export interface LinearOptions {
  /** True by default. */
  readonly bias?: boolean;
  readonly precision?: Precision;
}

/** `x · weightᵀ + bias`, with PyTorch's layout and initial distribution. */
export class Linear extends Layer {
  /** `[outputs, inputs]`. */
  readonly weight: Tensor;
  readonly bias: Tensor | undefined;
  readonly precision: Precision | undefined;

  /** The layer lives on the device that `random` came from. */
  constructor(inputs: number, outputs: number, random: Random, options: LinearOptions = {}) {
    super();
    checkOptions(options, ['bias', 'precision'], 'Linear');
    const { bias = true, precision } = options;
    checkSizes('Linear', { inputs, outputs });
    this.precision = checkPrecision(precision);
    this.weight = drawUniform('Linear', random, [outputs, inputs], inputs);
    this.bias = bias ? drawUniform('Linear', random, [outputs], inputs) : undefined;
  }

  /** An activation is fused into the matmul as its epilogue. */
  forward(x: Tensor, options: { activation?: 'relu' | 'geluTanh' } = {}): Tensor {
    checkOptions(options, ['activation'], 'Linear.forward');
    const { activation } = options;
    const { cast, precision } = computing(this.precision);
    return scope(() =>
      cast(x).matmul(cast(this.weight).transpose(), { precision, bias: this.bias && cast(this.bias), activation }),
    );
  }
}
