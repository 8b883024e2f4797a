// Tokens, chat templates and streamed text, against transformers.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { readTokenizer } from '../../../dist/llm/tokenizer/tokenizer.js';
import { seeded } from '../../support/random.js';
import { alteredModel, filesOf, jsonOf, modelFolder, refusal } from '../models.js';

const CHARACTERS = [...'the  rain\né日本🚀\ufffd'];

function streamed(tokenizer, prompt, tokens) {
  const stream = tokenizer.decoder(prompt);
  return [...tokens.map((token) => stream.push(token)), stream.flush()];
}

for (const name of ['llama', 'byte-fallback']) {
  const tokenizer = await readTokenizer(modelFolder(name));

  test(`${name}: texts and chats have the tokens of transformers`, async () => {
    const { texts, chats } = jsonOf(name, 'reference.json');
    for (const { text, tokens, decoded } of texts) {
      assert.deepEqual(await tokenizer.encode(text), tokens, text);
      assert.equal(tokenizer.decode(tokens), decoded);
    }
    for (const { messages, tokens } of chats) assert.deepEqual(await tokenizer.encodeChat(messages), tokens);
  });

  test(`${name}: streamed pieces are whole characters, and join to the text after the prompt`, async () => {
    for (let seed = 0; seed < 300; seed++) {
      const { below, pick } = seeded(seed);
      const text = `a${Array.from({ length: below(20) }, () => pick(CHARACTERS)).join('')}`;
      const tokens = await tokenizer.encode(text);
      const cut = below(tokens.length);
      const prompt = tokenizer.decode(tokens.slice(0, cut));
      // A prompt that ends inside a character leaves that character to the new text.
      const old = text.startsWith(prompt) ? prompt : prompt.slice(0, -1);
      if (prompt.endsWith('\ufffd') && old === prompt) continue;
      const pieces = streamed(tokenizer, tokens.slice(0, cut), tokens.slice(cut));
      assert.equal(old + pieces.join(''), text, `seed ${seed}`);
      assert.ok(pieces.every((piece) => piece.isWellFormed()));
    }
  });
}

const tokenizer = await readTokenizer(modelFolder('llama'));

test('any tokens stream to the text that they decode to, broken characters included', () => {
  for (let seed = 0; seed < 500; seed++) {
    const { below } = seeded(seed);
    const tokens = Array.from({ length: below(40) }, () => below(330));
    assert.equal(streamed(tokenizer, [], tokens).join(''), tokenizer.decode(tokens), `seed ${seed}`);
  }
});

test("a prompt's own replacement character is not new text", async () => {
  const prompt = await tokenizer.encode('a\ufffd');
  assert.equal(streamed(tokenizer, prompt, await tokenizer.encode('bc')).join(''), 'bc');
  assert.equal(streamed(tokenizer, prompt, []).join(''), '');
});

test('a template may be in the config, alone or among named ones, or have Windows line ends', async () => {
  const template = String(filesOf('llama')['chat_template.jinja']);
  const inConfig = (written) => ({
    'chat_template.jinja': undefined,
    'tokenizer_config.json': JSON.stringify({ bos_token: { content: '<|begin|>' }, chat_template: written }),
  });
  const named = [
    { name: 'tool_use', template: 'other' },
    { name: 'default', template },
  ];
  const { messages, tokens } = jsonOf('llama', 'reference.json').chats[1];
  for (const files of [
    inConfig(template),
    inConfig(named),
    { 'chat_template.jinja': template.replaceAll('\n', '\r\n') },
  ]) {
    assert.deepEqual(await (await readTokenizer(alteredModel('llama', files))).encodeChat(messages), tokens);
  }
});

test('mistakes are named', async () => {
  const chat = [{ role: 'user', content: 'Hello' }];
  const plain = await readTokenizer(modelFolder('byte-fallback'));
  const broken = await readTokenizer(alteredModel('llama', { 'chat_template.jinja': '{% if %}' }));
  await assert.rejects(plain.encodeChat(chat), refusal(/no chat template/));
  await assert.rejects(broken.encodeChat(chat), refusal(/chat template failed/));
  await assert.rejects(tokenizer.encodeChat([{ role: 'cat', content: '' }]), refusal(/Unknown role cat/));
  await assert.rejects(tokenizer.encodeChat([]), /at least one/);
  await assert.rejects(tokenizer.encodeChat([...chat, { role: 'user' }]), /messages\[1\]/);
  await assert.rejects(tokenizer.encode(5), TypeError);
  assert.throws(() => tokenizer.decode('5'), TypeError);
  await assert.rejects(readTokenizer(alteredModel('llama', { 'tokenizer.json': '{}' })), refusal(/not a tokenizer/));
  assert.equal(await readTokenizer(modelFolder('gpt2')), undefined);
});
