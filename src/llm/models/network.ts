// A transformer's forward pass. It is enqueued one layer at a time, so that the caller can yield to the event loop in
// between.

import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import { type DType, type Stream, scope, type Tensor } from '../../index.js';
import { rotaryFrequencies } from '../../nn/index.js';
import { rotationsOf } from '../kernels/cpu-epilogues.js';
import { canFuse, type Input, project, TILE } from '../kernels/projection.js';
import { embed, normalise } from '../kernels/tokens.js';
import { freeWeights, type Norm, type Projection, type Weights } from '../weights/weights.js';
import type { ModelConfig } from './config.js';

/** A flat list of tokens, from any number of sequences, and the cache that they add to and attend to. */
export interface Batch {
  readonly stream: Stream;
  /** For each token: its id, its position or -1 for padding, and the page that gets its key and value. */
  readonly ids: Tensor;
  readonly positions: Tensor;
  readonly pages: Tensor;
  /** For each layer, [pages, kvHeads, pageTokens, headSize]. */
  readonly keys: readonly Tensor[];
  readonly values: readonly Tensor[];
  /** The queries and the result are [tokens, heads × headSize]. */
  attend(queries: Tensor, keys: Tensor, values: Tensor): Tensor;
}

/** A batch as it passes through the layers. */
interface Pass extends Batch {
  /** The tokens' rotary embeddings, on the CPU device. A GPU works them out in each layer. */
  readonly rotations: Tensor | undefined;
  /** f32 [tokens, hidden]: the hidden states, to which each layer adds. */
  readonly residual: Tensor;
}

export function empty(stream: Stream, dtype: DType, ...shape: number[]): Tensor {
  const buffer = stream.empty(dtype, sizeOf(shape));
  const tensor = buffer.asTensor(shape);
  buffer.free();
  return tensor;
}

function freeAll(...tensors: (Tensor | undefined)[]): void {
  for (const tensor of tensors) tensor?.free();
}

export class Network {
  readonly config: ModelConfig;
  readonly weights: Weights;
  readonly #frequencies: Tensor;

  constructor(config: ModelConfig, weights: Weights) {
    this.config = config;
    this.weights = weights;
    this.#frequencies = weights.embedding.device.tensor(
      config.rotary ? rotaryFrequencies(config.headSize, config.rotary) : [],
    );
  }

  /** The f32 hidden state of each token, before the final norm. It pauses after each layer. */
  *hiddenStates(batch: Batch): Sliced<Tensor> {
    const pass = this.#enter(batch);
    yield* this.#layers(pass, false);
    pass.rotations?.free();
    return pass.residual;
  }

  /** The next-token logits for some of those states. */
  logitsAfter(states: Tensor): Tensor {
    return scope(() => this.#head(states.stream, this.#normalise(states.stream, states, this.weights.finalNorm)));
  }

  /** The logits after every token. With few tokens, this takes one kernel less than the two calls above. */
  *logits(batch: Batch): Sliced<Tensor> {
    const pass = this.#enter(batch);
    const input = (yield* this.#layers(pass, true)) as Input;
    const logits = scope(() => this.#head(batch.stream, input));
    freeAll(pass.residual, pass.rotations, input.x, input.squares);
    return logits;
  }

  free(): void {
    freeWeights(this.weights);
    this.#frequencies.free();
  }

  #enter(batch: Batch): Pass {
    const { stream, ids, positions } = batch;
    const { hidden } = this.config;
    const { dtype, embedding: table, positions: learned } = this.weights;
    const residual = empty(stream, 'f32', ids.size, hidden);
    const args = { ids, positions, table, learned: learned ?? table, residual };
    stream.launch(embed(dtype, hidden, learned !== undefined), { threads: residual.size }, args);
    const rotations = stream.device.info.parallel ? undefined : rotationsOf(stream, positions, this.#frequencies);
    return { ...batch, rotations, residual };
  }

  /** Runs all the layers. With `forHead`, it also applies the final norm and returns the input of the output head. */
  *#layers(pass: Pass, forHead: boolean): Sliced<Input | undefined> {
    const { layers, finalNorm } = this.weights;
    let input: Input | undefined = this.#normalise(pass.stream, pass.residual, layers[0].attentionNorm);
    for (const [index, layer] of layers.entries()) {
      const given = input as Input;
      input = scope(() => {
        const middle = this.#add(pass, layer.output, this.#attend(pass, index, given), layer.mlpNorm) as Input;
        const next = layers[index + 1]?.attentionNorm ?? (forHead ? finalNorm : undefined);
        return this.#add(pass, layer.down, this.#expand(pass, layer.up, middle), next);
      });
      freeAll(given.x, given.squares);
      yield;
    }
    return input;
  }

  #attend(pass: Pass, layer: number, input: Input): Tensor {
    const { heads, kvHeads, headSize, rotary } = this.config;
    const { stream, positions, pages, rotations } = pass;
    const [keys, values] = [pass.keys[layer], pass.values[layer]];
    const queries = empty(stream, this.weights.dtype, positions.size, heads * headSize);
    const epilogue = { kind: 'attention', heads, kvHeads, headSize, rotates: rotary !== undefined } as const;
    const angles = rotations ? { rotations } : { frequencies: this.#frequencies };
    const args = { positions, pages, ...angles, pageTokens: keys.shape[2], queries, keys, values };
    project(stream, this.weights.layers[layer].qkv, input, epilogue, args);
    return pass.attend(queries, keys, values);
  }

  #expand({ stream, ids }: Pass, up: Projection, input: Input): Tensor {
    const { intermediate, activation } = this.config;
    const out = empty(stream, this.weights.dtype, ids.size, intermediate);
    project(stream, up, input, { kind: 'activation', activation }, { out });
    return out;
  }

  /** Adds a projection of `x` to the residual, and returns the residual normalised by `norm`. */
  #add({ stream, residual }: Pass, projection: Projection, x: Tensor, norm?: Norm): Input | undefined {
    const { dtype } = this.weights;
    const { hidden, epsilon } = this.config;
    const [tokens] = x.shape;
    // RMSNorm's division commutes with the next matmul, so that matmul's epilogue does it, which saves a kernel. f16
    // has too little range to hold the values before the division.
    const prepares = norm !== undefined && this.config.norm === 'rms' && dtype !== 'f16' && canFuse(stream, tokens);
    const epilogue = { kind: 'residual', prepares } as const;
    if (!prepares) {
      project(stream, projection, { x }, epilogue, { residual });
      return norm && this.#normalise(stream, residual, norm);
    }
    const next = empty(stream, dtype, tokens, hidden);
    const nextSquares = empty(stream, 'f32', tokens, Math.ceil(hidden / TILE));
    project(stream, projection, { x }, epilogue, { residual, nextScale: norm.scale, next, nextSquares });
    return { x: next, squares: nextSquares, epsilon };
  }

  #normalise(stream: Stream, residual: Tensor, { scale, shift }: Norm): Input {
    const { hidden, epsilon, norm } = this.config;
    const { dtype } = this.weights;
    if (!stream.device.info.parallel) {
      // The ops need no barrier, so they run as SIMD.
      const x = scope(() => {
        const normal =
          norm === 'layer' ? residual.layerNorm({ scale, shift, epsilon }) : residual.rmsNorm({ scale, epsilon });
        return dtype === 'f32' ? normal : normal.cast(dtype);
      });
      return { x };
    }
    const [tokens] = residual.shape;
    const out = empty(stream, dtype, tokens, hidden);
    const block = hidden > 16_384 ? 1024 : 256;
    const args = { residual, scale, shift: shift ?? scale, epsilon, out };
    stream.launch(normalise(dtype, hidden, norm === 'layer', block), { blocks: tokens, block }, args);
    return { x: out };
  }

  #head(stream: Stream, input: Input): Tensor {
    const out = empty(stream, 'f32', input.x.shape[0], this.config.vocabulary);
    project(stream, this.weights.head, input, { kind: 'logits' }, { out });
    return out;
  }
}
