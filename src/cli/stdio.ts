// What a command does when its output cannot be written.

import { fstatSync, writeFileSync } from 'node:fs';
import { messageOf } from '../base/errors.js';
import { fileError } from '../io/errors.js';

/** Replaces Node's write to a file, which makes one system call and drops the rest of a chunk that only partly fits. */
function writeWhole(chunk: Uint8Array, _encoding: string, done: (error?: Error) => void): void {
  try {
    writeFileSync(1, chunk);
  } catch (error) {
    done(error as Error);
    return;
  }
  done();
}

/**
 * Output that is lost gets a message and status 2. The command goes on, so that it still saves its files.
 * A reader that leaves early, such as `head`, is no failure, and neither is a stderr that cannot be written.
 */
export function guardOutput(): void {
  const { stdout, stderr } = process;
  // Without bigint, a pipe's status stays in an array that Node's realpath reads, and the next import does not follow links, such as pnpm's.
  if (fstatSync(1, { bigint: true }).isFile()) stdout._write = writeWhole;
  let failed = false;
  stderr.on('error', () => {});
  stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (failed || error.code === 'EPIPE') return;
    failed = true;
    console.error('%s', `freshet: ${messageOf(fileError('write', 'to stdout', error))}`);
  });
  process.on('exit', () => {
    // A write just before the exit has failed, but not yet emitted its error.
    if (stdout.errored) stdout.emit('error', stdout.errored);
    if (failed && Number(process.exitCode ?? 0) < 2) process.exitCode = 2;
  });
}
