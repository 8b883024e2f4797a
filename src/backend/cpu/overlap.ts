// Waits for collectives on the CPU device, and runs those of a graph beside its other nodes.

import type { GraphNode } from '../../command/command.js';

const SPIN_MS = 0.2;
const SLEEP_MS = 0.05;
const never = new Int32Array(new SharedArrayBuffer(4));

/** Polls until `done`. A long wait sleeps between polls, since another rank may need this processor to catch up. */
export function* until(done: () => boolean): Generator<void> {
  const startedAt = performance.now();
  while (!done()) {
    if (performance.now() - startedAt > SPIN_MS) Atomics.wait(never, 0, 0, SLEEP_MS);
    yield;
  }
}

/** Runs the nodes in `order`, but starts each of `collectives`, which follow one another, as soon as its edges allow. */
export function* overlapped(
  nodes: readonly GraphNode[],
  order: Iterable<number>,
  collectives: readonly number[],
  start: (node: GraphNode) => Generator<void>,
): Generator<void> {
  const ended = new Set<number>();
  const isReady = (place: number): boolean => nodes[place].after.every((earlier) => ended.has(earlier));
  let next = 0;
  let running: Generator<void> | undefined;
  /** Says whether all have ended. */
  const advance = (): boolean => {
    while (next < collectives.length && isReady(collectives[next])) {
      running ??= start(nodes[collectives[next]]);
      if (!running.next().done) break;
      running = undefined;
      ended.add(collectives[next++]);
    }
    return next === collectives.length;
  };
  for (const place of order) {
    if (collectives.includes(place)) continue;
    yield* until(() => advance() || isReady(place));
    for (const _ of start(nodes[place])) {
      advance();
      yield;
    }
    ended.add(place);
  }
  yield* until(advance);
}
