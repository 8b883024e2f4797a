// Output that cannot be written.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { existsSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../io/scratch.js';

const options = { skip: process.platform !== 'linux' && 'it needs /dev/full' };
const path = (relative) => fileURLToPath(new URL(`../../${relative}`, import.meta.url));
const SHAPES = path('test/fixtures/classifier-v1/shapes');
const cwd = folderOf({ 'nothing.js': '' });

/** In the script, "$@" is the command. */
function shell(script, ...args) {
  return spawnSync('sh', ['-c', script, 'sh', process.execPath, path('dist/cli/main.js'), ...args], {
    cwd,
    encoding: 'utf8',
  });
}

test('a full disk on stdout gets one message and status 2, and files are still saved', options, () => {
  for (const args of [
    ['--version'],
    ['doctor', '--json'],
    ['check', 'nothing.js'],
    ['predict', `${SHAPES}.safetensors`, `${SHAPES}.csv`],
    ['generate', path('test/fixtures/models/llama'), 'Once', '--max-tokens', '4'],
    ['train', `${SHAPES}.csv`, '--epochs', '1', '--label', 'kind'],
  ]) {
    const { status, stderr } = shell('"$@" >/dev/full', ...args);
    assert.equal(status, 2, stderr);
    assert.equal(stderr.match(/^freshet: Cannot write to stdout: the disk is full/gm)?.length, 1, stderr);
    assert.doesNotMatch(stderr, /^ +at /m);
  }
  assert.ok(existsSync(join(cwd, 'shapes.safetensors')));
});

test('so does a file that takes only part of one write', options, () => {
  const { status, stderr } = shell('ulimit -f 1; "$@" >out.txt', 'train', '--help');
  assert.equal(status, 2);
  assert.match(stderr, /^freshet: Cannot write to stdout: .*too large/);
});

test('a full stderr loses only the notes', options, () => {
  const { status, stdout } = shell('"$@" 2>/dev/full', 'predict', `${SHAPES}.safetensors`, `${SHAPES}.csv`);
  assert.deepEqual([status, stdout.split('\n')[0]], [0, 'class,confidence']);
});

test('with a pipe for stdout, imports still follow links, as those of pnpm need', options, () => {
  const stdio = JSON.stringify(path('dist/cli/stdio.js'));
  const folder = folderOf({
    'main.mjs': `import { guardOutput } from ${stdio}; guardOutput(); await import('./link/inner.mjs');`,
    'real/inner.mjs': 'console.log(import.meta.url);',
  });
  symlinkSync('real', join(folder, 'link'));
  assert.match(spawnSync(process.execPath, [join(folder, 'main.mjs')], { encoding: 'utf8' }).stdout, /real.inner/);
});
