// Gradients of whole models and of adapters, against the losses of transformers with PEFT from test/fixtures/adapters.py.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { compile, open, scope, tensorsOf, valueAndGrad } from 'freshet';
import { readSafetensors, writeSafetensors } from 'freshet/io';
import { loadModel } from 'freshet/llm';
import { AdamW, clipGradients, crossEntropy, SGD } from 'freshet/nn';
import { openCheckpoint } from '../../../dist/llm/weights/checkpoint.js';
import { folderOf } from '../../io/scratch.js';
import { settledBytes, takesSample, tunedDevices } from '../../support/devices.js';
import { alteredModel, collect, MODELS, modelFolder, refusal, tokensOf } from '../models.js';
import { adapterFolder, assertNear, packedRows, reference } from './adapters.js';

const devices = await tunedDevices();
const [[, gpu], [tunedName, tuned]] = [devices[0], devices.at(-1)];
/** A GPU's kernels for a whole model take the CPU device many seconds. */
const ON_TUNED = { skip: tuned !== gpu && takesSample(tuned) && 'slow here; FRESHET_TEST_FULL=1 runs it' };

async function load(t, device, folder, options) {
  const model = await loadModel(device, folder, { dtype: 'f32', ...options });
  t.after(() => model.free());
  return model;
}

async function shapesIn(folder) {
  const checkpoint = await openCheckpoint(folder);
  await checkpoint.close();
  return Object.fromEntries([...checkpoint.tensors].map(([name, { shape }]) => [name, shape]));
}

for (const [index, name] of MODELS.entries()) {
  test(`${name}: twenty LoRA steps on packed rows have PEFT's losses, and the adapter is saved as PEFT saves it`, async (t) => {
    const model = await load(t, gpu, adapterFolder(name));
    const folder = folderOf();
    await model.save(folder);
    const [ours, theirs] = await Promise.all(
      [folder, adapterFolder(name)].map((at) => readSafetensors(join(at, 'adapter_model.safetensors'))),
    );
    assert.deepEqual(ours.tensors, new Map([...theirs.tensors].filter(([key]) => !key.includes('vision_tower'))));

    const { tokens, positions } = packedRows(gpu);
    const optimiser = new AdamW(model, { weightDecay: 0 });
    const step = compile((lr) => {
      const [loss, gradients] = valueAndGrad((own) => own.loss(tokens, { positions, recompute: index % 2 === 1 }))(
        model,
      );
      optimiser.step(clipGradients(gradients, 1).gradients, lr);
      return loss;
    });
    const expected = reference.lora[name];
    const losses = await Promise.all(expected.map((_, i) => step(reference.rate * (1 - i / expected.length)).item()));
    assertNear(losses, expected, 1e-3);
    step.free();
  });

  test(`${name}: eager steps on all the weights have transformers' losses, and the model is saved whole`, async (t) => {
    const model = await load(t, gpu, modelFolder(name));
    const { tokens, positions } = packedRows(gpu);
    const optimiser = new SGD(model, { lr: reference.fullRate });
    const expected = reference.full[name];
    const losses = [];
    for (let i = 1; i < expected.length; i++) {
      const [loss, gradients] = valueAndGrad((own) => own.loss(tokens, { positions, recompute: index % 2 === 0 }))(
        model,
      );
      optimiser.step(gradients);
      losses.push(await loss.item());
    }
    const folder = folderOf();
    await model.save(folder);
    assert.deepEqual(await shapesIn(folder), await shapesIn(modelFolder(name)));
    const [saved, original] = [folder, modelFolder(name)].map((at) => readFileSync(join(at, 'config.json'), 'utf8'));
    assert.equal(saved, original.replace(/(?<="dtype": )\S+(?=,)/g, '"float32"'));
    losses.push(await (await load(t, gpu, folder)).loss(tokens, { positions }).item());
    assertNear(losses, expected, 1e-4);
  });
}

/** The gradient of the trainable tensors, as one vector. */
async function gradientOf(model, lossOf, wrap = (fn) => fn) {
  const parameters = tensorsOf(model).filter(({ detached }) => !detached);
  const [, gradients] = wrap(() => valueAndGrad(lossOf)(parameters))();
  return (await Promise.all(gradients.map((gradient) => gradient.read()))).flatMap((values) => [...values]);
}

const distance = (a, b) =>
  Math.sqrt(a.reduce((sum, x, i) => sum + (x - b[i]) ** 2, 0) / b.reduce((sum, x) => sum + x * x, 0));

// With 256 tokens, Llama's widest projections take their adapters into one matmul.
for (const [name, source, rows] of [
  ['llama', adapterFolder('llama'), 8],
  ['gemma3-text', modelFolder('gemma3-text'), 1],
  ['qwen3-moe', adapterFolder('qwen3-moe'), 1],
]) {
  test(`${name}: a compiled gradient in bf16 on ${tunedName} is near the one in f32`, ON_TUNED, async (t) => {
    const isFull = source === modelFolder(name);
    const found = [];
    for (const [device, dtype] of [
      [gpu, 'f32'],
      [tuned, 'bf16'],
    ]) {
      const model = await load(t, device, source, isFull ? {} : { dtype });
      const tokens = device.tensor(
        new Int32Array(rows * 32).map((_, i) => (i * i) % 61),
        { shape: [rows, 32] },
      );
      const lossOf = () => model.loss(tokens, { precision: dtype });
      const dot = compile(() => valueAndGrad(lossOf)(model)[0]).toDot;
      if (name === 'llama' && dtype === 'bf16') assert.match(dot(), /joinColumns/);
      found.push(await gradientOf(model, lossOf, dtype === 'f32' ? undefined : compile));
    }
    const error = distance(found[1], found[0]);
    assert.ok(error > 0 && error < 0.08, `The relative error is ${error}.`);
  });
}

test('the loss in several chunks, with ignored targets, has the value and the gradient of that of the logits', async (t) => {
  const model = await load(t, gpu, modelFolder('qwen2'));
  const { tokens } = packedRows(gpu);
  const targets = tokens.lt(20).where(-100, tokens.flip(1));
  const plain = () => crossEntropy(model.logits(tokens), targets, { ignore: -100 });
  const expected = await gradientOf(model, plain);
  const setInfo = (value) => Object.defineProperty(gpu, 'info', { value, configurable: true });
  const { info } = gpu;
  t.after(() => setInfo(info));
  setInfo({ ...info, memoryBytes: 64 * 32 * model.config.vocabulary });
  const chunked = () => model.loss(tokens, { targets });
  assert.equal(compile(chunked).toDot().match(/fence/g).length, 2);
  assertNear([await chunked().item()], [await plain().item()], 1e-5);
  for (const wrap of [undefined, compile]) assert.ok(distance(await gradientOf(model, chunked, wrap), expected) < 1e-5);
});

for (const [what, source, options] of [
  ['int4', modelFolder('llama'), { quantize: 'int4' }],
  ['a GGUF file of experts', fileURLToPath(new URL('../../fixtures/quantised/qwen3_moe.gguf', import.meta.url)), {}],
]) {
  test(`over ${what}, a new adapter changes nothing, and its gradient is the slope of the loss`, async (t) => {
    const [base, model] = [
      await load(t, gpu, source, options),
      await load(t, gpu, source, { ...options, lora: { rank: 4 } }),
    ];
    const { tokens } = packedRows(gpu);
    const lossOf = () => model.loss(tokens);
    const [loss, gradients] = valueAndGrad(lossOf)(model);
    assertNear([await loss.item()], [await base.loss(tokens).item()], 1e-5);
    const norm = await clipGradients(gradients, 1).norm.item();
    const lr = 1e-3 / norm;
    new SGD(model, { lr }).step(gradients);
    assertNear([((await loss.item()) - (await lossOf().item())) / (lr * norm * norm)], [1], 0.05);
  });
}

for (const [deviceName, device] of devices) {
  test(
    `generation on ${deviceName} uses the adapter, and no prefix from before a step`,
    device === gpu ? {} : ON_TUNED,
    async (t) => {
      const model = await load(t, device, adapterFolder('llama'));
      const prompt = reference.rows[0][0];
      const check = async () => {
        const pieces = await collect(model.generate(prompt, { maxTokens: 3, stopTokens: [], logprobs: 1 }));
        const all = device.tensor([[...prompt, ...tokensOf(pieces)]], { dtype: 'i32' });
        const expected = await model
          .logits(all)
          .logSoftmax()
          .max(2)
          .slice(1, prompt.length - 1, -1)
          .read();
        assertNear(
          pieces.map(({ logprob }) => logprob),
          expected,
          1e-4,
        );
      };
      await check();
      const parameters = tensorsOf(model).filter(({ detached }) => !detached);
      compile(() => void parameters[1].assign(parameters[1].mul(3)))();
      await check();
    },
  );
}

test('a step leaks nothing, and a freed model leaves nothing', async () => {
  const { tokens, positions } = packedRows(gpu);
  const before = await settledBytes(gpu);
  const model = await loadModel(gpu, adapterFolder('qwen3-moe'));
  const loaded = (await gpu.memory()).liveBytes;
  for (const recompute of [false, true])
    scope(() => void valueAndGrad((own) => own.loss(tokens, { positions, recompute }))(model));
  assert.equal((await gpu.memory()).liveBytes, loaded);
  model.free();
  assert.ok((await gpu.memory()).liveBytes <= before);
});

test('a target that is no token is one fault, which the loss shows', async () => {
  const own = await open(gpu.name);
  const model = await loadModel(own, modelFolder('llama'), { lora: {} });
  const [tokens, targets] = [9, 9999].map((id) => own.tensor([[1, id, 3]], { dtype: 'i32' }));
  const [loss] = valueAndGrad((adapted) => adapted.loss(tokens, { targets }))(model);
  await assert.rejects(loss.item(), /9999/);
  // It would reject with any fault that no read had shown.
  await own.close();
});

test('a whole save has the weights of its call, and one that is not finite writes nothing', async (t) => {
  const [source, folder, never] = [modelFolder('gpt2'), folderOf(), folderOf()];
  const model = await load(t, gpu, source);
  const [saved] = scope(() => [model.save(folder)]);
  for (const weight of tensorsOf(model)) weight.assign(1e6);
  await assert.rejects(model.save(never, { dtype: 'f16' }), /is not finite, so the model was not saved/);
  assert.deepEqual(readdirSync(never), []);
  assert.equal(await tensorsOf(model)[0].max().item(), 1e6);
  await saved;
  const { tokens } = packedRows(gpu);
  const losses = [folder, source].map(async (from) => (await load(t, gpu, from)).loss(tokens).item());
  assert.equal(...(await Promise.all(losses)));
});

test('a tied head that was stored as well, and so trains apart, is saved as untied', async (t) => {
  const [source, folder] = [alteredModel('qwen2', {}), folderOf()];
  const { tensors } = await readSafetensors(join(source, 'model.safetensors'));
  tensors.set('lm_head.weight', tensors.get('model.embed_tokens.weight'));
  await writeSafetensors(join(source, 'model.safetensors'), { tensors });
  await (await load(t, gpu, source)).save(folder);
  assert.equal(JSON.parse(readFileSync(join(folder, 'config.json'))).tie_word_embeddings, false);
});

test('bad arguments are refused, and a save replaces no other model', async (t) => {
  const source = folderOf({
    ...Object.fromEntries(
      ['config.json', 'model.safetensors'].map((file) => [file, readFileSync(join(modelFolder('gpt2'), file))]),
    ),
  });
  const [model, adapted] = [await load(t, gpu, source), await load(t, gpu, source, { lora: {} })];
  const { tokens } = packedRows(gpu);
  assert.throws(() => model.loss([1, 2]), /takes a tensor of i32 tokens/);
  assert.throws(() => model.loss(tokens, { targets: tokens.select(0, 0) }), /targets must be i32 of shape \[2, 42\]/);
  assert.throws(() => model.logits(tokens.reshape([1, -1])), /84 tokens do not fit the model's context of 48/);
  await assert.rejects(loadModel(gpu, source, { lora: { rank: 0 } }), /lora.rank is a whole number/);
  await assert.rejects(model.save(source), refusal(/holds the model that this one was loaded from/));
  await assert.rejects(model.save(folderOf(), { dtype: 'i32' }), /dtype is "f32", "f16" or "bf16"/);
  await assert.rejects(adapted.save(folderOf(), { merge: true }), /merge/);
  await assert.rejects(adapted.save(folderOf({ 'config.json': '{}' })), refusal(/holds another kind of model/));
  await assert.rejects((await load(t, gpu, source, { quantize: 'int8' })).save(folderOf()), refusal(/quantised/));
});
