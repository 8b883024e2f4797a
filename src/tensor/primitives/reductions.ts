// Reductions, and the primitives built from them.

import { accumulatorOf, DTYPES, type DType, isFloat } from '../../base/dtype.js';
import { showShape, sizeOf } from '../../base/shape.js';
import { isLarge, type Tuning } from '../fusion/tuning.js';
import type { Gradient, Primitive } from '../primitive.js';
import { floating } from '../promotion.js';
import { checkAxis, type Shape, sameNumbers } from '../strides.js';
import type { Tensor } from '../tensor.js';
import {
  cast,
  constant,
  indexAlong,
  isSameValue,
  length,
  map,
  type Node,
  reshape,
  strong,
  type Value,
} from '../value.js';
import { chain, ELEMENTWISE, truthOf, widened } from './elementwise.js';
import { bySize, withFusedGradient } from './fused-gradient.js';
import { reducePadded } from './padding.js';
import { checkWider, integerTotal, magnitudeOf } from './totals.js';

export type Axis = number | readonly number[];

/** Sorted. No axis means all of them. */
export function checkAxes(axis: Axis | undefined, shape: Shape, op: string): number[] {
  if (axis === undefined || axis === null) return shape.map((_, i) => i);
  const axes = (Array.isArray(axis) ? axis : [axis]).map((one) => checkAxis(one, shape, op)).sort((a, b) => a - b);
  if (new Set(axes).size < axes.length) throw new RangeError(`${op}: the axes [${axis}] name one twice.`);
  return axes;
}

export const countAlong = (shape: Shape, axes: readonly number[]): number => sizeOf(axes.map((axis) => shape[axis]));
export const keptShape = (shape: Shape, axes: readonly number[]): Shape =>
  shape.map((size, axis) => (axes.includes(axis) ? 1 : size));

export const withoutAxes = (shape: Shape, axes: readonly number[]): Shape =>
  shape.filter((_, axis) => !axes.includes(axis));

/** A primitive whose `reduced` value keeps the reduced axes, which are then dropped unless `keepDims` is set. */
function reducing(
  name: string,
  axes: readonly number[],
  keepDims: boolean,
  rules: { detail?: unknown; reduced(x: Value, tuning: Tuning): Value; gradient?: Gradient; fusesGradient?: boolean },
): Primitive {
  const build: Primitive['build'] = ([x], { tuning }) => {
    const kept = rules.reduced(x, tuning);
    return keepDims ? kept : reshape(kept, withoutAxes(kept.shape, axes));
  };
  const primitive = { name, detail: `${axes} ${keepDims} ${rules.detail}`, build, gradient: rules.gradient };
  return rules.fusesGradient ? withFusedGradient(primitive) : primitive;
}

/** The type of a result that is a float whatever its operand is. */
const floatTypeOf = (operand: Value): DType => floating(strong(operand).node.dtype);

export function refuseEmpty(op: string, shape: Shape, axes: readonly number[]): void {
  if (countAlong(shape, axes) === 0) {
    throw new RangeError(`${op}: there is nothing to choose from along axes [${axes}] of shape ${showShape(shape)}.`);
  }
}

/** The value as floats of at least 32 bits. */
export function asWideFloat(value: Value): Value {
  return cast(strong(value), accumulatorOf(floatTypeOf(value)));
}

/** Without a `wanted` type, floats keep theirs, and integers get at least 32 bits. */
function total(reduction: 'sum' | 'prod', operand: Value, axes: readonly number[], wanted: DType | undefined): Value {
  const x = strong(operand);
  const terms = x.node.dtype;
  const dtype = wanted ? checkWider(wanted, terms, reduction) : isFloat(terms) ? floating(terms) : accumulatorOf(terms);
  const totalIn = (type: DType): Value => reducePadded(reduction, cast(x, type), axes);
  if (isFloat(dtype)) return cast(totalIn(accumulatorOf(dtype)), dtype);
  const [most, count] = [magnitudeOf(terms), countAlong(x.shape, axes)];
  return integerTotal({ dtype, bound: reduction === 'sum' ? most * count : most ** count }, totalIn);
}

export function sum(axes: readonly number[], keepDims: boolean, dtype?: DType): Primitive {
  return reducing('sum', axes, keepDims, {
    detail: dtype,
    reduced: (x) => total('sum', x, axes, dtype),
    gradient: (grad, _, [x]) => grad.reshape(keptShape((x as Tensor).shape, axes)).broadcastTo((x as Tensor).shape),
  });
}

export function average(value: Value, axes: readonly number[]): Value {
  const { dtype } = value.node;
  return map('div', dtype, reducePadded('sum', value, axes), length(countAlong(value.shape, axes), dtype));
}

export function mean(axes: readonly number[], keepDims: boolean): Primitive {
  return reducing('mean', axes, keepDims, {
    reduced: (x) => cast(average(asWideFloat(x), axes), floatTypeOf(x)),
    gradient(grad, _, [x]) {
      const { shape } = x as Tensor;
      const count = countAlong(shape, axes);
      // Rounding before the broadcast saves a pass over the whole.
      const compute = (all: Tensor): Tensor => widened(all).apply(bySize('div', count)).cast(all.dtype);
      const share =
        accumulatorOf(grad.dtype) === grad.dtype
          ? grad.apply(bySize('div', count))
          : grad.applyFused({ name: 'meanGradient', detail: `${count}`, compute });
      return share.reshape(keptShape(shape, axes)).broadcastTo(shape);
    },
  });
}

/** A second operand may mark the elements that count. The others must be neutral, and never tie for the gradient. */
export function extreme(name: 'max' | 'min', axes: readonly number[], keepDims: boolean): Primitive {
  return reducing(name, axes, keepDims, {
    reduced(x) {
      refuseEmpty(name, x.shape, axes);
      return cast(reducePadded(name, strong(x), axes), strong(x).node.dtype);
    },
    fusesGradient: true,
    // Ties share the gradient equally, and NaN beats all.
    gradient(grad, _, [x, counts], result) {
      const kept = keptShape((x as Tensor).shape, axes);
      const hits = (x as Tensor).apply(IS_HIT, result.reshape(kept));
      const chosen = counts === undefined ? hits : hits.and(counts);
      return chosen.where(grad.reshape(kept).div(chosen.sum(axes, { keepDims: true })), 0);
    },
  });
}

/** The length of a chunk that stays in registers, where memory runs along the row and where it runs across rows. */
const CHUNK = { along: 2048, across: 128 } as const;

/**
 * Views an axis as chunks of about `wanted` elements, which a new first axis counts. Their starts are a multiple of 8 apart, for
 * wide loads, and they overlap as little as lets the last one end with the axis.
 */
function inChunks(x: Value, axis: number, wanted: number): Value {
  const count = x.shape[axis];
  let step = wanted;
  for (let other = wanted; other > wanted / 2; other -= 8) if (count % other < count % step) step = other;
  const shape = [Math.floor(count / step), ...x.shape.with(axis, step + (count % step))];
  return { ...x, shape, strides: [step * x.strides[axis], ...x.strides] };
}

/** The first of equal values wins, and NaN beats all. */
export function placeOf(extreme: 'max' | 'min', axis: number, keepDims: boolean): Primitive {
  const name = `arg${extreme}`;
  const search = (given: Value, places: Value, along: number): [best: Value, place: Value] => {
    const x = cast(given, accumulatorOf(given.node.dtype));
    const best = reducePadded(extreme, x, [along]);
    return [
      best,
      reducePadded('min', map('where', 'i32', isHit(x, best), places, constant(2 ** 31 - 1, 'i32')), [along]),
    ];
  };
  return reducing(name, [axis], keepDims, {
    reduced(operand, tuning) {
      const x = strong(operand);
      const count = x.shape[axis];
      refuseEmpty(name, x.shape, [axis]);
      if (count >= 2 ** 31) throw new RangeError(`${name} gives i32, so its axis must be under 2³¹ long.`);
      const places = indexAlong(x.shape, axis, 'i32');
      const chunk = x.strides[axis] > 1 && x.strides.includes(1) ? CHUNK.across : CHUNK.along;
      const isLong = count > 4 * chunk && (count > LONGEST_HELD || isLarge(tuning, sizeOf(x.shape)));
      if (!tuning.parallel || !isLong || x.node.kind !== 'input') return search(x, places, axis)[1];
      // A search passes over its row twice. Searching each chunk and then the chunks' winners reads memory only once.
      const winners = search(inChunks(x, axis, chunk), inChunks(places, axis, chunk), axis + 1);
      return reshape(search(...winners, 0)[1], keptShape(x.shape, [axis]));
    },
  });
}

/** Where x is its own extreme, which is NaN if any of it is. */
export function isHit(x: Value, extreme: Value): Value {
  return map('or', 'bool', map('eq', 'bool', x, extreme), map('ne', 'bool', x, x));
}

const IS_HIT: Primitive = { name: 'isHit', build: ([x, extreme]) => isHit(x, extreme) };

/** True where this bit of the index along the last axis is set. */
function placeHasBit(bit: number): Primitive {
  return {
    name: 'placeHasBit',
    detail: `${bit}`,
    build([{ shape }]) {
      const masked = map('bitwiseAnd', 'i32', indexAlong(shape.slice(-1), 0, 'i32'), constant(bit, 'i32'));
      return map('ne', 'bool', masked, constant(0, 'i32'));
    },
  };
}

/**
 * For each element, computes the product of the other elements in its row, by multiplying neighbours in a tree, four at a time. It
 * never divides, so zeros, infinities and an out-of-range total do no harm, even in higher derivatives.
 */
function productOfOthers(x: Tensor): Tensor {
  const [rows, count] = x.shape;
  const times = (a: Tensor, b: Tensor): Tensor => a.apply(ELEMENTWISE.absorb, b);
  const groups = Math.ceil(count / 4);
  const fours = (count % 4 === 0 ? x : x.pad([[0, 4 * groups - count]], { value: 1 })).reshape([rows, groups, 4]);
  const [a, b, c, d] = [0, 1, 2, 3].map((place) => fours.slice(2, place, place + 1));
  const [isOdd, isLate] = [1, 2].map((bit) => fours.apply(placeHasBit(bit)));
  const within = times(
    isLate.where(isOdd.where(c, d), isOdd.where(a, b)),
    times(isLate.where(a, c), isLate.where(b, d)),
  );
  const others =
    count <= 4 ? within : times(productOfOthers(times(times(a, b), times(c, d)).squeeze(2)).unsqueeze(2), within);
  return others.flatten(1).slice(1, 0, count);
}

export function product(axes: readonly number[], keepDims: boolean, dtype?: DType): Primitive {
  const primitive = reducing('prod', axes, keepDims, {
    detail: dtype,
    reduced: (x) => total('prod', x, axes, dtype),
    gradient(grad, _, [operand]) {
      const x = widened(operand as Tensor);
      const order = [...[...x.shape.keys()].filter((axis) => !axes.includes(axis)), ...axes];
      const lined = x.permute(order);
      const others = productOfOthers(lined.reshape([grad.size, countAlong(x.shape, axes)]))
        .reshape(lined.shape)
        .permute(order.map((_, axis) => order.indexOf(axis)));
      return chain(grad.reshape(keptShape(x.shape, axes)), others);
    },
  });
  // The tree reads neighbours, which would not coalesce in a transposed operand.
  const dense = (x: Tensor): Tensor => ((x.layout.strides.at(-1) ?? 1) > 1 ? x.copy() : x);
  return {
    ...primitive,
    gradient: (grad, index, [x], y) => grad.fuseGradient(primitive, index, [dense(x as Tensor)], y),
  };
}

/** From this length, a row is not kept in registers between two passes. */
const LONGEST_HELD = 8192;

/** The median of three elements of each row, which is near the row's mean even if one of them is far out. */
function typicalOf(x: Value, axes: readonly number[]): Value {
  const [a, b, c] = [0.27, 0.58, 0.89].map((share): Value => {
    const offsetOf = (axis: number): number =>
      Math.floor(((share + 0.17 * axis) % 1) * x.shape[axis]) * x.strides[axis];
    return {
      ...x,
      shape: keptShape(x.shape, axes),
      offset: axes.reduce((sum, axis) => sum + offsetOf(axis), x.offset),
    };
  });
  const pair = (operator: 'minimum' | 'maximum', p: Value, q: Value): Value => map(operator, x.node.dtype, p, q);
  return pair('maximum', pair('minimum', a, b), pair('minimum', pair('maximum', a, b), c));
}

function squaresOf(x: Value, axes: readonly number[]): Value {
  return reducePadded('sum', map('square', x.node.dtype, x), axes);
}

interface Moments {
  readonly mean: Value;
  readonly squares: Value;
}

const latestMoments = new WeakMap<Node, { x: Value; axes: readonly number[]; tuning: Tuning; moments: Moments }>();

/** A norm and its gradients ask for the same moments five times, and finding their nodes again is a tenth of a trace. */
export function momentsOf(x: Value, axes: readonly number[], tuning: Tuning): Moments {
  const known = latestMoments.get(x.node);
  if (known?.tuning === tuning && isSameValue(known.x, x) && sameNumbers(known.axes, axes)) return known.moments;
  const moments = findMoments(x, axes, tuning);
  latestMoments.set(x.node, { x, axes, tuning, moments });
  return moments;
}

/**
 * The mean of wide floats, and the sum of their squared deviations from it. Where a second pass would have to read memory
 * again, both come from one pass, over the deviations from a typical element. Deviations from zero would cancel.
 */
function findMoments(x: Value, axes: readonly number[], tuning: Tuning): Moments {
  const { dtype } = x.node;
  const isHeld =
    axes.every((axis) => axis >= x.shape.length - axes.length) && countAlong(x.shape, axes) <= LONGEST_HELD;
  if (dtype !== 'f32' || isHeld || !isLarge(tuning, sizeOf(x.shape))) {
    const mean = average(x, axes);
    return { mean, squares: squaresOf(map('sub', dtype, x, mean), axes) };
  }
  return momentsInOnePass(x, axes);
}

function momentsInOnePass(x: Value, axes: readonly number[]): Moments {
  const { dtype } = x.node;
  const origin = typicalOf(x, axes);
  const deviations = map('sub', dtype, x, origin);
  const offset = average(deviations, axes);
  const excess = map('mul', dtype, offset, reducePadded('sum', deviations, axes));
  return {
    mean: map('add', dtype, origin, offset),
    squares: map('maximum', dtype, map('sub', dtype, squaresOf(deviations, axes), excess), constant(0, dtype)),
  };
}

export function variance(axes: readonly number[], keepDims: boolean, correction: number): Primitive {
  const divisorOf = (shape: Shape): number => Math.max(0, countAlong(shape, axes) - correction);
  return reducing('variance', axes, keepDims, {
    detail: correction,
    fusesGradient: true,
    reduced(operand, tuning) {
      // f32 would round large integers, such as timestamps, before their mean is taken off.
      const { kind, bytes } = DTYPES[operand.node.dtype];
      const x = kind !== 'float' && bytes >= 4 ? cast(operand, 'f64') : asWideFloat(operand);
      const { dtype } = x.node;
      const { squares } = momentsOf(x, axes, tuning);
      return cast(map('div', dtype, squares, length(divisorOf(x.shape), dtype)), floatTypeOf(operand));
    },
    gradient(grad, _, [operand]) {
      const x = widened(operand as Tensor);
      const slope = x.sub(x.mean(axes, { keepDims: true })).apply(bySize('mul', 2 / divisorOf(x.shape)));
      return chain(grad.reshape(keptShape(x.shape, axes)), slope);
    },
  });
}

/**
 * The sum of squared deviations from the mean, for f64 values that were cast from `source`. A rounded mean would give equal elements
 * a non-zero deviation, so a typical element is subtracted first. Narrower floats leave f64 enough spare digits for one pass,
 * which pays where they are large.
 */
function squaredDeviations(x: Value, axes: readonly number[], source: DType, tuning: Tuning): Value {
  if (isFloat(source) && source !== 'f64' && isLarge(tuning, sizeOf(x.shape))) return momentsInOnePass(x, axes).squares;
  const shifted = map('sub', 'f64', x, typicalOf(x, axes));
  return squaresOf(map('sub', 'f64', shifted, average(shifted, axes)), axes);
}

/**
 * The Euclidean norm; or, given the `correction` of a variance, the standard deviation. The squares are summed in f64, since
 * they leave a type's range long before their root does. Where the result is zero, so is its gradient, as in PyTorch.
 */
export function rootOfSquares(axes: readonly number[], keepDims: boolean, correction?: number): Primitive {
  const centred = correction !== undefined;
  const divisorOf = (shape: Shape): number => (centred ? Math.max(0, countAlong(shape, axes) - correction) : 1);
  return reducing(centred ? 'std' : 'norm', axes, keepDims, {
    detail: correction,
    fusesGradient: true,
    reduced(operand, tuning) {
      const x = cast(operand, 'f64');
      const squares =
        centred && sizeOf(x.shape) > 0 ? squaredDeviations(x, axes, operand.node.dtype, tuning) : squaresOf(x, axes);
      const root = map('sqrt', 'f64', map('div', 'f64', squares, length(divisorOf(x.shape), 'f64')));
      return cast(root, floatTypeOf(operand));
    },
    gradient(grad, _, [operand], result) {
      const kept = keptShape((operand as Tensor).shape, axes);
      let x = widened(operand as Tensor);
      if (x.size === 0) return undefined;
      const root = x === operand ? result.reshape(kept) : x.apply(rootOfSquares(axes, true, correction));
      if (centred) {
        x = x.sub(x.detach().max(axes, { keepDims: true }));
        x = x.sub(x.mean(axes, { keepDims: true })).apply(bySize('div', divisorOf(x.shape)));
      }
      return chain(grad.reshape(kept), x.div(root.eq(0).where(Infinity, root)));
    },
  });
}

export function logSumExp(axes: readonly number[], keepDims: boolean): Primitive {
  return reducing('logSumExp', axes, keepDims, {
    fusesGradient: true,
    reduced(operand) {
      const x = asWideFloat(operand);
      const { dtype } = x.node;
      const highest = reducePadded('max', x, axes);
      const base = map('where', dtype, map('isFinite', 'bool', highest), highest, constant(0, dtype));
      const total = reducePadded('sum', map('exp', dtype, map('sub', dtype, x, base)), axes);
      return cast(map('add', dtype, map('log', dtype, total), base), floatTypeOf(operand));
    },
    // The gradient is computed as a softmax, and not as exp(x - result). Next to a large mask value, rounding has lost
    // the logarithm's part of the result.
    gradient(grad, _, [operand]) {
      const x = widened(operand as Tensor);
      if (x.size === 0) return undefined;
      const highest = x.detach().max(axes, { keepDims: true });
      // Elements of Infinity share the whole weight, and a row that is all -Infinity has none.
      const infinite = x.eq(Infinity).where(0, -Infinity);
      const powers = highest.abs().eq(Infinity).where(infinite, x.sub(highest)).exp();
      // Any other row's total is at least 1.
      return chain(grad.reshape(highest.shape), powers.div(powers.sum(axes, { keepDims: true }).maximum(0.5)));
    },
  });
}

/** With nothing along the axes, `any` is false and `all` true. */
export function quantifier(name: 'any' | 'all', axes: readonly number[], keepDims: boolean): Primitive {
  return reducing(name, axes, keepDims, {
    reduced(x) {
      const truth = truthOf(strong(x));
      const witness = name === 'any' ? truth : map('eq', 'bool', truth, constant(0, 'bool'));
      return map(name === 'any' ? 'ne' : 'eq', 'bool', reducePadded('max', witness, axes), constant(0, 'i32'));
    },
  });
}
