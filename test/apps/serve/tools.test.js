// Tool calls: the parser, and what is made of each kind of chat template.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { loadTokenizer } from 'freshet/llm';
import { CallParser } from '../../../dist/apps/serve/tools/parser.js';
import { schemaOf } from '../../../dist/apps/serve/tools/request.js';
import { jsonGrammar } from '../../../dist/llm/grammar/json-grammar.js';
import { alteredModel, jsonOf } from '../../llm/models.js';
import { seeded } from '../../support/random.js';
import { piecesOf, scripted, serve } from './support.js';

function parse(pieces, expected) {
  const found = { content: '', calls: [] };
  const parser = new CallParser(
    { names: new Set(['f', 'g']), strict: new Set(), isParallel: true, isJson: false, ...expected },
    {
      content: (text) => (found.content += text),
      call: (name) => found.calls.push([name, '']),
      arguments: (text) => (found.calls.at(-1)[1] += text),
    },
  );
  for (const piece of pieces) parser.push(piece);
  parser.end();
  return found;
}

function cut(text, random) {
  const pieces = [];
  for (let at = 0; at < text.length; at += pieces.at(-1).length) pieces.push(text.slice(at, at + random.below(7)));
  return pieces;
}

const object = ([name, json], key = 'arguments') => `{"name": "${name}", "${key}": ${json}}`;
const FORMATS = {
  hermes: (calls) => calls.map((call) => `<tool_call>\n${object(call)}\n</tool_call>`).join('\n'),
  smolLm2: (calls) => `<tool_call>[${calls.map((call) => object(call)).join(', ')}]</tool_call>`,
  phi: (calls) => `<|tool_call|>[${calls.map((call) => object(call))}]<|/tool_call|>`,
  llamaTagged: (calls) => `<|python_tag|>${calls.map((call) => object(call, 'parameters')).join('; ')}`,
  mistral: (calls) => `[TOOL_CALLS] [${calls.map((call) => object(call).replace(/}$/, ', "id": "a1b2c3d4e"}'))}]`,
  mistralIds: (calls) => calls.map(([name, json]) => `[TOOL_CALLS]${name}[CALL_ID]a1b2c3d4e[ARGS]${json}`).join(''),
  mistralNames: (calls) => calls.map(([name, json]) => `[TOOL_CALLS]${name}[ARGS]${json}`).join(''),
  reversed: (calls) => calls.map(([f, json]) => `<tool_call>{"arguments":${json},"name":"${f}"}</tool_call>`).join(''),
  bareLlama: (calls) => calls.map((call) => object(call, 'parameters')).join('; '),
  bareArray: (calls) => ` [ ${calls.map((call) => object(call)).join(' , ')} ]\n`,
};
const SCRAPS = [
  '"',
  '\\',
  '}',
  '{',
  '[',
  ']',
  ',',
  ':',
  ';',
  ' ',
  '\n',
  '<',
  'é',
  '🌊',
  'f',
  '"name"',
  '"f"',
  '</tool_call>',
];
const TAGS = ['<tool_call>', '[TOOL_CALLS]', '[ARGS]', '{"name":"f",', '"arguments":', '{"a":1}', '<tool_'];
const scraps = (random, list, most) => Array.from({ length: random.below(most) }, () => random.pick(list)).join('');

test('calls in every format come back exactly, however their text is cut', () => {
  const random = seeded(1);
  for (let round = 0; round < 60; round++) {
    for (const [name, format] of Object.entries(FORMATS)) {
      const text = () => scraps(random, [...SCRAPS, ...TAGS], 6);
      const argumentsOf = () =>
        JSON.stringify({ [text()]: text(), list: [1.5, null, { name: text() }] }, null, round % 2);
      const calls = Array.from({ length: 1 + random.below(3) }, () => [random.pick(['f', 'g']), argumentsOf()]);
      const content = name.startsWith('bare') ? '' : random.pick(['', 'If a < b, see [1] {now}.']);
      const written = `${content}${random.pick(['', '\n\n'])}${format(calls)}`;
      assert.deepEqual(parse(cut(written, random)), { content, calls }, written);
    }
  }
});

test('any text gives the same result in pieces as whole, and one with no call comes back unchanged', () => {
  const random = seeded(2);
  let withCalls = 0;
  for (let round = 0; round < 4000; round++) {
    const text = scraps(random, [...SCRAPS, ...TAGS, ...TAGS, '{"name":"f","arguments":'], 12);
    const whole = parse([text]);
    assert.deepEqual(parse(cut(text, random)), whole, JSON.stringify(text));
    if (whole.calls.length === 0) assert.equal(whole.content, text);
    else withCalls++;
  }
  assert.ok(withCalls > 100 && withCalls < 3000, `${withCalls} texts had calls`);
});

test('what models get slightly wrong is still a call, and JSON that is no call is content', () => {
  for (const [text, calls, content = '', expected] of [
    ['<tool_call>{"name": "f"}</tool_call>', [['f', '{}']]],
    ['<tool_call>{"name": "f", "arguments": null}</tool_call>', [['f', '{}']]],
    ['<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}</tool_call>', [['f', '{"a": 1}']]],
    ['<tool_call>{"name": "f", "arguments": {"a": 1}\n</tool_call>', [['f', '{"a": 1}']]],
    ['<tool_call>{"name": "f", "arguments": {"a": 12345678901234567890', [['f', '{"a": 12345678901234567890']]],
    ['<tool_call>{"name": "other", "arguments": {}}</tool_call>\nDone.', [['other', '{}']], '\nDone.'],
    ['{"type": "function", "name": "f", "parameters": {}}', [['f', '{}']]],
    [
      FORMATS.hermes([
        ['f', '{}'],
        ['g', '{}'],
      ]),
      [['f', '{}']],
      '',
      { isParallel: false },
    ],
  ]) {
    assert.deepEqual(parse([text], expected), { content, calls }, text);
  }
  for (const [text, expected] of [
    ['{"name": "Ada", "arguments": {}}'],
    ['{"name": "f", "age": 3}'],
    ['Write {"name": "f", "arguments": {}}'],
    ['<tool_call>print(1)</tool_call> '],
    ['["[TOOL_CALLS]f[ARGS]{}"]', { isJson: true }],
  ]) {
    assert.deepEqual(parse([text], expected), { content: text, calls: [] });
  }
});

function grammarOf(parameters, strict = false) {
  const list = [{ name: 'files/tag', parameters, strict }];
  return jsonGrammar(JSON.stringify(schemaOf({ list, required: list }, 'arguments')), 1).ebnf;
}

test('only a strict tool is refused for what cannot be enforced, and by its name', () => {
  const tagged = (uniqueItems) => ({ properties: { tags: { type: 'array', uniqueItems } } });
  assert.equal(grammarOf(tagged(true)), grammarOf(tagged(false)));
  assert.throws(() => grammarOf(tagged(true), true), /"uniqueItems" at .*files\.tag/);
});

test('a tool whose properties are empty gets no arguments, unless it allows others', () => {
  const empty = { type: 'object', title: 'Now', properties: {}, required: [] };
  assert.equal(grammarOf(empty), grammarOf(undefined));
  assert.notEqual(grammarOf({ ...empty, additionalProperties: true }), grammarOf(undefined));
});

/** Templates with the habits of each family's. `call` is a tool call's function. */
const chatOf = (header, calls, others = '{{ m.role }}: {{ m.content }}') =>
  `${header}{% for m in messages %}{% if 'tool_calls' in m %}${calls}{% else %}${others}{% endif %}<|turn|>{% endfor %}`;
const LIST =
  '{% if tools %}tools: {{ tools | map(attribute="function") | map(attribute="description") | join }}<|turn|>{% endif %}';
const each = (body) => `{% for c in m.tool_calls %}{% set call = c.function %}${body}{% endfor %}`;
const refuse = (condition) => `{% if ${condition} %}{{ raise_exception('Refused') }}{% endif %}`;
const ASKED = 'user: Rain?|';
const TAGGED = ['Oslo', 'Rome'].map(
  (city) => `<tool_call>\n{"name":"weather","arguments":{"city":"${city}"}}\n</tool_call>`,
);
const AS_TEXT = `assistant: ${TAGGED.join('\n')}|user: <tool_response>\nwet\n</tool_response>\n<tool_response>\ndry\n</tool_response>|`;
const TEMPLATES = {
  'tags, as Qwen has': {
    template: chatOf(LIST, each('<tool_call>{{ call | tojson }}</tool_call>')),
    says: FORMATS.hermes,
    start: `tools: The sky|${ASKED}`,
    end: '"Oslo"}}</tool_call><tool_call>{"name": "weather", "arguments": {"city": "Rome"}}</tool_call>|tool: wet|tool: dry|',
  },
  'one bare call a message, as Llama 3 has': {
    template: chatOf(
      LIST,
      refuse('m.tool_calls | length != 1') +
        each('{"name": "{{ call.name }}", "parameters": {{ call.arguments | tojson }}}'),
    ),
    says: FORMATS.bareLlama,
    start: `tools: The sky|${ASKED}`,
    end: '"Oslo"}}|{"name": "weather", "parameters": {"city": "Rome"}}|tool: wet|tool: dry|',
  },
  'special tokens and ids of nine characters, as Mistral has': {
    template: chatOf(
      LIST,
      each(`${refuse('c.id | length != 9')}[TOOL_CALLS]{{ call.name }}[ARGS]{{ call.arguments | tojson }}`),
    ),
    says: FORMATS.mistralNames,
    start: `tools: The sky|${ASKED}`,
    end: '"Oslo"}[TOOL_CALLS]weather[ARGS]{"city": "Rome"}|tool: wet|tool: dry|',
  },
  'tools but no earlier calls, as SmolLM3 has': {
    template: chatOf(LIST, '{{ m.content }}'),
    says: FORMATS.hermes,
    start: `tools: The sky|${ASKED}`,
    end: ASKED + AS_TEXT,
  },
  'no tools and no system role': {
    template: chatOf('', '', `${refuse("m.role not in ['user', 'assistant']")}{{ m.role }}: {{ m.content }}`),
    says: FORMATS.hermes,
    start: 'user: You can call these functions:\n<tools>\n{"type":"function","function":{"name":"weather"',
    end: `Rain?|${AS_TEXT}`,
  },
  'a format that is not parsed': {
    template: chatOf(
      LIST,
      each('<tool_call><function={{ call.name }}>{{ call.arguments.values() | join }}</function>'),
    ),
    says: FORMATS.hermes,
    start: 'system: You can call these functions:',
    end: ASKED + AS_TEXT,
  },
};

const original = jsonOf('llama', 'tokenizer.json');
const markers = ['[TOOL_CALLS]', '[ARGS]'].map((content, at) => ({
  ...original.added_tokens[0],
  id: 320 + at,
  content,
}));
const withMarkers = JSON.stringify({ ...original, added_tokens: [...original.added_tokens, ...markers] });

for (const [habit, { template, says, start, end }] of Object.entries(TEMPLATES)) {
  test(`a template with ${habit} gets its calls parsed, and sees them again with their results`, async (t) => {
    const tokenizer = await loadTokenizer(
      alteredModel('llama', { 'chat_template.jinja': template, 'tokenizer.json': withMarkers }),
    );
    t.after(() => tokenizer.free());
    const calls = ['Oslo', 'Rome'].map((city) => ['weather', `{"city": "${city}"}`]);
    let prompt;
    const model = scripted(async function* ({ messages, ...chat }) {
      const tokens = await tokenizer.encodeChat(messages, chat);
      prompt = Buffer.concat(tokens.map((token) => tokenizer.bytesOf(token)))
        .toString()
        .replaceAll('<|turn|>', '|');
      yield* piecesOf(tokenizer, says(calls));
    }, tokenizer);
    const { post } = await serve(t, model);
    const tools = [{ type: 'function', function: { name: 'weather', description: 'The sky' } }];
    const ask = async (...messages) =>
      (await (await post('/v1/chat/completions', { messages, tools })).json()).choices[0];

    const question = { role: 'user', content: 'Rain?', tool_calls: [] };
    const { message, finish_reason } = await ask(question);
    assert.deepEqual([message.content, finish_reason], [null, 'tool_calls']);
    assert.deepEqual(
      message.tool_calls.map((call) => Object.values(call.function)),
      calls,
    );
    const results = message.tool_calls.map(({ id }, at) => ({
      role: 'tool',
      tool_call_id: id,
      content: at ? 'dry' : 'wet',
    }));
    await ask(question, message, ...results);
    assert.deepEqual([prompt.slice(0, start.length), prompt.slice(-end.length)], [start, end]);
  });
}
