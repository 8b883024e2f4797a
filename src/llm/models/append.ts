// Applies the heads' norms and the rotary embedding to a batch's queries and keys, and writes its keys and values to the cache, all in one kernel.

import { memoise } from '../../base/containers/memoise.js';
import { isFp8 } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import { type DType, type KernelArray, kernel, type Stream, type Tensor, type Thread } from '../../index.js';
import { type Heads, normalise } from './architecture.js';
import type { Config } from './config.js';

/** [tokens, pairs] */
export interface Rotation {
  readonly cos: Tensor;
  readonly sin: Tensor;
}

/** Where a batch's keys and values go. */
export interface Places {
  /** For each token: its position, or -1 for padding, and its page. */
  readonly positions: Tensor;
  readonly pages: Tensor;
  /** [pages, kvHeads, pageTokens, headSize] */
  readonly keys: Tensor;
  readonly values: Tensor;
}

/** With so few, the kernel's time is that of one thread, which should do little. */
const FEW_TOKENS = 16;
const BLOCK = 256;

interface Form {
  readonly HEADS: number;
  readonly KV_HEADS: number;
  readonly SIZE: number;
  /** How many of a head's pairs turn. */
  readonly PAIRS: number;
  /** The elements that a thread moves at once. */
  readonly RUN: number;
  /** The norms' epsilon, or zero if there are none. */
  readonly EPSILON: number;
}

function loadRuns(
  t: Thread,
  from: KernelArray,
  first: number,
  second: number,
  run: number,
  x: KernelArray,
  y: KernelArray,
): void {
  const upper = t.load(from, first, run);
  const lower = t.load(from, second, run);
  for (let e = 0; e < run; e++) [x[e], y[e]] = [upper[e], lower[e]];
}

/** A thread takes two runs of a head: two that turn together, or two of those that do not turn. */
const kernelFor = memoise((dtype: DType, scaleType: DType, cacheType: DType, form: Form) => {
  const [array, scale, cache] = [dtype, scaleType, cacheType].map((type) => `${type as 'f32'}[]` as const);
  const HALF = Math.ceil(form.SIZE / 2);
  return kernel(
    {
      ...{ q: array, k: array, v: array, qStep: 'i32', kStep: 'i32', vStep: 'i32' },
      ...((form.EPSILON > 0 && { qScale: scale, kScale: scale }) as { qScale: 'f32[]'; kScale: 'f32[]' }),
      ...((form.PAIRS > 0 && { cos: 'f32[]', sin: 'f32[]' }) as { cos: 'f32[]'; sin: 'f32[]' }),
      ...{ positions: 'i32[]', pages: 'i32[]', pageTokens: 'i32', queries: array, keys: cache, values: cache },
    } as const,
    (a, t, { HEADS, KV_HEADS, SIZE, PAIRS, RUN, EPSILON, HALF, LANES, loadRuns }) => {
      // Shuffles need whole warps, so with norms the last block has threads past the tokens.
      const place = Math.trunc(t.global.x / (LANES * (HEADS + 2 * KV_HEADS)));
      const token = EPSILON > 0 ? Math.min(place, a.positions.length - 1) : place;
      const head = Math.trunc(t.global.x / LANES) % (HEADS + 2 * KV_HEADS);
      const pair = (t.global.x % LANES) * RUN;
      const first = pair < PAIRS ? pair : PAIRS + pair;
      const second = Math.min(first + (pair < PAIRS ? PAIRS : HALF - PAIRS), SIZE - 1);
      const isKey = head < HEADS + KV_HEADS;
      const own = head < HEADS ? head : isKey ? head - HEADS : head - HEADS - KV_HEADS;
      const from = token * (head < HEADS ? a.qStep : isKey ? a.kStep : a.vStep) + own * SIZE;
      const position = a.positions[token];
      const page = t.index(a.pages[token]);
      const [x, y] = [t.array('f32', RUN), t.array('f32', RUN)];
      if (head < HEADS) loadRuns(t, a.q, from + first, from + second, RUN, x, y);
      else if (isKey) loadRuns(t, a.k, from + first, from + second, RUN, x, y);
      else loadRuns(t, a.v, from + first, from + second, RUN, x, y);
      if (EPSILON > 0) {
        const [upper, lower] = [t.array('f32', RUN), t.array('f32', RUN)];
        if (head < HEADS) loadRuns(t, a.qScale, first, second, RUN, upper, lower);
        else loadRuns(t, a.kScale, first, second, RUN, upper, lower);
        let squares = t.f32(0);
        for (let e = 0; e < RUN; e++) squares += x[e] * x[e] + y[e] * y[e];
        for (let bit = 0; bit < 5; bit++) if (1 << bit < LANES) squares += t.shuffleXor(squares, 1 << bit);
        const factor = t.rsqrt(squares / SIZE + EPSILON);
        for (let e = 0; e < RUN; e++) if (isKey) [x[e], y[e]] = [x[e] * factor * upper[e], y[e] * factor * lower[e]];
        if (place > token) return;
      }
      if (PAIRS > 0) {
        if (isKey && pair < PAIRS) {
          const [cos, sin] = [t.load(a.cos, token * PAIRS + pair, RUN), t.load(a.sin, token * PAIRS + pair, RUN)];
          for (let e = 0; e < RUN; e++) [x[e], y[e]] = [x[e] * cos[e] - y[e] * sin[e], y[e] * cos[e] + x[e] * sin[e]];
        }
      }
      const at =
        head < HEADS
          ? (token * HEADS + own) * SIZE
          : ((page * KV_HEADS + own) * a.pageTokens + (position % a.pageTokens)) * SIZE;
      // A head of an odd size leaves its last thread with one element.
      const hasSecond = SIZE % 2 === 0 || pair < HALF - 1;
      if (head < HEADS) {
        t.store(a.queries, at + first, x);
        if (hasSecond) t.store(a.queries, at + second, y);
      } else if (position >= 0 && isKey) {
        t.store(a.keys, at + first, x);
        if (hasSecond) t.store(a.keys, at + second, y);
      } else if (position >= 0) {
        t.store(a.values, at + first, x);
        if (hasSecond) t.store(a.values, at + second, y);
      }
    },
    {
      name: 'appendToCache',
      helpers: { loadRuns },
      writes: ['queries', 'keys', 'values'],
      constants: { ...form, HALF, LANES: HALF / form.RUN },
    },
  );
});

export function empty(stream: Stream, dtype: DType, ...shape: number[]): Tensor {
  const buffer = stream.empty(dtype, sizeOf(shape));
  const tensor = buffer.asTensor(shape);
  buffer.free();
  return tensor;
}

/** Room for keys or values. Those of fp8 are widened in whole pages, so they start as zeros. */
export function emptyCache(stream: Stream, dtype: DType, ...shape: number[]): Tensor {
  const cache = empty(stream, dtype, ...shape);
  if (isFp8(dtype)) stream.fill(cache, 0);
  return cache;
}

/** The operands may be slices along their heads. Returns the queries as [tokens, heads × headSize]. */
export function append(
  { operands, norms }: Heads,
  rotation: Rotation | undefined,
  places: Places,
  config: Config,
): Tensor {
  const [[tokens, HEADS, SIZE], [, KV_HEADS]] = operands.map(({ shape }) => shape);
  const { stream } = places.positions;
  const { parallel } = stream.device.info;
  const [PAIRS, half] = [rotation?.cos.shape[1] ?? 0, Math.ceil(SIZE / 2)];
  const runs = parallel && SIZE % 2 === 0 ? [1, 2, 4, 8].filter((run) => (PAIRS | half) % run === 0) : [1];
  // A norm is a sum over the lanes that share a head.
  const usable = norms ? runs.filter((run) => parallel && 32 % (half / run) === 0) : runs;
  if (usable.length === 0) {
    const normalised = operands.map((x, i) => (norms?.[i] ? normalise(x, norms[i], config) : x));
    return append({ operands: normalised }, rotation, places, config);
  }
  const [q, k, v] = operands.map((x) => (x.contiguous ? x : x.span()));
  const [qStep, kStep, vStep] = operands.map(({ layout }) => layout.strides[0]);
  const RUN = usable.at(tokens <= FEW_TOKENS ? 0 : -1) as number;
  const form = { HEADS, KV_HEADS, SIZE, PAIRS, RUN, EPSILON: norms ? config.epsilon : 0 };
  const queries = empty(stream, q.dtype, tokens, HEADS * SIZE);
  const scales = norms && { qScale: norms[0].scale, kScale: norms[1].scale };
  const args = {
    q,
    k,
    v,
    qStep,
    kStep,
    vStep,
    ...scales,
    ...rotation,
    ...places,
    pageTokens: places.keys.shape[2],
    queries,
  };
  const threads = (tokens * (HEADS + 2 * KV_HEADS) * half) / RUN;
  stream.launch(
    kernelFor(q.dtype, scales?.qScale.dtype ?? q.dtype, places.keys.dtype, form),
    norms ? { blocks: Math.ceil(threads / BLOCK), block: BLOCK } : { threads, block: BLOCK },
    args as never,
  );
  return queries;
}
