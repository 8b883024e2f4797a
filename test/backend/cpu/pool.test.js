import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Heap } from '../../../dist/backend/cpu/heap.js';
import { Pool } from '../../../dist/backend/cpu/pool/pool.js';
import { threadCount } from '../../../dist/backend/cpu/pool/size.js';
import { encodeModule } from '../../../dist/backend/cpu/wasm/encoding.js';
import { runProgram } from '../../support/program.js';
import { routinesOver } from './pool-routines.js';

function setUp(t, threads, entry = new URL('./pool-routines.js', import.meta.url)) {
  const heap = new Heap();
  const pool = new Pool(heap, threads, routinesOver(heap), entry);
  t.after(() => pool.close());
  /** Resolves to how often each chunk ran. Unless `alone`, a worker is sure to take part. */
  async function run(routine, chunks, { alone = false, costUs = 1e6 } = {}) {
    const address = heap.allocate(4 * (1 + chunks));
    const words = new Int32Array(heap.buffer, address, 1 + chunks);
    words[0] = Number(alone);
    const program = pool.load(encodeModule([]), routine);
    for (const _ of pool.run({ program, args: [address], chunks, costUs })) await nextTurn();
    return [...words.subarray(1)];
  }
  return { pool, run };
}

const once = (chunks) => Array(chunks).fill(1);

test('small jobs start no workers', async (t) => {
  const { pool, run } = setUp(t, 3);
  assert.deepEqual(await run('count', 1, { alone: true }), [1]);
  assert.deepEqual(await run('count', 4, { alone: true, costUs: 100 }), once(4));
  assert.equal(pool.workers, 0);
});

test('each chunk runs once, also when jobs overlap', async (t) => {
  const { pool, run } = setUp(t, 3);
  for (let chunks = 2; chunks < 100; chunks++) assert.deepEqual(await run('count', chunks), once(chunks));
  const results = await Promise.all([run('count', 50_000), run('count', 90_000, { alone: true })]);
  assert.deepEqual(results, [once(50_000), once(90_000)]);
  await pool.close();
  assert.equal(pool.workers, 0);
});

test('an error in a worker fails that job alone', async (t) => {
  const { run } = setUp(t, 2);
  await assert.rejects(run('throws', 50), /a worker thread failed: on purpose/);
  assert.deepEqual(await run('count', 50), once(50));
});

test('a worker that ends inside a chunk fails the job, and the pool goes on without it', async (t) => {
  const { pool, run } = setUp(t, 2);
  await assert.rejects(run('exits', 50), /a worker thread ended: status 7/);
  assert.equal(pool.workers, 0);
  assert.deepEqual(await run('count', 50, { alone: true }), once(50));
});

test('a worker that cannot start is reported', async (t) => {
  const { run } = setUp(t, 2, new URL('./absent.js', import.meta.url));
  await assert.rejects(async () => {
    for (;;) await run('count', 2, { alone: true }).then(nextTurn);
  }, /a worker thread ended: .*absent\.js/);
});

test('FRESHET_THREADS is a small whole number', async () => {
  assert.equal(threadCount('3'), 3);
  assert.ok(threadCount('') >= 1 && threadCount(undefined) <= 8);
  for (const bad of ['0', '-1', '1.5', '65', '0x2', 'many']) assert.throws(() => threadCount(bad), RangeError);
  const { status, stderr } = await runProgram(`await (await import('freshet')).open('cpu')`, {
    FRESHET_THREADS: 'many',
  });
  assert.notEqual(status, 0);
  assert.match(stderr, /FRESHET_THREADS must be a whole number from 1 to 64, not "many"/);
});

test('workers hold up neither closing nor exit', async () => {
  const program = `
    import { open } from 'freshet';
    for (const closes of [true, true, false]) {
      const cpu = await open('cpu');
      const ones = (shape) => cpu.tensor(new Float32Array(shape[0] * shape[1]).fill(1), { shape });
      const empty = await ones([2, 0]).matmul(ones([0, 2])).read();
      const x = ones([600, 600]);
      console.log(empty.join(), [...new Set(await x.matmul(x).read())].join());
      if (closes) await cpu.close();
    }`;
  const { status, stdout, stderr } = await runProgram(program, { FRESHET_THREADS: '3' });
  assert.deepEqual([status, stderr, stdout], [0, '', Array(3).fill('0,0,0,0 600').join('\n')]);
});
