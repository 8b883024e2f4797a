// Finding quantised models in folders and on the Hub, and refusing bad ones before any work. The Hub is a mock on localhost.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { test } from 'node:test';
import { loadModel, loadTokenizer } from 'freshet/llm';
import { findModel } from '../../../dist/llm/hub.js';
import { fileOf, folderOf } from '../../io/scratch.js';
import { device } from '../../support/devices.js';
import { MODEL, mockHub } from '../mock-hub.js';
import { jsonOf, refusal } from '../models.js';
import { fixture } from './blocks.js';

const gpu = await device();
const PARTS = ['qwen2-00001-of-00002.gguf', 'qwen2-00002-of-00002.gguf'];
const bytesOf = (name) => readFileSync(fixture(name));
const [whole, first, second] = ['qwen3.gguf', ...PARTS].map(bytesOf);

/** A copy with other bytes at an offset from the end of some text. */
function patched(text, offset, bytes) {
  const copy = Buffer.from(whole);
  copy.set(bytes, copy.indexOf(text) + text.length + offset);
  return fileOf(copy, 'model.gguf');
}

function withOptions(name, options) {
  const config = JSON.parse(bytesOf(`${name}/config.json`));
  Object.assign(config.quantization_config, options);
  return folderOf({ 'config.json': JSON.stringify(config), 'model.safetensors': bytesOf(`${name}/model.safetensors`) });
}

const BAD = {
  'a type that is not supported': [patched('attn_q.weight', 20, [11]), /"blk.0.attn_q.weight" is of type Q3_K.*Q4_K/],
  'rows that are not whole blocks': [patched('attn_q.weight', 20, [12]), /rows of whole blocks of 256/],
  'another architecture': [patched('general.architecture', 12, Buffer.from('mamba')), /architecture is "mamba".*llama/],
  'a tensor that the model has no place for': [
    patched('blk.0.ffn_up', -1, [113]),
    /metadata: tensor .*up_proj.* is missing/,
  ],
  'a file that is cut in its data': [fileOf(whole.subarray(0, -100), 'model.gguf'), /cut short: it ends after.*needs/],
  'a file that is cut in its header': [fileOf(whole.subarray(0, 500), 'model.gguf'), /cut short/],
  'a file that is not GGUF': [fileOf('text', 'model.gguf'), /is not a GGUF file/],
  'a file that is not there': ['absent.gguf', /There is no file "absent.gguf"/],
  'a missing part': [join(folderOf({ [PARTS[0]]: first }), PARTS[0]), /00002-of-00002.gguf is missing/],
  'a part that has been renamed': [fileOf(first, 'model.gguf'), /is one of 2 parts/],
  'parts that do not belong together': [folderOf({ [PARTS[0]]: first, [PARTS[1]]: whole }), /do not belong together/],
  'a folder of several models': [
    folderOf({ 'a.gguf': whole, 'b.gguf': whole }),
    /several GGUF files.*"a.gguf".*"b.gguf"/,
  ],
  'groups that the scales do not have': [
    withOptions('awq', { group_size: 16 }),
    /has a scales of f16 \[2, \d+\].*means/,
  ],
  'blocks that the scales do not have': [withOptions('fp8-block', { weight_block_size: [8, 32] }), /scales of shape/],
  'quantising twice': [fixture('awq'), /already quantised/, { quantize: 'int8' }],
};

test('a bad model is refused, by its cause, before any memory is taken', async () => {
  for (const [name, [source, message, options]] of Object.entries(BAD))
    await assert.rejects(loadModel(gpu, source, options), refusal(message), name);
  await assert.rejects(loadModel(gpu, fixture('awq'), { quantize: 'int3' }), /"fp8", "int8" or "int4", not "int3"/);
  assert.equal((await gpu.memory()).peakBytes, 0);
});

test('a load that is stopped leaves nothing', async () => {
  for (const name of ['gptq', 'gpt2.gguf']) {
    const stop = new AbortController();
    const onProgress = ({ doneBytes, totalBytes }) => doneBytes === totalBytes && stop.abort();
    await assert.rejects(loadModel(gpu, fixture(name), { signal: stop.signal, onProgress }), { name: 'AbortError' });
  }
  await gpu.main.finished();
  assert.equal((await gpu.memory()).liveBytes, 0);
});

test("SentencePiece's scores give the tokens that transformers' merges do", async () => {
  const tokenizer = await loadTokenizer(fixture('pieces.gguf'));
  for (const { text, tokens, decoded } of jsonOf('byte-fallback', 'reference.json').texts) {
    assert.deepEqual(await tokenizer.encode(text), tokens, text);
    assert.equal(tokenizer.decode(tokens), decoded);
  }
  assert.equal(tokenizer.decode([273, 275]), 'he\ufeffhe');
  tokenizer.free();
});

test('a token that ends a text is known by its name, where the file gives another as its only stop token', async () => {
  const bytes = Buffer.from(bytesOf('pieces.gguf'));
  bytes[bytes.indexOf('eos_token_id') + 'eos_token_id'.length + 4] = 1;
  const tokenizer = await loadTokenizer(fileOf(bytes, 'model.gguf'));
  assert.deepEqual(tokenizer.endsOfTurn, [1, 2]);
  tokenizer.free();
});

test('a folder of GGUF files may also have a config, and files that are no model', async () => {
  const others = { 'config.json': '{}', 'tiny-imatrix.gguf': '', '._tiny.gguf': '', 'mmproj.gguf': '' };
  assert.equal(basename(await findModel(folderOf({ 'tiny.gguf': whole, ...others }))), 'tiny.gguf');
});

test('offline, a name does not come to mean the one file that happens to be cached', async (t) => {
  for (const usual of ['tiny-Q4_K_M.gguf', 'model.safetensors']) {
    await mockHub(t, { 'tiny-Q8_0.gguf': whole, [usual]: whole });
    await findModel(`${MODEL}:Q8_0`);
    process.env.HF_HUB_OFFLINE = '1';
    await assert.rejects(findModel(MODEL), refusal(/no whole copy/), usual);
  }
});

test("one of a repository's models is downloaded, by its label or its name, and is then found offline", async (t) => {
  const parts = PARTS.map((name) => `tiny-Q8_0/${name.replace('qwen2', 'tiny-Q8_0')}`);
  const hub = await mockHub(t, {
    ...{
      'tiny-Q4_K_M.gguf': whole,
      'tiny.bf16.gguf': bytesOf('phi3.gguf'),
      'tiny-IQ2_XS.gguf': whole,
      'mmproj-Q4_K_M.gguf': whole,
    },
    ...{ [parts[0]]: first, [parts[1]]: second },
  });
  const sources = {
    [MODEL]: 'tiny-Q4_K_M.gguf',
    [`${MODEL}:q8_0`]: parts[0],
    [`${MODEL}:BF16`]: 'tiny.bf16.gguf',
    [`${MODEL}/${parts[1]}`]: parts[0],
  };
  const findAll = async () => {
    for (const [source, name] of Object.entries(sources))
      assert.equal(basename(await findModel(source)), basename(name));
  };
  await findAll();
  await assert.rejects(findModel(`${MODEL}:F16`), refusal(/no one GGUF file for "F16".*"tiny.bf16.gguf"/));
  await assert.rejects(findModel(`${MODEL}:IQ2_XS`), refusal(/of a type that is not supported/));
  assert.deepEqual(hub.downloads, ['tiny-Q4_K_M.gguf', ...parts, 'tiny.bf16.gguf']);
  process.env.HF_HUB_OFFLINE = '1';
  await findAll();
  await assert.rejects(findModel(`${MODEL}:Q5_0`), refusal(/no whole copy of "Q5_0"/));
  const model = await loadModel(gpu, `${MODEL}:Q8_0`);
  assert.equal(model.config.architecture, 'qwen2');
  model.free();
});
