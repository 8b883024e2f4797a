// The rules for ops that work along an axis whose length may vary: reductions, softmax, norms, scans and sorting.

import { accumulatorOf, DTYPES, type DType, isFloat, isFp8 } from '../../base/dtype.js';
import { type Length, productOf, sameLengths } from '../../base/length.js';
import { checkOptions } from '../../base/options.js';
import type { LayerNormOptions } from '../ops/norms.js';
import type { ReduceOptions, VarianceOptions } from '../ops/reductions.js';
import { type Axis, checkAxes, extreme } from '../primitives/reductions.js';
import type { Sorted } from '../primitives/sorting/sort.js';
import { floating } from '../promotion.js';
import { checkAxis } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { neutralOf } from '../value.js';
import { filled, insideOf, neutral } from './masks.js';
import { aligned, fromLast, withLengths, withLengthsOf } from './padded.js';
import { unsuited } from './range.js';

type Reduce = (x: Tensor, axis?: Axis, options?: ReduceOptions) => Tensor;
/** Gives `x.padded`, with a value in the padding of these axes that the op ignores. */
type Mask = (x: Tensor, axes: readonly number[]) => Tensor;

const axesOf = (x: Tensor, axis: Axis | undefined): number[] => checkAxes(axis, x.padded.shape, 'A reduction');
const countOf = (x: Tensor, axes: readonly number[]): Length => productOf(axes.map((axis) => x.lengths[axis]));
const as = (x: Tensor, dtype: DType): Tensor => (x.dtype === dtype ? x : x.cast(dtype));
const wideFloats = (x: Tensor): Tensor => as(x, accumulatorOf(floating(x.dtype)));

const zeros: Mask = (x, axes) => neutral(x, 0, axes);
const ones: Mask = (x, axes) => neutral(x, 1, axes);
const lowest: Mask = (x, axes) => filled(x, neutralOf('max', x.dtype), axes);
const highest: Mask = (x, axes) => filled(x, neutralOf('min', x.dtype), axes);
/** Integers and fp8 have no infinity, and the ops that use this give floats anyway. */
const impossible: Mask = (x, axes) => lowest(isFloat(x.dtype) && !isFp8(x.dtype) ? x : x.cast('f32'), axes);

function reduced(x: Tensor, axes: readonly number[], keepDims: boolean | undefined, result: Tensor): Tensor {
  const kept = x.lengths.flatMap((length, axis): (Length | 1)[] =>
    axes.includes(axis) ? (keepDims ? [1] : []) : [length],
  );
  return withLengths(result, kept);
}

function reduction(name: 'sum' | 'prod' | 'any' | 'all' | 'norm' | 'logSumExp', mask: Mask): Reduce {
  return (x, axis, options) => {
    const axes = axesOf(x, axis);
    return reduced(x, axes, options?.keepDims, mask(x, axes)[name](axes, options));
  };
}

/** A row that is all infinite ties with its masked padding, which must still take no share of the gradient. */
function extremeOf(name: 'max' | 'min', mask: Mask): Reduce {
  return (x, axis, options) => {
    checkOptions(options, ['keepDims'], name);
    const axes = axesOf(x, axis);
    const [primitive, inside] = [extreme(name, axes, Boolean(options?.keepDims)), insideOf(x, axes)];
    return reduced(x, axes, options?.keepDims, mask(x, axes).apply(primitive, ...(inside ? [inside] : [])));
  };
}

/** `composed` is needed only where the number of elements that are reduced varies. */
function counting(
  name: 'mean' | 'variance' | 'std',
  composed: (x: Tensor, axes: number[], options: VarianceOptions) => Tensor,
): Reduce {
  return (x, axis, options = {}) => {
    const axes = axesOf(x, axis);
    if (!countOf(x, axes).varies) return reduced(x, axes, options.keepDims, x.padded[name](axes, options));
    checkOptions(options, name === 'mean' ? ['keepDims'] : ['keepDims', 'correction'], name);
    return as(composed(x, axes, options), floating(x.dtype));
  };
}

function deviations(x: Tensor, axes: number[]): Tensor {
  // Taking off an element first keeps large values' differences exact, and makes those of equal ones zero.
  const first = axes.reduce((part, axis) => part.slice(axis, 0, 1), x.detach());
  const shifted = x.sub(first.isFinite().where(first, 0));
  return shifted.sub(shifted.mean(axes, { keepDims: true }));
}

function freedomOf(x: Tensor, axes: number[], correction = 1): Tensor {
  if (!Number.isFinite(correction)) unsuited('the correction is no number');
  return (countOf(x, axes).operand as Tensor).sub(correction).maximum(0);
}

function placeOf(name: 'argmax' | 'argmin', mask: Mask): (x: Tensor, axis?: number, options?: ReduceOptions) => Tensor {
  return (x, axis, options) => {
    if (axis === undefined) {
      const place = x.flatten()[name](0, options);
      return options?.keepDims ? place.reshape(x.lengths.map(() => 1)) : place;
    }
    const axes = [checkAxis(axis, x.shape, name)];
    return reduced(x, axes, options?.keepDims, mask(x, axes)[name](axis, options));
  };
}

function norm(name: 'layerNorm' | 'rmsNorm'): (x: Tensor, options?: LayerNormOptions) => Tensor {
  return (x, options = {}) => {
    const { scale, shift, axis = -1, epsilon = 1e-5 } = options;
    const axes = axesOf(x, axis);
    const factors = [scale, shift].filter((factor) => factor !== undefined);
    const { lengths, tensors } = aligned([x, ...factors], (one) => fromLast(one.lengths.length));
    if (
      !sameLengths(
        x.lengths,
        fromLast(lengths.size).map((label) => lengths.get(label) as Length),
      )
    ) {
      unsuited('a factor does not broadcast');
    }
    // This checks the options, and gives the dtype.
    const fixed = neutral(tensors[0], 0, [])[name]({
      ...options,
      ...(scale && { scale: tensors[1].padded }),
      ...(shift && { shift: tensors[factors.length].padded }),
    });
    if (!countOf(x, axes).varies) return withLengthsOf(x, fixed);
    const centred = name === 'layerNorm' ? deviations(wideFloats(x), axes) : wideFloats(x);
    const unit = centred.mul(centred.square().mean(axes, { keepDims: true }).add(epsilon).rsqrt());
    const scaled = scale ? unit.mul(scale) : unit;
    return as(shift ? scaled.add(shift) : scaled, fixed.dtype);
  };
}

/** Sorting is stable, so padding that ties with an element still comes after it. NaN is the largest float. */
function lastInOrder(x: Tensor, axis: number, descending: boolean | undefined): Tensor {
  const axes = [checkAxis(axis, x.shape, 'sort')];
  return descending ? lowest(x, axes) : isFloat(x.dtype) ? filled(x, Number.NaN, axes) : highest(x, axes);
}

type Order = { descending?: boolean };

export const REDUCTIONS = {
  sum: reduction('sum', zeros),
  prod: reduction('prod', ones),
  max: extremeOf('max', lowest),
  min: extremeOf('min', highest),
  any: reduction('any', zeros),
  all: reduction('all', ones),
  norm: reduction('norm', zeros),
  logSumExp: reduction('logSumExp', impossible),
  argmax: placeOf('argmax', lowest),
  argmin: placeOf('argmin', highest),
  layerNorm: norm('layerNorm'),
  rmsNorm: norm('rmsNorm'),

  mean: counting('mean', (x, axes, { keepDims }) => wideFloats(x).sum(axes, { keepDims }).div(countOf(x, axes))),

  variance: counting('variance', (x, axes, { keepDims, correction }) => {
    // f32 would round large integers before their mean is taken off.
    const wide = !isFloat(x.dtype) && DTYPES[x.dtype].bytes >= 4 ? x.cast('f64') : wideFloats(x);
    return deviations(wide, axes)
      .square()
      .sum(axes, { keepDims })
      .div(freedomOf(x, axes, correction));
  }),

  std: counting('std', (x, axes, { keepDims, correction }) =>
    deviations(x.cast('f64'), axes)
      .norm(axes, { keepDims })
      .div(freedomOf(x, axes, correction).sqrt()),
  ),

  softmax: (x: Tensor, axis = -1): Tensor => withLengthsOf(x, impossible(x, axesOf(x, axis)).softmax(axis)),

  logSoftmax: (x: Tensor, axis = -1): Tensor => withLengthsOf(x, impossible(x, axesOf(x, axis)).logSoftmax(axis)),

  crossEntropy(logits: Tensor, labels: Tensor, options?: never): Tensor {
    if (options !== undefined || !sameLengths(logits.lengths.slice(0, -1), labels.lengths))
      unsuited('the shapes differ');
    const chosen = labels.oneHot(logits.lengths.at(-1) as Length, 'bool');
    return as(chosen.where(wideFloats(logits).logSoftmax(), 0).sum(-1).mean().neg(), floating(logits.dtype));
  },

  cumsum: (x: Tensor, axis?: number, options?: { dtype?: DType }): Tensor =>
    withLengthsOf(x, (isFloat(x.dtype) ? x.padded : filled(x, 0)).cumsum(axis, options)),

  argsort: (x: Tensor, axis = -1, options?: Order): Tensor =>
    withLengthsOf(x, lastInOrder(x, axis, options?.descending).argsort(axis, options)),

  sort(x: Tensor, axis = -1, options?: Order): Sorted {
    const { values, indices } = lastInOrder(x, axis, options?.descending).sort(axis, options);
    return { values: withLengthsOf(x, values), indices: withLengthsOf(x, indices) };
  },

  topK(x: Tensor, k: number, axis = -1, options: { largest?: boolean } = {}): Sorted {
    const { values, indices } = lastInOrder(x, axis, options.largest ?? true).topK(k, axis, options);
    if (!x.lengths.at(axis)?.atLeast(k)) unsuited('there are too few elements');
    const lengths = x.lengths.map((length, other) => (other === checkAxis(axis, x.shape, 'topK') ? k : length));
    return { values: withLengths(values, lengths), indices: withLengths(indices, lengths) };
  },
};
