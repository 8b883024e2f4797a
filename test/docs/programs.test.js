// Every `js` block in the docs, and every example, runs as a program. In the reference, blocks marked `ts` are
// fragments. In the tutorial and the guides they are whole files, which guides.test.js checks and runs. Those in examples/onnx take
// arguments, and test/onnx/session runs them.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../io/scratch.js';
import { projectOf, withoutTransformers } from '../onnx/session/project.js';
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
    const downloads = /\b(loadModel|loadOnnx|loadTokenizer|downloadFile)\(|freshet\/transformers/.test(block[2]);
    const skip =
      (downloads && !process.env.FRESHET_TEST_MODELS && 'it downloads a model: set FRESHET_TEST_MODELS=1') ||
      (block[2].includes('freshet/transformers') && withoutTransformers);
    test(`${page}, line ${text.slice(0, block.index).split('\n').length}`, { skip }, () => {
      run('program.mjs', projectOf({ 'program.mjs': block[2] }));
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
