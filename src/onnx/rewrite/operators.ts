// The operators that rewrites introduce. No file may use them.

import { Length } from '../../base/length.js';
import { sizeOf } from '../../base/shape.js';
import type { Tensor } from '../../index.js';
import type { Node, Operator } from '../node.js';
import { Known, Sequence } from '../values.js';

function axisOf(node: Node, { shape }: Tensor): number {
  const axis = node.int('axis');
  if (axis >= -shape.length && axis < shape.length) return axis < 0 ? axis + shape.length : axis;
  throw new RangeError(`The axis ${axis} is not one of a tensor of rank ${shape.length}.`);
}

const directed = (node: Node, rows: Tensor): Tensor => (node.int('reversed') ? rows.flip(0) : rows);

function sharedCount(counts: readonly Length[]): Known {
  if (counts.every((count) => count.equals(counts[0]))) return new Known('i64', [], [counts[0]]);
  throw new RangeError(`The inputs that it goes through have different lengths: ${counts.join(', ')}.`);
}

export const OWN_OPERATORS: Readonly<Record<string, Operator>> = {
  'freshet.Linear': (node) =>
    node.tensor(0).matmul(node.tensor(1), {
      precision: node.precision,
      bias: node.optional(2),
      activation: node.proto.attributes.get('activation') as 'relu' | undefined,
    }),
  'freshet.ChannelsLastConv'(node) {
    const [stride, dilation, padding] = ['stride', 'dilation', 'padding'].map(
      (name) => node.ints(name) as [number, number],
    );
    const options = { stride, dilation, padding, groups: node.int('groups'), precision: node.precision };
    return node.tensor(0).conv2d(node.tensor(1), { ...options, bias: node.optional(2), channelsLast: true });
  },
  'freshet.Columns': (node) => node.tensor(0).slice(-1, node.int('start'), node.int('end')),
  'freshet.LayerNorm': (node) => node.tensor(0).layerNorm({ epsilon: node.float('epsilon') }),
  'freshet.RMSNorm': (node) => node.tensor(0).rmsNorm({ epsilon: node.float('epsilon') }),
  'freshet.ZeroAtOrigin': (node) => node.tensor(1).eq(0).and(node.tensor(2).eq(0)).where(0, node.tensor(0)),

  /** A sparse tensor's indices are places in row-major order, or rows of coordinates. */
  'freshet.Densify'(node) {
    const [values, indices] = node.tensors();
    const shape = node.ints('shape');
    const steps = node.device.tensor(
      shape.map((_, axis) => sizeOf(shape.slice(axis + 1))),
      { dtype: 'i64' },
    );
    const places = indices.shape.length === 2 ? indices.mul(steps).sum(1) : indices;
    return node.device
      .zeros([sizeOf(shape)], values.dtype)
      .scatter(places, values, 0)
      .reshape(shape);
  },

  'freshet.FirstRows': (node) => node.tensor(0).slice(0, 0, node.counts(1)[0]),
  'freshet.RowCount': (node) => sharedCount(node.proto.inputs.map((_, input) => node.lengths(input)[0])),
  'freshet.ToRows'(node) {
    const x = node.tensor(0);
    const axis = axisOf(node, x);
    return directed(node, x.permute([axis, ...[...x.shape.keys()].toSpliced(axis, 1)]));
  },
  'freshet.FromRows'(node) {
    const rows = node.tensor(0);
    return directed(node, rows).permute([...rows.shape.keys()].slice(1).toSpliced(axisOf(node, rows), 0, 0));
  },

  'freshet.ItemCount'(node) {
    const others = node.proto.inputs.map((_, input) => node.value(input)).filter((value) => value instanceof Sequence);
    return [sharedCount([node.sequence(0), ...others].map(({ items }) => Length.of(items.length))), new Sequence([])];
  },
  'freshet.Item'(node) {
    const value = node.value(0);
    return value instanceof Sequence ? value.items[node.number(1)] : value;
  },
  'freshet.Append': (node) => new Sequence([...node.sequence(0).items, node.known(1) ?? node.tensor(1)]),
};
