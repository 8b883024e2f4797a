// No command replaces a file of another kind, and no unfinished run of `train` replaces a finished one.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { writePng } from '../../dist/io/png.js';
import { writeSafetensors } from '../../dist/io/safetensors.js';
import { folderOf } from '../io/scratch.js';
import { freshet } from './freshet.js';

const posix = { skip: process.platform === 'win32' && 'it needs signals and links' };
const INPUTS = {
  'data.csv': Array.from({ length: 40 }, (_, row) => `${row % 2},${row % 7},${row % 2}`).join('\n'),
  'mesh.obj': 'v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n',
};
const run = (cwd, line, env) => freshet([...line.split(' '), '--json'], { cwd, env });
const contents = (cwd) => Object.fromEntries(readdirSync(cwd).map((name) => [name, readFileSync(join(cwd, name))]));

test(
  'an output that is a file of another kind, an input or another output is refused before the work',
  posix,
  async () => {
    const cwd = folderOf({
      ...INPUTS,
      'notes.txt': 'Notes.',
      'logo.svg': '<svg xmlns="http://www.w3.org/2000/svg"><title>Logo</title></svg>',
      'index.html': '<!doctype html><title>Home</title>',
      'package.json': '{}',
      'w.unfinished.safetensors': 'Notes.',
      'program.mjs': "console.error('Training on');",
    });
    await writeSafetensors(join(cwd, 'data.safetensors'), { tensors: new Map(), metadata: { format: 'pt' } });
    await writePng(join(cwd, 'photo.png'), { width: 9, height: 9, pixels: new Uint8Array(243).fill(90) });
    symlinkSync('data.csv', join(cwd, 'link'));
    const before = contents(cwd);
    for (const [line, message, env] of [
      ['train data.csv --out notes.txt', /notes\.txt: it is there already, and is not weights/],
      ['train data.csv', /data\.safetensors: it is there already/],
      ['train data.csv --out w.safetensors', /w\.unfinished\.safetensors: it is there already/],
      ['train data.csv --out link', /would overwrite the data/],
      ['train data.csv --out new --plot logo.svg', /logo\.svg: .* not a plot/],
      ['train data.csv --out new --profile index.html', /index\.html: .* not the report/],
      ['train data.csv --out new.html --profile ./new.html', /would overwrite the profile's report/],
      ['train data.csv --out new', /data\.csv: .* not a trace/, { FRESHET_TRACE: 'data.csv' }],
      ['sdf mesh.obj --grid 2 --out notes.txt', /notes\.txt: .* not a \.npy file/],
      ['sdf mesh.obj --grid 2 --out new.npy --preview photo.png', /photo\.png: .* not a preview/],
      ['profile program.mjs --out package.json', /package\.json: .* not the trace/],
    ]) {
      const { status, stdout, stderr } = run(cwd, line, env);
      assert.equal(status, 2, `${line}: ${stderr}`);
      assert.match(JSON.parse(stdout).error, message);
      assert.doesNotMatch(stderr, /Training on|triangles/);
    }
    assert.deepEqual(contents(cwd), before);
  },
);

test('a second run replaces the files of the first, and the first an empty file', () => {
  const cwd = folderOf({ ...INPUTS, 'd.npy': '' });
  const lines = [
    'sdf mesh.obj --grid 2 --out d.npy --preview d.png',
    'train data.csv --epochs 1 --plot p.svg --profile r',
  ];
  for (const line of [...lines, ...lines]) {
    const { status, stderr } = run(cwd, line, { FRESHET_TRACE: 't.json' });
    assert.equal(status, 0, stderr);
  }
  const outputs = ['d.npy', 'd.png', 'data.safetensors', 'p.svg', 'r.html', 'r.trace.json', 't.json'];
  assert.deepEqual(readdirSync(cwd).sort(), [...outputs, ...Object.keys(INPUTS)].sort());
});

test(
  'a rerun that is stopped, killed or diverges leaves the finished model, and one that is resumed replaces it',
  posix,
  () => {
    const preloading = (name) => ({ NODE_OPTIONS: `--import=${new URL(name, import.meta.url)}` });
    const TRAIN = 'train data.csv --device cpu --batch 4 --epochs 5 --save-every 0 --plot p.svg';
    const [cwd, reference] = [folderOf(INPUTS), folderOf(INPUTS)];
    assert.equal(run(cwd, TRAIN).status, 0);
    const finished = contents(cwd);
    const kept = () => assert.deepEqual({ ...contents(cwd), ...finished }, contents(cwd));

    for (const [lr, cause] of [
      ['1e30', /diverged: .*(NaN|Infinity|not finite)/],
      ['30', /diverged: the last epoch's loss.*data\.safetensors is as it was/],
    ]) {
      const { status, stderr } = run(cwd, `${TRAIN} --lr ${lr}`);
      assert.equal(status, 2, stderr);
      assert.match(stderr, cause);
      kept();
    }
    const stopped = run(cwd, `${TRAIN} --seed 1`, preloading('interrupt.js'));
    assert.deepEqual([stopped.status, JSON.parse(stopped.stdout).out], [130, 'data.unfinished.safetensors']);
    kept();
    assert.equal(run(cwd, `${TRAIN} --resume`, preloading('die-in-save.js')).signal, 'SIGKILL');
    kept();

    assert.equal(run(cwd, `${TRAIN} --resume`).status, 0);
    assert.equal(run(reference, `${TRAIN} --seed 1`).status, 0);
    assert.deepEqual(contents(cwd), contents(reference));
    assert.notDeepEqual(contents(cwd), finished);
  },
);
