// Runs an architecture over a batch of tokens. It pauses after each layer, so that the caller can yield to the event loop.

import type { Sliced } from '../../base/slices.js';
import { type Stream, scope, type Tensor, tensorsOf } from '../../index.js';
import { freeWeights, type Weights } from '../weights/weights.js';
import { append, type Rotation } from './append.js';
import { type Architecture, embedded, project } from './architecture.js';
import { architectureOf, type Config } from './config.js';
import type { Rope } from './rope.js';

/** What a layer's attention needs besides its operands. */
export interface Reach {
  readonly heads: number;
  readonly window?: number;
  readonly scale?: number;
}

/** A flat list of tokens, from any number of sequences, and the cache that they add to and attend to. */
export interface Batch {
  readonly stream: Stream;
  /** For each token: its id, its position or -1 for padding, and the page that gets its key and value. */
  readonly ids: Tensor;
  readonly positions: Tensor;
  readonly pages: Tensor;
  /** For each token, the length of its sequence. Only LongRoPE needs it. */
  readonly totals: Tensor;
  /** For each layer, [pages, kvHeads, pageTokens, headSize]. */
  readonly keys: readonly Tensor[];
  readonly values: readonly Tensor[];
  /** The queries and the result are [tokens, heads × headSize]. */
  attend(queries: Tensor, keys: Tensor, values: Tensor, reach: Reach): Tensor;
}

interface Frequencies {
  readonly short: Tensor;
  readonly long: Tensor | undefined;
}

type Placing = Pick<Batch, 'positions' | 'totals'>;

function rotationOf({ positions, totals }: Placing, rope: Rope, { short, long }: Frequencies): Rotation {
  const frequencies = rope.long && long ? totals.unsqueeze(1).gt(rope.long.after).where(long, short) : short;
  const angles = positions.cast('f32').unsqueeze(1).mul(frequencies);
  return { cos: angles.cos().mul(rope.factor), sin: angles.sin().mul(rope.factor) };
}

export class Network {
  readonly config: Config;
  readonly weights: Weights;
  readonly #architecture: Architecture;
  readonly #frequencies = new Map<Rope, Frequencies>();

  constructor(config: Config, weights: Weights) {
    this.config = config;
    this.weights = weights;
    this.#architecture = architectureOf(config);
    const upload = (values: readonly number[]): Tensor => weights.embedding.device.tensor(Float32Array.from(values));
    for (const rope of new Set(config.attention.flatMap((layer) => layer.rope ?? [])))
      this.#frequencies.set(rope, {
        short: upload(rope.frequencies),
        long: rope.long && upload(rope.long.frequencies),
      });
  }

  /** The tokens' angles, for each rotary embedding that a layer has. */
  rotationsAt(tokens: Placing): Map<Rope, Rotation> {
    return new Map(
      [...this.#frequencies].map(([rope, frequencies]) => [rope, scope(() => rotationOf(tokens, rope, frequencies))]),
    );
  }

  /** The f32 hidden state, before the final norm, of each token or of those that `wanted` lists. */
  *hiddenStates(batch: Batch, wanted?: Tensor): Sliced<Tensor> {
    const { config, weights } = this;
    const { ids, positions, pages } = batch;
    const architecture = this.#architecture;
    const rotations = this.rotationsAt(batch);
    let x = scope(() => architecture.embed?.(ids, positions, weights, config) ?? embedded(ids, weights));
    for (const [index, layer] of weights.layers.entries()) {
      const { rope, window } = config.attention[index];
      const [keys, values] = [batch.keys[index], batch.values[index]];
      // Past the last layer's attention, no token needs another.
      const kept = (all: Tensor): Tensor => (wanted && index === config.layers - 1 ? all.gather(wanted) : all);
      const input = x;
      x = scope(() => {
        const heads = architecture.beforeAttention(input, layer, config);
        const queries = append(heads, rope && rotations.get(rope), { positions, pages, keys, values }, config);
        const mixed = batch.attend(queries, keys, values, {
          heads: config.heads,
          window,
          scale: config.attentionScale,
        });
        return architecture.afterAttention(kept(input), kept(mixed), layer, config);
      });
      input.free();
      yield;
    }
    for (const table of tensorsOf([...rotations.values()])) table.free();
    return x;
  }

  /** The f32 logits of the tokens that follow these hidden states. */
  logitsAfter(states: Tensor, weights: Pick<Weights, 'finalNorm' | 'head'> = this.weights): Tensor {
    const { config } = this;
    const { logitCap } = config;
    return scope(() => {
      const raw = project(states, weights.finalNorm, weights.head, config);
      const logits = raw.dtype === 'f32' && raw.contiguous ? raw : raw.cast('f32');
      return logitCap === undefined ? logits : logits.div(logitCap).tanh().mul(logitCap);
    });
  }

  free(): void {
    freeWeights(this.weights);
    freeWeights([...this.#frequencies.values()]);
  }
}
