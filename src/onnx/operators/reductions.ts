// Reductions, scans and softmax.

import { isFloat } from '../../base/dtype.js';
import { productOf } from '../../base/length.js';
import type { Tensor } from '../../index.js';
import type { Node, Operator } from '../node.js';
import {
  asType,
  axesFrom,
  axisOf,
  flag,
  givenAxes,
  type Operators,
  placesAlong,
  rankOf,
  wide,
  widely,
} from './operands.js';

type Reduce = (x: Tensor, axes: number[], options: { keepDims: boolean }) => Tensor;

function reduction(reduce: Reduce): Operator {
  return (node) => {
    const x = node.tensor(0);
    const given = givenAxes(node, 1) ?? [];
    const isAll = given.length === 0 && !flag(node, 'noop_with_empty_axes');
    const axes = isAll ? axesFrom(0, rankOf(x)) : [...new Set(given.map((axis) => axisOf(axis, rankOf(x))))];
    return asType(reduce(x, axes, { keepDims: flag(node, 'keepdims', 1) }), x.dtype);
  };
}

/** Integers go through f64, which holds them, and narrow floats through f32. */
const real = (x: Tensor): Tensor => (isFloat(x.dtype) ? wide(x) : x.cast('f64'));
const summable = (x: Tensor): Tensor => (isFloat(x.dtype) ? wide(x) : x);

/** Over no elements, the result is the type's least or greatest value. */
function extreme(method: 'max' | 'min'): Reduce {
  return (x, axes, options) => {
    if (!axes.some((axis) => x.lengths[axis].equals(0))) return x[method](axes, options);
    const { lengths } = x.sum(axes, options);
    if (x.dtype === 'bool') return x.device.full(lengths, method === 'min', 'bool');
    return x.device.full(lengths, method === 'max' ? -Infinity : Infinity).cast(x.dtype);
  };
}

function placeOf(method: 'argmax' | 'argmin'): Operator {
  return (node) => {
    const x = node.tensor(0);
    const [axis, options] = [axisOf(node.int('axis', 0), rankOf(x)), { keepDims: flag(node, 'keepdims', 1) }];
    if (!flag(node, 'select_last_index')) return x[method](axis, options).cast('i64');
    return x.flip(axis)[method](axis, options).neg().add(x.lengths[axis].sub(1)).cast('i64');
  };
}

/** Before opset 13, the axis and all that follow it count as one. */
export function overRows(x: Tensor, axis: number, opset: number, compute: (x: Tensor, axis: number) => Tensor): Tensor {
  if (opset >= 13 || axis === rankOf(x) - 1) return compute(x, axis);
  const { lengths } = x;
  return compute(x.reshape([...lengths.slice(0, axis), productOf(lengths.slice(axis))]), axis).reshape(lengths);
}

function rowwise(compute: (x: Tensor, axis: number) => Tensor): Operator {
  return (node) => {
    const x = node.tensor(0);
    if (productOf(x.lengths).equals(0)) return x;
    return overRows(x, axisOf(node.int('axis', node.opset < 13 ? 1 : -1), rankOf(x)), node.opset, compute);
  };
}

/** The largest term of the sum is 1, and leaving it out keeps the precision of a likelihood that is close to certain. */
export function logSoftmax(x: Tensor, axis: number): Tensor {
  const options = { keepDims: true };
  const below = wide(x).sub(x.max(axis, options));
  const ties = below.eq(0).cast(below.dtype).sum(axis, options).sub(1);
  const rest = below.eq(0).where(0, below.exp()).sum(axis, options).add(ties);
  return asType(below.sub(rest.log1p()), x.dtype);
}

/** Each element moves so many places on, and `fill` comes before them. */
function shifted(x: Tensor, axis: number, places: number, fill: number): Tensor {
  const widths = axesFrom(axis, rankOf(x)).map((other) => [other === axis ? places : 0, 0] as const);
  return x.pad(widths, { value: fill }).slice(axis, 0, x.lengths[axis]);
}

/** An inclusive scan, in a pass for each doubling of the distance. */
function scan(x: Tensor, axis: number, neutral: number, join: (a: Tensor, b: Tensor) => Tensor): Tensor {
  let totals = x;
  for (let reach = 1; reach < x.lengths[axis].most; reach *= 2)
    totals = join(shifted(totals, axis, reach, neutral), totals);
  return totals;
}

function logAddExp(a: Tensor, b: Tensor): Tensor {
  const larger = a.maximum(b);
  return larger.isFinite().where(larger.add(a.minimum(b).sub(larger).exp().log1p()), larger);
}

function cumulative(neutral: number, accumulate: (x: Tensor, axis: number) => Tensor): Operator {
  return (node: Node) => {
    const x = node.tensor(0);
    const axis = axisOf(node.number(1), rankOf(x));
    const turned = (y: Tensor): Tensor => (flag(node, 'reverse') ? y.flip(axis) : y);
    const terms = flag(node, 'exclusive') ? shifted(turned(x), axis, 1, neutral) : turned(x);
    return asType(turned(accumulate(terms, axis)), x.dtype);
  };
}

export const REDUCTIONS: Operators = {
  ReduceL1: reduction((x, ...rest) => x.abs().sum(...rest)),
  ReduceL2: reduction((x, ...rest) => real(x).norm(...rest)),
  ReduceLogSum: reduction((x, ...rest) =>
    real(x)
      .sum(...rest)
      .log(),
  ),
  ReduceLogSumExp: reduction((x, ...rest) => real(x).logSumExp(...rest)),
  ReduceMax: reduction(extreme('max')),
  ReduceMean: reduction((x, ...rest) => real(x).mean(...rest)),
  ReduceMin: reduction(extreme('min')),
  ReduceProd: reduction((x, ...rest) => x.prod(...rest)),
  ReduceSum: reduction((x, ...rest) => x.sum(...rest)),
  ReduceSumSquare: reduction((x, ...rest) =>
    summable(x)
      .square()
      .sum(...rest),
  ),
  ArgMax: placeOf('argmax'),
  ArgMin: placeOf('argmin'),
  Softmax: rowwise((x, axis) => x.softmax(axis)),
  LogSoftmax: rowwise((x, axis) => logSoftmax(x, axis)),
  Hardmax: rowwise((x, axis) =>
    placesAlong(x, x.lengths[axis], axis, rankOf(x))
      .eq(x.argmax(axis, { keepDims: true }))
      .cast(x.dtype),
  ),
  CumSum: cumulative(0, (x, axis) => x.cumsum(axis)),
  CumProd: cumulative(1, (x, axis) => scan(summable(x), axis, 1, (a, b) => a.mul(b))),
  LogCumSumExp: widely((x, node) => scan(x, axisOf(node.int('axis', 0), rankOf(x)), -Infinity, logAddExp)),
};
