// From a file to rows of tokens: what is read, what is learned, and how it is packed.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { loadTokenizer } from 'freshet/llm';
import { encodeExamples } from '../../../dist/apps/finetune/documents.js';
import { holdOut, Rows } from '../../../dist/apps/finetune/packing.js';
import { readExamples } from '../../../dist/apps/finetune/records.js';
import { fileOf, seeded } from '../../io/scratch.js';
import { alteredModel, jsonOf, refusal } from '../../llm/models.js';

const chat = (...turns) => ({ messages: turns.map((content, i) => ({ role: i % 2 ? 'assistant' : 'user', content })) });
const linesOf = (...values) => values.map((value) => `${JSON.stringify(value)}\n`).join('');

test('a file reads the same however it was saved', async () => {
  for (const [text, name] of [
    [linesOf(chat('Un café?', 'Oui.'), { text: 'a\u2028b' }), 'chats.txt'],
    ['The stream\n\nran — on.', 'book.txt'],
  ]) {
    const expected = await readExamples(fileOf(text, name));
    assert.equal(expected.length, name === 'book.txt' ? 1 : 2);
    const forms = [
      `\ufeff${text}`,
      text.replaceAll('\n', '\r\n'),
      Buffer.from(`\ufeff${text}`, 'utf16le'),
      gzipSync(text),
    ];
    for (const form of forms) assert.deepEqual(await readExamples(fileOf(form, name)), expected);
  }
});

test('a JSON list reads as its lines do, and a bad item is named', async () => {
  const values = [chat('q', 'a'), { text: 'the\nsea' }];
  const read = async (text, name) => (await readExamples(fileOf(text, name))).map(({ place: _, ...rest }) => rest);
  const expected = await read(linesOf(...values));
  for (const name of ['data.json', 'data.txt']) {
    for (const indent of [0, 2]) assert.deepEqual(await read(JSON.stringify(values, null, indent), name), expected);
    assert.deepEqual(await read(JSON.stringify(values[0], null, 2), name), expected.slice(0, 1));
  }
  await assert.rejects(read(JSON.stringify([...values, {}])), refusal(/item 3: it has neither/));
  await assert.rejects(read(JSON.stringify(values, null, 2).slice(0, -1)), refusal(/is not one JSON list/));
  await assert.rejects(read('[]', 'data.json'), refusal(/is empty/));
  assert.deepEqual(await read('[Enter Hamlet]\n', 'play.txt'), [{ lines: ['[Enter Hamlet]\n'] }]);
});

test('a bad line is refused by its number', async () => {
  const good = linesOf(chat('a', 'b'));
  for (const [line, message] of [
    ['{"messages": [', /it is not JSON/],
    ['3', /it is not an object/],
    ['{"prompt": "a"}', /neither "messages" nor "text". Its fields are "prompt"/],
    ['{"text": 3}', /"text" must be a string/],
    ['{"messages": "hello"}', /must be a list/],
    ['{"messages": [{"role": "asistant", "content": "a"}]}', /message 1 has the role "asistant"/],
    ['{"messages": [{"role": "assistant"}]}', /message 1 needs a "content"/],
    [JSON.stringify(chat('a')), /no message of the assistant/],
  ]) {
    await assert.rejects(readExamples(fileOf(`${good}\n${line}\n${good}`, 'data')), refusal(/data, line 3: /));
    await assert.rejects(readExamples(fileOf(`${line}\n${good}`, 'data')), refusal(message));
  }
  await assert.rejects(readExamples(fileOf(' \n')), refusal(/is empty/));
  await assert.rejects(readExamples(fileOf('PAR1\0\0')), refusal(/is not text/));
});

/** Each document's text, with what is learned in brackets. */
async function learned(template, ...values) {
  const changes = typeof template === 'string' ? { 'chat_template.jinja': template } : template;
  const tokenizer = await loadTokenizer(alteredModel('llama', changes));
  try {
    const examples = await encodeExamples('data', await readExamples(fileOf(linesOf(...values))), tokenizer, () => {});
    const textOf = (token) => Buffer.from(tokenizer.bytesOf(token)).toString();
    return examples.flat().map(({ tokens, targets }) => {
      const rest = Array.from(targets, (target, i) => (target < 0 ? textOf(tokens[i + 1]) : `[${textOf(target)}]`));
      return textOf(tokens[0]) + rest.join('').replaceAll('][', '');
    });
  } finally {
    tokenizer.free();
  }
}

test("the loss is on all of a text, and on the assistant's turns with their ends", async () => {
  const skipped = chat('q', 'a', 'r', 'b');
  skipped.messages[1].weight = 0;
  assert.deepEqual(await learned(undefined, { text: 'the sea' }, chat('q', 'a', 'r', 'b', 'thanks'), skipped), [
    '<|begin|>[the sea<|end|>]',
    '<|begin|>user:\nq<|turn|>assistant:\n[a<|turn|>]user:\nr<|turn|>assistant:\n[b<|turn|>]',
    '<|begin|>user:\nq<|turn|>assistant:\na<|turn|>user:\nr<|turn|>assistant:\n[b<|turn|>]',
  ]);
});

test('templates that rewrite earlier turns give no loss to the wrong tokens', async () => {
  const turns = (content, end = '') =>
    `{% for m in messages %}{{ m.role[0] }}:${content}<|turn|>;{% endfor %}{% if add_generation_prompt %}a:${end}{% endif %}`;
  const dropsThoughts = turns("{{ m.content if loop.last else m.content.split('|')[-1] }}", '{% else %}<|end|>');
  assert.deepEqual(await learned(dropsThoughts, chat('q', 'x|y', 'r', 'z')), [
    'u:q<|turn|>;a:y<|turn|>;u:r<|turn|>;a:[z<|turn|>]',
    'u:q<|turn|>;a:[x|y<|turn|>]',
  ]);
  const marksLastQuestion = turns("{{ '!' if loop.last and m.role == 'user' }}{{ m.content }}");
  assert.deepEqual(await learned(marksLastQuestion, chat('q', 'x')), ['u:q<|turn|>;a:[x<|turn|>]']);
  await assert.rejects(
    learned("{{ raise_exception('No.') }}", { text: 'a' }, chat('q', 'a')),
    refusal(/line 2: .*No\./),
  );
});

test('tool calls are learned, or refused if the template would drop them', async () => {
  const calling = chat('q', null);
  calling.messages[1].tool_calls = [{ type: 'function', function: { name: 'tide', arguments: '{"at": 3}' } }];
  const turns = (calls) => `{% for m in messages %}{{ m.role[0] }}:{{ m.content }}${calls}<|turn|>{% endfor %}`;
  const prompt = '{% if add_generation_prompt %}a:{% endif %}';
  const shown = '{% for c in m.tool_calls %}{{ c.function.name }}({{ c.function.arguments.at }}){% endfor %}';
  assert.deepEqual(await learned(turns(shown) + prompt, calling), ['u:q<|turn|>a:[tide(3)<|turn|>]']);
  await assert.rejects(learned(turns('') + prompt, calling), refusal(/line 1: .*the tool calls of message 2/));
});

test("a text ends with the only special token if, as in GPT-2's files, none is named", async () => {
  const file = jsonOf('llama', 'tokenizer.json');
  const added_tokens = file.added_tokens.map((token) => ({ ...token, special: token.content === '<|end|>' }));
  const changes = { 'tokenizer.json': JSON.stringify({ ...file, added_tokens }), 'tokenizer_config.json': '{}' };
  assert.match((await learned(changes, { text: 'the sea' }))[0], /sea<\|end\|>\]$/);
});

test('a chat that is encoded turn by turn has the tokens of its whole text', async () => {
  for (const [name, end, options] of [
    ['llama', '<|turn|>', {}],
    ['llama', '<|turn|>', { lstrip: true, rstrip: true }],
    ['llama', '<|turn|>', { single_word: true }],
    ['byte-fallback', '</s>', {}],
    ['byte-fallback', '</s>', { normalized: true }],
  ]) {
    const file = jsonOf(name, 'tokenizer.json');
    Object.assign(
      file.added_tokens.find(({ content }) => content === end),
      options,
    );
    const template = `{% for m in messages %}{{ m.content }}${end}{% endfor %}`;
    const changes = { 'tokenizer.json': JSON.stringify(file), 'chat_template.jinja': template };
    const tokenizer = await loadTokenizer(alteredModel(name, changes));
    const { below } = seeded(1);
    const words = ['the', ' ', '\n', ' sea', 'é', end];
    const turn = () => Array.from({ length: below(4) }, () => words[below(words.length)]).join('');
    const chats = Array.from({ length: 20 }, () => chat(`a${turn()}`, turn(), turn(), `${turn()}the sea .`).messages);
    const examples = chats.map((messages) => ({ messages, answers: [3] }));
    for (const [i, [{ tokens, targets }]] of (await encodeExamples('data', examples, tokenizer, () => {})).entries())
      assert.deepEqual([...tokens, targets.at(-1)], await tokenizer.encodeChat(chats[i]));
    tokenizer.free();
  }
});

test('each piece of a long document starts with its opening token, when it is held out too', () => {
  const tokens = Int32Array.from({ length: 40 }, (_, i) => i + 1);
  const { train, heldOut } = holdOut([[{ tokens, targets: tokens.map((token) => token + 1), opening: 1 }]], 0.1, 0);
  const found = [train, heldOut].flatMap((documents) => {
    const rows = new Rows(documents, 7);
    const size = rows.count * rows.length;
    const words = rows.words([...Array(rows.count).keys()]);
    assert.ok(rows.length <= 7);
    return [...words.subarray(0, size).entries()].flatMap(([i, token]) => {
      const [target, position] = [words[size + i], words[2 * size + i]];
      assert.ok(token === 0 || (token === 1) === (position === 0));
      return target < 0 ? [] : [[token, target]];
    });
  });
  assert.deepEqual(
    found.sort(([a], [b]) => a - b),
    Array.from(tokens, (token) => [token, token + 1]),
  );
});

test('packing keeps every target once, in its place, and pads little', () => {
  for (let seed = 0; seed < 60; seed++) {
    const { below } = seeded(seed);
    const [length, longest, isText] = [1 + below(200), 1 + below(300), below(2)];
    let next = 1;
    const examples = Array.from({ length: 1 + below(seed < 50 ? 30 : 900) }, () => {
      const tokens = Int32Array.from({ length: 2 + below(longest) }, () => next++);
      next++;
      return [{ tokens, targets: tokens.map((token, i) => (isText || below(3) || i === 0 ? token + 1 : -1)) }];
    });
    const { train, heldOut } = holdOut(examples, 0.1, seed);
    const found = [];
    for (const rows of [new Rows(train, length), new Rows(heldOut, length)]) {
      const size = rows.count * rows.length;
      const words = rows.words([...Array(rows.count).keys()]);
      const [tokens, targets, positions] = [0, 1, 2].map((part) => words.subarray(part * size, (part + 1) * size));
      for (const [i, position] of positions.entries()) {
        assert.ok(position <= i % rows.length && (position === 0 || tokens[i - 1] === tokens[i] - 1));
        if (targets[i] >= 0) assert.equal(found[found.push(targets[i]) - 1], tokens[i] + 1);
      }
      assert.ok(rows.length <= Math.min(length, rows.tokens) && size <= 2 * rows.tokens + rows.length);
    }
    const expected = examples.flatMap(([{ targets }]) => [...targets].filter((target) => target >= 0));
    assert.deepEqual(
      found.sort((a, b) => a - b),
      expected,
    );
    assert.ok(train.length > 0 && (heldOut.length > 0 || examples.length === 1));
  }
  const short = Array.from({ length: 2000 }, (_, i) => new Int32Array(20 + ((i * 37) % 400)));
  const rows = new Rows(
    short.map((tokens) => ({ tokens, targets: tokens })),
    1024,
  );
  assert.ok(rows.tokens > 0.99 * rows.count * rows.length);
});
