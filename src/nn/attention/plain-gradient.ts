// Attention's gradients, in one kernel with a thread for each query and one with a thread for each key. Both recompute
// the attention weights.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread } from '../../index.js';
import {
  type Arguments,
  type Backward,
  constantsOf,
  type Form,
  type Gradients,
  HELPERS,
  type Launch,
  launchOf,
  type Problem,
  type Shared,
  type Strides,
  schemaOf,
  stridesSchema,
  wideOf,
} from './problem.js';

type Given = Arguments<keyof Backward | 'dots' | 'dq' | 'dk' | 'dv' | 'dScores'> & Strides<'dq' | 'dk' | 'dv'>;
type Own = { scoreOf: typeof scoreOf; weightOf: typeof weightOf; slopeOf: typeof slopeOf; bendOf: typeof bendOf };
type Fixed = Shared & Own & { KEEPS_SCORES: boolean };

/** Sums in the same order as the forward kernel, since a last-bit difference in a large score changes its weight a lot. */
function scoreOf(a: Given, c: Fixed, query: number, key: number): number {
  let dot = 0;
  for (let d = 0; d < c.SIZE; d++) dot += a.q[query + d] * a.scale * a.k[key + d];
  return c.capped(a, c, dot);
}

/** `number` counts the query among all, and `entry` is the subscript in the mask. */
function weightOf(a: Given, c: Fixed, score: number, number: number, entry: number): number {
  const below = (c.MASKED ? c.withMask(c, score, a.mask[entry]) : score) - a.normalisers[number];
  return Math.exp(Math.min(below, 0) - a.normalisers[a.dots.length + number]);
}

/** The gradient of a score, divided by its attention weight. */
function slopeOf(a: Given, c: Fixed, result: number, value: number, dot: number): number {
  let sum = 0;
  for (let d = 0; d < c.VALUE_SIZE; d++) sum += a.grad[result + d] * a.v[value + d];
  return sum - dot;
}

/** The derivative of the soft cap. */
function bendOf(a: Given, c: Fixed, score: number): number {
  return c.CAPPED ? 1 - (score / a.cap) ** 2 : 1;
}

/** Also writes `dots`: for each query, the dot product of its output with that output's gradient. */
function forQuery(a: Given, t: Thread, c: Fixed): void {
  const i = t.i32(t.global.x % a.queries);
  const pair = Math.trunc(t.global.x / a.queries);
  const head = t.i32(pair % a.heads);
  const row = Math.trunc(pair / a.heads);
  const own = Math.trunc(head / a.group);
  const keys = c.keysOf(a, t, c, row);
  const position = c.offsetOf(a, t, c, row, keys) + i;
  const end = c.endOf(a, c, keys, position);
  const query = c.at(t, row, a.qRow, head, a.qHead, i, a.qStep);
  const result = c.at(t, row, a.outRow, head, a.outHead, i, a.outStep);
  const entries = c.at(t, row, a.maskRow, head, a.maskHead, i, a.maskStep);
  let dot = 0;
  for (let d = 0; d < c.VALUE_SIZE; d++) dot += a.grad[result + d] * a.out[result + d];
  a.dots[t.global.x] = dot;
  const sum = t.array(c.WIDE, c.SIZE);
  for (let j = c.startOf(a, c, position); j < end; j++) {
    const key = c.keyAt(a, t, c, false, row, own, j);
    const score = c.scoreOf(a, c, query, key);
    const weight = c.weightOf(a, c, score, t.global.x, entries + j);
    if (weight === 0) continue;
    const dScore = weight * c.slopeOf(a, c, result, c.keyAt(a, t, c, true, row, own, j), dot);
    if (c.KEEPS_SCORES) a.dScores[t.global.x * a.maskKeys + j] = dScore;
    const dDot = dScore * c.bendOf(a, c, score);
    for (let d = 0; d < c.SIZE; d++) sum[d] += dDot * a.k[key + d];
  }
  const to = c.at(t, row, a.dqRow, head, a.dqHead, i, a.dqStep);
  for (let d = 0; d < c.SIZE; d++) a.dq[to + d] = sum[d] * a.scale;
}

function forKey(a: Given, t: Thread, c: Fixed): void {
  const j = t.i32(t.global.x % a.keys);
  const firstPair = Math.trunc(t.global.x / a.keys) * a.group;
  const firstHead = t.i32(firstPair % a.heads);
  const row = Math.trunc(firstPair / a.heads);
  const own = Math.trunc(firstHead / a.group);
  const keys = c.keysOf(a, t, c, row);
  const offset = c.offsetOf(a, t, c, row, keys);
  const key = c.keyAt(a, t, c, false, row, own, j);
  const value = c.keyAt(a, t, c, true, row, own, j);
  const dk = t.array(c.WIDE, c.SIZE);
  const dv = t.array(c.WIDE, c.VALUE_SIZE);
  for (let head = firstHead; head < firstHead + a.group; head++) {
    for (let i = 0; i < a.queries; i++) {
      if (j >= c.endOf(a, c, keys, offset + i) || j < c.startOf(a, c, offset + i)) continue;
      const number = (t.index(row) * a.heads + head) * a.queries + i;
      const query = c.at(t, row, a.qRow, head, a.qHead, i, a.qStep);
      const score = c.scoreOf(a, c, query, key);
      const entry = c.MASKED ? c.at(t, row, a.maskRow, head, a.maskHead, i, a.maskStep) + j : 0;
      const weight = c.weightOf(a, c, score, number, entry);
      if (weight === 0) continue;
      const result = c.at(t, row, a.outRow, head, a.outHead, i, a.outStep);
      const dDot = weight * c.slopeOf(a, c, result, value, a.dots[number]) * c.bendOf(a, c, score);
      for (let d = 0; d < c.SIZE; d++) dk[d] += dDot * a.q[query + d];
      for (let d = 0; d < c.VALUE_SIZE; d++) dv[d] += weight * a.grad[result + d];
    }
  }
  const toKey = c.at(t, row, a.dkRow, own, a.dkHead, j, a.dkStep);
  const toValue = c.at(t, row, a.dvRow, own, a.dvHead, j, a.dvStep);
  for (let d = 0; d < c.SIZE; d++) a.dk[toKey + d] = dk[d] * a.scale;
  for (let d = 0; d < c.VALUE_SIZE; d++) a.dv[toValue + d] = dv[d];
}

const kernelsFor = memoise((form: Form, KEEPS_SCORES: boolean) => {
  const [array, wide] = [`${form.TYPE}[]`, `${wideOf(form)}[]`] as const;
  const options = {
    helpers: { ...HELPERS, scoreOf, weightOf, slopeOf, bendOf },
    constants: { ...constantsOf(form), KEEPS_SCORES },
    maxThreads: 64,
  };
  const common = {
    ...schemaOf(form),
    ...stridesSchema('dq', 'dk', 'dv'),
    grad: array,
    out: array,
    normalisers: wide,
    dots: wide,
  };
  return {
    queries: kernel({ ...common, dq: array, ...(KEEPS_SCORES && { dScores: wide }) }, forQuery as never, {
      ...options,
      name: 'attentionQueryGradient',
      writes: ['dq', 'dScores', 'dots'],
    }),
    keys: kernel({ ...common, dk: array, dv: array }, forKey as never, {
      ...options,
      name: 'attentionKeyGradient',
      writes: ['dk', 'dv'],
    }),
  };
});

export function plainGradients(
  problem: Problem,
  backward: Backward,
  { arrays, strides, dScores }: Gradients,
): Launch[] {
  const { stream, form, sizes } = problem;
  const { rows, heads, group, queries, keys } = sizes;
  const kernels = kernelsFor(form, dScores !== undefined);
  const dots = stream.empty(wideOf(form), rows * heads * queries);
  const more = [backward, strides, arrays, { dots, dScores }];
  return [
    launchOf(kernels.queries, { threads: rows * heads * queries, block: 64 }, problem, ...more),
    launchOf(kernels.keys, { threads: (rows * heads * keys) / group, block: 64 }, problem, ...more),
  ];
}
