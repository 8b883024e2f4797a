// Operators that sample an image at coordinates that are data.

import { productOf } from '../../../base/length.js';
import type { Tensor } from '../../../index.js';
import type { Node } from '../../node.js';
import {
  along,
  asType,
  axesFrom,
  choiceOf,
  expectLengths,
  expectRank,
  flag,
  type Operators,
  placesAlong,
  rankOf,
  wide,
  widely,
} from '../operands.js';
import { multiplyPatches, slidingsOfWeight } from './convolution.js';
import { cubicWeights } from './resize.js';
import { tapsByAxis } from './windows.js';

/** One of the elements that a sample blends along one axis. Its place is a whole number, held as a float. */
interface Tap {
  readonly place: Tensor;
  readonly weight?: Tensor;
}

function tapsAround(at: Tensor, mode: string): Tap[] {
  if (mode === 'nearest') return [{ place: at.round() }];
  const reach = mode === 'cubic' ? 2 : 1;
  return axesFrom(1 - reach, 1 + reach).map((offset) => {
    const place = at.floor().add(offset);
    const distance = place.sub(at).abs();
    return { place, weight: mode === 'cubic' ? cubicWeights(distance, -0.75) : distance.neg().add(1) };
  });
}

/** Samples [batch, channels, …image] at taps of [batch, samples] for each axis. Elements outside the image are zero. */
function sample(x: Tensor, taps: readonly (readonly Tap[])[]): Tensor {
  const [batch, channels, ...image] = x.lengths;
  const flat = x.reshape([batch, channels, productOf(image)]);
  const blend = (axis: number, start?: Tensor): Tensor => {
    if (axis === image.length) {
      const places = start as Tensor;
      return flat.takeAlong(places.unsqueeze(1).broadcastTo([batch, channels, places.lengths[1]]), 2);
    }
    const terms = taps[axis].map(({ place, weight }) => {
      const safe = place.cast('i32').clamp(0, image[axis].sub(1));
      const value = blend(axis + 1, start ? start.mul(image[axis]).add(safe) : safe);
      return safe
        .eq(place)
        .unsqueeze(1)
        .where(weight ? value.mul(weight.unsqueeze(1)) : value, 0);
    });
    return terms.reduce((a, b) => a.add(b));
  };
  return blend(0);
}

function gridSample(x: Tensor, node: Node): Tensor {
  const [batch, channels, ...image] = expectRank(x, 'X', 3, Infinity).lengths;
  const result = expectRank(node.tensor(1), 'grid', rankOf(x)).lengths.slice(1, -1);
  const grid = wide(expectLengths(node.tensor(1), 'grid', [batch, ...result, image.length]));
  const mode = choiceOf(node, 'mode', ['linear', 'nearest', 'cubic', 'bilinear', 'bicubic']).replace(/^bi/, '');
  const padding = choiceOf(node, 'padding_mode', ['zeros', 'border', 'reflection']);
  const aligned = flag(node, 'align_corners');
  const taps = image.map((length, axis) => {
    const [span, margin] = aligned ? [length.sub(1), 0] : [length, 0.5];
    const given = grid.select(-1, image.length - 1 - axis).reshape([batch, productOf(result)]);
    const at = given.add(1).mul(span).div(2).sub(margin);
    const inside = (place: Tensor): Tensor => {
      if (padding === 'zeros') return place;
      if (padding === 'border' || span.equals(0)) return place.clamp(0, length.sub(1));
      return place.add(margin).mod(span.mul(2)).sub(span).abs().neg().add(span).sub(margin).clamp(0, length.sub(1));
    };
    if (mode !== 'cubic') return tapsAround(inside(at), mode);
    return tapsAround(at, mode).map(({ place, weight }) => ({ place: inside(place), weight }));
  });
  return sample(x, taps).reshape([batch, channels, ...result]);
}

function affineGrid(theta: Tensor, node: Node): Tensor {
  const [batch, , ...image] = node.numbers(1);
  const rank = image.length;
  expectLengths(theta, 'theta', [batch, rank, rank + 1]);
  const column = (i: number): Tensor => theta.select(2, i).reshape([batch, ...image.map(() => 1), rank]);
  return image.reduce((grid, length, axis) => {
    const places = placesAlong(node, length, axis, rank + 1)
      .cast(theta.dtype)
      .mul(2);
    const at = flag(node, 'align_corners') ? places.div(Math.max(1, length - 1)) : places.add(1).div(length);
    return grid.add(at.sub(1).mul(column(rank - 1 - axis)));
  }, column(rank));
}

function deformConv(x: Tensor, node: Node): Tensor {
  const weight = node.tensor(1);
  const [[batch, channels, ...image], slidings] = [x.lengths, slidingsOfWeight(node, x, weight)];
  const [groups, rank] = [node.int('offset_group', 1), image.length];
  const [window, result] = [weight.lengths.slice(2), slidings.map(({ count }) => count)];
  const [rows, samples] = [batch.mul(groups), productOf([...window, ...result])];
  const offsets = expectLengths(wide(node.tensor(2)), 'offset', [
    batch,
    productOf(window).mul(groups * rank),
    ...result,
  ]);
  const taps = tapsByAxis(x, slidings).map((places, axis) => {
    const offset = offsets.reshape([rows, ...window, rank, ...result]).select(1 + rank, axis);
    return tapsAround(offset.add(places).reshape([rows, samples]), 'linear');
  });
  const sampled = sample(x.reshape([rows, channels.div(groups), ...image]), taps);
  const masked = node.has(4) ? sampled.mul(node.tensor(4).reshape([rows, 1, samples])) : sampled;
  const patches = asType(masked, weight.dtype).reshape([batch, channels, ...window, ...result]);
  const y = multiplyPatches(node, patches, weight, (a, b) => a.matmul(b, { precision: node.precision }));
  return node.has(3) ? y.add(along(node.tensor(3), 1, rankOf(y))) : y;
}

export const SAMPLING: Operators = {
  AffineGrid: widely(affineGrid),
  DeformConv: widely(deformConv),
  GridSample: widely(gridSample),
};
