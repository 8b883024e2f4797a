// Which subscripts are checked, what a failed check reports, and what is inferred about arguments.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { generatedKernel, kernel } from '../../dist/kernel/kernel.js';
import { buildCpuKernel } from '../../dist/kernel/print/js/run.js';
import { run } from './run.js';

const file = fileURLToPath(import.meta.url);
const lineOf = (mark) =>
  readFileSync(file, 'utf8')
    .split('\n')
    .findIndex((line) => line.endsWith(`// ${mark}`)) + 1;
const SCHEMA = { n: 'i32', u: 'u32', x: 'f32[]', y: 'f32[]', bytes: 'u8[]' };
const compile = (body, promises) =>
  generatedKernel(SCHEMA, `({ n, u, x, y, bytes }, t) => { const i = t.global.x; ${body} }`, {
    name: 'k',
    ...promises,
  });

/** Runs on the CPU without the runtime, which would refuse to show what a faulting launch wrote. */
function runDirectly(k, count, args, warpSize) {
  const faults = [];
  const fault = (site, index, bound, thread) => faults.push([k.program.sites[site].argument, index, bound, thread[0]]);
  const size = [count, 1, 1];
  buildCpuKernel(k.program, warpSize)(
    { args, blocks: [1, 1, 1], block: size, threads: size, sharedBytes: 0, fault },
    0,
    1,
  );
  return faults;
}

for (const dtype of ['i32', 'u32', 'i64']) {
  test(`a bad ${dtype} subscript reports its line, argument, index and bound`, async () => {
    const k = kernel({ at: dtype, x: 'f32[]', y: 'f32[]' }, ({ at, x, y }) => {
      y[0] = x[at]; // gather
    });
    for (const index of { i32: [3, -1], u32: [2 ** 32 - 1], i64: [2n ** 32n, -1n] }[dtype]) {
      const expected = { line: lineOf('gather'), argument: 'x', index: Number(index), bound: 3 };
      await assert.rejects(run(k, { threads: 1 }, { at: index, x: 3, y: 1 }), expected);
    }
  });
}

test('shared arrays, local arrays, vectors, atomics and asserts all fault', async () => {
  const k = kernel({ mode: 'i32', y: 'f32[]' }, ({ mode, y }, t) => {
    const tile = t.shared('f32', 4);
    const own = t.array('f32', 2);
    tile[mode === 0 ? 4 : 0] = 1;
    t.barrier();
    y[0] = own[mode === 1 ? 2 : 0];
    t.store(y, mode === 2 ? 4 : 0, [1, 2, 3, 4]);
    t.atomicAdd(y, mode === 3 ? -5 : 0, 1);
    t.assert(mode < 4, 'mode is too large', mode, 4); // assert
  });
  const faults = [
    { argument: 'tile', index: 4, bound: 4 },
    { argument: 'own', index: 2, bound: 2 },
    { argument: 'y', index: 6, bound: 6 },
    { argument: 'y', index: -5, bound: 6 },
    { line: lineOf('assert'), message: /mode is too large/, index: 4, bound: 4 },
  ];
  for (const [mode, fault] of faults.entries())
    await assert.rejects(run(k, { blocks: 1, block: 1 }, { mode, y: 6 }), fault);
});

test('a failed read gives 0, a failed write is skipped, and the thread goes on', () => {
  const k = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => {
    y[t.global.x + 1] = 9;
    y[t.global.x] = x[t.global.x] + 1;
  });
  const memory = new Float32Array([5, 5, 5]);
  const faults = runDirectly(k, 2, [new Float32Array([7]), memory.subarray(0, 2)]);
  assert.deepEqual(faults, [
    ['y', 2, 2, 1],
    ['x', 1, 1, 1],
  ]);
  assert.deepEqual([...memory], [8, 1, 5]);
});

test('offsets past 32 bits are right when an array needs them', () => {
  const k = kernel({ rows: 'i32[]', cols: 'i32', table: 'u8[]', y: 'i32[]' }, ({ rows, cols, table, y }, t) => {
    const at = t.index(rows[0]) * cols + t.global.x;
    y[t.global.x] = table[at] + Math.floor(at / cols) + (at >> 31);
  });
  // A sparse stand-in for a table of 4 GiB.
  const table = { length: 65537 * 65536, [2 ** 32]: 7, [2 ** 32 + 1]: 8 };
  const y = new Int32Array(2);
  assert.deepEqual(runDirectly(k, 2, [new Int32Array([65536]), 65536, table, y]), []);
  assert.deepEqual([...y], [7 + 65536 + 2, 8 + 65536 + 2]);
});

test('the CPU can run warps of 64', () => {
  const k = kernel({ y: 'i32[]' }, ({ y }, t) => {
    y[t.local.x] = t.shuffleXor(t.lane, 32) + 100 * t.warp;
  });
  const y = new Int32Array(128);
  runDirectly(k, 128, [y], 64);
  assert.deepEqual([y[0], y[63], y[64]], [32, 31, 132]);
});

test('guards, loops and promises prove subscripts', () => {
  const proved = [
    ['if (i < x.length) x[i] = 1;'],
    ['if (i >= Math.min(x.length, y.length)) return; y[i] = x[i];'],
    ['if (n < 0 || n >= x.length) return; x[n] = 1;'],
    ['if (u < x.length && x[u] > 0) x[u] = 1;'],
    ['const last = i + 1 < x.length ? x[i + 1] : 0;'],
    ['for (let j = 0; j < x.length; j++) x[j] = 1;'],
    ['for (let j = x.length - 1; j >= 0; j--) if (j < x.length) x[j] = 1;'],
    ['const a = t.array("f32", 256); a[n & 255] = a[i % 256] + a[u >>> 24]; if (i < bytes.length) a[bytes[i]]++;'],
    ['const a = t.array("f32", 12); for (let r = 0; r < 3; r++) for (let c = 3; c >= 0; c--) a[r * 4 + c] = 1;'],
    ['y[i] = x[Math.floor(i / 10)];', { threads: 100, lengths: { x: 10, y: 100 } }],
    ['y[i] = 1;', { threads: 2 ** 33, lengths: { y: 2 ** 33 } }],
    [
      'for (let j = t.local.x; j < 70; j += t.blockSize.x) x[t.block.x * 70 + j] = 1;',
      { block: 32, blocks: 2, lengths: { x: 140 } },
    ],
  ];
  for (const [body, promises] of proved) assert.deepEqual(compile(body, promises).program.sites, [], body);
});

test('what can go out of range stays checked', () => {
  const checked = [
    ['if (n < x.length) x[n] = 1;'],
    ['if (i <= x.length) x[i] = 1;'],
    ['if (i < y.length) x[i] = 1;'],
    ['if (i * 4 < x.length) x[i * 4] = 1;'],
    ['if (i < x.length || n > 0) x[i] = 1;'],
    ['let j = i; if (j < x.length) { j++; x[j] = 1; }'],
    ['let j = i; if (j < x.length) for (let k = 0; k < 2; k++) x[j++] = 1;'],
    ['for (let j = 0; j < x.length; j += n) x[j] = 1;'],
    ['for (let j = 0; j < x.length; j++) { x[j] = 1; if (n) j -= 2; }'],
    ['for (let j = 1; j < x.length; j *= 2) x[j] = 1;'],
    ['a: { if (i >= x.length) break a; } x[i] = 1;'],
    ['const a = t.array("f32", 4); a[n % 4] = 1;'],
    ['const a = t.array("f32", 4); a[Math.abs(n) % 4] = 1;'],
    ['y[i] = 1;', { threads: 101, lengths: { y: 100 } }],
  ];
  for (const [body, promises] of checked) assert.equal(compile(body, promises).program.sites.length, 1, body);
});

test('a proved, aligned vector access has no test at run time', () => {
  const k = compile('t.store(y, i * 4, t.load(x, i * 4, 4));', { block: 64, threads: 64, lengths: { x: 256, y: 256 } });
  assert.equal(k.source().match(/\bif\b/g).length, 1);
  assert.match(k.source(), /uint4/);
});

test('accesses are inferred', () => {
  const summary = (body, promises) => {
    const { reads, writes, accumulates, whole } = compile(body, promises).program.params[3];
    return `${reads ? 'r' : ''}${writes ? 'w' : ''}${accumulates ? 'a' : ''} ${whole}`;
  };
  assert.equal(summary('x[i] = y.length;'), ' no');
  assert.equal(summary('x[i] = t.load(y, 0, 2)[1];'), 'r no');
  assert.equal(summary('y[i] += 1;'), 'rwa no');
  assert.equal(summary('t.atomicMax(y, 0, 1);'), 'rwa no');
  assert.equal(summary('y[i] = y[i] * 2;'), 'rw no');
  assert.equal(summary('for (;;) break; if (n) y[i] = 1; else y[i] = 2;'), 'w byThread');
  assert.equal(summary('if (n) y[i] = 1;'), 'w no');
  assert.equal(summary('if (n) return; y[i] = 1;'), 'w no');
  assert.equal(summary('y[i * 2] = 1;', { whole: ['y'] }), 'w always');
  assert.equal(compile('y[i] = t.lane;').program.needsBlocks, false);
  assert.equal(compile('y[i] = t.shuffle(n, 0);').program.needsBlocks, true);
});

function definedElsewhere({ x }) {
  x[1] = 0; // elsewhere
}

test('sites point into this file wherever the function is written', () => {
  const place = (k) => k.program.sites.map((site) => [site.file, site.line, site.column]);
  const schema = { x: 'f32[]' };
  assert.deepEqual(place(kernel(schema, definedElsewhere)), [[file, lineOf('elsewhere'), 3]]);
  const first = kernel(
    schema,
    ({ x }) => x[2], // first
  );
  const second = kernel(
    schema,
    ({ x }) => x[2], // second
  );
  assert.deepEqual([place(first), place(second)], [[[file, lineOf('first'), 16]], [[file, lineOf('second'), 16]]]);
  const helped = kernel(schema, (args) => definedElsewhere(args), { helpers: { definedElsewhere } });
  assert.deepEqual(place(helped), [[file, lineOf('elsewhere'), 3]]);
  assert.deepEqual(place(kernel(schema, new Function('a', `a.x[${1 + 2}] = 0`))), [[undefined, 3, 1]]);
});

test('a program is plain data', () => {
  const { program } = compile('const s = t.shared("i64", 2); s[n] = 5n; t.barrier(); y[i] = s[0] / 3;');
  assert.deepEqual(structuredClone(program), program);
});
