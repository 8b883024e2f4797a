// Loading: sources, external data, and files that are cut short, inconsistent or beyond what Freshet supports.

import assert from 'node:assert/strict';
import { symlinkSync } from 'node:fs';
import { open as openFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { open } from 'freshet';
import { loadOnnx } from 'freshet/onnx';
import { decode } from '../../../dist/onnx/format/protobuf.js';
import { inMemory } from '../../../dist/onnx/format/tensors.js';
import { folderOf } from '../../io/scratch.js';
import { MODEL, mockHub } from '../../llm/mock-hub.js';
import { device, settledBytes } from '../../support/devices.js';
import { seeded } from '../../support/random.js';
import { array, float, ints, modelOf, ramp, tensorOf, valuesOf } from './build.js';

const gpu = await device();
const refuses = (source, message, options) =>
  assert.rejects(loadOnnx(gpu, source, options), { name: 'InputError', message });

/** A model that gives its constant `w`. */
const holding = (w) => modelOf({ outputs: ['y'], nodes: ['y = Identity w'], constants: { w } });

async function constantOf(source, options) {
  const model = await loadOnnx(gpu, source, options);
  const { y } = await valuesOf(model.run());
  await model.close();
  return y.elements;
}

const LAYER = {
  inputs: ['x f32 rows 3', 'w f32 3 30'],
  outputs: ['y f32 rows 30'],
  nodes: [['y = LeakyRelu h', { alpha: 0.5 }], 'h = MatMul x w'],
  constants: { w: ramp(3, 30) },
};

test('a model loads from a path, a URL or bytes, and describes its inputs and outputs', async () => {
  const bytes = modelOf(LAYER);
  const path = join(folderOf({ 'layer.onnx': bytes }), 'layer.onnx');
  for (const source of [path, pathToFileURL(path), pathToFileURL(path).href, bytes, bytes.slice().buffer]) {
    const model = await loadOnnx(gpu, source);
    const port = { dtype: 'f32', sequence: false, optional: false };
    assert.deepEqual(model.inputs, [{ name: 'x', shape: ['rows', 3], ...port }]);
    assert.deepEqual(model.outputs, [{ name: 'y', shape: ['rows', 30], ...port }]);
    const { y } = await valuesOf(model.run({ x: array('f32', [1, 3], [1, 0, 0]) }));
    assert.deepEqual(
      y.elements,
      [...LAYER.constants.w.data.slice(0, 30)].map((one) => (one < 0 ? one / 2 : one)),
    );
    await model.close();
  }
});

test('wrong arguments are refused', async () => {
  const bytes = modelOf(LAYER);
  await assert.rejects(loadOnnx(bytes), /takes a device first/);
  await assert.rejects(loadOnnx(gpu, 7), /takes a path, bytes or/);
  await assert.rejects(loadOnnx(gpu, bytes, { precision: 'f16' }), /precision is 'f32' or 'tf32'/);
  await assert.rejects(loadOnnx(gpu, bytes, { dtype: 'f32' }), /has no option "dtype"/);
  await refuses(join(folderOf(), 'none.onnx'), /no such file/);
  await refuses(folderOf(), /is not a file|is a folder/);
  await refuses('hf://owner/model', /names no file/);
  await refuses('https://example.com/model.onnx', /is a web address/);
});

test('a file that is cut anywhere is refused, and so is one of another kind', async () => {
  const bytes = modelOf(LAYER);
  for (let end = 0; end < bytes.length; end++)
    await refuses(bytes.subarray(0, end), /cut short|not a whole ONNX model/);
  await refuses(Buffer.from('<!DOCTYPE html>'), /not a whole ONNX model/);
  const folder = folderOf({ 'stub.onnx': 'version https://git-lfs.github.com/spec/v1\n' });
  await refuses(join(folder, 'stub.onnx'), /is a Git LFS pointer/);
});

test('a file decodes alike in windows of any size', async () => {
  const branch = (name) => ({ outputs: [name], nodes: [[`${name} = Constant`, { value: ramp(7, 3) }]] });
  const nodes = [...LAYER.nodes, ['z = If x', { then_branch: branch('a'), else_branch: branch('b') }]];
  const unknown = [10, 'A doc string, which nothing reads. '.repeat(3)];
  const bytes = modelOf({ ...LAYER, nodes, fields: [unknown, [2, 'name']] });
  const decoded = async (windowBytes) =>
    JSON.stringify(await decode('Model', inMemory(bytes), windowBytes), (key, value) =>
      key === 'rawData' ? [...(value.start ? bytes.subarray(value.start, value.start + value.length) : value)] : value,
    );
  const wanted = await decoded(Infinity);
  for (let windowBytes = 20; windowBytes < 150; windowBytes++) assert.equal(await decoded(windowBytes), wanted);
  for (let end = 1; end < bytes.length - 4; end += 7)
    await assert.rejects(decode('Model', inMemory(bytes.subarray(0, end + 3)), 32), /cut short|varint/);
});

test('weights are read from a file in pieces, whether raw or in a list of floats', async (t) => {
  const w = ramp(600_000);
  const listed = { ...w, data: undefined, fields: [[4, new Uint8Array(w.data.buffer)]] };
  const folder = folderOf({ 'raw.onnx': holding(w), 'listed.onnx': holding(listed) });
  const file = await openFile(join(folder, 'raw.onnx'));
  const read = t.mock.method(Object.getPrototypeOf(file), 'read');
  await file.close();
  for (const name of ['raw.onnx', 'listed.onnx'])
    assert.deepEqual(Float32Array.from(await constantOf(join(folder, name))), w.data);
  const longest = Math.max(...read.mock.calls.map((call) => call.arguments[0].length));
  assert.ok(longest > 0 && longest < w.data.byteLength);
});

test('a damaged file loads or is refused, and leaks nothing', async () => {
  const branch = (name) => ({ outputs: [name], nodes: [[`${name} = Softmax h`, { axis: 1 }]] });
  const nodes = ['h = MatMul x w', 's = Add k k', ['y = If c', { then_branch: branch('a'), else_branch: branch('b') }]];
  const bytes = modelOf({
    inputs: ['x f32 n 3', 'c bool'],
    outputs: ['y', 's'],
    nodes,
    constants: { w: ramp(3, 2), k: ints(1, 2) },
  });
  const [random, before] = [seeded(1), await settledBytes(gpu)];
  let refused = 0;
  for (let round = 0; round < 300; round++) {
    const damaged = bytes.with(random.below(bytes.length), random.below(random.chance(0.5) ? 16 : 256));
    const model = await loadOnnx(gpu, damaged).catch(
      (error) => void assert.equal(error.name, 'InputError', error.stack),
    );
    if (model) await model.close();
    else refused++;
  }
  assert.ok(refused > 100);
  assert.equal((await gpu.memory()).liveBytes, before);
});

test('an inconsistent graph is refused with its cause', async () => {
  const graph = (nodes, more) => modelOf({ inputs: ['x'], outputs: ['y'], nodes, ...more });
  await refuses(graph(['y = Add x w']), /input of node "makes y" is "w", which nothing in the model defines/);
  await refuses(graph(['z = Neg x']), /output is "y", which nothing/);
  await refuses(graph(['y = Neg x', 'y = Abs x']), /defines "y" twice/);
  await refuses(graph(['y = Add x z', 'z = Neg y']), /has a cycle/);
  await refuses(graph(['y = _ x']), /node "makes y" names no operator/);
  await refuses(graph(['y = If x']), /If node "makes y" lacks its then_branch/);
  await refuses(
    graph([['y = Loop _ _ x', { body: { inputs: ['i'], outputs: ['i'], nodes: [] } }]]),
    /has 1 inputs and 1 outputs, but needs 3 and 2/,
  );
  await refuses(holding({ ...ramp(5), shape: [2, 3] }), /"w" is f32\[2, 3\], which is 24 bytes, but has 20/);
  await refuses(holding({ ...ramp(5), shape: [-5] }), /impossible shape/);
  const functions = [{ name: 'Again', inputs: ['a'], outputs: ['b'], nodes: ['b = local.Again a'] }];
  await refuses(graph(['y = local.Again x'], { functions }), /"Again" calls itself/);
});

test('all that is unsupported is listed, from branches and functions too', async () => {
  const branch = (name, type) => ({ outputs: [name], nodes: [`${name} = ${type} x`] });
  const bytes = modelOf({
    inputs: ['x', 'text string 1'],
    outputs: ['y'],
    functions: [{ name: 'Inner', inputs: ['a'], outputs: ['b'], nodes: ['b = TfIdfVectorizer a'] }],
    nodes: [
      'p = acme.Spin x',
      'q = acme.Spin p',
      'r = local.Inner q',
      's = freshet.Linear r',
      ['y = If s', { then_branch: branch('a', 'constructor'), else_branch: branch('b', 'Neg') }],
    ],
  });
  const { message } = await loadOnnx(gpu, bytes).catch((error) => error);
  assert.deepEqual(message.split('\n  ').slice(1), [
    'TfIdfVectorizer, in node "makes r/makes b"',
    'acme.Spin, in node "makes p" and 1 more',
    'constructor, in node "makes a"',
    'freshet.Linear, in node "makes s"',
    `The type of "text": Freshet has no element type for ONNX's STRING.`,
  ]);
});

test('elements may be in typed lists, packed into nibbles, or sparse', async () => {
  const listed = (dtype, field, values) =>
    holding({ dtype, shape: [values.length], fields: values.map((one) => [field, one]) });
  assert.deepEqual(await constantOf(listed('f32', 4, [{ float: 1.5 }, { float: -2 }])), [1.5, -2]);
  assert.deepEqual(await constantOf(listed('f16', 5, [0x3c00, 0xc000])), [1, -2]);
  assert.deepEqual(await constantOf(listed('i8', 5, [-3, 7])), [-3, 7]);
  const largest = Uint8Array.of(...Array(8).fill(0xff), 0x7f);
  assert.deepEqual(await constantOf(holding({ dtype: 'i64', shape: [1], fields: [[7, largest]] })), [2n ** 63n - 1n]);
  for (const pairs of [2, 50]) {
    const nibbles = holding({ dtype: 'i4', shape: [2 * pairs - 1], data: new Uint8Array(pairs).fill(0x7e) });
    assert.deepEqual(await constantOf(nibbles), Array(pairs).fill([-2, 7]).flat().slice(0, -1));
  }
  const sparse = [
    [1, tensorOf('w', array('f32', [2], [5, 6]))],
    [2, tensorOf('', array('i64', [2, 2], [0, 1, 1, 0]))],
    [3, 2],
    [3, 2],
  ];
  assert.deepEqual(
    await constantOf(modelOf({ outputs: ['y'], nodes: ['y = Identity w'], fields: [[15, sparse]] })),
    [0, 5, 6, 0],
  );
});

const COUNTS = Int32Array.from({ length: 600_000 }, (_, i) => i);
const DATA = Buffer.concat([Buffer.alloc(3), Buffer.from(COUNTS.buffer)]);
const external = (location, more) =>
  holding({ dtype: 'i32', shape: [COUNTS.length], external: { location, offset: 3, ...more } });
const isCounts = (elements) => assert.ok(elements.length === COUNTS.length && elements.every((one, i) => one === i));

test('external data comes from beside the model, or from where the program says', async () => {
  const folder = folderOf({ 'm.onnx': external('data/w.bin'), 'data/w.bin': DATA });
  const reports = [];
  isCounts(await constantOf(join(folder, 'm.onnx'), { onProgress: (report) => reports.push(report) }));
  assert.deepEqual([reports.at(-1).stage, reports.at(-1).doneBytes], ['load', COUNTS.byteLength]);
  for (const file of [DATA, join(folder, 'data/w.bin')])
    isCounts(await constantOf(external('w'), { externalData: { w: file } }));
  await refuses(external('w'), /give that file in the option externalData/);
  await refuses(external('w', { offset: 4 }), /ends at byte 2400004 of "w", which has only 2400003/, {
    externalData: { w: DATA },
  });
  await refuses(external('w', { length: 8 }), /which is 2400000 bytes, but has 8/, { externalData: { w: DATA } });
  await refuses(external('w', { offset: -1 }), /offset "-1", which is not a number of bytes/, {
    externalData: { w: DATA },
  });
});

test("external data may not leave the model's folder", async () => {
  const outside = folderOf({ 'w.bin': DATA });
  const locations = ['../w.bin', 'a/../../w.bin', '..\\w.bin', join(outside, 'w.bin'), 'link.bin', 'links/w.bin', ''];
  const root = folderOf({
    'w.bin': DATA,
    ...Object.fromEntries(locations.map((one, i) => [`model/${i}.onnx`, external(one)])),
  });
  symlinkSync(join(root, 'w.bin'), join(root, 'model/link.bin'));
  symlinkSync(outside, join(root, 'model/links'));
  for (const i of locations.keys()) await refuses(join(root, `model/${i}.onnx`), /is not inside the model's folder/);
});

test('a file on the Hub comes with its external data, and then loads by its path in the cache', async (t) => {
  const hub = await mockHub(t, {
    'onnx/m.onnx': Buffer.from(external('m.data')),
    'onnx/m.data': DATA,
    'onnx/other.onnx': 'x',
  });
  isCounts(await constantOf(`hf://${MODEL}/onnx/m.onnx`));
  assert.deepEqual(hub.downloads, ['onnx/m.onnx', 'onnx/m.data']);
  isCounts(await constantOf(join(process.env.HF_HOME, 'hub/models--owner--tiny/snapshots', hub.commit, 'onnx/m.onnx')));
});

test('a load that is aborted, or that runs out of memory, frees what it took', async () => {
  const constants = { a: ramp(100), b: ramp(600_000), c: float(1) };
  const bytes = modelOf({ inputs: ['x'], outputs: ['y', 'z'], nodes: ['y = Add x a', 'z = Add b c'], constants });
  const [stop, before] = [new AbortController(), await settledBytes(gpu)];
  await assert.rejects(loadOnnx(gpu, bytes, { signal: stop.signal, onProgress: () => stop.abort() }), {
    name: 'AbortError',
  });
  assert.equal((await gpu.memory()).liveBytes, before);
  const small = await open(undefined, { memoryLimitBytes: 2_000_000 });
  await assert.rejects(loadOnnx(small, bytes), { name: 'OutOfMemory' });
  assert.equal((await small.memory()).liveBytes, 0);
  await small.close();
});
