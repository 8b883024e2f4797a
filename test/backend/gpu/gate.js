// Holds a compile inside a system call, until a test lets it go.

import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { folderOf } from '../../io/scratch.js';

/** A named pipe. Opening either end waits for the other to be opened. */
function pipe() {
  const path = join(folderOf(), 'pipe');
  execFileSync('mkfifo', [path]);
  return path;
}

/** Opening `entered` to write waits for a compile of `source` to begin. That stays until `exit` is opened too, and then fails. */
export function compileGate() {
  const [entered, exit] = [pipe(), pipe()];
  return { entered, exit, source: `#if __has_include("${entered}")\n#endif\n#include "${exit}"\n` };
}
