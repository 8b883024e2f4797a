// Starts one of Freshet's own worker threads, without affecting the user's program.

import { Worker, type WorkerOptions } from 'node:worker_threads';

/**
 * The program's flags, such as loaders and --eval, are not for the thread. Its output is dropped: Node would pipe it to the
 * program's stdout and stderr, and a stream that is piped to turns a closed pipe from a lost line into a crash.
 * A thread whose output is unread does not end by itself, so its owner has to terminate it.
 */
export function startThread(entry: URL, options: Pick<WorkerOptions, 'workerData' | 'transferList'> = {}): Worker {
  return new Worker(entry, { ...options, execArgv: [], stdout: true, stderr: true });
}
