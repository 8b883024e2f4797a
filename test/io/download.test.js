// One file from a mock Hub on localhost: retries, resuming, stalls, proxies and Xet.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { request as forward } from 'node:http';
import { join } from 'node:path';
import { test } from 'node:test';
import { downloadFile } from 'freshet/io';
import { StatusError } from '../../dist/io/hub/http.js';
import { proxyFor } from '../../dist/io/hub/proxy.js';
import { MODEL, mockHub, serve } from '../llm/mock-hub.js';
import { refusal } from '../llm/models.js';
import { seeded } from './scratch.js';

const { env } = process;
const NAME = 'sub folder/weights #1.safetensors';
const { below } = seeded(1);
const BYTES = Buffer.from(Array.from({ length: 40_000 }, () => below(256)));

const setUp = (t) => mockHub(t, { [NAME]: BYTES });
const isDownload = (request) => request.url.includes('/resolve/');
let onProgress;

/** Sends `bytes`, and breaks the connection once they have arrived. */
function breakAfter(response, bytes) {
  onProgress = (progress) => progress.doneBytes === bytes.length && response.destroy();
  response.write(bytes);
}

async function arrives(options) {
  const path = await downloadFile(MODEL, NAME, { onProgress: (progress) => onProgress?.(progress), ...options });
  assert.deepEqual(readFileSync(path), BYTES);
}

const blobs = () => readdirSync(join(env.HF_HOME, 'hub', 'models--owner--tiny', 'blobs'));

test("a file in a folder is downloaded once, from a model's repository or a data set's", async (t) => {
  const hub = await setUp(t);
  await arrives();
  await arrives();
  assert.deepEqual(hub.downloads, [NAME]);
  assert.match(await downloadFile(MODEL, NAME, { type: 'dataset' }), /datasets--owner--tiny/);
  for (const name of ['absent', 'sub folder', 'absent/a'])
    await assert.rejects(downloadFile(MODEL, name), refusal(/has no file/));
  for (const name of ['', '../a', '/a', 'a\\b']) await assert.rejects(downloadFile(MODEL, name), refusal(/not a path/));
  await assert.rejects(downloadFile('a/b/c', NAME), refusal(/not a repository's name/));
  env.HF_HUB_OFFLINE = '1';
  await arrives();
});

test('each request outlasts a 429 and a 503, and gives up on a server that stays down', async (t) => {
  const hub = await setUp(t);
  hub.before = (_, response) => hub.requests % 3 > 0 && response.writeHead([429, 503][hub.requests % 2]).end();
  await arrives();
  for (const [status, headers, attempts] of [
    [500, {}, 6],
    [429, { 'retry-after': '3600' }, 1],
    [400, {}, 1],
  ]) {
    Object.assign(hub, { requests: 0, before: (_, response) => response.writeHead(status, headers).end() });
    await assert.rejects(downloadFile(MODEL, 'other'), refusal(new RegExp(`status ${status}`)));
    assert.equal(hub.requests, attempts);
  }
});

test('a wait that the server asks for is kept, until an abort', async (t) => {
  const waitMs = (headers) => new StatusError(new Response(null, { status: 429, headers })).waitMs;
  assert.deepEqual(
    [{ 'retry-after': '2' }, { ratelimit: '"api";r=0;t=55' }, { 'retry-after': 'soon' }].map(waitMs),
    [2000, 55_000, 0],
  );
  assert.ok(waitMs({ 'retry-after': new Date(Date.now() + 90_000).toUTCString() }) > 60_000);
  const hub = await setUp(t);
  const stop = new AbortController();
  hub.before = (_, response) =>
    response.writeHead(429, { 'retry-after': '9' }).end(() => setTimeout(() => stop.abort(), 100));
  await assert.rejects(arrives({ signal: stop.signal }), { name: 'AbortError' });
  assert.equal(hub.requests, 1);
});

test('a server that goes silent, before its headers or after, is asked for the rest', async (t) => {
  const hub = await setUp(t);
  env.HF_HUB_DOWNLOAD_TIMEOUT = '0.3';
  let downloads = 0;
  hub.before = (request) => isDownload(request) && ++downloads === 1;
  hub.send = (response, bytes) => (downloads === 2 ? response.write(bytes.subarray(0, 9000)) : response.end(bytes));
  await arrives();
  assert.deepEqual([hub.starts[0], hub.starts.at(-1)], [0, 9000]);
});

test('a server may answer a range with the whole file', async (t) => {
  const hub = await setUp(t);
  hub.ignoresRanges = true;
  hub.send = (response, bytes) =>
    hub.starts.length === 1 ? breakAfter(response, bytes.subarray(0, 9000)) : response.end(bytes);
  await arrives();
  assert.equal(hub.starts.length, 2);
});

test('a server that refuses ranges is asked for the whole file', async (t) => {
  const hub = await setUp(t);
  hub.before = ({ headers }, response) => headers.range && response.writeHead(416).end();
  hub.send = (response, bytes) =>
    hub.starts.length === 1 ? breakAfter(response, bytes.subarray(0, 9000)) : response.end(bytes);
  await arrives();
  assert.deepEqual(hub.starts, [0, 0]);
});

test('a process that was killed leaves what it had to the next', async (t) => {
  const hub = await setUp(t);
  hub.send = (response, bytes) => response.write(bytes.subarray(0, 9000));
  const program = `import { downloadFile } from '${new URL('../../dist/io/index.js', import.meta.url)}';
    const onProgress = ({ doneBytes }) => doneBytes === 9000 && process.kill(process.pid, 'SIGKILL');
    await downloadFile('${MODEL}', '${NAME}', { onProgress });`;
  await once(spawn(process.execPath, ['--input-type=module', '-e', program]), 'close');
  hub.send = (response, bytes) => response.end(bytes);
  await arrives();
  assert.deepEqual([hub.starts, blobs().length], [[0, 9000], 1]);
});

test('a damaged start that an earlier run left is downloaded again', async (t) => {
  const hub = await setUp(t);
  hub.send = (response) => (hub.starts.length === 1 ? breakAfter(response, Buffer.alloc(9000)) : response.destroy());
  await assert.rejects(arrives(), refusal(/Cannot download/));
  Object.assign(hub, { starts: [], send: (response, bytes) => response.end(bytes) });
  await arrives();
  assert.deepEqual([hub.starts, blobs().length], [[9000, 0], 1]);
});

test('the token goes to the Hub, and not to a host that it redirects to', async (t) => {
  const hub = await setUp(t);
  const seen = [];
  const storage = await serve(
    t,
    (request, response) => seen.push(request.headers.authorization) && response.end(BYTES),
  );
  hub.before = (request, response) =>
    isDownload(request) &&
    seen.push(request.headers.authorization) &&
    response.writeHead(302, { location: storage.url }).end();
  env.HF_TOKEN = 'any.token';
  await arrives();
  assert.deepEqual(seen, ['Bearer any.token', undefined]);
});

test('requests go through the proxy, with its password, which no message shows', async (t) => {
  const hub = await setUp(t);
  let uses = 0;
  const proxy = await serve(t, (request, response) => {
    if (!request.url.startsWith(`${hub.url}/`)) return response.writeHead(403).end();
    if (request.headers['proxy-authorization'] !== `Basic ${btoa('me:secret')}`) return response.writeHead(407).end();
    uses++;
    forward(request.url, { headers: request.headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    ).end();
  });
  env.HTTP_PROXY = proxy.url.replace('//', '//me:wrong@');
  await assert.rejects(arrives(), refusal(/^(?!.*wrong).*through the proxy 127.*407/));
  env.HTTP_PROXY = proxy.url.replace('//', '//me:secret@');
  await arrives();
  assert.equal(uses, hub.requests);
  const before = uses;
  env.NO_PROXY = '127.0.0.1';
  await arrives();
  assert.ok(uses === before && hub.requests > before);
});

test('the proxy is chosen by scheme and host', async (t) => {
  await setUp(t);
  Object.assign(env, { HTTPS_PROXY: 'secure.test:1', no_proxy: 'own.test, .dotted.test,ported.test:8443' });
  const chosen = (...urls) => urls.map((url) => proxyFor(new URL(url))?.host);
  assert.deepEqual(
    chosen('https://a.test', 'https://known.test', 'https://ported.test'),
    Array(3).fill('secure.test:1'),
  );
  assert.deepEqual(
    chosen('http://a.test', 'https://a.own.test', 'https://dotted.test', 'https://ported.test:8443'),
    Array(4).fill(),
  );
  env.ALL_PROXY = 'socks5://other.test';
  assert.throws(() => chosen('http://a.test'), refusal(/ALL_PROXY is not an HTTP proxy/));
});

/** Serves the file by Xet too, as two blocks of one uncompressed chunk. `send(response, block)` ends the second's download. */
function withXet(hub, send) {
  // A version, then 20,000 bytes as stored, no compression, and 20,000 bytes as read.
  const header = Buffer.from([0, 0x20, 0x4e, 0, 0, 0x20, 0x4e, 0]);
  const [first, second] = [0, 20_000].map((start) => Buffer.concat([header, BYTES.subarray(start, start + 20_000)]));
  const [names, chunks] = [['first', 'second'], { start: 0, end: 1 }];
  const ranges = [{ chunks, bytes: { start: 0, end: first.length - 1 } }];
  const answers = {
    '/token': { accessToken: 'cas', casUrl: hub.url, exp: 2 ** 32 },
    '/v2/reconstructions/x': {
      offset_into_first_range: 0,
      terms: names.map((hash) => ({ hash, unpacked_length: 20_000, range: chunks })),
      xorbs: Object.fromEntries(names.map((name) => [name, [{ url: `${hub.url}/${name}`, ranges }]])),
    },
  };
  hub.xetHash = 'x';
  hub.before = ({ url, headers }, response) => {
    if (url in answers) return response.end(JSON.stringify(answers[url]));
    if (url === '/first') return response.end(first);
    if (url === '/second') return [send(response, second)];
    if (!headers.accept?.includes('xet')) return false;
    const link = `<${hub.url}/token>; rel="xet-auth", <${hub.url}/v1/reconstructions/x>; rel="xet-reconstruction-info"`;
    const about = {
      'content-type': 'application/vnd.xet-fileinfo+json',
      'x-linked-size': BYTES.length,
      'x-xet-hash': 'x',
    };
    return response.writeHead(200, { ...about, link, etag: 'x' }).end('{}');
  };
}

for (const [what, send, starts] of [
  ['works', (response, block) => response.end(block), []],
  ['is blocked', (response) => response.writeHead(403).end(), [20_000]],
  ['breaks', (response) => response.destroy(), [20_000]],
  ['stalls', () => {}, [20_000]],
  ['gives wrong bytes', (response, block) => response.end(block.fill(0, 100, 200)), [0]],
]) {
  test(`when Xet ${what}, plain HTTP brings what is missing`, async (t) => {
    const hub = await setUp(t);
    if (what === 'stalls') env.HF_HUB_DOWNLOAD_TIMEOUT = '0.3';
    withXet(hub, send);
    await arrives();
    assert.deepEqual([...new Set(hub.starts)], starts);
  });
}
