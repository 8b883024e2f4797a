// Stochastic gradient descent, as `torch.optim.SGD` defines it.

import { checkOptions } from '../../base/options.js';
import type { Tensor } from '../../index.js';
import { checkSetting, Optimiser, type Update } from './optimiser.js';

export interface SGDOptions {
  /** 0.001 by default. */
  readonly lr?: number;
  /** 0 by default. */
  readonly momentum?: number;
  /** Added to the gradient, times the parameter. 0 by default. */
  readonly weightDecay?: number;
}

export class SGD<Parameters> extends Optimiser<Parameters> {
  readonly #momentum: number;
  readonly #weightDecay: number;
  readonly #velocities: readonly Tensor[] | undefined;

  constructor(parameters: Parameters, options: SGDOptions = {}) {
    checkOptions(options, ['lr', 'momentum', 'weightDecay'], 'SGD');
    const { lr = 1e-3, momentum = 0, weightDecay = 0 } = options;
    super(parameters, lr);
    this.#momentum = checkSetting('momentum', momentum);
    this.#weightDecay = checkSetting('weightDecay', weightDecay);
    this.#velocities = momentum > 0 ? this.zerosForEach('velocity') : undefined;
  }

  /** @internal */
  protected update(gradients: readonly Tensor[], lr: number | Tensor, set: Update): void {
    for (const [index, parameter] of this.parameters.entries()) {
      let direction = gradients[index];
      if (this.#weightDecay > 0) direction = direction.add(parameter.mul(this.#weightDecay));
      const velocity = this.#velocities?.[index];
      if (velocity) {
        direction = velocity.mul(this.#momentum).add(direction);
        set(velocity, direction);
      }
      set(parameter, parameter.sub(direction.mul(lr)));
    }
  }
}
