import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, kernel, open } from 'freshet';
import { MemorySink } from '../../../dist/check/session.js';
import { device } from '../../support/devices.js';
import { runProgram } from '../../support/program.js';
import { sweep } from '../../support/random.js';
import { runRandomProgram } from './programs.js';

/** Keeps a device's findings away from FRESHET_CHECK, for tests that race on purpose. */
async function watched(name, options, body) {
  const sink = new MemorySink();
  const gpu = await open(name, { ...options, sink });
  try {
    await body(gpu, sink);
  } finally {
    await gpu.close();
  }
}

const HOSTILE = { schedule: 'adversarial', seed: 1 };

test('random programs give the serial result on this device', async () => {
  const gpu = await device();
  for (let seed = 0; seed < sweep(200); seed++) assert.ok(await runRandomProgram(gpu, seed), `seed ${seed}`);
});

test('random programs give it under the adversarial schedule, and the checker finds nothing', () =>
  watched('cpu', HOSTILE, async (gpu, sink) => {
    for (let seed = 0; seed < sweep(1000); seed++) {
      assert.ok(await runRandomProgram(gpu, seed), `seed ${seed}`);
      sink.ops.length = 0;
    }
    assert.deepEqual(sink.findings, []);
  }));

test('with derivation off, the checker and the schedule both expose the races', () =>
  watched('cpu', HOSTILE, async (gpu, sink) => {
    for (let seed = 0; seed < sweep(100); seed++) {
      const before = sink.findings.length;
      assert.equal(await runRandomProgram(gpu, seed, { ordering: 'manual' }), false, `seed ${seed}`);
      assert.ok(sink.findings.length > before, `seed ${seed}`);
    }
  }));

/** Replays a trace with sets of ancestors, and gives the waits that were not needed. */
function needlessWaits(ops) {
  const [known, events, touches] = [new Map(), new Map(), []];
  let host = new Set();
  const needless = [];
  let waits = [];
  const rangesOf = (op) => [
    ...(op.reads ?? []).map((range) => ({ ...range, writes: false })),
    ...[...(op.writes ?? []), ...(op.accumulates ?? [])].map((range) => ({ ...range, writes: true })),
    ...(op.name.startsWith('allocate') ? [{ buffer: op.name.slice(9), offset: 0, bytes: Infinity, writes: true }] : []),
  ];
  const clash = (a, b) =>
    a.buffer === b.buffer && (a.writes || b.writes) && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
  for (const op of ops.filter(({ stream }) => stream !== 'frees')) {
    if (op.op === 'sync') host = new Set([...host, ...events.get(op.event).before]);
    if (op.stream === undefined) continue;
    const mine = known.get(op.stream) ?? { before: new Set() };
    const before = new Set([...mine.before, ...host]);
    known.set(op.stream, { ...mine, before });
    if (op.op === 'record') {
      events.set(op.event, known.get(op.stream));
    } else if (op.op === 'wait') {
      const source = events.get(op.event);
      if (before.has(source.last)) needless.push({ ...op, why: 'already ordered' });
      waits.push(source.last);
      for (const earlier of source.before) before.add(earlier);
    } else {
      const id = touches.push(rangesOf(op)) - 1;
      for (const source of waits) {
        if (!touches[source].some((a) => touches[id].some((b) => clash(a, b))))
          needless.push({ ...op, why: 'no conflict' });
      }
      waits = [];
      known.set(op.stream, { before: before.add(id), last: id });
    }
  }
  return needless;
}

test('no wait is derived between commands that are already ordered or do not conflict', async () => {
  // Without free lists, the trace shows every block as a buffer of its own.
  process.env.FRESHET_FREE_LISTS = '0';
  const done = watched('cpu', HOSTILE, async (gpu, sink) => {
    let waits = 0;
    for (let seed = 0; seed < sweep(300); seed++) {
      const result = runRandomProgram(gpu, seed);
      const ops = sink.ops.slice();
      await result;
      await gpu.trim();
      sink.ops.length = 0;
      waits += ops.filter(({ op, stream }) => op === 'wait' && stream !== 'frees').length;
      assert.deepEqual(needlessWaits(ops), [], `seed ${seed}`);
    }
    assert.ok(waits > sweep(3000));
  });
  delete process.env.FRESHET_FREE_LISTS;
  await done;
});

test('a missing wait gives a wrong answer for every seed, and a finding that names both lines', async () => {
  for (let seed = 0; seed < 5; seed++) {
    await watched('cpu', { schedule: 'adversarial', seed }, async (gpu, sink) => {
      const [a, b] = [gpu.stream({ ordering: 'manual' }), gpu.stream({ ordering: 'manual' })];
      const x = a.empty('f32', 1);
      a.fill(x, 1);
      assert.deepEqual([...(await b.download(x))], [Number.NaN]);
      assert.deepEqual(
        sink.findings.map(({ kind }) => kind),
        ['read-after-write'],
      );
      const lines = JSON.stringify(sink.findings[0]).match(/ordering\.test\.js:\d+/g);
      assert.equal(new Set(lines).size, 3);
      await a.finished();
      a.fill(x, 2);
      b.wait(a.record());
      assert.deepEqual([[...(await b.download(x))], sink.findings.length], [[2], 1]);
    });
  }
});

test('the checker finds a race even when the writer happened to finish first', () =>
  watched(undefined, {}, async (gpu, sink) => {
    const [a, b] = [gpu.stream({ ordering: 'manual' }), gpu.stream({ ordering: 'manual' })];
    const x = a.zeros('f32', 1);
    while (a.state.unfinished.length > 0) await new Promise((resolve) => setTimeout(resolve, 1));
    await b.download(x);
    assert.deepEqual(
      sink.findings.map(({ kind }) => kind),
      ['read-after-write'],
    );
  }));

test('memory is poisoned when it is fresh and when it is used again, and the checker sees it read', () =>
  watched('cpu', HOSTILE, async (gpu, sink) => {
    const add = kernel({ total: 'f32[]' }, ({ total }, t) => void t.atomicAdd(total, 0, 1));
    for (let round = 0; round < 2; round++) {
      const total = gpu.main.empty('f32', 1);
      gpu.main.launch(add, { threads: 4 }, { total });
      assert.deepEqual([...(await gpu.main.download(total))], [Number.NaN]);
      gpu.main.fill(total, 0);
      total.free();
    }
    assert.deepEqual(
      sink.findings.map(({ kind }) => kind),
      ['uninitialized-read', 'uninitialized-read'],
    );
  }));

test('a manual stream is still safe from the earlier users of recycled memory', () =>
  watched('cpu', HOSTILE, async (gpu) => {
    const [a, b] = [gpu.stream({ ordering: 'manual' }), gpu.stream({ ordering: 'manual' })];
    const first = a.upload([1]);
    const read = a.download(first);
    first.free();
    b.fill(a.empty('f32', 1), 2);
    assert.deepEqual([...(await read)], [1]);
  }));

test("a graph's branches run in any order that its edges allow", () =>
  watched('cpu', HOSTILE, async (gpu, sink) => {
    const step = compile((x) => [1, 2, 3].map((by) => x.mul(by).matmul(x).matmul(x)).reduce((a, b) => a.add(b)));
    for (let i = 0; i < 20; i++)
      assert.deepEqual(
        [
          ...(await step(
            gpu.tensor([
              [1, 1],
              [0, 1],
            ]),
          ).read()),
        ],
        [6, 18, 0, 6],
      );
    assert.deepEqual(sink.findings, []);
  }));

test('FRESHET_CHECK fails a program that races, and passes one that does not', async () => {
  const program = (wait) => `
    import { open } from 'freshet';
    const gpu = await open();
    const [a, b] = [gpu.stream({ ordering: 'manual' }), gpu.stream({ ordering: 'manual' })];
    const x = a.zeros('f32', 4);
    ${wait}
    await b.download(x);`;
  const [racy, sound] = await Promise.all(
    ['', 'b.wait(a.record());'].map((wait) => runProgram(program(wait), { FRESHET_CHECK: '1' })),
  );
  assert.deepEqual([racy.status, sound.status, sound.stderr], [1, 0, '']);
  assert.match(racy.stderr, /read-after-write/);
});

test('neither a wait for hidden memory nor a freed stream hides a race from the checker', () =>
  watched(undefined, {}, async (gpu, sink) => {
    const [a, b] = [gpu.stream({ ordering: 'manual' }), gpu.stream({ ordering: 'manual' })];
    const [x, z] = [gpu.main.zeros('f32', 1), gpu.main.zeros('f32', 1)];
    await gpu.main.finished();
    a.fill(x, 7);
    b.copy(a.empty('f32', 1), x);
    const c = gpu.stream({ ordering: 'manual' });
    c.fill(z, 1);
    c.free();
    while (c.state.unfinished.length > 0) await new Promise((resolve) => setTimeout(resolve, 1));
    b.fill(z, 2);
    await gpu.trim();
    a.fill(z, 3);
    assert.deepEqual(
      sink.findings.map(({ kind }) => kind),
      ['read-after-write', 'write-after-write'],
    );
    await gpu.close();
    a.free();
  }));

test('awaited host access, and a kernel that sets what it then reads, are no findings', () =>
  watched(undefined, {}, async (gpu, sink) => {
    const sums = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => {
      y[t.global.x] = 0;
      for (let i = 0; i < x.length; i++) y[t.global.x] += x[i];
    });
    const manual = gpu.stream({ ordering: 'manual' });
    const [x, y] = [manual.pinned('f32', 2), manual.empty('f32', 1)];
    await x.access('write', (array) => array.set([1, 2]));
    manual.launch(sums, { threads: 1 }, { x, y });
    const event = manual.record();
    while (!event.query());
    assert.deepEqual([[...(await manual.download(y))], sink.findings], [[3], []]);
  }));
