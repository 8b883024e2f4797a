// Flash attention on tensor cores. A block takes 64 queries and loops over tiles of keys, without storing the scores.

import { memoise } from '../../base/containers/memoise.js';
import { MMA_DTYPES } from '../../base/dtype.js';
import { kernel, type Thread } from '../../index.js';
import {
  type Arguments,
  constantsOf,
  type Form,
  HELPERS,
  type Numbers,
  type Problem,
  type Results,
  type Shared,
  schemaOf,
} from './problem.js';

export const WARPS = 4;
const LARGEST_SIZE = 128;

/**
 * Starts the block's asynchronous copy of `count` vectors, `step` apart, to shared memory from `row` on. The shared
 * rows are padded to avoid bank conflicts. Vectors past `last` are copies of it, so nothing beyond a row's length is
 * read.
 */
export function stage(
  t: Thread,
  c: { BLOCK: number },
  to: Numbers,
  row: number,
  from: Numbers,
  first: number,
  step: number,
  last: number,
  count: number,
  size: number,
): void {
  const runs = size >> 3;
  for (let turn = 0; turn < count * runs; turn += c.BLOCK) {
    const e = turn + t.i32(t.local.x & (c.BLOCK - 1));
    const vector = Math.trunc(e / runs);
    const column = (e % runs) * 8;
    if (vector < count)
      t.copy(
        to,
        (row + vector) * (size + 8) + column,
        from,
        (first + Math.min(vector, last) * step) * size + column,
        8,
      );
  }
}

function attend(
  a: Arguments<'out' | 'normalisers'>,
  t: Thread,
  c: Shared & { stage: typeof stage; KEYS: number; QUERIES: number; BLOCK: number },
): void {
  const { TYPE, SIZE, VALUE_SIZE, KEYS, QUERIES } = c;
  const qs = t.shared(TYPE, QUERIES * (SIZE + 8));
  const ks = t.shared(TYPE, KEYS * (SIZE + 8));
  const vs = t.shared(TYPE, KEYS * (VALUE_SIZE + 8));
  const weights = t.shared(TYPE, QUERIES * (KEYS + 8));
  const tiles = Math.ceil(a.queries / QUERIES);
  const pairs = Math.trunc(t.blocks.x / tiles);
  // The last queries see the most keys, so they start first.
  const start = t.i32(tiles - 1 - Math.trunc(t.block.x / pairs)) * QUERIES;
  const head = t.i32((t.block.x % pairs) % a.heads);
  const row = Math.trunc((t.block.x % pairs) / a.heads);
  const keys = c.keysOf(a, t, c, row);
  const offset = c.offsetOf(a, t, c, row, keys);
  const count = Math.min(QUERIES, a.queries - start);
  const end = c.endOf(a, c, keys, offset + start + count - 1);
  const firstQuery = c.queryAt(a, t, c, row, head, start);
  const queryStep = c.queryAt(a, t, c, row, head, start + 1) - firstQuery;
  const firstKey = c.keyAt(a, t, c, row, head, 0);
  const keyStep = c.keyAt(a, t, c, row, head, 1) - firstKey;
  c.stage(t, c, qs, 0, a.q, firstQuery, queryStep, count - 1, QUERIES, SIZE);
  if (end > 0) c.stage(t, c, ks, 0, a.k, firstKey, keyStep, end - 1, KEYS, SIZE);

  // A lane has two of the warp's queries, 8 apart, and two neighbouring columns in every 8.
  const top = t.i32(t.warp & 3) * 16;
  const mine = top + t.i32((t.lane >> 2) & 7);
  const left = t.i32(t.lane & 3) * 2;
  const sum = t.array('f32', VALUE_SIZE >> 1);
  const highest = [t.f32(-Infinity), -Infinity];
  const total = t.array('f32', 2);
  for (let from = t.i32(0); from < end; from += KEYS) {
    // The values arrive while the keys are in use, and the next keys while the values are.
    t.barrier();
    c.stage(t, c, vs, 0, a.v, firstKey + from * keyStep, keyStep, end - 1 - from, KEYS, VALUE_SIZE);
    const scores = t.array('f32', KEYS >> 1);
    for (let n = 0; n < KEYS >> 4; n++) {
      const tile = t.tile();
      t.mmaTransposed(tile, qs, top * (SIZE + 8), SIZE + 8, ks, n * 16 * (SIZE + 8), SIZE + 8, SIZE);
      for (let e = 0; e < 8; e++) scores[8 * n + e] = tile[e];
    }
    for (let half = 0; half < 2; half++) {
      const i = start + Math.min(mine + 8 * half, count - 1);
      const seen = c.endOf(a, c, keys, offset + i);
      let most = highest[half];
      for (let n = 0; n < KEYS >> 3; n++) {
        for (let e = 0; e < 2; e++) {
          const j = from + 8 * n + left + e;
          const score =
            j < seen ? t.f32(c.masked(a, t, c, scores[4 * n + 2 * half + e] * a.scale, row, head, i, j)) : -Infinity;
          scores[4 * n + 2 * half + e] = score;
          most = Math.max(most, score);
        }
      }
      most = Math.max(most, t.shuffleXor(most, 1));
      most = Math.max(most, t.shuffleXor(most, 2));
      const base = most === -Infinity ? 0 : most;
      const shrink = t.fastExp(highest[half] - base);
      highest[half] = most;
      total[half] *= shrink;
      for (let n = 0; n < VALUE_SIZE >> 3; n++) for (let e = 0; e < 2; e++) sum[4 * n + 2 * half + e] *= shrink;
      for (let n = 0; n < KEYS >> 3; n++) {
        const both = [t.fastExp(scores[4 * n + 2 * half] - base), t.fastExp(scores[4 * n + 2 * half + 1] - base)];
        total[half] += both[0] + both[1];
        t.store(weights, (mine + 8 * half) * (KEYS + 8) + 8 * n + left, both);
      }
    }
    t.barrier();
    const next = from + KEYS;
    if (next < end) c.stage(t, c, ks, 0, a.k, firstKey + next * keyStep, keyStep, end - 1 - next, KEYS, SIZE);
    for (let n = 0; n < VALUE_SIZE >> 4; n++) {
      const tile = t.tile();
      for (let e = 0; e < 8; e++) tile[e] = sum[8 * n + e];
      for (let j = 0; j < KEYS; j += 16) {
        t.mma(tile, weights, top * (KEYS + 8) + j, KEYS + 8, vs, j * (VALUE_SIZE + 8) + 16 * n, VALUE_SIZE + 8);
      }
      for (let e = 0; e < 8; e++) sum[8 * n + e] = tile[e];
    }
  }
  for (let half = 0; half < 2; half++) {
    let all = total[half] + t.shuffleXor(total[half], 1);
    all += t.shuffleXor(all, 2);
    const factor = all === 0 ? 0 : 1 / all;
    if (mine + 8 * half < count) {
      const vector = firstQuery + (mine + 8 * half) * queryStep;
      const at = vector * VALUE_SIZE + left;
      if (left === 0) t.store(a.normalisers, 2 * vector, [all === 0 ? 0 : highest[half], factor]);
      for (let n = 0; n < VALUE_SIZE >> 3; n++) {
        t.store(a.out, at + 8 * n, [sum[4 * n + 2 * half] * factor, sum[4 * n + 2 * half + 1] * factor]);
      }
    }
  }
}

const kernelFor = memoise((form: Form, block: number) =>
  kernel({ ...schemaOf(form), out: `${form.TYPE}[]`, normalisers: 'f32[]' }, attend as never, {
    name: 'tiledAttention',
    helpers: { ...HELPERS, stage },
    constants: {
      ...constantsOf(form),
      BLOCK: block,
      QUERIES: 16 * WARPS,
      KEYS: Math.max(form.SIZE, form.VALUE_SIZE) > 64 ? 32 : 64,
    },
    maxThreads: block,
  }),
);

export function suitsTiles({ form: { TYPE, SIZE, VALUE_SIZE } }: Problem): boolean {
  return MMA_DTYPES.includes(TYPE) && [SIZE, VALUE_SIZE].every((size) => size % 16 === 0 && size <= LARGEST_SIZE);
}

export function tiledAttention({ stream, form, rows, sizes, inputs }: Problem, results: Results): void {
  const block = WARPS * stream.device.info.warpSize;
  const blocks = rows * sizes.heads * Math.ceil(sizes.queries / (16 * WARPS));
  stream.launch(kernelFor(form, block), { blocks, block }, { ...inputs, ...sizes, ...results } as never);
}
