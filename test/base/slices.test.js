import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inSlices, shareTime, startTask } from '../../dist/base/slices.js';

function* until(isDone, result) {
  while (!isDone()) yield;
  return result();
}

test('long work lets timers run, and takes turns with other work', async () => {
  let [fired, ended] = [false, false];
  setTimeout(() => (fired = true), 1);
  const first = inSlices(
    until(
      () => ended,
      () => 'first',
    ),
  );
  const second = inSlices(
    until(
      () => fired,
      () => (ended = true),
    ),
  );
  assert.deepEqual(await Promise.all([first, second]), ['first', true]);
});

test('an error in a later slice rejects that work alone', async () => {
  let turned = false;
  setImmediate(() => (turned = true));
  const results = [() => assert.fail('late'), () => 1].map((result) => inSlices(until(() => turned, result)));
  await assert.rejects(results[0], /late/);
  assert.equal(await results[1], 1);
});

test('a program that starves the event loop advances tasks, but never work that is awaited', async () => {
  let [isInside, advanced, intruded] = [false, false, false];
  const work = inSlices(
    until(
      () => {
        intruded ||= isInside;
        return advanced;
      },
      () => intruded,
    ),
  );
  startTask(
    until(
      () => true,
      () => (advanced = true),
    ),
  );
  isInside = true;
  while (!advanced) shareTime();
  isInside = false;
  assert.equal(await work, false);
});
