// Kernels are compiled from their text, so they must outlast the tools that rewrite it.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../../io/scratch.js';
import { installed, needs } from '../../support/installed.js';

const ROOT = fileURLToPath(new URL('../../..', import.meta.url));
const EXPECTED = '0,1.5,2750,3000 0,1,7 5751.5\n';

function project() {
  const source = readFileSync(new URL('bundled-program.ts', import.meta.url), 'utf8');
  const folder = folderOf({ 'program.ts': source, 'package.json': '{ "type": "module" }' });
  mkdirSync(join(folder, 'node_modules'));
  symlinkSync(ROOT, join(folder, 'node_modules', 'freshet'), 'junction');
  return folder;
}

function node(cwd, ...args) {
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { cwd, encoding: 'utf8', timeout: 120_000 });
  assert.equal(status, 0, stdout + stderr);
  return stdout;
}

test('after tsc, which also checks the types', needs('typescript'), () => {
  const folder = project();
  const options = '--strict --skipLibCheck --target es2022 --module nodenext --lib esnext --types node'.split(' ');
  node(folder, installed('typescript', 'bin', 'tsc'), ...options, '--typeRoots', installed('@types'), 'program.ts');
  assert.equal(node(folder, 'program.js'), EXPECTED);
});

test('under tsx', needs('tsx'), () => {
  assert.equal(node(project(), '--import', import.meta.resolve('tsx'), 'program.ts'), EXPECTED);
});

for (const keepNames of [false, true]) {
  test(`after esbuild with minification${keepNames ? ', keeping names' : ''}`, needs('esbuild'), async () => {
    const { build } = await import('esbuild');
    const folder = project();
    // The runtime starts workers from its own files, so it stays outside. The algorithms' kernels are minified too.
    const setup = (builder) =>
      builder.onResolve({ filter: /^freshet$|^\.\.\/index\.js$/ }, () => ({ path: 'freshet', external: true }));
    await build({
      absWorkingDir: folder,
      entryPoints: ['program.ts'],
      outfile: 'program.js',
      format: 'esm',
      bundle: true,
      minify: true,
      keepNames,
      plugins: [{ name: 'runtime', setup }],
    });
    assert.doesNotMatch(readFileSync(join(folder, 'program.js'), 'utf8'), /freshet\/algorithms|large/);
    assert.equal(node(folder, 'program.js'), EXPECTED);
  });
}
