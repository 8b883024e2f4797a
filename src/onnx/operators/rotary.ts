// Rotary position embeddings, in ONNX's form and in onnxruntime's.

import type { Tensor } from '../../index.js';
import { rotary } from '../../nn/index.js';
import type { Node } from '../node.js';
import { flag, type Operators, rankOf } from './operands.js';

/** Columns of the tables past the rotated part of a head are not used. */
function rotate(node: Node, tables: Tensor[], positions: Tensor | undefined, heads: number): Tensor {
  const pairs = node.int('rotary_embedding_dim', 0) / 2;
  const [cos, sin] = tables.map((table) => (pairs > 0 ? table.slice(-1, 0, pairs) : table));
  return rotary(node.tensor(0), cos, sin, { positions, interleaved: flag(node, 'interleaved'), heads });
}

/** One position stands for the first of a run. Without `num_heads`, the tables give a head's size. */
function microsoftRotary(node: Node): Tensor {
  const [x, given, cos, sin] = node.tensors();
  const [rows, length] = [x.lengths[0], x.lengths[rankOf(x) - 2]];
  const positions = rankOf(given) < 2 ? node.device.arange(length).add(given) : given;
  const heads = node.int('num_heads', 0) || (rankOf(x) === 3 ? x.shape[2] / (2 * cos.shape[1]) : x.shape[1]);
  return rotate(node, [cos, sin], positions.broadcastTo([rows, length]), heads);
}

export const ROTARY: Operators = {
  RotaryEmbedding: (node) => rotate(node, [node.tensor(1), node.tensor(2)], node.optional(3), node.int('num_heads', 0)),
  'com.microsoft.RotaryEmbedding': microsoftRotary,
};
