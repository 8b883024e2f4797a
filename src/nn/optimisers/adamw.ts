// Adam with decoupled weight decay, as `torch.optim.AdamW` defines it.

import { checkOptions } from '../../base/options.js';
import type { Tensor } from '../../index.js';
import { checkSetting, Optimiser, type Update } from './optimiser.js';

export interface AdamWOptions {
  /** 0.001 by default. */
  readonly lr?: number;
  /** The decay rates of the moving averages of the gradient and of its square. [0.9, 0.999] by default. */
  readonly betas?: readonly [number, number];
  /** 1e-8 by default. */
  readonly eps?: number;
  /** 0.01 by default. */
  readonly weightDecay?: number;
}

export class AdamW<Parameters> extends Optimiser<Parameters> {
  readonly #betas: readonly [number, number];
  readonly #eps: number;
  readonly #weightDecay: number;
  readonly #means: readonly Tensor[];
  readonly #squares: readonly Tensor[];
  /** The step count. In f32 it stops growing at 2²⁴, long after the bias corrections that use it have reached 1. */
  readonly #steps: Tensor;

  constructor(parameters: Parameters, options: AdamWOptions = {}) {
    checkOptions(options, ['lr', 'betas', 'eps', 'weightDecay'], 'AdamW');
    const { lr = 1e-3, betas = [0.9, 0.999], eps = 1e-8, weightDecay = 0.01 } = options;
    super(parameters, lr);
    this.#betas = [checkSetting('betas[0]', betas[0], 1), checkSetting('betas[1]', betas[1], 1)];
    this.#eps = checkSetting('eps', eps);
    this.#weightDecay = checkSetting('weightDecay', weightDecay);
    this.#means = this.zerosForEach('mean');
    this.#squares = this.zerosForEach('square');
    this.#steps = this.own('steps', this.parameters[0].device.zeros([], 'f32'));
  }

  /** @internal */
  protected update(gradients: readonly Tensor[], lr: number | Tensor, set: Update): void {
    const [beta1, beta2] = this.#betas;
    const steps = this.#steps.add(1);
    set(this.#steps, steps);
    // The logarithm is taken in f64: rounding beta itself to f32 would cost 1 - beta its last digits.
    const correction = (beta: number): Tensor => steps.mul(Math.log(beta)).exp().neg().add(1);
    const meanCorrection = correction(beta1);
    const squareCorrection = correction(beta2);
    for (const [index, parameter] of this.parameters.entries()) {
      const gradient = gradients[index];
      const mean = this.#means[index].mul(beta1).add(gradient.mul(1 - beta1));
      const square = this.#squares[index].mul(beta2).add(gradient.square().mul(1 - beta2));
      set(this.#means[index], mean);
      set(this.#squares[index], square);
      let direction = mean.div(meanCorrection).div(square.div(squareCorrection).sqrt().add(this.#eps));
      if (this.#weightDecay > 0) direction = direction.add(parameter.mul(this.#weightDecay));
      set(parameter, parameter.sub(direction.mul(lr)));
    }
  }
}
