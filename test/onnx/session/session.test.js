// onnxruntime's InferenceSession, with Freshet as its back end.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DeviceFault } from 'freshet';
import ort, { InferenceSession, Tensor } from 'freshet/onnxruntime';
import { fileOf } from '../../io/scratch.js';
import { device, settledBytes } from '../../support/devices.js';
import { array, modelOf } from '../core/build.js';

const gpu = await device();
const extra = { freshet: { device: gpu } };

const LOOKUP = modelOf({
  inputs: ['ids i64 count', 'past f32 length 2'],
  outputs: ['rows f32 count 2', 'present f32 total 2'],
  nodes: ['rows = Gather table ids', ['present = Concat past rows', { axis: 0 }]],
  constants: { table: array('f32', [3, 2], [0, 1, 10, 11, 20, 21]) },
});
const feedsOf = (ids, past = new Tensor('float32', [], [0, 2])) => ({ ids: new Tensor('int64', ids), past });
const plain = ({ type, dims, data }) => [type, dims, [...data]];

/** Whatever the test leaves on the device must have been disposed. */
function withSession(name, model, options, body) {
  test(name, async () => {
    const before = await settledBytes(gpu);
    const session = await InferenceSession.create(model, { extra, ...options });
    await body(session);
    await session.release();
    assert.equal((await gpu.memory()).liveBytes, before);
  });
}

withSession('a session describes its model, and gives tensors on the host', LOOKUP, {}, async (session) => {
  assert.deepEqual(
    [session.inputNames, session.outputNames],
    [
      ['ids', 'past'],
      ['rows', 'present'],
    ],
  );
  assert.deepEqual(session.inputMetadata[1], { name: 'past', isTensor: true, type: 'float32', shape: ['length', 2] });
  const { rows, present } = await session.run({ ...feedsOf([2, 0], new Tensor('float32', [7, 8], [1, 2])), unused: 1 });
  assert.ok(rows instanceof ort.Tensor);
  assert.deepEqual(plain(rows), ['float32', [2, 2], [20, 21, 0, 1]]);
  assert.deepEqual(plain(present), ['float32', [3, 2], [7, 8, 20, 21, 0, 1]]);
});

withSession('fetches choose the outputs, and may be filled', LOOKUP, {}, async (session) => {
  assert.deepEqual(Object.keys(await session.run(feedsOf([1]), ['present'])), ['present']);
  const rows = new Tensor('float32', [0, 0], [1, 2]);
  assert.equal((await session.run(feedsOf([1]), { rows })).rows, rows);
  assert.deepEqual([...rows.data], [10, 11]);
  await assert.rejects(
    session.run(feedsOf([1, 1]), { rows }),
    /"rows" is float32 \[2, 2\], but its fetch is float32 \[1, 2\]/,
  );
});

const KEPT = { preferredOutputLocation: { present: 'gpu-buffer' } };

withSession('an output that stays on the device is the next input', LOOKUP, KEPT, async (session) => {
  let past;
  for (const id of [1, 2, 0]) {
    const { rows, present } = await session.run(feedsOf([id], past));
    assert.deepEqual([rows.location, present.location], ['cpu', 'gpu-buffer']);
    past?.dispose();
    past = present;
  }
  assert.deepEqual(past.gpuBuffer.shape, [3, 2]);
  assert.deepEqual([...(await past.getData(true))], [10, 11, 20, 21, 0, 1]);
});

withSession('a bad feed or a fault rejects the run, and the session goes on', LOOKUP, KEPT, async (session) => {
  const disposed = new Tensor('int64', [1]);
  disposed.dispose();
  for (const [ids, error] of [
    [new Tensor('int32', [1]), /"ids" must be int64, not int32/],
    [new Tensor('int64', [1], [1, 1]), /"ids" must have the shape \[count\], not \[1, 1\]/],
    [[1], /"ids" must be a Tensor/],
    [disposed, /"ids" has been disposed/],
    [undefined, /'ids' is missing/],
    [new Tensor('int64', [3]), (fault) => fault instanceof DeviceFault && /makes rows/.test(fault.message)],
  ])
    await assert.rejects(session.run({ ...feedsOf([0]), ids }), error);
  assert.deepEqual([...(await session.run(feedsOf([1]), ['rows'])).rows.data], [10, 11]);
});

const APART = modelOf({
  inputs: ['ids i64 count'],
  outputs: ['rows f32 count', 'negated i64 count'],
  nodes: ['rows = Gather table ids', 'negated = Neg ids'],
  constants: { table: array('f32', [2], [5, 6]) },
});

withSession('a fault in an output that is not fetched rejects the run', APART, {}, async (session) => {
  const run = (id) => session.run({ ids: new Tensor('int64', [id]) }, ['negated']);
  await assert.rejects(run(2), DeviceFault);
  assert.deepEqual([...(await run(1)).negated.data], [-1n]);
});

const TYPED = modelOf({
  inputs: ['x f16 3', 'flag bool'],
  outputs: ['y f16 3', 'other bool'],
  nodes: ['y = Add x x', 'other = Not flag'],
});

withSession('16-bit floats are their bits, and bools are bytes', TYPED, {}, async (session) => {
  const x = new Tensor('float16', Uint16Array.of(0x3c00, 0xc000, 0x7bff));
  const { y, other } = await session.run({ x, flag: new Tensor('bool', [false], []) });
  assert.deepEqual([y.type, [...new Uint16Array(y.data.buffer)]], ['float16', [0x4000, 0xc400, 0x7c00]]);
  assert.deepEqual(plain(other), ['bool', [], [1]]);
});

test('external data is given as bytes, a blob or a path', async () => {
  const table = { dtype: 'f32', shape: [2], external: { location: 'w.bin' } };
  const model = modelOf({ outputs: ['y f32 2'], nodes: ['y = Neg table'], constants: { table } });
  const { buffer } = Float32Array.of(1, 2);
  for (const data of [buffer, new Uint8Array(buffer), new Blob([buffer]), fileOf(Buffer.from(buffer))]) {
    const session = await InferenceSession.create(model, { extra, externalData: [{ path: 'w.bin', data }] });
    assert.deepEqual([...(await session.run({})).y.data], [-1, -2]);
    await session.release();
  }
});

test('sessions share a device, whichever providers name it', async () => {
  const path = fileOf(LOOKUP, 'lookup.onnx');
  const options = [{}, { executionProviders: ['cuda', 'cpu'] }, { extra: { freshet: { device: gpu.name } } }];
  let past;
  for (const own of options) {
    const session = await InferenceSession.create(path, { ...KEPT, ...own });
    past = (await session.run(feedsOf([1], past))).present;
    await session.release();
    await assert.rejects(session.run(feedsOf([1])), /has been closed/);
  }
  assert.deepEqual([...(await past.getData(true))], [10, 11, 10, 11, 10, 11]);
});

test('a bad option is refused, and leaves nothing on the device', async () => {
  const before = await settledBytes(gpu);
  for (const [options, error] of [
    [{ preferredOutputLocation: 'texture' }, /'cpu' or 'gpu-buffer', not .texture/],
    [{ extra: { freshet: { precison: 'tf32' } } }, /no option .precison/],
    [{ extra: { freshet: { device: gpu, precision: 'f8' } } }, /precision is 'f32' or 'tf32'/],
  ])
    await assert.rejects(InferenceSession.create(LOOKUP, { extra, ...options }), error);
  assert.equal((await gpu.memory()).liveBytes, before);
});
