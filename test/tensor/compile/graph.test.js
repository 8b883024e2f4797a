import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, kernel, open, scope } from 'freshet';
import { MemorySink } from '../../../dist/check/session.js';
import { device } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const gpu = await device();
const main = gpu.main;
const read = async (array) => [...(await main.download(array))];
const mix = kernel({ k: 'u32', x: 'u32[]', y: 'u32[]' }, ({ k, x, y }, t) => {
  y[t.global.x] = y[t.global.x] * 31 + x[t.global.x] + k;
});
const add = kernel(
  { a: 'f32', y: 'f32[]' },
  ({ a, y }, t) => {
    y[t.global.x] += a;
  },
  { name: 'add "a"' },
);

/** Work over four buffers and some streams, with temporaries, which takes a number, a size and a buffer. */
function randomWork(seed, streams) {
  const random = seeded(seed);
  const steps = Array.from({ length: 14 }, (_, step) => {
    const [on, other] = [random.pick(streams), random.pick(streams)];
    const i = random.below(4);
    const j = (i + 1 + random.below(3)) % 4;
    const length = 1 + random.below(16);
    const [p, q] = [random.below(17 - length), random.below(17 - length)];
    return random.pick([
      (all, { k }) => on.launch(mix, { threads: length }, { k, x: all[j].view(q, length), y: all[i].view(p, length) }),
      (all, { n }) => on.launch(mix, { threads: n }, { k: step, x: all[j], y: all[i] }),
      (all) => on.copy(all[i].view(p, length), all[j].view(q, length)),
      (all) => on.fill(all[i].view(p, length), step),
      (all, { k }) => {
        const temporary = other.zeros('u32', 16);
        other.launch(mix, { threads: 16 }, { k, x: all[j], y: temporary });
        on.launch(mix, { threads: 16 }, { k: 1, x: temporary, y: all[i] });
        temporary.free();
      },
      (all, { k }) => scope(() => void all[i].asTensor().assign(all[j].asTensor().on(on).mul(3).add(k))),
    ]);
  });
  return (fixed, parameters) => {
    for (const step of steps) step([...fixed, parameters.x], parameters);
  };
}

test('on random programs, replay equals eager execution, with patched parameters too, and the checker is clean', async () => {
  const sink = new MemorySink();
  const watched = await open(undefined, { sink });
  const streams = [watched.main, watched.stream(), watched.stream()];
  for (let seed = 0; seed < 40; seed++) {
    const work = randomWork(seed, streams);
    const make = () =>
      Array.from({ length: 6 }, (_, i) =>
        watched.main.upload(Uint32Array.from({ length: 16 }, (_, j) => i * 100 + j + seed)),
      );
    const [eager, replayed] = [make(), make()];
    const first = { k: 1, n: 16 };
    const graph = watched.graph((parameters) => work(replayed.slice(0, 3), parameters), { ...first, x: replayed[3] });
    for (const [round, changes] of [{}, { k: 7 }, { n: 5, at: 4 }, { n: 0, k: 9, at: 5 }, {}].entries()) {
      const { at = 3, ...numbers } = changes;
      work(eager.slice(0, 3), { ...first, ...numbers, x: eager[at] });
      graph.launch({ ...numbers, x: replayed[at] }, { stream: streams[round % 3] });
    }
    graph.free();
    const [expected, actual] = await Promise.all(
      [eager, replayed].map((all) => Promise.all(all.map((one) => watched.main.download(one)))),
    );
    assert.deepEqual(actual, expected, `seed ${seed}`);
  }
  await watched.close();
  assert.deepEqual(sink.findings, []);
});

test('new scalars, buffers and sizes are patched in, without disturbing replays in flight', async () => {
  const all = Array.from({ length: 200 }, () => main.zeros('f32', 300));
  const graph = gpu.graph(({ a, y, n }) => main.launch(add, { threads: n }, { a, y }), { a: 0, y: all[0], n: 1 });
  graph.launch();
  await main.finished();
  const before = await gpu.counts();
  for (const [i, y] of all.entries()) graph.launch({ a: i, y, n: 100 + i });
  for (const [i, y] of all.entries())
    assert.deepEqual(
      await read(y),
      Array.from({ length: 300 }, (_, j) => (j < 100 + i ? i : 0)),
    );
  assert.equal((await gpu.counts()).instantiations, before.instantiations);
});

test('a fault in the 500th replay names its kernel and line, and spoils no other', async () => {
  const graph = gpu.graph(
    ({ n }) => {
      const y = main.zeros('f32', 4);
      main.launch(add, { threads: n }, { a: 1, y });
      return y;
    },
    { n: 4 },
  );
  const results = Array.from({ length: 600 }, (_, i) => graph.launch({ n: i === 499 ? 5 : 4 }));
  await assert.rejects(read(results[499]), {
    kernel: 'add "a"',
    index: 4,
    message: /graph\.test\.js:\d+.*\n\s+y\[t\.global\.x\] \+= a;/,
  });
  assert.deepEqual(
    [await read(results[498]), await read(results[500])],
    [
      [1, 1, 1, 1],
      [1, 1, 1, 1],
    ],
  );
});

test('a graph keeps its buffers alive, reports its memory, and gives it all back', async () => {
  await main.finished();
  const [weights, x] = [gpu.full([128, 128], 2), gpu.full([128, 128], 1)];
  const graph = gpu.graph(({ x }) => x.matmul(weights).matmul(weights).max(), { x });
  weights.free();
  x.free();
  gpu.full([128, 128], 5).add(gpu.full([128, 128], 6));
  assert.equal(await graph.launch().item(), 256 * 256);
  assert.ok(graph.memory.temporaryBytes >= 2 * 65536 && graph.memory.heldBytes === 2 * 65536);
  graph.free();
  assert.deepEqual(
    [weights, x].map(({ storage }) => storage.allocation.live),
    [false, false],
  );
  assert.throws(() => graph.launch(), /after free\(\)/);
});

test('graphs nest, in graphs and in compiled functions', async () => {
  const y = main.zeros('f32', 2);
  const inner = gpu.graph(
    ({ a, n, x }) => {
      main.launch(add, { threads: n }, { a, y });
      return x.add(y.asTensor()).add(gpu.tensor([0, 100]));
    },
    { a: 1, n: 2, x: gpu.zeros([2]) },
  );
  const outer = gpu.graph(({ b, m }) => inner.launch({ a: b, n: m, x: inner.launch({ a: 10 }).neg() }), { b: 0, m: 2 });
  assert.deepEqual(await read(compile((x) => inner.launch({ x: x.mul(2) }))(gpu.tensor([1, 2]))), [3, 105]);
  inner.free();
  assert.deepEqual(
    [await read(outer.launch({ b: 5, m: 1 })), await read(y)],
    [
      [5, 0],
      [16, 11],
    ],
  );
});

test('host callbacks and access run in their place at each replay', async () => {
  const [host, other] = [main.pinned('f32', 1), gpu.stream({ ordering: 'manual' })];
  const seen = [];
  const graph = gpu.graph(() => {
    main.launch(add, { threads: 1 }, { a: 1, y: host });
    other.wait(main.record());
    host.access('readwrite', (array) => seen.push(array[0]) && array.fill(array[0] * 10));
    other.launch(add, { threads: 1 }, { a: 2, y: host });
    other.callback(async () => seen.push('end'));
  });
  assert.deepEqual(seen, []);
  graph.launch();
  graph.launch();
  assert.deepEqual([await read(host), seen], [[132], [1, 'end', 13, 'end']]);
  const y = main.zeros('f32', 1);
  gpu.graph(() => void main.callback(() => assert.fail('no luck'), { writes: [y] })).launch();
  await assert.rejects(read(y), { name: 'DeviceFault', message: /no luck/ });
});

test('independent steps have no edge between them, as DOT shows', () => {
  const [x, y] = [main.zeros('f32', 1), main.zeros('f32', 1)];
  const dot = gpu
    .graph(() => {
      for (const target of [x, y]) main.launch(add, { threads: 1 }, { a: 1, y: target });
      main.copy(x, y);
    })
    .toDot();
  assert.deepEqual(dot.match(/n\d -> n\d/g).sort(), ['n0 -> n2', 'n1 -> n2']);
  assert.match(dot, /n0 \[label="add \\"a\\""\]/);
  assert.match(compile((v) => v.exp().sum()).toDot(x.asTensor()), /label="fused_exp"/);
});

test('mistakes throw at their line, and leave the stream usable', async () => {
  const y = main.zeros('f32', 4);
  const reads = () => {
    main.fill(y, 1);
    main.download(y);
  };
  assert.throws(
    () => gpu.graph(reads),
    (error) => /Return the tensor/.test(error.message) && /at reads/.test(error.stack),
  );
  assert.throws(() => gpu.graph(async () => {}), /synchronous function/);
  const graph = gpu.graph(({ n, x }) => main.launch(add, { threads: n }, { a: 1, y: x }), { n: 4, x: y });
  assert.throws(() => graph.launch({ m: 1 }), /no parameter m/);
  assert.throws(() => graph.launch({ n: -1 }), /whole number from 0 to/);
  assert.throws(
    () => graph.launch({ x: main.zeros('f32', 5) }),
    /recorded as a buffer of f32\[4\], and cannot become a buffer of f32\[5\]/,
  );
  graph.launch();
  assert.deepEqual(await read(y), [1, 1, 1, 1]);
});

test('changing shapes evict old traces, with one warning', async () => {
  const warnings = [];
  process.on('warning', ({ code }) => warnings.push(code));
  const lengthOf = compile((x) => x.size);
  for (let n = 1; n <= 40; n++) assert.equal(lengthOf(main.empty('f32', n).asTensor()), n);
  await new Promise(setImmediate);
  assert.deepEqual(warnings, ['FRESHET_RETRACE']);
});
