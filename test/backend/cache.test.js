import assert from 'node:assert/strict';
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { CacheEntry } from '../../dist/backend/kernel-cache.js';
import { runProgram } from '../support/program.js';

const folder = mkdtempSync(join(tmpdir(), 'freshet-cache-'));
after(() => rmSync(folder, { recursive: true }));

test('an entry is found only by its whole key, and a damaged one is absent', async () => {
  process.env.FRESHET_CACHE = join(folder, 'entries');
  await new CacheEntry(['source', 'sm_90']).write(Uint8Array.of(1, 2, 3));
  assert.deepEqual(new CacheEntry(['source', 'sm_90']).read(), Uint8Array.of(1, 2, 3));
  assert.equal(new CacheEntry(['source', 'sm_75']).read(), undefined);
  const [file] = readdirSync(process.env.FRESHET_CACHE).map((name) => join(process.env.FRESHET_CACHE, name));
  writeFileSync(file, 'x'.repeat(35));
  assert.equal(new CacheEntry(['source', 'sm_90']).read(), undefined);
  process.env.FRESHET_CACHE = join(file, 'not a folder');
  await new CacheEntry(['other']).write(Uint8Array.of(1));
  assert.equal(new CacheEntry(['other']).read(), undefined);
});

test('a changed helper or constant is never served stale, and an unchanged kernel is not compiled again', async () => {
  const run = async (helper, constant) => {
    const { stdout, stderr } = await runProgram(
      `import { kernel, open } from 'freshet';
      const gpu = await open();
      const k = kernel({ y: 'f32[]' }, ({ y }) => { y[0] = helper(3); y[1] = C; }, { helpers: { helper: ${helper} }, constants: { C: ${constant} } });
      const y = gpu.main.empty('f32', 2);
      gpu.main.launch(k, { threads: 1 }, { y });
      console.log(JSON.stringify({ y: [...await gpu.main.download(y)], compiles: (await gpu.counts()).compiles, kind: gpu.kind }));`,
      { FRESHET_CACHE: join(folder, 'kernels') },
    );
    assert.equal(stderr, '');
    return JSON.parse(stdout);
  };
  const runs = [
    await run('x => x * 2', 1),
    await run('x => x + 2', 1),
    await run('x => x + 2', 8),
    await run('x => x + 2', 8),
  ];
  assert.deepEqual(
    runs.map(({ y }) => y),
    [
      [6, 1],
      [5, 1],
      [5, 8],
      [5, 8],
    ],
  );
  // The CPU device builds its code in memory.
  assert.deepEqual(
    runs.map(({ compiles }) => compiles),
    runs[0].kind === 'cpu' ? [0, 0, 0, 0] : [1, 1, 1, 0],
  );
});
