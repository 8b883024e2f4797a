// Attention with a thread for each query, which serves any type and size.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread } from '../../index.js';
import {
  type Arguments,
  constantsOf,
  type Form,
  HELPERS,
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
  const keys = c.keysOf(a, t, c, row);
  const end = c.endOf(a, c, keys, c.offsetOf(a, t, c, row, keys) + i);
  const at = c.queryAt(a, t, c, row, head, i);
  const first = c.keyAt(a, t, c, row, head, 0);
  const step = c.keyAt(a, t, c, row, head, 1) - first;
  const query = t.array(WIDE, SIZE);
  const sum = t.array(WIDE, VALUE_SIZE);
  for (let d = 0; d < SIZE; d++) query[d] = a.q[at * SIZE + d] * a.scale;
  let highest = -Infinity;
  let total = 0;
  for (let j = 0; j < end; j++) {
    const key = first + j * step;
    let dot = 0;
    for (let d = 0; d < SIZE; d += RUN) {
      if (RUN === 1) dot += query[d] * a.k[key * SIZE + d];
      else {
        const run = t.load(a.k, key * SIZE + d, RUN);
        for (let e = 0; e < RUN; e++) dot += query[d + e] * run[e];
      }
    }
    const score = c.masked(a, t, c, dot, row, head, i, j);
    if (score === -Infinity) continue;
    if (score > highest) {
      const shrink = Math.exp(highest - score);
      for (let d = 0; d < VALUE_SIZE; d++) sum[d] *= shrink;
      total *= shrink;
      highest = score;
    }
    const weight = Math.exp(score - highest);
    total += weight;
    for (let d = 0; d < VALUE_SIZE; d += RUN) {
      if (RUN === 1) sum[d] += weight * a.v[key * VALUE_SIZE + d];
      else {
        const run = t.load(a.v, key * VALUE_SIZE + d, RUN);
        for (let e = 0; e < RUN; e++) sum[d + e] += weight * run[e];
      }
    }
  }
  for (let d = 0; d < VALUE_SIZE; d++) a.out[at * VALUE_SIZE + d] = total === 0 ? 0 : sum[d] / total;
  a.normalisers[2 * at] = total === 0 ? 0 : highest;
  a.normalisers[2 * at + 1] = total === 0 ? 0 : 1 / total;
}

const kernelFor = memoise((form: Form, RUN: number) =>
  kernel({ ...schemaOf(form), out: `${form.TYPE}[]`, normalisers: `${wideOf(form)}[]` }, attend as never, {
    name: 'attention',
    helpers: HELPERS,
    constants: { ...constantsOf(form), RUN },
    maxThreads: 64,
  }),
);

export function plainAttention({ stream, form, rows, sizes, inputs }: Problem, results: Results): void {
  const run = stream.device.kind !== 'cpu' && form.SIZE % 4 === 0 && form.VALUE_SIZE % 4 === 0 ? 4 : 1;
  const shape = { threads: rows * sizes.heads * sizes.queries, block: 64 };
  stream.launch(kernelFor(form, run), shape, { ...inputs, ...sizes, ...results } as never);
}
