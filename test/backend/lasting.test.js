// What outlives a device thread: the libraries that it loaded, and nothing else.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runProgram } from '../support/program.js';

const options = { skip: process.platform !== 'linux' && 'it reads /proc' };

test('a library stays loaded when the thread that loaded it ends', options, async () => {
  // It comes with glibc, and Node does not use it.
  const name = 'libBrokenLocale';
  const loader = `import { loadLibrary } from '${new URL('../../dist/backend/libraries.js', import.meta.url)}';
    loadLibrary({}, '${name}.so.1');`;
  const { stdout, stderr } = await runProgram(
    `import { once } from 'node:events';
    import { readFileSync } from 'node:fs';
    import { Worker } from 'node:worker_threads';
    const loaded = () => readFileSync('/proc/self/maps', 'utf8').includes('${name}');
    const before = loaded();
    await once(new Worker(new URL(${JSON.stringify(`data:text/javascript,${encodeURIComponent(loader)}`)}), { execArgv: [] }), 'exit');
    console.log(JSON.stringify([before, loaded()]));`,
  );
  assert.equal(stderr, '');
  assert.deepEqual(JSON.parse(stdout), [false, true]);
});

test('a closed device leaves no thread and no descriptor', options, async () => {
  const { stdout, stderr } = await runProgram(
    `import { readdirSync } from 'node:fs';
    import { setTimeout as sleep } from 'node:timers/promises';
    import { open } from 'freshet';
    const held = () => ['task', 'fd'].map((name) => readdirSync('/proc/self/' + name).length);
    async function round() {
      const gpu = await open('cpu');
      await gpu.ones([8]).sum().item();
      await gpu.close();
    }
    // The first round starts what Node keeps for itself.
    await round();
    const before = held();
    for (let i = 0; i < 3; i++) await round();
    const grown = () => held().map((count, i) => Math.max(0, count - before[i]));
    for (let tries = 0; tries < 6000 && grown().some(Boolean); tries++) await sleep(10);
    console.log(JSON.stringify(grown()));`,
  );
  assert.equal(stderr, '');
  assert.deepEqual(JSON.parse(stdout), [0, 0]);
});
