// Attention as whole matmuls, over a bounded number of queries at a time. It is the faster way where a head is too wide
// for a block to keep enough of it: over 256 in any type, in f64, and in f32 from about 128.

import { memoise } from '../../base/containers/memoise.js';
import { concat, kernel, scope, type Tensor, type Thread } from '../../index.js';
import { splitHeads } from './describe.js';
import { padded } from './padded.js';
import {
  type Arguments,
  constantsOf,
  type Form,
  HELPERS,
  launchOf,
  type Problem,
  type Shared,
  schemaOf,
  wideOf,
} from './problem.js';

/** Queries are taken in chunks that have about this many scores, but not fewer than `LEAST_QUERIES` at a time. */
const MOST_SCORES = 2 ** 26;
const LEAST_QUERIES = 256;
const BLOCK = 128;

/** The queries from `top`, and the keys from `left` that they may see. */
type Chunk = Readonly<Record<'top' | 'count' | 'left' | 'width', number>>;
type Given = Arguments<'scores' | 'slopes' | 'dScores'> & Chunk;
type Fixed = Shared & Record<'GRADIENT' | 'KEEPS_SCORES', boolean> & { scoreOf: typeof scoreOf };

function scoreOf(a: Given, c: Fixed, dot: number, entry: number): number {
  const score = c.capped(a, c, dot * a.scale);
  return c.MASKED ? c.withMask(c, score, a.mask[entry]) : score;
}

/**
 * A block turns one query's dot products with the keys into weights, in place. For the gradient, it also turns the dot
 * products of the output's gradient with the values into the gradients of the first ones.
 */
function weigh(a: Given, t: Thread, c: Fixed): void {
  const pair = Math.trunc(t.block.x / a.count);
  const i = a.top + t.i32(t.block.x % a.count);
  const row = Math.trunc(pair / a.heads);
  const keys = c.keysOf(a, t, c, row);
  const position = c.offsetOf(a, t, c, row, keys) + i;
  const start = c.startOf(a, c, position);
  const end = c.endOf(a, c, keys, position);
  const at = t.block.x * a.width - a.left;
  const entries = c.at(t, row, a.maskRow, pair % a.heads, a.maskHead, i, a.maskStep);
  let highest = t[c.WIDE](-Infinity);
  for (let j = start + t.local.x; j < end; j += t.blockSize.x) {
    highest = Math.max(highest, c.scoreOf(a, c, a.scores[at + j], entries + j));
  }
  const most = t.blockMax(highest);
  const base = most === -Infinity ? 0 : most;
  let sum = 0;
  let mean = 0;
  for (let j = start + t.local.x; j < end; j += t.blockSize.x) {
    const weight = Math.exp(c.scoreOf(a, c, a.scores[at + j], entries + j) - base);
    sum += weight;
    if (c.GRADIENT && weight !== 0) mean += weight * a.slopes[at + j];
  }
  const total = t.blockSum(sum);
  const inverse = total === 0 ? 0 : 1 / total;
  const dot = c.GRADIENT ? t.blockSum(mean) * inverse : 0;
  for (let j = a.left + t.local.x; j < a.left + a.width; j += t.blockSize.x) {
    const given = a.scores[at + j];
    const weight = j >= start && j < end ? Math.exp(c.scoreOf(a, c, given, entries + j) - base) * inverse : 0;
    a.scores[at + j] = weight;
    if (c.GRADIENT) {
      const dScore = weight === 0 ? 0 : weight * (a.slopes[at + j] - dot);
      if (c.KEEPS_SCORES) a.dScores[(pair * a.queries + i) * a.maskKeys + j] = dScore;
      const bend = c.CAPPED ? 1 - (c.capped(a, c, given * a.scale) / a.cap) ** 2 : 1;
      a.slopes[at + j] = weight === 0 ? 0 : dScore * bend * a.scale;
    }
  }
}

const kernelFor = memoise((form: Form, GRADIENT: boolean, KEEPS_SCORES: boolean) => {
  const wide = `${wideOf(form)}[]` as const;
  const arrays = { scores: wide, ...(GRADIENT && { slopes: wide }), ...(KEEPS_SCORES && { dScores: wide }) };
  return kernel(
    { ...schemaOf(form), top: 'i32', count: 'i32', left: 'i32', width: 'i32', ...arrays } as never,
    weigh as never,
    {
      name: 'attentionWeights',
      writes: Object.keys(arrays),
      helpers: { ...HELPERS, scoreOf },
      constants: { ...constantsOf(form), GRADIENT, KEEPS_SCORES },
      maxThreads: BLOCK,
    },
  );
});

function chunksOf({ form, sizes }: Problem): Chunk[] {
  const { rows, heads, queries, maskKeys, offset, before, after } = sizes;
  const isKnown = !form.lengths && !form.offsets;
  const skips = isKnown && (form.LIMITS_AFTER || form.LIMITS_BEFORE);
  const most = Math.min(MOST_SCORES / (rows * heads * maskKeys), skips ? queries / 4 : queries);
  const step = LEAST_QUERIES * Math.max(1, Math.round(most / LEAST_QUERIES));
  return Array.from({ length: Math.ceil(queries / step) }, (_, at) => {
    const [top, count] = [at * step, Math.min(step, queries - at * step)];
    const end = skips && form.LIMITS_AFTER ? Math.max(1, Math.min(maskKeys, offset + top + count + after)) : maskKeys;
    const left = skips && form.LIMITS_BEFORE ? Math.max(0, Math.min(end - 1, offset + top - before)) : 0;
    return { top, count, left, width: end - left };
  });
}

/** As [rows, heads, length, size], in the type of the scores. Padding is cleared, since zero times NaN is NaN. */
function byHeads({ form }: Problem, x: Tensor, size: number, lengths?: Tensor): Tensor {
  const split = splitHeads(x, size);
  const cleared = lengths ? padded(split, size, lengths) : split;
  return x.dtype === wideOf(form) ? cleared : cleared.cast(wideOf(form));
}

/** The reverse, for a result that is to be laid out as `like` is. */
function laidOutAs(x: Tensor, like: Tensor): Tensor {
  if (like.shape.length === 3) return x.transpose(1, 2).cast(like.dtype).reshape([x.shape[0], x.shape[2], -1]);
  return x.dtype === like.dtype ? x : x.cast(like.dtype);
}

function operandsOf(problem: Problem): Tensor[] {
  const { q, k, v, offsets, lengths: given } = problem.inputs;
  const { SIZE, VALUE_SIZE, LIMITS_AFTER } = problem.form;
  const seen =
    offsets && LIMITS_AFTER ? offsets.cast('f64').add(problem.sizes.queries + problem.sizes.after) : undefined;
  const lengths = seen && given ? seen.minimum(given.cast('f64')) : (seen ?? given);
  return [byHeads(problem, q, SIZE), byHeads(problem, k, SIZE, lengths), byHeads(problem, v, VALUE_SIZE, lengths)];
}

/** A chunk of the queries, with those of the heads that share a key head as the rows of one matrix. */
function grouped({ sizes: { rows, heads, group } }: Problem, x: Tensor, { top, count }: Chunk): Tensor {
  return x.slice(2, top, top + count).reshape([rows, heads / group, group * count, -1]);
}

function launchWeights(
  problem: Problem,
  chunk: Chunk,
  arrays: { scores: Tensor; slopes?: Tensor; dScores?: Tensor },
): void {
  const { stream, form, sizes } = problem;
  const code = kernelFor(form, arrays.slopes !== undefined, arrays.dScores !== undefined);
  const [, shape, args] = launchOf(
    code,
    { blocks: sizes.rows * sizes.heads * chunk.count, block: BLOCK },
    problem,
    chunk,
    arrays,
  );
  stream.launch(code, shape, args as never);
}

function joined({ sizes: { rows, heads } }: Problem, parts: readonly Tensor[], like: Tensor): Tensor {
  const split = parts.map((part) => part.reshape([rows, heads, -1, part.shape[3]]));
  return laidOutAs(split.length > 1 ? concat(split, 2) : split[0], like);
}

export function composedAttention(problem: Problem): Tensor {
  const [q, k, v] = operandsOf(problem);
  const parts = chunksOf(problem).map((chunk) =>
    scope(() => {
      const [keys, values] = [k, v].map((x) => x.slice(2, chunk.left, chunk.left + chunk.width));
      const scores = grouped(problem, q, chunk).on(problem.stream).matmul(keys.transpose());
      launchWeights(problem, chunk, { scores });
      return scores.matmul(values);
    }),
  );
  return joined(problem, parts, problem.inputs.q);
}

/** The gradients of q, k and v. */
export function composedGradients(problem: Problem, given: Tensor, dScores: Tensor | undefined): Tensor[] {
  const { stream, form, inputs } = problem;
  const [q, k, v] = operandsOf(problem);
  const grad = byHeads(problem, given, form.VALUE_SIZE);
  const sums: (Tensor | undefined)[] = [undefined, undefined];
  const parts = chunksOf(problem).map((chunk) => {
    const seen = (x: Tensor): Tensor => x.slice(2, chunk.left, chunk.left + chunk.width);
    const [dq, ...terms] = scope(() => {
      const [queries, grads] = [q, grad].map((x) => grouped(problem, x, chunk).on(stream));
      const [scores, slopes] = [queries.matmul(seen(k).transpose()), grads.matmul(seen(v).transpose())];
      launchWeights(problem, chunk, { scores, slopes, dScores });
      return [slopes.matmul(seen(k)), slopes.transpose().matmul(queries), scores.transpose().matmul(grads)];
    });
    for (const [at, term] of terms.entries()) {
      const { shape, size, dtype } = [k, v][at];
      const sum = sums[at] ?? (term.size === size ? term : stream.zeros(dtype, size).asTensor(shape));
      sums[at] = sum;
      if (sum === term) continue;
      scope(() => void seen(sum).assign(seen(sum).add(term)));
      term.free();
    }
    return dq;
  });
  return [
    joined(problem, parts, inputs.q),
    laidOutAs(sums[0] as Tensor, inputs.k),
    laidOutAs(sums[1] as Tensor, inputs.v),
  ];
}
