// Tensor methods that reduce along axes.

import { describe } from '../../base/errors.js';
import {
  type Axis,
  checkAxes,
  extreme,
  logSumExp,
  mean,
  placeOf,
  product,
  quantifier,
  sum,
  variance,
} from '../primitives/reductions.js';
import { CROSS_ENTROPY, logSoftmax, softmax } from '../primitives/softmax.js';
import { checkAxis } from '../strides.js';
import { addMethods, type Tensor } from '../tensor.js';

export interface ReduceOptions {
  /** Keep the reduced axes, with length one. */
  keepDims?: boolean;
}

export interface VarianceOptions extends ReduceOptions {
  /** What is taken off the count before dividing by it: 1 by default, as in PyTorch. */
  correction?: number;
}

function place(x: Tensor, of: 'max' | 'min', axis: number | undefined, options: ReduceOptions | undefined): Tensor {
  const keepDims = Boolean(options?.keepDims);
  if (axis !== undefined) return x.apply(placeOf(of, checkAxis(axis, x.shape, `arg${of}`), keepDims));
  const index = x.reshape([x.size]).useOnce((flat) => place(flat, of, 0, undefined));
  return keepDims ? index.useOnce((one) => one.reshape(x.shape.map(() => 1))) : index;
}

class ReductionOps {
  /** With no axis, over all of them. Integers of under 32 bits, and bools, add up as i32. */
  sum(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(sum(checkAxes(axis, this.shape, 'sum'), Boolean(options?.keepDims)));
  }

  prod(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(product(checkAxes(axis, this.shape, 'prod'), Boolean(options?.keepDims)));
  }

  mean(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(mean(checkAxes(axis, this.shape, 'mean'), Boolean(options?.keepDims)));
  }

  max(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(extreme('max', checkAxes(axis, this.shape, 'max'), Boolean(options?.keepDims)));
  }

  min(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(extreme('min', checkAxes(axis, this.shape, 'min'), Boolean(options?.keepDims)));
  }

  any(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(quantifier('any', checkAxes(axis, this.shape, 'any'), Boolean(options?.keepDims)));
  }

  all(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(quantifier('all', checkAxes(axis, this.shape, 'all'), Boolean(options?.keepDims)));
  }

  variance(this: Tensor, axis?: Axis, { keepDims = false, correction = 1 }: VarianceOptions = {}): Tensor {
    if (!Number.isFinite(correction))
      throw new RangeError(`variance: the correction must be a number, not ${describe(correction)}.`);
    return this.apply(variance(checkAxes(axis, this.shape, 'variance'), Boolean(keepDims), correction));
  }

  std(this: Tensor, axis?: Axis, options?: VarianceOptions): Tensor {
    return this.variance(axis, options).useOnce((squared) => squared.sqrt());
  }

  logSumExp(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(logSumExp(checkAxes(axis, this.shape, 'logSumExp'), Boolean(options?.keepDims)));
  }

  /** The i32 index of the first largest element along an axis; with none, in the flattened tensor. */
  argmax(this: Tensor, axis?: number, options?: ReduceOptions): Tensor {
    return place(this, 'max', axis, options);
  }

  argmin(this: Tensor, axis?: number, options?: ReduceOptions): Tensor {
    return place(this, 'min', axis, options);
  }

  softmax(this: Tensor, axis = -1): Tensor {
    return this.apply(softmax(checkAxis(axis, this.shape, 'softmax')));
  }

  logSoftmax(this: Tensor, axis = -1): Tensor {
    return this.apply(logSoftmax(checkAxis(axis, this.shape, 'logSoftmax')));
  }

  /** The mean loss of these logits, whose last axis is the classes, against integer labels. */
  crossEntropy(this: Tensor, labels: Tensor): Tensor {
    return this.apply(CROSS_ENTROPY, labels);
  }
}

declare module '../tensor.js' {
  interface Tensor extends ReductionOps {}
}

addMethods(ReductionOps);
