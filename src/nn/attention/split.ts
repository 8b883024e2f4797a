// Attention for one query per row, as in flash decoding. The keys are split among blocks, and a second kernel merges
// the blocks' results.

import { memoise } from '../../base/containers/memoise.js';
import type { FloatDType } from '../../base/dtype.js';
import { kernel, type Tensor, type Thread } from '../../index.js';
import { type Arguments, constantsOf, type Form, HELPERS, type Problem, type Shared, schemaOf } from './problem.js';

const LARGEST_SIZE = 256;
const MOST_SPLITS = 32;
/**
 * With at least this many keys in total, query heads that share a key head run in one block, which reads the keys once.
 */
const MANY_KEYS = 1 << 15;

interface Plan {
  /** Query heads in a block. */
  readonly HEADS: number;
  readonly SPLITS: number;
  readonly BLOCK: number;
  /** Threads that share a key, with 8 elements each. */
  readonly LANES: number;
}

/**
 * With several splits, each writes a partial result for a head: the weighted sum of values, the highest score and the
 * total weight.
 */
function attend(a: Arguments<'out'>, t: Thread, c: Shared & Plan & { TEAMS: number }): void {
  const { SIZE, HEADS, SPLITS, LANES, TEAMS } = c;
  const head = t.i32((t.block.x * HEADS) % a.heads);
  const row = Math.trunc((t.block.x * HEADS) / a.heads);
  const split = t.i32(t.block.y);
  const first = c.keyAt(a, t, c, row, head, 0);
  const step = c.keyAt(a, t, c, row, head, 1) - first;
  const team = t.i32(Math.trunc(t.local.x / LANES));
  const lane = t.i32(t.local.x % LANES);
  const column = Math.min(lane, (SIZE >> 3) - 1) * 8;
  const at = c.queryAt(a, t, c, row, head, 0);
  const query = t.array('f32', 8 * HEADS);
  const keys = c.keysOf(a, t, c, row);
  for (let h = 0; h < HEADS; h++) {
    const run = t.load(a.q, (at + h) * SIZE + column, 8);
    for (let e = 0; e < 8; e++) query[8 * h + e] = lane * 8 < SIZE ? run[e] * a.scale : 0;
  }
  const seen = c.endOf(a, c, keys, c.offsetOf(a, t, c, row, keys));
  const span = Math.ceil(seen / (SPLITS * 4 * TEAMS)) * 4 * TEAMS;
  const end = Math.min(seen, (split + 1) * span);

  const sum = t.array('f32', 8 * HEADS);
  const highest = t.array('f32', HEADS);
  const total = t.array('f32', HEADS);
  for (let h = 0; h < HEADS; h++) highest[h] = -Infinity;
  for (let from = split * span; from < end; from += 4 * TEAMS) {
    const j = from + team;
    const at0 = (first + Math.min(j, end - 1) * step) * SIZE + column;
    const at1 = (first + Math.min(j + TEAMS, end - 1) * step) * SIZE + column;
    const at2 = (first + Math.min(j + 2 * TEAMS, end - 1) * step) * SIZE + column;
    const at3 = (first + Math.min(j + 3 * TEAMS, end - 1) * step) * SIZE + column;
    const k0 = t.load(a.k, at0, 8);
    const k1 = t.load(a.k, at1, 8);
    const k2 = t.load(a.k, at2, 8);
    const k3 = t.load(a.k, at3, 8);
    const v0 = t.load(a.v, at0, 8);
    const v1 = t.load(a.v, at1, 8);
    const v2 = t.load(a.v, at2, 8);
    const v3 = t.load(a.v, at3, 8);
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
    if (SPLITS > 1) if (t.local.x === 0) a.out[((at + h) * SPLITS + split) * (SIZE + 2) + SIZE] = most;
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
    if (SPLITS === 1) a.out[(at + h) * SIZE + d] = weight === 0 ? 0 : value / weight;
    else {
      const part = ((at + h) * SPLITS + split) * (SIZE + 2);
      a.out[part + d] = value;
      if (d === 0) a.out[part + SIZE + 1] = weight;
    }
  }
}

const kernelFor = memoise((form: Form, plan: Plan) =>
  kernel({ ...schemaOf(form), out: plan.SPLITS > 1 ? 'f32[]' : `${form.TYPE}[]` }, attend as never, {
    name: 'splitAttention',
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
    { name: 'mergeAttention', constants: { SIZE, SPLITS } },
  ),
);

export function suitsSplitting({ form: { TYPE, SIZE, VALUE_SIZE, mask }, sizes }: Problem): boolean {
  return (
    sizes.queries === 1 && !mask && TYPE !== 'f64' && SIZE === VALUE_SIZE && SIZE % 8 === 0 && SIZE <= LARGEST_SIZE
  );
}

export function splitAttention({ stream, form, rows, sizes, inputs }: Problem, out: Tensor): void {
  const { heads, group, keys } = sizes;
  const LANES = Math.max(2, 2 ** Math.ceil(Math.log2(form.SIZE / 8)));
  const HEADS = (rows * heads * keys) / group < MANY_KEYS ? 1 : ([4, 3, 2].find((count) => group % count === 0) ?? 1);
  // A thread with several heads has many registers, which the next kernel wants early.
  const BLOCK = HEADS > 1 ? 128 : 256;
  const blocks = (rows * heads) / HEADS;
  const room = (2 * stream.device.info.processors) / blocks;
  const SPLITS = Math.min(MOST_SPLITS, 2 ** Math.max(0, Math.floor(Math.log2(room))));
  const parts = SPLITS > 1 ? stream.empty('f32', rows * heads * SPLITS * (form.SIZE + 2)) : out;
  const shape = { blocks: [blocks, SPLITS], block: BLOCK } as const;
  stream.launch(kernelFor(form, { HEADS, SPLITS, LANES, BLOCK }), shape, { ...inputs, ...sizes, out: parts } as never);
  if (SPLITS > 1)
    stream.launch(merge(form.TYPE, form.SIZE, SPLITS), { threads: out.size, block: 64 }, { parts, out } as never);
}
