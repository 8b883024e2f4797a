// Kernels that launch kernels.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { range } from './data.js';
import { info, run } from './run.js';

const skip = info.kind === 'hip' && 'HIP has no child kernels';

const scale = kernel(
  { from: 'i32', by: 'f32', x: 'f32[]', y: 'f32[]' },
  ({ from, by, x, y }, t) => {
    y[from + t.global.x] = by * x[from + t.global.x];
  },
  { name: 'scale' },
);

const rows = kernel(
  { starts: 'i32[]', x: 'f32[]', y: 'f32[]' },
  ({ starts, x, y }, t, { scale }) => {
    const row = t.global.x;
    const count = starts[row + 1] - starts[row];
    if (count > 0) x[starts[row]] = -1;
    t.launch(scale, { threads: count }, { from: starts[row], by: row + 1, x, y });
  },
  { kernels: { scale }, name: 'rows' },
);

test('each thread launches a child of its own size, which sees what it wrote', { skip }, async () => {
  const starts = [0, 3, 3, 600, 601];
  const { y } = await run(rows, { threads: 4 }, { starts, x: range(602), y: 602 });
  const expected = range(601, (i) => (starts.includes(i) ? -1 : i) * starts.findIndex((start) => start > i));
  assert.deepEqual(y, [...expected, 0]);
  const uses = rows.program.params.map(({ reads, writes }) => `${reads} ${writes}`);
  assert.deepEqual(uses, ['true false', 'true true', 'false true']);
});

test('a fault in a child or a grandchild names its own line and argument', { skip }, async () => {
  const other = kernel({ z: 'f32[]' }, ({ z }) => {
    z[0] = 0;
  });
  const top = kernel(
    { offsets: 'i32[]', a: 'f32[]', b: 'f32[]', c: 'f32[]' },
    ({ offsets, a, b, c }, t) => {
      t.launch(other, { threads: 1 }, { z: c });
      t.launch(rows, { threads: offsets[2] }, { starts: offsets, x: a, y: b });
    },
    { kernels: { other, rows } },
  );
  const { line } = scale.program.sites[0];
  const fault = { name: 'DeviceFault', argument: 'y', index: 4, bound: 4, line };
  await assert.rejects(run(top, { threads: 1 }, { offsets: [0, 5, 1], a: 5, b: 4, c: 1 }), fault);
  assert.equal(top.program.sites.at(-1).kernel, 'scale');
});

test('children by blocks, with scalars of every width, and bad sizes as faults', { skip }, async () => {
  const sum = kernel(
    { big: 'i64', half: 'f16', small: 'u8', on: 'bool', y: 'f64[]' },
    ({ big, half, small, on, y }, t) => {
      const count = t.blockSum(on);
      if (t.local.x === 0) t.atomicAdd(y, 0, t.f64(big) + half + small + count);
    },
  );
  const k = kernel(
    { blocks: 'i64', block: 'i32', y: 'f64[]' },
    ({ blocks, block, y }, t) => t.launch(sum, { blocks, block }, { big: 2 ** 40, half: 0.5, small: 257, on: true, y }),
    { kernels: { sum } },
  );
  const launch = (blocks, block) => run(k, { threads: 1 }, { blocks, block, y: 1 });
  assert.deepEqual((await launch(3n, 50)).y, [3 * (2 ** 40 + 0.5 + 1 + 50)]);
  assert.deepEqual((await launch(0n, 50)).y, [0]);
  await assert.rejects(launch(1n, 1025), { message: /too large block/, index: 1025, bound: 1024 });
  await assert.rejects(launch(1n, 0), { message: /an empty/ });
  await assert.rejects(launch(-1n, 1), { message: /number of blocks/, index: -1 });
  await assert.rejects(launch(2n ** 32n + 1n, 1), { message: /number of blocks/, index: 2 ** 32 + 1 });
});

test('HIP refuses them, and says what to do', async () => {
  const message = /HIP cannot do. Launch its children from the host/;
  assert.throws(() => rows.source('hip'), message);
  if (!skip) return;
  await assert.rejects(run(rows, { threads: 1 }, { starts: [0, 1], x: 1, y: 1 }), { name: 'DeviceFault', message });
});

test('launches that do not compile', () => {
  const child = kernel({ x: 'f32[]' }, (_, t) => t.barrier());
  const refuses = (fn, message) =>
    assert.throws(() => kernel({ x: 'f32[]', n: 'i32[]' }, fn, { kernels: { child } }), {
      name: 'KernelError',
      message,
    });
  refuses(({ x }, t) => t.launch(child, { threads: 1 }, { x }), /needs whole blocks/);
  refuses(({ x }, t) => t.launch(child, { blocks: 1 }, { x }), /\{ threads \} or as \{ blocks, block \}/);
  refuses((_, t) => t.launch(child, { blocks: 1, block: 1 }, {}), /needs x/);
  refuses(({ x, n }, t) => t.launch(child, { blocks: 1, block: 1 }, { x, n }), /no argument n/);
  refuses(({ n }, t) => t.launch(child, { blocks: 1, block: 1 }, { x: n }), /f32\[\], not i32\[\]/);
  refuses((_, t) => t.launch(child, { blocks: 1, block: 1 }, { x: t.shared('f32', 1) }), /no shared or local/);
  refuses(({ x }, t) => {
    t.gridBarrier();
    t.launch(child, { blocks: 1, block: 1 }, { x });
  }, /cannot launch children/);
  assert.throws(() => kernel({}, () => {}, { kernels: { child: () => {} } }), /Pass what kernel\(\) returns/);
});
