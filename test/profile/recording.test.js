// What a profiled device records of real programs.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { compile, kernel, open, whileLoop } from 'freshet';
import { Recorder } from '../../dist/backend/thread/profiling/recorder.js';
import { ScheduledStream } from '../../dist/backend/thread/scheduled-stream.js';
import { Kind } from '../../dist/command/command.js';
import { loadDevices } from '../../dist/profile/load.js';
import { variablesFor } from '../double/open.js';
import { fileOf, folderOf } from '../io/scratch.js';
import { withEnvironment } from '../support/devices.js';
import { runProgram } from '../support/program.js';

async function profileOf(body, variables) {
  const folder = folderOf();
  await withEnvironment({ FRESHET_PROFILE: folder, ...variables }, body);
  return (await loadDevices(folder)).devices[0];
}

const namesOn = ({ commands }) => commands.map(({ work }) => work.name);
const rowNamed = ({ rows }, name) =>
  rows.find((row) => row.name === name) ?? assert.fail(`${name}: ${rows.map((row) => row.name)}`);
const double = kernel(
  { x: 'f32[]' },
  ({ x }, t) => {
    x[t.global.x] *= 2;
  },
  { name: 'double' },
);

test('spans keep the order of their streams, with waits, callbacks and memory', async () => {
  const device = await profileOf(async (gpu) => {
    const [copy, work] = [gpu.stream(), gpu.stream()];
    let release;
    const held = new Promise((resolve) => {
      release = resolve;
    });
    // The hold makes sure that the upload is unfinished when the launch needs it.
    copy.callback(() => held.then(() => sleep(25)));
    const x = copy.upload(new Float32Array(1 << 18).fill(3));
    work.launch(double, { threads: x.length }, { x });
    const y = work.empty('f32', x.length);
    work.copy(y, x);
    const result = copy.download(y);
    release();
    assert.equal((await result).at(-1), 6);
  });
  const [copy, work] = device.tracks;
  assert.deepEqual(
    [namesOn(copy), namesOn(work)],
    [
      ['host callback', 'upload', 'download'],
      ['double', 'copy on device'],
    ],
  );
  assert.deepEqual(device.waits.map(({ from, to }) => `${from.work.name} > ${to.work.name}`).sort(), [
    'copy on device > download',
    'upload > double',
  ]);
  // A GPU's clock is matched to the host's within some microseconds.
  for (const { from, to } of device.waits) assert.ok(from.end <= to.start + 50);
  for (const { arrived, submitted, start } of work.commands) assert.ok(arrived <= submitted && arrived <= start + 50);
  assert.ok(work.gaps.some(({ cause }) => cause === 'stream'));
  assert.deepEqual([device.peakBytes, device.memory.at(-1).bytes], [2 << 20, 0]);
  assert.deepEqual(
    ['upload', 'copy on device', 'double'].map((name) => rowNamed(device, name).bytes),
    [1 << 20, 2 << 20, 2 << 20],
  );
  const { file, operations, registers, occupancy } = rowNamed(device, 'double');
  assert.deepEqual([file.endsWith('recording.test.js'), operations], [true, 1 << 18]);
  assert.ok(device.info.kind === 'cpu' ? registers === undefined : registers > 0 && occupancy > 0);
});

for (const blas of ['1', '0']) {
  test(`products and convolutions have exact counts, with FRESHET_BLAS=${blas}`, async () => {
    const device = await profileOf(
      async (gpu) => {
        await gpu
          .zeros([3, 16, 32])
          .matmul(gpu.zeros([3, 32, 8]))
          .read();
        await gpu
          .zeros([2, 4, 9, 9])
          .conv2d(gpu.zeros([6, 4, 3, 3]), { stride: 2 })
          .read();
      },
      { FRESHET_BLAS: blas },
    );
    const counts = (name) =>
      ['operations', 'bytes', 'precision', 'estimated'].map((key) => rowNamed(device, name)[key]);
    assert.deepEqual(counts('matmul f32 3 of 16x32 @ 32x8'), [
      2 * 3 * 16 * 32 * 8,
      12 * (512 + 256 + 128),
      'f32',
      undefined,
    ]);
    assert.deepEqual(counts('convolution f32 2x4x9x9, 6 filters of 3x3, stride 2x2'), [
      2 * (2 * 6 * 4 * 4) * 36,
      4 * (648 + 216 + 192),
      'f32',
      undefined,
    ]);
  });
}

for (const detail of ['kernels', 'graphs']) {
  test(`graphs and their loops are recorded in the detail of ${detail}, and compute the same`, async () => {
    const device = await profileOf(
      async (gpu) => {
        const x = gpu.tensor([1, 2]);
        const twice = gpu.graph(function twice() {
          for (let i = 0; i < 2; i++) gpu.main.launch(double, { threads: 2 }, { x });
        }, {});
        for (let i = 0; i < 3; i++) twice.launch();
        const grow = compile((start) =>
          whileLoop(
            (v) => v.sum().lt(5000),
            (v) => v.mul(3),
            start,
          ),
        );
        assert.deepEqual([...(await grow(x).read())], [64 * 27, 128 * 27]);
      },
      { FRESHET_PROFILE_DETAIL: detail },
    );
    assert.equal(rowNamed(device, 'twice (2 nodes)').calls, 3);
    assert.equal(rowNamed(device, 'twice (2 nodes)').operations, 4);
    if (detail === 'graphs' || device.info.kind === 'hip') return assert.deepEqual(device.tracks[0].nodeRows, []);
    assert.equal(rowNamed(device, 'double').calls, 6);
    assert.ok(device.rows.some(({ name, calls }) => /^fused.*mul/.test(name) && calls === 3));
  });
}

test('on a GPU, every eighth launch of a graph with parallel branches runs one node at a time', async () => {
  const { tracks } = await profileOf(async (gpu) => {
    const [x, y] = [1, 3].map((value) => gpu.main.upload(new Float32Array(4).fill(value)));
    const graphOf = (...arrays) =>
      gpu.graph(() => {
        for (const x of arrays) gpu.main.launch(double, { threads: 4 }, { x });
      });
    const [parallel, chain] = [graphOf(x, y), graphOf(x, x)];
    for (let i = 0; i < 10; i++) parallel.launch();
    for (let i = 0; i < 2; i++) chain.launch();
    assert.deepEqual([(await gpu.main.download(x))[0], (await gpu.main.download(y))[0]], [2 ** 14, 3 * 2 ** 10]);
  }, variablesFor('h100'));
  const launches = tracks[0].commands.filter(({ nodes }) => nodes);
  assert.equal(launches.map(({ serial }) => Number(serial)).join(''), '010000000100');
  const inTurn = launches.map(({ nodes: [first, second] }) => Number(second.start > first.start));
  assert.equal(inTurn.join(''), '010000000111');
});

test('a stream that is parked for memory says so', async () => {
  const folder = folderOf();
  process.env.FRESHET_PROFILE = folder;
  const opening = open(undefined, { memoryLimitBytes: 6 << 20 });
  delete process.env.FRESHET_PROFILE;
  const gpu = await opening;
  const other = gpu.stream();
  const first = other.zeros('f32', 1 << 20);
  await other.finished();
  // The hold lasts until the device thread has answered a question that was asked after the allocation.
  const held = other.callback(() => gpu.memory().then(() => sleep(30)), { writes: [first] });
  other.free();
  gpu.main.zeros('f32', 5 << 18);
  await held;
  await gpu.close();
  const [main] = (await loadDevices(folder)).devices[0].tracks;
  assert.ok(
    main.gaps.some(({ cause }) => cause === 'memory'),
    JSON.stringify(main.gaps),
  );
});

test('each device of each process leaves its profile, though none is closed and one is killed', async () => {
  const folder = folderOf();
  const work = `
    const { open } = await import('freshet');
    const gpu = await open();
    await gpu.main.download(gpu.main.zeros('f32', 8));`;
  const { status } = await runProgram(
    `${work}
    await open();
    const { spawnSync } = await import('node:child_process');
    spawnSync(process.execPath, ['--input-type=module', '--eval', ${JSON.stringify(`${work} process.kill(process.pid, 'SIGKILL');`)}]);
    process.exit(7);`,
    { FRESHET_PROFILE: folder },
  );
  assert.equal(status, 7);
  const { devices } = await loadDevices(folder);
  assert.deepEqual(
    devices.map(({ tracks }) => tracks.flatMap(namesOn)),
    [['fill', 'download'], [], ['fill', 'download']],
  );
  assert.equal(new Set(devices.map(({ name }) => name)).size, 3);
});

test('recording stops at its limit, and commands still run', async () => {
  const folder = folderOf();
  // Each command reports as many nodes as, with its own span, take a quarter of the limit.
  const timing = { startUs: 0, endUs: 1, nodes: new Array(249_999).fill({ node: 0, startUs: 0, endUs: 1 }) };
  const pending = [];
  let submitted = 0;
  const stopwatch = {
    time: (_stream, submit, _position, done) => pending.push(done) && submit(),
    collect: () => pending.splice(0).forEach((done) => void done(timing)),
  };
  const recorder = new Recorder({ info: { name: 'cpu' }, stopwatch }, {}, {}, { folder, detail: 'kernels' });
  const [stream, label] = [new ScheduledStream(0), { kind: 'fill', name: 'fill' }];
  for (let i = 0; i < 6; i++) {
    recorder.arrived(stream);
    recorder.time(stream, label, { accesses: [], values: [] }, () => submitted++);
    recorder.finished(stream);
  }
  recorder.close();
  const [device] = (await loadDevices(folder)).devices;
  assert.deepEqual([submitted, device.spans], [6, 4]);
  assert.match(
    device.notes.join(),
    /Recording stopped after .* at the limit of 1,000,000 spans\. Profile a shorter run\.$/,
  );
});

test('streams whose end is known only through a chain of waits keep their spans', async () => {
  const folder = folderOf();
  // As on a GPU, a span may share its end with later ones, and cannot be read until that run is interrupted.
  const stopwatch = {
    time: ({ open }, _submit, position, done) => open.push({ position, done }),
    interrupt: ({ open, ended }) => ended.push(...open.splice(0)),
    collect({ ended }, until) {
      while (ended[0]?.position <= until) ended.shift().done({ startUs: 0, endUs: 1 });
    },
  };
  const recorder = new Recorder({ info: { name: 'cpu' }, stopwatch }, {}, {}, { folder, detail: 'kernels' });
  const streams = Array.from({ length: 6 }, (_, id) => new ScheduledStream(id, { open: [], ended: [] }));
  const [first, second, closed, busy, unfinished, last] = streams;
  const add = (stream, awaits) => {
    recorder.arrived(stream);
    const packet = awaits
      ? { kind: Kind.Wait, target: awaits.id, values: [awaits.submitted] }
      : { kind: Kind.Fill, accesses: [], values: [] };
    if (!awaits) recorder.time(stream, { kind: 'fill', name: `fill ${stream.id}` }, packet);
    recorder.passed(Object.assign(stream, { awaits }), packet);
    stream.submitted++;
  };
  for (const stream of [first, closed, busy, unfinished]) add(stream);
  add(second, first);
  add(second);
  for (const source of [closed, busy, second, unfinished]) add(last, source);
  add(busy);
  // What its driver stream holds now stands for the work of that stream's next owner.
  closed.finished = 1;
  last.finished = 3;
  recorder.finished(last);
  recorder.close();
  const [{ tracks }] = (await loadDevices(folder)).devices;
  assert.deepEqual(tracks.flatMap(namesOn).sort(), ['fill 0', 'fill 1']);
});

test('bad settings are refused by name', async () => {
  const refused = (variables, message) =>
    assert.rejects(
      withEnvironment(variables, () => {}),
      message,
    );
  await refused(
    { FRESHET_PROFILE: folderOf(), FRESHET_PROFILE_DETAIL: 'all' },
    /FRESHET_PROFILE_DETAIL is 'kernels' or 'graphs'/,
  );
  await refused({ FRESHET_PROFILE: fileOf('a file') }, /its profile cannot be written/);
});
