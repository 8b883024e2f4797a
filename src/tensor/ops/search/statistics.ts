// Tensor methods for distributions: places in sorted data, counts in bins, and quantiles.

import { accumulatorOf, DTYPES, isFloat } from '../../../base/dtype.js';
import { describe } from '../../../base/errors.js';
import { checkOptions } from '../../../base/options.js';
import { showShape, sizeOf } from '../../../base/shape.js';
import { scope } from '../../../runtime/api/array.js';
import { checkCount } from '../../../runtime/api/buffer.js';
import { withoutTapes } from '../../autograd/tape.js';
import { full } from '../../create.js';
import { streamFor } from '../../dispatch.js';
import type { Operand, Primitive } from '../../primitive.js';
import { chain } from '../../primitives/elementwise.js';
import { bySize } from '../../primitives/fused-gradient.js';
import { type Axis, checkAxes, countAlong, keptShape, refuseEmpty, withoutAxes } from '../../primitives/reductions.js';
import { searchRows } from '../../primitives/search/binary-search.js';
import { countBins, weightedBins } from '../../primitives/search/histogram.js';
import { floating, promote } from '../../promotion.js';
import { broadcastsTo, sameNumbers } from '../../strides.js';
import { addMethods, Tensor } from '../../tensor.js';
import { cast, constant, copy, length, map } from '../../value.js';
import type { ReduceOptions } from '../reductions.js';

const INTERPOLATIONS = ['linear', 'lower', 'higher', 'nearest', 'midpoint'] as const;

export interface QuantileOptions extends ReduceOptions {
  /** What a quantile that falls between two elements gives: by default 'linear'. */
  interpolation?: (typeof INTERPOLATIONS)[number];
}

/** Gives a number, the second operand, the type in which `lt` would compare it with the first. */
const AS_KEY: Primitive = {
  name: 'searchsorted',
  build([sorted, number]) {
    const { dtype } = sorted.node;
    const isExact = DTYPES[dtype].bytes === 8 && promote([sorted, number]) === dtype;
    return copy(cast(number, isFloat(dtype) ? floating(dtype) : isExact ? dtype : 'f64'));
  },
};

/** Where each quantile falls among `count` sorted elements. It is an f64, since f32 cannot tell apart the places in a long row. */
function positionAmong(count: number): Primitive {
  return {
    name: 'quantile',
    detail: `${count}`,
    build([given]) {
      const q = cast(given, 'f64');
      const inRange = map(
        'and',
        'bool',
        map('ge', 'bool', q, constant(0, 'f64')),
        map('le', 'bool', q, constant(1, 'f64')),
      );
      const position = map('mul', 'f64', map('checkQuantile', 'f64', q, inRange), length(count - 1, 'f64'));
      // An f32's 0.7 is a little under 0.7, and must still name element 7 of 11.
      return given.node.dtype === 'f32' && count <= 2 ** 24 ? cast(cast(position, 'f32'), 'f64') : position;
    },
    gradient: (grad) => grad.apply(bySize('mul', count - 1)),
  };
}

function checkQuantiles({ stream }: Tensor, q: number | readonly number[] | Tensor): Tensor {
  if (q instanceof Tensor) {
    if (q.shape.length < 2) return q;
    throw new RangeError(`quantile: q must be a scalar or a vector, not a tensor of shape ${showShape(q.shape)}.`);
  }
  for (const one of Array.isArray(q) ? q : [q]) {
    if (!(typeof one === 'number' && one >= 0 && one <= 1))
      throw new RangeError(`quantile: each q must be a number from 0 to 1, not ${describe(one)}.`);
  }
  return typeof q === 'number' ? full(stream, [], q, 'f64') : stream.tensor(q, { dtype: 'f64' });
}

/** Goes `weight` of the way from a to b. An infinite end counts only if it has some weight. */
function between(a: Tensor, b: Tensor, weight: Tensor): Tensor {
  const gap = b.sub(a);
  return gap.isFinite().where(a.add(gap.mul(weight)), chain(weight.neg().add(1), a).add(chain(weight, b)));
}

/** The quantiles of sorted rows, along a last axis that takes the place of the rows' own. */
function quantilesOf(sorted: Tensor, positions: Tensor, { interpolation = 'linear' }: QuantileOptions): Tensor {
  const wide = accumulatorOf(floating(sorted.dtype));
  const at = (places: Tensor): Tensor => sorted.take(places.cast('i32'), -1).cast(wide);
  if (interpolation === 'nearest') return at(positions.round());
  if (interpolation === 'higher') return at(positions.ceil());
  const below = positions.floor();
  if (interpolation === 'lower') return at(below);
  const weight = interpolation === 'linear' ? positions.sub(below).cast(wide) : full(sorted.stream, [], 0.5, wide);
  return between(at(below), at(positions.ceil()), weight);
}

class StatisticsOps {
  /**
   * For each value, the first i32 index at which it could be inserted into this sorted last axis; with `side: 'right'`, the last.
   * A vector serves values of any shape. Otherwise the values have the same leading axes.
   */
  searchsorted(this: Tensor, values: Operand, options: { side?: 'left' | 'right' } = {}): Tensor {
    checkOptions(options, ['side'], 'searchsorted');
    const { side = 'left' } = options;
    if (side !== 'left' && side !== 'right')
      throw new RangeError(`searchsorted: the side is 'left' or 'right', not ${describe(side)}.`);
    const stream = streamFor('searchsorted', [this, values], this.stream);
    const { shape } = this;
    if (shape.length === 0 || shape[shape.length - 1] >= 2 ** 31)
      throw new RangeError(
        `searchsorted needs a last axis of under 2³¹ elements, but the shape is ${showShape(shape)}.`,
      );
    const leading = shape.slice(0, -1);
    const given = values instanceof Tensor ? values.shape : [];
    if (leading.length > 0 && !sameNumbers(given.slice(0, -1), leading)) {
      throw new RangeError(
        `searchsorted: values of shape ${showShape(given)} must differ from the sorted ${showShape(shape)} only along the last axis.`,
      );
    }
    const dense = (x: Tensor): Tensor => (x.dtype === 'bool' ? x.cast('u8') : x.contiguous ? x : x.copy());
    return withoutTapes(() =>
      scope(() => {
        const keys = values instanceof Tensor && !values.layout.weak ? dense(values) : this.apply(AS_KEY, values);
        return searchRows(stream, dense(this), keys, sizeOf(leading), side === 'right');
      }),
    );
  }

  /** How often each of 0 to `bins` − 1 occurs among these integers, as i32; or the sum of its weights. Any other value is a fault. */
  bincount(this: Tensor, bins: number, options: { weights?: Tensor } = {}): Tensor {
    if (typeof bins !== 'number')
      throw new TypeError(
        `bincount takes the number of bins first, since no shape depends on values, not ${describe(bins)}.`,
      );
    checkOptions(options, ['weights'], 'bincount');
    if (Math.max(checkCount(bins, "bincount's number of bins"), this.size) >= 2 ** 31)
      throw new RangeError(`bincount takes under 2³¹ values and bins, not ${this.size} and ${bins}.`);
    if (isFloat(this.dtype) || this.dtype === 'bool')
      throw new TypeError(`bincount needs integers, not ${this.dtype}. Use cast('i32').`);
    // A result with no elements has no kernel, and so could not fault.
    if (bins === 0 && this.size > 0)
      throw new RangeError(`bincount has 0 bins, so none can take its ${this.size} values.`);
    const { weights } = options;
    if (weights === undefined) return scope(() => countBins(this, bins));
    if (!(weights instanceof Tensor && broadcastsTo(weights.shape, this.shape))) {
      const shown = weights instanceof Tensor ? `of shape ${showShape(weights.shape)}` : describe(weights);
      throw new RangeError(
        `bincount: the weights must be a tensor that broadcasts to ${showShape(this.shape)}, but are ${shown}.`,
      );
    }
    return scope(() => this.apply(weightedBins(bins), weights.layout.weak ? weights.copy() : weights));
  }

  /** Over one axis, several or all. Several values of `q` give a new first axis. A row with NaN in it gives NaN. */
  quantile(this: Tensor, q: number | readonly number[] | Tensor, axis?: Axis, options: QuantileOptions = {}): Tensor {
    checkOptions(options, ['keepDims', 'interpolation'], 'quantile');
    if (options.interpolation !== undefined && !INTERPOLATIONS.includes(options.interpolation)) {
      throw new RangeError(
        `quantile: the interpolation is one of ${INTERPOLATIONS.join(', ')}, not ${describe(options.interpolation)}.`,
      );
    }
    const { shape } = this;
    const axes = shape.length === 0 && (axis === 0 || axis === -1) ? [] : checkAxes(axis, shape, 'quantile');
    refuseEmpty('quantile', shape, axes);
    const others = withoutAxes([...shape.keys()], axes);
    const count = countAlong(shape, axes);
    return scope(() => {
      const quantiles = checkQuantiles(this, q);
      const sorted = this.permute([...others, ...axes])
        .reshape([countAlong(shape, others), count])
        .sort().values;
      const compute = (sorted: Tensor, q: Tensor): Tensor => {
        const found = quantilesOf(sorted, q.apply(positionAmong(count)).flatten(), options);
        // A sort puts NaN last.
        return sorted.slice(1, -1).isNaN().where(NaN, found).transpose().cast(floating(sorted.dtype));
      };
      const reduced = options.keepDims ? keptShape(shape, axes) : withoutAxes(shape, axes);
      return sorted
        .applyFused({ name: 'quantile', detail: options.interpolation, compute }, quantiles)
        .reshape([...quantiles.shape, ...reduced]);
    });
  }
}

declare module '../../tensor.js' {
  interface Tensor extends StatisticsOps {}
}

addMethods(StatisticsOps);
