// Attention for one query per row, or a few, as in flash decoding. The keys are split among blocks, and a second kernel merges
// the blocks' results.

import { memoise } from '../../base/containers/memoise.js';
import type { FloatDType } from '../../base/dtype.js';
import { kernel, type Tensor, type Thread } from '../../index.js';
import {
  type Arguments,
  constantsOf,
  type Form,
  HELPERS,
  launchOf,
  type Problem,
  type Shared,
  schemaOf,
} from './problem.js';

const LARGEST_SIZE = 256;
const MOST_SPLITS = 32;
/**
 * With at least this many keys in total, query heads that share a key head run in one block, which reads the keys once.
 */
const MANY_KEYS = 1 << 15;

interface Plan {
  /** Query heads in a block. */
  readonly HEADS: number;
  /** Those of a row. Each has blocks of its own, which run side by side and so share the keys in the L2 cache. */
  readonly QUERIES: number;
  readonly IS_SPLIT: boolean;
  readonly BLOCK: number;
  /** Threads that share a key, with 8 elements each. */
  readonly LANES: number;
}

/**
 * With several splits, each writes a partial result for a head: the weighted sum of values, the highest score and the
 * total weight.
 */
function attend(a: Arguments<'out'>, t: Thread, c: Shared & Plan & { TEAMS: number }): void {
  const { SIZE, HEADS, QUERIES, IS_SPLIT, LANES, TEAMS } = c;
  const splits = IS_SPLIT ? t.i32(t.blocks.y) : 1;
  const head = t.i32((t.block.x * HEADS) % a.heads);
  const row = Math.trunc((t.block.x * HEADS) / (QUERIES > 1 ? a.heads * QUERIES : a.heads));
  const i = QUERIES > 1 ? t.i32(Math.trunc((t.block.x * HEADS) / a.heads) % QUERIES) : 0;
  const split = t.i32(t.block.y);
  const keyHead = Math.trunc(head / a.group);
  const team = t.i32(Math.trunc(t.local.x / LANES));
  const lane = t.i32(t.local.x % LANES);
  const column = Math.min(lane, (SIZE >> 3) - 1) * 8;
  const at = t.block.x * HEADS;
  const query = t.array('f32', 8 * HEADS);
  const keys = c.keysOf(a, t, c, row);
  for (let h = 0; h < HEADS; h++) {
    const run = t.load(a.q, c.at(t, row, a.qRow, head + h, a.qHead, i, QUERIES > 1 ? a.qStep : 0) + column, 8);
    for (let e = 0; e < 8; e++) query[8 * h + e] = lane * 8 < SIZE ? run[e] * a.scale : 0;
  }
  const position = c.offsetOf(a, t, c, row, keys) + i;
  const start = c.startOf(a, c, position);
  const seen = c.endOf(a, c, keys, position);
  const span = Math.ceil(Math.max(0, seen - start) / (splits * 4 * TEAMS)) * 4 * TEAMS;
  const end = Math.min(seen, start + (split + 1) * span);

  const sum = t.array('f32', 8 * HEADS);
  const highest = t.array('f32', HEADS);
  const total = t.array('f32', HEADS);
  for (let h = 0; h < HEADS; h++) highest[h] = -Infinity;
  for (let from = start + split * span; from < end; from += 4 * TEAMS) {
    const j = from + team;
    const js = [
      Math.min(j, end - 1),
      Math.min(j + TEAMS, end - 1),
      Math.min(j + 2 * TEAMS, end - 1),
      Math.min(j + 3 * TEAMS, end - 1),
    ];
    const kAt0 = c.keyAt(a, t, c, false, row, keyHead, js[0]) + column;
    const kAt1 = c.keyAt(a, t, c, false, row, keyHead, js[1]) + column;
    const kAt2 = c.keyAt(a, t, c, false, row, keyHead, js[2]) + column;
    const kAt3 = c.keyAt(a, t, c, false, row, keyHead, js[3]) + column;
    const vAt0 = c.keyAt(a, t, c, true, row, keyHead, js[0]) + column;
    const vAt1 = c.keyAt(a, t, c, true, row, keyHead, js[1]) + column;
    const vAt2 = c.keyAt(a, t, c, true, row, keyHead, js[2]) + column;
    const vAt3 = c.keyAt(a, t, c, true, row, keyHead, js[3]) + column;
    const k0 = t.load(a.k, kAt0, 8);
    const k1 = t.load(a.k, kAt1, 8);
    const k2 = t.load(a.k, kAt2, 8);
    const k3 = t.load(a.k, kAt3, 8);
    const v0 = t.load(a.v, vAt0, 8);
    const v1 = t.load(a.v, vAt1, 8);
    const v2 = t.load(a.v, vAt2, 8);
    const v3 = t.load(a.v, vAt3, 8);
    for (let h = 0; h < HEADS; h++) {
      const scores = t.array('f32', 4);
      for (let e = 0; e < 8; e++) {
        scores[0] += query[8 * h + e] * k0[e];
        scores[1] += query[8 * h + e] * k1[e];
        scores[2] += query[8 * h + e] * k2[e];
        scores[3] += query[8 * h + e] * k3[e];
      }
      let most = highest[h];
      for (let n = 0; n < 4; n++) {
        for (let bit = 0; bit < 5; bit++) if (1 << bit < LANES) scores[n] += t.shuffleXor(scores[n], 1 << bit);
        scores[n] = c.capped(a, c, scores[n]);
        if (c.MASKED)
          scores[n] = c.withMask(c, scores[n], a.mask[c.at(t, row, a.maskRow, head + h, a.maskHead, 0, 0) + js[n]]);
        scores[n] = j + n * TEAMS < end ? scores[n] : -Infinity;
        most = Math.max(most, scores[n]);
      }
      const base = most === -Infinity ? 0 : most;
      const shrink = Math.exp(highest[h] - base);
      for (let n = 0; n < 4; n++) scores[n] = Math.exp(scores[n] - base);
      highest[h] = most;
      total[h] = total[h] * shrink + scores[0] + scores[1] + scores[2] + scores[3];
      for (let e = 0; e < 8; e++) {
        sum[8 * h + e] =
          sum[8 * h + e] * shrink + scores[0] * v0[e] + scores[1] * v1[e] + scores[2] * v2[e] + scores[3] * v3[e];
      }
    }
  }

  const sums = t.shared('f32', HEADS * TEAMS * (8 * LANES + 4));
  for (let h = 0; h < HEADS; h++) {
    const most = t.blockMax(highest[h]);
    const shrink = most === -Infinity ? 0 : Math.exp(highest[h] - most);
    const own = (h * TEAMS + team) * (8 * LANES + 4);
    for (let e = 0; e < 8; e++) sums[own + 8 * lane + e] = sum[8 * h + e] * shrink;
    if (lane === 0) sums[own + 8 * LANES] = total[h] * shrink;
    if (IS_SPLIT) if (t.local.x === 0) a.out[((at + h) * splits + split) * (SIZE + 2) + SIZE] = most;
  }
  t.barrier();
  for (let e = t.i32(t.local.x); e < HEADS * SIZE; e += TEAMS * LANES) {
    const h = Math.trunc(e / SIZE);
    const d = e % SIZE;
    let value = t.f32(0);
    let weight = t.f32(0);
    for (let other = 0; other < TEAMS; other++) {
      value += sums[(h * TEAMS + other) * (8 * LANES + 4) + d];
      weight += sums[(h * TEAMS + other) * (8 * LANES + 4) + 8 * LANES];
    }
    if (!IS_SPLIT) a.out[(at + h) * SIZE + d] = weight === 0 ? 0 : value / weight;
    else {
      const part = ((at + h) * splits + split) * (SIZE + 2);
      a.out[part + d] = value;
      if (d === 0) a.out[part + SIZE + 1] = weight;
    }
  }
}

const kernelFor = memoise((form: Form, plan: Plan) =>
  kernel({ ...schemaOf(form), out: plan.IS_SPLIT ? 'f32[]' : `${form.TYPE}[]` }, attend as never, {
    name: 'splitAttention',
    writes: ['out'],
    helpers: HELPERS,
    constants: { ...constantsOf(form), ...plan, TEAMS: plan.BLOCK / plan.LANES },
    maxThreads: plan.BLOCK,
  }),
);

const merge = memoise((dtype: FloatDType, SIZE: number, SPLITS: number) =>
  kernel(
    { parts: 'f32[]', out: `${dtype}[]` },
    ({ parts, out }, t, { SIZE, SPLITS }) => {
      const first = Math.trunc(t.global.x / SIZE) * SPLITS * (SIZE + 2);
      const highest = t.array('f32', SPLITS);
      const values = t.array('f32', SPLITS);
      const weights = t.array('f32', SPLITS);
      let most = t.f32(-Infinity);
      for (let split = 0; split < SPLITS; split++) {
        values[split] = parts[first + split * (SIZE + 2) + (t.global.x % SIZE)];
        highest[split] = parts[first + split * (SIZE + 2) + SIZE];
        weights[split] = parts[first + split * (SIZE + 2) + SIZE + 1];
      }
      for (let split = 0; split < SPLITS; split++) most = Math.max(most, highest[split]);
      let value = t.f32(0);
      let weight = t.f32(0);
      for (let split = 0; split < SPLITS; split++) {
        const shrink = Math.exp(highest[split] - most);
        value += values[split] * shrink;
        weight += weights[split] * shrink;
      }
      out[t.global.x] = most === -Infinity ? 0 : value / weight;
    },
    { name: 'mergeAttention', writes: ['out'], constants: { SIZE, SPLITS } },
  ),
);

export function suitsSplitting({ form: { TYPE, SIZE, VALUE_SIZE } }: Problem): boolean {
  return TYPE !== 'f64' && SIZE === VALUE_SIZE && SIZE % 8 === 0 && SIZE <= LARGEST_SIZE;
}

/** With several queries in a row, q must be [rows, queries, heads × size], and there is no mask. */
export function splitAttention(problem: Problem, out: Tensor): void {
  const { stream, form, sizes } = problem;
  const { heads, group, keys, queries: QUERIES } = sizes;
  const rows = sizes.rows * QUERIES;
  const LANES = Math.max(2, 2 ** Math.ceil(Math.log2(form.SIZE / 8)));
  const HEADS = (rows * heads * keys) / group < MANY_KEYS ? 1 : ([4, 3, 2].find((count) => group % count === 0) ?? 1);
  // A thread with several heads has many registers, which the next kernel wants early.
  const BLOCK = HEADS > 1 ? 128 : 256;
  const blocks = (rows * heads) / HEADS;
  const room = ((QUERIES > 1 && HEADS > 1 ? 3 : 2) * stream.device.info.processors) / blocks;
  const splits = Math.min(MOST_SPLITS, 2 ** Math.max(0, Math.floor(Math.log2(room))));
  const parts = splits > 1 ? emptyParts(problem, splits) : out;
  const shape = { blocks: [blocks, splits], block: BLOCK } as const;
  const [code, , args] = launchOf(
    kernelFor(form, { HEADS, QUERIES, IS_SPLIT: splits > 1, LANES, BLOCK }),
    shape,
    problem,
    {
      out: parts,
    },
  );
  stream.launch(code, shape, args as never);
  if (splits > 1) mergeParts(problem, parts, splits, out);
}

/** For each vector of the output and each split: a weighted sum of values, the highest score, and the total weight. */
export function emptyParts({ stream, form, sizes }: Problem, splits: number): Tensor {
  return stream.empty('f32', sizes.rows * sizes.heads * sizes.queries * splits * (form.VALUE_SIZE + 2)).asTensor();
}

export function mergeParts({ stream, form }: Problem, parts: Tensor, splits: number, out: Tensor): void {
  stream.launch(merge(form.TYPE, form.VALUE_SIZE, splits), { threads: out.size, block: 64 }, { parts, out } as never);
}
