// Resampling along several axes. Both directions gather, so the gradient needs no atomics and has the same bits in every run.

import { accumulatorOf, type DType } from '../../../base/dtype.js';
import { sizeOf } from '../../../base/shape.js';
import type { Operator } from '../../fusion/operators.js';
import { isLarge } from '../../fusion/tuning.js';
import type { Primitive, Target } from '../../primitive.js';
import { floating } from '../../promotion.js';
import { broadcast, cast, constant, indexAlong, length, map, reduce, reshape, type Value } from '../../value.js';
import { along, alongAll, type Choice } from '../placing.js';

export type Filter = 'nearest' | 'linear' | 'cubic';

/** Output `i` samples the input at `(i + before) * step - after`. */
export interface Resampling {
  readonly axis: number;
  readonly inputs: number;
  readonly outputs: number;
  readonly step: number;
  readonly before: number;
  readonly after: number;
}

/** An input that an output reads, and its weight, which is left out if it is always one. */
interface Tap {
  readonly place: Value;
  readonly weight?: Value;
}

/** An input is read by the samples that lie from `behind` before it up to `ahead` after it. */
const SUPPORT = {
  nearest: { behind: 0, ahead: 1 },
  linear: { behind: 1, ahead: 1 },
  cubic: { behind: 2, ahead: 2 },
} as const;

/** The parameter of Keys's cubic kernel, as PyTorch and OpenCV set it. */
const SHARPNESS = -0.75;
/** Up to this many terms, a gradient's sum is written out. A longer one is a reduction. */
const MOST_UNROLLED = 12;
/** Below this length, f32 holds a position to an eighth of an element or better. */
const LONGEST_IN_F32 = 2 ** 20;

/** Arithmetic in one type. Numbers become arguments of eager kernels, so that one kernel serves every size. */
function arithmeticIn(dtype: DType): (operator: Operator, ...operands: (Value | number)[]) => Value {
  return (operator, ...operands) =>
    map(operator, dtype, ...operands.map((one) => (typeof one === 'number' ? length(one, dtype) : cast(one, dtype))));
}

const integer = arithmeticIn('i32');

/** Positions are rounded as PyTorch rounds them, since that decides which input is the nearest. */
function positionType(filter: Filter, { inputs, outputs }: Resampling, dtype: DType): DType {
  return (dtype === 'f64' && filter !== 'nearest') || Math.max(inputs, outputs) > LONGEST_IN_F32 ? 'f64' : 'f32';
}

/** The taps of the outputs with these indices, with weights of this type. */
function tapsOf(filter: Filter, resampling: Resampling, output: Value, dtype: DType): Tap[] {
  const { inputs, step, before, after } = resampling;
  const real = arithmeticIn(positionType(filter, resampling, dtype));
  const scaled = real('mul', before === 0 ? output : real('add', output, before), step);
  const exact = after === 0 ? scaled : real('sub', scaled, after);
  const position = filter === 'linear' ? real('maximum', exact, 0) : exact;
  const floor = real('floor', position);
  const last = length(inputs - 1, 'i32');
  const placeAt = (offset: number): Value => {
    const place = offset === 0 ? floor : integer('add', floor, offset);
    // Only the cubic filter has taps before the first input.
    return integer('minimum', filter === 'cubic' ? integer('maximum', place, 0) : place, last);
  };
  if (filter === 'nearest') return [{ place: placeAt(0) }];
  const fraction = real('sub', position, floor);
  const polynomial = (x: Value, [first, ...rest]: readonly number[]): Value =>
    rest.reduce((sum: Value, coefficient) => real('add', real('mul', sum, x), coefficient), real('copy', first));
  const near = (distance: Value): Value => polynomial(distance, [SHARPNESS + 2, -SHARPNESS - 3, 0, 1]);
  const far = (distance: Value): Value =>
    polynomial(
      distance,
      [1, -5, 8, -4].map((factor) => factor * SHARPNESS),
    );
  const weights =
    filter === 'linear'
      ? [real('sub', 1, fraction), fraction]
      : [far(real('add', fraction, 1)), near(fraction), near(real('sub', 1, fraction)), far(real('sub', 2, fraction))];
  return weights.map((weight, i) => ({ place: placeAt(i + 1 - weights.length / 2), weight: cast(weight, dtype) }));
}

const total = (terms: readonly Value[]): Value => terms.reduce((a, b) => map('add', a.node.dtype, a, b));

/** Samples all these axes in one pass, in which the sums along the first are the innermost. */
function sample(filter: Filter, x: Value, axes: readonly Resampling[], target: Target): Value {
  const dtype = accumulatorOf(floating(x.node.dtype));
  const taps = axes.map((resampling) => {
    const shape = x.shape.map((_, axis) => (axis === resampling.axis ? resampling.outputs : 1));
    return tapsOf(filter, resampling, indexAlong(shape, resampling.axis, 'i32'), dtype);
  });
  const sumAlong = (i: number, chosen: readonly Choice[]): Value =>
    i < 0
      ? alongAll(x, chosen, target)
      : total(
          taps[i].map(({ place, weight }) => {
            const term = sumAlong(i - 1, [{ axis: axes[i].axis, places: place }, ...chosen]);
            return weight ? map('mul', dtype, cast(term, dtype), weight) : term;
          }),
        );
  return sumAlong(axes.length - 1, []);
}

/** Each input looks at a run of outputs that covers all those which could read it, and sums the ones that do. */
function unsample(filter: Filter, grad: Value, resampling: Resampling): Value {
  const { axis, inputs, outputs, step, before, after } = resampling;
  const dtype = accumulatorOf(grad.node.dtype);
  const repeats = outputs / inputs;
  // Positions are exact for these scales, so each input is simply repeated.
  if (filter === 'nearest' && [2, 4, 8].includes(repeats) && step === 1 / repeats) {
    const [shape, stride] = [grad.shape.with(axis, inputs), grad.strides[axis]];
    const first = { ...grad, shape, strides: grad.strides.with(axis, stride * repeats) };
    return total(
      Array.from({ length: repeats }, (_, i) => cast({ ...first, offset: grad.offset + i * stride }, dtype)),
    );
  }
  const { behind, ahead } = SUPPORT[filter];
  const isLocal = (behind + ahead) / step + 1 < outputs;
  const reach = isLocal ? Math.ceil((behind + ahead) / step) + 2 : outputs;
  const zero = constant(0, dtype);

  // The table has a row for each input, and a column for each output of its run.
  const grid = [inputs, reach];
  const input = indexAlong(grid, 0, 'i32');
  const exact = arithmeticIn('f64');
  const earliest = isLocal
    ? exact('sub', exact('div', exact('add', input, after - behind), step), before + 0.5)
    : exact('copy', 0);
  const output = integer('add', integer('maximum', exact('ceil', earliest), 0), indexAlong(grid, 1, 'i32'));
  const weights = total(
    tapsOf(filter, resampling, output, dtype).map(({ place, weight = constant(1, dtype) }) =>
      map('where', dtype, map('eq', 'bool', place, input), weight, zero),
    ),
  );
  // A gather gives zero for -1, so an infinite gradient does not reach the inputs that have no part in it.
  const places = map('where', 'i32', map('eq', 'bool', weights, zero), constant(-1, 'i32'), output);

  const termAt = (count: number, stride: number, offset: number): Value => {
    const shape = grad.shape.with(axis, count);
    const strides = shape.map((_, other) => (other === axis && count > 1 ? stride : 0));
    const [place, weight] = [places, weights].map((table) => ({
      ...reshape(broadcast(table, grid), grid),
      shape,
      strides,
      offset,
    }));
    return map('mul', dtype, cast(along(grad, axis, place), dtype), weight);
  };
  if (reach <= MOST_UNROLLED) return total(Array.from({ length: reach }, (_, column) => termAt(inputs, reach, column)));
  const terms = reshape(termAt(inputs * reach, 1, 0), grad.shape.toSpliced(axis, 1, ...grid));
  return reshape(reduce('sum', terms, [axis + 1]), grad.shape.with(axis, inputs));
}

/** Resamples these axes in turn. Weighted sums are kept in at least 32 bits, and rounded once. */
export function resample(filter: Filter, axes: readonly Resampling[]): Primitive {
  let detail: string = filter;
  for (const { axis, inputs, outputs, step, before, after } of axes)
    detail += ` ${axis} ${inputs} ${outputs} ${step} ${before} ${after}`;
  const forward: Primitive = {
    name: 'interpolate',
    detail,
    build([x], target) {
      // One pass reads each combination of taps, which pays if there are few, and launches take longer than the work.
      const size = axes.reduce((count, { inputs, outputs }) => (count / inputs) * outputs, sizeOf(x.shape));
      const isSmall = target.tuning.parallel && !target.fusing && !isLarge(target.tuning, size / 4);
      const isOnePass = filter === 'nearest' || (filter === 'linear' && axes.length === 2 && isSmall);
      const passes = isOnePass ? [axes] : axes.map((one) => [one]);
      const sampled = passes.reduce((value, some) => sample(filter, value, some, target), x);
      return filter === 'nearest' ? sampled : cast(sampled, floating(x.node.dtype));
    },
    gradient: (grad) => grad.apply(adjoint),
  };
  const adjoint: Primitive = {
    name: 'interpolateGradient',
    detail,
    build: ([grad]) =>
      cast(
        axes.reduceRight((value, resampling) => unsample(filter, value, resampling), grad),
        grad.node.dtype,
      ),
    gradient: (grad) => grad.apply(forward),
  };
  return forward;
}
