// Runs each token through the MLPs of the experts that were chosen for it. A token with one of its experts is a pair. No size
// depends on the choices, so the host never waits for them.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import { type DType, type KernelArray, kernel, type PackedMatrix, type Tensor, type Thread } from '../../index.js';
import { empty } from './append.js';
import { gate } from './architecture.js';

/** Up to this many pairs, each reads its expert's weights for itself, and so do any number that seldom share an expert. */
const FEW_PAIRS = 16;
const COLUMNS = 128;
const SILU = { activation: 'silu' } as const;

/** For each token, [tokens, active]: its experts, and their shares of its output. */
export interface Choice {
  readonly ids: Tensor;
  readonly shares: Tensor;
}

/** The experts' matrices, as [experts, outputs, inputs]. */
export type Stack = Tensor | PackedStack;

interface PackedStack {
  readonly packed: PackedMatrix;
  readonly shape: readonly number[];
}

const arrayOf = (dtype: DType) => `${dtype as 'f32'}[]` as const;

/** A block takes a token, and each thread ranks an expert. A NaN ranks last, and makes every share NaN. */
const choose = memoise((dtype: DType, EXPERTS: number, ACTIVE: number, NORMALISED: boolean) =>
  kernel(
    { scores: arrayOf(dtype), step: 'i32', ids: 'i32[]', shares: 'f32[]' },
    ({ scores, step, ids, shares }, t, { EXPERTS, ACTIVE, NORMALISED }) => {
      const all = t.shared('f32', EXPERTS);
      const own = t.i32(t.local.x);
      const score = own < EXPERTS ? t.f32(scores[t.block.x * step + own]) : -Infinity;
      const ranked = Number.isNaN(score) ? -Infinity : score;
      if (own < EXPERTS) all[own] = ranked;
      t.barrier();
      let [rank, most] = [t.i32(0), ranked];
      for (let other = 0; other < EXPERTS; other++) {
        rank += all[other] > ranked || (all[other] === ranked && other < own) ? 1 : 0;
        most = Math.max(most, all[other]);
      }
      const weight = Math.exp(score - most);
      const total = t.blockSum(NORMALISED && rank >= ACTIVE ? 0 * weight : weight);
      if (rank < ACTIVE) {
        ids[t.block.x * ACTIVE + rank] = own;
        shares[t.block.x * ACTIVE + rank] = weight / total;
      }
    },
    { name: 'chooseExperts', writes: ['ids', 'shares'], constants: { EXPERTS, ACTIVE, NORMALISED } },
  ),
);

interface Dots {
  readonly DEPTH: number;
  /** The terms that a thread loads at once. */
  readonly RUN: number;
  /** Whether a warp shares each product, as on a GPU. */
  readonly BY_WARP: boolean;
}

/** This thread's part of the products of a row of x with two rows of weights. */
function twoDots(
  t: Thread,
  c: Dots,
  x: KernelArray,
  row: number,
  weights: KernelArray,
  upper: number,
  lower: number,
): number[] {
  const sums = t.array('f32', 2);
  for (let k = c.BY_WARP ? t.lane * c.RUN : 0; k < c.DEPTH; k += c.BY_WARP ? t.warpSize * c.RUN : c.RUN) {
    const a = t.load(weights, upper * c.DEPTH + k, c.RUN);
    const b = t.load(weights, lower * c.DEPTH + k, c.RUN);
    const terms = t.load(x, row * c.DEPTH + k, c.RUN);
    for (let e = 0; e < c.RUN; e++) {
      sums[0] += a[e] * terms[e];
      sums[1] += b[e] * terms[e];
    }
  }
  return sums as never;
}

/** A warp, or a thread, takes one gate of a pair and the column that it multiplies. */
const upByPair = memoise((dtype: DType, dots: Dots) =>
  kernel(
    { x: arrayOf(dtype), weights: arrayOf(dtype), ids: 'i32[]', active: 'i32', n: 'i32', out: arrayOf(dtype) },
    ({ x, weights, ids, active, n, out }, t, c) => {
      const pair = c.BY_WARP ? t.block.x : t.global.y;
      const column = c.BY_WARP ? 8 * t.block.y + t.warp : t.global.x;
      const gates = 2 * (t.index(ids[pair]) * n + Math.min(column, n - 1));
      const sums = c.twoDots(t, c, x, Math.trunc(pair / active), weights, gates, gates + 1);
      const gate = c.BY_WARP ? t.warpSum(sums[0]) : sums[0];
      const value = c.BY_WARP ? t.warpSum(sums[1]) : sums[1];
      if ((!c.BY_WARP || t.lane === 0) && column < n) out[pair * n + column] = (gate / (1 + Math.exp(-gate))) * value;
    },
    { name: 'expertsUp', writes: ['out'], helpers: { twoDots }, constants: { ...dots } },
  ),
);

/** A block of eight warps, or a thread, takes two columns of a token, and adds up its experts' shares of them. */
const downByPair = memoise((dtype: DType, dots: Dots) =>
  kernel(
    {
      x: arrayOf(dtype),
      weights: arrayOf(dtype),
      ids: 'i32[]',
      shares: 'f32[]',
      active: 'i32',
      n: 'i32',
      out: 'f32[]',
    },
    ({ x, weights, ids, shares, active, n, out }, t, c) => {
      const token = c.BY_WARP ? t.block.y : t.global.y;
      const column = 2 * (c.BY_WARP ? t.block.x : t.global.x);
      let [first, second] = [t.f32(0), t.f32(0)];
      for (let slot = c.BY_WARP ? t.warp : 0; slot < active; slot += c.BY_WARP ? 8 : 1) {
        const pair = token * active + slot;
        const [expert, share] = [t.index(ids[pair]) * n, shares[pair]];
        const sums = c.twoDots(t, c, x, pair, weights, expert + column, expert + Math.min(column + 1, n - 1));
        [first, second] = [first + share * sums[0], second + share * sums[1]];
      }
      if (c.BY_WARP) [first, second] = [t.blockSum(first), t.blockSum(second)];
      if (!c.BY_WARP || t.local.x === 0) {
        out[token * n + column] = first;
        if (column + 1 < n) out[token * n + column + 1] = second;
      }
    },
    { name: 'expertsDown', maxRegisters: 32, writes: ['out'], helpers: { twoDots }, constants: { ...dots } },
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

const blockFor = (experts: number): number => Math.max(64, 2 ** Math.ceil(Math.log2(experts)));

/**
 * The `active` experts with the highest of each token's `scores`, and their shares of the softmax. With
 * `normalised`, those shares add up to one.
 */
export function chooseExperts(scores: Tensor, active: number, normalised: boolean): Choice {
  const { stream, dtype, layout } = scores;
  const [tokens, count] = scores.shape;
  const chosen = { ids: empty(stream, 'i32', tokens, active), shares: empty(stream, 'f32', tokens, active) };
  const args = { scores: scores.contiguous ? scores : scores.span(), step: layout.strides[0], ...chosen };
  stream.launch(choose(dtype, count, active, normalised), { blocks: tokens, block: blockFor(count) }, args as never);
  return chosen;
}

function byPair(x: Tensor, { ids, shares }: Choice, up: Tensor, down: Tensor): Tensor {
  const { stream, dtype } = x;
  const { parallel, warpSize } = stream.device.info;
  const [[tokens, active], [, hidden, width]] = [ids.shape, down.shape];
  const dotsOf = (DEPTH: number): Dots => ({
    DEPTH,
    RUN: Math.min(DEPTH & -DEPTH, 16 / DTYPES[dtype].bytes),
    BY_WARP: parallel,
  });
  const [inner, out] = [empty(stream, dtype, ids.size, width), empty(stream, 'f32', tokens, hidden)];
  const [block, twos] = [8 * warpSize, [Math.ceil(hidden / 2), tokens]];
  stream.launch(
    upByPair(dtype, dotsOf(hidden)),
    (parallel ? { blocks: [ids.size, Math.ceil(width / 8)], block } : { threads: [width, ids.size] }) as never,
    { x, weights: up, ids, active, n: width, out: inner } as never,
  );
  stream.launch(
    downByPair(dtype, dotsOf(width)),
    (parallel ? { blocks: twos, block } : { threads: twos }) as never,
    { x: inner, weights: down, ids, shares, active, n: hidden, out } as never,
  );
  return out;
}

/** The rows of a group. Packed weights take up to 64, and any number costs them less than the next. */
function heightFor(pairs: number, count: number, isPacked: boolean): number {
  if (!isPacked) return pairs < 128 * count ? 64 : 128;
  return [8, 16, 32].find((height) => 2 * pairs <= height * count) ?? 64;
}

/** What `route` gives, with room for any choices. */
function inGroups(ids: Tensor, count: number, height: number): Record<'places' | 'tokens' | 'experts', Tensor> {
  const { stream } = ids;
  const groups = Math.floor(ids.size / height) + Math.min(count, ids.size);
  const [places, tokens, experts] = [ids.shape, [groups * height], [groups]].map((shape) =>
    empty(stream, 'i32', ...shape),
  );
  const block = blockFor(Math.max(count, Math.min(1024, ids.size)));
  stream.launch(route(count, height), { blocks: 1, block }, { ids, share: ids.shape[1], places, tokens, experts });
  return { places, tokens, experts };
}

/**
 * As `throughExperts`, in ops that have gradients. Each group is about an expert's even share of the pairs, and gets a copy of that
 * expert's weights. Unused rows compute something, which nothing reads.
 */
export function throughExpertsByOps(x: Tensor, { ids, shares }: Choice, up: Tensor, down: Tensor): Tensor {
  const [count, hidden] = down.shape;
  const height = 8 * Math.ceil(ids.size / count / 8);
  const { places, tokens, experts } = inGroups(ids, count, height);
  const times = (rows: Tensor, weights: Tensor): Tensor =>
    rows.matmul(weights.gather(experts.maximum(0)).transpose(1, 2));
  const rows = x.gather(tokens.maximum(0)).reshape([-1, height, hidden]);
  const outputs = times(gate(times(rows, up), SILU), down).reshape([-1, hidden]);
  return outputs.gather(places).mul(shares.unsqueeze(-1)).sum(1);
}

/** Each pair is a group by itself. */
function packedByPair(x: Tensor, { ids, shares }: Choice, up: PackedStack, down: PackedStack): Tensor {
  const [matrices, [tokens, active]] = [ids.reshape([-1]), ids.shape];
  const inner = up.packed.multiplyRouted(x, { outputs: up.shape[1], matrices, share: active });
  const outputs = down.packed.multiplyRouted(gate(inner, SILU), { outputs: down.shape[1], matrices, share: 1 });
  const compute = (outputs: Tensor, shares: Tensor): Tensor => outputs.mul(shares).sum(1);
  return outputs.reshape([tokens, active, -1]).applyFused({ name: 'mixPairs', compute }, shares.unsqueeze(-1));
}

/**
 * `x` is [tokens, hidden]. The weights are [experts, outputs, inputs], and each even output of `up` is the gate, through SiLU, of
 * the one after it. The result is f32 [tokens, hidden]: the sum of the chosen experts' outputs, each times its share.
 */
export function throughExperts(x: Tensor, choice: Choice, up: Stack, down: Stack): Tensor {
  const { stream, dtype } = x;
  const { ids, shares } = choice;
  const [count, hidden, width] = down.shape;
  const { parallel } = stream.device.info;
  const isFew = !parallel || ids.size <= Math.max(FEW_PAIRS, count / 2);
  if ('packed' in up && 'packed' in down) {
    if (isFew) return packedByPair(x, choice, up, down);
  } else if (isFew || hidden % 8 !== 0 || width % 8 !== 0) return byPair(x, choice, up as Tensor, down as Tensor);
  const height = heightFor(ids.size, count, 'packed' in up);
  const { places, tokens, experts } = inGroups(ids, count, height);
  const [rows, groups] = [tokens.size, experts.size];
  const times = (x: Tensor, weights: Stack, gathers: boolean): Tensor => {
    const [, n, k] = weights.shape;
    if ('packed' in weights)
      return weights.packed.multiplyRouted(x, {
        outputs: n,
        matrices: experts,
        ...(gathers ? { sources: tokens } : { share: 1 }),
      });
    const out = empty(stream, dtype, rows, n);
    const args = { x, weights, tokens, experts, out, count, rows, n, k };
    stream.launch(
      byGroup(dtype, height, gathers),
      { blocks: [Math.ceil(n / COLUMNS), groups], block: 2 * height },
      args as never,
    );
    return out;
  };
  const compute = (outputs: Tensor, places: Tensor, shares: Tensor): Tensor =>
    outputs.gather(places).mul(shares).sum(1);
  return times(gate(times(x, up, true), SILU), down, false).applyFused(
    { name: 'mixExperts', compute },
    places,
    shares.unsqueeze(-1),
  );
}
