// A transformer's forward pass. It is enqueued one layer at a time, so that the caller can yield to the event loop in
// between.

import { sizeOf } from '../../base/shape.js';
import { type DType, type Stream, scope, type Tensor } from '../../index.js';
import { attention, rotaryFrequencies } from '../../nn/index.js';
import type { CacheRows } from '../engine/cache.js';
import { rotationsOf } from '../kernels/cpu-epilogues.js';
import { canFuse, type Input, project, TILE } from '../kernels/projection.js';
import { claim, embed, keepLast, normalise } from '../kernels/tokens.js';
import { freeWeights, type Norm, type Projection, type Weights } from '../weights/weights.js';
import type { ModelConfig } from './config.js';

/** Work that pauses after each layer, and at the end of each chunk of a prompt. */
export type Pass<Result> = Generator<'layer' | 'chunk', Result>;

/**
 * Prompts are prefilled in chunks of this many tokens, counted over all rows, which bounds the memory for temporaries.
 */
const CHUNK_TOKENS = 1024;

/** A chunk of a batch, `width` tokens of each row, as it passes through the layers. */
interface Chunk {
  readonly cache: CacheRows;
  readonly width: number;
  /** The cache position at which each row starts, and the cache position of each token. */
  readonly starts: Tensor;
  readonly slots: Tensor;
  /** The tokens' rotary embeddings, on the CPU device. A GPU works them out in each layer. */
  readonly rotations: Tensor | undefined;
  /** f32 [tokens, hidden]: the hidden states, to which each layer adds. */
  readonly residual: Tensor;
}

export function finish<Result>(pass: Pass<Result>): Result {
  for (;;) {
    const step = pass.next();
    if (step.done) return step.value;
  }
}

function empty(stream: Stream, dtype: DType, ...shape: number[]): Tensor {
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
  #freed = false;

  constructor(config: ModelConfig, weights: Weights) {
    this.config = config;
    this.weights = weights;
    this.#frequencies = weights.embedding.device.tensor(
      config.rotary ? rotaryFrequencies(config.headSize, config.rotary) : [],
    );
  }

  /**
   * Adds the first `counts[row]` tokens of each row to the cache, and writes the hidden state of each row's last token
   * to `last`.
   */
  *prefill(tokens: Tensor, counts: Tensor, cache: CacheRows, last: Tensor): Pass<void> {
    const [rows, total] = tokens.shape;
    const most = Math.max(1, Math.floor(CHUNK_TOKENS / rows));
    for (let skipped = 0; skipped < total; skipped += most) {
      const chunk = this.#enter(tokens, counts, cache, skipped, Math.min(most, total - skipped));
      yield* this.#layers(chunk, false);
      const { residual, width } = chunk;
      const args = { residual, counts, skipped, width, hidden: this.config.hidden, last };
      cache.stream.launch(keepLast(), { threads: last.size }, args);
      freeAll(residual, chunk.starts, chunk.slots, chunk.rotations);
      yield 'chunk';
    }
  }

  /** The next-token logits for the hidden states that `prefill` wrote to `last`. */
  logitsAfter(last: Tensor): Tensor {
    return scope(() => this.#head(last.stream, this.#normalise(last.stream, last, this.weights.finalNorm)));
  }

  /** The logits after one more token in each row whose count is 1. The other rows' caches are left as they are. */
  *decode(tokens: Tensor, counts: Tensor, cache: CacheRows): Pass<Tensor> {
    const chunk = this.#enter(tokens, counts, cache, 0, 1);
    const input = (yield* this.#layers(chunk, true)) as Input;
    const logits = scope(() => this.#head(cache.stream, input));
    freeAll(chunk.residual, chunk.starts, chunk.slots, chunk.rotations, input.x, input.squares);
    return logits;
  }

  get freed(): boolean {
    return this.#freed;
  }

  free(): void {
    this.#freed = true;
    freeWeights(this.weights);
    this.#frequencies.free();
  }

  #enter(tokens: Tensor, counts: Tensor, cache: CacheRows, skipped: number, width: number): Chunk {
    const { stream, firstRow, lengths } = cache;
    const { hidden, vocabulary } = this.config;
    const { dtype, embedding, positions } = this.weights;
    const [rows, stride] = tokens.shape;
    const starts = empty(stream, 'i32', rows);
    const slots = empty(stream, 'i32', rows * width);
    const residual = empty(stream, 'f32', rows * width, hidden);
    const place = { skipped, width, firstRow, slots };
    stream.launch(claim(), { blocks: rows, block: 64 }, { ...place, counts, capacity: cache.length, lengths, starts });
    const tables = { vocabulary, table: embedding, positions: positions ?? embedding };
    const args = { ...place, ...tables, tokens, stride, residual };
    stream.launch(embed(dtype, hidden, positions !== undefined), { threads: residual.size }, args);
    const rotations = stream.device.info.parallel ? undefined : rotationsOf(stream, slots, this.#frequencies);
    return { cache, width, starts, slots, rotations, residual };
  }

  /** Runs all the layers. With `forHead`, it also applies the final norm and returns the input of the output head. */
  *#layers(chunk: Chunk, forHead: boolean): Pass<Input | undefined> {
    const { layers, finalNorm } = this.weights;
    let input: Input | undefined = this.#normalise(chunk.cache.stream, chunk.residual, layers[0].attentionNorm);
    for (const [index, layer] of layers.entries()) {
      const given = input as Input;
      input = scope(() => {
        const middle = this.#add(chunk, layer.output, this.#attend(chunk, index, given), layer.mlpNorm) as Input;
        const next = layers[index + 1]?.attentionNorm ?? (forHead ? finalNorm : undefined);
        return this.#add(chunk, layer.down, this.#expand(chunk, layer.up, middle), next);
      });
      freeAll(given.x, given.squares);
      yield 'layer';
    }
    return input;
  }

  #attend({ cache, width, starts, slots, rotations }: Chunk, layer: number, input: Input): Tensor {
    const { heads, kvHeads, headSize, rotary } = this.config;
    const { stream, lengths, length: capacity } = cache;
    const [keys, values] = [cache.keys[layer], cache.values[layer]];
    const queries = empty(stream, this.weights.dtype, starts.size, width, heads * headSize);
    const epilogue = { kind: 'attention', heads, kvHeads, headSize, rotates: rotary !== undefined } as const;
    const angles = rotations ? { rotations } : { frequencies: this.#frequencies };
    const args = { slots, ...angles, width, capacity, queries, keys, values };
    project(stream, this.weights.layers[layer].qkv, input, epilogue, args);
    // A single token is the last of its row and attends to the whole row, so it needs no causal mask.
    const mixed = attention(queries, keys, values, {
      heads,
      lengths,
      ...(width > 1 && { causal: true, offset: starts }),
    });
    return mixed.reshape([slots.size, heads * headSize]);
  }

  #expand({ cache: { stream }, slots }: Chunk, up: Projection, input: Input): Tensor {
    const { intermediate, activation } = this.config;
    const out = empty(stream, this.weights.dtype, slots.size, intermediate);
    project(stream, up, input, { kind: 'activation', activation }, { out });
    return out;
  }

  /** Adds a projection of `x` to the residual, and returns the residual normalised by `norm`. */
  #add({ cache: { stream }, residual }: Chunk, projection: Projection, x: Tensor, norm?: Norm): Input | undefined {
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
