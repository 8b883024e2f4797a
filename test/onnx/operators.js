// Each ONNX operator in terms of the public API. An entry takes the inputs as tensors, the attributes, and the inputs' data.

import { tensorScatter } from 'freshet';
import { attention, rotary } from 'freshet/nn';

const axesFrom = (x, axis = -1) => x.shape.map((_, i) => i).slice(axis);

export const OPERATORS = {
  Attention([q, k, v, mask, key, value, lengths], { is_causal, scale, q_num_heads, kv_num_heads }) {
    const options = { mask, lengths, scale, causal: is_causal === 1, heads: q_num_heads, kvHeads: kv_num_heads };
    if (key === undefined) return attention(q, k, v, options);
    const { output, present } = attention(q, k, v, { ...options, past: { key, value } });
    return [output, present.key, present.value];
  },
  TensorScatter: ([cache, update, indices], { axis, mode }) => tensorScatter(cache, update, indices, { axis, mode }),
  RotaryEmbedding: ([x, cos, sin, positions], { interleaved, num_heads }) =>
    rotary(x, cos, sin, { positions, interleaved: interleaved === 1, heads: num_heads }),
  LayerNormalization: ([x, scale, shift], { axis, epsilon }) =>
    x.layerNorm({ scale, shift, axis: axesFrom(x, axis), epsilon }),
  RMSNormalization: ([x, scale], { axis, epsilon }) => x.rmsNorm({ scale, axis: axesFrom(x, axis), epsilon }),
  Gelu: ([x], { approximate }) => x.gelu({ approximate }),
};
