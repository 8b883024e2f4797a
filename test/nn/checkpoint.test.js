// saveCheckpoint and loadCheckpoint: names, every dtype, and what must leave a file or a model untouched.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { compile, DeviceFault, kernel, open, tensorsOf, valueAndGrad } from 'freshet';
import { loadModel } from 'freshet/llm';
import { AdamW, BatchNorm, Linear, LossScaler, loadCheckpoint, SGD, saveCheckpoint } from 'freshet/nn';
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
  for (const name of [
    'model.0.weight',
    'optimiser.mean.0.bias',
    'optimiser.steps',
    'random.key',
    'scaler.factor',
    'norm.running_var',
  ]) {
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
  await writeSafetensors(path, { ...(await readSafetensors(path)), metadata: { freshetCheckpoint: '3' } });
  await assert.rejects(loadCheckpoint(path, { a }), /version "3"/);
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

const fixture = (name) => fileURLToPath(new URL(`../fixtures/${name}`, import.meta.url));
const itemsOf = (tree) => Promise.all(tensorsOf(tree).map((tensor) => tensor.item()));
const modelOf = (names) => Object.fromEntries([...names].map((name) => [name, gpu.tensor([0])]));

test("an optimiser's state returns to its own parameter, whatever the order of the keys", async () => {
  for (const parametersOf of [(model) => model, tensorsOf, (model) => new Map(Object.entries(model))]) {
    const [saved, loaded] = ['abc', 'cab'].map((names) => {
      const model = modelOf(names);
      model.tied = model.b;
      return { model, optimiser: new SGD(parametersOf(model), { lr: 1, momentum: 0.5 }) };
    });
    const step = ({ model, optimiser }, values) =>
      optimiser.step(Object.fromEntries(Object.keys(model).map((name) => [name, gpu.tensor([values[name] ?? 0])])));
    step(saved, { a: 2, b: 4, c: 8 });
    const path = fileOf('');
    await saveCheckpoint(path, saved);
    assert.deepEqual(await loadCheckpoint(path, loaded), { metadata: {}, missing: [], unexpected: [] });
    step(loaded, {});
    const { a, b, c } = loaded.model;
    assert.deepEqual(await itemsOf([a, b, c]), [-3, -6, -12]);
  }
});

// Release 0.1.0 wrote the file from this tree, with a = 1 and b = 2, after one step whose gradients were 4 and 6.
test('a file of version 1 loads, even into keys of another order, and names what it lacks', async () => {
  const warnings = [];
  process.on('warning', ({ code }) => warnings.push(code));
  for (const [names, weights, moments] of [
    ['ab', [1, 2], [2, 3, 8, 18, 1]],
    ['ba', [2, 1], [3, 2, 18, 8, 1]],
  ]) {
    const model = modelOf(names);
    const [adam, sgd] = [new AdamW(model, { betas: [0.5, 0.5] }), new SGD([model.b, model.a], { momentum: 0.5 })];
    const loaded = await loadCheckpoint(fixture('checkpoint-v1/run.safetensors'), {
      model,
      adam,
      sgd,
      counts: gpu.main.zeros('f32', 1),
    });
    assert.deepEqual(loaded, { metadata: { step: '1' }, missing: ['counts'], unexpected: [] });
    assert.deepEqual(await Promise.all([model, adam.state, sgd.state].map(itemsOf)), [weights, moments, [6, 4]]);
  }
  assert.deepEqual(warnings, ['FRESHET_CHECKPOINT', 'FRESHET_CHECKPOINT']);
});

test('buffers of every kind are saved, and no handle on them is left', async () => {
  const before = (await gpu.memory()).liveBytes;
  const [saved, loaded] = [7, 0].map((value) => {
    const buffers = [gpu.main.empty('i32', 2), gpu.main.pinned('f32', 2), gpu.main.unified('u8', 2)];
    for (const buffer of buffers) gpu.main.fill(buffer, value);
    return buffers;
  });
  const treeOf = ([whole, ...rest]) => ({ part: whole.view(1), rest });
  const path = fileOf('');
  await saveCheckpoint(path, treeOf(saved));
  await loadCheckpoint(path, treeOf(loaded));
  const values = await Promise.all(loaded.map(async (buffer) => [...(await gpu.main.download(buffer))]));
  assert.deepEqual(values, [
    [0, 7],
    [7, 7],
    [7, 7],
  ]);
  for (const buffer of [...saved, ...loaded]) buffer.free();
  assert.ok((await gpu.memory()).liveBytes <= before);
});

test('what cannot be saved is refused by name', async () => {
  class Hiding {
    weight = gpu.ones([1]);
    #held;
    constructor(held) {
      this.#held = held ?? { weight: this.weight, device: gpu, epsilon: 1e-5 };
    }
    get held() {
      return this.#held;
    }
  }
  const [path, head] = [fileOf(''), gpu.ones([1])];
  await saveCheckpoint(path, { head, layer: new Hiding(), stream: gpu.main, forward: compile(() => {}) });
  await saveCheckpoint(path, { head });
  const model = await loadModel(gpu, fixture('models/qwen2'));
  for (const [part, message] of [
    [model, /"parts.0", which keeps device memory in the hidden field #/],
    [new Hiding(new Map([[1, new Hiding(gpu.main.zeros('f32', 1))]])), /"parts.0".*#held/],
    [{ [Symbol('secret')]: head.copy() }, /"parts.0".*secret/],
    [Object.assign([], { extra: head.copy() }), /"parts.0".*extra/],
    [gpu.graph(() => {}), /"parts.0", which is a graph/],
    [new Float32Array(1), /"parts.0", which is a typed array/],
  ]) {
    const tree = { head, parts: [part] };
    await assert.rejects(saveCheckpoint(path, tree), message);
    await assert.rejects(loadCheckpoint(path, tree), message);
    assert.ok((await loadCheckpoint(path, tree, { strict: false })).missing.includes('parts.0'));
  }
  model.free();
});

test('a tree with a tensor that cannot be written is left as it was', async () => {
  const [path, a, b] = [fileOf(''), gpu.tensor(0), gpu.tensor([1, 2])];
  await saveCheckpoint(path, { a: gpu.tensor(1), b });
  await assert.rejects(loadCheckpoint(path, { a, b: b.slice(0, 1, undefined, -1) }), /"b" comes from a slice/);
  assert.equal(await a.item(), 0);
});

test('a load is ordered at its call, among ops and among saves', async () => {
  const path = fileOf('');
  await saveCheckpoint(path, { a: gpu.tensor([1, 2]), b: gpu.tensor([1, 2, 3, 4]).reshape([2, 2]) });
  const tree = { a: gpu.zeros([2]), b: gpu.zeros([2, 2]).transpose() };
  const before = tree.a.add(10);
  const loading = loadCheckpoint(path, tree);
  const overwriting = saveCheckpoint(path, { other: gpu.ones([1]) });
  const after = tree.b.sum();
  tree.a.assign(tree.a.mul(3));
  assert.deepEqual(
    await valuesOf([before, after, tree.a]),
    [[10, 10], [10], [3, 6]].map((v) => Float32Array.from(v)),
  );
  await Promise.all([loading, overwriting]);
  assert.deepEqual([...(await tree.a.read()), ...(await tree.b.read())], [3, 6, 1, 2, 3, 4]);

  const failing = loadCheckpoint(path, tree);
  const untouched = tree.a.add(1);
  await assert.rejects(failing, /lacks "a"/);
  assert.deepEqual([...(await untouched.read())], [4, 7]);
});

test('a load mends tensors that a fault had marked, on each device of the tree', async () => {
  const path = fileOf('');
  const other = await open(gpu.info.kind);
  await saveCheckpoint(path, [gpu.tensor([1, 2]), other.tensor([3])]);
  const tree = [gpu.ones([2]).take(gpu.tensor([0, 5], { dtype: 'i32' })), other.zeros([1])];
  await assert.rejects(tree[0].read(), DeviceFault);
  const loading = loadCheckpoint(path, tree);
  assert.deepEqual(await valuesOf(tree), [Float32Array.of(1, 2), Float32Array.of(3)]);
  await loading;
  await other.close();
});
