// Every `js` block in the docs, and every example, runs as a program. In the reference, blocks marked `ts` are
// fragments. In the tutorial and the guides they are whole files, which guides.test.js checks and runs.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../io/scratch.js';
import { pagesOf } from './links.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

function filesIn(folder, extension) {
  const names = readdirSync(join(ROOT, folder)).filter((name) => name.endsWith(extension));
  return names.map((name) => `${folder}/${name}`);
}

function run(path, cwd) {
  const { status, stdout, stderr } = spawnSync(process.execPath, [...process.execArgv, path], {
    cwd,
    encoding: 'utf8',
  });
  assert.equal(status, 0, stdout + stderr);
  return stdout;
}

for (const page of ['README.md', ...pagesOf(ROOT)]) {
  const text = readFileSync(join(ROOT, page), 'utf8');
  for (const block of text.matchAll(/^( *)```(?:js|javascript)\r?\n(.*?)^\1```/gms)) {
    const skip =
      /\b(loadModel|loadOnnx|loadTokenizer|downloadFile)\(/.test(block[2]) &&
      !process.env.FRESHET_TEST_MODELS &&
      'it downloads a model: set FRESHET_TEST_MODELS=1';
    test(`${page}, line ${text.slice(0, block.index).split('\n').length}`, { skip }, () => {
      // A project of its own that has the package installed, as the reader's would.
      const project = folderOf({ 'program.mjs': block[2] });
      mkdirSync(join(project, 'node_modules'));
      symlinkSync(ROOT, join(project, 'node_modules', 'freshet'), 'junction');
      run('program.mjs', project);
    });
  }
}

for (const example of filesIn('examples', '.js')) {
  test(example, () => {
    const output = run(join(ROOT, example), folderOf());
    if (example.endsWith('train-loop.js')) assert.ok(Number(/accuracy: ([\d.]+)%/.exec(output)[1]) > 93, output);
    if (example.endsWith('gpt2.js')) {
      const losses = [...output.matchAll(/^step \d+: loss ([\d.]+)/gm)].map((match) => Number(match[1]));
      assert.ok(losses[0] > 5 && losses.at(-1) < 4, output);
    }
  });
}
