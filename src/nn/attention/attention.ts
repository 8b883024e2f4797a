// Scaled dot-product attention, with the meaning of ONNX's Attention.

import { concat, scope, type Tensor } from '../../index.js';
import { checkOptions, checkTensor } from '../operands.js';
import { type AttentionOptions, checkHeads, describeAttention, type Heads } from './describe.js';
import { plainAttention } from './plain.js';
import { splitAttention, suitsSplitting } from './split.js';
import { suitsTiles, tiledAttention } from './tiled.js';

/** Keys and values of shape [rows, kvHeads, length, size]. */
export interface KeysAndValues {
  readonly key: Tensor;
  readonly value: Tensor;
}

const OPTIONS = ['mask', 'causal', 'offset', 'lengths', 'scale', 'heads', 'kvHeads', 'past'];

function attend(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): Tensor {
  const problem = describeAttention(q, k, v, options);
  const { stream, form, rows, sizes } = problem;
  const { heads, queries } = sizes;
  const shape = form.PACKED_QUERIES
    ? [rows, queries, heads * form.VALUE_SIZE]
    : [rows, heads, queries, form.VALUE_SIZE];
  const out = stream.empty(form.TYPE, rows * heads * queries * form.VALUE_SIZE).asTensor(shape);
  if (out.size === 0) return out;
  if (!stream.device.info.parallel) plainAttention(problem, out);
  else if (suitsSplitting(problem)) splitAttention(problem, out);
  else if (suitsTiles(problem)) tiledAttention(problem, out);
  else plainAttention(problem, out);
  return out;
}

function append(past: Tensor, next: Tensor, { rows, heads, length, size }: Heads): Tensor {
  const split = next.shape.length === 3 ? next.reshape([rows, length, heads, size]).transpose(1, 2) : next;
  return concat([checkTensor(past, "attention: each of the past's key and value"), split], 2);
}

/**
 * Each of q, k and v is [rows, heads, length, size], or [rows, length, heads × size]; the result is laid out as q is.
 * Several query heads may share a key head. A query that sees no key gives zeros.
 */
export function attention(q: Tensor, k: Tensor, v: Tensor, options?: AttentionOptions): Tensor;
/** With a `past`, the keys and values are appended to it, and returned as `present`. */
export function attention(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  options: AttentionOptions & { past: KeysAndValues },
): { output: Tensor; present: KeysAndValues };
export function attention(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  options: AttentionOptions & { past?: KeysAndValues } = {},
): Tensor | { output: Tensor; present: KeysAndValues } {
  checkOptions(options, OPTIONS, 'attention');
  const { past } = options;
  return scope(() => {
    if (past === undefined) return attend(q, k, v, options);
    if (options.lengths)
      throw new TypeError('attention takes either a past, which grows, or the lengths of a fixed cache.');
    const [, key, value] = checkHeads(q, k, v, options);
    const present = { key: append(past.key, k, key), value: append(past.value, v, value) };
    return {
      output: attend(q, present.key, present.value, { ...options, offset: options.offset ?? past.key.shape[2] }),
      present,
    };
  });
}
