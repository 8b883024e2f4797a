// saveCheckpoint and loadCheckpoint: names, every dtype, and what must leave a file or a model untouched.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { compile, DeviceFault, kernel, tensorsOf, valueAndGrad } from 'freshet';
import { AdamW, BatchNorm, Linear, LossScaler, loadCheckpoint, saveCheckpoint } from 'freshet/nn';
import { DTYPES } from '../../dist/base/dtype.js';
import { readSafetensors, writeSafetensors } from '../../dist/io/safetensors.js';
import { fileOf } from '../io/scratch.js';
import { device } from '../support/devices.js';

const gpu = await device();
const valuesOf = (tree) => Promise.all(tensorsOf(tree).map((tensor) => tensor.read()));

test('a loop goes on from a snapshot as if unbroken', async () => {
  const [first, second] = [1, 2].map((seed) => {
    const random = gpu.random(seed);
    const model = [new Linear(2, 2, random)];
    const optimiser = new AdamW(model);
    const step = compile(() => {
      const x = random.normal([4, 2]);
      optimiser.step(valueAndGrad(([layer]) => layer.forward(x).square().mean())(model)[1]);
    });
    step();
    return { step, state: { model, optimiser, random, scaler: new LossScaler(gpu), norm: new BatchNorm(2, gpu) } };
  });
  const path = fileOf('');
  const saving = saveCheckpoint(path, first.state, { metadata: { step: '1' } });
  first.step();
  await saving;
  assert.deepEqual((await loadCheckpoint(path, second.state)).metadata, { step: '1' });
  second.step();
  assert.deepEqual(await valuesOf(second.state), await valuesOf(first.state));
  const { tensors } = await readSafetensors(path);
  for (const name of ['model.0.weight', 'optimiser.state.4', 'random.key', 'scaler.factor', 'norm.running_var']) {
    assert.ok(tensors.has(name), name);
  }
});

test('every dtype, a view and an empty tensor come back', async () => {
  const treeOf = (values) => ({
    ...Object.fromEntries(Object.keys(DTYPES).map((dtype) => [dtype, gpu.tensor(values, { dtype })])),
    more: new Map([
      ['view', gpu.tensor(values, { shape: [2, 2] }).transpose()],
      ['empty', gpu.zeros([0, 2], 'f32')],
    ]),
  });
  const [path, saved, loaded] = [fileOf(''), treeOf([1, 0, 3, 100]), treeOf([0, 0, 0, 0])];
  await saveCheckpoint(path, saved);
  await loadCheckpoint(path, loaded);
  assert.deepEqual(await valuesOf(loaded), await valuesOf(saved));
});

test('a file that does not fit assigns nothing', async () => {
  const path = fileOf('');
  await saveCheckpoint(path, { a: gpu.tensor(1), b: gpu.tensor([2]) });
  const a = gpu.tensor(0);
  await assert.rejects(loadCheckpoint(path, { a, b: gpu.tensor([0, 0]) }), /"b" as f32 \[1\], not f32 \[2\]/);
  await assert.rejects(loadCheckpoint(path, { a, c: a }), /lacks "c"/);
  await assert.rejects(loadCheckpoint(path, { a }), /also has "b"/);
  assert.equal(await a.item(), 0);
  assert.deepEqual((await loadCheckpoint(path, { a }, { strict: false })).unexpected, ['b']);
  assert.equal(await a.item(), 1);
  await writeSafetensors(path, { ...(await readSafetensors(path)), metadata: { freshetCheckpoint: '2' } });
  await assert.rejects(loadCheckpoint(path, { a }), /version "2"/);
});

test('marked or non-finite data leaves the last good file', async () => {
  const path = fileOf('');
  const x = gpu.tensor([1, 2]);
  await saveCheckpoint(path, { x });
  const good = readFileSync(path);
  await assert.rejects(saveCheckpoint(path, { x: x.div(0) }), /"x" is not finite/);
  const overrun = kernel({ x: 'f32[]' }, ({ x }, t) => {
    x[t.global.x] += 1;
  });
  gpu.main.launch(overrun, { threads: 3 }, { x });
  await assert.rejects(saveCheckpoint(path, { x }), DeviceFault);
  assert.deepEqual(readFileSync(path), good);
});

test('saves to one file land in order', async () => {
  const path = fileOf('');
  await Promise.all([1 << 20, 1].map((size) => saveCheckpoint(path, [gpu.zeros([size], 'f32')])));
  assert.deepEqual((await readSafetensors(path)).tensors.get('0').shape, [1]);
});
