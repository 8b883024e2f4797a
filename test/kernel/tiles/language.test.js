// Scalar code on block tiles, control flow around their loads, their checks, and what the compiler refuses.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { DeviceFault, KernelError, kernel } from 'freshet';
import { seeded, sweep } from '../../support/random.js';
import { info, run } from '../run.js';

const numbers = (count, make) => Array.from({ length: count }, (_, at) => make(at));
const XY = { x: 'f32[]', y: 'f32[]' };
const onCpu = { skip: info.kind !== 'cpu' && 'only the CPU device checks for races' };

function collatz(start) {
  let steps = 0;
  for (let value = start; value > 1; steps++) {
    if (steps >= 9) return -1;
    value = value % 2 === 0 ? value >> 1 : 3 * value + 1;
  }
  return steps;
}

test('helpers, loops, structs and subscripts work on each element, and rows and columns broadcast', async () => {
  const code = kernel(
    { x: 'i32[]', table: 'f32[]', y: 'f32[]', sums: 'f32[]', marks: 'i32[]' },
    ({ x, table, y, sums, marks }, t, { collatz }) => {
      const tile = t.loadTile(t.view(x, [70, 12]), [0, 0], [128, 16]);
      const at = { i: t.rows(128), j: t.columns(16) };
      const value = collatz(tile) + table[tile & 3] + 100 * at.i - at.j;
      t.storeTile(t.view(y, [70, 12]), [0, 0], value);
      const total = t.rowMin(at.j < 12 ? value : Infinity) + t.rowMax(tile) + t.rowSum(tile > 5);
      if (at.i < 70) sums[at.i] += total;
      t.atomicAdd(marks, at.j, 1);
    },
    { helpers: { collatz } },
  );
  const [x, table] = [numbers(840, (at) => (at * 7) % 23), [0.5, 1.5, 2.5, 3.5]];
  const { y, sums, marks } = await run(
    code,
    { blocks: 1 },
    { x, table, y: 840, sums: numbers(70, () => 1), marks: 16 },
  );
  const expected = x.map((value, at) => collatz(value) + table[value & 3] + 100 * Math.floor(at / 12) - (at % 12));
  const row = (values, i) => values.slice(12 * i, 12 * i + 12);
  assert.deepEqual(y, expected);
  assert.deepEqual(
    sums,
    numbers(
      70,
      (i) => 1 + Math.min(...row(expected, i)) + Math.max(...row(x, i)) + row(x, i).filter((it) => it > 5).length,
    ),
  );
  assert.deepEqual(
    marks,
    numbers(16, () => 1),
  );
});

test('a narrower statement under a test of a tile takes effect once, and a thread may leave after the last load', async () => {
  function keep(t, y, sums, tile, total) {
    if (t.rows(64) >= 40) return;
    y[8 * t.rows(64) + t.columns(8)] += tile;
    t.atomicAdd(sums, t.rows(64), total);
  }
  const code = kernel(
    { ...XY, sums: 'f32[]', marks: 'i32[]' },
    ({ x, y, sums, marks }, t, { keep }) => {
      const tile = t.loadTile(t.view(x, [64, 8]), [0, 0], [64, 8]);
      const [i, j, total] = [t.rows(64), t.columns(8), t.rowSum(tile)];
      if (i < 50) {
        y[8 * i + j] = tile;
        sums[i] += total;
      }
      if (j < 5) {
        t.atomicAdd(marks, j, 1);
        t.atomicAdd(marks, 8, t.i32(tile));
      }
      t.barrier();
      keep(t, y, sums, tile, total);
      if (t.local.x > 0) return;
      t.atomicAdd(marks, 7, 3);
    },
    { helpers: { keep } },
  );
  const found = await run(code, { blocks: 1 }, { x: numbers(512, () => 2), y: 512, sums: 64, marks: 9 });
  const times = (i) => (i < 40 ? 2 : Number(i < 50));
  assert.deepEqual(
    found.y,
    numbers(512, (at) => 2 * times(at >> 3)),
  );
  assert.deepEqual(
    found.sums,
    numbers(64, (i) => 16 * times(i)),
  );
  assert.deepEqual(found.marks, [1, 1, 1, 1, 1, 0, 0, 3, 640]);
});

test('a view follows a value that only some blocks set', async () => {
  const code = kernel(XY, ({ x, y }, t) => {
    const start = t.array('i32', 1);
    if (t.block.x > 0) start[0] = 8;
    const tile = t.loadTile(t.view(x, [1, 8], { offset: start[0] }), [0, 0], [1, 8]);
    t.storeTile(t.view(y, [2, 8]), [t.block.x, 0], tile);
  });
  const x = numbers(16, (at) => at);
  assert.deepEqual((await run(code, { blocks: 2 }, { x, y: 16 })).y, x);
});

describe('the widest products run in each size of block', { concurrency: true }, () => {
  for (const M of [64, 192]) {
    test(`${M} rows`, async () => {
      const square = ({ x, y }, t, { M }) => {
        const view = t.view(x, [256, 16]);
        const [a, b] = [t.loadTile(view, [0, 0], [M, 16]), t.loadTile(view, [0, 0], [256, 16])];
        t.storeTile(t.view(y, [M, 256]), [0, 0], t.matmul(a, t.transpose(b), { tf32: false }));
      };
      const code = kernel({ x: 'bf16[]', y: 'f32[]' }, square, { constants: { M } });
      const { y } = await run(code, { blocks: 1 }, { x: numbers(4096, (at) => at >> 4), y: 256 * M });
      assert.deepEqual(
        y,
        numbers(256 * M, (at) => 16 * (at >> 8) * (at & 255)),
      );
    });
  }
});

test('a computed tile can be transposed, and thread code with barriers can surround tiles', async () => {
  const code = kernel(XY, ({ x, y }, t) => {
    const offsets = t.shared('f32', 128);
    offsets[t.local.x] = t.blockSum(1) + t.local.x + t.blockSize.x;
    t.barrier();
    const tile = t.loadTile(t.view(x, [64, 64]), [0, 0], [64, 64]) + offsets[127 - t.rows(64)];
    t.storeTile(t.view(y, [64, 64]), [0, 0], t.transpose(tile));
  });
  const { y } = await run(code, { blocks: 1 }, { x: numbers(4096, (at) => 1000 * at), y: 4096 });
  assert.deepEqual(
    y,
    numbers(4096, (at) => 1000 * (64 * (at % 64) + (at >> 6)) + 383 - (at % 64)),
  );
});

const window = kernel(
  { ...XY, top: 'i32', left: 'i32', rows: 'i32', kept: 'i32' },
  ({ x, y, top, left, rows, kept }, t) => {
    const tile = t.loadTile(t.view(x, [80, 24]), [top, left], [64, 16], { rows });
    t.storeTile(t.view(y, [80, 24]), [top + 3, left + 4], tile + 0.5, { rows: kept });
  },
);

test('a tile is cut at every edge of its view, and at a limit on its rows', async () => {
  const { below, pick } = seeded(3);
  const x = numbers(1920, (at) => at + 1);
  for (let turn = 0; turn < 24; turn++) {
    const [top, left] = [below(170) - 80, pick([0, 4, 12, below(50) - 22])];
    const [rows, kept] = [pick([80, 999, below(90) - 5]), pick([80, below(90) - 5])];
    const expected = numbers(1920, (at) => {
      const [i, j] = [Math.floor(at / 24) - 3, (at % 24) - 4];
      if (i < top || i >= top + 64 || j < left || j >= left + 16 || i + 3 >= kept) return 0;
      return 0.5 + (i >= 0 && i < rows && j >= 0 ? x[24 * i + j] : 0);
    });
    const { y } = await run(window, { blocks: 1 }, { x, y: 1920, top, left, rows, kept });
    assert.deepEqual(y, expected, JSON.stringify({ top, left, rows, kept }));
  }
});

/** Each number of `plan` chooses a way through the loop. `load(at)` is a tile whose elements are all `at`. */
function wander({ x, y, plan }, t, { STAGES }) {
  const view = t.view(x, [32, 64, 16]);
  let sum = t.tile([64, 16]);
  const ones = t.tile([64, 64], 1);
  outer: for (let turn = 0; turn < plan.length; turn++) {
    const way = plan[turn];
    const first = t.loadTile(view, [turn, 0, 0], [64, 16], { stages: STAGES });
    if (way === 0) continue;
    if (way === 1) sum += t.loadTile(view, [31, 0, 0], [64, 16], { stages: STAGES });
    for (let inner = 0; inner < way - 1; inner++) {
      const second = t.loadTile(view, [inner, 0, 0], [64, 16], { stages: STAGES });
      sum = t.matmul(ones, second, sum);
      if (way === 5 && inner === 2) continue outer;
      if (way === 6 && turn > 15) break outer;
      sum -= second;
    }
    sum += first;
  }
  t.storeTile(t.view(y, [64, 16]), [0, 0], sum);
}

describe('loads stay in step with any way through the loops around them', () => {
  for (const STAGES of [1, 3]) {
    test(`with ${STAGES} stages`, async () => {
      const code = kernel({ x: 'bf16[]', y: 'f32[]', plan: 'i32[]' }, wander, { constants: { STAGES } });
      for (let seed = 0; seed < sweep(8); seed++) {
        const { below } = seeded(seed);
        const plan = numbers(24, () => below(7));
        // The same function in JavaScript, with each tile as one number.
        let expected;
        const t = {
          view() {},
          tile: (_, value = 0) => value,
          loadTile: (_, [at]) => at,
          matmul: (a, b, sum) => sum + 64 * a * b,
          storeTile(_view, _at, sum) {
            expected = sum;
          },
        };
        wander({ plan }, t, {});
        const { y } = await run(code, { blocks: 1 }, { x: numbers(32 * 1024, (at) => at >> 10), y: 1024, plan });
        assert.deepEqual(new Set(y), new Set([expected]), `${plan}`);
      }
    });
  }
});

describe('a gather', { concurrency: true }, () => {
  const gather = ({ x, ids, y }, t, { RUN, COLUMNS }) => {
    const find = t.gatherTile(x, [64, COLUMNS], (i, j) => (ids[i] < 0 ? -1 : ids[i] + 2 * j), { run: RUN });
    t.storeTile(t.view(y, [64, COLUMNS]), [0, 0], find);
  };
  for (const [RUN, COLUMNS] of [
    [1, 16],
    [4, 24],
    [8, 24],
    [16, 48],
    [32, 32],
    [128, 128],
    [24, 48],
  ]) {
    test(`takes runs of ${RUN} in ${COLUMNS} columns, aligned or not, and faults past the end`, async () => {
      const code = kernel({ x: 'f16[]', ids: 'i32[]', y: 'f32[]' }, gather, { constants: { RUN, COLUMNS } });
      const [{ below }, x] = [seeded(RUN), numbers(2000, (at) => at + 1)];
      for (const step of [8, 2, 1]) {
        const ids = numbers(64, () => step * (below(100) - 20));
        const expected = numbers(64 * COLUMNS, (at) => {
          const [id, j] = [ids[Math.floor(at / COLUMNS)], at % COLUMNS];
          return id < 0 ? 0 : x[id + 2 * (j - (j % RUN)) + (j % RUN)];
        });
        assert.deepEqual((await run(code, { blocks: 1 }, { x, ids, y: 64 * COLUMNS })).y, expected);
      }
      const ids = numbers(64, (i) => (i === 37 ? 2008 - 2 * COLUMNS + RUN : 0));
      await assert.rejects(run(code, { blocks: 1 }, { x, ids, y: 64 * COLUMNS }), {
        name: 'DeviceFault',
        argument: 'x',
        bound: 2000,
      });
    });
  }
});

const copy = kernel(
  { ...XY, rows: 'i32', stride: 'i32', from: 'i32', to: 'i32' },
  ({ x, y, rows, stride, from, to }, t) => {
    const tile = t.loadTile(t.view(x, [2, rows, 8], { strides: [512, stride, 1] }), [from, 0, 0], [64, 8]);
    t.storeTile(t.view(y, [2, 64, 8]), [to, 0, 0], tile);
  },
);

test('a view that does not fit, and a start outside a view, are faults', async () => {
  const attempt = (changes) =>
    run(copy, { blocks: 1 }, { x: 1024, y: 1024, rows: 64, stride: 8, from: 1, to: 1, ...changes });
  await attempt({});
  await attempt({ rows: 0 });
  await assert.rejects(attempt({ rows: 65 }), { name: 'DeviceFault', argument: 'x', index: 1031, bound: 1024 });
  await assert.rejects(attempt({ rows: 5, stride: 2 ** 30 }), { argument: 'x', index: 2 ** 32 + 519 });
  await assert.rejects(attempt({ y: 1023 }), { argument: 'y', index: 1023 });
  await assert.rejects(attempt({ stride: -8 }), /stride or offset is negative/);
  for (const changes of [{ from: 2 }, { from: -1 }, { to: 2 }])
    await assert.rejects(attempt(changes), /outside its view, on axis 0/);
});

test('a tile can be stored where it was loaded', async () => {
  const code = kernel({ x: 'f32[]' }, ({ x }, t) => {
    const view = t.view(x, [512, 8]);
    for (let top = 64 * t.block.x; top < 512; top += 128)
      t.storeTile(view, [top, 0], 2 * t.loadTile(view, [top, 0], [64, 8]));
  });
  assert.deepEqual(
    (await run(code, { blocks: 2 }, { x: numbers(4096, (at) => at) })).x,
    numbers(4096, (at) => 2 * at),
  );
});

test('the race check knows that a load runs ahead of barriers, and that it is no barrier itself', onCpu, async () => {
  const reloads = kernel({ x: 'f32[]' }, ({ x }, t) => {
    const view = t.view(x, [128, 8]);
    t.storeTile(view, [0, 0], t.tile([64, 8], 1));
    t.barrier();
    t.storeTile(view, [64, 0], t.loadTile(view, [0, 0], [64, 8]));
  });
  const leans = kernel(XY, ({ x, y }, t) => {
    const shared = t.shared('f32', 128);
    shared[t.local.x] = 1;
    t.storeTile(t.view(y, [64, 8]), [0, 0], t.loadTile(t.view(x, [64, 8]), [0, 0], [64, 8]) + shared[t.rows(64) + 64]);
  });
  const isRace = (pattern) => (error) => error instanceof DeviceFault && pattern.test(error.message);
  await assert.rejects(
    run(reloads, { blocks: 1 }, { x: 1024 }),
    isRace(/loads it in a tile[\s\S]*ahead of the statements/),
  );
  await assert.rejects(run(leans, { blocks: 1 }, { x: 512, y: 512 }), isRace(/race on shared/));
});

test('a launch cannot choose another block', () => {
  const args = { x: 1920, y: 1920, top: 0, left: 0, rows: 0, kept: 0 };
  return assert.rejects(run(window, { blocks: 1, block: 256 }, args), /make its block 128 threads, not \[256,1,1\]/);
});

test('what tiles cannot do is refused, with the reason', () => {
  const refused = [
    ['y[0] = t.tile([64, 8]) + t.tile([64, 16])', /Tiles of \[64, 8\] and \[64, 16\] meet/],
    ['y[0] = t.dot(t.loadTile(v, [0, 0], [64, 64]), t.tile([64, 64]))', /this is a tile.*t\.matmul/],
    ['y[t.rows(48)] = 1', /1 row or a multiple of 64/],
    ['t.storeTile(v, [0, 0], t.tile([256, 256])); t.warps(4)', /each thread 512 elements/],
    ['t.loadTile(v, [0, 0], [64, 6])', /multiple of 4 columns, not 6/],
    ['t.loadTile(v, [0, 0], [64, x.length])', /known at compile time/],
    ['t.loadTile(v, [0], [64, 8])', /2 axes, but this start has 1/],
    ['t.loadTile(x, [0, 0], [64, 8])', /Expected a view/],
    ['t.loadTile(v, [0, 0], [64, 8], { stage: 2 })', /no option stage/],
    ['t.loadTile(v, [t.rows(64), 0], [64, 8])', /one of them is a tile/],
    ['t.loadTile(v, [t.local.x, 0], [64, 8])', /may not reach|thread's place/],
    ['t.loadTile(v, [t.i32(y[0]), 0], [64, 8]); y[1] = 0', /depends on y, which the kernel writes/],
    ['if (t.local.x < 5) t.storeTile(v, [0, 0], t.tile([64, 8]))', /differs between threads/],
    ['if (t.local.x < 5) t.loadTile(v, [0, 0], [64, 8])', /may not reach this use of a tile/],
    ['if (t.rows(64) < 5) t.storeTile(v, [0, 0], t.tile([64, 8]))', /cannot depend on a test of a tile/],
    ['y[t.rows(64)] = t.random(1).uniform()', /differs between threads/],
    ['t.matmul(t.tile([64, 32]), t.i8(t.tile([64, 32])))', /of f32 and i8/],
    ['const a = t.tile([64, 64]); t.matmul(a, a, a)', /leaves its sum as it was/],
    ['let s = 0; if (t.rows(64) < 5) { s = 1; y[t.columns(8)] = 0; } y[0] = t.rowSum(s)', /together with wider ones/],
    ['y[0] = t.warpSum(t.rows(64))', /cannot depend on a tile/],
    [
      't.matmul(t.tile([64, 16]), t.loadTile(v, [0, 0], [8, 16]))',
      /Cannot multiply a tile of \[64, 16\] by one of \[8, 16\]/,
    ],
    ['t.matmul(t.tile([64, 8]), t.loadTile(v, [0, 0], [8, 8]))', /of 16 columns/],
    ['t.storeTile(v, [0, 0], 1)', /single number/],
    ['t.view(x, [8, 8], { strides: [1, 8] })', /the last is 1/],
    ['let n = 0; t.gatherTile(x, [64, 8], (i) => n++)', /may only compute a subscript/],
    ['t.loadTile(v, [0, 0], [64, 8]); t.gridBarrier()', /cannot have children, a grid barrier/],
    ['t.loadTile(v, [0, 0], [256, 256]); t.loadTile(v, [0, 0], [1, 8])', /bytes of shared memory/],
  ];
  for (const [body, pattern] of refused) {
    const fn = new Function('{ x, y }', 't', `const v = t.view(x, [64, 64]); ${body};`);
    assert.throws(
      () => kernel(XY, fn),
      (error) => error instanceof KernelError && pattern.test(error.message),
      body,
    );
  }
});

test('one source becomes the instructions of each card', async () => {
  const { printCuda } = await import('../../../dist/kernel/print/c/print.js');
  const { program } = kernel({ x: 'bf16[]', y: 'f32[]', plan: 'i32[]' }, wander, { constants: { STAGES: 2 } });
  const has = (target) => {
    const text = printCuda(program, { wide: false, distinct: true, aligned: true }, target);
    return ['wgmma.mma_async', 'cp.async.bulk.tensor', 'mma.sync', 'cp.async.cg'].filter((name) => text.includes(name));
  };
  assert.deepEqual(has({ arch: 90 }), ['wgmma.mma_async', 'cp.async.bulk.tensor', 'cp.async.cg']);
  for (const target of [{ arch: 80 }, { arch: 90, ptx: true }, { arch: 120 }])
    assert.deepEqual(has(target), ['mma.sync', 'cp.async.cg']);
  assert.deepEqual(has({ arch: 75 }), []);
});
