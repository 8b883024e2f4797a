// Tensor methods that reduce along axes.

import type { DType } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import {
  type Axis,
  checkAxes,
  extreme,
  logSumExp,
  mean,
  placeOf,
  product,
  quantifier,
  rootOfSquares,
  sum,
  variance,
} from '../primitives/reductions.js';
import { CROSS_ENTROPY, logSoftmax, ROW_ENTROPIES, softmax } from '../primitives/softmax.js';
import { checkAxisOrScalar } from '../strides.js';
import { addMethods, type Tensor } from '../tensor.js';
import { alongAxis, withDenseRows } from './along-axis.js';

export interface ReduceOptions {
  /** Keep the reduced axes, with length one. */
  keepDims?: boolean;
}

export interface TotalOptions extends ReduceOptions {
  /** The type of the result, which must hold every value of the tensor's own. */
  dtype?: DType;
}

export interface VarianceOptions extends ReduceOptions {
  /** What is taken off the count before dividing by it: 1 by default, as in PyTorch. */
  correction?: number;
}

const REDUCE_OPTIONS = ['keepDims'];
const TOTAL_OPTIONS = ['keepDims', 'dtype'];

function keeps(options: ReduceOptions | undefined, op: string): boolean {
  checkOptions(options, REDUCE_OPTIONS, op);
  return Boolean(options?.keepDims);
}

function axesOf({ shape }: Tensor, axis: Axis | undefined, op: string): number[] {
  const onlyAxisOfScalar = shape.length === 0 && [axis].flat().every((one) => one === 0 || one === -1);
  return onlyAxisOfScalar ? [] : checkAxes(axis, shape, op);
}

function varianceOptions(options: VarianceOptions, op: string): [keepDims: boolean, correction: number] {
  checkOptions(options, ['keepDims', 'correction'], op);
  const { keepDims = false, correction = 1 } = options;
  if (!Number.isFinite(correction))
    throw new RangeError(`${op}: the correction must be a number, not ${describe(correction)}.`);
  return [Boolean(keepDims), correction];
}

function place(x: Tensor, of: 'max' | 'min', axis: number | undefined, options: ReduceOptions | undefined): Tensor {
  const keepDims = keeps(options, `arg${of}`);
  const along = axis === undefined ? axis : checkAxisOrScalar(axis, x.shape, `arg${of}`);
  if (along !== undefined && x.shape.length > 0) return x.apply(placeOf(of, along, keepDims));
  const index = x.reshape([x.size]).useOnce((flat) => place(flat, of, 0, undefined));
  return keepDims ? index.useOnce((one) => one.reshape(x.shape.map(() => 1))) : index;
}

class ReductionOps {
  /** With no axis, over all of them. Integers of under 32 bits, and bools, add up as i32. Overflow is a fault. */
  sum(this: Tensor, axis?: Axis, options?: TotalOptions): Tensor {
    checkOptions(options, TOTAL_OPTIONS, 'sum');
    return this.apply(sum(axesOf(this, axis, 'sum'), Boolean(options?.keepDims), options?.dtype));
  }

  prod(this: Tensor, axis?: Axis, options?: TotalOptions): Tensor {
    checkOptions(options, TOTAL_OPTIONS, 'prod');
    return this.apply(product(axesOf(this, axis, 'prod'), Boolean(options?.keepDims), options?.dtype));
  }

  mean(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(mean(axesOf(this, axis, 'mean'), keeps(options, 'mean')));
  }

  max(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(extreme('max', axesOf(this, axis, 'max'), keeps(options, 'max')));
  }

  min(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(extreme('min', axesOf(this, axis, 'min'), keeps(options, 'min')));
  }

  any(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(quantifier('any', axesOf(this, axis, 'any'), keeps(options, 'any')));
  }

  all(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(quantifier('all', axesOf(this, axis, 'all'), keeps(options, 'all')));
  }

  variance(this: Tensor, axis?: Axis, options: VarianceOptions = {}): Tensor {
    return this.apply(variance(axesOf(this, axis, 'variance'), ...varianceOptions(options, 'variance')));
  }

  std(this: Tensor, axis?: Axis, options: VarianceOptions = {}): Tensor {
    return this.apply(rootOfSquares(axesOf(this, axis, 'std'), ...varianceOptions(options, 'std')));
  }

  /** The Euclidean length. */
  norm(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(rootOfSquares(axesOf(this, axis, 'norm'), keeps(options, 'norm')));
  }

  logSumExp(this: Tensor, axis?: Axis, options?: ReduceOptions): Tensor {
    return this.apply(logSumExp(axesOf(this, axis, 'logSumExp'), keeps(options, 'logSumExp')));
  }

  /** The i32 index of the first largest element along an axis; with none, in the flattened tensor. */
  argmax(this: Tensor, axis?: number, options?: ReduceOptions): Tensor {
    return place(this, 'max', axis, options);
  }

  argmin(this: Tensor, axis?: number, options?: ReduceOptions): Tensor {
    return place(this, 'min', axis, options);
  }

  softmax(this: Tensor, axis = -1): Tensor {
    return alongAxis(this, axis, 'softmax', (x, along) =>
      withDenseRows(x, along, (rows) => rows.apply(softmax(along))),
    );
  }

  logSoftmax(this: Tensor, axis = -1): Tensor {
    return alongAxis(this, axis, 'logSoftmax', (x, along) =>
      withDenseRows(x, along, (rows) => rows.apply(logSoftmax(along))),
    );
  }

  /** The mean loss of these logits, whose last axis is the classes, against integer labels. */
  crossEntropy(this: Tensor, labels: Tensor, options?: never): Tensor {
    if (options !== undefined)
      throw new TypeError('The method crossEntropy has no options. The function of that name in freshet/nn has.');
    return withDenseRows(this, this.shape.length - 1, (rows) => rows.apply(CROSS_ENTROPY, labels));
  }

  /** @internal Each row's loss, on an axis of one. `chosen` is true at its label. It has no gradient. */
  rowEntropies(this: Tensor, chosen: Tensor): Tensor {
    return this.apply(ROW_ENTROPIES, chosen);
  }
}

declare module '../tensor.js' {
  interface Tensor extends ReductionOps {}
}

addMethods(ReductionOps);
