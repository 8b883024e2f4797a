// Under the checker, what is wrong inside a kernel is a finding, and the program goes on.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, kernel, open } from 'freshet';
import { MemorySink } from '../../../dist/check/session.js';
import { freshet } from '../../cli/freshet.js';
import { fileOf } from '../../io/scratch.js';
import { PLANTED } from '../../kernel/planted-races.js';
import { runProgram } from '../../support/program.js';

async function findingsOf(body) {
  const sink = new MemorySink();
  const gpu = await open('cpu', { sink });
  await body(gpu, gpu.main);
  await gpu.close();
  return sink.findings;
}

const ramp = (length) => Float32Array.from({ length }, (_, i) => i + 1);

test('each planted bug is found, and no mended kernel is', async () => {
  for (const bug of [true, false]) {
    const findings = await findingsOf((_, main) => {
      for (const { make, shape = {} } of Object.values(PLANTED)) {
        const { blocks = 1, outputs = 128 * blocks, allocate = 'zeros' } = shape;
        const args = { x: main.upload(ramp(128 * blocks)), y: main[allocate]('f32', outputs) };
        main.launch(make(bug), { blocks, block: 128 }, args);
      }
    });
    assert.equal(new Set(findings.map(({ op }) => op)).size, bug ? Object.keys(PLANTED).length : 0);
  }
});

test('every launch is checked, and stores of one same value are reported', async () => {
  const mark = kernel({ y: 'i32[]' }, ({ y }) => {
    y[3] = 1;
  });
  const findings = await findingsOf((gpu, main) => {
    const y = gpu.zeros([4], 'i32');
    for (let i = 0; i < 150; i++) main.launch(mark, { threads: 1 }, { y });
    compile(() => main.launch(mark, { threads: 2, block: 1 }, { y }))();
  });
  assert.equal(findings.length, 1);
  const [{ kind, array, index, buffer, access, earlier, launch }] = findings;
  assert.deepEqual([kind, array, index, buffer], ['same-value-race', 'y', 3, 'buffer1']);
  assert.deepEqual([access.block[0], earlier.block[0], access.text], [1, 0, 'y[3] = 1;']);
  assert.match(launch.at, /findings\.test\.js:\d+$/);
});

test('a download or a product of what a kernel left unwritten is reported once', async () => {
  const fill = kernel({ y: 'f32[]' }, ({ y }, t) => {
    y[t.global.x] = 1;
  });
  const findings = await findingsOf(async (_, main) => {
    const y = main.empty('f32', 64 * 64);
    await main.download(y);
    main.launch(fill, { threads: 100 }, { y });
    await main.download(y.view(0, 100));
    await main.download(y.view(90));
    y.asTensor([64, 64]).matmul(main.zeros('f32', 64 * 64).asTensor([64, 64]));
  });
  assert.deepEqual(
    findings.map(({ kind, access, message }) => [kind, access.name, /offset (\d+)/.exec(message)[1]]),
    [
      ['uninitialized-read', 'download', '0'],
      ['uninitialized-read', 'download', '400'],
      ['uninitialized-read', 'matmul', '400'],
    ],
  );
});

test('a kernel may read the written part of a buffer', async () => {
  const copy = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => {
    y[t.global.x] = x[t.global.x];
  });
  const findings = await findingsOf((_, main) => {
    const [x, y] = [main.empty('f32', 8), main.empty('f32', 8)];
    main.fill(x.view(0, 4), 1);
    for (const threads of [4, 5]) main.launch(copy, { threads }, { x, y });
  });
  assert.deepEqual(
    findings.map(({ kind, array, index }) => [kind, array, index]),
    [['uninitialized-read', 'x', 4]],
  );
});

test('what follows from a bad index is not a finding', async () => {
  const scatter = kernel({ at: 'i32[]', y: 'i32[]' }, ({ at, y }, t) => {
    y[at[t.global.x + 8]] = t.global.x;
  });
  const findings = await findingsOf(async (_, main) => {
    const y = main.empty('i32', 4);
    main.launch(scatter, { threads: 4 }, { at: main.zeros('i32', 4), y });
    await assert.rejects(main.download(y), /out of range/);
  });
  assert.deepEqual(findings, []);
});

const PROGRAM = `import { kernel, open } from ${JSON.stringify(new URL('../../../dist/index.js', import.meta.url).href)};
const total = kernel({ y: 'f32[]' }, ({ y }, t) => {
  y[0] += t.global.x;
}, { name: 'total' });
const gpu = await open();
const y = gpu.zeros([1]);
for (let i = 0; i < 3; i++) gpu.main.launch(total, { threads: 4 }, { y });
console.log(await y.item());`;

test('the command shows both lines and both threads, and folds repeats', () => {
  const path = fileOf(PROGRAM, 'total.mjs');
  const { status, stdout } = freshet(['check', path, '--device', 'cpu']);
  assert.equal(status, 1);
  const expected = [
    'data-race: in kernel "total", two threads race on y[0]',
    `  here:       thread [1,0,0] of block [0,0,0] reads it, at ${path}:3`,
    '                y[0] += t.global.x;',
    `  other:      thread [0,0,0] of block [0,0,0] writes it, at ${path}:3`,
  ];
  assert.ok(stdout.includes(expected.join('\n')), stdout);
  assert.match(stdout, /launch: .*total\.mjs:7\n {2}fix: .*t\.atomicAdd.*\n {2}and 2 repeats\n\n3 findings/);
});

test('FRESHET_CHECK=1 fails a program that goes on to its end', async () => {
  const { status, stdout, stderr } = await runProgram(PROGRAM, { FRESHET_CHECK: '1', FRESHET_DEVICE: 'cpu' });
  assert.deepEqual([status, stdout], [1, '18']);
  assert.match(stderr, /data-race: in kernel "total"/);
});

test('on a GPU, the command says what it could not check', async (t) => {
  const gpu = await open();
  await gpu.close();
  if (gpu.kind === 'cpu') return t.skip('needs a GPU');
  const { status, stderr } = freshet(['check', fileOf(PROGRAM, 'total.mjs')]);
  assert.equal(status, 0);
  assert.match(stderr, /To find races inside them, add --device cpu/);
});
