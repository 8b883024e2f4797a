// The steps of tokenizer.json against Python's tokenizers, and the settings of tokenizer_config.json that amend them.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { loadTokenizer } from 'freshet/llm';
import { HubError } from '../../../dist/io/hub/settings.js';
import { jsonOf, modelFolder, refusal } from '../models.js';
import {
  alteredTokenizer,
  answersOf,
  BYTES,
  digestOf,
  metaspace,
  mixedTexts,
  PRETRAINED,
  QUICK_COUNT,
  VARIANTS,
} from './cases.js';

const digests = JSON.parse(readFileSync(new URL('../../fixtures/tokenizer-digests.json', import.meta.url), 'utf8'));
const TEXTS = mixedTexts(QUICK_COUNT);
const ADVICE = 'scripts/compare-tokenizers.js shows the texts that differ.';

async function answers(source, texts = TEXTS) {
  const tokenizer = await loadTokenizer(source);
  return answersOf(tokenizer, texts).finally(() => tokenizer.free());
}

for (const [name, variant] of Object.entries(VARIANTS)) {
  test(`${name}: tokens and their text are Python's`, async () => {
    assert.equal(digestOf(await answers(alteredTokenizer(...variant))), digests[name], ADVICE);
  });
}

const skip = process.env.FRESHET_TEST_MODELS !== '1' && 'it downloads a tokenizer; FRESHET_TEST_MODELS=1 runs it';
for (const name of PRETRAINED) {
  test(`${name}: tokens and their text are Python's`, { skip }, async (t) => {
    const found = await answers(name).catch((error) => {
      if (!(error instanceof HubError)) throw error;
      t.skip(error.message);
    });
    if (found) assert.equal(digestOf(found), digests[name], ADVICE);
  });
}

test('add_prefix_space means what the same setting in tokenizer.json does', async () => {
  const marks = (scheme) => ({ normalizer: null, pre_tokenizer: metaspace(scheme), decoder: metaspace(scheme) });
  for (const [model, stages, wanted, variant] of [
    ['llama', { pre_tokenizer: BYTES, normalizer: { type: 'NFC' } }, true, 'a prefix space'],
    ['byte-fallback', marks('never'), true, 'a space mark at the start'],
    [
      'byte-fallback',
      { ...marks('always'), normalizer: { type: 'NFKC' }, pre_tokenizer: metaspace('always', true) },
      false,
      'no space mark at the start',
    ],
  ]) {
    assert.equal(
      digestOf(await answers(alteredTokenizer(model, stages, { add_prefix_space: wanted }))),
      digests[variant],
      variant,
    );
  }
  const texts = ['the rain', ' the rain'];
  const [[bare], spaced] = await answers(alteredTokenizer('byte-fallback', {}, { add_prefix_space: false }), texts);
  const [[usual]] = await answers(alteredTokenizer('byte-fallback', {}), texts);
  assert.notDeepEqual(bare, usual);
  assert.deepEqual(spaced, [usual, ' the rain']);
});

test('add_bos_token and add_eos_token add and remove their tokens, once', async () => {
  const {
    added_tokens: [first, second],
    model,
  } = jsonOf('llama', 'tokenizer.json');
  const named = { bos_token: first.content, eos_token: { content: second.content } };
  const framed = { type: 'RobertaProcessing', cls: [first.content, first.id], sep: [second.content, second.id] };
  for (const [processor, add_bos_token, add_eos_token, expected] of [
    [null, true, undefined, [first.id, model.vocab.a]],
    [null, undefined, true, [model.vocab.a, second.id]],
    [framed, true, false, [first.id, model.vocab.a]],
    [framed, false, undefined, [model.vocab.a, second.id]],
  ]) {
    const folder = alteredTokenizer('llama', { post_processor: processor }, { ...named, add_bos_token, add_eos_token });
    assert.deepEqual(await answers(folder, ['a']), [[expected, 'a']]);
  }
});

test("tokens that only the config lists are whole, and training's truncation and padding are dropped", async () => {
  const { added_tokens: added, model } = jsonOf('llama', 'tokenizer.json');
  const next = 1 + Math.max(...Object.values(model.vocab), ...added.map(({ id }) => id));
  const stages = { post_processor: null, truncation: { max_length: 2 }, padding: { strategy: { Fixed: 9 } } };
  const config = {
    added_tokens_decoder: { [next]: { content: '<u>', special: true, rstrip: true }, [next + 1]: { content: '<v é>' } },
    pad_token: '<w>',
    additional_special_tokens: ['<x>'],
  };
  const found = await answers(alteredTokenizer('llama', stages, config), ['<u>  a<v é><x><w>']);
  assert.deepEqual(found[0][0], [next, model.vocab.a, next + 1, next + 3, next + 2]);
});

test('a tokenizer that cannot be used is refused with the reason', async () => {
  const load = (stages) => loadTokenizer(alteredTokenizer('llama', stages));
  const { model } = jsonOf('llama', 'tokenizer.json');
  await assert.rejects(
    load({ model: { ...model, merges: ['no such'] } }),
    refusal(/not a tokenizer.*out of vocabulary/),
  );
  await assert.rejects(load({ decoder: { type: 'Novel' } }), refusal(/decoder "Novel"/));
  await assert.rejects(loadTokenizer(modelFolder('gpt2')), refusal(/has no tokenizer.json/));
  await assert.rejects(loadTokenizer(modelFolder('llama'), { dtype: 'f32' }), /no option "dtype"/);
  const partial = await load({
    added_tokens: [],
    post_processor: null,
    model: { type: 'WordLevel', vocab: { a: 0 }, unk_token: '?' },
  });
  await assert.rejects(partial.encode('b'), refusal(/cannot encode this text.*Unk/i));
  assert.deepEqual(await partial.encode('a'), [0]);
});
