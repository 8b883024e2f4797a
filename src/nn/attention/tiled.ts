// Flash attention. A block keeps a tile of queries, and goes over the keys with a softmax that it rescales as it goes.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Tensor, type Thread, type View } from '../../index.js';
import { type Arguments, type Form, type Launch, launchOf, type Problem, type Results, schemaOf } from './problem.js';
import { DEAL_SCHEMA, type Deal, dealOf, type Fixed, TILE_HELPERS, tileConstants } from './tiles.js';
import type { Tile } from './tiling.js';

type Given = Arguments<keyof Results> & Deal;
/** If it `IS_SPLIT`, one tile has all the queries, and each block takes a part of the keys. */
type Own = Fixed & { scoresOf: typeof scoresOf; storePart: typeof storePart; OVERLAPS: boolean; IS_SPLIT: boolean };

/** The scores of the queries from `top` for the keys from `left`, given their dot products. */
function scoresOf(
  a: Given,
  t: Thread,
  c: Own,
  dots: number,
  masks: View,
  row: number,
  head: number,
  top: number,
  left: number,
  keys: number,
  offset: number,
): number {
  let scores = c.CAPPED ? c.squashed(a, t, c, dots) * a.cap : c.RAW ? dots : dots * a.scale;
  if (c.MASKED) scores = c.withMask(c, scores, c.loadMask(t, c, masks, row, head, top, left, c.M, c.N));
  const earliest = c.FOLDED ? offset : offset + top;
  if (left + c.N > c.endOf(a, c, keys, earliest) || left < c.startOf(a, c, c.latestOf(c, offset, top + c.M - 1))) {
    const position =
      c.POSITIONS > 1 ? offset + (t.rows(c.M) % c.POSITIONS) : c.FOLDED ? offset : offset + top + t.rows(c.M);
    const start = c.startOf(a, c, position) - left;
    const end = c.endOf(a, c, keys, position) - left;
    scores = t.columns(c.N) < end && (!c.LIMITS_BEFORE || t.columns(c.N) >= start) ? scores : -Infinity;
  }
  return scores;
}

/** Writes what `mergeParts` reads. */
function storePart(
  a: Given,
  t: Thread,
  c: Own,
  row: number,
  head: number,
  split: number,
  sum: number,
  highest: number,
  total: number,
): void {
  const i = t.rows(c.M);
  const d = t.columns(c.DV);
  // In the output, all the heads of one position come before those of the next.
  const step = c.POSITIONS > 1 ? Math.trunc((i + (i % c.POSITIONS) * a.heads * a.queries) / c.POSITIONS) : i;
  const vector = Math.trunc(c.at(t, row, a.outRow, head, a.outHead, step, a.outStep) / c.VALUE_SIZE);
  const part = (vector * a.tiles + split) * (c.VALUE_SIZE + 2);
  if (i < a.queries && d < c.VALUE_SIZE) a.out[part + d] = sum;
  if (i < a.queries) {
    a.out[part + c.VALUE_SIZE] = highest * (c.gainOf(a, c) * Math.LN2);
    a.out[part + c.VALUE_SIZE + 1] = total;
  }
}

function attend(a: Given, t: Thread, c: Own): void {
  const { M, N, D, DV, STAGES } = c;
  t.warps(c.WARPS);
  const q = c.queriesView(a, t, c);
  const k = c.keysView(a, t, c, false);
  const v = c.keysView(a, t, c, true);
  const out = c.IS_SPLIT ? q : c.outputView(a, t, c, a.out);
  const masks = c.MASKED ? c.maskView(a, t, c) : q;
  const gain = c.gainOf(a, c);
  for (let turn = 0; c.workOf(a, t, turn) < a.pairs * a.tiles; turn++) {
    const { pair, row, head, own, tile } = c.placeOf(a, t, c, c.workOf(a, t, turn));
    const top = c.IS_SPLIT ? 0 : (a.tiles - 1 - tile) * M;
    const length = c.keysOf(a, t, c, row);
    const offset = c.offsetOf(a, t, c, row, length);
    const keys = c.seenOf(a, c, length, offset);
    const from = Math.trunc(c.startOf(a, c, c.FOLDED ? offset : offset + top) / N);
    const to = Math.ceil(c.endOf(a, c, keys, c.latestOf(c, offset, Math.min(top + M, a.queries) - 1)) / N);
    const share = c.IS_SPLIT ? Math.ceil(Math.max(0, to - from) / a.tiles) : 0;
    const first = c.IS_SPLIT ? from + tile * share : from;
    const end = c.IS_SPLIT ? Math.min(to, first + share) : to;

    const queries = t.loadTile(q, [row, head, top, 0], [M, D], { stages: 2 });
    let sum = t.tile([M, DV]);
    let highest = t.tile([M, 1], -Infinity);
    let total = t.tile([M, 1]);
    if (!c.OVERLAPS) {
      for (let step = first; step < end; step++) {
        const dots = t.matmul(
          queries,
          t.transpose(c.loadKeys(a, t, c, k, false, row, own, step * N, keys, N, STAGES)),
          0,
          { tf32: c.TF32 },
        );
        const scores = c.scoresOf(a, t, c, dots, masks, row, head, top, step * N, keys, offset);
        const most = Math.max(highest, t.rowMax(scores));
        const base = most === -Infinity ? 0 : most;
        const shrink = t.fastExp2((highest - base) * gain);
        const weights = t.fastExp2((scores - base) * gain);
        highest = most;
        total = total * shrink + t.rowSum(weights);
        sum *= shrink;
        sum = t.matmul(weights, c.loadKeys(a, t, c, v, true, row, own, step * N, keys, N, STAGES), sum, {
          tf32: c.TF32,
        });
      }
    } else if (first < end) {
      // Each tile's weights meet its values a step late, so that the tensor cores work during the next softmax.
      const opening = t.matmul(
        queries,
        t.transpose(c.loadKeys(a, t, c, k, false, row, own, first * N, keys, N, STAGES)),
      );
      const opened = c.scoresOf(a, t, c, opening, masks, row, head, top, first * N, keys, offset);
      highest = t.rowMax(opened);
      const earliest = t.fastExp2((opened - (highest === -Infinity ? 0 : highest)) * gain);
      total = t.rowSum(earliest);
      let late = t[c.TYPE](earliest);
      for (let step = first + 1; step < end; step++) {
        const dots = t.matmul(queries, t.transpose(c.loadKeys(a, t, c, k, false, row, own, step * N, keys, N, STAGES)));
        sum = t.matmul(late, c.loadKeys(a, t, c, v, true, row, own, step * N - N, keys, N, STAGES), sum);
        const scores = c.scoresOf(a, t, c, dots, masks, row, head, top, step * N, keys, offset);
        const most = Math.max(highest, t.rowMax(scores));
        const base = most === -Infinity ? 0 : most;
        const shrink = t.fastExp2((highest - base) * gain);
        const weights = t.fastExp2((scores - base) * gain);
        highest = most;
        total = total * shrink + t.rowSum(weights);
        sum *= shrink;
        late = t[c.TYPE](weights);
      }
      sum = t.matmul(late, c.loadKeys(a, t, c, v, true, row, own, end * N - N, keys, N, STAGES), sum);
    }

    if (c.IS_SPLIT) c.storePart(a, t, c, row, head, tile, sum, highest, total);
    else {
      const inverse = total === 0 ? 0 : 1 / total;
      t.storeTile(out, [row, head, top, 0], sum * inverse);
      const i = top + t.rows(M);
      const at = t.index(pair) * a.queries + i;
      const peak = total === 0 ? 0 : highest;
      const spread = total === 0 ? 0 : Math.log2(total);
      if (i < a.queries) {
        a.normalisers[at] = c.MERGED ? (peak * gain + spread) * Math.LN2 : peak;
        if (!c.MERGED) a.normalisers[t.index(a.pairs) * a.queries + at] = spread;
      }
    }
  }
}

const kernelFor = memoise((form: Form, tile: Tile, OVERLAPS: boolean, IS_SPLIT: boolean) => {
  const results = IS_SPLIT ? ({ out: 'f32[]' } as const) : ({ out: `${form.TYPE}[]`, normalisers: 'f32[]' } as const);
  return kernel({ ...schemaOf(form), ...DEAL_SCHEMA, ...results } as never, attend as never, {
    name: 'tiledAttention',
    writes: ['out', 'normalisers'],
    helpers: { ...TILE_HELPERS, scoresOf, storePart },
    constants: { ...tileConstants(form, tile), OVERLAPS, IS_SPLIT },
  });
});

/** How many blocks should share the keys of each head, so that a few queries still fill the device. */
export function splitsFor({ form, sizes, stream }: Problem, { M, N }: Tile): number {
  const room = Math.min(stream.device.info.processors / (sizes.rows * sizes.heads), sizes.keys / (4 * N));
  // Only the parts of a split can be stored in the order that several folded positions need.
  if (form.POSITIONS > 1 && room < 2) return 2;
  return sizes.queries > M || room < 2 ? 1 : room < 8 ? 2 ** Math.floor(Math.log2(room)) : room < 32 ? 8 : 32;
}

/** With several `splits`, `out` gets their parts. */
export function tiledAttention(problem: Problem, tile: Tile, results: Results | { out: Tensor }, splits = 1): Launch[] {
  const { form, sizes, stream } = problem;
  // With small heads the softmax is most of the work, and overlapping it with products gains nothing.
  const overlaps = stream.device.info.arch === 90 && form.TYPE !== 'f32' && tile.WARPS <= 8 && form.VALUE_SIZE > 64;
  const tiles = splits > 1 ? splits : Math.ceil(sizes.queries / tile.M);
  const [blocks, deal] = dealOf(problem, tile, sizes.rows * sizes.heads, tiles);
  return [
    launchOf(
      kernelFor(form, tile, overlaps, splits > 1),
      { blocks, block: 32 * tile.WARPS },
      problem,
      ...deal,
      results,
    ),
  ];
}
