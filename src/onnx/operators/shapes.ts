// Operators that describe, view or rearrange a tensor.

import { type Count, Length, productOf, varies } from '../../base/length.js';
import { concat, type Tensor } from '../../index.js';
import type { Node } from '../node.js';
import { Known } from '../values.js';
import {
  axesFrom,
  axisOf,
  choiceOf,
  expectCount,
  expectRank,
  flag,
  givenAxes,
  type Operators,
  rankOf,
} from './operands.js';

const PAD_MODES = ['constant', 'reflect', 'edge', 'wrap'] as const;

function reshape(node: Node): Tensor {
  const x = node.tensor(0);
  const copies = (count: Count, axis: number): boolean => count === 0 && !flag(node, 'allowzero') && axis < rankOf(x);
  return x.reshape(node.counts(1).map((count, axis) => (copies(count, axis) ? x.lengths[axis] : count)));
}

function expand(node: Node): Tensor {
  const [x, wanted] = [node.tensor(0), node.counts(1)];
  const rank = Math.max(rankOf(x), wanted.length);
  const [own, other] = [x.lengths, wanted].map((counts): Count[] => [
    ...Array(rank - counts.length).fill(1),
    ...counts,
  ]);
  return x.broadcastTo(other.map((count, axis) => (count === 1 ? own[axis] : count)));
}

/** Repeats each element along an axis, or with `whole`, the axis from end to end. */
export function repeated(x: Tensor, axis: number, times: Count, whole = false): Tensor {
  if (times === 1) return x;
  const [{ lengths }, at] = [x, whole ? axis : axis + 1];
  return x
    .unsqueeze(at)
    .broadcastTo((lengths as readonly Count[]).toSpliced(at, 0, times))
    .reshape(lengths.with(axis, lengths[axis].mul(times)));
}

/** Exports mean "to the end" by the extremes of i64. */
const bounded = (place: Count): Count =>
  typeof place === 'number' && !Number.isSafeInteger(place) ? place * Infinity : place;

function sliceAlong(x: Tensor, axis: number, start: Count, end: Count, step: number): Tensor {
  if (step >= 0) return x.slice(axis, bounded(start), bounded(end), Math.min(step, 2 ** 30));
  // Place i is place -1 - i of the flipped axis. Unlike in Python, a start before the first element is that element.
  const mirrored = (place: Count): Count => (place instanceof Length ? place.mul(-1).sub(1) : bounded(-1 - place));
  const isBefore = typeof start === 'number' && start < 0 && !x.lengths[axis].atLeast(Math.min(-start, 2 ** 52));
  return x.flip(axis).slice(axis, isBefore ? -1 : mirrored(start), mirrored(end), Math.min(-step, 2 ** 30));
}

function slice(node: Node): Tensor {
  const x = node.tensor(0);
  const [starts, ends] = ['starts', 'ends'].map((name, i) => (node.opset < 10 ? node.ints(name) : node.counts(i + 1)));
  const axes = givenAxes(node, 3) ?? axesFrom(0, starts.length);
  const steps = node.has(4) ? node.numbers(4) : starts.map(() => 1);
  for (const [name, list] of Object.entries({ ends, axes, steps })) expectCount(list, name, starts.length);
  return axes.reduce((part, axis, i) => sliceAlong(part, axisOf(axis, rankOf(x)), starts[i], ends[i], steps[i]), x);
}

/** Consecutive parts of these lengths, which may vary. */
export function partsOf(x: Tensor, axis: number, counts: readonly Count[]): Tensor[] {
  const ends = [Length.of(0)];
  for (const count of counts) ends.push(ends[ends.length - 1].add(count));
  if (!ends[counts.length].equals(x.lengths[axis]) || counts.some((count) => !Length.of(count).atLeast(0)))
    throw new RangeError(`An axis of ${x.lengths[axis]} elements does not split into [${counts.join(', ')}].`);
  return counts.map((_, i) => x.slice(axis, ends[i], ends[i + 1]));
}

function split(node: Node): Tensor[] {
  const x = node.tensor(0);
  const axis = axisOf(node.int('axis', 0), rankOf(x));
  const given = node.has(1) ? node.counts(1) : node.ints('split', []);
  if (given.length > 0) return partsOf(x, axis, expectCount(given, 'split', node.outputCount));
  const [length, others] = [x.lengths[axis], node.outputCount - 1];
  const each = length.add(others).div(node.outputCount);
  return partsOf(x, axis, [...Array(others).fill(each), length.sub(each.mul(others))]);
}

/** Pads one axis by widths, or from a length, that may vary. */
function padVarying(x: Tensor, axis: number, widths: Length[], mode: string, value: Tensor | number): Tensor {
  const [{ device, lengths, dtype }, length] = [x, x.lengths[axis]];
  if (mode === 'constant') {
    const border = (width: Length): Tensor[] =>
      width.equals(0) ? [] : [device.zeros([], dtype).assign(value).broadcastTo(lengths.with(axis, width))];
    return concat([...border(widths[0]), x, ...border(widths[1])], axis);
  }
  const places = device.arange(length.add(widths[0]).add(widths[1])).sub(widths[0]);
  const last = length.sub(1);
  if (mode === 'edge' || last.equals(0)) return x.take(places.clamp(0, last), axis);
  return x.take(mode === 'wrap' ? places.mod(length) : places.mod(last.mul(2)).sub(last).abs().neg().add(last), axis);
}

/** `widths` has a pair for each axis. A negative width cuts. */
export function padded(
  given: Tensor,
  widths: readonly (readonly Count[])[],
  mode: (typeof PAD_MODES)[number] = 'constant',
  value: Tensor | number = 0,
): Tensor {
  let x = given;
  const fixed = widths.map((pair, axis): [number, number] => {
    const counts = pair.map(Length.of);
    const [before, after] = counts.map((count) => (count.atLeast(0) ? count : Length.of(0)));
    const end = x.lengths[axis].add(counts[1]).sub(after);
    if (!end.atLeast(before.sub(counts[0]))) return [Number(counts[0]), Number(counts[1])];
    if (counts.some((count) => !count.atLeast(0))) x = x.slice(axis, before.sub(counts[0]), end);
    if (before.most + after.most === 0) return [0, 0];
    const needsRule = x.varies && (mode === 'constant' ? typeof value !== 'number' : x.lengths[axis].varies);
    if (!needsRule && !varies(before) && !varies(after)) return [Number(before), Number(after)];
    x = padVarying(x, axis, [before, after], mode, value);
    return [0, 0];
  });
  if (fixed.flat().every((width) => width === 0)) return x;
  return x.pad(fixed, mode === 'constant' ? { value } : { mode });
}

function pad(node: Node): Tensor {
  const x = node.tensor(0);
  const axes = (givenAxes(node, 3) ?? axesFrom(0, rankOf(x))).map((axis) => axisOf(axis, rankOf(x)));
  const pads = expectCount(node.opset < 11 ? node.ints('pads') : node.counts(1), 'pads', 2 * axes.length);
  const widths = x.lengths.map((_, axis) => {
    const i = axes.indexOf(axis);
    return i < 0 ? [0, 0] : [pads[i], pads[axes.length + i]];
  });
  const known = node.has(2) ? node.known(2)?.elements[0] : node.float('value', 0);
  const value = typeof known === 'number' ? known : node.lengths(2)[0]?.equals(0) ? 0 : node.tensor(2).reshape([]);
  return padded(x, widths, choiceOf(node, 'mode', PAD_MODES), value);
}

function centerCropPad(node: Node): Tensor {
  const x = node.tensor(0);
  const axes = node.ints('axes', axesFrom(0, rankOf(x))).map((axis) => axisOf(axis, rankOf(x)));
  const sizes = expectCount(node.numbers(1), 'shape', axes.length);
  const widths = x.lengths.map((length, axis) => {
    const growth = axes.includes(axis) ? sizes[axes.indexOf(axis)] - Number(length) : 0;
    return [Math.trunc(growth / 2), growth - Math.trunc(growth / 2)];
  });
  return padded(x, widths);
}

function depthToSpace(node: Node): Tensor {
  const [x, block] = [expectRank(node.tensor(0), 'The input', 4), node.int('blocksize')];
  const [batch, channels, height, width] = x.lengths;
  const depth = channels.div(block * block);
  const blocks =
    choiceOf(node, 'mode', ['DCR', 'CRD']) === 'DCR'
      ? x.reshape([batch, block, block, depth, height, width]).permute([0, 3, 4, 1, 5, 2])
      : x.reshape([batch, depth, block, block, height, width]).permute([0, 1, 4, 2, 5, 3]);
  return blocks.reshape([batch, depth, height.mul(block), width.mul(block)]);
}

function spaceToDepth(node: Node): Tensor {
  const [x, block] = [expectRank(node.tensor(0), 'The input', 4), node.int('blocksize')];
  const [batch, channels] = x.lengths;
  const [height, width] = x.lengths.slice(2).map((length) => length.div(block));
  return x
    .reshape([batch, channels, height, block, width, block])
    .permute(choiceOf(node, 'mode', ['DCR', 'CRD']) === 'DCR' ? [0, 3, 5, 1, 2, 4] : [0, 1, 3, 5, 2, 4])
    .reshape([batch, channels.mul(block * block), height, width]);
}

export const SHAPES: Operators = {
  Identity: (node) => node.value(0),
  Shape(node) {
    const lengths = node.lengths(0).slice(node.int('start', 0), node.int('end', Infinity));
    return new Known('i64', [lengths.length], lengths);
  },
  Size: (node) => new Known('i64', [], [productOf(node.lengths(0))]),
  Reshape: reshape,
  Flatten(node) {
    const [x, given] = [node.tensor(0), node.int('axis', 1)];
    const axis = given === rankOf(x) ? given : axisOf(given, rankOf(x));
    return x.reshape([productOf(x.lengths.slice(0, axis)), productOf(x.lengths.slice(axis))]);
  },
  Squeeze(node) {
    const [x, given] = [node.tensor(0), givenAxes(node, 1)];
    if (!given?.length) return x.squeeze();
    const axes = [...new Set(given.map((axis) => axisOf(axis, rankOf(x))))];
    return axes.sort((a, b) => b - a).reduce((y, axis) => y.squeeze(axis), x);
  },
  Unsqueeze(node) {
    const [x, given] = [node.tensor(0), givenAxes(node, 1) ?? []];
    const axes = given.map((axis) => axisOf(axis, rankOf(x) + given.length));
    return axes.sort((a, b) => a - b).reduce((y, axis) => y.unsqueeze(axis), x);
  },
  Transpose(node) {
    const x = node.tensor(0);
    return x.permute(node.ints('perm', axesFrom(0, rankOf(x)).reverse()));
  },
  Expand: expand,
  Tile(node) {
    const x = node.tensor(0);
    const repeats = expectCount(node.counts(1), 'repeats', rankOf(x));
    return repeats.reduce<Tensor>((y, times, axis) => repeated(y, axis, times, true), x);
  },
  Concat(node) {
    const all = node.tensors();
    const axis = axisOf(node.int('axis'), rankOf(all[0]));
    // An empty cache is often joined to the first keys, and adds nothing.
    const parts = all.filter(({ lengths }) => !lengths[axis]?.equals(0));
    return parts.length === 1 ? parts[0] : concat(parts.length > 0 ? parts : all, axis);
  },
  Slice: slice,
  Split: split,
  Pad: pad,
  CenterCropPad: centerCropPad,
  DepthToSpace: depthToSpace,
  SpaceToDepth: spaceToDepth,
  Trilu(node) {
    const [x, diagonal] = [node.tensor(0), node.has(1) ? node.counts(1)[0] : 0];
    return flag(node, 'upper', 1) ? x.triu(diagonal) : x.tril(diagonal);
  },
};
