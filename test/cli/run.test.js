// `freshet run`: describing an ONNX model, running it on .npy files, and bad input.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { readNpy, writeNpy } from 'freshet/io';
import { folderOf } from '../io/scratch.js';
import { array, modelOf } from '../onnx/core/build.js';
import { freshet } from './freshet.js';

const MODEL = modelOf({
  inputs: ['ids i64 count', 'a=b f32 2'],
  outputs: ['rows f32 count 2', '../Rows f32 count 2', '_._rows f16 count 2'],
  nodes: ['rows = Gather table ids', '../Rows = Mul rows a=b', ['_._rows = Cast rows', { to: 10 }]],
  constants: { table: array('f32', [3, 2], [0, 1, 10, 11, 20, 21]) },
});
const INPUTS = ['ids.npy', 'a=b=scale.npy'];

async function project() {
  const cwd = folderOf({
    'model.onnx': MODEL,
    'cut.onnx': MODEL.subarray(0, 100),
    'odd.onnx': modelOf({ inputs: ['x f32 1'], outputs: ['z'], nodes: ['y = Frob x', 'z = Nicate y'] }),
    'split.onnx': modelOf({ inputs: ['x f32 2'], outputs: ['parts'], nodes: ['parts = SplitToSequence x'] }),
    'notes.npy': 'Not an array.',
  });
  const arrays = {
    ids: BigInt64Array.of(2n, 1n),
    past: BigInt64Array.of(3n),
    scale: Float32Array.of(2, -1),
    three: Float32Array.of(1, 2, 3),
    doubles: [2, -1],
  };
  for (const [name, data] of Object.entries(arrays)) await writeNpy(join(cwd, `${name}.npy`), data);
  const read = async (path) => {
    const { dtype, shape, data } = await readNpy(join(cwd, path));
    return [dtype, shape, [...data]];
  };
  return { cwd, read, run: (...args) => freshet(['run', ...args], { cwd }) };
}

test('with no inputs it describes the model', async () => {
  const { run } = await project();
  assert.match(
    run('model.onnx').stdout,
    /^Inputs:\n {2}ids {2}i64 \[count\]\n {2}a=b {2}f32 \[2\]\nOutputs:\n {2}rows +f32 \[count, 2\]\n/,
  );
  const { inputs } = JSON.parse(run('model.onnx', '--json').stdout);
  assert.deepEqual(inputs[0], { name: 'ids', dtype: 'i64', shape: ['count'], sequence: false, optional: false });
});

test('each output is saved in the folder, under a name that cannot leave it', async () => {
  const { run, read } = await project();
  const { outputs } = JSON.parse(run('model.onnx', ...INPUTS, '--out', 'new/folder', '--json').stdout);
  assert.deepEqual(
    outputs.map(({ file }) => file),
    ['rows', '_._Rows', '_._rows-2'].map((name) => join('new/folder', `${name}.npy`)),
  );
  assert.deepEqual(await Promise.all(outputs.map(({ file }) => read(file))), [
    ['f32', [2, 2], [20, 21, 10, 11]],
    ['f32', [2, 2], [40, -21, 20, -11]],
    ['f16', [2, 2], [20, 21, 10, 11]],
  ]);
});

test('--out NAME=FILE saves that output alone, and a sequence has a file for each item', async () => {
  const { run, read } = await project();
  assert.equal(run('model.onnx', ...INPUTS, '--out', '../Rows=y.npy').stdout, '../Rows  f32 [2, 2], saved as y.npy\n');
  assert.deepEqual(await read('y.npy'), ['f32', [2, 2], [40, -21, 20, -11]]);
  assert.equal(run('split.onnx', 'scale.npy').status, 0);
  assert.deepEqual(
    [await read('parts.0.npy'), await read('parts.1.npy')],
    [
      ['f32', [1], [2]],
      ['f32', [1], [-1]],
    ],
  );
});

test('bad input and a fault name their cause, and change no file', async () => {
  const { cwd, run } = await project();
  const contents = () => readdirSync(cwd).map((name) => [name, readFileSync(join(cwd, name))]);
  const before = contents();
  for (const [args, message, wanted = 2] of [
    [['cut.onnx'], /cut.onnx is not a whole ONNX model/],
    [['odd.onnx'], /Frob.*Nicate/s],
    [['model.onnx', 'ids.npy'], /also needs "a=b"/],
    [['model.onnx', 'id=ids.npy'], /no input "id". The model's inputs are "ids", "a=b"/],
    [['model.onnx', 'scale.npy'], /Say which input scale.npy is/],
    [['model.onnx', ...INPUTS, 'ids=past.npy'], /"ids" is given twice/],
    [['model.onnx', 'ids.npy', 'a=b=doubles.npy'], /"a=b" must be f32, but doubles.npy is f64/],
    [['model.onnx', 'ids.npy', 'a=b=three.npy'], /"a=b" must have the shape \[2\], not \[3\]/],
    [['model.onnx', ...INPUTS, '--out', 'rows=ids.npy'], /would overwrite the input "ids"/],
    [['model.onnx', ...INPUTS, '--out', 'rows=notes.npy'], /is not a .npy file/],
    [['model.onnx', 'ids=past.npy', INPUTS[1], '--out', 'rows=three.npy'], /makes rows/, 1],
  ]) {
    const { status, stderr } = run(...args);
    assert.match(stderr, message);
    assert.doesNotMatch(stderr, /node:internal/);
    assert.equal(status, wanted);
  }
  assert.deepEqual(contents(), before);
});
