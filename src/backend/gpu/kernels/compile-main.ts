// A compiler process's entry: it answers each job with the code or the compiler's log.

import { constants } from 'node:os';
import koffi from 'koffi';
import { messageOf } from '../../../base/errors.js';
import type { CompileJob, CompileMessage, CompilerSetup } from './compile-process.js';
import { Rtc } from './rtc.js';

const PR_SET_PDEATHSIG = 1;

// A compile cannot notice that its channel has closed, so the system is to kill this process when its parent thread ends.
koffi.load(null).func('int prctl(int option, uint64_t value)')(PR_SET_PDEATHSIG, constants.signals.SIGKILL);
// A service manager signals all of a program's processes, and the program may still need kernels while it winds down.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});

/** Resolves once the message has left, so that a crash just afterwards cannot lose it. */
function send(message: CompileMessage): Promise<unknown> {
  return new Promise((resolve) => process.send?.(message, resolve));
}

function compile(rtc: Rtc, { source, options, ptx }: CompileJob): CompileMessage {
  try {
    return { type: 'compiled', binary: rtc.compile(source, options, ptx) };
  } catch (error) {
    return { type: 'failed', log: messageOf(error) };
  }
}

process.once('message', ({ table, path, options }: CompilerSetup) => {
  const rtc = Rtc.at(table, path);
  // The first compile initialises the compiler, and NVRTC takes over SIGINT and SIGTERM while it does. A dummy compile
  // keeps real jobs clear of that.
  compile(rtc, { source: '#error', options });
  process.on('message', async (job: CompileJob) => {
    await send({ type: 'begun' });
    await send(compile(rtc, job));
  });
  void send({ type: 'ready' });
});
