// Sequences and optionals, which are lists on the host of tensors on the device.

import { concat, stack } from '../../index.js';
import type { Node } from '../node.js';
import { Known, Sequence } from '../values.js';
import { typedBy, typeOf } from './casts.js';
import { axisOf, flag, type Operators, rankOf } from './operands.js';
import { partsOf } from './shapes.js';

/** The place that an input names, or else the last that there is. With `spare`, that is the one after the end. */
function positionOf(node: Node, input: number, spare = 0): number {
  const { length } = node.sequence(0).items;
  const position = node.has(input) ? node.number(input) : length + spare - 1;
  if (position >= -length && position < length + spare) return position < 0 ? position + length : position;
  throw new RangeError(`Position ${position} is out of range for a sequence of ${length}.`);
}

function splitToSequence(node: Node): Sequence {
  const x = node.tensor(0);
  const axis = axisOf(node.int('axis', 0), rankOf(x));
  if (node.has(1) && node.lengths(1).length > 0) return new Sequence(partsOf(x, axis, node.counts(1)), x.dtype);
  const [length, each] = [x.shape[axis], node.has(1) ? node.number(1) : 1];
  if (each < 1) throw new RangeError(`The length of its parts must be positive, but is ${each}.`);
  const parts = Array.from({ length: Math.ceil(length / each) }, (_, i) => x.slice(axis, i * each, (i + 1) * each));
  const keeps = node.has(1) || flag(node, 'keepdims', 1);
  return new Sequence(keeps ? parts : parts.map((part) => part.squeeze(axis)), x.dtype);
}

export const SEQUENCES: Operators = {
  SequenceEmpty: typedBy('dtype', (node) => new Sequence([], typeOf(node, 'dtype', 'f32'))),
  SequenceConstruct: (node) => new Sequence(node.tensors().map((x, input) => node.known(input) ?? x)),
  SequenceInsert: (node) =>
    new Sequence(node.sequence(0).items.toSpliced(positionOf(node, 2, 1), 0, node.known(1) ?? node.tensor(1))),
  SequenceErase: (node) =>
    new Sequence(node.sequence(0).items.toSpliced(positionOf(node, 1), 1), node.sequence(0).dtype),
  SequenceAt: (node) => node.sequence(0).items[positionOf(node, 1)],
  SequenceLength: (node) => new Known('i64', [], [node.sequence(0).items.length]),
  SplitToSequence: splitToSequence,
  ConcatFromSequence: (node) =>
    (flag(node, 'new_axis') ? stack : concat)(
      node.sequence(0).items.map((item) => node.toTensor(item)),
      node.int('axis'),
    ),
  Optional: (node) => (node.has(0) ? node.value(0) : null),
  OptionalHasElement: (node) => new Known('bool', [], [Number(node.has(0) && node.value(0) !== null)]),
  OptionalGetElement(node) {
    if (node.value(0) === null) throw new TypeError('Its optional is empty.');
    return node.value(0);
  },
};
