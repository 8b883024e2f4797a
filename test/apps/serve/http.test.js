// The server's guards, limits and endings, with a scripted model and no device.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:http';
import { connect } from 'node:net';
import { json } from 'node:stream/consumers';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import express from 'express';
import { DeviceFault, DeviceLost } from 'freshet';
import { createHandler } from 'freshet/serve';
import { eventsOf, scripted, serve, until } from './support.js';

const PATH = '/v1/completions';
const SHORT = { prompt: 'short' };
const FAILURES = {
  fault: new DeviceFault('NaN logits.'),
  lost: new DeviceLost('Gone.'),
  bug: new TypeError('A secret.'),
};

/** The prompt says what it does. */
const newModel = () =>
  scripted(async function* (prompt) {
    if (prompt === 'refuse') throw new RangeError('A prompt that is quoted.');
    yield { text: 'a' };
    if (prompt in FAILURES) throw FAILURES[prompt];
    while (prompt === 'endless') yield { text: '' };
    while (prompt === 'flood') yield { text: 'x'.repeat(2 ** 16) };
    for (let count = prompt === 'long' ? 300 : 0; count > 0; count--) yield { text: 'b' };
    yield { text: 'c', finish: 'stop' };
  });

/** fetch would not send a Host of the caller's choice. */
async function send(port, path, headers, method = 'GET') {
  const [response] = await once(request({ host: '127.0.0.1', port, path, method, headers }).end(), 'response');
  response.resume();
  return response;
}

async function refusal(response, status, message) {
  const { error } = await (await response).json();
  assert.deepEqual([(await response).status, Object.keys(error)], [status, ['message', 'type', 'param', 'code']]);
  assert.match(error.message, message);
}

const rawPost = (body) => `POST ${PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${body.length}\r\n\r\n${body}`;

test('on loopback a foreign Host or Origin is refused, unless it is allowed', async (t) => {
  const plain = await serve(t, newModel());
  const lax = await serve(t, newModel(), { allowedHosts: ['LLM.example'], allowedOrigins: ['https://app.example/'] });
  const own = `localhost:${plain.port}`;
  for (const [headers, inPlain, inLax] of [
    [{}, 200, 200],
    [{ host: own, origin: `http://${own}` }, 200, 200],
    [{ host: '[::1]:80' }, 200, 200],
    [{ host: 'llm.example:8000' }, 403, 200],
    [{ host: 'other.example', origin: 'http://other.example' }, 403, 403],
    [{ host: 'localhost.other.example' }, 403, 403],
    [{ host: '127.0.0.1.other.example' }, 403, 403],
    [{ host: 'other.example@localhost' }, 403, 403],
    [{ origin: 'https://app.example' }, 403, 200],
    [{ origin: 'http://app.example' }, 403, 403],
    [{ origin: 'http://localhost:1' }, 403, 403],
    [{ origin: 'null' }, 403, 403],
  ]) {
    for (const path of ['/v1/models', '/health', '/metrics']) {
      const statuses = await Promise.all(
        [plain, lax].map(async ({ port }) => (await send(port, path, headers)).statusCode),
      );
      assert.deepEqual(statuses, [inPlain, inLax], JSON.stringify(headers));
    }
  }
  await refusal(plain.post(PATH, SHORT, { headers: { origin: 'https://app.example' } }), 403, /--allow-origin/);
  const asked = { origin: 'https://app.example', 'access-control-request-headers': 'authorization' };
  const { statusCode, headers } = await send(lax.port, PATH, asked, 'OPTIONS');
  assert.deepEqual(
    [statusCode, headers['access-control-allow-origin'], headers['access-control-allow-headers']],
    [204, 'https://app.example', 'authorization'],
  );
});

test('a key guards all but /health, and another address needs a key or to be open', async (t) => {
  const elsewhere = (handler) => (request, response) => {
    Object.defineProperty(request.socket, 'localAddress', { value: '192.0.2.1', configurable: true });
    handler(request, response);
  };
  const [shut, open, keyed] = await Promise.all(
    [{}, { open: true }, { apiKey: 'key' }].map((options) => serve(t, newModel(), options, elsewhere)),
  );
  await refusal(shut.post(PATH, SHORT), 403, /only on loopback/);
  assert.equal((await send(open.port, '/v1/models', { host: 'llm.example' })).statusCode, 200);
  await refusal(keyed.post(PATH, SHORT), 401, /missing/);
  await refusal(keyed.post(PATH, SHORT, { headers: { authorization: 'Bearer keys' } }), 401, /wrong/);
  assert.equal((await keyed.post(PATH, SHORT, { headers: { authorization: 'bearer key' } })).status, 200);
  for (const [path, status] of Object.entries({
    '/health': 200,
    '/metrics': 401,
    '/v1/models': 401,
    '/v1/models/model': 401,
  }))
    assert.equal((await send(keyed.port, path)).statusCode, status, path);
});

test('bad bodies, routes and options are refused by name, and none of it is logged', async (t) => {
  const { post, url, port, errors } = await serve(t, newModel(), { maxBodyBytes: 2 ** 22 });
  const zipped = (text) => post(PATH, '', { body: gzipSync(text), headers: { 'content-encoding': 'gzip' } });
  await refusal(post(PATH, ''), 400, /not JSON/);
  await refusal(post(PATH, '[]'), 400, /must be an object/);
  await refusal(post(PATH, '', { body: Buffer.from('{"prompt":"\xff"}', 'latin1') }), 400, /UTF-8/);
  await refusal(post(PATH, { prompt: 'refuse', stream: true }), 400, /quoted/);
  await refusal(post(PATH, '['.repeat(129)), 413, /nesting/);
  await refusal(post(PATH, `[${'{},'.repeat(2 ** 17)}{}]`), 413, /objects/);
  await refusal(post(PATH, `[${'1,'.repeat(2 ** 20 + 1)}1]`), 413, /values/);
  await refusal(post(PATH, { prompt: 'x'.repeat(2 ** 20), n: 5 }), 413, /each of n/);
  await refusal(zipped(' '.repeat(2 ** 22 + 1)), 413, /4194304 bytes/);
  await refusal(post('/v1/embeddings', { input: 'a' }), 400, /Use \/v1\/chat\/completions or/);
  await refusal(post('/chat/completions', {}), 404, /end in \/v1/);
  await refusal(post('/v1/responses', {}), 404, /use chat completions/);
  await refusal(fetch(url + PATH), 405, /takes POST/);
  await refusal(fetch(`${url}/v1/models/%E0`), 400, /malformed/);
  // Before any of the body has been sent.
  const unsent = request({
    host: '127.0.0.1',
    port,
    path: PATH,
    method: 'POST',
    headers: { 'content-length': 2 ** 30 },
  });
  unsent.flushHeaders();
  assert.match((await json((await once(unsent, 'response'))[0])).error.message, /4194304 bytes/);
  unsent.destroy();
  assert.equal((await zipped(JSON.stringify({ prompt: '\\"[{,'.repeat(2 ** 18) }))).status, 200);
  assert.deepEqual(errors, []);

  for (const options of [
    { apiKey: '' },
    { apikey: 'k' },
    { open: 'no' },
    { maxRequests: 0 },
    { allowedOrigins: ['app.example'] },
  ])
    assert.throws(() => createHandler(newModel(), options), new RegExp(Object.keys(options)[0]));
});

test('past the limit of requests comes 429, and a client that hangs up gives its places back', async (t) => {
  const model = newModel();
  const { post, metric, errors, port, url } = await serve(t, model, { maxRequests: 3 });
  const stop = new AbortController();
  const unstreamed = post(PATH, { prompt: 'endless', n: 2 }, { signal: stop.signal });
  await until(() => model.stats.running === 1);
  await refusal(post(PATH, { ...SHORT, n: 2 }), 429, /limit of 3/);
  await refusal(post(PATH, { ...SHORT, n: 4 }), 400, /limit of 3/);
  const streamed = await post(PATH, { prompt: 'endless', stream: true });
  const refused = await post(PATH, SHORT);
  assert.deepEqual([refused.status, refused.headers.get('retry-after')], [429, '1']);
  assert.equal((await fetch(`${url}/health`)).status, 200);
  stop.abort();
  await Promise.all([assert.rejects(unstreamed), streamed.body.cancel()]);
  await until(async () => (await metric('requests_open')) === 0);

  // Two requests on one connection, and a third whose body never ends.
  const socket = connect(port, '127.0.0.1');
  socket.write(rawPost('{"prompt":"endless"}').repeat(3).slice(0, -2));
  await until(async () => (await metric('requests_open')) === 3);
  socket.destroy();
  await until(async () => (await metric('requests_open')) === 0);
  assert.equal(await metric(`requests_total{route="${PATH}",status="499"}`), 5);
  assert.equal((await post(PATH, { ...SHORT, n: 3 })).status, 200);
  assert.deepEqual([model.stats.running, errors], [0, []]);
});

test('large bodies share a limit, and leave room for small ones', async (t) => {
  const { post, port, metric } = await serve(t, newModel(), { maxBodyBytes: 2 ** 19 });
  const large = rawPost(' '.repeat(2 ** 19)).trimEnd();
  for (let count = 0; count < 32; count++)
    connect(port, '127.0.0.1')
      .on('error', () => {})
      .write(`${large}\r\n\r\n`);
  await until(async () => (await metric('requests_open')) === 32);
  await refusal(post(PATH, { prompt: 'x'.repeat(2 ** 18) }), 429, /16777216 bytes/);
  assert.equal((await post(PATH, SHORT)).status, 200);
});

test('a client that stops reading holds up its generation, and is then disconnected', async (t) => {
  const model = newModel();
  const { port, metric } = await serve(t, model, { stallMs: 50 });
  const socket = connect(port, '127.0.0.1').pause();
  t.after(() => socket.destroy());
  socket.write(rawPost('{"prompt":"flood","stream":true}'));
  await until(async () => (await metric(`requests_total{route="${PATH}",status="499"}`)) === 1);
  assert.equal(model.stats.running, 0);
});

test('many streams gather their tokens into fewer events, and lose none', async (t) => {
  const { post } = await serve(t, newModel());
  const stream = async () => eventsOf(await post(PATH, { prompt: 'long', stream: true }));
  const streams = await Promise.all(Array.from({ length: 24 }, stream));
  for (const events of streams) {
    assert.equal(events.pop(), '[DONE]');
    assert.equal(events.map(({ choices }) => choices[0].text).join(''), `a${'b'.repeat(300)}c`);
  }
  assert.ok(streams.flat().length < 24 * 302);
});

test("a failure is a status, or a stream's last event, and a lost device fails /health", async (t) => {
  const { post, url, errors } = await serve(t, newModel());
  await refusal(post(PATH, { prompt: 'fault' }), 500, /NaN logits/);
  await refusal(post(PATH, { prompt: 'bug' }), 500, /in the server's log/);
  const [first, ...rest] = await eventsOf(await post(PATH, { prompt: 'fault', stream: true }));
  assert.equal(first.choices[0].text, 'a');
  assert.deepEqual(rest, [
    { error: { message: 'NaN logits.', type: 'server_error', param: null, code: 'device_fault' } },
  ]);
  assert.equal((await fetch(`${url}/health`)).status, 200);
  await refusal(post(PATH, { prompt: 'lost' }), 503, /lost/);
  await refusal(fetch(`${url}/health`), 503, /lost/);
  assert.deepEqual(errors, [FAILURES.fault, FAILURES.bug, FAILURES.fault, FAILURES.lost]);
});

test('a drain refuses new requests, lets the others end, and aborts those that outlast it', async (t) => {
  const { post, url, handler } = await serve(t, newModel());
  const [endless, long] = await Promise.all(['endless', 'long'].map((prompt) => post(PATH, { prompt, stream: true })));
  const drained = handler.drain();
  await refusal(post(PATH, SHORT), 503, /shutting down/);
  await refusal(fetch(`${url}/health`), 503, /shutting down/);
  assert.equal((await eventsOf(long)).at(-1), '[DONE]');
  assert.equal(await Promise.race([drained, 'waiting']), 'waiting');
  await Promise.all([handler.drain({ graceMs: 0 }), drained]);
  assert.equal((await eventsOf(endless)).at(-1).error.code, 'shutting_down');
});

test('the handler mounts in an Express application, after its JSON parser and beside its routes', async (t) => {
  const mount = (handler) =>
    express()
      .use(express.json())
      .use('/llm', handler)
      .get('/llm/own', (_, response) => response.json('own'));
  const { post, url } = await serve(t, newModel(), {}, mount);
  const answer = await post(`/llm${PATH}`, SHORT, { headers: { 'content-type': 'application/json' } });
  assert.equal((await answer.json()).choices[0].text, 'ac');
  assert.equal(await (await fetch(`${url}/llm/own`, { headers: { origin: 'https://app.example' } })).json(), 'own');
});
