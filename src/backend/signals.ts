// Keeps Ctrl-C and SIGTERM working in a process that uses NVRTC.

import { constants } from 'node:os';
import koffi from 'koffi';
import { bind, Struct } from './native.js';

const SIGNALS = [constants.signals.SIGINT, constants.signals.SIGTERM];
/** Linux's `struct sigaction`, on 64-bit machines. */
const ACTION = { bytes: 152, handler: 0, mask: 8, flags: 136 } as const;
const SA_RESETHAND = 0x80000000;

const libc =
  process.platform === 'linux'
    ? bind(koffi.load(null), { sigaction: ['sigaction', 'ipp'] }, (symbol) => new Error(`${symbol} failed`))
    : undefined;

function actionOf(signal: number): Struct {
  const action = new Struct(ACTION.bytes);
  libc?.sigaction(signal, 0, action.address);
  return action;
}

/** Only a loss counts, so that neither a new listener nor another thread's repair is undone. */
function weakened(before: Struct, now: Struct): boolean {
  const lost = (offset: number): number => before.get32(offset) & ~now.get32(offset);
  const same = before.get64(ACTION.handler) === now.get64(ACTION.handler);
  return same && (lost(ACTION.mask) !== 0 || (lost(ACTION.flags) & SA_RESETHAND) !== 0);
}

/**
 * For a call that may be NVRTC's first compile. That borrows the signals, and puts their handlers back without their
 * masks and flags. Node's own handler ends the process by raising the signal again, so without SA_RESETHAND it loops for ever.
 */
export function keepingSignals<T>(call: () => T): T {
  const actions = SIGNALS.map(actionOf);
  try {
    return call();
  } finally {
    for (const [i, signal] of SIGNALS.entries()) {
      if (weakened(actions[i], actionOf(signal))) libc?.sigaction(signal, actions[i].address, 0);
    }
  }
}
