// Shares the event loop between runs and the rest of the program.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { inSlices, type Sliced } from '../../base/slices.js';

/** It yields nothing wherever it may be paused, and yields a promise to be resumed with what that gives. */
export type Work<T> = Generator<unknown, T>;

/** This long after the first work of one turn of the event loop, further work waits for later turns. */
const MOST_TURN_MS = 2;

let turnStart: number | undefined;
let lastTurn: Promise<unknown> = Promise.resolve();

function endTurn(): void {
  turnStart = undefined;
}

export function hasTime(): boolean {
  if (turnStart !== undefined) return performance.now() - turnStart < MOST_TURN_MS;
  turnStart = performance.now();
  setImmediate(endTurn);
  return true;
}

/** Resolves in a turn that no other caller gets, in the order of the calls. */
export function ownTurn(): Promise<unknown> {
  lastTurn = lastTurn.then(() => nextTurn());
  return lastTurn;
}

/** Runs the work in slices, and waits for each promise that it yields. Its first step is taken within the call. */
export async function drive<T>(work: Work<T>): Promise<T> {
  type Step = IteratorResult<unknown, T>;
  function* untilWait(): Sliced<Step> {
    let step = work.next();
    for (; !step.done && step.value === undefined; step = work.next()) yield;
    return step;
  }
  let step = work.next();
  while (!step.done) {
    step = await ((step.value as Promise<unknown> | undefined)?.then(
      (result) => work.next(result),
      (error) => work.throw(error),
    ) ?? inSlices(untilWait()));
  }
  return step.value;
}
