// Exits a process whose GPU is still busy, or whose job has failed.

import { writeSync } from 'node:fs';
import { createRequire } from 'node:module';
import { isMainThread } from 'node:worker_threads';

function bindExit(): (status: number) => never {
  const koffi: typeof import('koffi') = createRequire(import.meta.url)('koffi');
  return koffi.load(null).func('void _exit(int status)') as unknown as (status: number) => never;
}

/** Prints the message and ends the process with status 1, from any thread, whatever the others are doing. */
export function exitNow(message: string): never {
  try {
    writeSync(2, `${message}\n`);
  } catch {
    // A closed or full pipe must not keep the process alive.
  }
  return bindExit()(1);
}

/** mpirun ends the other ranks when one exits with an error. */
export function endJob(rank: number, why: string): never {
  return exitNow(`freshet: rank ${rank} is ending the job: ${why}`);
}

/**
 * `process.exit()` waits for threads that are inside the driver, and behind a stuck kernel that wait never ends. Call
 * this from an exit listener to make the exit skip that wait. It does nothing in a `Worker`, where an exit must end
 * only the thread.
 */
export function exitWithoutWaiting(): void {
  if (!isMainThread) return;
  const exit = bindExit();
  Object.assign(process, { reallyExit: (status: number | string) => exit(Number(status)) });
}
