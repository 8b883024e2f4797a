import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { kernel, scope } from 'freshet';
import { device } from '../../support/devices.js';
import { foreignLibrary } from '../../support/foreign.js';
import { runProgram } from '../../support/program.js';

const gpu = await device();
const onCpu = gpu.kind === 'cpu';
const library = onCpu ? undefined : foreignLibrary(gpu);
const crawl = kernel({ rounds: 'i32', x: 'f32[]' }, ({ rounds, x }, t) => {
  let value = x[t.global.x];
  for (let i = 0; i < rounds; i++) value = Math.sqrt(value * value);
  x[t.global.x] = value + 1;
});

test('the CPU device says that it has nothing to share', { skip: !onCpu && 'this device has' }, () => {
  for (const use of [
    () => gpu.stream({ handle: 16n }),
    () => gpu.main.adopt(16n, 'f32', 1),
    () => gpu.main.lend([], () => {}),
  ]) {
    assert.throws(use, /no stream handles or device pointers/);
  }
});

describe('beside another CUDA library', { skip: onCpu && 'needs a GPU' }, () => {
  test("a launcher with temporaries is right 1,000 times on a caller's stream, behind a slow kernel", async () => {
    const [handle, pointer] = [library.createStream(), library.allocate(4 * 256)];
    const stream = gpu.stream({ handle });
    const data = stream.adopt(pointer, 'f32', 256);
    for (let round = 0; round < 1000; round++) {
      library.launch(handle, { to: pointer, length: 256, ms: 0.5, add: round });
      scope(() => {
        const x = data.asTensor([16, 16]);
        x.assign(x.add(1).sum(0).add(x.max()));
      });
      await stream.lend([data], () => {});
      assert.deepEqual(new Set(library.read(handle, pointer, 256)), new Set([17 * round + 16]));
    }
  });

  test('adopted memory is used after the work that fills it, even off a boundary', async () => {
    const [handle, pointer] = [library.createStream(), library.allocate(4 * 16385)];
    await gpu.zeros([16384]).add(1).read();
    library.launch(handle, { to: pointer + 4n, length: 16384, ms: 100, add: 6 });
    const x = gpu.main.adopt(pointer + 4n, 'f32', 16384, { after: handle }).asTensor();
    assert.deepEqual(new Set(await x.add(1).read()), new Set([7]));
    assert.throws(() => gpu.main.adopt(pointer + 8n, 'f32', 1), /adopted already/);
    await assert.rejects(gpu.main.download(gpu.main.adopt(4096n, 'f32', 4)), /do not lie in one allocation/);
  });

  test('lent memory is ordered both when it goes and when it comes back', async () => {
    const [ours, reader] = [gpu.stream(), gpu.stream()];
    for (const options of [{}, { stream: library.createStream() }]) {
      const x = ours.upload([1, 2]);
      ours.launch(crawl, { threads: 2 }, { rounds: 1e6, x });
      const lent = ours.lend(
        [x],
        ({ stream, pointers: [to] }) => library.launch(stream, { to, from: to, length: 2, ms: 50, add: 10 }),
        options,
      );
      assert.deepEqual([...(await reader.download(x))], [12, 13]);
      await lent;
    }
  });

  test('a crash in its code rejects all that is pending, and nothing hangs', async () => {
    const { status, stdout } = await runProgram(`
      import { open } from 'freshet';
      import { foreignLibrary } from './test/support/foreign.js';
      const gpu = await open();
      const library = foreignLibrary(gpu);
      const x = gpu.main.zeros('f32', 1);
      gpu.main.lend([x], ({ stream }) => library.launch(stream, { to: 256n, length: 1, ms: 20 }));
      const results = await Promise.allSettled([gpu.main.download(x), gpu.main.finished()]);
      console.log(results.map(({ reason }) => reason?.name).join());
      await gpu.close();
    `);
    assert.deepEqual([stdout, status], ['DeviceLost,DeviceLost', 0]);
  });
});
