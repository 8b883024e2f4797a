// Asks Python where its packages are, since only it knows that under pyenv, asdf, PYTHONPATH or a .pth file.

import { spawnSync } from 'node:child_process';
import { isAbsolute } from 'node:path';
import { memoise } from '../base/containers/memoise.js';

/** Python can be slow to start from a cluster's shared disk. */
const TIMEOUT_MS = 10_000;
/**
 * The script imports nothing that the working folder could shadow. NUL characters separate the paths from anything that
 * a start-up hook prints.
 */
const SCRIPT = "import os, sys; sys.stdout.buffer.write(os.fsencode('\\0'.join(['', *sys.path, ''])))";

const ask = memoise((command: string): string[] => {
  const { stdout } = spawnSync(command, ['-c', SCRIPT], {
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'ignore'],
    timeout: TIMEOUT_MS,
    killSignal: 'SIGKILL',
  });
  return (stdout ?? '').split('\0').slice(1, -1).filter(isAbsolute);
});

/**
 * The folders that Python imports from, or none if it is absent or broken. This blocks the thread that loads native code,
 * which is never a program's own, and only when the first folder is taken.
 */
export function* pythonPath(): Generator<string> {
  // The vendors' packages are for Linux alone, and on macOS `python3` may open a dialogue.
  if (process.platform !== 'linux') return;
  yield* ask('python3');
  yield* ask('python');
}
