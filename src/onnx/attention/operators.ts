// The operators that are attention as a whole: the standard one, and those of onnxruntime.

import { isFloat } from '../../base/dtype.js';
import { Length } from '../../base/length.js';
import { concat, stack, type Tensor } from '../../index.js';
import { rotary } from '../../nn/index.js';
import type { Node, NodeProto, Operator } from '../node.js';
import { attendByHeads, mergeHeads, splitHeads } from './heads.js';
import { repeated, type Settings, scoresOf, weightsOf } from './scores.js';

/** The operator, which refuses a node that has one of these inputs, or one of these attributes at other than its default. */
function lacking(
  inputs: Readonly<Record<number, string>>,
  attributes: readonly string[],
  operator: Operator,
): Operator {
  const check = (node: NodeProto): string | undefined => {
    const input = Object.entries(inputs).find(([index]) => node.inputs[Number(index)])?.[1];
    const attribute = attributes.find((name) => ![undefined, 0, 'NONE'].includes(node.attributes.get(name) as number));
    return input ? `with the input ${input}` : attribute && `with the attribute ${attribute}`;
  };
  return Object.assign(operator, { check });
}

const byHeads = (x: Tensor, heads: () => number): Tensor => (x.shape.length === 3 ? splitHeads(x, heads()) : x);
const appended = (past: Tensor | undefined, next: Tensor): Tensor => (past ? concat([past, next], 2) : next);
/** An attribute for which zero means that it is not set. */
const setting = (node: Node, name: string): number | undefined => node.float(name, 0) || undefined;

/** A mask with fewer keys than there are hides the rest. */
function covering(mask: Tensor | undefined, keys: Length): Tensor | undefined {
  const own = mask?.lengths.at(-1);
  if (!mask || !own || own.atLeast(keys)) return mask;
  return mask.pad([[0, Number(keys.sub(own))]], { value: mask.dtype === 'bool' ? 0 : -Infinity });
}

function standard(node: Node): (Tensor | undefined)[] {
  const q = byHeads(node.tensor(0), () => node.int('q_num_heads'));
  const [k, v] = [1, 2].map((input) =>
    appended(
      node.optional(input + 3),
      byHeads(node.tensor(input), () => node.int('kv_num_heads')),
    ),
  );
  const [before, after] = ['left', 'right']
    .map((side) => node.int(`${side}_window_size`, -1))
    .map((size) => (size < 0 ? Infinity : size));
  const [given, lengths] = [node.optional(3), node.optional(6)];
  const settings: Settings = {
    mask: covering(
      given && given.dtype !== 'bool' && !isFloat(given.dtype) ? given.cast(q.dtype) : given,
      k.lengths[2],
    ),
    causal: node.int('is_causal', 0) !== 0,
    window: [before, after],
    offset: node.has(4) ? node.lengths(4)[2] : (lengths?.sub(q.lengths[2]) ?? 0),
    lengths,
    softCap: setting(node, 'softcap'),
    scale: node.hasAttribute('scale') ? node.float('scale') : undefined,
  };
  const y = attendByHeads(node, q, k, v.dtype === q.dtype ? v : v.cast(q.dtype), settings);
  const outputs = [node.lengths(0).length === 3 ? mergeHeads(y) : y, k, v];
  if (!node.wants(3)) return outputs;
  const steps = scoresOf(node, q, k, settings);
  return [...outputs, (steps[node.int('qk_matmul_output_mode', 0)] ?? weightsOf(steps[2])).cast(q.dtype)];
}

/** Which keys each row may see, from any of the forms that onnxruntime takes. */
function keptKeys(node: Node, mask: Tensor, [rows, , queries]: readonly Length[], keys: Length): Tensor {
  const rank = mask.shape.length;
  if (rank === 4) return mask.slice(2, keys.sub(queries), keys).slice(3, 0, keys).gt(0);
  if (rank > 1) return (rank === 2 ? mask.unsqueeze(1) : mask).unsqueeze(1).gt(0);
  const places = node.device.arange(keys);
  const part = (index: number): Tensor => mask.slice(0, rows.mul(index), rows.mul(index + 1)).reshape([rows, 1, 1, 1]);
  const early = places.lt(part(0));
  return mask.lengths[0].equals(rows.mul(2)) ? early.and(places.ge(part(1))) : early;
}

/** What onnxruntime's Attention and MultiHeadAttention share. A key that is masked has a low score added, and is not dropped. */
function settingsOf(
  node: Node,
  q: Tensor,
  k: Tensor,
  offset: Length | number,
  inputs: [mask: number, bias: number],
): Settings {
  const [given, bias] = inputs.map((input) => node.optional(input));
  const low = node.device.full([], node.float('mask_filter_value', -10_000), 'f32');
  const added = given && keptKeys(node, given, q.lengths, k.lengths[2]).where(0, low);
  const causal = node.int('unidirectional', 0) !== 0 && !q.lengths[2].equals(1);
  return { mask: added && bias ? added.add(bias) : (added ?? bias), causal, offset, scale: setting(node, 'scale') };
}

function projecting(node: Node): Tensor[] {
  const projected = node.tensor(0).matmul(node.tensor(1), { bias: node.optional(2), precision: node.precision });
  const sizes = node.ints('qkv_hidden_sizes', []);
  const [q, ...next] = projected
    .split(sizes.length > 0 ? sizes : 3, -1)
    .map((x) => splitHeads(x, node.int('num_heads')));
  const past = node.optional(4);
  const [k, v] = next.map((x, i) => appended(past?.select(0, i), x));
  const y = mergeHeads(attendByHeads(node, q, k, v, settingsOf(node, q, k, past?.lengths[3] ?? 0, [3, 5])));
  return node.wants(1) ? [y, stack([k, v])] : [y];
}

function multiHead(node: Node): Tensor[] {
  const heads = node.int('num_heads');
  // A packed operand is [rows, length, heads, parts, size].
  const parts = [0, 1, 2].flatMap((input) => {
    const x = node.optional(input);
    if (x?.shape.length !== 5) return x ? [byHeads(x, () => heads)] : [];
    return x.split(x.shape[3], 3).map((part) => part.squeeze(3).transpose(1, 2));
  });
  if (parts.length !== 3) throw new RangeError('It needs queries, keys and values.');
  const widths = parts.map(({ shape }) => heads * shape[3]);
  const biases = node
    .optional(3)
    ?.split(widths)
    .map((bias) => bias.reshape([heads, 1, -1]));
  // Keys and values that come split by heads are a cache, which has had its bias added.
  const isCache = node.has(1) && node.lengths(1).length === 4;
  const [q, ...next] = parts.map((x, i) => (biases && (i === 0 || !isCache) ? x.add(biases[i]) : x));
  const [k, v] = next.map((x, i) => appended(node.optional(6 + i), x));
  const settings = settingsOf(node, q, k, node.has(6) ? node.lengths(6)[2] : 0, [4, 5]);
  const outputs = [mergeHeads(attendByHeads(node, q, k, v, settings)), k, v];
  return node.wants(3) ? [...outputs, scoresOf(node, q, k, settings)[2].cast(q.dtype)] : outputs;
}

/** A cache of `total` positions, with each row's new ones from its own start, and zeros after them. */
function updated(node: Node, past: Tensor | undefined, next: Tensor, starts: Tensor, total: Length): Tensor {
  const [rows, heads, count, size] = next.lengths;
  const kept = past?.lengths[2] ?? Length.of(0);
  if (kept.equals(0) && total.equals(count)) return next;
  const grows = total.equals(kept.add(count));
  const length = grows ? kept.add(count) : kept.atLeast(total) ? kept : total;
  const room = (): Tensor => node.device.zeros([rows, heads, length.sub(kept), size], next.dtype);
  const old = past && length.equals(kept) ? past : appended(past, grows ? next : room());
  const places = node.device
    .arange(length)
    .unsqueeze(1)
    .sub(starts.reshape([rows, 1, 1, 1]));
  const moved = count.equals(1)
    ? next
    : next.takeAlong(places.clamp(0, count.sub(1)).broadcastTo([rows, heads, length, size]), 2);
  return places.lt(0).where(old, places.lt(count).where(moved, 0));
}

function groupQuery(node: Node): Tensor[] {
  const [heads, kvHeads] = [node.int('num_heads'), node.int('kv_num_heads')];
  const counts = [heads, kvHeads, kvHeads];
  let [q, k, v] = node.has(1)
    ? counts.map((count, input) => splitHeads(node.tensor(input), count))
    : splitHeads(node.tensor(0), heads + 2 * kvHeads).split(counts, 1);
  const count = q.lengths[2];
  const lengths = node.tensor(5).reshape([-1]).add(1);
  // Only a first prompt has rows that are shorter than the queries, and their padding is on the right.
  const starts = lengths.sub(count).maximum(0);
  if (node.has(14)) {
    const epsilonOf = (name: string): number => node.float(`${name}_norm_epsilon`, node.float('qk_norm_epsilon', 1e-6));
    [q, k] = [q, k].map((x, i) => x.rmsNorm({ scale: node.tensor(14 + i), epsilon: epsilonOf('qk'[i]) }));
  }
  if (node.int('do_rotary', 0)) {
    const positions = node.optional(9) ?? starts.unsqueeze(1).add(node.device.arange(count));
    const options = { positions, interleaved: node.int('rotary_interleaved', 0) !== 0 };
    [q, k] = [q, k].map((x) => rotary(x, node.tensor(7), node.tensor(8), options));
  }
  const total = Length.of(node.counts(6)[0]);
  [k, v] = [k, v].map((x, i) => updated(node, node.optional(3 + i), x, starts, total));
  const window = node.int('local_window_size', -1);
  const settings: Settings = {
    mask: covering(node.optional(10), k.lengths[2]),
    causal: node.int('causal', 1) !== 0,
    window: [window > 0 ? window - 1 : Infinity, Infinity],
    offset: starts,
    lengths,
    softCap: setting(node, 'softcap'),
    scale: setting(node, 'scale'),
  };
  const sinks = node.optional(11) ?? (node.int('smooth_softmax', 0) === 1 ? node.device.zeros([1]) : undefined);
  if (sinks === undefined) return [mergeHeads(attendByHeads(node, q, k, v, settings)), k, v];
  const weights = weightsOf(scoresOf(node, q, k, settings)[2], sinks).cast(v.dtype);
  return [mergeHeads(weights.matmul(repeated(v, q.lengths[1]), { precision: node.precision })), k, v];
}

export const ATTENTION: Readonly<Record<string, Operator>> = {
  Attention: standard,
  'com.microsoft.Attention': lacking(
    { 6: 'past_sequence_length' },
    ['do_rotary', 'past_present_share_buffer'],
    projecting,
  ),
  'com.microsoft.MultiHeadAttention': lacking({ 8: 'past_sequence_length', 9: 'cache_indirection' }, [], multiHead),
  'com.microsoft.GroupQueryAttention': lacking(
    { 16: 'query_seqlens' },
    ['k_quant_type', 'v_quant_type', 'sliding_window_cache', 'qk_output'],
    groupQuery,
  ),
};
