// Normalisation.

import type { Tensor } from '../../index.js';
import type { Node } from '../node.js';
import { typeOf } from './casts.js';
import {
  along,
  asType,
  axesFrom,
  axisOf,
  expectRank,
  flag,
  moveAxis,
  type Operators,
  rankOf,
  wide,
  widely,
} from './operands.js';
import { padded } from './shapes.js';

const KEEP = { keepDims: true };

const trailingAxes = (node: Node, x: Tensor): number[] => axesFrom(axisOf(node.int('axis', -1), rankOf(x)), rankOf(x));
const perChannel = (node: Node, input: number, x: Tensor): Tensor => along(wide(node.tensor(input)), 1, rankOf(x));
const meanOf = (x: Tensor, axes: number[]): Tensor => wide(x).mean(axes, KEEP);
const varianceOf = (x: Tensor, axes: number[]): Tensor => wide(x).variance(axes, { ...KEEP, correction: 0 });

function layerNorm(node: Node): (Tensor | undefined)[] {
  const x = node.tensor(0);
  const [axis, epsilon, stash] = [
    trailingAxes(node, x),
    node.float('epsilon', 1e-5),
    typeOf(node, 'stash_type', 'f32'),
  ];
  return [
    asType(x.layerNorm({ scale: node.tensor(1), shift: node.optional(2), axis, epsilon }), x.dtype),
    node.wants(1) ? asType(meanOf(x, axis), stash) : undefined,
    node.wants(2) ? asType(varianceOf(x, axis).add(epsilon).rsqrt(), stash) : undefined,
  ];
}

function rmsNorm(node: Node): (Tensor | undefined)[] {
  const [x, scale] = node.tensors();
  const [axis, epsilon] = [trailingAxes(node, x), node.float('epsilon', 1e-5)];
  return [
    asType(x.rmsNorm({ scale, axis, epsilon }), scale.dtype),
    node.wants(1) ? meanOf(wide(x).square(), axis).add(epsilon).rsqrt() : undefined,
  ];
}

function skipNorm(node: Node, centred: boolean): (Tensor | undefined)[] {
  const [x, skip, scale] = [0, 1, 2].map((input) => node.tensor(input));
  const [bias, epsilon] = [node.optional(centred ? 4 : 3), node.float('epsilon', 1e-12)];
  const sum = (bias ? x.add(bias) : x).add(skip);
  const spread = (): Tensor => (centred ? varianceOf(sum, [-1]) : meanOf(wide(sum).square(), [-1]));
  return [
    centred ? sum.layerNorm({ scale, shift: node.optional(3), epsilon }) : sum.rmsNorm({ scale, epsilon }),
    node.wants(1) ? meanOf(sum, [-1]).mul(centred ? 1 : 0) : undefined,
    node.wants(2) ? spread().add(epsilon).rsqrt() : undefined,
    sum,
  ];
}

function embedLayerNorm(node: Node): Tensor[] {
  const ids = expectRank(node.tensor(0), 'input_ids', 2);
  const [batch, length] = ids.lengths;
  const words = node.tensor(2).gather(ids);
  const placed = words.add(node.tensor(3).gather(node.optional(8) ?? node.device.arange(length)));
  const sum = node.has(1) ? placed.add(node.tensor(4).gather(node.tensor(1))) : placed;
  return [
    sum.layerNorm({ scale: node.tensor(5), shift: node.tensor(6), epsilon: node.float('epsilon', 1e-12) }),
    node.optional(7)?.eq(1).sum(1) ?? node.device.zeros([batch], 'i32'),
    sum,
  ];
}

function batchNorm(node: Node): Tensor[] {
  const x = node.tensor(0);
  const channel = Math.min(1, rankOf(x) - 1);
  const shaped = (vector: Tensor): Tensor => along(vector, channel, rankOf(x));
  const statistic = (input: number): Tensor => wide(node.tensor(input));
  const affine = (mean: Tensor, variance: Tensor): Tensor[] => [
    mean,
    statistic(1).div(variance.add(node.float('epsilon', 1e-5)).sqrt()),
    statistic(2),
  ];
  const applied = ([mean, factor, shift]: readonly Tensor[]): Tensor =>
    asType(wide(x).sub(shaped(mean)).mul(shaped(factor)).add(shaped(shift)), x.dtype);
  if (!flag(node, 'training_mode'))
    return [applied(node.once('affine', [1, 2, 3, 4], () => affine(statistic(3), statistic(4))))];
  const others = axesFrom(0, rankOf(x)).toSpliced(channel, 1);
  const current = [meanOf(x, others).flatten(), varianceOf(x, others).flatten()];
  const momentum = node.float('momentum', 0.9);
  const running = current.map((now, i) =>
    statistic(3 + i)
      .mul(momentum)
      .add(now.mul(1 - momentum)),
  );
  return [applied(affine(current[0], current[1])), ...running.map((one) => asType(one, node.dtype(3)))];
}

/** Normalises each group of channels of each image, with no scale or shift. */
function normalisedGroups(node: Node, x: Tensor, groups: number): Tensor {
  const [batch, channels, ...image] = expectRank(x, 'The input', 2, Infinity).lengths;
  const grouped = x.reshape([batch, groups, channels.div(groups), ...image]);
  const axis = axesFrom(2, rankOf(grouped));
  return grouped.layerNorm({ axis, epsilon: node.float('epsilon', 1e-5) }).reshape(x.lengths);
}

function groupNorm(x: Tensor, node: Node, groups = node.int('num_groups')): Tensor {
  const channels = Number(x.lengths[1]);
  // Before opset 21, there was a scale and a bias for each group.
  const [scale, shift] = [1, 2].map((input) => {
    const given = wide(node.tensor(input)).reshape([-1, 1]);
    return along(given.broadcastTo([given.shape[0], channels / given.shape[0]]), 1, rankOf(x));
  });
  return normalisedGroups(node, x, groups).mul(scale).add(shift);
}

function localResponseNorm(x: Tensor, node: Node): Tensor {
  const size = node.int('size');
  // A window that is longer than the channels sees no more of them.
  const [before, after] = [size - 1, size].map((span) => Math.min(Math.floor(span / 2), x.lengths[1].most));
  const squares = padded(
    x.square(),
    x.lengths.map((_, axis) => (axis === 1 ? [before, after] : [0, 0])),
  );
  const sum = axesFrom(0, before + after + 1)
    .map((i) => squares.slice(1, i, x.lengths[1].add(i)))
    .reduce((a, b) => a.add(b));
  const base = sum.mul(node.float('alpha', 1e-4) / size).add(node.float('bias', 1));
  return x.div(base.pow(node.float('beta', 0.75)));
}

export const NORMS: Operators = {
  BatchNormalization: batchNorm,
  GroupNormalization: widely(groupNorm),
  InstanceNormalization: widely((x, node) =>
    normalisedGroups(node, x, Number(x.lengths[1]))
      .mul(perChannel(node, 1, x))
      .add(perChannel(node, 2, x)),
  ),
  LayerNormalization: layerNorm,
  LpNormalization: widely((x, node) => {
    const axis = node.int('axis', -1);
    const norm = node.int('p', 2) === 1 ? x.abs().sum(axis, KEEP) : x.norm(axis, KEEP);
    return norm.eq(0).where(0, x.div(norm));
  }),
  LRN: widely(localResponseNorm),
  MeanVarianceNormalization: widely((x, node) => {
    const given = node.ints('axes', [0, 2, 3]);
    const axes = given.length > 0 ? given : axesFrom(0, rankOf(x));
    return x.sub(meanOf(x, axes)).div(varianceOf(x, axes).sqrt().add(node.float('epsilon', 1e-9)));
  }),
  RMSNormalization: rmsNorm,
  SimplifiedLayerNormalization: rmsNorm,
  'com.microsoft.EmbedLayerNormalization': embedLayerNorm,
  'com.microsoft.GroupNorm': widely((x, node) => {
    const channel = flag(node, 'channels_last', 1) ? rankOf(x) - 1 : 1;
    const y = moveAxis(groupNorm(moveAxis(x, channel, 1), node, node.int('groups')), 1, channel);
    return flag(node, 'activation') ? y.silu() : y;
  }),
  'com.microsoft.SkipLayerNormalization': (node) => skipNorm(node, true),
  'com.microsoft.SkipSimplifiedLayerNormalization': (node) => skipNorm(node, false),
};
