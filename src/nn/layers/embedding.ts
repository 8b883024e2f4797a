// The embedding layer.

import { checkOptions } from '../../base/options.js';
import { type Random, scope, type Tensor } from '../../index.js';
import { checkRandom, checkSizes, Layer } from './layer.js';

/** A vector for each id. They start normal, by default with a deviation of 1. An id out of range is a fault. */
export class Embedding extends Layer {
  /** `[ids, size]`. */
  readonly weight: Tensor;

  constructor(ids: number, size: number, random: Random, options: { deviation?: number } = {}) {
    super();
    checkOptions(options, ['deviation'], 'Embedding');
    const { deviation = 1 } = options;
    checkSizes('Embedding', { ids, elements: size });
    this.weight = scope(() => checkRandom('Embedding', random).normal([ids, size]).mul(deviation));
  }

  forward(ids: Tensor): Tensor {
    return this.weight.gather(ids);
  }
}
