// `model.forward` and its cache, for programs that want logits. Each row of that cache is one page, as long as the row.

import { atOnce } from '../../base/slices.js';
import { type Stream, scope, type Tensor } from '../../index.js';
import { attention, lengthsOf } from '../../nn/index.js';
import { empty, emptyCache } from '../models/append.js';
import type { Config } from '../models/config.js';
import type { Batch, Network } from '../models/network.js';
import { claim, keepLast } from './kernels.js';

/** Tokens go through the layers in chunks of this many, counted over all rows, which bounds the memory for temporaries. */
const CHUNK_TOKENS = 1024;

export class Cache {
  readonly rows: number;
  /** The most tokens that a row can hold. */
  readonly length: number;
  /** i32 [rows]: how many tokens each row holds. Assign a smaller number to rewind a row. */
  readonly lengths: Tensor;
  /** @internal For each layer, [rows, kvHeads, length, headSize]. What is past a row's length is never read. */
  readonly keys: readonly Tensor[];
  /** @internal */
  readonly values: readonly Tensor[];
  /** @internal */
  readonly stream: Stream;
  /** @internal */
  readonly config: Config;

  /** @internal */
  constructor(stream: Stream, { config, weights }: Network, rows: number, length: number) {
    const { layers, kvHeads, headSize } = config;
    const perLayer = (): Tensor[] =>
      Array.from({ length: layers }, () =>
        emptyCache(stream, config.cacheDType ?? weights.dtype, rows, kvHeads, length, headSize),
      );
    this.rows = rows;
    this.length = length;
    this.stream = stream;
    this.config = config;
    this.lengths = scope(() => stream.zeros('i32', rows).asTensor());
    this.keys = perLayer();
    this.values = perLayer();
  }

  free(): void {
    for (const tensor of [this.lengths, ...this.keys, ...this.values]) tensor.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }
}

/** The batch of `width` tokens of each row, from column `skipped`. The cache's lengths then count them. */
function batchOf(tokens: Tensor, counts: Tensor, cache: Cache, skipped: number, width: number): Batch {
  const { stream, rows, lengths, keys, values, config } = cache;
  const { vocabulary } = config;
  const [ids, positions, pages, totals] = [0, 1, 2, 3].map(() => empty(stream, 'i32', rows * width));
  const starts = empty(stream, 'i32', rows);
  const given = { tokens, counts, stride: tokens.shape[1], skipped, width, vocabulary, capacity: cache.length };
  stream.launch(claim(), { blocks: rows, block: 64 }, { ...given, lengths, starts, ids, positions, pages, totals });
  // A single token is the last of its row and attends to the whole row, so it needs no causal mask.
  const options = { lengths, ...(width > 1 && { causal: true, offset: starts }) };
  const attend: Batch['attend'] = (q, k, v, reach) => {
    const [key, value] = [k, v].map((x) =>
      x.dtype === q.dtype || (width === 1 && stream.device.info.parallel) ? x : x.cast(q.dtype),
    );
    return attention(q.reshape([rows, width, -1]), key, value, { ...options, ...reach }).reshape(q.shape);
  };
  return { stream, ids, positions, pages, totals, keys, values, attend };
}

/** The operands have been checked. */
export function forward(network: Network, given: Tensor, cache: Cache, mask: Tensor | undefined): Tensor {
  const { stream, rows } = cache;
  const { hidden } = network.config;
  const total = given.shape[1];
  return scope(() => {
    const tokens = given.contiguous ? given : given.copy();
    const counts = mask ? lengthsOf(mask) : empty(stream, 'i32', rows);
    if (!mask) stream.fill(counts, total);
    if (total === 1) return network.logitsAfter(atOnce(network.hiddenStates(batchOf(tokens, counts, cache, 0, 1))));
    const last = stream.zeros('f32', rows * hidden).asTensor([rows, hidden]);
    const most = Math.max(1, Math.floor(CHUNK_TOKENS / rows));
    for (let skipped = 0; skipped < total; skipped += most) {
      const width = Math.min(most, total - skipped);
      scope(() => {
        const residual = atOnce(network.hiddenStates(batchOf(tokens, counts, cache, skipped, width)));
        stream.launch(keepLast(), { threads: last.size }, { residual, counts, skipped, width, hidden, last });
      });
    }
    return network.logitsAfter(last);
  });
}
