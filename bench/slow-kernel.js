// A kernel that keeps one thread busy for about a given time, for benchmarks of what goes on beside it.

import { kernel } from '../dist/index.js';

const spin = kernel({ rounds: 'i32', state: 'u32[]' }, ({ rounds, state }, t) => {
  let x = state[t.global.x];
  for (let i = 0; i < rounds; i++) x = (x ^ (x >>> 7)) * 1664525 + 1013904223;
  state[t.global.x] = x;
});

/** Gives a function that enqueues so many milliseconds of work on a stream, writing to a u32 buffer. */
export async function calibrate(gpu) {
  const stream = gpu.main;
  const scratch = stream.zeros('u32', 1);
  let roundsPerMs = 1000;
  const slow = (on, ms, state = scratch) =>
    on.launch(spin, { threads: 1 }, { rounds: Math.ceil(ms * roundsPerMs), state });
  for (const ms of [1, 20, 20, 20, 50]) {
    const startedAt = performance.now();
    slow(stream, ms);
    await stream.finished();
    if (ms > 1) roundsPerMs *= ms / (performance.now() - startedAt);
  }
  return slow;
}
