// Reading and writing by index. An index out of range is a fault.

import { Length, productOf } from '../../base/length.js';
import { type Tensor, tensorScatter } from '../../index.js';
import type { Node } from '../node.js';
import {
  asType,
  axisOf,
  checkedIndices,
  choiceOf,
  expectLengths,
  expectRank,
  type Operators,
  placesAlong,
  rankOf,
} from './operands.js';

function gather(node: Node): Tensor {
  const x = node.tensor(0);
  const axis = axisOf(node.int('axis', 0), rankOf(x));
  const known = node.known(1);
  if (known?.shape.length === 0 && Number.isSafeInteger(known.elements[0])) {
    const index = known.elements[0] as number;
    if (x.lengths[axis].atLeast(index < 0 ? -index : index + 1)) return x.select(axis, index);
  }
  return x.take(node.tensor(1), axis);
}

/** The row-major place that each tuple of indices names among these lengths, counting on from `first`. */
function placesOf(tuples: Tensor, lengths: readonly Length[], first: Tensor, total: Length): Tensor {
  return lengths.reduce(
    (place, length, i) => place.mul(length).add(checkedIndices(tuples.select(-1, i), length)),
    asType(first, total.most < 2 ** 31 ? 'i32' : 'i64').broadcastTo(tuples.lengths.slice(0, -1)),
  );
}

function depthOf(tuples: Tensor, most: number): number {
  const depth = Number(expectRank(tuples, 'indices', 1, Infinity).lengths.at(-1));
  if (depth <= most) return depth;
  throw new RangeError(`Its indices have ${depth} coordinates each, but the data has only ${most} axes to index.`);
}

function gatherND(node: Node): Tensor {
  const [x, tuples] = node.tensors();
  const batchRank = node.int('batch_dims', 0);
  const end = batchRank + depthOf(tuples, rankOf(x) - batchRank);
  const batch = x.lengths.slice(0, batchRank);
  expectLengths(tuples, 'indices', [...batch, ...tuples.lengths.slice(batchRank)]);
  const rows = node.device
    .arange(productOf(batch))
    .reshape([...batch, ...Array(rankOf(tuples) - 1 - batchRank).fill(1)]);
  const total = productOf(x.lengths.slice(0, end));
  return x
    .reshape([total, ...x.lengths.slice(end)])
    .take(placesOf(tuples, x.lengths.slice(batchRank, end), rows, total));
}

function scatter(node: Node, x: Tensor, indices: Tensor, updates: Tensor, axis: number): Tensor {
  const reduce = choiceOf(node, 'reduction', ['none', 'add', 'mul', 'max', 'min', 'mean']);
  return x.scatter(indices, updates, axis, reduce === 'none' ? {} : { reduce });
}

function scatterElements(node: Node): Tensor {
  const [x, indices, updates] = node.tensors();
  return scatter(node, x, indices, expectLengths(updates, 'updates', indices.lengths), node.int('axis', 0));
}

function scatterND(node: Node): Tensor {
  const [x, tuples, updates] = node.tensors();
  const depth = depthOf(tuples, rankOf(x));
  const [indexed, rest, outer] = [x.lengths.slice(0, depth), x.lengths.slice(depth), tuples.lengths.slice(0, -1)];
  expectLengths(updates, 'updates', [...outer, ...rest]);
  const [total, count] = [productOf(indexed), productOf(outer)];
  const places = placesOf(tuples, indexed, node.device.zeros([], 'i32'), total);
  const indices = places.reshape([count, ...rest.map(() => 1)]).broadcastTo([count, ...rest]);
  return scatter(node, x.reshape([total, ...rest]), indices, updates.reshape([count, ...rest]), 0).reshape(x.lengths);
}

function oneHot(node: Node): Tensor {
  const [depth] = node.counts(1).map((count) => (count instanceof Length ? count : Math.trunc(count)));
  const [given, values] = [asType(node.tensor(0), 'i64'), node.tensor(2)];
  const rank = rankOf(given) + 1;
  const axis = axisOf(node.int('axis', -1), rank);
  const indices = given.lt(0).where(given.add(depth), given).unsqueeze(axis);
  return indices.eq(placesAlong(node, depth, axis, rank)).where(values.select(0, 1), values.select(0, 0));
}

/** Reverses the start of each sequence in [time, batch, …]. A count past the time axis is a fault. */
export function reverseSequences(x: Tensor, counts: Tensor): Tensor {
  const [steps, batch] = x.lengths;
  const ends = x.device.arange(steps.add(1)).gather(expectLengths(counts, 'sequence_lens', [batch]));
  const times = placesAlong(x, steps, 0, 2);
  const sources = times.lt(ends).where(ends.sub(times).sub(1), times);
  return x.takeAlong(sources.reshape([steps, batch, ...Array(rankOf(x) - 2).fill(1)]).broadcastTo(x.lengths), 0);
}

export const INDEXING: Operators = {
  Gather: gather,
  GatherElements: (node) => node.tensor(0).takeAlong(node.tensor(1), node.int('axis', 0)),
  GatherND: gatherND,
  Scatter: scatterElements,
  ScatterElements: scatterElements,
  ScatterND: scatterND,
  OneHot: oneHot,
  ReverseSequence(node) {
    const timeFirst = (x: Tensor): Tensor => (node.int('time_axis', 0) === 0 ? x : x.transpose(0, 1));
    return timeFirst(reverseSequences(timeFirst(expectRank(node.tensor(0), 'input', 2, Infinity)), node.tensor(1)));
  },
  TensorScatter: (node) =>
    tensorScatter(node.tensor(0).copy(), node.tensor(1), node.optional(2), {
      axis: node.int('axis', -2),
      mode: choiceOf(node, 'mode', ['linear', 'circular']),
    }),
  'ai.onnx.ml.ArrayFeatureExtractor'(node) {
    const x = node.tensor(0);
    return (rankOf(x) === 1 ? x.unsqueeze(0) : x).take(node.tensor(1).flatten(), -1);
  },
};
