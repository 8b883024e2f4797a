// The fully connected layer.

import { type Random, scope, type Tensor } from '../index.js';

export interface LinearOptions {
  /** True by default. */
  readonly bias?: boolean;
  /** Allows tensor cores to round the product's operands. */
  readonly precision?: 'tf32';
}

/** `x · weightᵀ + bias`, with PyTorch's layout and initial distribution. */
export class Linear {
  // Plain fields, which is where `valueAndGrad` looks for parameters.
  /** `[outputs, inputs]`. */
  readonly weight: Tensor;
  readonly bias: Tensor | undefined;
  readonly precision: 'tf32' | undefined;

  /** The layer lives on the device that `random` came from. */
  constructor(inputs: number, outputs: number, random: Random, { bias = true, precision }: LinearOptions = {}) {
    if (![inputs, outputs].every((size) => Number.isSafeInteger(size) && size > 0)) {
      throw new RangeError(`Linear needs whole, positive sizes, not ${inputs} inputs and ${outputs} outputs.`);
    }
    if (typeof random?.uniform !== 'function') {
      throw new TypeError('Linear draws its weights from its third argument. Pass device.random(seed).');
    }
    const bound = 1 / Math.sqrt(inputs);
    const draw = (shape: number[]): Tensor =>
      scope(() =>
        random
          .uniform(shape)
          .mul(2 * bound)
          .sub(bound),
      );
    this.weight = draw([outputs, inputs]);
    this.bias = bias ? draw([outputs]) : undefined;
    this.precision = precision;
  }

  forward(x: Tensor): Tensor {
    return scope(() => {
      const product = x.matmul(this.weight.transpose(), { precision: this.precision });
      return this.bias ? product.add(this.bias) : product;
    });
  }

  free(): void {
    this.weight.free();
    this.bias?.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }
}
