// OpenAI's API on tiny real models: by plain requests, through the official client, and through the AI SDK.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { loadModel } from 'freshet/llm';
import { folderOf } from '../../io/scratch.js';
import { jsonOf, modelFolder } from '../../llm/models.js';
import { device } from '../../support/devices.js';
import { installed, needs } from '../../support/installed.js';
import { eventsOf, piecesOf, scripted, serve, until } from './support.js';

const gpu = await device();
const encoderFolder = (name) => fileURLToPath(new URL(`../../fixtures/encoders/${name}`, import.meta.url));
const [model, embedder, reranker] = await Promise.all(
  [modelFolder('llama'), ...['bert-embedder', 'bert-reranker'].map(encoderFolder)].map((folder) =>
    loadModel(gpu, folder, { dtype: 'f32' }),
  ),
);
const [server, embedding, reranking] = await Promise.all(
  [model, embedder, reranker].map((it) => serve({ after }, it, { name: 'org/tiny' })),
);
/** What transformers generates. */
const [story, facts, chat] = jsonOf('llama', 'reference.json').completions;
const GREEDY = { model: 'org/tiny', temperature: 0, max_tokens: 32 };
const [CHAT, TEXT] = ['/v1/chat/completions', '/v1/completions'];
const { messages } = chat.prompt;
const TEXTS = ['The river runs to the sea.', 'A stone.', 'Rain falls on the hills.'];

const CITY = {
  $schema: 'http://json-schema.org/draft-07/schema#',
  type: 'object',
  properties: { city: { $ref: '#/$defs/city' } },
  required: ['city'],
  additionalProperties: false,
  $defs: { city: { enum: ['Oslo', 'Rome'] } },
};
const TOOLS = [
  { type: 'function', function: { name: 'weather', parameters: CITY } },
  { type: 'function', function: { name: 'time' } },
];
const isCity = (value) => assert.match(JSON.stringify(value), /^{"city":"(Oslo|Rome)"}$/);

async function ask(path, body, at = server) {
  const response = await at.post(path, body);
  assert.equal(response.status, 200, await response.clone().text());
  return body.stream ? eventsOf(response) : response.json();
}

async function piecesFrom(prompt, options) {
  const pieces = [];
  for await (const piece of model.generate(prompt, options)) pieces.push(piece);
  return pieces;
}

/** The tiny model never chooses a tool. This one says the next of `answers` when it is free, and is the tiny one under a schema. */
function saying(...answers) {
  const prompts = [];
  const speaker = scripted(async function* (prompt, options) {
    prompts.push(prompt);
    yield* options.schema ? model.generate(prompt, options) : piecesOf(model.tokenizer, answers.shift());
  }, model.tokenizer);
  return Object.assign(speaker, { prompts });
}
const callOf = (name, json) => `<tool_call>\n{"name": "${name}", "arguments": ${json}}\n</tool_call>`;

test("prompts of text and of ids give transformers' text, in order, with usage and metrics", async () => {
  const before = await server.metric('output_tokens_total');
  const body = { ...GREEDY, prompt: [story.prompt, facts.promptTokens], n: 2, return_token_ids: true };
  const { choices, usage } = await ask(TEXT, body);
  assert.deepEqual(
    choices.map(({ index, text, token_ids, finish_reason }) => [index, text, token_ids, finish_reason]),
    [story, story, facts, facts].map(({ text, tokens }, index) => [index, text, tokens, 'length']),
  );
  const promptTokens = story.promptTokens.length + facts.promptTokens.length;
  assert.deepEqual(
    [usage.prompt_tokens, usage.completion_tokens, usage.total_tokens],
    [promptTokens, 128, promptTokens + 128],
  );
  assert.equal((await server.metric('output_tokens_total')) - before, 128);
  assert.equal(await server.metric('first_token_seconds_count'), 1);

  const again = await ask(TEXT, { prompt: facts.prompt, temperature: 0, echo: true });
  assert.equal(again.choices[0].text, facts.prompt + model.tokenizer.decode(facts.tokens.slice(0, 16)));
  assert.ok(again.usage.prompt_tokens_details.cached_tokens > 0);
});

test('each sampling parameter reaches the model, the temperature is 1 by default, and null is absent', async () => {
  const nulls = { n: null, stop: null, logprobs: null, logit_bias: null, top_p: null, suffix: null, unknown: null };
  const seen = new Set();
  for (const [given, options] of [
    [{ ...nulls, user: 'a', best_of: 1, top_k: -1 }, {}],
    [{ seed: -1 }, { seed: 2 ** 53 - 1 }],
    [{ temperature: 2 }, { temperature: 2 }],
    [{ top_p: 0.3 }, { topP: 0.3 }],
    [{ top_p: 0 }, { temperature: 0 }],
    [{ top_k: 2 }, { topK: 2 }],
    [{ min_p: 0.2 }, { minP: 0.2 }],
    [{ presence_penalty: -2 }, { presencePenalty: -2 }],
    [{ frequency_penalty: -2 }, { frequencyPenalty: -2 }],
    [{ repetition_penalty: 0.5 }, { repetitionPenalty: 0.5 }],
    [{ logit_bias: { 1: 100 } }, { logitBias: { 1: 100 } }],
    [
      { logit_bias: { 1: 100 }, ignore_eos: true },
      { logitBias: { 1: 100 }, stopTokens: [] },
    ],
    [
      { logit_bias: { 9: 100 }, stop_token_ids: [9] },
      { logitBias: { 9: 100 }, stopTokens: [9] },
    ],
  ]) {
    const [{ choices }, pieces] = await Promise.all([
      ask(TEXT, { prompt: story.prompt, max_tokens: 24, seed: 3, return_token_ids: true, ...given }),
      piecesFrom(story.prompt, { maxTokens: 24, seed: 3, temperature: 1, ...options }),
    ]);
    assert.deepEqual(
      choices[0].token_ids,
      pieces.map(({ token }) => token),
      JSON.stringify(given),
    );
    seen.add(String(choices[0].token_ids));
  }
  assert.equal(seen.size, 13);
});

test('log probabilities come in the shape of each endpoint, streamed or not', async () => {
  const pieces = await piecesFrom(chat.prompt, { maxTokens: 32, logprobs: 2 });
  const isNear = (found, wanted) =>
    assert.ok(found.length === wanted.length && found.every((it, at) => Math.abs(it - wanted[at]) < 1e-3));
  const body = { ...GREEDY, messages, logprobs: true, top_logprobs: 2 };
  const streamed = (await ask(CHAT, { ...body, stream: true })).flatMap(
    (it) => it.choices?.[0].logprobs?.content ?? [],
  );
  for (const content of [streamed, (await ask(CHAT, body)).choices[0].logprobs.content]) {
    assert.equal(Buffer.from(content.flatMap(({ bytes }) => bytes)).toString(), chat.text);
    assert.deepEqual(
      content.slice(0, 2).map(({ token }) => token),
      ['bytes:\\x8a', 'S'],
    );
    isNear(
      content.map((it) => it.logprob),
      pieces.map((it) => it.logprob),
    );
    isNear(
      content.map((it) => it.top_logprobs[1].logprob),
      pieces.map((it) => it.topLogprobs[1].logprob),
    );
  }

  const { logprobs } = (await ask(TEXT, { ...GREEDY, prompt: chat.promptTokens, logprobs: 2 })).choices[0];
  isNear(
    logprobs.token_logprobs,
    pieces.map((it) => it.logprob),
  );
  assert.deepEqual(
    logprobs.top_logprobs.map((top, at) => [Object.keys(top).length, top[logprobs.tokens[at]]]),
    logprobs.token_logprobs.map((it) => [2, it]),
  );
  const repeated = await ask(TEXT, { prompt: 'Say', max_tokens: 3, logprobs: 0, logit_bias: { 262: 100 } });
  const { tokens, text_offset } = repeated.choices[0].logprobs;
  assert.deepEqual(
    [tokens, text_offset],
    [
      [' the', ' the', ' the'],
      [3, 7, 11],
    ],
  );
});

test('a parameter that is bad or not supported gets 400, with its name', async () => {
  const image = { type: 'image_url', image_url: { url: 'data:,' } };
  const schemaOf = (schema) => ({ response_format: { type: 'json_schema', json_schema: { name: 'a', schema } } });
  for (const [path, body, param, message = /./] of [
    [TEXT, { prompt: [5, 320] }, 'prompt', /320 at index 1/],
    [TEXT, { prompt: [[5], [1.5]] }, 'prompt[1]'],
    [TEXT, { prompt: [] }, 'prompt'],
    [TEXT, { prompt: null }, 'prompt'],
    [TEXT, { suffix: 'end' }, 'suffix'],
    [TEXT, { best_of: 3 }, 'best_of'],
    [TEXT, { echo: true, logprobs: 1 }, 'echo'],
    [TEXT, { temperature: '1' }, 'temperature'],
    [TEXT, { max_tokens: 0 }, 'max_tokens'],
    [TEXT, { n: 129 }, 'n'],
    [TEXT, { stop: [1] }, 'stop'],
    [TEXT, { logit_bias: { 320: 1 } }, 'logit_bias'],
    [TEXT, { logit_bias: { 3: 101 } }, 'logit_bias.3'],
    [TEXT, { ignore_eos: true, response_format: { type: 'json_object' } }, 'ignore_eos'],
    [TEXT, schemaOf({ description: 'x'.repeat(2 ** 20) }), null, /past the limit/],
    [TEXT, schemaOf({ enum: Array(2 ** 15).fill(1) }), 'response_format', /32768 values/],
    [CHAT, { messages: [] }, 'messages'],
    [CHAT, { messages: [{ role: 'cat', content: '' }] }, 'messages[0].role'],
    [CHAT, { messages: [{ role: 'user' }] }, 'messages[0].content'],
    [CHAT, { messages: [{ role: 'user', content: [image] }] }, 'messages[0].content[0].type'],
    [CHAT, { top_logprobs: 2 }, 'top_logprobs'],
    [CHAT, { reasoning_effort: 'low' }, 'reasoning_effort'],
    [CHAT, { modalities: ['audio'] }, 'modalities'],
    [CHAT, { response_format: { type: 'json_object', schema: {} } }, 'response_format.schema'],
    [CHAT, { tool_choice: 'required' }, 'tool_choice'],
    [CHAT, { tools: TOOLS, tool_choice: { type: 'function', function: { name: 'other' } } }, 'tool_choice'],
    [CHAT, { tools: [...TOOLS, ...TOOLS] }, 'tools'],
    [CHAT, { tools: [{ type: 'custom', custom: {} }] }, 'tools[0].type'],
  ]) {
    const response = await server.post(path, { ...(path === CHAT ? { messages } : { prompt: 'a' }), ...body });
    const { error } = await response.json();
    assert.deepEqual([response.status, error?.param], [400, param], JSON.stringify(body).slice(0, 100));
    assert.match(error.message, message);
  }
  const long = await server.post(CHAT, { messages: [{ role: 'user', content: 'x y'.repeat(500) }], stream: true });
  assert.deepEqual([long.status, (await long.json()).error.code], [400, 'context_length_exceeded']);
  assert.deepEqual(server.errors, []);
});

test("a developer's message, text parts and the template's variables reach the template", async () => {
  const parts = ['a', 'b'].map((text) => ({ type: 'text', text }));
  const body = {
    messages: [{ role: 'developer', content: parts }],
    chat_template_kwargs: { add_generation_prompt: false },
  };
  const { choices, usage } = await ask(CHAT, {
    ...body,
    temperature: 0,
    max_completion_tokens: 8,
    return_token_ids: true,
  });
  const prompt = await model.tokenizer.encode('system:\na\nb<|turn|>');
  assert.equal(usage.prompt_tokens, prompt.length);
  assert.deepEqual(
    choices[0].token_ids,
    (await piecesFrom(prompt, { maxTokens: 8 })).map(({ token }) => token),
  );
});

test("a strict tool's call is generated again under its schema, between what the model writes freely", async (t) => {
  const speaker = saying(
    `Let me see.\n${callOf('weather', '{"town": 1}')}`,
    `\n</tool_call>\n${callOf('time', '{"a": 1}')}`,
  );
  const tools = [{ type: 'function', function: { ...TOOLS[0].function, strict: true } }, TOOLS[1]];
  const { choices } = await ask(
    CHAT,
    { messages, tools, temperature: 0 },
    await serve(t, speaker, { name: 'org/tiny' }),
  );
  const [{ message, finish_reason }] = choices;
  const [first, second] = message.tool_calls.map((call) => call.function);
  assert.deepEqual(
    [message.content, finish_reason, first.name, second],
    ['Let me see.', 'tool_calls', 'weather', { name: 'time', arguments: '{"a": 1}' }],
  );
  isCity(JSON.parse(first.arguments));
  const [forced, free] = speaker.prompts.slice(1).map((tokens) => model.tokenizer.decode(tokens));
  assert.ok(forced.endsWith('assistant:\nLet me see.\n<tool_call>\n'), forced);
  assert.equal(JSON.parse(free.slice(forced.length)).name, 'weather');
});

test('reranking gives the best documents first', async () => {
  const { scores, promptTokens } = await reranker.rerank('river', TEXTS);
  const documents = [TEXTS[0], { text: TEXTS[1] }, TEXTS[2]];
  const { results, usage } = await ask('/v1/rerank', { query: 'river', documents, top_n: 2 }, reranking);
  const wanted = scores.map((relevance_score, index) => ({ index, relevance_score, document: { text: TEXTS[index] } }));
  assert.deepEqual(results, wanted.sort((a, b) => b.relevance_score - a.relevance_score).slice(0, 2));
  assert.equal(usage.total_tokens, promptTokens);
  assert.equal((await reranking.post('/v1/rerank', { query: 'river', documents: [1] })).status, 400);
  assert.equal(await reranking.metric('requests_open'), 0);
});

test("answers have the types of OpenAI's client", {
  skip: needs('openai').skip || needs('typescript').skip,
}, async (t) => {
  const calling = await serve(t, saying(...Array(2).fill(`So.${callOf('time', '{}')}`)), { name: 'org/tiny' });
  const usage = { stream: true, stream_options: { include_usage: true } };
  const small = { max_tokens: 3, messages, logprobs: true, top_logprobs: 1 };
  const samples = [
    ['ChatCompletion[]', [await ask(CHAT, small), await ask(CHAT, { messages, tools: TOOLS }, calling)]],
    ['ChatCompletionChunk[]', (await ask(CHAT, { ...small, ...usage })).slice(0, -1)],
    ['ChatCompletionChunk[]', (await ask(CHAT, { messages, tools: TOOLS, ...usage }, calling)).slice(0, -1)],
    ['Completion', await ask(TEXT, { prompt: 'a', max_tokens: 1, logprobs: 0 })],
    ['CreateEmbeddingResponse', await ask('/v1/embeddings', { input: 'a' }, embedding)],
    ['Model[]', (await (await fetch(`${server.url}/v1/models`)).json()).data],
    ['ErrorObject', (await (await server.post(CHAT, {})).json()).error],
  ];
  const lines = samples.map(([type, value], at) => `export const v${at}: OpenAI.${type} = ${JSON.stringify(value)};`);
  const compilerOptions = { strict: true, noEmit: true, skipLibCheck: true, module: 'nodenext', types: [] };
  const folder = folderOf({
    'answers.mts': ["import type OpenAI from 'openai';", ...lines].join('\n'),
    'tsconfig.json': JSON.stringify({ compilerOptions, files: ['answers.mts'] }),
  });
  symlinkSync(installed(), join(folder, 'node_modules'), 'junction');
  const { status, stdout } = spawnSync(process.execPath, [installed('typescript/bin/tsc')], {
    cwd: folder,
    encoding: 'utf8',
  });
  assert.equal(status, 0, stdout);
});

const ENDLESS = { max_tokens: 900, ignore_eos: true };
/** Waits for an aborted request of ENDLESS to end, which it must do early. */
async function endsEarly(abort) {
  const before = model.stats.outputTokens;
  await abort();
  await until(async () => (await server.metric('requests_open')) === 0);
  assert.ok(model.stats.outputTokens - before < ENDLESS.max_tokens);
  await until(() => model.stats.running === 0 && model.stats.cacheTokens.used === 0);
}

test("OpenAI's client", needs('openai'), async (t) => {
  const { default: OpenAI } = await import('openai');
  const clientOf = ({ url }) => new OpenAI({ baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0 });
  const client = clientOf(server);
  const { completions } = client.chat;
  /** The same request, whole and then streamed. */
  const bothWays = async (body, at = completions) => [
    await at.create({ ...GREEDY, messages, ...body }),
    await at.stream({ ...GREEDY, messages, ...body, stream_options: { include_usage: true } }).finalChatCompletion(),
  ];

  await t.test('models and errors', async () => {
    assert.deepEqual((await client.models.list()).data, [await client.models.retrieve('org/tiny')]);
    await assert.rejects(completions.create({ model: 'other', messages }), { status: 404, code: 'model_not_found' });
    await assert.rejects(client.completions.create({ ...GREEDY, prompt: [-1] }), OpenAI.BadRequestError);
    const failing = scripted(async function* () {
      yield { text: 'a' };
      throw new Error('Broken.');
    }, model.tokenizer);
    const stream = clientOf(await serve(t, failing)).chat.completions.stream({ model: 'model', messages });
    await assert.rejects(stream.finalChatCompletion(), /failed to answer/);
  });

  await t.test('chats and completions, streamed or not, with stops', async () => {
    for (const { choices, usage } of await bothWays({ n: 2 })) {
      assert.deepEqual(
        choices.map((it) => [it.message.content, it.finish_reason]),
        Array(2).fill([chat.text, 'length']),
      );
      assert.deepEqual([usage.prompt_tokens, usage.completion_tokens], [chat.promptTokens.length, 64]);
    }
    for (const { choices } of await bothWays({ stop: ['SS}', 'absent'] }))
      assert.deepEqual([choices[0].message.content, choices[0].finish_reason], [chat.text.split('SS}')[0], 'stop']);
    let text = '';
    for await (const { choices } of await client.completions.create({
      ...GREEDY,
      prompt: story.prompt,
      stop: ' aon',
      stream: true,
    }))
      text += choices[0].text;
    assert.equal(text, story.text.split(' aon')[0]);
  });

  await t.test('schemas', async () => {
    const response_format = { type: 'json_schema', json_schema: { name: 'place', strict: true, schema: CITY } };
    for (const { choices } of await bothWays({ response_format, max_tokens: 200 }))
      isCity(JSON.parse(choices[0].message.content));
    const closes = { [(await model.tokenizer.encode('}'))[1]]: 100 };
    const object = await completions.create({
      ...GREEDY,
      messages,
      response_format: { type: 'json_object' },
      logit_bias: closes,
    });
    assert.deepEqual(JSON.parse(object.choices[0].message.content), {});
  });

  await t.test('tools that the model must call', async () => {
    const named = { type: 'function', function: { name: 'weather' } };
    for (const { choices } of await bothWays({ tools: TOOLS, tool_choice: named, max_tokens: 200 })) {
      const [{ message, finish_reason }] = choices;
      assert.deepEqual([message.tool_calls.map((it) => it.function.name), finish_reason], [['weather'], 'tool_calls']);
      isCity(JSON.parse(message.tool_calls[0].function.arguments));
    }
    const ids = await Promise.all(['[', ']'].map(async (text) => (await model.tokenizer.encode(text))[1]));
    const body = {
      tools: TOOLS,
      tool_choice: 'required',
      n: 8,
      temperature: 2,
      seed: 1,
      max_tokens: 400,
      logit_bias: { [ids[0]]: 100, [ids[1]]: 2 },
    };
    const { choices } = await completions.create({ ...GREEDY, messages, ...body });
    const calls = choices.filter((it) => it.finish_reason === 'tool_calls').map((it) => it.message.tool_calls);
    assert.ok(calls.some((list) => list.length > 1));
    for (const { function: call } of calls.flat()) {
      if (call.name === 'weather') isCity(JSON.parse(call.arguments));
      else assert.deepEqual([call.name, JSON.parse(call.arguments)], ['time', {}]);
    }
  });

  await t.test('tools that the model chooses', async () => {
    const text = `Let me see.\n${callOf('weather', '{"city": "Oslo"}')}\n${callOf('time', '{}')}`;
    const speaker = saying(text, text, text, text);
    const at = clientOf(await serve(t, speaker, { name: 'org/tiny' })).chat.completions;
    for (const { choices } of await bothWays({ tools: TOOLS }, at)) {
      const [{ message, finish_reason }] = choices;
      assert.deepEqual([message.content, finish_reason], ['Let me see.', 'tool_calls']);
      assert.deepEqual(
        message.tool_calls.map(({ function: it }) => it.name + it.arguments),
        ['weather{"city": "Oslo"}', 'time{}'],
      );
    }
    const one = await at.create({ ...GREEDY, messages, tools: TOOLS, parallel_tool_calls: false });
    assert.equal(one.choices[0].message.tool_calls.length, 1);
    const none = await at.create({ ...GREEDY, messages, tools: TOOLS, tool_choice: 'none' });
    assert.deepEqual([none.choices[0].message.content, speaker.prompts.at(-1).messages.length], [text, 1]);
  });

  await t.test('embeddings, in base64 and as floats', async () => {
    const { embeddings, promptTokens } = await embedder.embed(TEXTS, { dimensions: 8 });
    for (const encoding_format of [undefined, 'float']) {
      const body = { model: 'org/tiny', input: TEXTS, dimensions: 8, encoding_format };
      const { data, usage } = await clientOf(embedding).embeddings.create(body);
      assert.deepEqual(
        data.map((it) => Float32Array.from(it.embedding)),
        embeddings,
      );
      assert.equal(usage.prompt_tokens, promptTokens);
    }
    await assert.rejects(clientOf(embedding).embeddings.create({ model: 'org/tiny', input: 'a', dimensions: 1e6 }), {
      status: 400,
    });
  });

  await t.test('aborts', async () => {
    await endsEarly(async () => {
      for await (const _ of await completions.create({ ...GREEDY, messages, ...ENDLESS, stream: true })) break;
    });
    await endsEarly(async () => {
      const stop = new AbortController();
      const answer = completions.create({ ...GREEDY, messages, ...ENDLESS }, { signal: stop.signal });
      await until(() => model.stats.running === 1);
      stop.abort();
      await assert.rejects(answer, OpenAI.APIUserAbortError);
    });
  });
});

test("the AI SDK's OpenAI-compatible provider", {
  skip: needs('ai').skip || needs('@ai-sdk/openai-compatible').skip,
}, async (t) => {
  const { embedMany, generateText, jsonSchema, Output, stepCountIs, streamText } = await import('ai');
  const { createOpenAICompatible } = await import('@ai-sdk/openai-compatible');
  const providerOf = ({ url }) =>
    createOpenAICompatible({
      name: 'freshet',
      baseURL: `${url}/v1`,
      includeUsage: true,
      supportsStructuredOutputs: true,
    });
  const settings = {
    model: providerOf(server)('org/tiny'),
    messages,
    temperature: 0,
    maxOutputTokens: 32,
    maxRetries: 0,
  };
  const tools = { weather: { inputSchema: jsonSchema(CITY), execute: ({ city }) => ({ city, sky: 'wet' }) } };

  for (const [way, run] of Object.entries({ whole: generateText, streamed: streamText })) {
    await t.test(`text, stops, schemas and tools, ${way}`, async () => {
      const plain = await run(settings);
      assert.deepEqual(
        [await plain.text, await plain.finishReason, (await plain.usage).outputTokens],
        [chat.text, 'length', 32],
      );
      const stopped = await run({ ...settings, stopSequences: ['SS}'] });
      assert.deepEqual([await stopped.text, await stopped.finishReason], [chat.text.split('SS}')[0], 'stop']);
      const longer = { ...settings, maxOutputTokens: 200 };
      isCity(await (await run({ ...longer, output: Output.object({ schema: jsonSchema(CITY) }) })).output);
      const forced = await run({ ...longer, tools, toolChoice: { type: 'tool', toolName: 'weather' } });
      isCity((await forced.toolCalls)[0].input);

      const speaker = saying(callOf('weather', '{"city": "Oslo"}'), 'It rains.');
      const model = providerOf(await serve(t, speaker))('model');
      assert.equal(await (await run({ ...settings, model, tools, stopWhen: stepCountIs(2) })).text, 'It rains.');
      assert.match(speaker.prompts[1].messages.at(-1).content, /{"city":"Oslo","sky":"wet"}/);
    });
  }

  await t.test('embeddings', async () => {
    const { embeddings } = await embedMany({ model: providerOf(embedding).embeddingModel('org/tiny'), values: TEXTS });
    assert.deepEqual(
      embeddings.map((it) => Float32Array.from(it)),
      (await embedder.embed(TEXTS)).embeddings,
    );
  });

  await t.test('aborts', () =>
    endsEarly(async () => {
      const stop = new AbortController();
      const { textStream } = streamText({
        ...settings,
        providerOptions: { freshet: ENDLESS },
        abortSignal: stop.signal,
      });
      for await (const _ of textStream) stop.abort();
    }),
  );
});
