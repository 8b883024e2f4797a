// Models in each stored format, against what test/fixtures/quantised_models.py got from that format's own tools and transformers.

import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { PackedMatrix, scope } from 'freshet';
import { loadModel } from 'freshet/llm';
import { freeParts, loadParts } from '../../../dist/llm/load.js';
import { Model } from '../../../dist/llm/model.js';
import { folderOf } from '../../io/scratch.js';
import { tunedDevices } from '../../support/devices.js';
import { collect, jsonOf, modelFolder } from '../models.js';
import { fixture, SIZES, writeBlocks } from './blocks.js';

const { tokens, logits, blocks } = JSON.parse(readFileSync(fixture('reference.json'), 'utf8'));
const BLOCKS = join(folderOf(), 'blocks.gguf');
await writeBlocks(BLOCKS);

/** The logits after the tokens, of which the last is a step by itself. */
function logitsOf(gpu, model, given = tokens) {
  return scope(() => {
    const cache = model.cache({ length: given.length });
    model.forward(gpu.tensor([given.slice(0, -1)], { dtype: 'i32' }), cache);
    return model.forward(gpu.tensor([given.slice(-1)], { dtype: 'i32' }), cache);
  }).read();
}

/** The same through the engine's pages and graphs, as the likeliest tokens. */
async function engineLogitsOf(model, given = tokens) {
  const options = { maxTokens: 2, logitBias: { [given.at(-1)]: 100 }, logprobs: 20, stopTokens: [] };
  const [, { topLogprobs }] = await collect(model.generate(given.slice(0, -1), options));
  return topLogprobs;
}

function assertNear(found, expected, tolerance, least = -1) {
  const error = Math.hypot(...expected.map((value, i) => value - found[i])) / Math.hypot(...expected);
  assert.ok(error > least && error <= tolerance, `The relative error is ${error}.`);
}

function assertEngineNear(alternatives, expected, tolerance) {
  const total = Math.log(expected.reduce((sum, logit) => sum + Math.exp(logit), 0));
  assertNear(
    alternatives.map(({ logprob }) => logprob),
    alternatives.map(({ token }) => expected[token] - total),
    tolerance,
  );
}

async function withModel(gpu, source, options, use) {
  const model = await loadModel(gpu, source, options);
  return use(model).finally(() => model.free());
}

const devices = await tunedDevices();

for (const [label, gpu] of devices) {
  const { parallel } = gpu.info;
  const sample = (all, some) => (parallel && !process.env.FRESHET_TEST_FULL ? some : all);

  for (const name of sample(Object.keys(logits), ['qwen3_moe.gguf', 'gptq'])) {
    test(`${name} gives the logits of transformers, on ${label}`, () =>
      withModel(gpu, fixture(name), { dtype: parallel ? 'f16' : 'f32' }, async (model) =>
        assertNear(await logitsOf(gpu, model), logits[name], parallel ? 1e-2 : 2e-5),
      ));
  }

  test(`every GGUF type has the values that the gguf package gives, and stays packed, on ${label}`, async () => {
    const parts = await loadParts(gpu, BLOCKS, { dtype: 'f32' });
    const { embedding, head, layers } = parts.weights;
    const { hidden, vocabulary } = SIZES;
    const floats = (weight) => (weight instanceof PackedMatrix ? weight.unpack() : weight);
    // The file has the two halves of each head's rows in turn.
    const paired = (rows) => rows.reshape([-1, 2, 32, hidden]).transpose(1, 2);
    const found = {
      token_embd: floats(embedding).slice(0, 0, vocabulary),
      output: floats(head.weight).slice(0, 0, vocabulary),
    };
    for (const [i, { qkv, output, up, down }] of layers.entries()) {
      const [q, k, v] = floats(qkv.weight).split([256, 64, 64]);
      const [gates, values] = [0, 1].map((first) => floats(up.weight).slice(0, first, undefined, 2));
      const own = {
        attn_q: paired(q),
        attn_k: paired(k),
        attn_v: v,
        attn_output: floats(output.weight),
        ffn_gate: gates,
        ffn_up: values,
        ffn_down: floats(down.weight),
      };
      for (const [name, tensor] of Object.entries(own)) found[`blk.${i}.${name}`] = tensor;
    }
    assert.equal(Object.keys(found).length, Object.keys(blocks).length);
    for (const [name, tensor] of Object.entries(found)) {
      const values = (await tensor.read()).map((value) => value + 0);
      assert.equal(createHash('sha256').update(values).digest('hex'), blocks[`${name}.weight`], name);
    }
    const { qkv, output, up, down } = layers[0];
    const bitsOf = ({ bytes, shape }) => Number(((8 * bytes) / shape[0] / shape[1]).toFixed(2));
    assert.deepEqual(
      [embedding, head.weight, qkv.weight, output.weight, up.weight, down.weight].map(bitsOf),
      [4.65, 6.6, 5.11, 8.5, 4.5, 5.5],
    );
    freeParts(parts);
  });

  test(`the GGUF types multiply as their unpacked values do, in the engine too, on ${label}`, async () => {
    const given = tokens.slice(0, 12);
    const parts = await loadParts(gpu, BLOCKS, { dtype: 'f32' });
    const unpacked = (node) => {
      if (node instanceof PackedMatrix) return node.unpack();
      if (Array.isArray(node)) return node.map(unpacked);
      return node?.constructor === Object
        ? Object.fromEntries(Object.entries(node).map(([key, one]) => [key, unpacked(one)]))
        : node;
    };
    const plain = new Model({ ...parts, weights: unpacked(parts.weights) });
    const expected = [...(await logitsOf(gpu, plain, given))];
    plain.free();
    await withModel(gpu, BLOCKS, { dtype: parallel ? 'bf16' : 'f32' }, async (model) => {
      if (!parallel) assertNear(await logitsOf(gpu, model, given), expected, 1e-5);
      assertEngineNear(await engineLogitsOf(model, given), expected, parallel ? 2e-3 : 1e-5);
    });
  });

  const CONVERSIONS = [
    ['llama-odd', 'int8', 0.03],
    ['gpt2', 'int8', 0.03],
    ['qwen3-moe', 'int8', 0.04],
    ['phi3', 'fp8', 0.2],
    ['qwen2', 'int4', 0.5],
  ];
  for (const [name, quantize, tolerance] of sample(CONVERSIONS, [])) {
    test(`${name} stays near itself as ${quantize}, on ${label}`, async () => {
      const [exact, rounded] = await Promise.all(
        [undefined, quantize].map((quantize) =>
          withModel(gpu, modelFolder(name), { quantize, dtype: 'f32' }, (model) => logitsOf(gpu, model)),
        ),
      );
      assertNear(rounded, [...exact], tolerance, 1e-4);
    });
  }

  test(`an fp8 cache stays near an exact one, on ${label}`, () =>
    withModel(gpu, fixture('fp8-channel'), { cacheDtype: 'fp8', dtype: parallel ? 'bf16' : 'f32' }, async (model) => {
      const found = await logitsOf(gpu, model);
      assertNear(found, logits['fp8-channel'], 0.15, 1e-3);
      assertEngineNear(await engineLogitsOf(model), [...found], parallel ? 0.02 : 1e-5);
    }));
}

const [, gpu] = devices.at(-1);

test('a long prompt through fp8 weights, whose activations are then fp8 too, stays near an exact one', async () => {
  const given = [...tokens, ...tokens].slice(0, 40);
  await withModel(gpu, fixture('fp8-channel'), { dtype: 'bf16' }, async (model) => {
    const one = [...(await logitsOf(gpu, model, given))];
    const both = await model
      .forward(gpu.tensor([given, given], { dtype: 'i32' }), model.cache({ rows: 2, length: 40 }))
      .read();
    assertNear(both.slice(one.length), one, 0.2);
  });
});

test("a GGUF file's tokenizer and chat template give the tokens of transformers", () =>
  withModel(devices[0][1], fixture('llama.gguf'), {}, async ({ tokenizer, config }) => {
    const { texts, chats } = jsonOf('llama', 'reference.json');
    for (const { text, tokens, decoded } of texts) {
      assert.deepEqual(await tokenizer.encode(text), tokens, text);
      assert.equal(tokenizer.decode(tokens), decoded);
    }
    for (const { messages, tokens } of chats) assert.deepEqual(await tokenizer.encodeChat(messages), tokens);
    assert.deepEqual(config.stopTokens, [1, 2]);
  }));
