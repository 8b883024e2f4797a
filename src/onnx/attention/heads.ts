// Moves between attention's two layouts, [rows, heads, length, size] and [rows, length, heads × size].

import type { Tensor } from '../../index.js';
import { type AttentionOptions, attention } from '../../nn/index.js';
import type { Node } from '../node.js';

export function splitHeads(x: Tensor, heads: number): Tensor {
  const [rows, length, width] = x.lengths;
  if (!(heads > 0 && Number(width) % heads === 0))
    throw new RangeError(`${heads} heads do not divide a width of ${width}.`);
  return x.reshape([rows, length, heads, width.div(heads)]).transpose(1, 2);
}

export function mergeHeads(x: Tensor): Tensor {
  const [rows, heads, length, size] = x.lengths;
  return x.transpose(1, 2).reshape([rows, length, heads.mul(size)]);
}

/**
 * All are split by heads, and a mask broadcasts over the keys too. The result lies in memory with its heads side by side,
 * so merging them copies nothing.
 */
export function attendByHeads(node: Node, q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): Tensor {
  const heads = Number(q.lengths[1]);
  const given = options.mask?.shape.length === 0 ? options.mask.reshape([1]) : options.mask;
  const mask = given?.lengths.at(-1)?.equals(1) ? given.broadcastTo(given.lengths.with(-1, k.lengths[2])) : given;
  return splitHeads(attention(mergeHeads(q), k, v, { ...options, heads, mask, precision: node.precision }), heads);
}
