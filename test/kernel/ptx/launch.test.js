// What a launch reports: faults, findings, lines and text; and that it can be stopped.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { formatPrint } from '../../../dist/check/ptx/printf.js';
import { parsePtx } from '../../../dist/kernel/ptx/module.js';
import { moduleOf, outcomeOf, start } from './launch.js';

const kindsOf = (body, options) => outcomeOf(body, options).problems.map(({ kind }) => kind);
const OWN_WORD = 'mul.wide.u32 a, l, 4; add.u64 a, x, a;';

test('a module lists its kernels and variables, and fills in addresses', () => {
  const module = parsePtx(`.version 8.0 .target sm_75, debug .address_size 64
    .global .attribute(.managed) .align 4 .f32 scale = 0f40000000;
    .const .align 2 .u16 table[2][2] = {{1, 2}, {-1}};
    .global .align 8 .u64 pointer = generic(table)+2;
    .extern .shared .align 16 .b8 dynamic[];
    .entry k(.param .u8 a, .param .align 8 .b8 b[12], .param .u64 .ptr .global .align 1 c) .maxntid 8, 4, 2 {
      .shared .align 4 .b8 tile[20]; .reg .b32 r; mov.u32 r, tile; mov.u32 r, dynamic; ret;
    }`);
  const { parameters, sharedBytes, maxThreads } = module.kernels.get('k');
  assert.deepEqual([module.target, sharedBytes, maxThreads], [75, 20, 64]);
  assert.deepEqual(parameters.map(Object.values), [
    [0, 1],
    [8, 12],
    [24, 8],
  ]);
  assert.deepEqual(
    module.variables.map(({ managed }) => managed),
    [true, false, false],
  );
  const loaded = module.load(() => 0x0102030400);
  assert.deepEqual(
    module.variables.map((it) => Buffer.from(loaded.initialBytes(it)).toString('hex')),
    ['00000040', '01000200ffff0000', '0204030201000000'],
  );
});

test('what is not supported is named, and harms only its own kernel', () => {
  const refusal = (what) => ({ name: 'UnsupportedPtx', what });
  const texture = 'tex.1d.v4.f32.s32 {%r1, %r2, %r3, %r4}, [x, {l}];';
  assert.throws(() => outcomeOf(`.loc 1 7 0\n${texture}`), { ...refusal('tex.1d.v4.f32.s32'), message: /user\.cu:7/ });
  assert.throws(() => outcomeOf('add.odd.s32 l, l, 1;'), refusal('add.odd.s32'));
  assert.throws(() => outcomeOf('mov.u32 l, %pm0;'), refusal('%pm0'));
  assert.throws(() => outcomeOf('call.uni other, ();', { declarations: '.extern .func other();' }), refusal('other'));
  assert.throws(() => parsePtx('\x7fELF'), { name: 'UnsupportedPtx' });
  assert.throws(() => parsePtx('.version 8.0 .entry k() { ret;'), /closing brace/);
  assert.deepEqual(outcomeOf('ret;', { declarations: `.entry unused() { ${texture} }` }).faults, []);
});

test('an access past the end is reported once and dropped, and a wild or misaligned one ends the launch', () => {
  const faultsOf = (body, options) =>
    outcomeOf(body, options).faults.map(({ kind, fatal, message }) => [kind, fatal, message]);
  assert.deepEqual(faultsOf(`${OWN_WORD} st.global.u32 [a], l;`, { block: 70 }), [
    ['out-of-bounds', false, 'writes 4 bytes at offset 256 of x, which has 256 bytes'],
  ]);
  assert.deepEqual(faultsOf('ld.shared.u8 l, [s+-1]; ld.global.u32 l, [x+2]; trap;'), [
    ['out-of-bounds', false, "reads 1 byte at offset -1 of the block's shared memory, which has 256 bytes"],
    ['misaligned', true, 'reads 4 bytes at offset 2 of x, an address that is not a multiple of 4'],
  ]);
  assert.deepEqual(faultsOf('mov.u64 a, 0; ld.u32 l, [a+8];'), [
    ['out-of-bounds', true, 'reads 4 bytes at 0x8, which is in no allocation'],
  ]);
  assert.equal(faultsOf('trap;')[0][0], 'trap');
  assert.equal(faultsOf('call f, ();', { declarations: '.func f() { call f, (); ret; }' })[0][0], 'stack-overflow');
  assert.equal(faultsOf('shr.u32 %r1, l, 5; bar.sync %r1, 64;', { block: 64 })[0][0], 'deadlock');
});

test('of a vector that is loaded, only the elements that are used count as read', () => {
  const load = (offset) =>
    outcomeOf(`st.u32 [x+24], 7; ld.v4.u32 {%r1, %r2, %r3, _}, [x+${offset}]; add.u32 %r1, %r1, %r3; st.u32 [x], %r1;`);
  const { footprints, words } = load(16);
  assert.deepEqual([footprints[0].reads, words[0], load(4).faults[0].kind], [[16, 20], 7, 'misaligned']);
});

test('a kernel that spins gives way, sees what the host writes, and notices a free', () => {
  const module = moduleOf(
    '.loc 1 3 0\n L: ld.volatile.global.u32 l, [x]; setp.eq.u32 p, l, 0; @p bra L; st.global.u32 [x+4], l;',
  );
  const { launch, words } = start(module);
  assert.deepEqual([launch.run(60_000), launch.spinning, launch.position.line], [false, true, 3]);
  words[0] = 5;
  assert.deepEqual([launch.run(60_000), words[1]], [true, 5]);

  const freed = start(module);
  freed.launch.run(1);
  freed.x.live = false;
  freed.launch.run(1);
  assert.equal(freed.launch.finish().faults[0].kind, 'use-after-free');

  const endless = start(moduleOf('.loc 1 9 0\n L: bra L;')).launch;
  assert.deepEqual([endless.run(1), endless.spinning, endless.position.line], [false, false, 9]);
});

test("a race has the user's lines, through inlined calls and through calls into CUDA's headers", () => {
  const declarations = `.func add(.param .b64 at) { .reg .b64 a;
    .loc 2 80 0\n ld.param.u64 a, [at]; red.add.u32 [a], 1; ret; }`;
  const { problems } = outcomeOf(
    `.loc 1 4 0\n .loc 2 70 0, function_name f, inlined_at 1 4 0\n ld.global.u32 %r1, [x+8];
    .loc 1 5 0\n { .param .b64 at; add.u64 a, x, 8; st.param.b64 [at], a; call.uni add, (at); }`,
    { blocks: 2, declarations },
  );
  const [{ message, access, earlier }] = problems;
  assert.deepEqual(
    [message, access.file, access.line, earlier.line],
    ['two threads race on byte 8 of x', 'user.cu', 4, 5],
  );
});

test('CUB may read unwritten shared memory, but may not race on it', () => {
  const inCub = '.loc 1 4 0\n .loc 3 70 0\n';
  assert.deepEqual(kindsOf(`${inCub} ld.shared.u32 l, [s];`), []);
  const [{ kind, access }] = outcomeOf(`${inCub} st.shared.u32 [s], l;`, { block: 2 }).problems;
  assert.deepEqual([kind, access.line], ['data-race', 4]);
});

test('atomics and fences order only as far as their scope', () => {
  assert.deepEqual(kindsOf('red.global.add.u32 [x], 1;', { blocks: 2 }), []);
  assert.deepEqual(kindsOf('red.global.cta.add.u32 [x], 1;', { block: 64 }), []);
  assert.deepEqual(kindsOf('red.global.cta.add.u32 [x], 1;', { blocks: 2 }), ['data-race']);
  /** The first thread waits for the last. */
  const signal = (send, receive, shape) =>
    kindsOf(
      `or.b32 %r1, l, b; setp.eq.u32 p, %r1, 0; @p bra L; st.global.u32 [x+4], 7; ${send} [x], 1; ret;
      L: ld.${receive}.u32 %r1, [x]; setp.eq.u32 p, %r1, 0; @p bra L; ld.global.u32 %r1, [x+4];`,
      shape,
    );
  assert.deepEqual(signal('st.release.gpu.u32', 'acquire.gpu', { blocks: 2 }), []);
  assert.deepEqual(signal('st.release.cta.u32', 'acquire.cta', { block: 2 }), []);
  assert.deepEqual(signal('membar.gl; st.volatile.u32', 'acquire.sys', { blocks: 2 }), []);
  for (const [send, receive] of [
    ['st.relaxed.gpu.u32', 'acquire.gpu'],
    ['st.release.gpu.u32', 'volatile'],
    ['membar.cta; st.volatile.u32', 'acquire.gpu'],
    ['ld.acquire.gpu.u32 %r1, [x+8]; st.volatile.u32', 'acquire.gpu'],
  ])
    assert.deepEqual(signal(send, receive, { blocks: 2 }), ['data-race'], send);
});

test("the grid's barrier, as cooperative groups make it, orders all blocks", () => {
  const barrier = `{ bar.sync 0; setp.ne.u32 p, l, 0; @p bra PAST;
    mov.u32 %r1, %envreg2; mov.u32 %r2, %envreg1; mov.b64 %rd1, {%r1, %r2};
    setp.eq.u32 p, b, 0; selp.b32 %r1, 0x7ffffffe, 1, p; atom.add.release.gpu.u32 %r1, [%rd1+4], %r1;
    WAIT: ld.acquire.gpu.u32 %r2, [%rd1+4]; xor.b32 %r2, %r2, %r1; setp.ge.s32 p, %r2, 0; @p bra WAIT;
    PAST: bar.sync 0; }`;
  const own = 'mad.lo.u32 %r3, b, 2, l; mul.wide.u32 a, %r3, 4; add.u64 %rd2, x, a; sub.u64 %rd3, x, a;';
  const body = (second) => `${own} st.u32 [%rd2], %r3; ${barrier} ld.u32 %r4, [%rd3+20]; ${second} st.u32 [%rd2], %r4;`;
  const shape = { blocks: 3, block: 2, cooperative: true };
  const { problems, words } = outcomeOf(body(barrier), shape);
  assert.deepEqual([problems, [...words.subarray(0, 6)]], [[], [5, 4, 3, 2, 1, 0]]);
  assert.deepEqual(kindsOf(body(''), shape), ['data-race']);
});

test('lanes keep in step through volatile accesses, as old reductions expect', () => {
  const step = (by) =>
    `ld.volatile.u32 %r1, [a]; ld.volatile.u32 %r2, [a+${4 * by}]; add.u32 %r1, %r1, %r2; st.volatile.u32 [a], %r1;`;
  const { words, problems } = outcomeOf(`${OWN_WORD} st.volatile.u32 [a], l; ${[16, 8, 4, 2, 1].map(step).join('')}`, {
    block: 32,
  });
  assert.deepEqual([words[0], problems], [(31 * 32) / 2, []]);
});

test('unwritten shared memory, a copy that is not waited for, and lanes that miss a shuffle', () => {
  const [{ message }] = outcomeOf('ld.shared.u32 l, [s+8];').problems;
  assert.equal(message, 'byte 8 of shared s is read, but nothing has written it');
  assert.deepEqual(kindsOf('st.shared.u8 [s], l; ld.shared.v2.u32 {l, b}, [s];'), []);
  const copy = (wait) =>
    kindsOf(
      `cp.async.ca.shared.global [s], [x], 4; cp.async.commit_group; cp.async.wait_group ${wait}; ld.shared.u32 l, [s];`,
    );
  assert.deepEqual([copy(0), copy(1)], [[], ['uninitialized-read']]);
  const shuffle = 'setp.lt.u32 p, l, 16; @p shfl.sync.idx.b32 l, l, 0, 31, -1;';
  assert.deepEqual(kindsOf(`${shuffle} bar.sync 0;`, { block: 32 }), ['divergent-warp']);
  assert.deepEqual(kindsOf(shuffle, { block: 32 }), []);
});

test('a seed changes the order of blocks and warps, and runs each once', () => {
  const body =
    'atom.add.u32 %r1, [x], 1; mad.lo.u32 %r2, b, 64, l; mul.wide.u32 a, %r1, 4; add.u64 a, x, a; st.u32 [a+4], %r2;';
  const [plain, shuffled] = [undefined, 1].map((seed) =>
    outcomeOf(body, { blocks: 200, block: 64, bytes: 4 + 4 * 12800, seed }).words.slice(1),
  );
  assert.notDeepEqual(shuffled, plain);
  assert.deepEqual(shuffled.sort(), plain);
});

test('printf formats as glibc does', () => {
  const format = (text, ...values) => {
    const wordsOf = (value) => [
      ...new Int32Array((typeof value === 'bigint' ? BigInt64Array : Float64Array).of(value).buffer),
    ];
    return formatPrint(text, {
      next: () => wordsOf(values.shift()),
      stringAt: (_low, _high, longest) => 'text'.slice(0, longest),
    });
  };
  assert.equal(
    format('%d|%5u|%-4x|%#X|%+lld|%03hhd|%c|%%', -1n, 7n, 255n, 255n, 2n ** 40n, 255n, 65n),
    '-1|    7|ff  |0XFF|+1099511627776|-01|A|%',
  );
  assert.equal(
    format('%f|%.0f|%.2f|%08.2f|%e|%.1E', 1 / 3, 2.5, 0.125, -1.5, 12345.678, 9.96),
    '0.333333|2|0.12|-0001.50|1.234568e+04|1.0E+01',
  );
  assert.equal(
    format('%g|%g|%g|%g|%g|%a|%5f', 100000, 1e6, 0.0001, 1.5e-5, 0, 1.5, -Infinity),
    '100000|1e+06|0.0001|1.5e-05|0|0x1.8p+0| -inf',
  );
  assert.equal(format('%.2s|%*d|%p', 1n, 4n, 7n, 4096n), 'te|   7|0x1000');
});
