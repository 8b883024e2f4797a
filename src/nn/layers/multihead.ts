// The attention layer.

import { checkOptions } from '../../base/options.js';
import { type Random, scope, type Tensor } from '../../index.js';
import { attention } from '../attention/attention.js';
import type { AttentionOptions } from '../attention/describe.js';
import { checkSizes, computing, Layer } from './layer.js';
import { Linear, type LinearOptions } from './linear.js';

export interface AttendOptions extends Pick<AttentionOptions, 'mask' | 'causal' | 'lengths'> {
  /** What the keys and values are made from: by default x itself. */
  readonly source?: Tensor;
}

/** Projects tensors of shape [rows, length, size] to heads, attends, and projects back. */
export class MultiheadAttention extends Layer {
  readonly query: Linear;
  readonly key: Linear;
  readonly value: Linear;
  readonly output: Linear;
  readonly heads: number;

  constructor(size: number, heads: number, random: Random, options: LinearOptions = {}) {
    super();
    checkOptions(options, ['bias', 'precision'], 'MultiheadAttention');
    checkSizes('MultiheadAttention', { elements: size, heads });
    if (size % heads !== 0) throw new RangeError(`MultiheadAttention: ${heads} heads do not divide a size of ${size}.`);
    [this.query, this.key, this.value, this.output] = [0, 1, 2, 3].map(() => new Linear(size, size, random, options));
    this.heads = heads;
  }

  forward(x: Tensor, given: AttendOptions = {}): Tensor {
    checkOptions(given, ['source', 'causal', 'mask', 'lengths'], 'MultiheadAttention.forward');
    const { source = x, ...options } = given;
    return scope(() => {
      // One cast serves all three projections.
      const { precision } = this.query;
      const cast = computing(precision).cast;
      const own = cast(x);
      const other = source === x ? own : cast(source);
      const mixed = attention(this.query.forward(own), this.key.forward(other), this.value.forward(other), {
        ...options,
        heads: this.heads,
      });
      return this.output.forward(mixed);
    });
  }
}
