// Keeps FRESHET_TRACE from replacing a file that is not a trace.

import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { DeviceUnavailable, printable } from '../../base/errors.js';

/** How every trace that Freshet writes begins. */
const TRACE_HEAD = /^\{"version": \d+, "ops": \[/;

let checked = false;

/** The variable is read once, when the first device opens. A pipe or a device has nothing to lose. */
export function checkTraceFile(): void {
  const path = process.env.FRESHET_TRACE;
  if (!checked && path && holdsSomethingElse(path)) {
    throw new DeviceUnavailable(
      `Cannot write the trace to ${printable(path)}: it is there already, and is not a trace of Freshet's. ` +
        'Set FRESHET_TRACE to another file, or delete that one.',
    );
  }
  checked = true;
}

function holdsSomethingElse(path: string): boolean {
  const head = Buffer.alloc(64);
  try {
    const found = statSync(path);
    if (!found.isFile() || found.size === 0) return false;
    const descriptor = openSync(path, 'r');
    readSync(descriptor, head);
    closeSync(descriptor);
  } catch {
    // The trace's writer says what is wrong with a path that cannot be used.
    return false;
  }
  return !TRACE_HEAD.test(head.toString('latin1'));
}
