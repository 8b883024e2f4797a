import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { autotune, compile, kernel } from 'freshet';
import { device } from '../../support/devices.js';

process.env.FRESHET_CACHE = mkdtempSync(join(tmpdir(), 'freshet-tuning-'));
after(() => rmSync(process.env.FRESHET_CACHE, { recursive: true }));

const gpu = await device();
const stream = gpu.main;
const onCpu = gpu.kind === 'cpu' && 'the CPU device has no registers';
const read = async (buffer) => [...(await stream.download(buffer))];

/** Keeps 160 floats alive at once. */
const hungry = ({ x }, t) => {
  const v = t.array('f32', 160);
  for (let i = 0; i < 160; i++) v[i] = x[i];
  for (let round = 0; round < x.length; round++) for (let i = 0; i < 160; i++) v[i] = v[i] * v[(i + 1) % 160] + 1;
  let total = 0;
  for (let i = 0; i < 160; i++) total += v[i];
  if (total === 0) x[0] = 0;
};

test('inspect reports shared memory and the blocks that fit', async () => {
  const k = kernel(
    { y: 'f32[]' },
    ({ y }, t) => {
      const cells = t.shared('f32', 1000);
      cells[t.local.x] = 1;
      t.barrier();
      y[0] = cells[0];
    },
    { maxThreads: 128 },
  );
  const report = await gpu.inspect(k, { block: 128 });
  assert.deepEqual([report.sharedBytes, report.largestBlock, report.block], [4000, 128, 128]);
  assert.ok(report.residentBlocks >= gpu.info.processors && report.occupancy > 0 && report.occupancy <= 1);
  assert.throws(
    () => stream.launch(k, { blocks: 1, block: 256 }, { y: stream.zeros('f32', 1) }),
    /from 1 to 128 threads/,
  );
});

test('a register cap trades registers for spills, and the default block follows from occupancy', {
  skip: onCpu || (gpu.kind === 'hip' && 'HIP cannot cap registers'),
}, async () => {
  const [free, capped] = [{}, { maxRegisters: 32 }].map((options) => kernel({ x: 'f32[]' }, hungry, options));
  const [a, b] = await Promise.all([gpu.inspect(free), gpu.inspect(capped)]);
  assert.ok(a.registers > 128 && a.localBytes === 0 && a.largestBlock < 1024, JSON.stringify(a));
  assert.ok(b.registers <= 32 && b.localBytes > 0 && b.occupancy > a.occupancy, JSON.stringify(b));
  for (const block of [64, 128, 256]) assert.ok((await gpu.inspect(free, { block })).occupancy <= a.occupancy);
  const x = stream.zeros('f32', 160);
  stream.launch(free, { threads: 100_001 }, { x });
  await read(x);
  stream.launch(free, { blocks: 1, block: 1024 }, { x });
  await assert.rejects(
    read(x),
    new RegExp(`1024 threads, and with \\d+ registers each the limit is ${a.largestBlock}`),
  );
});

test("'resident' launches as many blocks as inspect says, eagerly and in a graph", async () => {
  const count = kernel({ n: 'i32[]' }, ({ n }, t) => {
    if (t.local.x === 0) t.atomicAdd(n, 0, 1);
    t.gridBarrier();
    if (t.global.x === 0) n[1] = t.atomicLoad(n, 0);
  });
  const { residentBlocks } = await gpu.inspect(count, { block: 128 });
  const run = () => {
    const n = stream.zeros('i32', 2);
    stream.launch(count, { blocks: 'resident', block: 128 }, { n });
    return n;
  };
  const replay = compile(run);
  for (const n of [run(), replay(), replay(), run()]) assert.deepEqual(await read(n), [residentBlocks, residentBlocks]);
});

test('autotune passes over what cannot run, changes no argument, and remembers its choice', async () => {
  const scale = kernel(
    { x: 'f32[]' },
    ({ x }, t, { EACH }) => {
      for (let i = 0; i < EACH; i++) x[t.global.x * EACH + i] *= 2;
    },
    { constants: { EACH: 1 } },
  );
  const x = stream.upload(new Float32Array(64).fill(1));
  const options = {
    args: { x },
    candidates: { EACH: [3, 4, 8], block: [32, 4096] },
    // Threes run past the end.
    launch: ({ EACH, block }) => (EACH === 8 ? undefined : { threads: Math.ceil(64 / EACH), block }),
  };
  const [first, second] = [await autotune(scale, options), await autotune(scale, options)];
  assert.deepEqual(
    [first.choice, first.cached, second.choice, second.cached],
    [{ EACH: 4, block: 32 }, false, first.choice, true],
  );
  stream.launch(second.kernel, second.shape, { x });
  assert.deepEqual(await read(x), new Array(64).fill(2));
  await assert.rejects(
    autotune(scale, { ...options, candidates: { EACH: [3], block: [32] } }),
    /no combination that runs.*out of range/,
  );
});

test('autotune takes a kernel that cannot run twice on the same data', async () => {
  const append = kernel({ n: 'i32[]', out: 'i32[]' }, ({ n, out }, t) => {
    out[t.atomicAdd(n, 0, 1)] = t.global.x;
  });
  const args = { n: stream.zeros('i32', 1), out: stream.zeros('i32', 8) };
  const { shape } = await autotune(append, {
    args,
    candidates: { block: [32, 64] },
    launch: ({ block }) => ({ threads: 8, block }),
  });
  assert.equal(shape.threads, 8);
});

test('autotune refuses candidates for a constant that the text never reads', async () => {
  const inlined = kernel({ y: 'f32[]' }, ({ y }, t) => (y[t.global.x] = 4), { constants: { EACH: 4 } });
  const options = { args: { y: stream.zeros('f32', 8) }, candidates: { EACH: [4, 8] }, launch: () => ({ threads: 8 }) };
  await assert.rejects(autotune(inlined, options), /never reads the constant EACH/);
});
