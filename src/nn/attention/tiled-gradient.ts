// The gradients of flash attention. One kernel keeps queries and another keeps keys, and both recompute the weights, so
// that no sum is shared between blocks and every run gives the same bits.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread } from '../../index.js';
import {
  type Arguments,
  type Backward,
  type Form,
  type Gradients,
  type Launch,
  launchOf,
  type Problem,
  type Strides,
  schemaOf,
  stridesSchema,
} from './problem.js';
import { DEAL_SCHEMA, type Deal, dealOf, type Fixed, TILE_HELPERS, tileConstants } from './tiles.js';
import { type Pass, type Tile, tileFor, widthOf } from './tiling.js';

type Given = Arguments<keyof Backward | 'dq' | 'dk' | 'dv' | 'dScores' | 'terms'> &
  Strides<'dq' | 'dk' | 'dv'> &
  Deal & { padded: number };
type Own = Fixed & Record<'KEEPS_SCORES' | 'KEYS' | 'VALUES', boolean> & { weightsOf: typeof weightsOf };

/** The rows of `terms` for each head: the two normalisers, and the dot product of the output with its gradient. */
const TERMS = 3;
const PREPARED: Tile = { M: 64, N: 16, WARPS: 4, STAGES: 1 };

/** Writes `terms`, whose rows are padded so that they load in whole runs. */
function prepare(a: Given, t: Thread, c: Own): void {
  const { M, DV } = c;
  const out = c.outputView(a, t, c, a.out);
  const grad = c.outputView(a, t, c, a.grad);
  for (let work = t.i32(t.block.x); work < a.pairs * a.tiles; work += t.i32(t.blocks.x)) {
    const { pair, row, head, tile } = c.placeOf(a, t, c, work);
    const top = tile * M;
    const start = [row, head, top, 0];
    const i = top + t.rows(M);
    const from = t.index(pair) * a.queries + i;
    const kept = i < a.queries ? a.normalisers[from] : 0;
    const peak = c.MERGED ? 0 : kept;
    const spread = c.MERGED
      ? kept * Math.LOG2E
      : i < a.queries
        ? a.normalisers[t.index(a.pairs) * a.queries + from]
        : 0;
    const dots = t.rowSum(
      t.loadTile(out, start, [M, DV], { stages: 3 }) * t.loadTile(grad, start, [M, DV], { stages: 3 }),
    );
    const to = t.index(pair) * 3 * a.padded + i;
    if (i < a.padded) {
      a.terms[to] = peak;
      a.terms[to + a.padded] = spread;
      a.terms[to + 2 * a.padded] = dots;
    }
  }
}

/** Rounding can put a score above the highest that the forward pass saw. */
function weightsOf(a: Given, t: Thread, c: Own, scores: number, peak: number, spread: number): number {
  return t.fastExp2(Math.min((scores - peak) * c.gainOf(a, c) - spread, 0));
}

function forQueries(a: Given, t: Thread, c: Own): void {
  const { M, N, D, DV, STAGES } = c;
  t.warps(c.WARPS);
  const q = c.queriesView(a, t, c);
  const k = c.keysView(a, t, c, false);
  const v = c.keysView(a, t, c, true);
  const grad = c.outputView(a, t, c, a.grad);
  const dq = c.viewOf(t, a.dq, [a.rows, a.heads, a.queries, c.SIZE], [a.dqRow, a.dqHead, a.dqStep]);
  const masks = c.MASKED ? c.maskView(a, t, c) : q;
  const dScores = c.KEEPS_SCORES ? t.view(a.dScores, [a.pairs, a.queries, a.maskKeys]) : q;
  for (let turn = 0; c.workOf(a, t, turn) < a.pairs * a.tiles; turn++) {
    const { pair, row, head, own, tile } = c.placeOf(a, t, c, c.workOf(a, t, turn));
    const top = (a.tiles - 1 - tile) * M;
    const length = c.keysOf(a, t, c, row);
    const offset = c.offsetOf(a, t, c, row, length);
    const keys = c.seenOf(a, c, length, offset);
    const end = Math.ceil(c.endOf(a, c, keys, offset + Math.min(top + M, a.queries) - 1) / N);

    const queries = t.loadTile(q, [row, head, top, 0], [M, D], { stages: 2 });
    const grads = t.loadTile(grad, [row, head, top, 0], [M, DV], { stages: 2 });
    const at = t.index(pair) * 3 * a.padded + Math.min(top + t.rows(M), a.queries - 1);
    const peak = c.MERGED ? 0 : a.terms[at];
    const spread = a.terms[at + a.padded];
    const dot = a.terms[at + 2 * a.padded];
    let sum = t.tile([M, D]);
    for (let step = Math.trunc(c.startOf(a, c, offset + top) / N); step < end; step++) {
      const left = step * N;
      const keyTile = c.loadKeys(a, t, c, k, false, row, own, left, keys, N, STAGES);
      const dots = t.matmul(queries, t.transpose(keyTile));
      const slopes = t.matmul(grads, t.transpose(c.loadKeys(a, t, c, v, true, row, own, left, keys, N, STAGES)));
      const squashed = c.CAPPED ? c.squashed(a, t, c, dots) : 0;
      const plain = c.CAPPED ? squashed * a.cap : c.RAW ? dots : dots * a.scale;
      const scores = c.MASKED ? c.withMask(c, plain, c.loadMask(t, c, masks, row, head, top, left, M, N)) : plain;
      let weights = c.weightsOf(a, t, c, scores, peak, spread);
      if (left + N > c.endOf(a, c, keys, offset + top) || left < c.startOf(a, c, offset + top + M - 1)) {
        const position = offset + top + t.rows(M);
        const from = c.startOf(a, c, position) - left;
        const to = c.endOf(a, c, keys, position) - left;
        weights = t.columns(N) < to && (!c.LIMITS_BEFORE || t.columns(N) >= from) ? weights : 0;
      }
      const dScore = weights * (slopes - dot);
      if (c.KEEPS_SCORES) t.storeTile(dScores, [pair, top, left], dScore);
      sum = t.matmul(c.CAPPED ? dScore * (1 - squashed * squashed) : dScore, keyTile, sum);
    }
    t.storeTile(dq, [row, head, top, 0], sum * a.scale);
  }
}

/** Here the rows of a tile of scores are keys, and its columns are queries. */
function forKeys(a: Given, t: Thread, c: Own): void {
  const { M, N, D, DV, STAGES } = c;
  t.warps(c.WARPS);
  const keyHeads = Math.trunc(a.heads / a.group);
  const q = c.queriesView(a, t, c);
  const k = c.keysView(a, t, c, false);
  const v = c.keysView(a, t, c, true);
  const grad = c.outputView(a, t, c, a.grad);
  const dk = c.KEYS ? c.viewOf(t, a.dk, [a.rows, keyHeads, a.keys, c.SIZE], [a.dkRow, a.dkHead, a.dkStep]) : q;
  const dv = c.VALUES ? c.viewOf(t, a.dv, [a.rows, keyHeads, a.keys, c.VALUE_SIZE], [a.dvRow, a.dvHead, a.dvStep]) : q;
  const terms = t.view(a.terms, [a.rows, a.heads, 3, a.padded]);
  const masks = c.MASKED ? c.maskView(a, t, c) : q;
  for (let turn = 0; c.workOf(a, t, turn) < a.pairs * a.tiles; turn++) {
    const { row, head: own, tile } = c.placeOf(a, t, c, c.workOf(a, t, turn));
    const top = tile * M;
    const length = c.keysOf(a, t, c, row);
    const offset = c.offsetOf(a, t, c, row, length);
    const keys = c.seenOf(a, c, length, offset);
    const first = Math.trunc((c.LIMITS_AFTER ? Math.max(0, top - a.after - offset) : 0) / N);
    const seenBy = c.LIMITS_BEFORE ? Math.min(a.queries, top + M + a.before - offset) : a.queries;
    const end = top < keys ? Math.ceil(seenBy / N) : 0;

    const keyTile = c.loadKeys(a, t, c, k, false, row, own, top, keys, M, 2);
    const values = c.KEYS ? c.loadKeys(a, t, c, v, true, row, own, top, keys, M, 2) : 0;
    let keySum = c.KEYS ? t.tile([M, D]) : 0;
    let valueSum = c.VALUES ? t.tile([M, DV]) : 0;
    for (let head = own * a.group; head < (own + 1) * a.group; head++) {
      for (let step = first; step < end; step++) {
        const left = step * N;
        const queries = t.loadTile(q, [row, head, left, 0], [N, D], { stages: STAGES });
        const peak = c.MERGED ? 0 : t.loadTile(terms, [row, head, 0, left], [1, N], { stages: STAGES });
        const spread = t.loadTile(terms, [row, head, 1, left], [1, N], { stages: STAGES });
        const grads = t.loadTile(grad, [row, head, left, 0], [N, DV], { stages: STAGES });
        const dot = c.KEYS ? t.loadTile(terms, [row, head, 2, left], [1, N], { stages: STAGES }) : 0;
        const dots = t.matmul(keyTile, t.transpose(queries));
        const slopes = c.KEYS ? t.matmul(values, t.transpose(grads)) : 0;
        const squashed = c.CAPPED ? c.squashed(a, t, c, dots) : 0;
        const plain = c.CAPPED ? squashed * a.cap : c.RAW ? dots : dots * a.scale;
        const entries = c.MASKED ? t.transpose(c.loadMask(t, c, masks, row, head, left, top, N, M)) : 0;
        let weights = c.weightsOf(a, t, c, c.MASKED ? c.withMask(c, plain, entries) : plain, peak, spread);
        if (top + M > c.endOf(a, c, keys, offset + left) || top < c.startOf(a, c, offset + left + N - 1)) {
          const j = top + t.rows(M);
          const from = j >= keys ? N : c.LIMITS_AFTER ? j - a.after - offset - left : 0;
          const to = j + a.before - offset - left;
          weights = t.columns(N) >= from && (!c.LIMITS_BEFORE || t.columns(N) <= to) ? weights : 0;
        }
        const dScore = weights * (slopes - dot) * (1 - squashed * squashed);
        if (c.VALUES) valueSum = t.matmul(weights, grads, valueSum);
        if (c.KEYS) keySum = t.matmul(dScore, queries, keySum);
      }
    }
    if (c.VALUES) t.storeTile(dv, [row, own, top, 0], valueSum);
    if (c.KEYS) t.storeTile(dk, [row, own, top, 0], keySum * a.scale);
  }
}

const kernelFor = memoise((form: Form, pass: Pass, tile: Tile, KEEPS_SCORES: boolean) => {
  const array = `${form.TYPE}[]` as const;
  const [KEYS, VALUES] = [pass !== 'values', pass !== 'keys'];
  const [name, body, arrays] =
    pass === 'forward'
      ? ['prepareAttentionGradient', prepare, { out: array, normalisers: 'f32[]' }]
      : pass === 'queries'
        ? ['tiledQueryGradient', forQueries, { dq: array, ...(KEEPS_SCORES && { dScores: 'f32[]' }) }]
        : ['tiledKeyGradient', forKeys, { ...(KEYS && { dk: array }), ...(VALUES && { dv: array }) }];
  const common = {
    ...schemaOf(form),
    ...DEAL_SCHEMA,
    ...stridesSchema('dq', 'dk', 'dv'),
    padded: 'i32',
    grad: array,
    terms: 'f32[]',
  };
  return kernel({ ...common, ...arrays } as never, body as never, {
    name,
    writes: pass === 'forward' ? ['terms'] : Object.keys(arrays),
    helpers: { ...TILE_HELPERS, weightsOf },
    constants: { ...tileConstants(form, tile), KEEPS_SCORES, KEYS, VALUES },
  });
});

/** The passes of the gradient with their tiles, or undefined if they do not fit the card. */
export function gradientPasses(problem: Problem): [Pass, Tile][] | undefined {
  const { SIZE, VALUE_SIZE } = problem.form;
  const together = widthOf(SIZE) + widthOf(VALUE_SIZE) <= 256;
  const passes = (together ? ['queries', 'both'] : ['queries', 'keys', 'values']) as Pass[];
  const tiled = passes.map((pass) => [pass, tileFor(problem, pass)]);
  return tiled.every(([, tile]) => tile) ? (tiled as [Pass, Tile][]) : undefined;
}

export function tiledGradients(
  problem: Problem,
  passes: readonly [Pass, Tile][],
  backward: Backward,
  { arrays, strides, dScores }: Gradients,
): Launch[] {
  const { stream, form, sizes } = problem;
  const { rows, heads, group, queries, keys } = sizes;
  const padded = Math.ceil(queries / 4) * 4;
  const terms = stream.empty('f32', rows * heads * TERMS * padded);
  const more = [backward, arrays, strides, { dScores, terms, padded }];
  return [['forward', PREPARED] as const, ...passes].map(([pass, tile]): Launch => {
    const byKeys = pass !== 'forward' && pass !== 'queries';
    const [blocks, deal] = dealOf(
      problem,
      tile,
      (rows * heads) / (byKeys ? group : 1),
      Math.ceil((byKeys ? keys : queries) / tile.M),
    );
    const code = kernelFor(form, pass, tile, pass === 'queries' && dScores !== undefined);
    return launchOf(code, { blocks, block: 32 * tile.WARPS }, problem, ...deal, ...more);
  });
}
