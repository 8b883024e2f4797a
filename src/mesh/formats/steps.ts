// Runs long work in slices, between which the event loop turns.

import { setImmediate } from 'node:timers/promises';

/** Work that yields wherever it may be paused. */
export type Steps<T> = Generator<undefined, T, undefined>;

/** Rows between one chance to pause and the next. */
export const PAUSE_EVERY = 4096;
const SLICE_MS = 8;

export async function runSteps<T>(steps: Steps<T>): Promise<T> {
  for (let startMs = performance.now(); ; ) {
    const step = steps.next();
    if (step.done) return step.value;
    if (performance.now() - startMs < SLICE_MS) continue;
    await setImmediate();
    startMs = performance.now();
  }
}
