// Attention with a thread for each query, which serves any type and size.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread } from '../../index.js';
import {
  type Arguments,
  constantsOf,
  type Form,
  HELPERS,
  type Launch,
  launchOf,
  type Problem,
  type Results,
  type Shared,
  schemaOf,
  wideOf,
} from './problem.js';

function attend(a: Arguments<'out' | 'normalisers'>, t: Thread, c: Shared & { RUN: number }): void {
  const { SIZE, VALUE_SIZE, WIDE, RUN } = c;
  const i = t.i32(t.global.x % a.queries);
  const pair = Math.trunc(t.global.x / a.queries);
  const head = t.i32(pair % a.heads);
  const row = Math.trunc(pair / a.heads);
  const own = Math.trunc(head / a.group);
  const keys = c.keysOf(a, t, c, row);
  const position = c.offsetOf(a, t, c, row, keys) + i;
  const end = c.endOf(a, c, keys, position);
  const at = c.at(t, row, a.qRow, head, a.qHead, i, a.qStep);
  const entries = c.at(t, row, a.maskRow, head, a.maskHead, i, a.maskStep);
  const query = t.array(WIDE, SIZE);
  const sum = t.array(WIDE, VALUE_SIZE);
  for (let d = 0; d < SIZE; d++) query[d] = a.q[at + d] * a.scale;
  let highest = -Infinity;
  let total = 0;
  for (let j = c.startOf(a, c, position); j < end; j++) {
    const key = c.keyAt(a, t, c, false, row, own, j);
    let dot = 0;
    for (let d = 0; d < SIZE; d += RUN) {
      if (RUN === 1) dot += query[d] * a.k[key + d];
      else {
        const run = t.load(a.k, key + d, RUN);
        for (let e = 0; e < RUN; e++) dot += query[d + e] * run[e];
      }
    }
    const score = c.MASKED ? c.withMask(c, c.capped(a, c, dot), a.mask[entries + j]) : c.capped(a, c, dot);
    if (score === -Infinity) continue;
    if (score > highest) {
      const shrink = Math.exp(highest - score);
      for (let d = 0; d < VALUE_SIZE; d++) sum[d] *= shrink;
      total *= shrink;
      highest = score;
    }
    const weight = Math.exp(score - highest);
    const value = c.keyAt(a, t, c, true, row, own, j);
    total += weight;
    for (let d = 0; d < VALUE_SIZE; d += RUN) {
      if (RUN === 1) sum[d] += weight * a.v[value + d];
      else {
        const run = t.load(a.v, value + d, RUN);
        for (let e = 0; e < RUN; e++) sum[d + e] += weight * run[e];
      }
    }
  }
  const to = c.at(t, row, a.outRow, head, a.outHead, i, a.outStep);
  for (let d = 0; d < VALUE_SIZE; d++) a.out[to + d] = total === 0 ? 0 : sum[d] / total;
  a.normalisers[t.global.x] = total === 0 ? 0 : highest;
  a.normalisers[t.threads.x + t.global.x] = total === 0 ? 0 : Math.log(total);
}

const kernelFor = memoise((form: Form, RUN: number) =>
  kernel({ ...schemaOf(form), out: `${form.TYPE}[]`, normalisers: `${wideOf(form)}[]` }, attend as never, {
    name: 'attention',
    writes: ['out', 'normalisers'],
    helpers: HELPERS,
    constants: { ...constantsOf(form), RUN },
    maxThreads: 64,
  }),
);

export function plainAttention(problem: Problem, results: Results): Launch[] {
  const { stream, form, sizes } = problem;
  const run = stream.device.kind !== 'cpu' && form.SIZE % 4 === 0 && form.VALUE_SIZE % 4 === 0 ? 4 : 1;
  const shape = { threads: sizes.rows * sizes.heads * sizes.queries, block: 64 };
  return [launchOf(kernelFor(form, run), shape, problem, results)];
}
