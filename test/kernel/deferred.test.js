// Kernels that declare what they write, and so are compiled by the device thread.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { device } from '../support/devices.js';

const gpu = await device();
const stream = gpu.main;
const defers = { skip: !gpu.context.timeline.defers && 'here a kernel is compiled at its launch' };

const pick = (writes) =>
  kernel(
    { x: 'i32[]', at: 'i32', y: 'i32[]' },
    ({ x, at, y }, t, { squared }) => {
      y[t.global.x] = squared(x[at]);
    },
    { name: 'pick', writes, helpers: { squared: (value) => value * value } },
  );

test('it runs without being compiled on this thread, and a fault still names its line', defers, async (t) => {
  const code = pick(['y']);
  const compiled = t.mock.getter(Object.getPrototypeOf(code.header), 'program');
  const [x, y] = [stream.upload(Int32Array.of(3, 4)), stream.zeros('i32', 1)];
  stream.launch(code, { threads: 1 }, { x, at: 1, y });
  assert.deepEqual([...(await stream.download(y)), compiled.mock.callCount()], [16, 0]);
  stream.launch(code, { threads: 1 }, { x, at: 2, y });
  await assert.rejects(stream.download(y), { kernel: 'pick', index: 2, line: 16, file: import.meta.filename });
});

test('a write that it has not declared is a fault, alone or in a graph, and the device goes on', defers, async () => {
  const code = pick(['x']);
  for (const inGraph of [false, true]) {
    const [x, y] = [stream.upload(Int32Array.of(3)), stream.zeros('i32', 1)];
    const launch = () => stream.launch(code, { threads: 1 }, { x, at: 0, y });
    if (inGraph) gpu.graph(launch).launch();
    else launch();
    await assert.rejects(stream.download(x), { name: 'DeviceFault', message: /It writes y, which its option/ });
    assert.deepEqual([...(await stream.download(y))], [0]);
  }
});
