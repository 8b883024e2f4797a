// Two devices in one process: copies, borrowing, waits and faults, with direct access and through the host.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { DeviceFault, kernel, valueAndGrad } from 'freshet';
import { pair } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const poke = kernel(
  { at: 'i32', y: 'i32[]' },
  ({ at, y }) => {
    y[at] = 1;
  },
  { name: 'poke' },
);
const step = kernel({ add: 'i32', y: 'i32[]' }, ({ add, y }, t) => {
  y[t.global.x] = (y[t.global.x] * 3 + add) % 1009;
});
const read = async (buffer) => [...(await buffer.stream.download(buffer))];
const ints = (stream, values) => stream.upload(Int32Array.from(values));

const [direct, staged] = [await pair(), await pair({ FRESHET_PEERS: '0' })];

for (const [route, [a, b]] of Object.entries({ direct, staged })) {
  describe(`${route} copies`, () => {
    test('the matrix says which route is taken', () => {
      assert.deepEqual([a.reaches(b), b.reaches(a), a.reaches(a)], [route === 'direct', route === 'direct', true]);
    });

    test('random kernels, copies and frees on two devices give the results of program order', async () => {
      const streams = [a.main, a.stream(), b.main, b.stream()];
      for (let seed = 1; seed <= 6; seed++) {
        const pick = seeded(seed).below;
        const model = streams.map((_, i) => [i, i + 1, i + 2, i + 3]);
        const buffers = streams.map((stream, i) => ints(stream, model[i]));
        for (let turn = 0; turn < 40; turn++) {
          const [i, j, add] = [pick(4), pick(4), pick(100)];
          const stream = streams[(i & 2) + pick(2)];
          if (i === j || add < 30) {
            stream.launch(step, { threads: 4 }, { add, y: buffers[i] });
            model[i] = model[i].map((value) => (value * 3 + add) % 1009);
            continue;
          }
          stream.copy(buffers[i].view(1, 3), buffers[j].view(0, 3));
          model[i] = [model[i][0], ...model[j].slice(0, 3)];
          if (add < 80) continue;
          buffers[j].free();
          model[j] = [add, add, add, add];
          buffers[j] = ints(streams[j], model[j]);
        }
        assert.deepEqual(await Promise.all(buffers.map(read)), model, `seed ${seed}`);
        for (const buffer of buffers) buffer.free();
      }
    });

    test('a copy of many pages arrives whole', async () => {
      const data = Int32Array.from({ length: 5_000_003 }, (_, i) => i * 7);
      const [source, target] = [a.main.upload(data), b.main.empty('i32', data.length)];
      b.main.copy(target, source);
      source.free();
      assert.ok(Buffer.from((await b.main.download(target)).buffer).equals(Buffer.from(data.buffer)));
      target.free();
    });

    test('a fault follows the data to the other device, and spoils nothing else there', async () => {
      const [spoiled, copy, apart] = [a.main.zeros('i32', 4), b.main.zeros('i32', 4), ints(b.main, [5])];
      a.main.launch(poke, { threads: 1 }, { at: 9, y: spoiled });
      b.main.copy(copy, spoiled);
      b.main.launch(step, { threads: 4 }, { add: 1, y: copy });
      await assert.rejects(read(copy), (error) => error instanceof DeviceFault && error.kernel === 'poke');
      assert.deepEqual(await read(apart), [5]);
      b.main.copy(copy, ints(a.main, [1, 2, 3, 4]));
      assert.deepEqual(await read(copy), [1, 2, 3, 4]);
    });

    test('a tensor moves with its strides resolved, and its gradient comes back', async () => {
      const x = a.tensor([
        [1, 2],
        [3, 4],
      ]);
      const moved = x.transpose().to(b);
      assert.deepEqual([moved.device, [...(await moved.read())]], [b, [1, 3, 2, 4]]);
      const [, grad] = valueAndGrad((v) => v.to(b).mul(v.to(b)).sum().to(a))(x);
      assert.deepEqual([grad.device, [...(await grad.read())]], [a, [2, 4, 6, 8]]);
    });
  });
}

const [a, b] = direct;

test("a kernel changes borrowed memory between its owner's kernels", async () => {
  const y = ints(a.main, [1, 2]);
  a.main.launch(step, { threads: 2 }, { add: 1, y });
  b.main.borrow(y, 'readwrite', (borrowed) => b.main.launch(step, { threads: 2 }, { add: 2, y: borrowed }));
  a.main.launch(step, { threads: 2 }, { add: 3, y });
  assert.deepEqual(await read(y), [45, 72]);
});

test("a borrower's fault marks the owner's buffer", async () => {
  const y = a.main.zeros('i32', 2);
  b.main.borrow(y, 'readwrite', (borrowed) => b.main.launch(poke, { threads: 1 }, { at: 2, y: borrowed }));
  await assert.rejects(read(y), (error) => error instanceof DeviceFault && error.kernel === 'poke');
});

test('memory borrowed for reading cannot be written, kept, or reached without access', async () => {
  const y = ints(a.main, [1, 2]);
  assert.throws(() => b.main.borrow(y, 'read', (borrowed) => b.main.fill(borrowed, 0)), /read/);
  const kept = b.main.borrow(y, 'read', (borrowed) => borrowed);
  assert.throws(() => b.main.download(kept), /freed/);
  assert.throws(() => staged[1].main.borrow(staged[0].main.zeros('i32', 1), 'read', () => {}), /cannot reach/);
  assert.deepEqual(await read(y), [1, 2]);
});

test("a stream waits for another device's event", async () => {
  const order = [];
  const first = a.main.callback(async () => {
    await new Promise((resolve) => setTimeout(resolve, 30));
    order.push('first');
  });
  b.main.wait(a.main.record());
  await Promise.all([first, b.main.callback(() => order.push('second'))]);
  assert.deepEqual(order, ['first', 'second']);
});

test('unified memory is advised and prefetched for each device, and keeps its values', async () => {
  const shared = a.main.unified('i32', 2);
  a.main.fill(shared, 4);
  shared.advise({ preferredLocation: b, accessedBy: [a, b] });
  a.main.prefetch(shared, b);
  b.main.borrow(shared, 'readwrite', (y) => b.main.launch(step, { threads: 2 }, { add: 1, y }));
  assert.deepEqual(await read(shared), [13, 13]);
  assert.throws(() => a.main.prefetch(shared, 'elsewhere'), /a device of the buffer's kind/);
});
