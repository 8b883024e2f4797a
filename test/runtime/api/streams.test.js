import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel, open, scope } from 'freshet';
import { device } from '../../support/devices.js';

const gpu = await device();
const stream = gpu.main;
const read = async (buffer, on = stream) => [...(await on.download(buffer))];
const mix = kernel({ k: 'u32', x: 'u32[]', y: 'u32[]' }, ({ k, x, y }, t) => {
  y[t.global.x] = y[t.global.x] * 31 + x[t.global.x] + k;
});

test('every dtype goes up and comes back', async () => {
  const cases = {
    bool: Uint8Array.of(1, 0),
    i8: Int8Array.of(-128, 127),
    u8: Uint8Array.of(0, 255),
    i16: Int16Array.of(-32768, 7),
    u16: Uint16Array.of(65535, 1),
    i32: Int32Array.of(-(2 ** 31), 5),
    u32: Uint32Array.of(2 ** 32 - 1, 0),
    i64: BigInt64Array.of(-(2n ** 63n), 2n ** 40n + 3n),
    u64: BigUint64Array.of(2n ** 64n - 1n, 1n),
    f16: Float32Array.of(65504, -(2 ** -24)),
    bf16: Float32Array.of(2 ** 100, -1.5),
    f32: Float32Array.of(0.1, Number.NaN),
    f64: Float64Array.of(0.1, -1e300),
  };
  for (const [dtype, data] of Object.entries(cases)) {
    const buffer = stream.upload(data, { dtype });
    assert.deepEqual(await stream.download(buffer), data, dtype);
    const filled = stream.zeros(dtype, 5);
    stream.fill(filled.view(1, 3), data[1]);
    const zero = typeof data[1] === 'bigint' ? 0n : 0;
    assert.deepEqual(await read(filled), [zero, data[1], data[1], data[1], zero], `fill of ${dtype}`);
  }
});

test('upload takes its copy before it returns, and a read is a snapshot', async () => {
  const data = Float32Array.of(1, 2, 3);
  const buffer = stream.upload(data);
  data.fill(0);
  const snapshot = read(buffer);
  stream.fill(buffer, 9);
  buffer.free();
  assert.deepEqual(await snapshot, [1, 2, 3]);
});

test('many small reads of odd sizes, one at a time', async () => {
  const data = Uint8Array.from({ length: 20000 }, (_, i) => i * 7);
  const buffer = stream.upload(data);
  for (let i = 0; i < 60; i++)
    assert.deepEqual(await stream.download(buffer.view(i, i * i * 5)), data.slice(i, i + i * i * 5));
});

test('a read that repeats gives each new value, alone or with others in flight', async () => {
  const [first, second] = [stream.empty('i32', 2), stream.empty('i32', 2)];
  for (let i = 0; i < 300; i++) {
    stream.fill(first, i);
    const reads = [stream.download(first)];
    if (i % 3 === 0) {
      stream.fill(second, -i);
      stream.fill(first, i + 1000);
      reads.push(stream.download(second), stream.download(first));
    }
    const expected = [i, -i, i + 1000].slice(0, reads.length).map((value) => Int32Array.of(value, value));
    assert.deepEqual(await Promise.all(reads), expected);
  }
});

test('large data goes in pages, by upload and by write', async () => {
  const data = Int32Array.from({ length: 5_000_003 }, (_, i) => i ^ 0x5a5a5a);
  assert.deepEqual(await stream.download(stream.upload(data)), data);
  const target = stream.empty('i32', data.length);
  await stream.write(target, data);
  assert.deepEqual(await stream.download(target), data);
  async function* chunks() {
    yield Int32Array.of(1, 2);
    yield Buffer.from([3, 0]);
    yield Buffer.from([0, 0]);
  }
  await stream.write(target, chunks());
  assert.deepEqual(await read(target.view(0, 4)), [1, 2, 3, data[3]]);
  await assert.rejects(stream.write(target.view(0, 1), Int32Array.of(1, 2)), /more data than the 1 elements/);
  await assert.rejects(stream.write(target, Float32Array.of(1)), /Give a Int32Array/);
});

test('a write outlives the last reference to its stream', async () => {
  const target = stream.empty('i32', 3);
  async function* chunks() {
    for (const value of [1, 2, 3]) {
      await new Promise(setImmediate);
      gpu.context.collector.collect();
      yield Int32Array.of(value);
    }
  }
  await gpu.stream().write(target, chunks());
  assert.deepEqual(await read(target), [1, 2, 3]);
});

test('far more commands than the ring holds keep their order', async () => {
  const [x, y] = [stream.zeros('u32', 1), stream.zeros('u32', 1)];
  let expected = 0;
  for (let k = 0; k < 30000; k++) {
    stream.launch(mix, { threads: 1 }, { k, x, y });
    expected = (Math.imul(expected, 31) + k) >>> 0;
  }
  await Promise.all(Array.from({ length: 20000 }, () => stream.ready));
  assert.ok(stream.state.unfinished.length <= 2048);
  assert.deepEqual(await read(y), [expected]);
});

test('a launch of nothing does nothing', async () => {
  const [x, y] = [stream.zeros('u32', 0), stream.upload(Uint32Array.of(4))];
  for (const threads of [0, [3, 0, 2]]) stream.launch(mix, { threads }, { k: 1, x, y });
  assert.deepEqual([await read(x), await read(y)], [[], [4]]);
});

test('a bad launch throws at the call, and says why', () => {
  const x = stream.zeros('u32', 4);
  const launch = (shape, args) => () => stream.launch(mix, shape, { k: 1, x, y: x, ...args });
  assert.throws(launch({ blocks: [1, 65536], block: 1 }), /65536 blocks along y, and the limit is 65535/);
  assert.throws(launch({ blocks: 1, block: 2048 }), /has from 1 to 1024 threads/);
  assert.throws(launch({ threads: 1.5 }), /whole number/);
  assert.throws(launch({}), /either \{ threads \} or \{ blocks, block \}/);
  assert.throws(launch({ threads: 1 }, { k: -1 }), /Argument k .* -1, which u32 cannot hold/);
  assert.throws(launch({ threads: 1 }, { x: undefined }), /Argument x .* is missing/);
  assert.throws(launch({ threads: 1 }, { z: 1 }), /no argument z/);
  assert.throws(launch({ threads: 1 }, { x: new Uint32Array(4) }), /must be a buffer or a tensor/);
  assert.throws(launch({ threads: 1 }, { x: stream.zeros('f32', 4) }), /must hold u32, but holds f32/);
  assert.throws(launch({ threads: 1 }, { x: x.asTensor([2, 2]).transpose() }), /strided view/);
  assert.throws(() => stream.copy(x.view(0, 3), x.view(1, 3)), /overlap/);
  assert.throws(() => x.view(3, 2), /does not fit a buffer of 4/);
  const view = x.view(1);
  x.free();
  assert.throws(launch({ threads: 1 }), /after free\(\)/);
  assert.throws(() => stream.download(view), /after free\(\)/);
});

test('an op runs on the stream of its first operand that is not on the main one', async () => {
  const [a, b] = [gpu.stream(), gpu.stream()];
  const [main, x, y] = [gpu.tensor([1]), a.tensor([2]), b.tensor([3])];
  assert.deepEqual(
    [main.add(main), main.add(y), x.add(y), x.on(b).neg()].map((one) => one.stream),
    [stream, b, a, b],
  );
  assert.equal(await x.add(y).on(stream).add(main).item(), 6);
});

test('scopes and streams free what was made in them', async () => {
  let inner;
  const kept = scope(() => {
    inner = gpu.tensor([1, 2]);
    return { sum: inner.add(1).reshape([2, 1]), part: stream.upload([5, 6]).view(1) };
  });
  assert.deepEqual([inner.freed, await read(kept.sum), await read(kept.part)], [true, [2, 3], [6]]);
  assert.throws(() => scope(async () => {}), /synchronous/);
  const request = gpu.stream();
  const x = request.tensor([1]);
  const pending = x.add(1).item();
  request.free();
  assert.deepEqual([x.freed, await pending], [true, 2]);
  assert.throws(() => request.zeros('f32', 1), /stream has been freed/);
});

test('a read can be abandoned', async () => {
  const controller = new AbortController();
  const x = gpu.tensor([1]);
  const pending = x.read({ signal: controller.signal });
  controller.abort();
  await assert.rejects(pending, { name: 'AbortError' });
  await assert.rejects(x.item({ signal: controller.signal }), { name: 'AbortError' });
  assert.equal(await x.item(), 1);
});

test('close finishes pending work, and then refuses more', async () => {
  const other = await open();
  const x = other.tensor([2]);
  assert.throws(() => gpu.tensor([1]).add(x), /another device/);
  const request = other.stream();
  const pending = [
    other.prepare(mix),
    x
      .on(request)
      .square()
      .item()
      .finally(() => request.free()),
  ];
  await other.close();
  assert.deepEqual(await Promise.all(pending), [undefined, 4]);
  assert.throws(() => x.square(), /has been closed/);
  x.free();
  await other.close();
});

test('a device that is not there is an error, never a fallback', async () => {
  await assert.rejects(open('cuda:99', { schedule: 'normal' }), {
    name: 'DeviceUnavailable',
    message: /Cannot open cuda:99/,
  });
  await assert.rejects(open('tpu'), { name: 'DeviceUnavailable', message: /no device "tpu"/ });
});

test('a long fill of 8-byte elements reaches the last of its view, and no further', async () => {
  const x = stream.zeros('f64', 40_003);
  stream.fill(x.view(1, 40_001), -1.1);
  assert.deepEqual(await read(x), [0, ...Array(40_001).fill(-1.1), 0]);
});
