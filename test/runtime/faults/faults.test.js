import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DeviceFault, kernel, OutOfMemory, open } from 'freshet';
import { device, withEnvironment } from '../../support/devices.js';
import { runProgram } from '../../support/program.js';

const gpu = await device();
const stream = gpu.main;
const read = async (buffer, on = stream) => [...(await on.download(buffer))];
const poke = kernel(
  { at: 'i32', y: 'f32[]' },
  ({ at, y }) => {
    y[at] = 1;
  },
  { name: 'poke' },
);
const twice = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => {
  y[t.global.x] = 2 * x[t.global.x];
});

function spoiled(on = stream, at = 4) {
  const y = on.zeros('f32', 4);
  on.launch(poke, { threads: 1 }, { at, y });
  return y;
}

test('a bad write is skipped and reported, and only what depends on it rejects', async () => {
  const other = gpu.stream();
  const all = stream.zeros('f32', 12);
  const [before, y, after] = [0, 4, 8].map((at) => all.view(at, 4));
  stream.launch(poke, { threads: 100_000 }, { at: 5, y });
  const [dependent, independent] = [other.empty('f32', 4), other.upload([1, 2, 3, 4])];
  other.launch(twice, { threads: 4 }, { x: y, y: dependent });
  other.launch(twice, { threads: 4 }, { x: independent, y: independent });
  const fault = await read(dependent, other).catch((error) => error);
  assert.ok(fault instanceof DeviceFault);
  assert.deepEqual([fault.kernel, fault.argument, fault.index, fault.bound], ['poke', 'y', 5, 4]);
  assert.match(fault.message, /faults\.test\.js:\d+.*\n\s+y\[at\] = 1;/);
  await assert.rejects(read(y), fault);
  assert.deepEqual(
    [await read(before), await read(after), await read(independent)],
    [
      [0, 0, 0, 0],
      [0, 0, 0, 0],
      [2, 4, 6, 8],
    ],
  );
});

test('a fill, a copy, a whole write or clearFault clears the mark; a partial write does not', async () => {
  const good = stream.upload([1, 2, 3, 4]);
  const clearers = [
    [(y) => stream.fill(y, 7), 7],
    [(y) => stream.copy(y, good), 1],
    [(y) => stream.launch(twice, { threads: 4 }, { x: good, y }), 2],
    [(y) => y.asTensor().assign(5), 5],
    [(y) => y.clearFault(), 0],
  ];
  for (const [clear, first] of clearers) {
    const y = spoiled();
    stream.launch(twice, { threads: 3 }, { x: good, y: y.view(1) });
    const early = read(y);
    clear(y);
    await assert.rejects(early, DeviceFault);
    assert.equal((await read(y))[0], first);
  }
  const y = spoiled();
  stream.launch(twice, { threads: 3 }, { x: good, y });
  await assert.rejects(read(y), DeviceFault);
});

test('memory that is used again carries no mark', async () => {
  const y = spoiled();
  await assert.rejects(read(y), DeviceFault);
  y.free();
  const again = stream.empty('f32', 4);
  stream.launch(poke, { threads: 1 }, { at: 0, y: again });
  assert.deepEqual(await read(again.view(0, 1)), [1]);
});

test('each of many faults finds its own data', async () => {
  const all = Array.from({ length: 300 }, (_, i) => spoiled(stream, i % 2 ? i + 4 : 0));
  const found = await Promise.all(
    all.map((y) =>
      read(y).then(
        () => 0,
        (fault) => fault.index,
      ),
    ),
  );
  assert.deepEqual(
    found,
    all.map((_, i) => (i % 2 ? i + 4 : 0)),
  );
});

test('a fault that nothing saw fails close; one that onFault saw does not', async () => {
  const careless = await open();
  spoiled(careless.main).free();
  await assert.rejects(careless.close(), { name: 'DeviceFault', index: 4 });
  const careful = await open();
  const seen = [];
  careful.onFault((fault) => seen.push(fault.index));
  spoiled(careful.main, 9);
  await careful.close();
  assert.deepEqual(seen, [9]);
});

test('a fault that nothing saw fails the process, which finishes its work and exits unasked', async () => {
  const { status, stderr } = await runProgram(`
    import { open } from 'freshet';
    const gpu = await open();
    gpu.tensor([1]).gather(gpu.tensor([3], { dtype: 'i32' }));
  `);
  assert.equal(status, 1);
  assert.match(stderr, /nothing saw this error[\s\S]*row index is out of range \(row 0, value 3, bound 1\)/);
});

test('an unseen fault turns an exit status of 0 into 1, and keeps any other, even as text', async () => {
  for (const [given, expected] of [
    ['0', 1],
    ['"0"', 1],
    ['"5"', 5],
  ]) {
    const { status } = await runProgram(`
      import { open } from 'freshet';
      const gpu = await open();
      gpu.tensor([1]).gather(gpu.tensor([3], { dtype: 'i32' }));
      process.exitCode = ${given};
    `);
    assert.equal(status, expected, given);
  }
});

test("under FRESHET_SYNC a fault carries its own call's stack", () =>
  withEnvironment({ FRESHET_SYNC: '1' }, async (slow) => {
    const y = slow.main.zeros('f32', 4);
    (function innocent() {
      slow.stream().launch(poke, { threads: 1 }, { at: 0, y });
    })();
    (function culprit() {
      slow.main.launch(poke, { threads: 1 }, { at: 4, y });
    })();
    const { stack } = await slow.main.download(y).catch((fault) => fault);
    assert.match(
      stack.split('\n').find((line) => /^ {4}at /.test(line)),
      /culprit .*faults\.test\.js/,
    );
    assert.doesNotMatch(stack, /innocent/);
  }));

test('out of memory names the sizes, rejects what depends on it, and leaves the device usable', async () => {
  const small = await device({ memoryLimitBytes: 8 << 20 });
  const held = small.main.zeros('u8', 6 << 20);
  const sum = small
    .zeros([1 << 20])
    .add(1)
    .sum();
  await assert.rejects(sum.item(), (error) => {
    assert.ok(error instanceof OutOfMemory && error instanceof DeviceFault);
    assert.match(error.message, /asked for 4 MiB \(4194304 bytes\) with 6(\.\d+)? MiB in use/);
    return true;
  });
  small.onFault(() => {});
  held.free();
  assert.equal(
    await small
      .full([1 << 20], 1)
      .sum()
      .item(),
    1 << 20,
  );
  await assert.rejects(stream.download(stream.zeros('f32', 2 ** 40)), /asked for 4 TiB/);
  assert.equal(await gpu.tensor([2]).square().item(), 4);
});

test('the device itself runs out, and recovers', async () => {
  const huge = Math.floor(gpu.info.memoryBytes / 2 ** 21) * 2 ** 21;
  const held = stream.zeros('u8', 1 << 22);
  await assert.rejects(stream.download(stream.zeros('u8', huge).view(0, 1)), OutOfMemory);
  assert.deepEqual(await read(held.view(0, 1)), [0]);
});
