// What a compiler process or their launcher does first, and how it answers its parent.

import { constants } from 'node:os';
import koffi from 'koffi';
import type { CompileMessage } from './compile-process.js';
import type { Report } from './launcher.js';

const PR_SET_PDEATHSIG = 1;

export function tieToParent(): void {
  // A compile cannot notice that its channel has closed, so the system is to kill this process when its parent thread ends.
  koffi.load(null).func('int prctl(int option, uint64_t value)')(PR_SET_PDEATHSIG, constants.signals.SIGKILL);
  // A service manager signals all of a program's processes, and the program may still need kernels while it winds down.
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
}

/** Resolves once the message has left, so that a crash just afterwards cannot lose it. */
export function send(message: CompileMessage | Report): Promise<unknown> {
  return new Promise((resolve) => process.send?.(message, resolve));
}
