// Folders in PEFT's format: where their model is found, and what is refused before any memory is taken.

import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { readSafetensors, writeSafetensors } from 'freshet/io';
import { loadModel, loadTokenizer } from 'freshet/llm';
import { folderOf } from '../../io/scratch.js';
import { device } from '../../support/devices.js';
import { MODEL, mockHub } from '../mock-hub.js';
import { alteredModel, configWith, filesOf, modelFolder, refusal } from '../models.js';
import { adapterFiles, alteredAdapter, assertNear, packedRows, reference } from './adapters.js';

const gpu = await device();

async function assertRefused(folder, message, options) {
  const onProgress = () => assert.fail('Weights were loaded.');
  await assert.rejects(loadModel(gpu, folder, { ...options, onProgress }), refusal(message));
}

async function withTensors(folder, file, change) {
  const { tensors, metadata } = await readSafetensors(join(folder, file));
  change(tensors);
  await writeSafetensors(join(folder, file), { tensors, metadata });
  return folder;
}

const changedAdapter = (change) => withTensors(alteredAdapter('llama'), 'adapter_model.safetensors', change);

test('an option that is not computed is refused by its name', async () => {
  for (const [key, value] of Object.entries({
    ...{
      use_dora: true,
      bias: 'all',
      lora_bias: true,
      modules_to_save: ['lm_head'],
      peft_type: 'IA3',
      task_type: 'SEQ_CLS',
    },
    ...{
      init_lora_weights: 'pissa',
      target_parameters: ['gate_up_proj'],
      layer_replication: [[0, 1]],
      newer_option: 1,
    },
    ...{ alora_invocation_tokens: [1], trainable_token_indices: [1], alpha_pattern: { '(': 2 } },
  }))
    await assertRefused(alteredAdapter('llama', { [key]: value }), new RegExp(`: ${key} is .*not supported`));
});

test('an adapter for another model is refused', async () => {
  const over = (name, base) => alteredAdapter(name, { base_model_name_or_path: base });
  await assertRefused(
    over('llama', modelFolder('gpt2')),
    /for another model than .*gpt2: that model has no "model.layers.0/,
  );
  await assertRefused(
    over('llama', modelFolder('qwen2')),
    /for another model .* has 80 inputs and 48 outputs, but factors of/,
  );
  const shallow = await changedAdapter((tensors) => {
    for (const name of tensors.keys()) if (name.includes('layers.1.')) tensors.delete(name);
  });
  await assertRefused(shallow, /for another model .* no factors for "model.layers.1.self_attn.q_proj"/);
  await assertRefused(over('llama', './gone'), /base_model_name_or_path names cannot be loaded. There is no folder/);
  await assertRefused(over('llama', null), /base_model_name_or_path is missing/);
  await assertRefused(over('llama', alteredAdapter('llama')), /That is an adapter too/);
  await assertRefused(alteredAdapter('llama'), /already has an adapter/, { lora: {} });
});

test("a saved adapter knows its model's weights, in any type", async () => {
  const [base, folder] = [alteredModel('qwen2', configWith('qwen2', {})), folderOf()];
  const model = await loadModel(gpu, base, { lora: { rank: 2 } });
  await model.save(folder);
  model.free();
  const config = JSON.parse(readFileSync(join(folder, 'adapter_config.json')));
  assert.deepEqual(
    [config.base_model_name_or_path, config.r, config.lora_alpha, config.target_modules.length],
    [base, 2, 4, 7],
  );
  await withTensors(base, 'model.safetensors', (tensors) => {
    for (const tensor of tensors.values()) tensor.dtype = 'f16';
  });
  (await loadModel(gpu, folder, { quantize: 'int8' })).free();
  await withTensors(base, 'model.safetensors', (tensors) => tensors.get('model.embed_tokens.weight').data.reverse());
  await assertRefused(folder, /the same shapes, but not the same weights/);
});

test('an adapter that was beside its model is saved as one that loads', async (t) => {
  const [source, folder] = [folderOf({ ...filesOf('llama'), ...adapterFiles('llama') }), folderOf()];
  const first = await loadModel(gpu, source);
  await first.save(folder);
  first.free();
  const model = await loadModel(gpu, folder, { dtype: 'f32' });
  t.after(() => model.free());
  const { tokens, positions } = packedRows(gpu);
  assertNear([await model.loss(tokens, { positions }).item()], reference.lora.llama.slice(0, 1), 1e-4);
});

test('damaged or unplaceable tensors are refused', async () => {
  const at = 'base_model.model.model.layers.0.mlp.up_proj';
  await assertRefused(await changedAdapter((all) => all.delete(`${at}.lora_B.weight`)), /lora_B.weight" is missing/);
  await assertRefused(
    await changedAdapter((all) => all.get(`${at}.lora_A.weight`).data.fill(NaN, 3, 4)),
    /not all finite/,
  );
  for (const name of ['lm_head.lora_A.weight', 'model.embed_tokens.lora_embedding_A']) {
    const folder = await changedAdapter((all) => all.set(`base_model.model.${name}`, new Float32Array(2)));
    await assertRefused(folder, new RegExp(`has "${name}", which is not supported`));
  }
  const folder = alteredAdapter('llama');
  writeFileSync(
    join(folder, 'adapter_model.safetensors'),
    adapterFiles('llama')['adapter_model.safetensors'].subarray(0, -9),
  );
  await assertRefused(folder, /not a valid safetensors file/);
});

for (const [what, files, sourceOf] of [
  ['an adapter', adapterFiles('llama'), () => MODEL],
  [
    'a model with an adapter beside it',
    { ...filesOf('llama'), ...adapterFiles('llama', { base_model_name_or_path: 'gone' }) },
    () => MODEL,
  ],
  ["an adapter's model", filesOf('llama'), () => alteredAdapter('llama', { base_model_name_or_path: MODEL })],
]) {
  test(`${what} may be on the Hub`, async (t) => {
    await mockHub(t, files);
    const source = sourceOf();
    (await loadModel(gpu, source)).free();
    process.env.HF_HUB_OFFLINE = '1';
    const tokenizer = await loadTokenizer(source);
    t.after(() => tokenizer.free());
    const model = await loadModel(gpu, source, { dtype: 'f32' });
    t.after(() => model.free());
    const { tokens, positions } = packedRows(gpu);
    assertNear([await model.loss(tokens, { positions }).item()], reference.lora.llama.slice(0, 1), 1e-4);
    assert.deepEqual(await model.tokenizer.encode('the river'), await tokenizer.encode('the river'));
  });
}
