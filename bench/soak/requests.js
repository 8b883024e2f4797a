// The requests of the server's soak: a seeded mixture of sound and harmful ones, each with a check of its answer.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { text as textOf } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { readSafetensors, writeSafetensors } from 'freshet/io';
import { loadModel } from 'freshet/llm';
import { seeded } from '../../test/support/random.js';

const FIXTURE = new URL('../../test/fixtures/models/llama', import.meta.url);
const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'));
/** The token of the byte 0xff, which no text has. */
const POISON = readJson(new URL(`${FIXTURE}/tokenizer.json`)).model.vocab.ÿ;
const VOCABULARY = 320;
/** Room for a few of the requests, and for less than the model's context. */
const CACHE_TOKENS = 512;

/** The tests' tiny Llama, in which one token's embedding is NaN. The output layer keeps the sound one. */
export async function loadPoisoned(gpu, folder) {
  cpSync(FIXTURE, folder, { recursive: true });
  const config = readJson(join(folder, 'config.json'));
  writeFileSync(join(folder, 'config.json'), JSON.stringify({ ...config, tie_word_embeddings: false }));
  const { tensors } = await readSafetensors(join(folder, 'model.safetensors'));
  const embedding = tensors.get('model.embed_tokens.weight');
  tensors.set('lm_head.weight', { ...embedding, data: embedding.data.slice() });
  embedding.data.fill(NaN, POISON * config.hidden_size, (POISON + 1) * config.hidden_size);
  await writeSafetensors(join(folder, 'model.safetensors'), { tensors });
  const tokenBytes = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * 4;
  return loadModel(gpu, folder, { dtype: 'f32', maxCacheBytes: CACHE_TOKENS * tokenBytes });
}

function idsOf(random, count) {
  return Array.from({ length: count }, () => (POISON + 1 + random.below(VOCABULARY - 1)) % VOCABULARY);
}

/** Sound requests, many with a prefix in common, and the tokens that each gives when it runs alone. */
export async function soundCases(model, seed, count) {
  const random = seeded(seed);
  const prefixes = [0, 20, 48, 70].map((length) => idsOf(random, length));
  const cases = [];
  while (cases.length < count) {
    const prompt = [...random.pick(prefixes), ...idsOf(random, 1 + random.below(60))];
    // The long ones outgrow the room that they started with, so that some are preempted.
    const [maxTokens, temperature] = [1 + random.below(random.chance(0.15) ? 200 : 20), random.pick([0, 1])];
    const options = { maxTokens, temperature, seed: cases.length, logitBias: { [POISON]: -100 } };
    const tokens = [];
    for await (const { token } of model.generate(prompt, options)) tokens.push(token);
    const body = { prompt, max_tokens: maxTokens, temperature, seed: options.seed, logit_bias: options.logitBias };
    cases.push({ body, tokens });
  }
  return cases;
}

function send(port, body) {
  return request({ host: '127.0.0.1', port, path: '/v1/completions', method: 'POST' }).end(JSON.stringify(body));
}

/** An answer, streamed or not, as its status, tokens, text, reason for ending, and error. */
async function ask(port, body, pauseMs = 0) {
  const [response] = await once(send(port, { ...body, return_token_ids: true }), 'response');
  if (pauseMs > 0) await sleep(pauseMs);
  const parts = (await textOf(response)).split('\n\n').map((part) => part.replace(/^data: (\[DONE\])?/, ''));
  const objects = parts.filter((part) => part !== '').map((part) => JSON.parse(part));
  const choices = objects.flatMap((object) => object.choices ?? []);
  return {
    status: response.statusCode,
    tokens: choices.flatMap((choice) => choice.token_ids),
    text: choices.map((choice) => choice.text).join(''),
    finish: choices.at(-1)?.finish_reason,
    error: objects.at(-1).error,
  };
}

async function sound({ port, body, tokens, isExact }, pauseMs) {
  const answer = await ask(port, body, pauseMs);
  assert.ok(answer.finish, answer.error?.message);
  if (isExact) assert.deepEqual(answer.tokens, tokens);
}

const withSchema = (schema) => ({ response_format: { type: 'json_schema', json_schema: { name: 'soak', schema } } });
const IMPOSSIBLE = [
  { type: 'integer', minimum: 5, maximum: 1 },
  { enum: [] },
  { $ref: '#/$defs/absent' },
  { type: 'array', minItems: 3, maxItems: 2 },
  { type: 'string', pattern: '(' },
];

/** Each kind of request, with its share of the mixture. */
const KINDS = {
  sound: [10, (it) => sound(it)],
  slowReader: [1, (it) => sound(it, 20)],
  schema: [
    1,
    async ({ port, body, random }) => {
      const word = `word ${random.below(6)}`;
      const { text, error } = await ask(port, { ...body, max_tokens: 64, ...withSchema({ enum: [word] }) });
      assert.equal(error ?? JSON.parse(text), word);
    },
  ],
  impossibleSchema: [
    1,
    async ({ port, body, random }) => {
      const { status, error } = await ask(port, { ...body, ...withSchema(random.pick(IMPOSSIBLE)) });
      assert.equal(status, 400, error?.message);
    },
  ],
  badId: [
    1,
    async ({ port, body, random }) => {
      const prompt = [...body.prompt, random.pick([-1, VOCABULARY, 2 ** 31, 0.5])];
      const { status, error } = await ask(port, { ...body, prompt });
      assert.deepEqual([status, error?.param], [400, 'prompt']);
    },
  ],
  // These leave NaN in pages that later requests are given, after a prefix that sound requests share.
  nanInPrompt: [
    2,
    async ({ port, body, random }) => {
      const prompt = body.prompt.toSpliced(random.below(body.prompt.length + 1), 0, POISON);
      const { status, error } = await ask(port, { ...body, prompt });
      assert.deepEqual([status, error?.code], [500, 'device_fault']);
    },
  ],
  nanInAnswer: [
    1,
    async ({ port, body }) => {
      const { tokens, error } = await ask(port, { ...body, max_tokens: 8, logit_bias: { [POISON]: 100 } });
      assert.deepEqual([tokens, error?.code], [body.stream ? [POISON] : [], 'device_fault']);
    },
  ],
  pastTheCache: [
    0.5,
    async ({ port, body, random }) => {
      const { status, error } = await ask(port, { ...body, prompt: idsOf(random, CACHE_TOKENS + 100) });
      assert.equal(status, 400, error?.message);
    },
  ],
  hangUp: [
    2.5,
    async ({ port, body, random }) => {
      const sent = send(port, { ...body, max_tokens: 300, ignore_eos: true }).on('error', () => {});
      await (body.stream && random.chance(0.5) ? once(sent, 'response') : sleep(random.below(30)));
      sent.destroy();
    },
  ],
};
const DECK = Object.entries(KINDS).flatMap(([name, [share]]) => Array(2 * share).fill(name));

/**
 * Sends the requests numbered from `first` up to `end`, each of which depends only on the seed and its number. Resolves
 * to how many there were of each kind, and to what went wrong. `isExact` compares each sound answer with its tokens.
 */
export async function sendRequests({ port, cases, seed, first, end, clients, isExact }) {
  const counts = Object.fromEntries(Object.keys(KINDS).map((name) => [name, 0]));
  const failures = [];
  let next = first;
  async function client() {
    while (next < end) {
      const number = next++;
      const random = seeded(1_000_003 * seed + number);
      const [kind, { body, tokens }] = [random.pick(DECK), random.pick(cases)];
      counts[kind]++;
      try {
        await KINDS[kind][1]({ port, body: { ...body, stream: random.chance(0.5) }, tokens, random, isExact });
      } catch (error) {
        failures.push(`Request ${number}, ${kind}: ${error.message}`);
      }
    }
  }
  await Promise.all(Array.from({ length: clients }, client));
  return { counts, failures };
}

/** What the engine still holds, once the requests that were hung up on have had time to end. */
export async function leftOver(model) {
  const held = () => ({
    running: model.stats.running,
    waiting: model.stats.waiting,
    used: model.stats.cacheTokens.used,
  });
  for (let tries = 0; tries < 500 && Object.values(held()).some(Boolean); tries++) await sleep(10);
  return held();
}
