// Generations: batches, stops, faults, cancellation, and what they leave behind.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { tensorsOf } from 'freshet';
import { loadModel } from 'freshet/llm';
import { device, settledBytes } from '../../support/devices.js';
import { alteredModel, collect, configWith, jsonOf, modelFolder, refusal, tokensOf } from '../models.js';

const gpu = await device();
const model = await loadModel(gpu, modelFolder('llama'), { dtype: 'f32' });
const { vocabulary, context } = model.config;
const { completions } = jsonOf('llama', 'reference.json');
const [{ prompt, tokens: expected }] = completions;
const i32 = (data) => gpu.tensor(data, { dtype: 'i32' });
const live = async () => (await gpu.memory()).liveBytes;

test('each row of a batch goes on as transformers does alone', async () => {
  const long = Array.from({ length: Math.min(200, context - 20) }, (_, i) => i % vocabulary);
  // The long prompt takes several tiles and pages, and 18 rows are too many for the fused products.
  for (const others of [[], [long], Array(18 - completions.length).fill([1, 2])]) {
    const pieces = await collect(
      model.generateBatch([...completions.map((one) => one.prompt), ...others], { maxTokens: 12 }),
    );
    for (const [row, { tokens }] of completions.entries()) assert.deepEqual(tokensOf(pieces, row), tokens.slice(0, 12));
  }
});

test('a row ends at a stop token, at maxTokens or at the context, and the others go on', async () => {
  const stop = expected.findIndex((token, i) => i > 1 && expected.indexOf(token) === i);
  const nearlyFull = Array(context - 2).fill(1);
  const pieces = await collect(
    model.generateBatch([prompt, nearlyFull], { maxTokens: 20, stopTokens: [expected[stop]] }),
  );
  assert.deepEqual(tokensOf(pieces), expected.slice(0, stop + 1));
  assert.deepEqual(
    pieces.findLast(({ row }) => row === 0),
    { row: 0, token: expected[stop], text: '', finish: 'stop' },
  );
  const ends = await collect(model.generateBatch([prompt, nearlyFull], { maxTokens: 4, stopTokens: [] }));
  assert.deepEqual(
    ends.map(({ row, finish }) => `${row}${finish ?? ''}`),
    ['0', '1', '0', '1length', '0', '0length'],
  );
});

test('a seed gives the same tokens again, and another gives others', async () => {
  const sample = async (seed) =>
    tokensOf(
      await collect(
        model.generate(prompt, { maxTokens: 12, temperature: 2, topK: 50, topP: 0.95, seed, stopTokens: [] }),
      ),
    );
  const [first, again, other] = await Promise.all([sample(1), sample(1), sample(2)]);
  assert.deepEqual(again, first);
  assert.notDeepEqual(other, first);
});

test('one that faults, is aborted or is left disturbs no other, and frees its pages', async () => {
  const controller = new AbortController();
  const [sound, faulted, aborted] = await Promise.allSettled([
    collect(model.generate(prompt, { maxTokens: 32 })),
    collect(model.generateBatch([[1], [2, vocabulary, 3]])),
    (async () => {
      for await (const _ of model.generate(prompt, { signal: controller.signal }))
        controller.abort(new Error('enough'));
    })(),
    (async () => {
      for await (const _ of model.generate(prompt)) break;
    })(),
  ]);
  assert.deepEqual(tokensOf(sound.value), expected);
  const { name, row, index, bound } = faulted.reason;
  assert.deepEqual({ name, row, index, bound }, { name: 'DeviceFault', row: 1, index: vocabulary, bound: vocabulary });
  assert.equal(aborted.reason.message, 'enough');
  assert.equal(model.stats.cacheTokens.used, 0);
});

test('an abort frees a generation that nobody is reading', async () => {
  const controller = new AbortController();
  const pieces = model.generate(prompt, { signal: controller.signal, stopTokens: [] });
  await pieces.next();
  assert.ok(model.stats.cacheTokens.used > 0);
  controller.abort();
  assert.equal(model.stats.cacheTokens.used, 0);
  await assert.rejects(pieces.next(), { name: 'AbortError' });
});

test('a stop string ends the text before it, wherever the tokens cut it', async () => {
  const { text } = completions[0];
  const run = async (stop) => {
    const pieces = await collect(model.generate(prompt, { maxTokens: 32, stop }));
    return [pieces.map((piece) => piece.text).join(''), pieces.at(-1).finish];
  };
  const stops = [1, 2, 5, 9].flatMap((length) =>
    [0, 3, 10].map((start) => [...text].slice(start, start + length).join('')),
  );
  assert.deepEqual(
    await Promise.all(stops.map((stop) => run(['never there', stop]))),
    stops.map((stop) => [text.slice(0, text.indexOf(stop)), 'stop']),
  );
  assert.deepEqual(await run(`${text.slice(-4)} and more`), [text, 'length']);
});

test('bad prompts and options are refused at the call', () => {
  for (const [call, message] of [
    [
      () => model.generate(Array(context).fill(1)),
      new RegExp(`${context} tokens, and the model's context of ${context}`),
    ],
    [() => model.generate([]), /has no tokens/],
    [() => model.generate([1.5]), /1.5 at index 0/],
    [() => model.generate(7), /must be a string/],
    [() => model.generate('a', { topP: 0 }), /topP must be/],
    [() => model.generate('a', { minP: 2 }), /minP must be/],
    [() => model.generate('a', { frequencyPenalty: NaN }), /frequencyPenalty must be/],
    [() => model.generate('a', { logprobs: 21 }), /logprobs must be/],
    [() => model.generate('a', { logitBias: { [vocabulary]: 1 } }), /no token id from 0 to/],
    [() => model.generate('a', { logitBias: { 1: Infinity } }), /logitBias\[1\] must be/],
    [() => model.generate('a', { logitBias: new Map([[1, 1]]) }), /plain object/],
    [() => model.generate('a', { stop: [''] }), /each of 1 to/],
    [() => model.generate('a', { schema: '{}' }), /which is an object/],
    [() => model.generate('a', { schema: {}, stopTokens: [] }), /needs a stop token/],
    [() => model.generate('a', { max_tokens: 3 }), /no option "max_tokens"/],
    [() => model.generate({ messages: [] }), /at least one/],
    [() => model.generateBatch(['a', []]), /Prompt 1 has no tokens/],
    [() => model.generateBatch([]), /1 to 4096 prompts/],
  ])
    assert.throws(call, message);
});

test('bad text is refused at the first step, before any work on the device', async () => {
  const { stats } = model;
  for (const [text, error] of [
    ['x y'.repeat(context), { name: 'RangeError', message: /the model's context/ }],
    ['x'.repeat(2 ** 22 + 1), { name: 'RangeError', message: /past the limit/ }],
    [{ messages: [{ role: 'cat', content: '' }] }, refusal(/Unknown role cat/)],
  ])
    await assert.rejects(model.generate(text).next(), error);
  const controller = new AbortController();
  const first = model.generate('x y'.repeat(context), { signal: controller.signal }).next();
  controller.abort(new Error('enough'));
  await assert.rejects(first, /enough/);
  assert.deepEqual(model.stats, stats);
});

test('loading refuses options that are not an object', async () => {
  for (const options of [null, 'f32'])
    await assert.rejects(loadModel(gpu, modelFolder('llama'), options), /options must be an object/);
});

test('a refused tokenizer leaves nothing on the device', async () => {
  const before = await settledBytes(gpu);
  await assert.rejects(loadModel(gpu, alteredModel('llama', { 'tokenizer.json': '{}' })), refusal(/not a tokenizer/));
  assert.equal(await live(), before);
});

test('freeing a model rejects a generation whose prompt is being encoded', async () => {
  const other = await loadModel(gpu, modelFolder('llama'));
  const first = other.generate('a').next();
  other.free();
  await assert.rejects(first, /used after free/);
});

for (const [way, run] of Object.entries({ eagerly: (fn) => fn(), 'in a graph': (fn) => gpu.graph(fn).launch() })) {
  const contents = (cache, row) =>
    Promise.all(
      tensorsOf([cache.keys, cache.values]).map((tensor) => {
        tensor.clearFault();
        return tensor.slice(0, row, row + 1).read();
      }),
    );
  const blank = (rows) => {
    const cache = model.cache({ rows, length: 4 });
    for (const tensor of tensorsOf([cache.keys, cache.values])) tensor.assign(7);
    return cache;
  };

  for (const [width, start] of [
    [1, 4],
    [3, 2],
    [1, -1],
  ]) {
    test(`${width} tokens from position ${start} of 4 fault, and write nothing in that row, ${way}`, async () => {
      const cache = blank(3);
      const before = await contents(cache, 1);
      cache.lengths.assign(i32([0, start, 0]));
      const tokens = gpu.full([3, width], 1, 'i32');
      await assert.rejects(run(() => model.forward(tokens, cache)).read(), {
        name: 'DeviceFault',
        row: 1,
        index: start,
        bound: 4,
      });
      assert.deepEqual(await contents(cache, 1), before);
      assert.deepEqual(await contents(cache, 2), await contents(cache, 0));
    });
  }

  test(`a bad token id or mask faults in forward, ${way}`, async () => {
    const [tokens, mask] = [
      i32([
        [1, 2, 3],
        [1, -4, 3],
      ]),
      gpu.tensor([
        [true, true, false],
        [true, false, true],
      ]),
    ];
    const [first, second] = [blank(2), blank(2)];
    await assert.rejects(run(() => model.forward(tokens, first)).read(), { row: 1, index: -4, message: /token id/ });
    await assert.rejects(run(() => model.forward(tokens, second, { mask })).read(), {
      row: 1,
      index: 2,
      message: /padding/,
    });
  });
}

test('forward says that its cache has been freed', () => {
  const stream = gpu.stream();
  const caches = [model.cache({ length: 4 }), model.cache({ length: 4, stream })];
  caches[0].free();
  stream.free();
  for (const cache of caches) assert.throws(() => model.forward(i32([[1]]), cache), /This cache is used after free/);
});

test("a model takes its penalty and its end of turn from its files, and names its configs' unknown keys once", async (t) => {
  const [first, second, third] = jsonOf('llama', 'tokenizer.json').added_tokens;
  const warnings = t.mock.method(process, 'emitWarning', () => {});
  const folder = alteredModel('llama', {
    ...configWith('llama', { model_name: 'tiny' }),
    'generation_config.json': JSON.stringify({ eos_token_id: first.id, repetition_penalty: 0.05, num_beams: 2 }),
    'tokenizer_config.json': JSON.stringify({ eos_token: second.content }),
    'chat_template.jinja': `{% for message in messages %}{{ message.content }}${third.content}{% endfor %}`,
  });
  const own = await loadModel(gpu, folder, { dtype: 'f32' });
  assert.deepEqual(own.config.stopTokens, [first.id, second.id, third.id]);
  assert.equal(warnings.mock.callCount(), 1);
  assert.match(warnings.mock.calls[0].arguments[0], /not used: "model_name", "num_beams"\./);
  const run = async (which, options) =>
    tokensOf(await collect(which.generate(prompt, { maxTokens: 6, stopTokens: [], ...options })));
  assert.deepEqual(await run(own), await run(model, { repetitionPenalty: 0.05 }));
  assert.notDeepEqual(await run(own), expected.slice(0, 6));
  assert.deepEqual(await run(own, { repetitionPenalty: 1 }), expected.slice(0, 6));
  assert.throws(() => own.generate(prompt, { repetitionPenalty: 0 }), /repetitionPenalty must be/);
  own.free();
});

test('a text or a chat far past the context is refused', async () => {
  const content = 'the rain '.repeat(400_000);
  for (const long of [content, { messages: [{ role: 'user', content }] }]) {
    await assert.rejects(collect(model.generate(long)), { name: 'RangeError', message: /has more than \d+ tokens/ });
  }
});

test('rows with a schema give valid JSON beside a row without, and a bad schema fails only its own call', async () => {
  const schema = {
    type: 'object',
    properties: { count: { type: 'integer', minimum: 1, maximum: 40 }, side: { enum: ['left', 'right'] } },
    required: ['count', 'side'],
  };
  const options = { schema, temperature: 1, seed: 3, maxTokens: 200, stopTokens: [0] };
  const [pieces, free] = await Promise.all([
    collect(model.generateBatch([[1], [2], [3]], options)),
    collect(model.generate(prompt, { maxTokens: 32 })),
    assert.rejects(model.generate([1], { ...options, schema: { not: {} } }).next(), { name: 'RangeError' }),
  ]);
  assert.deepEqual(tokensOf(free), expected);
  for (const row of [0, 1, 2]) {
    const own = pieces.filter((piece) => piece.row === row);
    const { count, side, ...others } = JSON.parse(own.map(({ text }) => text).join(''));
    assert.ok(Number.isInteger(count) && count >= 1 && count <= 40 && ['left', 'right'].includes(side));
    assert.deepEqual([others, own.at(-1).finish], [{}, 'stop']);
  }
});
