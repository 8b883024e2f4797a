// Attention's gradients on tensor cores. One kernel keeps 64 queries in each block and loops over the keys, and the
// other keeps 64 keys and loops over the queries. Each sum is computed by one block, so there are no atomics, and
// results do not vary from run to run.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Tensor, type Thread } from '../../index.js';
import {
  type Arguments,
  type Backward,
  backwardSchemaOf,
  constantsOf,
  type Form,
  gradientsFor,
  HELPERS,
  type Numbers,
  type Problem,
  type Shared,
} from './problem.js';
import { stage, WARPS } from './tiled.js';

type Given = Arguments<keyof Backward | 'first' | 'second'>;

interface Plan {
  readonly FOR_KEYS: boolean;
  /** How many vectors a block keeps, and how many of the other kind it loads in each iteration. */
  readonly OWN: number;
  readonly PASSING: number;
  readonly PITCH: number;
  /** With two buffers, the next iteration's vectors are copied in while the current ones are in use. */
  readonly BUFFERS: number;
  readonly BLOCK: number;
}

/** Adds a warp's rows of `weights` times the passing `vectors` to `sum`. */
function accumulate(
  t: Thread,
  c: Plan,
  sum: Numbers,
  weights: Numbers,
  top: number,
  vectors: Numbers,
  row: number,
  size: number,
): void {
  for (let n = 0; n < size >> 4; n++) {
    const tile = t.tile();
    for (let e = 0; e < 8; e++) tile[e] = sum[8 * n + e];
    for (let j = 0; j < c.PASSING; j += 16)
      t.mma(tile, weights, top * c.PITCH + j, c.PITCH, vectors, (row + j) * (size + 8) + 16 * n, size + 8);
    for (let e = 0; e < 8; e++) sum[8 * n + e] = tile[e];
  }
}

function differentiate(
  a: Given,
  t: Thread,
  c: Shared & Plan & { stage: typeof stage; accumulate: typeof accumulate },
): void {
  const { TYPE, SIZE, VALUE_SIZE, FOR_KEYS, OWN, PASSING, PITCH, BUFFERS } = c;
  // Queries go with their outputs' gradients, and keys with their values.
  const own = t.shared(TYPE, OWN * (SIZE + 8));
  const ownValues = t.shared(TYPE, OWN * (VALUE_SIZE + 8));
  const passing = t.shared(TYPE, BUFFERS * PASSING * (SIZE + 8));
  const passingValues = t.shared(TYPE, BUFFERS * PASSING * (VALUE_SIZE + 8));
  const dScores = t.shared(TYPE, OWN * PITCH);
  const weights = t.shared(TYPE, FOR_KEYS ? OWN * PITCH : 8);
  const length = FOR_KEYS ? a.keys : a.queries;
  const heads = FOR_KEYS ? a.group : 1;
  const tiles = Math.ceil(length / OWN);
  const pairs = Math.trunc(t.blocks.x / tiles);
  // Under a causal mask the first keys and the last queries have the most work, so they start first.
  const turn = t.i32(Math.trunc(t.block.x / pairs));
  const start = (FOR_KEYS ? turn : tiles - 1 - turn) * OWN;
  const firstHead = t.i32(((t.block.x % pairs) * heads) % a.heads);
  const row = Math.trunc(((t.block.x % pairs) * heads) / a.heads);
  const keys = c.keysOf(a, t, c, row);
  const offset = c.offsetOf(a, t, c, row, keys);
  const count = Math.min(OWN, length - start);
  const firstKey = c.keyAt(a, t, c, row, firstHead, 0);
  const keyStep = c.keyAt(a, t, c, row, firstHead, 1) - firstKey;
  const queryStep = c.queryAt(a, t, c, row, 0, 1) - c.queryAt(a, t, c, row, 0, 0);
  const firstOwn = FOR_KEYS ? firstKey + start * keyStep : c.queryAt(a, t, c, row, firstHead, start);
  const ownStep = FOR_KEYS ? keyStep : queryStep;
  const seen = c.endOf(a, c, keys, offset + (FOR_KEYS ? a.queries : start + count) - 1);
  const begin = FOR_KEYS && c.CAUSAL ? Math.max(0, start - offset) : 0;
  const end = FOR_KEYS ? (start < seen ? a.queries : 0) : seen;
  if (begin < end) {
    const last = Math.min(count, FOR_KEYS ? seen - start : count) - 1;
    if (FOR_KEYS) {
      c.stage(t, c, own, 0, a.k, firstOwn, ownStep, last, OWN, SIZE);
      c.stage(t, c, ownValues, 0, a.v, firstOwn, ownStep, last, OWN, VALUE_SIZE);
    } else {
      c.stage(t, c, own, 0, a.q, firstOwn, ownStep, last, OWN, SIZE);
      c.stage(t, c, ownValues, 0, a.grad, firstOwn, ownStep, last, OWN, VALUE_SIZE);
    }
  }

  const top = t.i32(t.warp & 3) * 16;
  const mine = top + t.i32((t.lane >> 2) & 7);
  const left = t.i32(t.lane & 3) * 2;
  const sum = t.array('f32', SIZE >> 1);
  const valueSum = t.array('f32', VALUE_SIZE >> 1);
  const highests = t.shared('f32', FOR_KEYS ? BUFFERS * PASSING : OWN);
  const factors = t.shared('f32', FOR_KEYS ? BUFFERS * PASSING : OWN);
  const dots = t.shared('f32', FOR_KEYS ? BUFFERS * PASSING : OWN);
  if (!FOR_KEYS) {
    if (t.local.x < OWN) {
      const query = firstOwn + Math.min(t.local.x, count - 1) * ownStep;
      const both = t.load(a.normalisers, 2 * query, 2);
      dots[t.local.x] = a.dots[query];
      highests[t.local.x] = both[0];
      factors[t.local.x] = both[1];
    }
  }
  for (let head = firstHead; head < firstHead + heads; head++) {
    // Each iteration starts the copy of its vectors. With two buffers, it then computes on those of the previous
    // iteration.
    for (let next = begin; next < end + (BUFFERS - 1) * PASSING; next += PASSING) {
      t.barrier();
      const from = next - (BUFFERS - 1) * PASSING;
      const fills = (Math.trunc((next - begin) / PASSING) & (BUFFERS - 1)) * PASSING;
      const uses = (BUFFERS - 1) * PASSING - fills;
      if (next < end) {
        const first = FOR_KEYS ? c.queryAt(a, t, c, row, head, next) : firstKey + next * keyStep;
        if (FOR_KEYS) {
          c.stage(t, c, passing, fills, a.q, first, queryStep, end - 1 - next, PASSING, SIZE);
          c.stage(t, c, passingValues, fills, a.grad, first, queryStep, end - 1 - next, PASSING, VALUE_SIZE);
          if (t.local.x < PASSING) {
            const query = first + Math.min(t.local.x, end - 1 - next) * queryStep;
            const both = t.load(a.normalisers, 2 * query, 2);
            dots[fills + t.local.x] = a.dots[query];
            highests[fills + t.local.x] = both[0];
            factors[fills + t.local.x] = both[1];
          }
        } else {
          c.stage(t, c, passing, fills, a.k, first, keyStep, end - 1 - next, PASSING, SIZE);
          c.stage(t, c, passingValues, fills, a.v, first, keyStep, end - 1 - next, PASSING, VALUE_SIZE);
        }
      }
      if (BUFFERS === 1) t.barrier();
      // A warp whose part is wholly masked, as half of those on the diagonal are, has nothing to add.
      const lastQuery = FOR_KEYS ? from + PASSING - 1 : start + top + 15;
      if (from >= begin && (FOR_KEYS ? start + top : from) < c.endOf(a, c, keys, offset + lastQuery)) {
        for (let n = 0; n < PASSING >> 4; n++) {
          const scores = t.tile();
          const slopes = t.tile();
          t.mmaTransposed(
            scores,
            own,
            top * (SIZE + 8),
            SIZE + 8,
            passing,
            (uses + 16 * n) * (SIZE + 8),
            SIZE + 8,
            SIZE,
          );
          t.mmaTransposed(
            slopes,
            ownValues,
            top * (VALUE_SIZE + 8),
            VALUE_SIZE + 8,
            passingValues,
            (uses + 16 * n) * (VALUE_SIZE + 8),
            VALUE_SIZE + 8,
            VALUE_SIZE,
          );
          // Away from the diagonal and the ends, every query of a tile sees every key.
          const query = FOR_KEYS ? from + 16 * n : start + top;
          const key = FOR_KEYS ? start + top : from + 16 * n;
          if (c.MASKED || query + 15 >= a.queries || key + 15 >= c.endOf(a, c, keys, offset + query)) {
            for (let e = 0; e < 8; e++) {
              const y = mine + 4 * (e & 2);
              const x = 16 * n + left + (e & 1) + 2 * (e & 4);
              const i = FOR_KEYS ? from + x : start + y;
              const j = FOR_KEYS ? start + y : from + x;
              const sees = i < a.queries && j < c.endOf(a, c, keys, offset + i);
              scores[e] = sees ? t.f32(c.masked(a, t, c, scores[e] * a.scale, row, head, i, j)) : -Infinity;
            }
          } else {
            for (let e = 0; e < 8; e++) scores[e] *= a.scale;
          }
          for (let e = 0; e < 8; e++) {
            const at = FOR_KEYS ? uses + 16 * n + left + (e & 1) + 2 * (e & 4) : mine + 4 * (e & 2);
            scores[e] = t.fastExp(Math.min(scores[e] - highests[at], 0)) * factors[at];
            slopes[e] = scores[e] * (slopes[e] - dots[at]);
          }
          for (let e = 0; e < 8; e += 2) {
            const at = (mine + 4 * (e & 2)) * PITCH + 16 * n + left + 2 * (e & 4);
            t.store(dScores, at, [slopes[e], slopes[e + 1]]);
            if (FOR_KEYS) t.store(weights, at, [scores[e], scores[e + 1]]);
          }
        }
        c.accumulate(t, c, sum, dScores, top, passing, uses, SIZE);
        if (FOR_KEYS) c.accumulate(t, c, valueSum, weights, top, passingValues, uses, VALUE_SIZE);
      }
    }
  }
  for (let half = 0; half < 2; half++) {
    if (mine + 8 * half >= count) continue;
    const vector = firstOwn + (mine + 8 * half) * ownStep;
    for (let n = 0; n < SIZE >> 3; n++) {
      t.store(a.first, vector * SIZE + left + 8 * n, [
        sum[4 * n + 2 * half] * a.scale,
        sum[4 * n + 2 * half + 1] * a.scale,
      ]);
    }
    if (FOR_KEYS) {
      for (let n = 0; n < VALUE_SIZE >> 3; n++) {
        t.store(a.second, vector * VALUE_SIZE + left + 8 * n, [
          valueSum[4 * n + 2 * half],
          valueSum[4 * n + 2 * half + 1],
        ]);
      }
    }
  }
}

const kernelFor = memoise((form: Form, FOR_KEYS: boolean, block: number) => {
  const array = `${form.TYPE}[]` as const;
  // The largest heads leave no shared memory for padding.
  const sizes = form.SIZE + form.VALUE_SIZE > 160 ? { PASSING: 16, PITCH: 16 } : { PASSING: 32, PITCH: 40 };
  return kernel(
    { ...backwardSchemaOf(form), first: array, ...(FOR_KEYS && { second: array }) },
    differentiate as never,
    {
      name: FOR_KEYS ? 'tiledAttentionKeyGradient' : 'tiledAttentionQueryGradient',
      helpers: { ...HELPERS, stage, accumulate },
      constants: {
        ...constantsOf(form),
        FOR_KEYS,
        OWN: 16 * WARPS,
        BLOCK: block,
        BUFFERS: form.SIZE + form.VALUE_SIZE > 128 ? 1 : 2,
        ...sizes,
      },
      maxThreads: block,
    },
  );
});

/** For q, k and v. */
export function tiledGradients(problem: Problem, backward: Backward): Tensor[] {
  const { stream, form, rows, sizes, inputs } = problem;
  const [dq, dk, dv] = gradientsFor(problem);
  const block = WARPS * stream.device.info.warpSize;
  const shape = (heads: number, length: number) => ({ blocks: rows * heads * Math.ceil(length / (16 * WARPS)), block });
  const args = { ...inputs, ...sizes, ...backward };
  stream.launch(kernelFor(form, true, block), shape(sizes.heads / sizes.group, sizes.keys), {
    ...args,
    first: dk,
    second: dv,
  } as never);
  stream.launch(kernelFor(form, false, block), shape(sizes.heads, sizes.queries), { ...args, first: dq } as never);
  return [dq, dk, dv];
}
