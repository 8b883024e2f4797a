// A device leaves the program's stdout and stderr as they were.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, openSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { runProgram } from '../../support/program.js';

const cwd = fileURLToPath(new URL('../../..', import.meta.url));

/** Runs `body` with a device open, once the reader of stdout has left. */
async function unread(body) {
  const source = `import { once } from 'node:events';
    import { kernel, open } from 'freshet';
    const gpu = await open();
    await once(process.stdin.resume(), 'end');
    ${body}`;
  const child = spawn(process.execPath, ['--input-type=module', '--eval', source], { cwd });
  await once(child.stdout.destroy(), 'close');
  child.stdin.end();
  const [stderr, [status]] = await Promise.all([text(child.stderr), once(child, 'close')]);
  return [status, stderr];
}

test('a line that is logged to a closed pipe is lost quietly, as it is with no device', async () => {
  assert.deepEqual(await unread(`console.log('lost'); await gpu.ones([2]).read();`), [0, '']);
});

test('kernels may print any number of lines to a closed pipe', async () => {
  const body = `const say = kernel({}, (_, t) => { t.print('thread {}', t.global.x); });
    for (let i = 0; i < 4; i++) {
      for (let j = 0; j < 12; j++) gpu.main.launch(say, { threads: 2 }, {});
      await gpu.main.finished();
    }
    console.log('done');`;
  assert.deepEqual(await unread(body), [0, '']);
});

test('so may tensors', async () => {
  assert.deepEqual(await unread('for (let i = 0; i < 4; i++) await gpu.tensor(i).print();'), [0, '']);
});

test('a print to a full disk gets one message, and status 2', {
  skip: !existsSync('/dev/full') && 'there is no /dev/full',
}, async () => {
  const source = `import { kernel, open } from 'freshet';
    const gpu = await open();
    gpu.main.launch(kernel({}, (_, t) => { t.print('lost'); }), { threads: 1 }, {});
    await gpu.main.finished();
    await gpu.tensor(1).print();`;
  const stdio = ['ignore', openSync('/dev/full', 'w'), 'pipe'];
  const child = spawn(process.execPath, ['--input-type=module', '--eval', source], { cwd, stdio });
  const [stderr, [status]] = await Promise.all([text(child.stderr), once(child, 'close')]);
  assert.match(stderr, /^freshet: Cannot write to stdout.*no space left.*\n$/);
  assert.equal(status, 2);
});

test('a device, and a print that went well, leave no listener on stdout or stderr', async () => {
  const { stdout, stderr } = await runProgram(`import { setTimeout as sleep } from 'node:timers/promises';
    import { kernel, open } from 'freshet';
    const listeners = () => [process.stdout, process.stderr].map((stream) => stream.eventNames().map((name) => [name, stream.listenerCount(name)]));
    const before = String(listeners());
    const gpu = await open();
    gpu.main.launch(kernel({}, (_, t) => { t.print('printed'); }), { threads: 1 }, {});
    await gpu.main.finished();
    for (let tries = 0; tries < 12_000 && String(listeners()) !== before; tries++) await sleep(5);
    console.log(String(listeners()) === before);`);
  assert.deepEqual([stdout, stderr], ['printed\ntrue', '']);
});
