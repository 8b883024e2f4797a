// Routines for the pool's tests. Run as a worker, it serves them.

import { isMainThread, workerData } from 'node:worker_threads';
import { serve } from '../../../dist/backend/cpu/pool/serve.js';

/** Keeps the pool's own thread in its chunk until a worker has one too. */
function meet(flag) {
  if (isMainThread) Atomics.wait(flag, 0, 0, 60_000);
  else Atomics.store(flag, 0, 1);
  Atomics.notify(flag, 0);
}

/** Each takes the address of a flag, which a counter for each chunk follows. */
export function routinesOver(heap) {
  const routine = (inWorker) => (_kernels, args) => {
    const words = new Int32Array(heap.buffer, args[0]);
    return (chunk) => {
      meet(words);
      if (!isMainThread) inWorker();
      Atomics.add(words, 1 + chunk, 1);
    };
  };
  return {
    count: routine(() => {}),
    throws: routine(() => {
      throw new Error('on purpose');
    }),
    exits: routine(() => process.exit(7)),
  };
}

if (!isMainThread) serve(routinesOver(workerData.heap));
