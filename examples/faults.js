// What a bad index, an abandoned read and an overdue kernel look like, and that the device outlives them.

import assert from 'node:assert/strict';
import { DeviceFault, kernel, open } from 'freshet';

const shift = kernel(
  { x: 'f32[]', y: 'f32[]' },
  ({ x, y }, t) => {
    y[t.global.x + 1] = x[t.global.x];
  },
  { name: 'shift' },
);
const dawdle = kernel(
  { ms: 'i64', y: 'f32[]' },
  ({ ms, y }, t) => {
    const end = t.clock() + ms * 1_000_000;
    for (let turn = 0; turn < 1e9 && t.clock() < end; turn++) y[0] = turn;
  },
  { name: 'dawdle' },
);

const gpu = await open(undefined, { watchdogMs: 500 });
gpu.onFault((fault) => console.log(`onFault: ${fault.message}`));
const stream = gpu.stream();
const x = stream.upload([1, 2, 3]);
const y = stream.zeros('f32', 3);

// The last thread's write is skipped. Only what depends on the launch rejects.
stream.launch(shift, { threads: 3 }, { x, y });
await assert.rejects(stream.download(y), { name: 'DeviceFault', argument: 'y', index: 3, bound: 3 });
console.log('x is sound:', await stream.download(x));
y.clearFault();
console.log('y, as the launch left it:', await stream.download(y));

// A signal ends the wait, not the work. The watchdog names a kernel while it still runs.
stream.launch(dawdle, { threads: 1 }, { ms: 1500, y });
const reader = new AbortController();
const abandoned = stream.download(y, { signal: reader.signal });
reader.abort();
await assert.rejects(abandoned, { name: 'AbortError' });
await assert.rejects(stream.download(y), { name: 'DeviceFault', kernel: 'dawdle' });

// While a kernel is overdue, close() rejects with its fault rather than wait for it.
await gpu.close().catch((error) => {
  if (!(error instanceof DeviceFault)) throw error;
  console.log(`Closed, leaving ${error.kernel} behind.`);
});
