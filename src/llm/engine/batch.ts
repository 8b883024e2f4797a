// Turns a planned step's words into the tensors and the attention that a network runs over.

import type { DeviceBuffer, DType, Tensor } from '../../index.js';
import { attention } from '../../nn/index.js';
import type { Batch } from '../models/network.js';
import { type Section, viewOf } from '../sampling/words.js';
import type { Layout } from './plan.js';

/** Some pages of an fp8 cache, in a type that attention's tiles take. */
export function widen(cache: Tensor, pages: Tensor, dtype: DType): Tensor {
  const compute = (cache: Tensor, pages: Tensor): Tensor => cache.gather(pages).cast(dtype);
  return cache.applyFused({ name: 'widenPages', detail: dtype, compute }, pages);
}

/** A step's words as tensors. */
export function inputsOf(layout: Layout, words: DeviceBuffer<'i32'>) {
  const { singles, tiles, columns, moves, lasts, widened } = layout;
  const of = (section: Section): Tensor => viewOf(words, section).asTensor();
  const rows = (from: number, to: number) => ({
    lengths: of(layout.lengths).slice(0, from, to),
    pages: of(widened && from >= widened.firstRow ? widened.table : layout.table)
      .reshape([singles + tiles, columns])
      .slice(0, from, to),
  });
  return {
    tokens: {
      ids: of(layout.ids),
      positions: of(layout.positions),
      pages: of(layout.pages),
      totals: of(layout.totals),
    },
    singles: singles > 0 ? rows(0, singles) : undefined,
    tiles: tiles > 0 ? { ...rows(singles, singles + tiles), causal: true, offset: of(layout.offsets) } : undefined,
    moves: moves && { gather: of(moves.gather), scatter: of(moves.scatter) },
    lasts: lasts && of(lasts),
    widened: widened && of(widened.pages),
  };
}

/** One call of attention serves all the single tokens, and another all the tiles. */
export function attentionOf(layout: Layout, inputs: ReturnType<typeof inputsOf>): Batch['attend'] {
  const { singles, tiles, moves, widened } = inputs;
  return (queries, keys, values, reach) => {
    const width = queries.shape[1];
    const wide = widened && [keys, values].map((cache) => widen(cache, widened, queries.dtype));
    const attend = (some: Tensor, count: number, options: object | undefined): Tensor => {
      const [k, v] = wide && (options === tiles || layout.widened?.firstRow === 0) ? wide : [keys, values];
      return attention(some.reshape([-1, count, width]), k, v, { ...options, ...reach }).reshape([-1, width]);
    };
    if (!moves) return tiles ? attend(queries, layout.tileQueries, tiles) : attend(queries, 1, singles);
    const all = attend(queries.gather(moves.gather), layout.tileQueries, tiles).gather(moves.scatter);
    if (singles) all.slice(0, 0, layout.singles).assign(attend(queries.slice(0, 0, layout.singles), 1, singles));
    return all;
  };
}
