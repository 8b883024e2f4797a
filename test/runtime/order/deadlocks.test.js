// A function that waits for the work which it is holding up gets an error, and not a hang.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { open, pipeline } from 'freshet';
import { device } from '../../support/devices.js';
import { runProgram } from '../../support/program.js';

const gpu = await device();
const STUCK = /waits for work that cannot start until it has settled/;

describe('while the program has other things to do, as a server has', { concurrency: true }, () => {
  const stuck = {
    'a callback that reads on its own stream': (on, x) => on.callback(() => on.download(x)),
    'a callback that does so later': (on, x) => on.callback(() => sleep(5).then(() => on.download(x))),
    'a callback that awaits finished()': (on) => on.callback(() => on.finished()),
    'a callback that awaits an event': (on) => on.callback(() => on.record().finished()),
    'a callback that awaits another': (on) => on.callback(() => on.callback(() => {})),
    'a callback that reads what it writes': (on, x) => on.callback(() => gpu.stream().download(x), { writes: [x] }),
    'an access that reads its buffer': (on, x) => x.access('write', () => on.download(x)),
    'an access within an access': (_, x) => x.access('readwrite', () => x.access('read', () => {})),
    "a write's source that reads the target": (on, x) =>
      on.write(x, { [Symbol.asyncIterator]: () => ({ next: async () => ({ value: await on.download(x) }) }) }),
    "a pipeline's stage that reads its target": (_, x) =>
      pipeline(gpu, { from: Float32Array.of(1), to: x }, (input, { stream }) => {
        stream.copy(input, x);
        return input;
      }),
    "a long pipeline's stage that does": (_, x) => {
      const to = x.stream.pinned('f32', 8);
      return pipeline(gpu, { from: new Float32Array(8), to, chunkLength: 1 }, (input, { stream }) => {
        stream.copy(input, to.view(0, 1));
        return input;
      });
    },
    'a callback that awaits items in a helper': (on, x) => {
      const total = async () => (await Promise.all([x.asTensor().item(), sleep(1)]))[0];
      return on.callback(async () => (await total()) + 1);
    },
    'a callback that awaits a streamed write': (on, x) => on.callback(() => on.write(x, new Set([Float32Array.of(1)]))),
    "a generator that reads its write's target": (on, x) =>
      on.write(
        x,
        (async function* () {
          yield await on.download(x);
        })(),
      ),
    'a callback that awaits ready': (on, x) =>
      on.callback(() => {
        for (let i = 0; i < 5000; i++) on.fill(x, i);
        return on.ready;
      }),
    'a callback in a graph': (on, x) => {
      gpu.graph(() => void on.callback(() => on.download(x), { writes: [x] })).launch({}, { stream: on });
      return on.download(x);
    },
  };
  for (const [name, hang] of Object.entries(stuck)) {
    // Its stages read the target while its pieces write it. The double's checker ends the device for that.
    const skip =
      name.includes('long pipeline') && process.env.FRESHET_DOUBLE !== undefined && 'the mistake is also a race';
    test(`${name} fails, and the stream goes on`, { skip }, async () => {
      const alive = setInterval(() => {}, 1000);
      const on = gpu.stream();
      await assert.rejects(async () => hang(on, on.pinned('f32', 1)), STUCK).finally(() => clearInterval(alive));
      assert.deepEqual(await on.download(on.upload([3])), Float32Array.of(3));
    });
  }

  test("a failed pipeline's late pieces do not overwrite what comes after it", async () => {
    const cpu = await open('cpu', { schedule: 'adversarial', seed: 1 });
    const to = cpu.main.pinned('f32', 1);
    const stage = (input, { stream }) => {
      stream.copy(input, to);
      return input.asTensor().mul(0);
    };
    const alive = setInterval(() => {}, 1000);
    await assert
      .rejects(pipeline(cpu, { from: Float32Array.of(1), to }, stage), STUCK)
      .finally(() => clearInterval(alive));
    cpu.main.fill(to, 7);
    await cpu.main.finished();
    await sleep(50);
    assert.deepEqual(await cpu.main.download(to), Float32Array.of(7));
    await cpu.close();
  });

  test('a slow callback does not, though the program waits behind it and it uses another stream', async () => {
    const [on, other] = [gpu.stream(), gpu.stream()];
    const slow = on.callback(() => other.download(other.upload([1])).then(() => sleep(1800, 'done')));
    assert.deepEqual(await Promise.all([slow, on.finished()]), ['done', undefined]);
  });

  test('nor does one that asks for a later result, and leaves it to the program', async () => {
    const on = gpu.stream();
    let later;
    await on.callback(async () => {
      later = on.download(on.upload([2])).then(([value]) => value);
      await sleep(1800);
    });
    assert.equal(await later, 2);
  });

  test("nor a write's slow source that does", async () => {
    const on = gpu.stream();
    const x = on.empty('f32', 1);
    let later;
    async function* source() {
      later = on.download(x);
      yield await sleep(1800, Float32Array.of(4));
    }
    await on.write(x, source());
    assert.deepEqual(await later, Float32Array.of(4));
  });

  test('with nothing else to run, a callback that can never settle fails', async () => {
    const { stdout, stderr, status } = await runProgram(`import { open } from 'freshet';
      const { main } = await open();
      const called = main.callback(() => later);
      const later = main.download(main.upload([1]));
      console.log(await called.catch((error) => error.message), (await later)[0]);`);
    assert.match(stdout, /^A callback can never settle.* 1$/, stderr);
    assert.equal(status, 0);
  });

  test('but not while a read that holds it up may yet be given up', async () => {
    const { stdout, stderr } = await runProgram(`import { open } from 'freshet';
      const { main } = await open();
      const called = main.callback(() => later.catch((error) => error.name));
      const later = main.download(main.upload([1]), { signal: AbortSignal.timeout(1200) });
      console.log(await called);`);
    assert.equal(stdout, 'TimeoutError', stderr);
  });
});
