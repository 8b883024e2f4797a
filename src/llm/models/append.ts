// Applies the rotary embedding to a batch's queries and keys, and writes its keys and values to the cache, all in one kernel.

import { memoise } from '../../base/containers/memoise.js';
import { sizeOf } from '../../base/shape.js';
import { type DType, kernel, type Stream, type Tensor } from '../../index.js';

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

/** A thread takes two elements of a head: a pair that turns together, or two of those that do not turn. */
const kernelFor = memoise((dtype: DType, HEADS: number, KV_HEADS: number, SIZE: number, PAIRS: number) => {
  const array = `${dtype as 'f32'}[]` as const;
  return kernel(
    {
      ...{ q: array, k: array, v: array, qStep: 'i32', kStep: 'i32', vStep: 'i32' },
      ...((PAIRS > 0 && { cos: 'f32[]', sin: 'f32[]' }) as { cos: 'f32[]'; sin: 'f32[]' }),
      ...{ positions: 'i32[]', pages: 'i32[]', pageTokens: 'i32', queries: array, keys: array, values: array },
    } as const,
    (a, t, { HEADS, KV_HEADS, SIZE, PAIRS, HALF }) => {
      const token = Math.trunc(t.global.x / (HALF * (HEADS + 2 * KV_HEADS)));
      const head = Math.trunc(t.global.x / HALF) % (HEADS + 2 * KV_HEADS);
      const pair = t.global.x % HALF;
      const first = pair < PAIRS ? pair : PAIRS + pair;
      const second = Math.min(first + (pair < PAIRS ? PAIRS : HALF - PAIRS), SIZE - 1);
      const isKey = head < HEADS + KV_HEADS;
      const own = head < HEADS ? head : isKey ? head - HEADS : head - HEADS - KV_HEADS;
      const position = a.positions[token];
      const page = t.index(a.pages[token]);
      let [x, y] = [t.f32(0), t.f32(0)];
      if (head < HEADS)
        [x, y] = [a.q[token * a.qStep + own * SIZE + first], a.q[token * a.qStep + own * SIZE + second]];
      else if (isKey) [x, y] = [a.k[token * a.kStep + own * SIZE + first], a.k[token * a.kStep + own * SIZE + second]];
      else [x, y] = [a.v[token * a.vStep + own * SIZE + first], a.v[token * a.vStep + own * SIZE + second]];
      if (PAIRS > 0) {
        if (isKey && pair < PAIRS) {
          const [cos, sin] = [a.cos[token * PAIRS + pair], a.sin[token * PAIRS + pair]];
          [x, y] = [x * cos - y * sin, y * cos + x * sin];
        }
      }
      // A head of an odd size leaves its last thread with one element.
      const hasSecond = SIZE % 2 === 0 || pair < HALF - 1;
      const at = ((page * KV_HEADS + own) * a.pageTokens + (position % a.pageTokens)) * SIZE;
      if (head < HEADS) {
        a.queries[(token * HEADS + own) * SIZE + first] = x;
        if (hasSecond) a.queries[(token * HEADS + own) * SIZE + second] = y;
      } else if (position >= 0 && isKey) {
        a.keys[at + first] = x;
        if (hasSecond) a.keys[at + second] = y;
      } else if (position >= 0) {
        a.values[at + first] = x;
        if (hasSecond) a.values[at + second] = y;
      }
    },
    {
      name: 'appendToCache',
      writes: ['queries', 'keys', 'values'],
      constants: { HEADS, KV_HEADS, SIZE, PAIRS, HALF: Math.ceil(SIZE / 2) },
    },
  );
});

export function empty(stream: Stream, dtype: DType, ...shape: number[]): Tensor {
  const buffer = stream.empty(dtype, sizeOf(shape));
  const tensor = buffer.asTensor(shape);
  buffer.free();
  return tensor;
}

/**
 * The operands are [tokens, heads, headSize], and may be slices along their heads. Returns the queries as
 * [tokens, heads × headSize].
 */
export function append(operands: readonly Tensor[], rotation: Rotation | undefined, places: Places): Tensor {
  const [[tokens, heads, size], [, kvHeads]] = operands.map(({ shape }) => shape);
  const { stream } = places.positions;
  const [q, k, v] = operands.map((x) => (x.contiguous ? x : x.span()));
  const [qStep, kStep, vStep] = operands.map(({ layout }) => layout.strides[0]);
  const queries = empty(stream, q.dtype, tokens, heads * size);
  const args = { q, k, v, qStep, kStep, vStep, ...rotation, ...places, pageTokens: places.keys.shape[2], queries };
  const threads = tokens * (heads + 2 * kvHeads) * Math.ceil(size / 2);
  stream.launch(kernelFor(q.dtype, heads, kvHeads, size, rotation?.cos.shape[1] ?? 0), { threads }, args as never);
  return queries;
}
