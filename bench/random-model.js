// Writes a Llama with seeded random weights, quantised, in a few seconds. It has no tokenizer, and is for timing.
// Usage: random-model.js SHAPE FORM OUT. SHAPE is 1b or 8b. FORM is bf16 or fp8, for a folder, or for a GGUF file Q4_K_M or one type such as Q4_K.

import { mkdir, open, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { toBf16Bits, toF16Bits } from '../dist/base/half.js';

const SHAPES = {
  '1b': { vocabulary: 128_256, hidden: 2048, width: 8192, layers: 16, heads: 32, kvHeads: 8, tied: true },
  '8b': { vocabulary: 128_256, hidden: 4096, width: 14_336, layers: 32, heads: 32, kvHeads: 8, tied: false },
};
const [CONTEXT, ROPE_BASE, EPSILON, DEVIATION] = [131_072, 5e5, 1e-5, 0.018];
/** Longer tensors repeat this much noise. */
const NOISE_BYTES = 32 << 20;

/** A block is random bytes, but for its `halves`: each an offset, and the factor that gives weights a deviation of one and a mean of zero. */
const TYPES = {
  Q4_0: { id: 2, terms: 32, bytes: 18, halves: { 0: 1 / 4.6 } },
  Q4_1: { id: 3, terms: 32, bytes: 20, halves: { 0: 1 / 4.6, 2: -7.5 / 4.6 } },
  Q5_0: { id: 6, terms: 32, bytes: 22, halves: { 0: 1 / 9.2 } },
  Q5_1: { id: 7, terms: 32, bytes: 24, halves: { 0: 1 / 9.2, 2: -15.5 / 9.2 } },
  Q8_0: { id: 8, terms: 32, bytes: 34, halves: { 0: 1 / 74 } },
  Q4_K: { id: 12, terms: 256, bytes: 144, halves: { 0: 1 / 258, 2: 7.5 / 258 } },
  Q5_K: { id: 13, terms: 256, bytes: 176, halves: { 0: 1 / 527, 2: 15.5 / 527 } },
  Q6_K: { id: 14, terms: 256, bytes: 210, halves: { 208: 1 / 1370 } },
  F16: { id: 1, terms: 1, bytes: 2, halves: { 0: 1 } },
  BF16: { id: 30, terms: 1, bytes: 2, halves: { 0: 1 }, toBits: toBf16Bits },
  F32: { id: 0, terms: 1, bytes: 4 },
  F8_E4M3: { terms: 1, bytes: 1 },
};

const lengthOf = ({ type, shape }) => (shape.reduce((a, b) => a * b) / TYPES[type].terms) * TYPES[type].bytes;

function noiseOf(type, length) {
  const { bytes, halves = {}, toBits = toF16Bits } = TYPES[type];
  let state = 0x9e3779b1;
  const next = () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return state >>> 0;
  };
  const words = new Uint32Array(Math.ceil(length / 4));
  for (let i = 0; i < words.length; i++) words[i] = next();
  const noise = Buffer.from(words.buffer, 0, length);
  // A byte of e4m3 with all its low bits set is NaN.
  if (type === 'F8_E4M3') for (let i = 0; i < length; i++) if ((noise[i] & 127) === 127) noise[i]--;
  const sizes = Array.from({ length: 256 }, (_, i) => (i & 1 ? -DEVIATION : DEVIATION) * (0.5 + i / 256));
  const fields = Object.entries(halves).map(([at, factor]) => [Number(at), sizes.map((size) => toBits(size * factor))]);
  for (let block = 0; block < length && fields.length > 0; block += bytes) {
    const size = next() >>> 24;
    for (const [at, bits] of fields) noise.writeUInt16LE(bits[size], block + at);
  }
  return noise;
}

/** Each tensor has its `start` after the header. One of F32 is filled with its `value`. */
async function writeTensors(path, header, tensors) {
  const noises = new Map();
  await mkdir(dirname(path), { recursive: true });
  const file = await open(path, 'w');
  await file.write(header);
  const write = async (tensor, index) => {
    const [{ type, start, value = 1 }, length] = [tensor, lengthOf(tensor)];
    const { bytes } = TYPES[type];
    if (type === 'F32')
      return file.write(Buffer.from(new Float32Array(length / 4).fill(value).buffer), 0, length, header.length + start);
    const all = tensors.reduce((sum, one) => sum + (one.type === type ? lengthOf(one) : 0), 0);
    if (!noises.has(type)) noises.set(type, noiseOf(type, bytes * Math.floor(Math.min(NOISE_BYTES, all) / bytes)));
    const noise = noises.get(type);
    for (let done = 0, from = (index * 7919 * bytes) % noise.length; done < length; from = 0)
      done += (
        await file.write(noise, from, Math.min(noise.length - from, length - done), header.length + start + done)
      ).bytesWritten;
  };
  await Promise.all(tensors.map(write));
  await file.close();
}

/** Each has its name in GGUF and in transformers, and its shape. */
function tensorsOf({ vocabulary, hidden, width, layers, heads, kvHeads, tied }) {
  const keys = (hidden / heads) * kvHeads;
  const layer = (index) =>
    [
      ['attn_norm', 'input_layernorm', [hidden]],
      ['attn_q', 'self_attn.q_proj', [hidden, hidden]],
      ['attn_k', 'self_attn.k_proj', [keys, hidden]],
      ['attn_v', 'self_attn.v_proj', [keys, hidden]],
      ['attn_output', 'self_attn.o_proj', [hidden, hidden]],
      ['ffn_norm', 'post_attention_layernorm', [hidden]],
      ['ffn_gate', 'mlp.gate_proj', [width, hidden]],
      ['ffn_up', 'mlp.up_proj', [width, hidden]],
      ['ffn_down', 'mlp.down_proj', [hidden, width]],
    ].map(([gguf, usual, shape]) => [`blk.${index}.${gguf}`, `model.layers.${index}.${usual}`, shape]);
  return [
    ['token_embd', 'model.embed_tokens', [vocabulary, hidden]],
    ...Array.from({ length: layers }, (_, index) => layer(index)).flat(),
    ['output_norm', 'model.norm', [hidden]],
    ...(tied ? [] : [['output', 'lm_head', [vocabulary, hidden]]]),
  ];
}

function placed(tensors, alignment) {
  let end = 0;
  return tensors.map((tensor) => {
    const start = Math.ceil(end / alignment) * alignment;
    end = start + lengthOf(tensor);
    return { ...tensor, start, end };
  });
}

const number = (method, bytes) => (value) => {
  const buffer = Buffer.alloc(bytes);
  buffer[method](value);
  return buffer;
};
const [u32, f32, long] = [number('writeUInt32LE', 4), number('writeFloatLE', 4), number('writeBigUInt64LE', 8)];
const u64 = (value) => long(BigInt(value));
const text = (value) => [u64(Buffer.byteLength(value)), Buffer.from(value)];

/** `typeOf` gives the type of a matrix from its name. */
export async function writeGguf(path, sizes, typeOf) {
  const counts = {
    ...{ context_length: CONTEXT, embedding_length: sizes.hidden, feed_forward_length: sizes.width },
    ...{ block_count: sizes.layers, vocab_size: sizes.vocabulary },
    ...{ 'attention.head_count': sizes.heads, 'attention.head_count_kv': sizes.kvHeads },
  };
  const metadata = [
    [text('general.architecture'), u32(8), text('llama')],
    [text('tokenizer.ggml.model'), u32(8), text('no_vocab')],
    [text('llama.rope.freq_base'), u32(6), f32(ROPE_BASE)],
    [text('llama.attention.layer_norm_rms_epsilon'), u32(6), f32(EPSILON)],
    ...Object.entries(counts).map(([key, count]) => [text(`llama.${key}`), u32(4), u32(count)]),
  ];
  const tensors = placed(
    tensorsOf(sizes).map(([name, , shape]) => ({ name, shape, type: shape.length === 1 ? 'F32' : typeOf(name) })),
    32,
  );
  const entries = tensors.map(({ name, shape, type, start }) => [
    ...[text(`${name}.weight`), u32(shape.length), shape.toReversed().map(u64), u32(TYPES[type].id), u64(start)],
  ]);
  const header = Buffer.concat(
    [Buffer.from('GGUF'), u32(3), u64(tensors.length), u64(metadata.length), metadata, entries].flat(3),
  );
  await writeTensors(path, Buffer.concat([header, Buffer.alloc(-header.length & 31)]), tensors);
}

/** As llama-quantize mixes it: Q6_K for the head, and for the values and the MLP's outputs in half of the layers. */
function mixed({ layers, tied }) {
  const eighth = Math.floor(layers / 8);
  const hasMore = (layer) => layer < eighth || layer >= Math.floor((7 * layers) / 8) || (layer - eighth) % 3 === 2;
  return (name) => {
    const layer = /^blk\.(\d+)\.(attn_v|ffn_down)/.exec(name)?.[1];
    return (layer ? hasMore(Number(layer)) : name === (tied ? 'token_embd' : 'output')) ? 'Q6_K' : 'Q4_K';
  };
}

/** In bf16, or with `fp8`, with a scale for each row, as compressed-tensors saves it. The embedding and the head stay in bf16. */
export async function writeFolder(folder, sizes, fp8) {
  const stored = tensorsOf(sizes).flatMap(([, layer, shape]) => {
    const name = `${layer}.weight`;
    if (!fp8 || !layer.endsWith('_proj')) return { name, shape, type: shape.length === 1 ? 'F32' : 'BF16' };
    return [
      { name, shape, type: 'F8_E4M3' },
      { name: `${name}_scale`, shape: [shape[0], 1], type: 'F32', value: DEVIATION / 100 },
    ];
  });
  const tensors = placed(stored, 1);
  const entries = tensors.map(({ name, type, shape, start, end }) => [
    name,
    { dtype: type, shape, data_offsets: [start, end] },
  ]);
  const json = JSON.stringify(Object.fromEntries(entries));
  await writeTensors(
    join(folder, 'model.safetensors'),
    Buffer.concat(text(json + ' '.repeat(-json.length & 7))),
    tensors,
  );
  const bytes = { num_bits: 8, type: 'float', symmetric: true };
  const scheme = {
    weights: { ...bytes, strategy: 'channel' },
    input_activations: { ...bytes, strategy: 'token', dynamic: true },
  };
  const config = {
    ...{
      model_type: 'llama',
      architectures: ['LlamaForCausalLM'],
      torch_dtype: 'bfloat16',
      tie_word_embeddings: sizes.tied,
    },
    ...{
      vocab_size: sizes.vocabulary,
      hidden_size: sizes.hidden,
      intermediate_size: sizes.width,
      num_hidden_layers: sizes.layers,
    },
    ...{ num_attention_heads: sizes.heads, num_key_value_heads: sizes.kvHeads, max_position_embeddings: CONTEXT },
    ...{ rope_theta: ROPE_BASE, rms_norm_eps: EPSILON },
    quantization_config: !fp8
      ? undefined
      : {
          ...{ quant_method: 'compressed-tensors', format: 'float-quantized', quantization_status: 'compressed' },
          ...{ config_groups: { group_0: { targets: ['Linear'], ...scheme } }, ignore: ['lm_head'] },
        },
  };
  await writeFile(join(folder, 'config.json'), JSON.stringify(config));
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [shape, form, out] = process.argv.slice(2);
  const [sizes, isFolder] = [SHAPES[shape], form === 'fp8' || form === 'bf16'];
  if (!sizes || !out || !(isFolder || form === 'Q4_K_M' || TYPES[form]?.id))
    throw new Error('Usage: random-model.js 1b|8b bf16|fp8|Q4_K_M|Q4_K|... OUT');
  await (isFolder
    ? writeFolder(out, sizes, form === 'fp8')
    : writeGguf(out, sizes, form === 'Q4_K_M' ? mixed(sizes) : () => form));
}
