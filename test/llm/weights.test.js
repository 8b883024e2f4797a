// Where weights go on the device, what is refused before any is allocated, and what loading costs.

import assert from 'node:assert/strict';
import { truncateSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { OutOfMemory, open } from 'freshet';
import { readSafetensors, writeSafetensors } from '../../dist/io/safetensors.js';
import { loadParts } from '../../dist/llm/load.js';
import { readConfig } from '../../dist/llm/models/config.js';
import { openCheckpoint } from '../../dist/llm/weights/checkpoint.js';
import { planLayout } from '../../dist/llm/weights/layout.js';
import { freeWeights, usualDType } from '../../dist/llm/weights/weights.js';
import { folderOf } from '../io/scratch.js';
import { device, settledBytes } from '../support/devices.js';
import { seeded } from '../support/random.js';
import { alteredModel, configWith, filesOf, jsonOf, MODELS, modelFolder, refusal } from './models.js';

const gpu = await device();
const WEIGHTS = 'model.safetensors';
const INDEX = 'model.safetensors.index.json';
const [FIRST, SECOND] = [1, 2].map((shard) => `model-0000${shard}-of-00003.safetensors`);

/** Whole numbers below 256, which every dtype holds exactly. */
function randomTensor(shape, dtype, { below }) {
  const values = Float32Array.from({ length: shape.reduce((a, b) => a * b) }, () => 1 + below(255));
  const bits = new Uint32Array(values.buffer);
  const narrow = { bf16: (word) => word >>> 16, f16: (word) => (word >>> 13) - ((127 - 15) << 10) }[dtype];
  return { dtype, shape, values, data: narrow ? Uint16Array.from(bits, narrow) : values };
}

async function saved(config, tensors) {
  const folder = folderOf({ 'config.json': JSON.stringify(config) });
  await writeSafetensors(join(folder, WEIGHTS), { tensors: new Map(tensors), metadata: {} });
  return folder;
}

const tensorsOf = async (name) => [...(await readSafetensors(join(modelFolder(name), WEIGHTS))).tensors];

function rowsOf({ shape: [rows, width = 1], values }) {
  return Array.from({ length: rows }, (_, row) => values.subarray(row * width, (row + 1) * width));
}

async function assertRows(tensor, rows) {
  const width = rows[0].length;
  assert.equal(tensor.shape[0], Math.ceil(rows.length / 16) * 16);
  const expected = new Float32Array(tensor.shape[0] * width);
  for (const [index, row] of rows.entries()) expected.set(row, index * width);
  assert.ok(Buffer.from((await tensor.read()).buffer).equals(Buffer.from(expected.buffer)));
}

const zip = (first, second) => first.flatMap((row, index) => [row, second[index]]);

for (const dtype of ['f32', 'f16', 'bf16']) {
  test(`mixed dtypes are fused, paired and padded, in ${dtype}`, async () => {
    const random = seeded(dtype.length + dtype.charCodeAt(1));
    const shapes = { q: [12, 10], k: [6, 10], v: [6, 10], o: [10, 12], gate: [7, 10], up: [7, 10], down: [10, 7] };
    const stored = new Map();
    const add = (name, shape) => stored.set(name, randomTensor(shape, random.pick(['f32', 'f16', 'bf16']), random));
    const nameOf = (part, kind) => `model.layers.0.${part.length === 1 ? 'self_attn' : 'mlp'}.${part}_proj.${kind}`;
    for (const [part, shape] of Object.entries(shapes)) {
      add(nameOf(part, 'weight'), shape);
      add(nameOf(part, 'bias'), [shape[0]]);
    }
    for (const norm of ['norm', 'layers.0.input_layernorm', 'layers.0.post_attention_layernorm'])
      add(`model.${norm}.weight`, [10]);
    add('model.embed_tokens.weight', [17, 10]);
    const sizes = { vocab_size: 17, hidden_size: 10, intermediate_size: 7, num_hidden_layers: 1, head_dim: 6 };
    const options = { num_attention_heads: 2, num_key_value_heads: 1, attention_bias: true, mlp_bias: true };
    const folder = await saved({ model_type: 'llama', tie_word_embeddings: true, ...sizes, ...options }, stored);

    const { weights, tokenizer } = await loadParts(gpu, folder, { dtype });
    const [{ qkv, up, down }] = weights.layers;
    for (const kind of ['weight', 'bias']) {
      const rows = (part) => rowsOf(stored.get(nameOf(part, kind)));
      await assertRows(qkv[kind], [...rows('q'), ...rows('k'), ...rows('v')]);
      await assertRows(up[kind], zip(rows('gate'), rows('up')));
      await assertRows(down[kind], rows('down'));
    }
    await assertRows(weights.embedding, rowsOf(stored.get('model.embed_tokens.weight')));
    assert.deepEqual(await weights.finalNorm.scale.read(), stored.get('model.norm.weight').values);
    assert.deepEqual([qkv.weight.dtype, qkv.bias.dtype, qkv.outputs, up.outputs], [dtype, 'f32', 24, 14]);
    assert.equal(weights.head.weight, weights.embedding);
    assert.equal(tokenizer, undefined);
    freeWeights(weights);
  });
}

test("GPT-2's matrices are transposed across chunks, with no prefix and with its masks, in little more memory", async () => {
  const [random, inner] = [seeded(1), 40_001];
  const stored = new Map(
    (await tensorsOf('gpt2'))
      .filter(([name]) => !name.includes('h.1.'))
      .map(([name, { shape }]) => [
        name.replace('transformer.', ''),
        randomTensor(
          shape.map((size) => (size === 128 ? inner : size)),
          'f32',
          random,
        ),
      ]),
  );
  stored.set('h.0.attn.bias', { dtype: 'bool', shape: [1, 1, 2, 2], data: new Uint8Array(4) });
  const folder = await saved({ ...jsonOf('gpt2', 'config.json'), n_layer: 1, n_inner: inner }, stored);
  const fresh = await device();
  const reports = [];
  const { weights } = await loadParts(fresh, folder, { onProgress: (report) => reports.push(report) });
  const { liveBytes, peakBytes } = await fresh.memory();
  assert.ok(peakBytes - liveBytes < 5 * 2 ** 20, `${peakBytes} bytes at the peak, for ${liveBytes}`);
  for (const [part, name] of Object.entries({ up: 'h.0.mlp.c_fc.weight', down: 'h.0.mlp.c_proj.weight' })) {
    const rows = rowsOf(stored.get(name));
    await assertRows(
      weights.layers[0][part].weight,
      Array.from(rows[0], (_, column) => rows.map((row) => row[column])),
    );
  }
  const totalBytes = [...stored.values()].reduce((sum, { values }) => sum + (values?.byteLength ?? 0), 0);
  assert.deepEqual(reports.at(-1), { stage: 'load', file: WEIGHTS, doneBytes: totalBytes, totalBytes });
});

test('the default dtype is the stored one on a GPU, and f32 on the CPU device', async () => {
  for (const [index, stored] of ['bf16', 'f16', 'bf16', 'f32'].entries()) {
    const { weights } = await loadParts(gpu, modelFolder(MODELS[index]));
    assert.equal(weights.dtype, gpu.kind === 'cpu' ? 'f32' : stored);
    freeWeights(weights);
  }
});

test('a card before sm_80 takes bf16 weights as f16, unless the architecture would overflow it', async () => {
  const dtypeOn = async (arch, name) => {
    const checkpoint = await openCheckpoint(modelFolder(name));
    const layout = planLayout(await readConfig(modelFolder(name)), checkpoint);
    await checkpoint.close();
    return usualDType({ kind: 'cuda', info: { arch } }, layout);
  };
  const found = [await dtypeOn(80, MODELS[0]), await dtypeOn(75, MODELS[0]), await dtypeOn(75, 'gemma3-text')];
  assert.deepEqual(found, ['bf16', 'f16', 'bf16']);
});

test('tied weights may be saved as the head, and a head that is saved as well is used', async () => {
  const [config, tensors] = [jsonOf('qwen2', 'config.json'), new Map(await tensorsOf('qwen2'))];
  tensors.set('lm_head.weight', tensors.get('model.embed_tokens.weight'));
  const both = (await loadParts(gpu, await saved(config, tensors))).weights;
  tensors.delete('model.embed_tokens.weight');
  const one = (await loadParts(gpu, await saved(config, tensors))).weights;
  assert.deepEqual([both.head.weight === both.embedding, one.head.weight === one.embedding], [false, true]);
  for (const weights of [both, one]) freeWeights(weights);
});

const whole = filesOf('qwen2')[WEIGHTS];
const edited = (from, to) => ({ [WEIGHTS]: Buffer.from(whole.toString('latin1').replace(from, to), 'latin1') });
const indexWith = (entries) => ({
  [INDEX]: JSON.stringify({ weight_map: { ...jsonOf('llama-odd', INDEX).weight_map, ...entries } }),
});
const POINTER = `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 86664\n`;

const untouched = await device();
for (const [title, name, changes, message] of [
  ['truncated data', 'qwen2', { [WEIGHTS]: whole.subarray(0, -1) }, /promises \d+ bytes of data/],
  ['a truncated header', 'qwen2', { [WEIGHTS]: whole.subarray(0, 100) }, /promises a header/],
  ['an empty file', 'qwen2', { [WEIGHTS]: '' }, /ends after 0 bytes/],
  ['overlapping tensors', 'qwen2', edited('[0,12576]', '[2,12578]'), /starts at byte/],
  ['a shape that its bytes contradict', 'qwen2', edited('[131,48]', '[132,48]'), /needs \d+ bytes/],
  ['integer weights', 'qwen2', edited('"BF16"', ' "I16"'), /is i16. Convert it/],
  ['a Git LFS pointer', 'qwen2', { [WEIGHTS]: POINTER }, /Git LFS pointer/],
  ['no weights', 'qwen2', { [WEIGHTS]: undefined }, /has neither model.safetensors/],
  ['another size', 'qwen2', configWith('qwen2', { intermediate_size: 81 }), /gate_proj.*\[80, 48\], not \[81, 48\]/],
  ['too few layers', 'llama', configWith('llama', { num_hidden_layers: 3 }), /"model.layers.2.*" is missing/],
  ['too many layers', 'llama', configWith('llama', { num_hidden_layers: 1 }), /no place for "model.layers.1/],
  ['no head', 'llama', configWith('llama', { tie_word_embeddings: false }), /"lm_head.weight" is missing/],
  ['unexpected biases', 'llama-odd', configWith('llama-odd', { mlp_bias: false }), /no place for .*bias/],
  ['a missing shard', 'llama-odd', { [SECOND]: undefined }, /00002-of-00003.safetensors is missing/],
  ['a repeated shard', 'llama-odd', { [SECOND]: filesOf('llama-odd')[FIRST] }, /is in both/],
  ['an index that is wrong', 'llama-odd', indexWith({ 'model.norm.weight': FIRST }), /which lacks it/],
  ['an index with no map', 'llama-odd', { [INDEX]: '{}' }, /has no weight_map/],
  ['a shard above the folder', 'llama-odd', indexWith({ x: `../${FIRST}` }), /not a safetensors file in its folder/],
  ['an absolute shard', 'llama-odd', indexWith({ x: join(modelFolder('qwen2'), WEIGHTS) }), /in its folder/],
]) {
  test(`${title}: refused before anything is allocated`, async () => {
    await assert.rejects(loadParts(untouched, alteredModel(name, changes)), refusal(message));
    assert.equal((await untouched.memory()).peakBytes, 0);
  });
}

test('a header with any byte changed loads, or is an InputError', async () => {
  const headerEnd = 8 + Number(whole.readBigUInt64LE());
  for (let seed = 0; seed < 200; seed++) {
    const { below, pick } = seeded(seed);
    const bytes = Buffer.from(whole);
    bytes[below(headerEnd)] = pick([below(256), 48 + below(10)]);
    await loadParts(gpu, alteredModel('qwen2', { [WEIGHTS]: bytes })).then(
      ({ weights }) => freeWeights(weights),
      (error) => assert.equal(error.name, 'InputError', `seed ${seed}: ${error.stack}`),
    );
  }
});

test('an abort, or a file that shrinks midway, frees everything', async () => {
  const before = await settledBytes(gpu);
  const folder = alteredModel('qwen2', {});
  const stop = new AbortController();
  const aborting = { signal: stop.signal, onProgress: () => stop.abort() };
  await assert.rejects(loadParts(gpu, folder, aborting), { name: 'AbortError' });
  const shrinking = { onProgress: () => truncateSync(join(folder, WEIGHTS), 20_000) };
  await assert.rejects(loadParts(gpu, folder, shrinking), refusal(/ends after/));
  assert.equal((await gpu.memory()).liveBytes, before);
});

test('a model that does not fit is OutOfMemory before any of it is read, and leaves the device sound', async () => {
  const small = await open(undefined, { memoryLimitBytes: 100_000 });
  await assert.rejects(loadParts(small, modelFolder('llama'), { onProgress: assert.fail }), OutOfMemory);
  assert.equal((await small.memory()).liveBytes, 0);
  await small.close();
});

test('bad arguments are named', async () => {
  await assert.rejects(loadParts(gpu, modelFolder('gpt2'), { dtype: 'i8' }), /dtype is .* not "i8"/);
  await assert.rejects(loadParts(gpu, modelFolder('gpt2'), { dType: 'f32' }), /no option "dType"/);
  await assert.rejects(loadParts(modelFolder('gpt2')), /what open\(\) gives/);
  await assert.rejects(loadParts(gpu, join(modelFolder('gpt2'), WEIGHTS)), refusal(/is a file/));
  await assert.rejects(loadParts(gpu, join(folderOf(), 'absent')), refusal(/no folder/));
});
