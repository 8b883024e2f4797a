// Leaving a process whose GPU is still busy.

import { createRequire } from 'node:module';

/**
 * `process.exit()` waits for threads that are inside the driver, which behind a stuck kernel is for ever. Called from
 * an exit listener, this has the exit that follows the listeners skip that wait.
 */
export function exitWithoutWaiting(): void {
  const koffi: typeof import('koffi') = createRequire(import.meta.url)('koffi');
  Object.assign(process, { reallyExit: koffi.load(null).func('void _exit(int status)') });
}
