// Configs as transformers writes them, and the options that are refused.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { parseConfig, readConfig } from '../../dist/llm/models/config.js';
import { folderOf } from '../io/scratch.js';
import { seeded } from '../support/random.js';
import { jsonOf, MODELS, refusal } from './models.js';

const parse = (config, generation) => parseConfig('model', config, generation);
const changed = (name, options) => parse({ ...jsonOf(name, 'config.json'), ...options });

const SCALING = { factor: 32, high_freq_factor: 4, low_freq_factor: 1, original_max_position_embeddings: 8192 };
const LLAMA_1B = {
  architectures: ['LlamaForCausalLM'],
  attention_bias: false,
  attention_dropout: 0,
  bos_token_id: 128000,
  eos_token_id: 128001,
  head_dim: 64,
  hidden_act: 'silu',
  hidden_size: 2048,
  initializer_range: 0.02,
  intermediate_size: 8192,
  max_position_embeddings: 131072,
  mlp_bias: false,
  model_type: 'llama',
  num_attention_heads: 32,
  num_hidden_layers: 16,
  num_key_value_heads: 8,
  pretraining_tp: 1,
  rms_norm_eps: 1e-5,
  tie_word_embeddings: true,
  use_cache: true,
  vocab_size: 128256,
};

test('the shape of Llama 3.2 1B, as versions 4 and 5 write it', () => {
  const older = { torch_dtype: 'bfloat16', rope_theta: 5e5, rope_scaling: { ...SCALING, rope_type: 'llama3' } };
  const newer = { dtype: 'bfloat16', rope_parameters: { ...SCALING, rope_type: 'llama3', rope_theta: 5e5 } };
  for (const rest of [older, newer]) {
    const { attention, ...config } = parse(
      { ...LLAMA_1B, ...rest },
      { eos_token_id: [128001, 128009], temperature: 0.6 },
    );
    const [{ rope, window }] = attention;
    // The slowest pair is slowed by the whole factor, and the fastest is kept.
    assert.ok(Math.abs((rope.frequencies[31] * 32) / 5e5 ** (-62 / 64) - 1) < 1e-6);
    assert.deepEqual([attention.length, rope.frequencies[0], rope.factor, window], [16, 1, 1, undefined]);
    assert.deepEqual(config, {
      architecture: 'llama',
      vocabulary: 128256,
      hidden: 2048,
      layers: 16,
      heads: 32,
      kvHeads: 8,
      headSize: 64,
      intermediate: 8192,
      context: 131072,
      norm: 'rms',
      epsilon: 1e-5,
      activation: 'silu',
      stopTokens: [128001, 128009],
      repetitionPenalty: 1,
      ignored: [],
      biases: { qkv: false, output: false, mlp: false },
      tied: true,
    });
  }
});

test("absent options take the defaults of transformers' config classes", () => {
  const keys = [
    'vocabulary',
    'hidden',
    'layers',
    'kvHeads',
    'intermediate',
    'context',
    'epsilon',
    'tied',
    'stopTokens',
  ];
  const defaults = (type) => keys.map((key) => parse({ model_type: type })[key]);
  assert.deepEqual(defaults('llama'), [32000, 4096, 32, 32, 11008, 2048, 1e-6, false, [2]]);
  assert.deepEqual(defaults('qwen2'), [151936, 4096, 32, 32, 22016, 32768, 1e-6, false, []]);
  assert.deepEqual(defaults('gpt2'), [50257, 768, 12, 12, 3072, 1024, 1e-5, true, [50256]]);
  assert.deepEqual(defaults('mistral'), [32000, 4096, 32, 8, 14336, 131072, 1e-6, false, [2]]);
  assert.deepEqual(defaults('qwen3_moe'), [151936, 2048, 24, 4, 6144, 32768, 1e-6, false, []]);
  assert.deepEqual(defaults('gemma3_text'), [262208, 2304, 26, 4, 9216, 131072, 1e-6, true, [1]]);
  assert.deepEqual(defaults('phi3'), [32064, 3072, 32, 32, 8192, 4096, 1e-5, false, [32000]]);
  assert.deepEqual(defaults('smollm3'), [128256, 2048, 36, 4, 11008, 32768, 1e-6, true, [128001]]);
});

test('configs as version 4 wrote them mean the same, and no saved key is left unread', () => {
  const sliding = { layer_types: undefined, rope_parameters: undefined };
  const { rope_type, rope_theta, partial_rotary_factor, original_max_position_embeddings, ...factors } = jsonOf(
    'phi3',
    'config.json',
  ).rope_parameters;
  for (const [name, older] of Object.entries({
    qwen3: {
      ...sliding,
      rope_theta: 100,
      rope_scaling: { type: 'yarn', factor: 4, original_max_position_embeddings: 32 },
    },
    'gemma3-text': {
      ...{ ...sliding, sliding_window_pattern: 2, rope_theta: 1000, rope_local_base_freq: 50 },
      rope_scaling: { rope_type: 'linear', factor: 8 },
    },
    phi3: {
      ...{ rope_parameters: undefined, rope_theta, partial_rotary_factor, rope_scaling: { ...factors, type: 'su' } },
      auto_map: { AutoModelForCausalLM: 'modeling_phi3.Phi3ForCausalLM' },
    },
    smollm3: { layer_types: undefined, no_rope_layers: undefined },
    'qwen3-moe': { num_local_experts: undefined, num_experts: 5 },
  }))
    assert.deepEqual(
      parse(JSON.parse(JSON.stringify({ ...jsonOf(name, 'config.json'), ...older }))),
      changed(name, {}),
      name,
    );
  for (const name of MODELS) assert.deepEqual(changed(name, {}).ignored, [], name);
});

test("Qwen's window is only in use where it says so, and YaRN lengthens the context", () => {
  const windows = (options) =>
    changed('qwen2', { layer_types: null, sliding_window: 8, ...options }).attention.map(({ window }) => window);
  assert.deepEqual(windows({ use_sliding_window: false, max_window_layers: 1 }), [undefined, undefined]);
  assert.deepEqual(windows({ use_sliding_window: true, max_window_layers: 1 }), [undefined, 8]);
  assert.equal(changed('qwen2', { rope_scaling: { type: 'yarn', factor: 4 } }).context, 512);
});

test('keys that change nothing are accepted, and only those that might are listed', () => {
  const idle = {
    prefix: null,
    num_beams: 1,
    logit_scale: 1,
    sliding_window: 2 ** 20,
    auto_map: { AutoTokenizer: 'a.B' },
  };
  assert.deepEqual(changed('llama', idle), changed('llama', {}));
  const config = { ...jsonOf('llama', 'config.json'), model_name: 'a', num_beams: 4, rope_parameters: { extra: 1 } };
  const { ignored } = parse(config, { num_beams: 4, bad_words_ids: [[5]], temperature: 0.6 });
  assert.deepEqual(ignored, ['model_name', 'num_beams', 'rope_parameters.extra', 'bad_words_ids']);
});

test("Qwen3-Coder's further keys are accepted where they describe a Qwen3", () => {
  const keys = { use_qk_norm: true, qkv_bias: false, shared_expert_intermediate_size: 0 };
  assert.deepEqual(changed('qwen3-moe', keys), changed('qwen3-moe', {}));
  assert.throws(() => changed('qwen3-moe', { use_qk_norm: false }), /use_qk_norm is false/);
});

test('the repetition penalty is that of the generation config, or with none of the config', () => {
  const config = { model_type: 'gpt2', repetition_penalty: 1.2 };
  const penalties = [{ repetition_penalty: 1.1 }, {}, undefined].map((file) => parse(config, file).repetitionPenalty);
  assert.deepEqual(penalties, [1.1, 1, 1.2]);
});

for (const [name, options, message] of [
  ['llama', { model_type: 'mamba' }, /model_type is "mamba".*llama, mistral, qwen2/],
  ['llama', { model_type: 'constructor' }, /model_type is "constructor"/],
  ['llama', { model_type: null }, /model_type is missing/],
  ['llama', { architectures: ['LlamaForSequenceClassification'] }, /LlamaForSequenceClassification/],
  ['llama', { logit_softcapping: 30 }, /logit_softcapping is 30/],
  ['llama', { embedding_multiplier: 12 }, /embedding_multiplier is 12/],
  ['llama', { sliding_window: 8 }, /sliding_window is 8/],
  ['llama', { auto_map: { AutoModelForCausalLM: 'own.Model' } }, /auto_map.*own Python code/],
  ['llama', { repetition_penalty: -1 }, /repetition_penalty is -1/],
  ['llama', { rope_scaling: { type: 'dynamic', factor: 4 } }, /rope_scaling.type is "dynamic"/],
  ['llama', { rope_parameters: { rope_type: 'linear' } }, /rope_parameters.factor is missing/],
  ['llama', { rope_parameters: { rope_type: 'llama3', factor: 2 } }, /low_freq_factor is missing/],
  ['llama', { partial_rotary_factor: 0.5 }, /partial_rotary_factor is 0.5/],
  ['llama', { rope_interleaved: true }, /rope_interleaved is true/],
  ['llama', { quantization_config: { quant_method: 'bitsandbytes' } }, /quant_method is "bitsandbytes".*awq/],
  ['llama', { quantization_config: { quant_method: 'gptq', bits: 3 } }, /bits is 3.*4 or 8 bits/],
  ['llama', { quantization_config: { quant_method: 'awq', bits: 4, version: 'gemv' } }, /version is "gemv"/],
  ['llama', { hidden_act: 'relu' }, /hidden_act is "relu"/],
  ['llama', { num_key_value_heads: 3 }, /num_key_value_heads is 3.*divisor/],
  ['llama', { head_dim: 15 }, /head size is 15/],
  ['llama', { num_hidden_layers: 1e9 }, /num_hidden_layers.*from 1 to 1024/],
  ['llama', { hidden_size: '64' }, /hidden_size is "64"/],
  ['llama', { eos_token_id: 'end' }, /eos_token_id/],
  ['qwen2', { layer_types: ['full_attention', 'chunked_attention'] }, /layer_types is .* a list of 2 layers/],
  ['qwen3-moe', { num_experts_per_tok: 6 }, /num_experts_per_tok is 6/],
  ['gemma3-text', { attn_logit_softcapping: 50 }, /attn_logit_softcapping is 50/],
  ['gemma3-text', { use_bidirectional_attention: true }, /use_bidirectional_attention is true/],
  ['gemma3', { text_config: null }, /text_config is missing/],
  ['phi3', { rope_scaling: { type: 'longrope', short_factor: [1] } }, /short_factor is .* a list of \d positive/],
  ['gpt2', { scale_attn_by_inverse_layer_idx: true }, /scale_attn_by_inverse_layer_idx is true/],
  ['gpt2', { scale_attn_weights: false }, /scale_attn_weights is false/],
  ['gpt2', { add_cross_attention: true }, /add_cross_attention/],
  ['gpt2', { n_head: 5 }, /32, is not a multiple of the 5/],
]) {
  test(`${name} with ${JSON.stringify(options)} is refused`, () => {
    assert.throws(() => changed(name, options), refusal(message));
  });
}

test('any damage gives an InputError, or a config whose sizes make sense', () => {
  const junk = [null, undefined, -1, 0, 1.5, 7, 1e99, '', 'x', true, false, [], [[]], [null], {}, { type: {} }];
  for (let seed = 0; seed < 3000; seed++) {
    const { pick } = seeded(seed);
    const config = jsonOf(pick(MODELS), 'config.json');
    const place = pick([config, config, config.rope_parameters ?? config]);
    place[pick(Object.keys(place))] = pick(junk);
    let parsed;
    try {
      parsed = parse(config);
    } catch (error) {
      assert.equal(error.name, 'InputError', `seed ${seed}: ${error.stack}`);
      continue;
    }
    const { vocabulary, hidden, layers, heads, kvHeads, headSize, intermediate, context, epsilon } = parsed;
    const sizes = [vocabulary, hidden, layers, heads / kvHeads, headSize, intermediate, context];
    assert.ok(epsilon > 0 && sizes.every((size) => Number.isInteger(size) && size > 0), `seed ${seed}`);
  }
});

test("the file may have a byte order mark or Python's Infinity, and must be a JSON object", async () => {
  const read = (content) => readConfig(folderOf({ 'config.json': content }));
  const text = '\ufeff{\r\n"model_type": "gpt2"}';
  for (const encoding of ['utf8', 'utf16le']) assert.equal((await read(Buffer.from(text, encoding))).hidden, 768);
  await assert.rejects(read('{"model_type": "gp'), refusal(/config.json is not JSON/));
  assert.deepEqual((await read('{"model_type": "gpt2", "NaN": [-Infinity, NaN]}')).ignored, ['NaN']);
  await assert.rejects(read('{"model_type": "gpt2", "n_embd": NaN}'), refusal(/n_embd is "NaN"/));
  await assert.rejects(read('[]'), refusal(/not a JSON object/));
  await assert.rejects(readConfig(folderOf()), refusal(/has no config.json/));
});
