// Turns a hang into a failure. It has a thread of its own, so that it also sees one that blocks the event loop.

import { writeSync } from 'node:fs';
import { isMainThread, Worker, workerData } from 'node:worker_threads';
import { exitNow } from '../../dist/backend/exit.js';

/** Gives a function that must be called at least this often. */
export function watchForHangs(patienceMs = 60_000) {
  const beats = new Int32Array(new SharedArrayBuffer(4));
  new Worker(new URL(import.meta.url), { workerData: { beats, patienceMs }, execArgv: [] }).unref();
  return () => {
    Atomics.add(beats, 0, 1);
    Atomics.notify(beats, 0);
  };
}

if (!isMainThread) {
  const { beats, patienceMs } = workerData;
  while (Atomics.wait(beats, 0, Atomics.load(beats, 0), patienceMs) !== 'timed-out');
  const failure = `It hung: nothing finished in ${patienceMs} ms, after ${beats[0]} rounds.`;
  writeSync(1, `${JSON.stringify({ passed: false, failures: [failure] })}\n`);
  exitNow(failure);
}
