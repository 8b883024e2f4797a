// Attention's gradients, in one kernel with a thread for each query and one with a thread for each key. Both recompute
// the attention weights.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Tensor, type Thread } from '../../index.js';
import {
  type Arguments,
  type Backward,
  backwardSchemaOf,
  constantsOf,
  type Form,
  gradientsFor,
  HELPERS,
  type Problem,
  type Shared,
  wideOf,
} from './problem.js';

type Given = Arguments<keyof Backward | 'dq' | 'dk' | 'dv' | 'dScores'>;
type Fixed = Shared & { weightOf: typeof weightOf; slopeOf: typeof slopeOf; KEEPS_SCORES: boolean };

function weightOf(
  a: Given,
  t: Thread,
  c: Fixed,
  query: number,
  key: number,
  row: number,
  head: number,
  i: number,
  j: number,
): number {
  let dot = 0;
  // Sums in the same order as the forward kernel, since a last-bit difference in a large score changes its weight a
  // lot.
  for (let d = 0; d < c.SIZE; d++) dot += a.q[query * c.SIZE + d] * a.scale * a.k[key * c.SIZE + d];
  const below = c.masked(a, t, c, dot, row, head, i, j) - a.normalisers[2 * query];
  return Math.exp(Math.min(below, 0)) * a.normalisers[2 * query + 1];
}

/** The gradient of a score, divided by its attention weight. */
function slopeOf(a: Given, c: Fixed, query: number, key: number): number {
  let dot = 0;
  for (let d = 0; d < c.VALUE_SIZE; d++) dot += a.grad[query * c.VALUE_SIZE + d] * a.v[key * c.VALUE_SIZE + d];
  return dot - a.dots[query];
}

function forQuery(a: Given, t: Thread, c: Fixed): void {
  const i = t.i32(t.global.x % a.queries);
  const pair = Math.trunc(t.global.x / a.queries);
  const head = t.i32(pair % a.heads);
  const row = Math.trunc(pair / a.heads);
  const keys = c.keysOf(a, t, c, row);
  const end = c.endOf(a, c, keys, c.offsetOf(a, t, c, row, keys) + i);
  const query = c.queryAt(a, t, c, row, head, i);
  const first = c.keyAt(a, t, c, row, head, 0);
  const step = c.keyAt(a, t, c, row, head, 1) - first;
  const sum = t.array(c.WIDE, c.SIZE);
  for (let j = 0; j < end; j++) {
    const key = first + j * step;
    const weight = c.weightOf(a, t, c, query, key, row, head, i, j);
    if (weight === 0) continue;
    const dScore = weight * c.slopeOf(a, c, query, key);
    if (c.KEEPS_SCORES) a.dScores[t.global.x * a.maskKeys + j] = dScore;
    for (let d = 0; d < c.SIZE; d++) sum[d] += dScore * a.k[key * c.SIZE + d];
  }
  for (let d = 0; d < c.SIZE; d++) a.dq[query * c.SIZE + d] = sum[d] * a.scale;
}

function forKey(a: Given, t: Thread, c: Fixed): void {
  const j = t.i32(t.global.x % a.keys);
  const firstPair = Math.trunc(t.global.x / a.keys) * a.group;
  const firstHead = t.i32(firstPair % a.heads);
  const row = Math.trunc(firstPair / a.heads);
  const keys = c.keysOf(a, t, c, row);
  const offset = c.offsetOf(a, t, c, row, keys);
  const key = c.keyAt(a, t, c, row, firstHead, j);
  const dk = t.array(c.WIDE, c.SIZE);
  const dv = t.array(c.WIDE, c.VALUE_SIZE);
  for (let head = firstHead; head < firstHead + a.group; head++) {
    for (let i = 0; i < a.queries; i++) {
      if (j >= c.endOf(a, c, keys, offset + i)) continue;
      const query = c.queryAt(a, t, c, row, head, i);
      const weight = c.weightOf(a, t, c, query, key, row, head, i, j);
      if (weight === 0) continue;
      const dScore = weight * c.slopeOf(a, c, query, key);
      for (let d = 0; d < c.SIZE; d++) dk[d] += dScore * a.q[query * c.SIZE + d];
      for (let d = 0; d < c.VALUE_SIZE; d++) dv[d] += weight * a.grad[query * c.VALUE_SIZE + d];
    }
  }
  for (let d = 0; d < c.SIZE; d++) a.dk[key * c.SIZE + d] = dk[d] * a.scale;
  for (let d = 0; d < c.VALUE_SIZE; d++) a.dv[key * c.VALUE_SIZE + d] = dv[d];
}

const kernelsFor = memoise((form: Form, KEEPS_SCORES: boolean) => {
  const array = `${form.TYPE}[]` as const;
  const options = {
    helpers: { ...HELPERS, weightOf, slopeOf },
    constants: { ...constantsOf(form), KEEPS_SCORES },
    maxThreads: 64,
  };
  const scores = KEEPS_SCORES && { dScores: `${wideOf(form)}[]` as const };
  return {
    queries: kernel({ ...backwardSchemaOf(form), dq: array, ...scores }, forQuery as never, {
      ...options,
      name: 'attentionQueryGradient',
    }),
    keys: kernel({ ...backwardSchemaOf(form), dk: array, dv: array }, forKey as never, {
      ...options,
      name: 'attentionKeyGradient',
    }),
  };
});

/** The gradients of q, k and v. With `forMask`, also that of the mask, which equals the gradient of the scores. */
export function plainGradients(problem: Problem, backward: Backward, forMask: boolean): Tensor[] {
  const { stream, form, rows, sizes, inputs } = problem;
  const [dq, dk, dv] = gradientsFor(problem);
  const { heads, group, queries, keys, maskKeys } = sizes;
  const scores = forMask && {
    dScores: stream.zeros(wideOf(form), rows * heads * queries * maskKeys).asTensor([rows, heads, queries, maskKeys]),
  };
  const kernels = kernelsFor(form, forMask);
  const args = { ...inputs, ...sizes, ...backward };
  stream.launch(kernels.queries, { threads: rows * heads * queries, block: 64 }, { ...args, dq, ...scores } as never);
  stream.launch(kernels.keys, { threads: (rows * heads * keys) / group, block: 64 }, { ...args, dk, dv } as never);
  return scores ? [dq, dk, dv, scores.dScores] : [dq, dk, dv];
}
