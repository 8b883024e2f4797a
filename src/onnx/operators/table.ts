// The one table of operators. A key has its domain in front, unless that is the standard one.

import { concat } from '../../index.js';
import type { Operator } from '../node.js';
import { Known } from '../values.js';

export const OPERATORS: Readonly<Record<string, Operator>> = {
  Add: (node) => node.tensor(0).add(node.tensor(1)),
  Concat: (node) => concat(node.tensors(), node.int('axis')),
  Gather: (node) => node.tensor(0).take(node.tensor(1), node.int('axis', 0)),
  Identity: (node) => node.value(0),
  MatMul: (node) => node.tensor(0).matmul(node.tensor(1), { precision: node.precision }),
  Reshape(node) {
    const x = node.tensor(0);
    const copies = node.int('allowzero', 0) === 0;
    return x.reshape(node.counts(1).map((count, axis) => (count === 0 && copies ? x.lengths[axis] : count)));
  },
  Shape(node) {
    const lengths = node.lengths(0).slice(node.int('start', 0), node.int('end', Infinity));
    return new Known('i64', [lengths.length], lengths);
  },
};
