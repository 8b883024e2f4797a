// `freshet serve` as a process: its refusals, its log, and how it ends.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { text as textOf } from 'node:stream/consumers';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { freshet } from '../../cli/freshet.js';
import { modelFolder } from '../../llm/models.js';
import { eventsOf } from './support.js';

const MAIN = fileURLToPath(new URL('../../../dist/cli/main.js', import.meta.url));
const SIGNALS = { skip: process.platform === 'win32' && 'Windows has no such signals' };

async function start(t, name, flags = []) {
  const args = [
    ...process.execArgv,
    ...flags,
    MAIN,
    'serve',
    modelFolder(name),
    '--port',
    '0',
    '--device',
    'cpu',
    '--json',
  ];
  const child = spawn(process.execPath, args, { env: { ...process.env, FRESHET_API_KEY: 'key' } });
  t.after(() => child.kill('SIGKILL'));
  const ended = Promise.all([once(child, 'exit'), textOf(child.stderr)]).then(([[status], log]) => ({ status, log }));
  const [line] = await Promise.race([once(child.stdout, 'data'), ended.then(({ log }) => assert.fail(log))]);
  const { url } = JSON.parse(line);
  const post = (body, key = 'key') =>
    fetch(`${url}/completions`, {
      method: 'POST',
      body: JSON.stringify(body),
      headers: { authorization: `Bearer ${key}` },
    });
  return { child, ended, url, post };
}

test('it listens on loopback, keeps prompts out of its log, and drains on SIGTERM', SIGNALS, async (t) => {
  const { child, ended, url, post } = await start(t, 'llama');
  assert.match(url, /^http:\/\/127\.0\.0\.1:\d+\/v1$/);
  assert.equal((await post({ prompt: 'private' }, 'other')).status, 401);
  assert.equal((await post({ prompt: 'private', temperature: 'private' })).status, 400);
  const running = await post({ prompt: 'private', max_tokens: 200, ignore_eos: true, stream: true });
  child.kill('SIGTERM');
  const [last, done] = (await eventsOf(running)).slice(-2);
  assert.deepEqual([last.choices[0].finish_reason, done], ['length', '[DONE]']);
  const { status, log } = await ended;
  assert.equal(status, 0, log);
  assert.match(log, /\nServing .*\nStopping .*\n$/);
  assert.doesNotMatch(log, /private/);
});

test('a lost device fails the requests in progress, and ends it with status 1', SIGNALS, async (t) => {
  const { child, ended, post } = await start(t, 'llama', ['--import', new URL('lose-device.js', import.meta.url).href]);
  const running = await post({ prompt: [1, 2], max_tokens: 1000, n: 16, ignore_eos: true, stream: true });
  child.kill('SIGUSR2');
  assert.equal((await eventsOf(running)).at(-1).error.type, 'server_error');
  const { status, log } = await ended;
  assert.equal(status, 1, log);
  assert.match(log, /\nServing .*\nfreshet: .*device thread ended.*\n$/);
});

test('an open address without a key, and a port in use, are refused before the model is read', async (t) => {
  const taken = createServer();
  await once(taken.listen(0, '127.0.0.1'), 'listening');
  t.after(() => taken.close());
  for (const [args, message] of [
    [['--host', '0.0.0.0'], /--api-key .* --open/],
    [['--port', String(taken.address().port)], /port is in use/],
  ]) {
    const { status, stderr } = freshet(['serve', './absent', ...args], { env: { FRESHET_API_KEY: undefined } });
    assert.equal(status, 2, stderr);
    assert.match(stderr, message);
  }
});
