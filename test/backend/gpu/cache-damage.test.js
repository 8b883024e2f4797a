// Nothing that can be wrong with the kernel cache changes a result. On a GPU each program runs its kernels. Elsewhere no
// device uses the cache, so each asks the same compiler for their code, which has to be what NVRTC gives with no cache.

import assert from 'node:assert/strict';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { cudaTarget } from '../../../dist/backend/cuda/card.js';
import { CUDA } from '../../../dist/backend/cuda/vendor.js';
import { Rtc } from '../../../dist/backend/gpu/kernels/rtc.js';
import { CacheEntry } from '../../../dist/backend/kernel-cache.js';
import { device } from '../../support/devices.js';
import { runProgram } from '../../support/program.js';

const root = mkdtempSync(join(tmpdir(), 'freshet-cache-'));
after(() => rmSync(root, { recursive: true }));

const DAMAGE = {
  'cut short': (path, own) => writeFileSync(path, own.subarray(0, own.length >> 1)),
  'a flipped bit': (path, own) => writeFileSync(path, own.with(own.length >> 1, own[own.length >> 1] ^ 4)),
  empty: (path) => writeFileSync(path, ''),
  "another kernel's": (path, _own, other) => writeFileSync(path, other),
  'a folder': (path) => {
    rmSync(path);
    mkdirSync(path);
  },
};
const VALUES = Object.keys(DAMAGE).map((_, i) => 11 * (i + 1));
const SOURCES = VALUES.map((value) => `extern "C" __global__ void put(int* y) { *y = ${value}; }`);

const ON_GPU = `import { kernel, open } from 'freshet';
  const gpu = await open();
  const results = await Promise.all(${JSON.stringify(VALUES)}.map(async (VALUE) => {
    const y = gpu.main.empty('i32', 1);
    gpu.main.launch(kernel({ y: 'i32[]' }, ({ y }) => { y[0] = VALUE; }, { constants: { VALUE } }), { threads: 1 }, { y });
    return (await gpu.main.download(y))[0];
  }));
  console.log(JSON.stringify({ results, compiles: (await gpu.counts()).compiles }));`;
const COMPILER_ALONE = `import { CUDA } from '${new URL('../../../dist/backend/cuda/vendor.js', import.meta.url)}';
  import { cudaCard } from '${new URL('../../../dist/backend/cuda/card.js', import.meta.url)}';
  import { Compiler } from '${new URL('../../../dist/backend/gpu/kernels/compiler.js', import.meta.url)}';
  const compiler = new Compiler({ vendor: CUDA, version: Infinity }, cudaCard(90));
  const binaries = await Promise.all(${JSON.stringify(SOURCES)}.map((source) => compiler.binary(source, {})));
  console.log(JSON.stringify({ results: binaries.map((code) => Buffer.from(code).toString('base64')), compiles: compiler.compiles }));
  await compiler.stop();`;

// Permissions do not stop root, so the program's file system refuses as a read-only mount does.
const READ_ONLY = `const fs = require('node:fs');
  for (const name of ['writeFile', 'rename', 'rm'])
    fs.promises[name] = async () => { throw Object.assign(new Error('EROFS: read-only file system'), { code: 'EROFS' }); };
  require('node:module').syncBuiltinESMExports();`;

function uncached() {
  try {
    const { api } = Rtc.find(CUDA.rtc);
    return SOURCES.map((source) => Buffer.from(api.compile(source, cudaTarget(90).options({}))).toString('base64'));
  } catch (error) {
    if (process.env.CI) throw error;
    return undefined;
  }
}

const onGpu = (await device()).kind !== 'cpu';
const wanted = onGpu ? VALUES : uncached();
const options = { skip: wanted === undefined && 'there is neither a GPU nor NVRTC' };

/** Checks the program's results, and gives the number of kernels that it compiled. */
async function run(folder, variables = {}) {
  const { stdout, stderr } = await runProgram(onGpu ? ON_GPU : COMPILER_ALONE, { FRESHET_CACHE: folder, ...variables });
  assert.equal(stderr, '');
  const { results, compiles } = JSON.parse(stdout);
  assert.deepEqual(results, wanted);
  return compiles;
}

const shared = join(root, 'shared');
const contents = (folder) =>
  readdirSync(folder, { withFileTypes: true }).map((entry) => [
    entry.name,
    entry.isFile() && readFileSync(join(folder, entry.name)),
  ]);

test('a cache that is shared, then damaged, then read-only, changes no result', options, async () => {
  await Promise.all([run(shared), run(shared)]);
  const whole = contents(shared);
  assert.ok(whole.length >= VALUES.length && whole.every(([name]) => name.endsWith('.v1')), 'no draft is left');
  assert.equal(await run(shared), 0);

  const kinds = Object.values(DAMAGE);
  for (const [i, [name, own]] of whole.entries()) kinds[i % kinds.length](join(shared, name), own, whole.at(i - 1)[1]);
  const damaged = contents(shared);
  const preload = join(root, 'read-only.cjs');
  writeFileSync(preload, READ_ONLY);
  assert.ok((await run(shared, { NODE_OPTIONS: `--require=${preload}` })) >= VALUES.length);
  assert.deepEqual(contents(shared), damaged);

  assert.ok((await run(shared)) >= VALUES.length);
  const folders = damaged.filter(([, file]) => !file).length;
  assert.ok((await run(shared)) <= folders, 'the files have been mended');
  assert.equal(contents(shared).length, whole.length);
});

test('a cache folder that cannot be made changes no result', options, async () => {
  writeFileSync(join(root, 'file'), '');
  assert.ok((await run(join(root, 'file', 'cache'))) >= VALUES.length);
});

test('an entry is absent if any one of its bits is flipped, or if it is cut anywhere', async () => {
  process.env.FRESHET_CACHE = join(root, 'bits');
  const entry = new CacheEntry(['source']);
  await entry.write(Uint8Array.of(1, 2, 3));
  const [[name, file]] = contents(process.env.FRESHET_CACHE);
  const read = (bytes) => {
    writeFileSync(join(process.env.FRESHET_CACHE, name), bytes);
    return entry.read();
  };
  for (let i = 0; i < file.length; i++) {
    assert.equal(read(file.subarray(0, i)), undefined);
    for (let bit = 0; bit < 8; bit++) assert.equal(read(file.with(i, file[i] ^ (1 << bit))), undefined);
  }
  assert.deepEqual(read(file), Uint8Array.of(1, 2, 3));
});

test('while two processes write one entry, each always reads a whole one', async () => {
  const write = (value) =>
    runProgram(
      `import { CacheEntry } from './dist/backend/kernel-cache.js';
      const [entry, seen] = [new CacheEntry(['contested']), new Set()];
      // Each goes on until it has read the other's twenty times, or the other has said that it is done.
      for (let others = 0; others < 20 && !new CacheEntry(['done']).read(); ) {
        await entry.write(new Uint8Array(${value} << 16).fill(${value}));
        const code = entry.read();
        seen.add(code ? \`\${code.length >> 16} of \${code[0]}\` : 'none');
        if (code?.[0] !== ${value}) others++;
      }
      await new CacheEntry(['done']).write(Uint8Array.of(1));
      console.log([...seen].join());`,
      { FRESHET_CACHE: join(root, 'contested') },
    );
  const seen = (await Promise.all([write(1), write(2)])).flatMap(({ stdout }) => stdout.split(','));
  assert.deepEqual([...new Set(seen)].sort(), ['1 of 1', '2 of 2']);
});
