// Operators that make a tensor from a shape: constants, ranges and random numbers.

import { isFloat } from '../../base/dtype.js';
import { type Count, Length, type Lengths } from '../../base/length.js';
import type { Random, Tensor } from '../../index.js';
import type { Node, Operator } from '../node.js';
import { typedBy, typeOf } from './casts.js';
import { asType, expectRank, type Operators, placesAlong, wide, widely } from './operands.js';

function countOf(start: Count, limit: Count, delta: number): Count {
  if (delta === 0) throw new RangeError('Its delta is zero.');
  if (![start, limit, delta].every((one) => one instanceof Length || Number.isSafeInteger(one)))
    return Math.max(0, Math.ceil((Number(limit) - Number(start)) / delta));
  const span = Length.of(limit).sub(start).mul(Math.sign(delta));
  return span.atLeast(0) ? span.add(Math.abs(delta) - 1).div(Math.abs(delta)) : 0;
}

function range(node: Node): Tensor {
  const dtype = node.dtype(0);
  const places = node.device.arange(countOf(node.counts(0)[0], node.counts(1)[0], node.number(2)));
  const [start, delta] = [0, 2].map((input) => node.tensor(input).reshape([]));
  return asType(places.mul(isFloat(dtype) ? wide(delta) : delta).add(start), dtype);
}

function eyeLike(node: Node): Tensor {
  const [rows, columns] = expectRank(node.tensor(0), 'The input', 2).lengths;
  const diagonals = node.device.arange(columns).sub(placesAlong(node, rows, 0, 2));
  return diagonals.eq(node.int('k', 0)).cast(typeOf(node, 'dtype', node.dtype(0)));
}

/** A node with a seed has a sequence of its own, which is the same each time that the model is loaded. */
const randomOf = (node: Node): Random =>
  node.hasAttribute('seed')
    ? node.once('random', [], () => node.device.random(Math.trunc(node.float('seed'))))
    : node.random;

type Draw = (node: Node, shape: Lengths) => Tensor;

const normal: Draw = (node, shape) =>
  randomOf(node).normal(shape).mul(node.float('scale', 1)).add(node.float('mean', 0));
const uniform: Draw = (node, shape) =>
  randomOf(node)
    .uniform(shape)
    .mul(node.float('high', 1) - node.float('low', 0))
    .add(node.float('low', 0));
const bernoulli: Draw = (node, shape) => randomOf(node).uniform(shape).lt(node.tensor(0));

const drawn = (draw: Draw): Operator =>
  typedBy('dtype', (node) => asType(draw(node, node.ints('shape')), typeOf(node, 'dtype', 'f32')));
const drawnLike = (draw: Draw): Operator =>
  typedBy('dtype', (node) => asType(draw(node, node.lengths(0)), typeOf(node, 'dtype', node.dtype(0))));

function multinomial(node: Node): Tensor {
  const totals = wide(expectRank(node.tensor(0), 'The input', 2))
    .softmax(1)
    .cumsum(1);
  // Scaling by the last total keeps rounding from choosing a class that has no chance.
  const draws = randomOf(node)
    .uniform([totals.lengths[0], node.int('sample_size', 1)])
    .mul(totals.slice(1, -1));
  const classes = totals.searchsorted(draws, { side: 'right' }).minimum(totals.lengths[1].sub(1));
  return asType(classes, typeOf(node, 'dtype', 'i32'));
}

function dropout(node: Node): ReturnType<Operator> {
  if (!node.has(2) || node.number(2) === 0)
    return [node.value(0), node.wants(1) ? node.device.ones(node.lengths(0), 'bool') : undefined];
  const ratio = node.has(1) ? wide(node.tensor(1)) : node.device.full([], 0.5);
  const kept = randomOf(node).uniform(node.lengths(0)).ge(ratio);
  return [widely((x) => kept.where(x.div(ratio.neg().add(1)), 0))(node) as Tensor, kept];
}

export const GENERATORS: Operators = {
  ConstantOfShape(node) {
    const value = node.constant('value');
    return (value ? node.toTensor(value).reshape([]) : node.device.zeros([])).broadcastTo(node.counts(0));
  },
  EyeLike: typedBy('dtype', eyeLike),
  Range: range,
  RandomNormal: drawn(normal),
  RandomNormalLike: drawnLike(normal),
  RandomUniform: drawn(uniform),
  RandomUniformLike: drawnLike(uniform),
  Bernoulli: drawnLike(bernoulli),
  Multinomial: multinomial,
  Dropout: dropout,
};
