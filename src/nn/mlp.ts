// A stack of linear layers with ReLU between them.

import { type Random, scope, type Tensor } from '../index.js';
import { Linear } from './linear.js';

export class Mlp {
  readonly layers: readonly Linear[];

  /** `sizes` runs from the inputs, through the hidden layers, to the outputs. */
  constructor(sizes: readonly number[], random: Random) {
    this.layers = sizes.slice(1).map((outputs, index) => new Linear(sizes[index], outputs, random));
  }

  forward(x: Tensor): Tensor {
    return scope(() => this.layers.reduce((input, layer, index) => layer.forward(index > 0 ? input.relu() : input), x));
  }

  /** Under the names that PyTorch gives a module with a list of `layers`. */
  namedParameters(): [string, Tensor][] {
    return this.layers.flatMap(({ weight, bias }, index): [string, Tensor][] => {
      const named: [string, Tensor] = [`layers.${index}.weight`, weight];
      return bias ? [named, [`layers.${index}.bias`, bias]] : [named];
    });
  }
}
