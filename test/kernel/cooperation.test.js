// Reductions, scans, fences, the grid barrier, dynamic shared memory and printing.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { range } from './data.js';
import { info, run } from './run.js';

const total = (values) => values.reduce((a, b) => a + b, 0);

for (const dtype of ['i32', 'u32', 'i64', 'f32', 'f64']) {
  test(`reductions and scans of ${dtype}, in blocks of any shape`, async () => {
    const k = kernel({ x: `${dtype}[]`, y: 'f64[]' }, ({ x, y }, t) => {
      const count = t.blockSize.x * t.blockSize.y * t.blockSize.z;
      const i = t.block.x * count + t.warp * t.warpSize + t.lane;
      const v = x[i];
      y[i * 9] = t.warpSize;
      y[i * 9 + 1] = t.warpSum(v);
      y[i * 9 + 2] = t.warpMin(v);
      y[i * 9 + 3] = t.warpMax(v);
      y[i * 9 + 4] = t.warpScan(v);
      y[i * 9 + 5] = t.blockSum(v);
      y[i * 9 + 6] = t.blockMin(v);
      y[i * 9 + 7] = t.blockMax(v);
      y[i * 9 + 8] = t.blockScan(v);
    });
    for (const block of [[1], [7], [33], [64], [5, 7, 3], [993], [1024]]) {
      const count = block.reduce((a, b) => a * b);
      const x = range(2 * count, (i) => ((i * 7919) % 1009) + (dtype === 'u32' ? 5 : -1200));
      const { y } = await run(k, { blocks: 2, block }, { x, y: x.length * 9 });
      const summarise = (values, at) => [
        total(values),
        Math.min(...values),
        Math.max(...values),
        total(values.slice(0, at + 1)),
      ];
      const expected = x.flatMap((_, i) => {
        const [thread, size] = [i % count, y[0]];
        const mine = x.slice(i - thread, i - thread + count);
        const lane = thread % size;
        return [size, ...summarise(mine.slice(thread - lane, thread - lane + size), lane), ...summarise(mine, thread)];
      });
      assert.deepEqual(y, expected, `block ${block}`);
    }
  });
}

test('a block reduction can end the loop that it is in, and a NaN spreads', async () => {
  const k = kernel({ y: 'f32[]' }, ({ y }, t) => {
    let turns = 0;
    while (t.blockSum(t.local.x > turns * 10) > 0) turns++;
    y[0] = turns;
    y[1] = t.blockMax(t.local.x === 70 ? NaN : 1);
  });
  assert.deepEqual((await run(k, { blocks: 1, block: 75 }, { y: 2 })).y, [8, NaN]);
});

test('the last block to finish sees what the others published', async () => {
  const k = kernel({ parts: 'f32[]', done: 'u32[]', y: 'f32[]' }, ({ parts, done, y }, t) => {
    const sum = t.blockSum(t.global.x);
    if (t.local.x !== 0) return;
    t.atomicStore(parts, t.block.x, sum);
    t.fenceBlock();
    t.fence();
    if (t.atomicAdd(done, 0, 1) !== t.blocks.x - 1) return;
    t.fence();
    for (let i = 0; i < parts.length; i++) y[0] += t.atomicLoad(parts, i);
  });
  assert.deepEqual((await run(k, { blocks: 20, block: 50 }, { parts: 20, done: 1, y: 1 })).y, [499500]);
  await assert.rejects(run(k, { blocks: 3, block: 1 }, { parts: 2, done: 1, y: 1 }), { argument: 'parts', index: 2 });
});

test('the clock counts nanoseconds', async () => {
  const k = kernel({ y: 'f64[]' }, ({ y }, t) => {
    const start = t.clock();
    for (let i = 0; i < 1e8 && t.clock() - start < 2e7; i++);
    y[0] = t.clock() - start;
  });
  const before = performance.now();
  const [nanoseconds] = (await run(k, { threads: 1 }, { y: 1 })).y;
  assert.ok(nanoseconds >= 2e7 && nanoseconds <= (performance.now() - before + 1) * 1e6, `${nanoseconds}`);
});

test('a grid barrier orders blocks, and keeps their variables and shared memory', async () => {
  const k = kernel({ turns: 'i32', x: 'i32[]' }, ({ turns, x }, t) => {
    const i = t.global.x;
    const s = t.shared('i32', 40);
    const kept = [i];
    s[t.local.x] = t.block.x;
    for (let turn = 0; turn < turns; turn++) {
      const next = x[(i + 41) % x.length];
      t.gridBarrier();
      x[i] = next;
      t.gridBarrier();
    }
    x[i] += 1000 * s[39 - t.local.x] + 100000 * kept[0];
  });
  for (const blocks of [6, 1, 3]) {
    const x = range(blocks * 40);
    const expected = x.map((i) => ((i + 5 * 41) % x.length) + 1000 * Math.floor(i / 40) + 100000 * i);
    assert.deepEqual((await run(k, { blocks, block: 40 }, { turns: 5, x })).x, expected);
  }
});

test('a reduction or grid barrier that a thread could miss does not compile', () => {
  const refuses = (fn, message) => assert.throws(() => kernel({}, fn), { name: 'KernelError', message });
  refuses((_, t) => t.local.x < 5 && t.blockSum(1), /may not reach this reduction/);
  refuses((_, t) => t.blockScan(1) < 5 && t.barrier(), /may not reach this barrier/);
  refuses((_, t) => t.block.x === 0 && t.gridBarrier(), /threads of a grid may not reach/);
  refuses((_, t) => t.blockSum(t.global.x) > 0 && t.gridBarrier(), /threads of a grid may not reach/);
  refuses((_, t) => t.shared('i32', 1)[0] > 0 && t.gridBarrier(), /threads of a grid may not reach/);
  refuses((_, t) => t.clock() > 0 && t.gridBarrier(), /threads of a grid may not reach/);
});

test('dynamic shared memory has the size of the launch, and is checked', async () => {
  const k = kernel({ y: 'f64[]' }, ({ y }, t) => {
    const s = t.shared('f64');
    s[t.local.x] = t.global.x;
    t.barrier();
    y[t.global.x] = s[t.blockSize.x - 1 - t.local.x] + 100 * s.length;
  });
  const { y } = await run(k, { blocks: 2, block: 3, sharedBytes: 44 }, { y: 6 });
  assert.deepEqual(y, [502, 501, 500, 505, 504, 503]);
  await assert.rejects(run(k, { blocks: 1, block: 3, sharedBytes: 16 }, { y: 3 }), {
    argument: 's',
    index: 2,
    bound: 2,
  });
  assert.throws(() => kernel({}, (_, t) => t.shared('f32')[0] + t.shared('i32')[0]), /Only one shared array/);
});

test('t.print writes a line on stdout', () => {
  const program = `
    import { kernel, open } from 'freshet';
    const child = kernel({ n: 'i32' }, ({ n }, t) => t.print('child {}', n));
    const k = kernel({ a: 'f32' }, ({ a }, t) => {
      if (t.global.x === 2) t.print('"*/ {} at {}: {} {} {}', a, t.global.x, -7, t.u32(-1), -(2n ** 60n));
      if (t.global.x === 2) t.print('done');
      ${info.kind === 'hip' ? '' : 'if (t.global.x === 2) t.launch(child, { threads: 1 }, { n: 5 });'}
    }, { kernels: { child } });
    const gpu = await open();
    gpu.stream().launch(k, { threads: 4 }, { a: 1.5 });
    await gpu.close();`;
  const output = execFileSync(process.execPath, ['--input-type=module', '-e', program], {
    encoding: 'utf8',
    timeout: 60_000,
  });
  assert.match(output, /"\*\/ 1\.5 at 2: -7 4294967295 -1152921504606846976\n.*done\n/);
  if (info.kind !== 'hip') assert.match(output, /done\n.*child 5\n/);
  assert.throws(() => kernel({}, (_, t) => t.print('{} {}', 1)), /2 \{\} for 1 values/);
});

test('with() replaces constants, and tuning options are checked', async () => {
  const fn = ({ y }, _, { A, B }) => {
    y[0] = A * 10 + B;
  };
  const k = kernel({ y: 'i32[]' }, fn, { constants: { A: 1, B: 2 }, maxThreads: 64, minBlocks: 2, maxRegisters: 32 });
  const other = k.with({ B: 7 });
  assert.deepEqual(
    [k.constants, other.constants],
    [
      { A: 1, B: 2 },
      { A: 1, B: 7 },
    ],
  );
  assert.deepEqual((await run(other, { threads: 1 }, { y: 1 })).y, [17]);
  assert.match(other.source(), /__launch_bounds__\(64, 2\)/);
  assert.throws(() => k.with({ C: 1 }), /no constant C\. Use A, B/);
  assert.throws(() => kernel({}, () => {}, { maxThreads: 2000 }), /from 1 to 1024/);
  assert.throws(() => kernel({}, () => {}, { minBlocks: 2 }), /Give maxThreads too/);
});

test('a warp-wide call under a condition on the lane does not compile', () => {
  const refuses = (fn) => assert.throws(() => kernel({}, fn), { name: 'KernelError', message: /Every lane of a warp/ });
  refuses((_, t) => t.lane === 0 && t.warpSum(1));
  refuses((_, t) => t.lane < 31 && t.shuffleDown(1, 1));
  refuses((_, t) => t.lane > 0 && t.shuffleUp(1, 1));
  assert.ok(kernel({}, (_, t) => t.lane >= 0 && t.warp === 0 && t.warpSum(1)).program.needsBlocks);
});
