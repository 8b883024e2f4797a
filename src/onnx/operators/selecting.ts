// Operators that select by value. All but TopK read one count, since their results' shapes depend on the data.

import { productOf } from '../../base/length.js';
import type { Tensor } from '../../index.js';
import type { Node } from '../node.js';
import { asType, axisOf, flag, moveAxis, type Operators, rankOf, zeroPadded } from './operands.js';

/** A row of i32 indices for each element that is not zero, in row-major order. */
export function placesOfTrue(node: Node, x: Tensor): Tensor {
  const { indices, count } = zeroPadded(x).nonzero();
  return indices.slice(0, 0, node.readCounts(count)[0]);
}

function compress(node: Node): Tensor {
  const x = node.hasAttribute('axis') ? node.tensor(0) : node.tensor(0).flatten();
  const axis = axisOf(node.int('axis', 0), rankOf(x));
  return x.take(placesOfTrue(node, node.tensor(1).slice(0, 0, x.lengths[axis])).select(1, 0), axis);
}

function topK(node: Node): Tensor[] {
  const k = node.opset < 10 ? node.int('k') : node.number(1);
  const { values, indices } = node.tensor(0).topK(k, node.int('axis', -1), { largest: flag(node, 'largest', 1) });
  return [values, indices.cast('i64')];
}

/** Each element's place among the distinct ones, in ascending order. */
function ranksOf(x: Tensor): Tensor {
  return (x.dtype === 'bool' ? x.cast('u8') : x).unique({ inverse: true }).inverse as Tensor;
}

/** The same for the rows of a matrix, in lexicographic order. Each pass ranks pairs of columns, and so halves them. */
function ranksOfRows(rows: Tensor): Tensor {
  const [count, columns] = rows.shape;
  let ranks = ranksOf(rows.flatten()).reshape([count, columns]);
  for (let width = columns; width > 1; width = Math.ceil(width / 2)) {
    const even = ranks.pad([[0, width % 2]]).cast('i64');
    const pairs = even
      .slice(1, 0, undefined, 2)
      .mul(rows.size)
      .add(even.slice(1, 1, undefined, 2));
    ranks = ranksOf(pairs.flatten()).reshape(pairs.shape);
  }
  return ranks.flatten();
}

function unique(node: Node): Tensor[] {
  const { device } = node;
  const x = node.hasAttribute('axis') ? node.tensor(0) : node.tensor(0).flatten();
  const axis = axisOf(node.int('axis', 0), rankOf(x));
  const size = x.shape[axis];
  if (size === 0) return [x, ...Array(3).fill(device.zeros([0], 'i64'))];
  const rows = moveAxis(x, axis, 0).reshape([size, productOf(x.lengths.toSpliced(axis, 1))]);
  let inverse = rows.size > 0 ? ranksOfRows(rows) : device.zeros([size], 'i32');
  let firsts = device.full([size], size, 'i32').scatter(inverse, device.arange(size), 0, { reduce: 'min' });
  if (!flag(node, 'sorted', 1)) {
    inverse = firsts.argsort().argsort().take(inverse);
    firsts = firsts.sort().values;
  }
  const [count] = node.readCounts(inverse.max().add(1));
  const kept = firsts.slice(0, 0, count);
  const places = [kept, inverse, inverse.bincount(size).slice(0, 0, count)];
  return [x.take(kept, axis), ...places.map((one) => asType(one, 'i64'))];
}

export const SELECTING: Operators = {
  Compress: compress,
  NonZero(node) {
    const x = node.tensor(0);
    return placesOfTrue(node, rankOf(x) === 0 ? x.flatten() : x)
      .transpose()
      .cast('i64');
  },
  TopK: topK,
  Unique: unique,
};
