import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runProgram } from '../../support/program.js';

/**
 * Its kernel runs for `seconds`, or until its bound on turns. The watchdog's clock all but stands still, except in
 * `hurry()`, so that a loaded machine cannot make a quick kernel late.
 */
const program = (seconds, body) => `
  import { kernel, open } from 'freshet';
  const realNow = performance.now.bind(performance);
  let skippedMs = 0;
  performance.now = () => realNow() / 200 + skippedMs;
  const gpu = await open(undefined, { watchdogMs: 300 });
  const dawdle = kernel({ ns: 'i64', y: 'f32[]' }, ({ ns, y }, t) => {
    const start = t.clock();
    for (let turn = 0; turn < 2e9 && t.clock() - start < ns; turn++);
    y[0] = 1;
  }, { name: 'dawdle' });
  const quick = kernel({ y: 'f32[]' }, ({ y }) => { y[0] = 2; }, { name: 'quick' });
  await gpu.prepare(dawdle, quick);
  const stream = gpu.stream();
  const [x, y] = [stream.zeros('f32', 1), stream.zeros('f32', 1)];
  stream.launch(quick, { threads: 1 }, { y: x });
  await stream.finished();
  stream.launch(dawdle, { threads: 1 }, { ns: ${seconds}e9, y });
  stream.launch(quick, { threads: 1 }, { y: x });
  const end = stream.record();
  const outcome = (promise) => promise.then(() => 'fine', (error) => error.kernel);
  const hurry = (promise) => {
    const timer = setInterval(() => { skippedMs += 300; }, 10);
    return promise.finally(() => clearInterval(timer));
  };
  ${body}`;

test('the watchdog names a kernel while it still runs, and the process can end', async () => {
  const { status, stdout, stderr } = await runProgram(
    program(
      20,
      `
      const error = await hurry(stream.download(y)).catch((error) => error);
      console.log(error.message, end.query(), await outcome(stream.finished()), await outcome(gpu.close()));`,
    ),
  );
  assert.match(
    stdout,
    /^Kernel dawdle failed on .*still running after its deadline of 300 ms false dawdle dawdle$/,
    stderr,
  );
  assert.equal(status, 0);
});

test('if it ends after all, its results are marked and the device goes on', async () => {
  const { status, stdout, stderr } = await runProgram(
    program(
      1.5,
      `
      await outcome(hurry(stream.download(y)));
      await end.finished();
      console.log(await outcome(stream.download(y)), await outcome(stream.download(x)), await outcome(gpu.close()));`,
    ),
  );
  assert.deepEqual([stdout, status], ['dawdle fine fine', 0], stderr);
});

test('time spent waiting for the host does not count', async () => {
  const { stdout, stderr } = await runProgram(
    program(
      0,
      `
      stream.callback(() => hurry(new Promise((resolve) => setTimeout(resolve, 300))));
      stream.launch(quick, { threads: 1 }, { y });
      console.log(await outcome(stream.download(y)), await outcome(gpu.close()));`,
    ),
  );
  assert.equal(stdout, 'fine fine', stderr);
});

test('a loop that runs too long is named too', async () => {
  const { stdout, stderr } = await runProgram(`
    import { open, whileLoop } from 'freshet';
    const gpu = await open(undefined, { watchdogMs: 300 });
    const start = gpu.zeros([], 'i32');
    await start.item();
    const count = whileLoop((i) => i.lt(3e6), (i) => i.add(1), start);
    console.log(await count.item().catch((error) => error.message));
    await gpu.close().catch(() => {});
  `);
  assert.match(stdout, /^A graph of .*fused.* still running/, stderr);
});
