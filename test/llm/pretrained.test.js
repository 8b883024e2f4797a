// Real models from the Hub, against what test/fixtures/pretrained.py got from transformers. They take 600 MB.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { loadModel } from 'freshet/llm';
import { HubError } from '../../dist/io/hub/settings.js';
import { device } from '../support/devices.js';

const { models } = JSON.parse(readFileSync(new URL('../fixtures/pretrained.json', import.meta.url), 'utf8'));
const skip = process.env.FRESHET_TEST_MODELS !== '1' && 'it downloads a model; FRESHET_TEST_MODELS=1 runs it';
/** Not every mirror of the Hub has the others. */
const REQUIRED = 'distilbert/distilgpt2';

const gpu = skip ? undefined : await device();

for (const [name, { texts, chats, completions }] of Object.entries(models)) {
  test(`${name} gives the tokens of transformers`, { skip }, async (t) => {
    const model = await loadModel(gpu, name, { dtype: 'f32' }).catch((error) => {
      if (name === REQUIRED || !(error instanceof HubError)) throw error;
      t.skip(error.message);
    });
    if (model === undefined) return;
    t.after(() => model.free());
    const { tokenizer } = model;
    for (const { text, tokens, decoded } of texts) {
      assert.deepEqual(await tokenizer.encode(text), tokens, text);
      assert.equal(tokenizer.decode(tokens), decoded);
    }
    for (const { messages, tokens } of chats) assert.deepEqual(await tokenizer.encodeChat(messages), tokens);
    for (const [index, { prompt, tokens, text }] of completions.entries()) {
      // On the CPU device one whole completion tries the long run, and the others their prompts.
      const maxTokens = gpu.kind === 'cpu' && index > 0 ? 6 : 32;
      const steps = [];
      for await (const step of model.generate(prompt, { maxTokens })) steps.push(step);
      const found = steps.map((step) => step.text).join('');
      assert.equal(found, maxTokens < tokens.length ? text.slice(0, found.length) : text);
      assert.deepEqual(
        steps.map((step) => step.token),
        tokens.slice(0, maxTokens),
      );
    }
  });
}
