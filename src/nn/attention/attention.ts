// Scaled dot-product attention, with the meaning of ONNX's Attention.

import { checkOptions } from '../../base/options.js';
import { concat, customOp, scope, type Tensor } from '../../index.js';
import { checkTensor } from '../operands.js';
import { type AttentionOptions, checkHeads, describeAttention, type Heads } from './describe.js';
import { plainAttention } from './plain.js';
import { plainGradients } from './plain-gradient.js';
import { type Problem, type Results, wideOf } from './problem.js';
import { splitAttention, suitsSplitting } from './split.js';
import { suitsTiles, tiledAttention } from './tiled.js';
import { tiledGradients } from './tiled-gradient.js';

/** Keys and values of shape [rows, kvHeads, length, size]. */
export interface KeysAndValues {
  readonly key: Tensor;
  readonly value: Tensor;
}

const OPERANDS = ['q', 'k', 'v', 'mask', 'lengths', 'offsets'];
const OPTIONS = ['mask', 'causal', 'offset', 'lengths', 'scale', 'heads', 'kvHeads', 'past'];

function resultsFor({ stream, form, rows, sizes: { heads, queries } }: Problem, splits: boolean): Results {
  const shape = form.PACKED_QUERIES
    ? [rows, queries, heads * form.VALUE_SIZE]
    : [rows, heads, queries, form.VALUE_SIZE];
  const out = stream.empty(form.TYPE, rows * heads * queries * form.VALUE_SIZE).asTensor(shape);
  return { out, normalisers: splits ? out : stream.empty(wideOf(form), 2 * rows * heads * queries).asTensor() };
}

const splits = (problem: Problem): boolean => problem.stream.device.info.parallel && suitsSplitting(problem);
const tiles = (problem: Problem): boolean => problem.stream.device.info.parallel && suitsTiles(problem);

function whole(problem: Problem): Results {
  const results = resultsFor(problem, false);
  if (results.out.size > 0) (tiles(problem) ? tiledAttention : plainAttention)(problem, results);
  return results;
}

/** The problem's input tensors are passed again as separate operands, so that autograd tracks them. */
const solve = customOp({
  name: 'attention',
  forward(problem: Problem, ..._: (Tensor | undefined)[]): [Tensor, ...Tensor[]] {
    if (!splits(problem)) return Object.values(whole(problem)) as [Tensor, Tensor];
    const { out } = resultsFor(problem, true);
    if (out.size > 0) splitAttention(problem, out);
    return [out];
  },
  gradient(grad, { inputs: [described, ...operands], output, saved, needed }) {
    const inputs = Object.fromEntries(OPERANDS.flatMap((name, i) => (operands[i] ? [[name, operands[i]]] : [])));
    const problem = { ...described, inputs };
    const { form, rows, sizes } = problem;
    const wide = wideOf(form);
    const dots = grad
      .cast(wide)
      .mul(output)
      .reshape([rows * sizes.heads * sizes.queries, form.VALUE_SIZE])
      .sum(1);
    const given = { grad, dots, normalisers: saved[0] ?? whole(problem).normalisers };
    const forMask = needed[1 + OPERANDS.indexOf('mask')];
    return [
      undefined,
      ...(tiles(problem) && !forMask ? tiledGradients(problem, given) : plainGradients(problem, given, forMask)),
    ];
  },
});

function attend(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): Tensor {
  const problem = describeAttention(q, k, v, options);
  return solve(problem, ...OPERANDS.map((name) => problem.inputs[name]));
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
