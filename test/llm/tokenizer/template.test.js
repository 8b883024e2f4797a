// Chat templates, against what test/fixtures/template_cases.py got from Jinja2, and the variables that they are given.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { loadTokenizer } from 'freshet/llm';
import { render } from '../../../dist/llm/template/render.js';
import { parseTemplate } from '../../../dist/llm/template/syntax.js';
import { fromJson } from '../../../dist/llm/template/values.js';
import { alteredModel, refusal } from '../models.js';

const { variables, cases } = JSON.parse(
  readFileSync(new URL('../../fixtures/template_cases.json', import.meta.url), 'utf8'),
);
const rendered = (template) => render(parseTemplate(template), fromJson(JSON.stringify(variables)));

for (const { template, text } of cases) {
  test(JSON.stringify(template.slice(0, 70)), () => {
    if (text === null) assert.throws(() => rendered(template));
    else assert.equal(rendered(template), text);
  });
}

test("a template reaches none of JavaScript's own properties", () => {
  assert.equal(rendered("{{ constructor }}{{ s.constructor }}{{ xs['length'] }}{{ d.__proto__ }}{{ range.call }}"), '');
  assert.throws(() => rendered('{{ s|constructor }}'), /filter "constructor" is not supported/);
});

async function chatWith(t, files) {
  const tokenizer = await loadTokenizer(alteredModel('llama', files));
  t.after(() => tokenizer.free());
  return async (messages, options) => tokenizer.decode(await tokenizer.encodeChat(messages, options));
}

const user = (content) => [{ role: 'user', content }];
const PARTS = ['a', 'b'].map((text) => ({ type: 'text', text }));

test('a template gets tools, further variables, parts and tool calls', async (t) => {
  const chat = await chatWith(t, {
    'chat_template.jinja': `{{ tools|tojson }} {{ mood }} {{ add_generation_prompt }}
      {%- for m in messages %} {{ m.content|map(attribute='text')|join if m.content else m.tool_calls[0].id }}{% endfor %}`,
  });
  const messages = [...user(PARTS), { role: 'assistant', content: null, tool_calls: [{ id: 'c' }] }];
  assert.equal(await chat(messages), 'null  True ab c');
  const options = { tools: [{ name: 'f' }], variables: { mood: 'calm', add_generation_prompt: false } };
  assert.equal(await chat(messages, options), '[{"name": "f"}] calm False ab c');
  await assert.rejects(chat(messages, { mood: 'calm' }), /no option "mood".*variables/);
  await assert.rejects(chat(messages, { tools: 'f' }), /tools is an array/);
  await assert.rejects(chat(messages, { variables: { big: 1n } }), /JSON can hold/);
});

test('a template for text alone gets text parts joined, and refuses others', async (t) => {
  const chat = await chatWith(t, { 'chat_template.jinja': "{{ '>' + messages[0].content }}" });
  assert.equal(await chat(user(PARTS)), '>a\nb');
  await assert.rejects(chat(user([{ type: 'image' }])), refusal(/does not apply to a string and a list/));
});

test('text parts are joined where a template would print the list or drop it', async (t) => {
  const system = { role: 'system', content: PARTS };
  for (const [each, expected] of [
    ['{{ m.content | trim }}', 'a\nb;a\nb;'],
    ['{% if m.content is string %}{{ m.content }}{% endif %}', 'a\nb;a\nb;'],
    ["{{ m.content if m.content is string else m.content | join('+', 'text') }}", 'a+b;a+b;'],
  ]) {
    const chat = await chatWith(t, { 'chat_template.jinja': `{% for m in messages %}${each}{{ ';' }}{% endfor %}` });
    assert.equal(await chat([system, ...user(PARTS)]), expected);
  }
});

test('a chat with tools takes the template for tools', async (t) => {
  const listed = ['default', 'tool_use'].map((name) => ({ name, template: name }));
  for (const files of [
    { 'chat_template.jinja': undefined, 'tokenizer_config.json': JSON.stringify({ chat_template: listed }) },
    { 'chat_template.jinja': 'default', 'additional_chat_templates/tool_use.jinja': 'tool_use' },
  ]) {
    const chat = await chatWith(t, files);
    assert.deepEqual([await chat(user('a')), await chat(user('a'), { tools: [{}] })], ['default', 'tool_use']);
  }
});
