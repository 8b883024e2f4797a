// Resize, one axis at a time. Coordinates are computed on the device, so the lengths may vary.

import { isFloat } from '../../../base/dtype.js';
import { Length } from '../../../base/length.js';
import type { Tensor } from '../../../index.js';
import type { Node } from '../../node.js';
import {
  along,
  asType,
  axesFrom,
  axisOf,
  choiceOf,
  expectCount,
  flag,
  type Operators,
  placesAlong,
  rankOf,
  wide,
} from '../operands.js';
import { repeated } from '../shapes.js';

const TRANSFORMS = [
  ...['half_pixel', 'half_pixel_symmetric', 'pytorch_half_pixel', 'align_corners', 'asymmetric'],
  ...['tf_half_pixel_for_nn', 'tf_crop_and_resize'],
] as const;

interface Resizing {
  readonly axis: number;
  readonly inputs: Length;
  readonly outputs: Length;
  /** Without it, the scale is the ratio of the lengths. */
  readonly scale?: number;
  /** For 'tf_crop_and_resize': the region's start and end, as fractions of the axis. */
  readonly region?: readonly Tensor[];
}

/** Before opset 11, Resize and Upsample had one way to place their samples. */
const transformOf = (node: Node): string =>
  node.opset < 11 ? 'asymmetric' : choiceOf(node, 'coordinate_transformation_mode', TRANSFORMS);

const modeOf = (node: Node): string =>
  choiceOf(node, 'mode', ['nearest', 'linear', 'cubic', 'bilinear']).replace('bilinear', 'linear');

/** A power of two or a whole number scales a length exactly, and so does not pin it. */
function scaledLength(length: Length, scale: number): Length {
  if (!(scale > 0)) throw new RangeError(`Its scales must be positive, but one is ${scale}.`);
  if (Number.isInteger(scale)) return length.mul(scale);
  if (Number.isInteger(1 / scale)) return length.div(1 / scale);
  return Length.of(Math.floor(Math.fround(Number(length) * scale)));
}

function resizingsOf(node: Node, x: Tensor): Resizing[] {
  const axes = node.ints('axes', axesFrom(0, rankOf(x))).map((axis) => axisOf(axis, rankOf(x)));
  const isGiven = (input: number): boolean => node.has(input) && !node.lengths(input)[0].equals(0);
  const roi = transformOf(node) === 'tf_crop_and_resize' && isGiven(1) ? asType(node.tensor(1), 'f32') : undefined;
  const common = axes.map((axis, i) => ({
    axis,
    inputs: x.lengths[axis],
    region: roi && [roi.select(0, i), roi.select(0, axes.length + i)],
  }));
  if (!isGiven(3)) {
    const given = node.hasAttribute('scales') ? node.floats('scales') : node.numbers(node.opset < 11 ? 1 : 2);
    const scales = expectCount(given, 'scales', axes.length);
    return common.map((one, i) => ({ ...one, scale: scales[i], outputs: scaledLength(one.inputs, scales[i]) }));
  }
  const sizes = expectCount(node.counts(3), 'sizes', axes.length);
  const policy = choiceOf(node, 'keep_aspect_ratio_policy', ['stretch', 'not_larger', 'not_smaller']);
  if (policy === 'stretch') return common.map((one, i) => ({ ...one, outputs: Length.of(sizes[i]) }));
  const ratios = common.map(({ inputs }, i) => Number(sizes[i]) / Number(inputs));
  const scale = policy === 'not_larger' ? Math.min(...ratios) : Math.max(...ratios);
  return common.map((one) => ({ ...one, scale, outputs: Length.of(Math.round(scale * Number(one.inputs))) }));
}

/** Where each output lies in the input. The steps are those of the specification, in f32, so that ties fall alike. */
function coordinatesOf(node: Node, { inputs, outputs, scale: given, region }: Resizing): Tensor {
  const real = (value: Length | number): Tensor => node.device.full([], value, 'f32');
  const places = node.device.arange(outputs).cast('f32');
  const scale = given === undefined ? real(outputs).div(real(inputs)) : real(given);
  const [last, isSingle] = [real(inputs.sub(1)), outputs.equals(1)];
  const centres = places.add(0.5).div(scale);
  switch (transformOf(node)) {
    case 'asymmetric':
      return places.div(scale);
    case 'tf_half_pixel_for_nn':
      return centres;
    case 'pytorch_half_pixel':
      return isSingle ? places : centres.sub(0.5);
    case 'half_pixel_symmetric':
      return real(inputs).sub(real(outputs).div(scale)).mul(0.5).add(centres).sub(0.5);
    case 'align_corners':
      return isSingle ? places : places.mul(last).div(real(outputs.sub(1)));
    case 'tf_crop_and_resize': {
      const [start, end] = region ?? [real(0), real(1)];
      if (isSingle) return places.add(start.add(end).mul(0.5).mul(last));
      return start.mul(last).add(
        places
          .mul(end.sub(start))
          .mul(last)
          .div(real(outputs.sub(1))),
      );
    }
    default:
      return centres.sub(0.5);
  }
}

function roundingOf(node: Node, { inputs, outputs }: Resizing): string {
  if (node.opset < 11) return outputs.atLeast(inputs) ? 'floor' : 'ceil';
  return choiceOf(node, 'nearest_mode', ['round_prefer_floor', 'round_prefer_ceil', 'floor', 'ceil']);
}

function nearest(at: Tensor, rounding: string): Tensor {
  if (rounding === 'floor' || rounding === 'ceil') return at[rounding]();
  return rounding === 'round_prefer_floor' ? at.sub(0.5).ceil() : at.add(0.5).floor();
}

/** Keys's cubic filter, at distances that are not negative. */
export function cubicWeights(distance: Tensor, a: number): Tensor {
  const near = distance
    .mul(a + 2)
    .sub(a + 3)
    .mul(distance.square())
    .add(1);
  const far = distance.sub(5).mul(distance).add(8).mul(distance).sub(4).mul(a);
  return distance.le(1).where(near, distance.lt(2).where(far, 0));
}

function blend(node: Node, x: Tensor, at: Tensor, { axis, inputs, outputs, scale }: Resizing): Tensor {
  const isCubic = modeOf(node) === 'cubic';
  // Antialiasing widens the filter by as much as the image shrinks.
  const shrinking = flag(node, 'antialias') ? Math.min(1, scale ?? Number(outputs) / Number(inputs)) : 1;
  const reach = Math.ceil((isCubic ? 2 : 1) / shrinking);
  const taps = placesAlong(node, 2 * reach, 0, 2).add(
    at
      .floor()
      .cast('i32')
      .sub(reach - 1),
  );
  const safe = taps.clamp(0, inputs.sub(1));
  const distance = taps.sub(at).abs().mul(shrinking);
  let weights = isCubic ? cubicWeights(distance, node.float('cubic_coeff_a', -0.75)) : distance.neg().add(1).relu();
  if (flag(node, 'exclude_outside')) weights = safe.eq(taps).where(weights, 0);
  if (flag(node, 'exclude_outside') || shrinking < 1) weights = weights.div(weights.sum(0).maximum(1e-30));
  const shaped = weights.reshape([...weights.lengths, ...Array(rankOf(x) - axis - 1).fill(1)]);
  return x.take(safe, axis).mul(shaped).sum(axis);
}

function resizeAxis(node: Node, x: Tensor, resizing: Resizing): Tensor {
  const { axis, inputs, outputs, scale, region } = resizing;
  const at = coordinatesOf(node, resizing);
  let y: Tensor;
  if (modeOf(node) === 'nearest') {
    const rounding = roundingOf(node, resizing);
    if (Number.isInteger(scale) && rounding === 'floor' && transformOf(node) === 'asymmetric')
      return repeated(x, axis, scale as number);
    y = x.take(nearest(at, rounding).cast('i32').clamp(0, inputs.sub(1)), axis);
  } else y = blend(node, x, at, resizing);
  if (!region || outputs.equals(0)) return y;
  const isOutside = along(at.lt(0).or(at.gt(inputs.sub(1))), axis, rankOf(x));
  return isOutside.where(node.device.full([], node.float('extrapolation_value', 0)).cast(y.dtype), y);
}

function resize(node: Node): Tensor {
  const x = node.tensor(0);
  const all = resizingsOf(node, x);
  const isKept = ({ inputs, outputs, scale = 1, region }: Resizing): boolean =>
    !region && scale === 1 && inputs.equals(outputs);
  if (all.every(({ inputs, outputs, region }) => !region && inputs.equals(outputs))) return x;
  // The axes that grow least go first, which keeps the intermediate results small.
  const growthOf = ({ inputs, outputs }: Resizing): number => outputs.most / inputs.most;
  const changed = all.filter((one) => !isKept(one)).sort((a, b) => growthOf(a) - growthOf(b) || b.axis - a.axis);
  const blends = modeOf(node) !== 'nearest';
  const y = changed.reduce((y, resizing) => resizeAxis(node, y, resizing), blends ? wide(x) : x);
  return asType(blends && !isFloat(x.dtype) && flag(node, 'antialias') ? y.round() : y, x.dtype);
}

export const RESIZING: Operators = { Resize: resize, Upsample: resize };
