// Attention's scores and weights as whole tensors, for the nodes that give them as an output or that change the softmax.

import type { Length } from '../../base/length.js';
import { concat, type Tensor } from '../../index.js';
import type { AttentionOptions } from '../../nn/index.js';
import type { Node } from '../node.js';

export interface Settings extends Pick<AttentionOptions, 'mask' | 'causal' | 'lengths' | 'softCap' | 'scale'> {
  readonly offset: Length | Tensor | number;
  readonly window?: readonly [before: number, after: number];
}

/** Repeats each key head for the query heads that share it. */
export function repeated(x: Tensor, heads: Length): Tensor {
  const [rows, own, ...rest] = x.lengths;
  return x
    .unsqueeze(2)
    .broadcastTo([rows, own, heads.div(own), ...rest])
    .reshape([rows, heads, ...rest]);
}

const byRow = (x: Tensor): Tensor => x.reshape([-1, 1, 1, 1]);

/** In at least f32: the scaled products, those after the soft cap, and those after the masks too. */
export function scoresOf(node: Node, q: Tensor, k: Tensor, settings: Settings): [Tensor, Tensor, Tensor] {
  const { device, precision } = node;
  const [, heads, queries, size] = q.lengths;
  const {
    mask,
    causal,
    lengths,
    softCap,
    scale = Number(size) ** -0.5,
    offset,
    window = [Infinity, Infinity],
  } = settings;
  const dtype = q.dtype === 'f64' ? 'f64' : 'f32';
  const products = q.matmul(repeated(k, heads).transpose(), { dtype, precision }).mul(scale);
  const capped = softCap ? products.div(softCap).tanh().mul(softCap) : products;
  const keys = device.arange(k.lengths[2]);
  const positions = device
    .arange(queries)
    .unsqueeze(1)
    .add(typeof offset === 'object' && 'shape' in offset ? byRow(offset) : offset);
  const ahead = keys.sub(positions).cast('f64');
  const near = ahead.ge(-window[0]).and(ahead.le(causal ? 0 : window[1]));
  const seen = lengths ? near.and(keys.lt(byRow(lengths))) : near;
  const masked = mask === undefined ? capped : mask.dtype === 'bool' ? mask.where(capped, -Infinity) : capped.add(mask);
  return [products, capped, seen.where(masked, -Infinity)];
}

/** A query that sees no key has weights of zero. A head's `sinks` entry joins its softmax as the score of a key with no value. */
export function weightsOf(scores: Tensor, sinks?: Tensor): Tensor {
  if (sinks === undefined) return scores.max(-1, { keepDims: true }).eq(-Infinity).where(0, scores.softmax(-1));
  const extra = sinks
    .cast(scores.dtype)
    .reshape([-1, 1, 1])
    .broadcastTo([...scores.lengths.slice(0, -1), 1]);
  return concat([extra, scores], -1).softmax(-1).slice(-1, 1);
}
