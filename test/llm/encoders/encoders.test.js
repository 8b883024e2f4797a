// Embeddings and scores, against what test/fixtures/tiny_encoders.py got from sentence-transformers.

import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join, sep } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { readSafetensors, writeSafetensors } from 'freshet/io';
import { loadModel } from 'freshet/llm';
import { folderOf } from '../../io/scratch.js';
import { device, settledBytes } from '../../support/devices.js';
import { MODEL, mockHub } from '../mock-hub.js';
import { refusal } from '../models.js';

const FIXTURES = fileURLToPath(new URL('../../fixtures/encoders', import.meta.url));
const { texts, queries, models: references } = JSON.parse(readFileSync(join(FIXTURES, 'reference.json'), 'utf8'));
const gpu = await device();

function filesOf(name) {
  const folder = join(FIXTURES, name);
  const paths = readdirSync(folder, { recursive: true }).filter((path) => statSync(join(folder, path)).isFile());
  return Object.fromEntries(paths.map((path) => [path.replaceAll(sep, '/'), readFileSync(join(folder, path))]));
}

/** A copy in which a JSON file is merged with `changes`, replaced by them if they are a list, or removed. */
function altered(name, file, changes) {
  const { [file]: old, ...files } = filesOf(name);
  if (changes) files[file] = JSON.stringify(Array.isArray(changes) ? changes : { ...JSON.parse(old), ...changes });
  return folderOf(files);
}

async function resultsOf(model) {
  if (model.task === 'embed') {
    const { embeddings, promptTokens } = await model.embed(texts);
    return { results: embeddings, tokens: promptTokens };
  }
  const calls = await Promise.all(queries.map((query) => model.rerank(query, texts)));
  return {
    results: calls.map(({ scores }) => scores),
    tokens: calls.reduce((sum, call) => sum + call.promptTokens, 0),
  };
}

const errorsOf = (found, expected) =>
  expected.flatMap((row, at) => Array.from(row, (value, i) => found[at][i] - value));

function assertClose(found, expected, tolerance = 2e-5) {
  assert.equal(found.length, expected.length);
  const worst = Math.max(...errorsOf(found, expected).map(Math.abs));
  assert.ok(worst < tolerance, `The largest error is ${worst}.`);
}

const loaded = {};
for (const [name, reference] of Object.entries(references)) {
  const isReal = name.includes('/');
  const skip =
    isReal && process.env.FRESHET_TEST_MODELS !== '1' && 'it downloads a model; FRESHET_TEST_MODELS=1 runs it';
  test(`${name} gives the results of sentence-transformers`, { skip }, async () => {
    const model = await loadModel(gpu, isReal ? name : join(FIXTURES, name), { dtype: 'f32' });
    const { results, tokens } = await resultsOf(model);
    assertClose(results, reference.results, isReal ? 1e-4 : undefined);
    assert.equal(tokens, reference.tokens);
    assert.equal(model.stats.promptTokens, tokens);
    if (isReal) return model.free();
    assert.equal(results[0].length, reference.results[0].length);
    loaded[name] = model;
  });
}

test('in bf16 the error is within twice that of sentence-transformers', async (t) => {
  const model = await loadModel(gpu, join(FIXTURES, 'xlmr-embedder'), { dtype: 'bf16' });
  t.after(() => model.free());
  const { results, bf16 } = references['xlmr-embedder'];
  const errors = errorsOf((await resultsOf(model)).results, results);
  assert.ok(errors.reduce((sum, error) => sum + error ** 2, 0) / errors.length < 4 * bf16);
});

test('token ids are taken as they are, among texts, and with no tokenizer', async (t) => {
  const model = loaded['xlmr-embedder'];
  const { results } = references['xlmr-embedder'];
  const ids = await Promise.all([texts[0], texts[3]].map((text) => model.tokenizer.encode(text)));
  const { embeddings } = await model.embed([ids[0], texts[4], Uint16Array.from(ids[1])]);
  assertClose(embeddings, [results[0], results[4], results[3]]);
  const bare = await loadModel(gpu, altered('xlmr-embedder', 'tokenizer.json'));
  t.after(() => bare.free());
  assertClose((await bare.embed([ids[0]])).embeddings, [results[0]]);
  await assert.rejects(bare.embed(['a']), refusal(/no tokenizer.json/));
});

test('dimensions keeps the first elements, and normalises them if the model does', async () => {
  const start = (name) => references[name].results[0].slice(0, 3);
  const unit = start('bert-embedder').map((value, _, all) => value / Math.hypot(...all));
  for (const [name, expected] of [
    ['bert-embedder', unit],
    ['xlmr-embedder', start('xlmr-embedder')],
  ]) {
    const { embeddings } = await loaded[name].embed([texts[0]], { dimensions: 3 });
    assert.equal(embeddings[0].length, 3);
    assertClose(embeddings, [expected]);
  }
});

test('a bad input fails only its own call, and names its place', async () => {
  const [model, reranker] = [loaded['xlmr-embedder'], loaded['bert-reranker']];
  const good = model.embed(texts);
  await Promise.all(
    [
      [model.embed('text'), TypeError, /takes an array/],
      [model.embed(['a', 3]), TypeError, /inputs\[1\] must be a string or an array of token ids, not 3/],
      [model.embed([[1.5]]), TypeError, /inputs\[0\] has 1.5/],
      [model.embed([[]]), RangeError, /has 0 tokens/],
      [model.embed([Array(34).fill(5)]), RangeError, /has 34 tokens, but this model takes from 1 to 33/],
      ...[-1, model.config.vocabulary, 2 ** 32].map((id) => [
        model.embed([[id]]),
        RangeError,
        new RegExp(`token ${id}`),
      ]),
      [model.embed(['a'.repeat(2 ** 22 + 1)]), RangeError, /past the limit/],
      [model.embed(['a'], { dimensions: 49 }), RangeError, /from 1 to 48/],
      [model.embed(['a'], { dimension: 4 }), TypeError, /no option "dimension"/],
      [model.rerank('a', ['b']), TypeError, /task is "embed", so it cannot rerank/],
      [reranker.embed(['a']), TypeError, /cannot embed/],
      [reranker.rerank(['a'], ['b']), TypeError, /query/],
      [reranker.rerank('a', ['b', null]), TypeError, /documents\[1\]/],
    ].map(([call, { name }, message]) => assert.rejects(call, { name, message })),
  );
  assert.throws(() => model.generate('a'), { name: 'TypeError', message: /cannot generate/ });
  assertClose((await good).embeddings, references['xlmr-embedder'].results);
  assert.deepEqual(await model.embed([]), { embeddings: [], promptTokens: 0 });
  assert.deepEqual(await reranker.rerank('a', []), { scores: [], promptTokens: 0 });
});

test('a call of many inputs keeps their order', async () => {
  const order = Array.from({ length: 1100 }, (_, at) => [0, 1, 4][(at * at + (at >> 2)) % 3]);
  const { embeddings } = await loaded['xlmr-embedder'].embed(order.map((at) => texts[at]));
  assertClose(
    embeddings,
    order.map((at) => references['xlmr-embedder'].results[at]),
  );
});

test('NaN fails only the call whose input reaches it, even as the padding of others', async (t) => {
  const folder = folderOf(filesOf('xlmr-embedder'));
  const path = join(folder, 'model.safetensors');
  const content = await readSafetensors(path);
  content.tensors.get('roberta.embeddings.word_embeddings.weight').data[0] = Number.NaN;
  await writeSafetensors(path, content);
  const model = await loadModel(gpu, folder);
  t.after(() => model.free());
  const sound = [[5], [6, 7, 8]];
  const [found] = await Promise.all([
    model.embed(sound),
    assert.rejects(model.embed([[5], [5, 0]]), /NaN.*inputs\[1\]/),
  ]);
  assertClose(found.embeddings, (await loaded['xlmr-embedder'].embed(sound)).embeddings);
});

test('an abort stops the work, free() rejects what is running, and no memory or listener is left', async () => {
  const before = await settledBytes(gpu);
  const model = await loadModel(gpu, join(FIXTURES, 'bert-embedder'));
  const many = Array(8000).fill(new Int32Array(30));
  const started = async () => {
    while (model.stats.running === 0) await new Promise(setImmediate);
  };
  const abort = new AbortController();
  const aborted = model.embed(many, { signal: abort.signal });
  await started();
  abort.abort(new Error('Enough'));
  await assert.rejects(aborted, /Enough/);
  assert.equal(model.stats.waiting, 0);
  const { signal } = new AbortController();
  await model.embed(texts, { signal });
  assert.ok(model.stats.promptTokens < 2000 * 30);
  assert.equal(getEventListeners(signal, 'abort').length, 0);
  const running = [model.embed(many), model.embed(Array(8000).fill('a'))];
  await started();
  model.free();
  await Promise.all([...running, model.embed([[1]])].map((call) => assert.rejects(call, /after free/)));
  while (model.stats.running > 0) await new Promise(setImmediate);
  assert.equal(await settledBytes(gpu), before);
});

test('what is not supported is refused by name', async () => {
  const module = (kind, path) => ({ type: `sentence_transformers.models.${kind}`, path });
  const start = module('Transformer', '');
  for (const [name, file, changes, message] of [
    ['bert-embedder', 'config.json', { position_embedding_type: 'relative_key' }, /position_embedding_type/],
    ['bert-embedder', 'config.json', { is_decoder: true }, /is_decoder/],
    ['bert-embedder', 'config.json', { architectures: ['BertForTokenClassification'] }, /architectures/],
    ['bert-embedder', 'config.json', { num_hidden_layers: 1 }, /no place for "encoder.layer.1/],
    [
      'bert-embedder',
      'modules.json',
      [start, module('CNN', '1_CNN')],
      /"sentence_transformers.models.CNN" as module 1/,
    ],
    ['bert-embedder', 'modules.json', [start, module('Pooling', '../other')], /puts module 1 in "..\/other"/],
    ['bert-embedder', '1_Pooling/config.json', undefined, /is missing, though modules.json names it/],
    ['bert-embedder', '1_Pooling/config.json', { pooling_mode: 'median' }, /pooling_mode is "median"/],
    ['bert-embedder', '2_Dense/config.json', { in_features: 24 }, /in_features is 24. It must be 144/],
    ['bert-embedder', '2_Dense/config.json', { activation_function: 'torch.nn.Mish' }, /activation_function/],
    ['bert-embedder', 'config_sentence_transformers.json', { model_type: 'SparseEncoder' }, /"SparseEncoder"/],
    ['bert-embedder', 'config_sentence_transformers.json', { default_prompt_name: 'other' }, /default_prompt_name/],
    ['bert-embedder', 'sentence_bert_config.json', { transformer_task: 'fill-mask' }, /transformer_task/],
    ['bert-reranker', 'config.json', { id2label: { 0: 'no', 1: 'yes' } }, /2 labels is not supported/],
  ]) {
    await assert.rejects(loadModel(gpu, altered(name, file, changes)), refusal(message));
  }
});

test('only the files that are needed are downloaded, and they serve offline', async (t) => {
  const needed = filesOf('bert-embedder');
  const others = {
    'pytorch_model.bin': '-',
    'onnx/model.onnx': '-',
    '2_Dense/pytorch_model.bin': '-',
    'vocab.txt': '-',
  };
  const hub = await mockHub(t, { ...needed, ...others });
  (await loadModel(gpu, MODEL)).free();
  assert.deepEqual(hub.downloads.sort(), Object.keys(needed).sort());
  process.env.HF_HUB_OFFLINE = '1';
  const model = await loadModel(gpu, MODEL);
  t.after(() => model.free());
  assertClose((await resultsOf(model)).results, references['bert-embedder'].results);
});
