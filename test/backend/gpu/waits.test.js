// The waits that reach the driver, as the checker behind the driver's double sees them.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DeviceLost, kernel } from 'freshet';
import { Control } from '../../double/control.js';
import { openDouble } from '../../double/open.js';

const step = kernel({ x: 'i32[]', y: 'i32[]' }, ({ x, y }, t) => {
  y[t.global.x] = 2 * x[t.global.x] + 1;
});

/** Each enqueues work on two streams, or in a graph, whose result needs the wait that it is named for. */
const HAZARDS = {
  'read after write'(first, second, [x, y, z]) {
    first.launch(step, { threads: 4 }, { x, y });
    second.launch(step, { threads: 4 }, { x: y, y: z });
    return [z, 3];
  },
  'write after read'(first, second, [x, y]) {
    first.launch(step, { threads: 4 }, { x, y });
    second.fill(x, 9);
    return [y, 1];
  },
  'write after write'(first, second, [x, y]) {
    first.fill(y, 9);
    second.launch(step, { threads: 4 }, { x, y });
    return [y, 1];
  },
  'an edge of a graph'(first, second, arrays) {
    let outcome;
    first.device
      .graph(() => {
        outcome = HAZARDS['read after write'](first, second, arrays);
      })
      .launch({}, { stream: first });
    return outcome;
  },
};

/** The device runs nothing until it has been given all the work, so that no wait is spared for its being done. */
async function run(hazard, drops) {
  const control = new Control();
  const gpu = await openDouble('h100', { control, drops });
  try {
    const [first, second] = [gpu.stream(), gpu.stream()];
    const arrays = [0, 1, 2].map(() => first.zeros('i32', 4));
    // Loading a kernel, or its overlapped variant, would finish what is held.
    first.launch(step, { threads: 4 }, { x: arrays[0], y: arrays[2] });
    await first.finished();
    const submitted = async () => Object.values((await gpu.counts()).commands).reduce((a, b) => a + b);
    const before = await submitted();
    control.paused = 1;
    const [result, value] = HAZARDS[hazard](first, second, arrays);
    while ((await submitted()) < before + (hazard.includes('graph') ? 1 : 2));
    control.paused = 0;
    await Promise.all([first.finished(), second.finished()]);
    assert.deepEqual([...(await first.download(result))], [value, value, value, value]);
  } finally {
    await gpu.close().catch(() => {});
  }
}

for (const hazard of Object.keys(HAZARDS)) {
  test(`${hazard} is ordered, and the checker finds it if the driver is not told`, async () => {
    await run(hazard);
    const drops = hazard.includes('graph') ? 'edges' : 'cuStreamWaitEvent';
    const found = (error) => error instanceof DeviceLost && /the checker finds a \w+-after-/.test(error.message);
    await assert.rejects(run(hazard, drops), found);
  });
}

test('matmuls of a graph that share a workspace take turns', async () => {
  const gpu = await openDouble('h100');
  const matrices = [1, 2, 3, 4].map((value) => gpu.full([64, 512], value));
  const results = gpu.graph(() => matrices.map((x) => x.matmul(x.transpose()))).launch();
  assert.deepEqual(await Promise.all(results.map(async (y) => (await y.read())[0])), [512, 2048, 4608, 8192]);
  await gpu.close();
});

test("another library's stream waits for what it is lent, and is waited for in turn", async () => {
  const control = new Control();
  const gpu = await openDouble('h100', { control });
  // A manual stream derives no waits, so it can play the other library's.
  const [ours, theirs] = [gpu.stream({ ordering: 'manual' }), gpu.stream({ ordering: 'manual' })];
  const [x, y] = [ours.zeros('i32', 4), ours.zeros('i32', 4)];
  ours.launch(step, { threads: 4 }, { x, y });
  await ours.finished();
  const handle = await theirs.lend([], ({ stream }) => stream);
  const launched = async (count) => {
    while ((await gpu.counts()).commands.Launch < count);
  };
  control.paused = 1;
  ours.launch(step, { threads: 4 }, { x: y, y: x });
  const use = () => {
    theirs.launch(step, { threads: 4 }, { x, y });
    return launched(3);
  };
  await ours.lend([], use, { stream: handle });
  ours.launch(step, { threads: 4 }, { x: y, y: x });
  await launched(4);
  control.paused = 0;
  assert.deepEqual([...(await ours.download(x))], [15, 15, 15, 15]);
  await gpu.close();
});

test('adopted memory is used only after the work of the stream that it came from', async () => {
  const control = new Control();
  const gpu = await openDouble('h100', { control });
  const [ours, theirs] = [gpu.stream({ ordering: 'manual' }), gpu.stream({ ordering: 'manual' })];
  const [x, y] = [theirs.zeros('i32', 4), theirs.zeros('i32', 4)];
  theirs.launch(step, { threads: 4 }, { x, y });
  const { stream, pointers } = await theirs.lend([x], (loan) => loan);
  await theirs.finished();
  control.paused = 1;
  theirs.launch(step, { threads: 4 }, { x: y, y: x });
  while ((await gpu.counts()).commands.Launch < 2);
  const result = ours.download(ours.adopt(pointers[0], 'i32', 4, { after: stream }));
  while ((await gpu.counts()).commands.Copy < 1);
  control.paused = 0;
  assert.deepEqual([...(await result)], [3, 3, 3, 3]);
  await gpu.close();
});
