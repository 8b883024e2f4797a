// A compiler process's entry: it answers each job with the code or the compiler's log.

import { messageOf } from '../../../base/errors.js';
import { send, tieToParent } from './compile-child.js';
import type { CompileJob, CompileMessage, CompilerSetup } from './compile-process.js';
import { Rtc } from './rtc.js';

tieToParent();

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
