// The life of a tokenizer's thread: aborts, failures, and the ways in which it ends.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { InputError } from '../../dist/io/errors.js';
import { MAX_CHARACTERS } from '../../dist/llm/prompt-text.js';
import { readTokenizer } from '../../dist/llm/tokenizer.js';
import { alteredModel, modelFolder } from './models.js';

const folder = modelFolder('llama');
const LONG = 'the rain '.repeat(20_000);

async function started() {
  const [[worker], tokenizer] = await Promise.all([once(process, 'worker'), readTokenizer(folder)]);
  return { worker, tokenizer };
}

async function run(program) {
  const source = `import { readTokenizer } from '${new URL('../../dist/llm/tokenizer.js', import.meta.url)}';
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

test('if the thread dies, all that waits and all that follows rejects', async () => {
  const { worker, tokenizer } = await started();
  const waiting = [LONG, 'a'].map((text) => assert.rejects(tokenizer.encode(text), /thread failed/));
  await Promise.all([worker.terminate(), ...waiting]);
  await assert.rejects(tokenizer.encode('a'), /thread failed/);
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
