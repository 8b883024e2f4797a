// Pooling. Plain cases go to the tensor ops. The rest, and images whose size varies, are pooled one axis at a time.

import { Length, productOf } from '../../../base/length.js';
import type { Tensor } from '../../../index.js';
import type { Node } from '../../node.js';
import {
  along,
  axesFrom,
  expectLengths,
  expectRank,
  flag,
  type Operators,
  placesAlong,
  rankOf,
  widely,
} from '../operands.js';
import { type Sliding, slidingsOf, spanOf, tapsOf, unfold, windowsOf } from './windows.js';

type Pair = [number, number];

const KEEP = { keepDims: true };

const imageAxes = (x: Tensor): number[] => axesFrom(2, rankOf(expectRank(x, 'The input', 3, Infinity)));

const slidingsOver = (node: Node, x: Tensor): Sliding[] =>
  slidingsOf(node, expectRank(x, 'The input', 3, Infinity).lengths.slice(2), node.ints('kernel_shape'));

/** The arguments of a tensor op, if one can do this pooling. */
function plainPooling(node: Node, x: Tensor, slidings: readonly Sliding[]) {
  const suits = (one: Sliding): boolean =>
    one.before === one.after && 2 * one.before <= spanOf(one) && !one.count.varies;
  if (rankOf(x) !== 4 || !slidings.every(suits) || x.lengths.slice(2).some(({ varies }) => varies)) return undefined;
  const pairOf = (name: 'size' | 'stride' | 'dilation' | 'before'): Pair => slidings.map((one) => one[name]) as Pair;
  const [stride, dilation, padding] = [pairOf('stride'), pairOf('dilation'), pairOf('before')];
  const ceil = flag(node, 'ceil_mode') && !node.string('auto_pad', '').startsWith('SAME');
  return { window: pairOf('size'), options: { stride, dilation, padding, ceil } };
}

/** As `tapsOf`, but an element in the padding is replaced with the nearest of its window that is in the image. */
function tapsInside(x: Tensor, axis: number, sliding: Sliding): Tensor {
  const [taps, last] = [tapsOf(x, sliding), x.lengths[axis].sub(1)];
  const [lowest, highest] = [taps.mod(sliding.dilation), taps.neg().add(last).mod(sliding.dilation).neg().add(last)];
  return taps.clamp(lowest, highest).clamp(0, last);
}

/** Each element's place in the whole tensor, with the image's axes in row-major or column-major order. */
function placesIn(x: Tensor, columnMajor: boolean): Tensor {
  const axes = [0, 1, ...(columnMajor ? imageAxes(x).reverse() : imageAxes(x))];
  return axes.reduce(
    (place, axis) => place.mul(x.lengths[axis]).add(placesAlong(x, x.lengths[axis], axis, rankOf(x))),
    x.device.zeros([], 'i64'),
  );
}

function maxPool(node: Node): (Tensor | undefined)[] {
  let x = node.tensor(0);
  const slidings = slidingsOver(node, x);
  const plain = node.wants(1) ? undefined : plainPooling(node, x, slidings);
  if (plain) return [x.maxPool2d(plain.window, plain.options)];
  let places = node.wants(1) ? placesIn(x, flag(node, 'storage_order')) : undefined;
  // From the last axis, so that of equal elements the first in row-major order wins.
  for (const axis of imageAxes(x).reverse()) {
    const taps = tapsInside(x, axis, slidings[axis - 2]);
    const windows = x.take(taps, axis);
    places = places?.take(taps, axis).takeAlong(windows.argmax(axis, KEEP), axis).squeeze(axis);
    x = windows.max(axis);
  }
  return [x, places];
}

const sumWindows = (x: Tensor, slidings: readonly Sliding[]): Tensor =>
  slidings.reduce((y, sliding, i) => unfold(y, i + 2, sliding).sum(i + 2), x);

export function averagePool(x: Tensor, node: Node): Tensor {
  const [slidings, countPadding] = [slidingsOver(node, x), flag(node, 'count_include_pad')];
  const plain = plainPooling(node, x, slidings);
  if (plain) return x.avgPool2d(plain.window, { ...plain.options, countPadding });
  const counts = slidings.map((sliding, i) => {
    const [before, after] = countPadding ? [sliding.before, sliding.after] : [0, 0];
    const taps = tapsOf(x, sliding);
    return along(
      taps
        .ge(-before)
        .and(taps.lt(x.lengths[i + 2].add(after)))
        .sum(0),
      i + 2,
      rankOf(x),
    );
  });
  return sumWindows(x, slidings).div(counts.reduce((a, b) => a.mul(b)).maximum(1));
}

function lpNorm(x: Tensor, node: Node, sum: (powers: Tensor) => Tensor): Tensor {
  const p = node.float('p', 2);
  return p === 2 ? sum(x.square()).sqrt() : sum(x.abs().pow(p)).pow(1 / p);
}

function maxUnpool(node: Node): Tensor {
  const x = node.tensor(0);
  const image = windowsOf(node, node.ints('kernel_shape')).map(({ size, stride, before, after }, i) =>
    x.lengths[i + 2]
      .sub(1)
      .mul(stride)
      .add(size - before - after),
  );
  const lengths = node.has(2) ? node.counts(2).map(Length.of) : [...x.lengths.slice(0, 2), ...image];
  const places = expectLengths(node.tensor(1), 'The indices', x.lengths).flatten();
  return node.device
    .zeros([productOf(lengths)], x.dtype)
    .scatter(places, x.flatten())
    .reshape(lengths);
}

export const globalAveragePool = (x: Tensor): Tensor => x.mean(imageAxes(x), KEEP);

export const POOLING: Operators = {
  AveragePool: widely(averagePool),
  LpPool: widely((x, node) => lpNorm(x, node, (powers) => sumWindows(powers, slidingsOver(node, x)))),
  MaxPool: maxPool,
  MaxUnpool: maxUnpool,
  GlobalAveragePool: (node) => globalAveragePool(node.tensor(0)),
  GlobalLpPool: widely((x, node) => lpNorm(x, node, (powers) => powers.sum(imageAxes(x), KEEP))),
  GlobalMaxPool: (node) => node.tensor(0).max(imageAxes(node.tensor(0)), KEEP),
};
