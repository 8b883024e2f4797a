// The life of a tokenizer's threads: aborts, failures, and the ways in which it ends.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { InputError } from '../../../dist/io/errors.js';
import { MAX_CHARACTERS } from '../../../dist/llm/tokenizer/prompt.js';
import { readTokenizer } from '../../../dist/llm/tokenizer/tokenizer.js';
import { alteredModel, modelFolder } from '../models.js';

const folder = modelFolder('llama');
const LONG = 'the rain '.repeat(7000);
const HUGE = 'the rain '.repeat(400_000);

async function started() {
  const [[worker], tokenizer] = await Promise.all([once(process, 'worker'), readTokenizer(folder)]);
  return { worker, tokenizer };
}

async function run(program) {
  const source = `import { readTokenizer } from '${new URL('../../../dist/llm/tokenizer/tokenizer.js', import.meta.url)}';
    const read = () => readTokenizer(${JSON.stringify(folder)});
    ${program}`;
  const args = ['--expose-gc', '--input-type=module', '-e', source];
  return (await promisify(execFile)(process.execPath, args, { timeout: 30_000 })).stdout.trim();
}

test('an abort rejects at once, running or queued, and later jobs get their own answers', async () => {
  const { tokenizer } = await started();
  const expected = await tokenizer.encode('rain');
  const controller = new AbortController();
  const aborted = [LONG, LONG].map((text) => tokenizer.encode(text, controller).catch((error) => error.name));
  const later = tokenizer.encode('rain');
  controller.abort();
  const nextRound = new Promise(setImmediate);
  assert.deepEqual(await Promise.race([Promise.all(aborted), nextRound]), ['AbortError', 'AbortError']);
  assert.deepEqual(await later, expected);
});

test('errors keep their class, and too many characters are refused', async () => {
  const tokenizer = await readTokenizer(folder);
  await assert.rejects(tokenizer.encodeChat([{ role: 'cat', content: '' }]), InputError);
  const half = { role: 'user', content: 'x'.repeat(MAX_CHARACTERS / 2) };
  await assert.rejects(tokenizer.encode('x'.repeat(MAX_CHARACTERS + 1)), RangeError);
  await assert.rejects(tokenizer.encodeChat([half, half]), RangeError);
  const template = '{{ messages[0].content }}'.repeat(3);
  const tripling = await readTokenizer(alteredModel('llama', { 'chat_template.jinja': template }));
  await assert.rejects(tripling.encodeChat([half]), RangeError);
});

test('if a thread dies, its job rejects, and the others go to a new one', async () => {
  const { worker, tokenizer } = await started();
  const expected = await tokenizer.encode('a');
  const [lost, queued] = [assert.rejects(tokenizer.encode(LONG), /thread failed/), tokenizer.encode('a')];
  await Promise.all([worker.terminate(), lost]);
  assert.deepEqual(await queued, expected);
});

test('a long text holds up no short one, and its abort ends its thread', async () => {
  const { tokenizer } = await started();
  const controller = new AbortController();
  const starting = once(process, 'worker');
  const long = tokenizer.encode(HUGE, { signal: controller.signal });
  const [worker] = await starting;
  assert.equal(tokenizer.decode(await Promise.race([long, tokenizer.encode('rain')])), 'rain');
  controller.abort();
  await assert.rejects(long, { name: 'AbortError' });
  // Nothing else keeps the process alive now.
  worker.ref();
  await once(worker, 'exit');
});

test('a text far past the bound is given up after a slice, and one that fits is encoded whole', async (t) => {
  const { worker, tokenizer } = await started();
  const jobs = t.mock.method(worker, 'postMessage');
  assert.equal(await tokenizer.tokensOfText(HUGE, { most: 512 }), undefined);
  assert.equal(jobs.mock.callCount(), 1);
  const tokens = await tokenizer.encode(LONG + LONG);
  assert.equal(tokenizer.decode(tokens), LONG + LONG);
  assert.deepEqual(await tokenizer.tokensOfText(LONG + LONG, { most: tokens.length }), tokens);
});

test('an aborted template that never ends gives way to the next job', async () => {
  const template = '{% for i in range(99999 if spin else 0) %}{% for j in range(99999) %}{% endfor %}{% endfor %}';
  const tokenizer = await readTokenizer(alteredModel('llama', { 'chat_template.jinja': template }));
  const options = { variables: { spin: true }, signal: AbortSignal.timeout(20) };
  const endless = assert.rejects(tokenizer.encodeChat([{ role: 'user', content: '' }], options), {
    name: 'TimeoutError',
  });
  assert.equal(tokenizer.decode(await tokenizer.encode('rain')), 'rain');
  await endless;
});

test('free ends the thread, and decoding goes on', async () => {
  const { worker, tokenizer } = await started();
  const tokens = await tokenizer.encode('rain');
  tokenizer.free();
  await once(worker, 'exit');
  await assert.rejects(tokenizer.encode('a'), /free\(\)/);
  assert.equal(tokenizer.decode(tokens), 'rain');
});

test('a program given by --eval waits for its answer, and then exits', async () => {
  const program = "globalThis.kept = await read(); kept.encode('rain').then((ids) => console.log(kept.decode(ids)));";
  assert.equal(await run(program), 'rain');
});

test('a collected tokenizer answers what it was asked, and then its thread ends', async () => {
  const program = `const collecting = setInterval(gc, 20);
    process.on('worker', (worker) => worker.on('exit', () => clearInterval(collecting)));
    read().then((tokenizer) => tokenizer.encode('a b'.repeat(50_000))).then((ids) => console.log(ids.length > 0));`;
  assert.equal(await run(program), 'true');
});
