// BERT and XLM-RoBERTa, which differ only in how they number positions. The residual stays in f32.

import type { Tensor } from '../../index.js';
import { attention } from '../../nn/index.js';
import type { Norm, Projection } from '../weights/weights.js';
import type { EncoderConfig, EncoderWeights } from './weights.js';

/** The result has the dtype of the weights unless `dtype` is given. */
export function linear(x: Tensor, { weight, bias }: Projection, dtype?: 'f32'): Tensor {
  const as = (tensor: Tensor, wanted = weight.dtype): Tensor =>
    tensor.dtype === wanted ? tensor : tensor.cast(wanted);
  return as(x).matmul(weight.transpose(), { bias: bias && as(bias, dtype), dtype });
}

export class Bert {
  readonly #config: EncoderConfig;
  readonly #weights: EncoderWeights;

  constructor(config: EncoderConfig, weights: EncoderWeights) {
    this.#config = config;
    this.#weights = weights;
  }

  /** From ids of shape [rows, length] to [rows, length, hidden]. */
  embed(tokens: Tensor, types: Tensor): Tensor {
    const { embedding, tokenTypes, positions, embeddingNorm } = this.#weights;
    const sum = embedding
      .gather(tokens)
      .cast('f32')
      .add(tokenTypes.gather(types))
      .add(positions.gather(this.#positionsOf(tokens)));
    return this.#norm(sum, embeddingNorm);
  }

  /** `lengths` has the tokens of each row that are not padding. */
  layer(index: number, x: Tensor, lengths: Tensor): Tensor {
    const { qkv, output, attentionNorm, up, down, mlpNorm } = this.#weights.layers[index];
    const { heads, activation } = this.#config;
    const [q, k, v] = linear(x, qkv).split(3, -1);
    const attended = this.#norm(x.add(linear(attention(q, k, v, { heads, lengths }), output, 'f32')), attentionNorm);
    const inner = linear(attended, up).gelu(activation === 'geluTanh' ? { approximate: 'tanh' } : {});
    return this.#norm(attended.add(linear(inner, down, 'f32')), mlpNorm);
  }

  #positionsOf(tokens: Tensor): Tensor {
    const { paddingToken } = this.#config.encoder;
    if (paddingToken === undefined) return tokens.device.arange(tokens.lengths[1]);
    // RoBERTa counts the tokens other than its padding token, which has a position of its own even inside a text.
    const counted = tokens.ne(paddingToken).cast('i32');
    return counted.cumsum(1).mul(counted).add(paddingToken);
  }

  #norm(x: Tensor, { scale, shift }: Norm): Tensor {
    return x.layerNorm({ scale, shift, epsilon: this.#config.epsilon });
  }
}
