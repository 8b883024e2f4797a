// Runs long computations on the JavaScript thread a slice at a time, between turns of the event loop.

import { Fifo } from './containers/fifo.js';

/** A computation that yields wherever it may be paused. */
export type Sliced<T = void> = Generator<void, T, void>;

const SLICE_MS = 2;
/** A program that has kept the event loop from turning for this long is made to share its time with the tasks. */
const STARVED_MS = 100;
/** Each task holds memory, so past this many the oldest is finished at once. */
const MOST_TASKS = 1024;

/** Those of a queue take turns, so that a short one does not wait for a long one. */
const tasks = new Fifo<Sliced>();
/** These never run inside another call, whose scope, tape or recording would take in the tensors that they make. */
const awaited = new Fifo<Sliced>();
let scheduled = false;
let ranAt = 0;

export function atOnce<T>(work: Sliced<T>): T {
  for (;;) {
    const { done, value } = work.next();
    if (done) return value;
  }
}

/** Runs each step of `work` inside `around`, which can set ambient state that must not be seen while it is paused. */
export function* eachStepIn<T>(around: <R>(step: () => R) => R, work: Sliced<T>): Sliced<T> {
  const step = (): IteratorResult<void, T> => work.next();
  for (;;) {
    const { done, value } = around(step);
    if (done) return value;
    yield;
  }
}

function runFor(queue: Fifo<Sliced>, ms: number): void {
  const until = performance.now() + ms;
  for (let task = queue.shift(); task; task = ranAt < until ? queue.shift() : undefined) {
    let done: boolean | undefined;
    do {
      ({ done } = task.next());
      ranAt = performance.now();
    } while (!done && ranAt < until);
    if (!done) queue.push(task);
  }
}

function schedule(): void {
  if (scheduled || tasks.length + awaited.length === 0) return;
  scheduled = true;
  ranAt = performance.now();
  setImmediate(() => {
    try {
      const queues = [tasks, awaited].filter(({ length }) => length > 0);
      for (const queue of queues) runFor(queue, SLICE_MS / queues.length);
    } finally {
      scheduled = false;
      schedule();
    }
  });
}

/**
 * Runs the task in later turns, or inside `shareTime`, so it must run no tensor ops. It must catch its own errors. Its owner may
 * still finish it with `atOnce`.
 */
export function startTask(task: Sliced): void {
  if (tasks.length >= MOST_TASKS) atOnce(tasks.shift() as Sliced);
  tasks.push(task);
  schedule();
}

/** Called now and then from synchronous code, so that tasks also advance in a loop that never awaits. */
export function shareTime(): void {
  const waitedMs = tasks.length > 0 ? performance.now() - ranAt : 0;
  if (waitedMs > STARVED_MS) runFor(tasks, waitedMs);
}

/** Runs the first slice at once, so that short work costs no turn of the event loop. */
export function inSlices<T>(work: Sliced<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const task = (function* (): Sliced {
      try {
        resolve(yield* work);
      } catch (error) {
        reject(error);
      }
    })();
    const until = performance.now() + SLICE_MS;
    while (!task.next().done) {
      if (performance.now() < until) continue;
      awaited.push(task);
      return schedule();
    }
  });
}
