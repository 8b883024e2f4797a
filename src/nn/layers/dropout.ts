// Dropout.

import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { type Random, scope, type Tensor } from '../../index.js';
import { checkRandom } from './layer.js';

/** Zeroes each element with a chance, and scales up the rest. A compiled function draws anew at each call. */
export class Dropout {
  readonly chance: number;
  /** The caller still owns this generator, and frees it. */
  readonly random: Random;

  constructor(chance: number, random: Random) {
    if (typeof chance !== 'number' || !(chance >= 0 && chance <= 1))
      throw new RangeError(`Dropout's chance must be from 0 to 1, not ${describe(chance)}.`);
    this.chance = chance;
    this.random = checkRandom('Dropout', random);
  }

  forward(x: Tensor, options: { training?: boolean } = {}): Tensor {
    checkOptions(options, ['training'], 'Dropout.forward');
    const { training = true } = options;
    const { chance, random } = this;
    if (!training || chance === 0) return x.on(x.stream);
    return scope(() =>
      random
        .uniform(x.lengths)
        .ge(chance)
        .where(x.mul(chance < 1 ? 1 / (1 - chance) : 0), 0),
    );
  }
}
