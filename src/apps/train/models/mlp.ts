// A stack of linear layers with ReLU between them.

import { type Random, scope, type Tensor } from '../../../index.js';
import type { Dropout } from '../../../nn/layers/dropout.js';
import { Layer, type Precision } from '../../../nn/layers/layer.js';
import { Linear } from '../../../nn/layers/linear.js';

export class Mlp extends Layer {
  readonly layers: readonly Linear[];

  /** `sizes` runs from the inputs, through the hidden layers, to the outputs. */
  constructor(sizes: readonly number[], random: Random, precision: Precision) {
    super();
    this.layers = sizes.slice(1).map((outputs, index) => new Linear(sizes[index], outputs, random, { precision }));
  }

  /** Multiply-adds for one row. */
  get work(): number {
    return this.layers.reduce((sum, { weight }) => sum + weight.size, 0);
  }

  /** The most values that one row becomes. */
  get widest(): number {
    return Math.max(...this.layers.flatMap(({ weight }) => weight.shape));
  }

  /** `dropout` comes before each layer. */
  forward(x: Tensor, dropout?: Dropout): Tensor {
    return scope(() =>
      this.layers.reduce((input, layer, index) => {
        const active = index > 0 ? input.relu() : input;
        return layer.forward(dropout ? dropout.forward(active) : active);
      }, x),
    );
  }
}
