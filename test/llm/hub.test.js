// Models by name: the cache, its variables, and downloads that go wrong. The Hub is a mock on localhost.

import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { downloadFile } from 'freshet/io';
import { loadTokenizer } from 'freshet/llm';
import { findModel } from '../../dist/llm/hub.js';
import { folderOf } from '../io/scratch.js';
import { entryOf, MODEL, mockHub } from './mock-hub.js';
import { configWith, filesOf, refusal } from './models.js';

const WEIGHTS = 'model.safetensors';
const { env } = process;

async function setUp(t, files = filesOf('llama')) {
  const hub = await mockHub(t, files);
  return { hub, cache: join(env.HF_HOME, 'hub', 'models--owner--tiny') };
}

/** Sends weights by `send`, and other files whole. */
function forWeights(hub, send) {
  hub.send = (response, bytes, name) => (name === WEIGHTS ? send(response, bytes) : response.end(bytes));
}

async function assertNothingKept(cache) {
  const { oid } = entryOf(WEIGHTS, filesOf('llama')[WEIGHTS]).lfs;
  assert.deepEqual(
    readdirSync(join(cache, 'blobs')).filter((name) => name.startsWith(oid)),
    [],
  );
  env.HF_HUB_OFFLINE = '1';
  await assert.rejects(findModel(MODEL), refusal(/no whole copy/));
  await assert.rejects(findModel(MODEL, { revision: 'a'.repeat(40) }), refusal(/no whole copy/));
}

test("a download has the layout of Python's cache, takes only what is needed, and is made once", async (t) => {
  const { hub, cache } = await setUp(t);
  const reports = [];
  const folder = await findModel(MODEL, { onProgress: (report) => reports.push(report) });
  assert.equal(folder, join(cache, 'snapshots', hub.commit));
  assert.equal(readFileSync(join(cache, 'refs', 'main'), 'utf8'), hub.commit);
  const needed = Object.keys(hub.files).filter((name) => !name.startsWith('reference'));
  assert.deepEqual(readdirSync(folder), needed);
  for (const name of needed) {
    const { oid, lfs } = entryOf(name, hub.files[name]);
    assert.equal(readlinkSync(join(folder, name)), `../../blobs/${lfs?.oid ?? oid}`);
    assert.deepEqual(readFileSync(join(folder, name)), hub.files[name]);
  }
  const { totalBytes } = reports[0];
  assert.deepEqual(reports.at(-1), { stage: 'download', file: WEIGHTS, doneBytes: totalBytes, totalBytes });
  assert.equal(await findModel(MODEL), folder);
  assert.equal(hub.downloads.length, needed.length);
});

test('shards are downloaded into HF_HUB_CACHE, by two callers at once', async (t) => {
  await setUp(t, filesOf('llama-odd'));
  env.HF_HUB_CACHE = folderOf();
  const [folder, same] = await Promise.all([findModel(MODEL), findModel(MODEL)]);
  assert.ok(folder === same && folder.startsWith(env.HF_HUB_CACHE));
  assert.equal(readdirSync(folder).filter((name) => name.endsWith('.safetensors')).length, 3);
});

test('a new commit downloads only what has changed', async (t) => {
  const { hub } = await setUp(t);
  await findModel(MODEL);
  Object.assign(hub, { commit: 'b'.repeat(40), downloads: [] });
  Object.assign(hub.files, configWith('llama', { use_cache: false }));
  const folder = await findModel(MODEL);
  assert.ok(folder.endsWith(hub.commit) && existsSync(join(folder, WEIGHTS)));
  assert.deepEqual(hub.downloads, ['config.json']);
});

test('a cached model serves offline, and when the Hub is silent or gone', async (t) => {
  const { hub } = await setUp(t);
  const folder = await findModel(MODEL);
  const { requests } = hub;
  env.HF_HUB_OFFLINE = '1';
  assert.equal(await findModel(MODEL), folder);
  assert.equal(hub.requests, requests);
  Object.assign(env, { HF_HUB_OFFLINE: '0', HF_HUB_ETAG_TIMEOUT: '0.05' });
  hub.silent = true;
  assert.equal(await findModel(MODEL), folder);
  hub.close();
  assert.equal(await findModel(MODEL), folder);
  await assert.rejects(findModel('owner/other'), refusal(/Cannot download owner\/other/));
});

test('a tokenizer is downloaded alone, and a snapshot that lacks some of its files does not serve offline', async (t) => {
  const { hub } = await setUp(t);
  for (const name of ['config.json', WEIGHTS, 'tokenizer.json']) await downloadFile(MODEL, name);
  env.HF_HUB_OFFLINE = '1';
  for (const load of [findModel, loadTokenizer]) await assert.rejects(load(MODEL), refusal(/no whole copy/));
  Object.assign(env, { HF_HUB_OFFLINE: '0', HF_HOME: folderOf() });
  hub.downloads = [];
  (await loadTokenizer(MODEL)).free();
  assert.deepEqual(hub.downloads, ['tokenizer_config.json', 'chat_template.jinja', 'tokenizer.json']);
  hub.close();
  const tokenizer = await loadTokenizer(MODEL);
  assert.equal(tokenizer.decode(await tokenizer.encode('rain')), 'rain');
});

test('a config that cannot run is refused before the weights are downloaded', async (t) => {
  const { hub } = await setUp(t, { ...filesOf('llama'), ...configWith('llama', { model_type: 'mamba' }) });
  await assert.rejects(findModel(MODEL), refusal(/"mamba"/));
  assert.ok(!hub.downloads.includes(WEIGHTS));
});

test('a broken connection is taken up where it stopped', async (t) => {
  const { hub } = await setUp(t);
  forWeights(hub, (response, bytes) =>
    response.write(bytes.subarray(0, 50_000), () => setTimeout(() => response.destroy(), 20)),
  );
  assert.deepEqual(readFileSync(join(await findModel(MODEL), WEIGHTS)), hub.files[WEIGHTS]);
});

test('a download that never ends well leaves nothing that passes for whole', async (t) => {
  const { hub, cache } = await setUp(t);
  forWeights(hub, (response) => response.destroy());
  await assert.rejects(findModel(MODEL), refusal(/Cannot download/));
  forWeights(hub, (response, bytes) => response.end(Buffer.alloc(bytes.length)));
  await assert.rejects(findModel(MODEL), refusal(/arrived damaged/));
  await assertNothingKept(cache);
});

test('an abort ends a download that has stalled, and the next one takes it up', async (t) => {
  const { hub, cache } = await setUp(t);
  forWeights(hub, (response, bytes) => response.write(bytes.subarray(0, 1000)));
  const stop = new AbortController();
  const isKept = (name) => statSync(join(cache, 'blobs', name), { throwIfNoEntry: false })?.size === 1000;
  const abortOnceKept = () =>
    readdirSync(join(cache, 'blobs')).some(isKept) ? stop.abort() : setTimeout(abortOnceKept, 5).unref();
  const onProgress = ({ file }) => file === WEIGHTS && !stop.signal.aborted && abortOnceKept();
  await assert.rejects(findModel(MODEL, { signal: stop.signal, onProgress }), { name: 'AbortError' });
  forWeights(hub, (response, bytes) => response.end(bytes));
  assert.deepEqual(readFileSync(join(await findModel(MODEL), WEIGHTS)), hub.files[WEIGHTS]);
  assert.equal(hub.starts.at(-1), 1000);
  assert.ok(!readdirSync(join(cache, 'blobs')).some((name) => name.endsWith('.incomplete')));
});

test('a gated model takes HF_TOKEN, or else the token file', async (t) => {
  const { hub } = await setUp(t);
  hub.token = 'mirror.example';
  await assert.rejects(findModel(MODEL), refusal(/set HF_TOKEN/));
  writeFileSync(join(env.HF_HOME, 'token'), 'mirror.example\n');
  env.HF_TOKEN = 'hf_other';
  await assert.rejects(findModel(MODEL), refusal(/answered 401.*does not accept the token in HF_TOKEN/));
  env.HF_TOKEN = 'mis\ntyped';
  await assert.rejects(findModel(MODEL), refusal(/^The token in HF_TOKEN is not one line/));
  delete env.HF_TOKEN;
  await findModel(MODEL);
});

test('bad names, revisions and repositories are told apart', async (t) => {
  const { hub } = await setUp(t);
  for (const name of ['', './absent', 'a/b/c', 'owner/..', 'a--b', 'two words']) {
    await assert.rejects(findModel(name), refusal(/not a model's name/));
  }
  await assert.rejects(findModel(MODEL, { revision: '../main' }), refusal(/not the name of a branch/));
  assert.equal(hub.requests, 0);
  await assert.rejects(findModel('owner/absent'), refusal(/answered 401.*has no model named/));
  await assert.rejects(findModel(MODEL, { revision: 'v2' }), refusal(/has no revision "v2"/));
  delete hub.files[WEIGHTS];
  await assert.rejects(findModel(MODEL), refusal(/saved as safetensors/));
});
