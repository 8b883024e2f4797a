// Runs each token through the MLPs of the experts that were chosen for it. A token with one of its experts is a pair. No size
// depends on the choices, so the host never waits for them.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import { type DType, kernel, type Tensor } from '../../index.js';
import { empty } from './append.js';

/** Up to this many pairs, each reads its expert's weights for itself, and so do any number that seldom share an expert. */
const FEW_PAIRS = 16;
const COLUMNS = 128;

const arrayOf = (dtype: DType) => `${dtype as 'f32'}[]` as const;

/** Pair i multiplies row i / `share` of x. On a GPU a warp takes two columns of a pair, and otherwise a thread takes one. */
const byPair = memoise((dtype: DType, DEPTH: number, RUN: number, BY_WARP: boolean) =>
  kernel(
    { x: arrayOf(dtype), weights: arrayOf(dtype), ids: 'i32[]', share: 'i32', n: 'i32', out: arrayOf(dtype) },
    ({ x, weights, ids, share, n, out }, t, { DEPTH, RUN, BY_WARP }) => {
      const pair = BY_WARP ? t.block.x : t.global.y;
      const [from, expert] = [Math.trunc(pair / share) * DEPTH, t.index(ids[pair]) * n];
      if (BY_WARP) {
        const column = 16 * t.block.y + 2 * t.warp;
        const [upper, lower] = [
          (expert + Math.min(column, n - 1)) * DEPTH,
          (expert + Math.min(column + 1, n - 1)) * DEPTH,
        ];
        let [first, second] = [t.f32(0), t.f32(0)];
        for (let k = t.lane * RUN; k < DEPTH; k += t.warpSize * RUN) {
          const [a, b, terms] = [
            t.load(weights, upper + k, RUN),
            t.load(weights, lower + k, RUN),
            t.load(x, from + k, RUN),
          ];
          for (let e = 0; e < RUN; e++) {
            first += a[e] * terms[e];
            second += b[e] * terms[e];
          }
        }
        [first, second] = [t.warpSum(first), t.warpSum(second)];
        if (t.lane < 2 && column + t.lane < n) out[pair * n + column + t.lane] = t.lane === 0 ? first : second;
      } else {
        let sum = t.f32(0);
        for (let k = 0; k < DEPTH; k++) sum += weights[(expert + t.global.x) * DEPTH + k] * x[from + k];
        out[pair * n + t.global.x] = sum;
      }
    },
    { name: 'expertsByPair', writes: ['out'], constants: { DEPTH, RUN, BY_WARP } },
  ),
);

/**
 * Sorts the pairs by expert into groups of `ROWS` rows, in one block. It gives each pair's row, each row's token and each group's
 * expert, with -1 for those that are unused. The order within an expert's rows varies, which changes no result.
 */
const route = memoise((EXPERTS: number, ROWS: number) =>
  kernel(
    { ids: 'i32[]', share: 'i32', places: 'i32[]', tokens: 'i32[]', experts: 'i32[]' },
    ({ ids, share, places, tokens, experts }, t, { EXPERTS, ROWS }) => {
      const [counts, starts] = [t.shared('i32', EXPERTS), t.shared('i32', EXPERTS)];
      const own = t.i32(t.local.x);
      if (own < EXPERTS) counts[own] = 0;
      for (let i = t.local.x; i < tokens.length; i += t.blockSize.x) tokens[i] = -1;
      for (let i = t.local.x; i < experts.length; i += t.blockSize.x) experts[i] = -1;
      t.barrier();
      for (let i = t.local.x; i < ids.length; i += t.blockSize.x) places[i] = t.atomicAdd(counts, ids[i], 1);
      t.barrier();
      const groups = own < EXPERTS ? Math.ceil(counts[own] / ROWS) : 0;
      const first = t.blockScan(groups) - groups;
      if (own < EXPERTS) starts[own] = first * ROWS;
      for (let group = first; group < first + groups; group++) experts[group] = own;
      t.barrier();
      for (let i = t.local.x; i < ids.length; i += t.blockSize.x) {
        places[i] += starts[ids[i]];
        tokens[places[i]] = Math.trunc(i / share);
      }
    },
    { name: 'routeToExperts', writes: ['places', 'tokens', 'experts'], constants: { EXPERTS, ROWS } },
  ),
);

/** Each group of rows times its expert's weights. With `GATHERS`, the rows are the tokens of x that `tokens` names. */
const byGroup = memoise((dtype: DType, M: number, GATHERS: boolean) =>
  kernel(
    {
      ...{ x: arrayOf(dtype), weights: arrayOf(dtype), tokens: 'i32[]', experts: 'i32[]', out: arrayOf(dtype) },
      ...{ count: 'i32', rows: 'i32', n: 'i32', k: 'i32' },
    } as const,
    ({ x, weights, tokens, experts, out, count, rows, n, k }, t, { M, N, K, RUN, GATHERS }) => {
      const [X, W] = [t.view(x, [GATHERS ? 1 : rows, k]), t.view(weights, [count, n, k])];
      const [top, left, expert] = [t.block.y * M, t.block.x * N, experts[t.block.y]];
      let sum = t.tile([M, N]);
      for (let at = 0; at < (expert < 0 ? 0 : k); at += K) {
        const a = GATHERS
          ? t.gatherTile(
              x,
              [M, K],
              (i, j) => (tokens[top + i] >= 0 && at + j < k ? t.index(tokens[top + i]) * k + at + j : -1),
              { run: RUN },
            )
          : t.loadTile(X, [top, at], [M, K]);
        sum += t.matmul(a, t.transpose(t.loadTile(W, [expert, left, at], [N, K])));
      }
      t.storeTile(t.view(out, [rows, n]), [top, left], sum);
    },
    {
      name: 'expertsByGroup',
      writes: ['out'],
      constants: { M, N: COLUMNS, K: 128 / DTYPES[dtype].bytes, RUN: 16 / DTYPES[dtype].bytes, GATHERS },
    },
  ),
);

function pairsTimes(x: Tensor, weights: Tensor, ids: Tensor): Tensor {
  const { stream, dtype } = x;
  const { parallel, warpSize } = stream.device.info;
  const [, n, k] = weights.shape;
  const out = empty(stream, dtype, ids.size, n);
  const run = Math.min(k & -k, 16 / DTYPES[dtype].bytes);
  const shape = parallel ? { blocks: [ids.size, Math.ceil(n / 16)], block: 8 * warpSize } : { threads: [n, ids.size] };
  const args = { x, weights, ids, share: ids.size / x.shape[0], n, out };
  stream.launch(byPair(dtype, k, run, parallel), shape as never, args as never);
  return out;
}

/**
 * `x` is [tokens, hidden], and `ids` is i32 [tokens, active]. The weights are [experts, outputs, inputs], and `activate` takes
 * the rows that `up` gives to those that `down` takes. The result is [tokens, active, hidden].
 */
export function throughExperts(
  x: Tensor,
  ids: Tensor,
  up: Tensor,
  activate: (x: Tensor) => Tensor,
  down: Tensor,
): Tensor {
  const { stream, dtype } = x;
  const [count, hidden, width] = down.shape;
  const { parallel } = stream.device.info;
  if (!parallel || ids.size <= Math.max(FEW_PAIRS, count / 2) || hidden % 8 !== 0 || width % 8 !== 0)
    return pairsTimes(activate(pairsTimes(x, up, ids)), down, ids).reshape([...ids.shape, hidden]);
  const height = ids.size < 128 * count ? 64 : 128;
  const groups = Math.floor(ids.size / height) + Math.min(count, ids.size);
  const rows = groups * height;
  const [places, tokens, experts] = [ids.shape, [rows], [groups]].map((shape) => empty(stream, 'i32', ...shape));
  const block = Math.max(256, 2 ** Math.ceil(Math.log2(count)));
  stream.launch(route(count, height), { blocks: 1, block }, { ids, share: ids.shape[1], places, tokens, experts });
  const times = (x: Tensor, weights: Tensor, gathers: boolean): Tensor => {
    const [, n, k] = weights.shape;
    const out = empty(stream, dtype, rows, n);
    const args = { x, weights, tokens, experts, out, count, rows, n, k };
    stream.launch(
      byGroup(dtype, height, gathers),
      { blocks: [Math.ceil(n / COLUMNS), groups], block: 2 * height },
      args as never,
    );
    return out;
  };
  return times(activate(times(x, up, true)), down, false).gather(places);
}
