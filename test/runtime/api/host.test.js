import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { DeviceFault, kernel, pipeline } from 'freshet';
import { device } from '../../support/devices.js';

const gpu = await device();
const read = async (stream, buffer) => [...(await stream.download(buffer))];
const double = kernel({ x: 'f32[]' }, ({ x }, t) => {
  x[t.global.x] *= 2;
});

function gate() {
  let release;
  const opened = new Promise((resolve) => {
    release = resolve;
  });
  return { opened, release };
}

describe('callbacks and events', () => {
  test('a callback runs in stream order, and holds up its own stream and what depends on that, but nothing else', async () => {
    const [slow, dependent, other] = [gpu.stream(), gpu.stream(), gpu.stream()];
    const { opened, release } = gate();
    const x = slow.upload([1]);
    const before = slow.record();
    const called = slow.callback(() => opened.then(() => before.query()));
    slow.launch(double, { threads: 1 }, { x });
    const after = slow.record();
    let settled = false;
    const result = read(dependent, x).finally(() => {
      settled = true;
    });
    await before.finished();
    assert.deepEqual([await read(other, other.upload([5])), after.query(), settled], [[5], false, false]);
    release();
    assert.deepEqual([await called, await result], [true, [2]]);
    await after.finished();
    assert.ok(after.query());
  });

  test('a callback may use other streams, whatever is freed or written behind it', async () => {
    const [a, b] = [gpu.stream(), gpu.stream()];
    const x = b.zeros('f32', 600);
    const called = a.callback(() => Promise.all([read(b, b.zeros('f32', 8 << 20).view(0, 1)), read(b, x.view(1, 1))]));
    for (const buffer of [a.zeros('f32', 8 << 20), a.zeros('f32', 8 << 20), a.zeros('f32', 8 << 20)]) buffer.free();
    for (let at = 0; at < 600; at += 2) a.fill(x.view(at, 1), 1);
    assert.deepEqual(await called, [[0], [0]]);
  });

  test('a callback that throws rejects, marks what it was to write, and lets the stream go on', async () => {
    const stream = gpu.stream();
    const [x, y] = [stream.zeros('f32', 1), stream.zeros('f32', 1)];
    await assert.rejects(
      stream.callback(() => assert.fail('no luck'), { writes: [x] }),
      /no luck/,
    );
    await assert.rejects(read(stream, x), { name: 'DeviceFault', message: /no luck/ });
    await assert.rejects(
      stream.callback(() => assert.fail('never run'), { reads: [x] }),
      DeviceFault,
    );
    assert.deepEqual(await read(stream, y), [0]);
  });

  test('events time what lies between them', async () => {
    const stream = gpu.stream({ priority: 'high' });
    const start = stream.record({ timing: true });
    stream.callback(() => start.finished().then(() => new Promise((resolve) => setTimeout(resolve, 30))));
    const end = stream.record({ timing: true });
    assert.ok((await end.elapsedMs(start)) >= 25);
    await assert.rejects(end.elapsedMs(stream.record()), /timing: true/);
  });

  test('bad options are refused', () => {
    assert.throws(() => gpu.stream({ ordering: 'none' }), /"derived" or "manual", not "none"/);
    assert.throws(() => gpu.stream({ priority: 1 }), /"normal" or "high"/);
    assert.throws(() => gpu.main.wait(gpu.main), /what record\(\) gives/);
  });
});

for (const kind of ['pinned', 'unified']) {
  describe(`${kind} memory`, () => {
    test('the host and the device take turns in the order of the calls, with no await between', async () => {
      const [a, b] = [gpu.stream(), gpu.stream()];
      const host = a[kind]('f32', 4);
      const onDevice = a.empty('f32', 4);
      const accesses = [
        host.access('write', async (array) => {
          await new Promise(setImmediate);
          array.set([1, 2, 3, 4]);
        }),
      ];
      a.copy(onDevice, host);
      b.launch(double, { threads: 4 }, { x: host });
      accesses.push(host.view(1, 2).access('readwrite', (array) => [...array.reverse()]));
      a.launch(double, { threads: 4 }, { x: host });
      accesses.push(host.access('read', (array) => [...array]));
      host.free();
      assert.deepEqual(await Promise.all([...accesses, read(b, onDevice)]), [
        undefined,
        [6, 4],
        [4, 12, 8, 16],
        [1, 2, 3, 4],
      ]);
    });

    test('an access waits for no unrelated work, and rejects with a fault that it depends on', async () => {
      const stream = gpu.stream();
      const host = stream[kind]('f32', 2);
      const { opened, release } = gate();
      stream.fill(host, 3);
      stream.callback(() => opened);
      assert.deepEqual(await host.access('read', (array) => [...array]), [3, 3]);
      release();
      stream.launch(double, { threads: 3 }, { x: host });
      await assert.rejects(
        host.access('read', () => {}),
        { name: 'DeviceFault', index: 2 },
      );
      await host.access('write', (array) => array.fill(7));
      assert.deepEqual(await read(stream, host), [7, 7]);
    });

    test('an array that is kept too long refuses to be used, and one that a read returns is a copy', async () => {
      const other = await device();
      const host = other.main[kind]('i32', 1 << 20);
      let kept;
      const returned = await host.access('write', (array) => {
        kept = array.fill(1);
        return array.subarray(1);
      });
      for (const use of [() => kept.fill(2), () => kept.length, () => [...returned], () => other.main.upload(kept)])
        assert.throws(use, /came from access\(\), and ended/);
      const copies = [host.access('read', (array) => array), host.access('read', (array) => array.subarray(0, 2))];
      other.main.fill(host, 5);
      await other.main.finished();
      assert.deepEqual(await Promise.all(copies), [new Int32Array(1 << 20).fill(1), Int32Array.of(1, 1)]);
      host.free();
      await other.close();
      kept[0] = 3;
      assert.equal(kept[0], 3, 'a subscript cannot be refused, but it does no harm');
    });
  });
}

test('prefetching and advice change no result', async () => {
  const stream = gpu.stream();
  const x = stream.unified('f32', 1 << 16);
  x.access('write', (array) => array.fill(1));
  x.advise({ readMostly: true, preferredLocation: 'device', accessedBy: ['host', 'device'] });
  stream.prefetch(x);
  stream.launch(double, { threads: x.length }, { x });
  x.advise({ readMostly: false, preferredLocation: null, accessedBy: [] });
  x.view(0, 1024).advise({ preferredLocation: 'host' });
  stream.prefetch(x, 'host');
  assert.ok(await x.access('read', (array) => array.every((value) => value === 2)));
  assert.throws(() => stream.prefetch(stream.zeros('f32', 1)), /stream\.unified\(\)/);
  assert.throws(() => x.advise({ preferredLocation: 'gpu' }), /'device', 'host' or a device .*, not "gpu"/);
});

describe('pipeline', () => {
  const data = Float32Array.from({ length: 1003 }, (_, i) => i);
  const squares = data.map((value) => value * value);
  const square = (input) => input.asTensor().square();

  test('between pinned buffers, typed arrays, iterables and functions', async () => {
    const [from, to] = [gpu.main.pinned('f32', 1003), gpu.main.pinned('f32', 1003)];
    from.access('write', (array) => array.set(data));
    assert.equal(await pipeline(gpu, { from, to, chunkLength: 100 }, square), 1003);
    assert.deepEqual(await to.access('read', (array) => array.slice()), squares);
    const array = new Float32Array(1003);
    await pipeline(gpu, { from: data, to: array, chunkLength: 64, depth: 1 }, square);
    assert.deepEqual(array, squares);
    const seen = [];
    const inPlace = (x, { stream }) => {
      stream.launch(double, { threads: x.length }, { x });
      return x;
    };
    await pipeline(
      gpu,
      { from: [data.subarray(0, 2), data.subarray(2, 3)], to: (result, index) => seen.push([index, ...result]) },
      inPlace,
    );
    assert.deepEqual(seen, [
      [0, 0, 2],
      [1, 4],
    ]);
  });

  test('data far larger than the device passes through it', async () => {
    const small = await device({ memoryLimitBytes: 1 << 20 });
    function* chunks() {
      for (let i = 0; i < 200; i++) yield new Int32Array(16384).fill(i);
    }
    const total = small.zeros([], 'i32');
    await pipeline(small, { from: chunks() }, (input) => total.assign(input.asTensor().sum().add(total)));
    assert.equal(await total.item(), (16384 * 199 * 200) / 2);
    assert.ok((await small.memory()).liveBytes <= 512);
  });

  test('results are handed on while the source waits, and before its error', async () => {
    const seen = [];
    let handedOn;
    async function* feedback() {
      for (let value = 2; value < 200; value = seen.at(-1)) {
        const { opened, release } = gate();
        handedOn = release;
        yield Float32Array.of(value);
        await opened;
      }
      yield Float32Array.of(3);
      throw new Error('the source broke');
    }
    const to = ([value]) => handedOn(seen.push(value));
    await assert.rejects(pipeline(gpu, { from: feedback(), to }, square), /the source broke/);
    assert.deepEqual(seen, [4, 16, 256, 9]);
  });

  test('a fault, an abort or a result that does not fit ends it', async () => {
    const to = gpu.main.pinned('f32', 1003);
    const faulty = (x, { stream, index }) => {
      stream.launch(double, { threads: x.length + (index === 4 ? 1 : 0) }, { x });
      return x;
    };
    await assert.rejects(pipeline(gpu, { from: data, to, chunkLength: 100 }, faulty), {
      name: 'DeviceFault',
      index: 100,
    });
    await assert.rejects(pipeline(gpu, { from: data, signal: AbortSignal.abort() }, square), { name: 'AbortError' });
    await assert.rejects(pipeline(gpu, { from: data, to: new Float32Array(5) }, square), /do not fit the 5 elements/);
    await assert.rejects(
      pipeline(gpu, { from: data, to: new Int32Array(1003) }, square),
      /are f32, but "to" holds i32/,
    );
  });
});
