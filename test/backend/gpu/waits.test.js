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
