// The keys and values of the tokens that a model has seen.

import { type Stream, scope, type Tensor } from '../../index.js';
import type { ModelConfig } from '../models/config.js';
import type { WeightDType } from '../weights/weights.js';

/** A view of a KV cache, or of some of its rows. */
export interface CacheRows {
  readonly stream: Stream;
  /** The index of the first of these rows in the whole cache. */
  readonly firstRow: number;
  readonly length: number;
  readonly lengths: Tensor;
  /** For each layer, [rows, kvHeads, length, headSize]. What is past a row's length is undefined, and never read. */
  readonly keys: readonly Tensor[];
  readonly values: readonly Tensor[];
}

export class Cache {
  readonly rows: number;
  /** The most tokens that a row can hold. */
  readonly length: number;
  /** i32 [rows]: how many tokens each row holds. Assign a smaller number to rewind a row. */
  readonly lengths: Tensor;
  /** @internal */
  readonly all: CacheRows;
  /** @internal */
  readonly config: ModelConfig;

  /** @internal */
  constructor(stream: Stream, config: ModelConfig, dtype: WeightDType, rows: number, length: number) {
    const shape = [rows, config.kvHeads, length, config.headSize];
    const size = rows * config.kvHeads * length * config.headSize;
    const layers = (): Tensor[] =>
      scope(() => Array.from({ length: config.layers }, () => stream.empty(dtype, size).asTensor(shape)));
    this.rows = rows;
    this.length = length;
    this.config = config;
    this.lengths = scope(() => stream.zeros('i32', rows).asTensor());
    this.all = { stream, firstRow: 0, length, lengths: this.lengths, keys: layers(), values: layers() };
  }

  /** @internal Views of one row. */
  row(row: number): CacheRows {
    const of = (whole: Tensor): Tensor => whole.slice(0, row, row + 1);
    const { keys, values, lengths } = this.all;
    return { ...this.all, firstRow: row, lengths: of(lengths), keys: keys.map(of), values: values.map(of) };
  }

  free(): void {
    for (const tensor of [this.lengths, ...this.all.keys, ...this.all.values]) tensor.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }
}
