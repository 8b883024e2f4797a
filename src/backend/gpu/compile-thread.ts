// A compiler thread's entry: it answers each job with a cubin or the compiler's log.

import { parentPort, workerData } from 'node:worker_threads';
import { messageOf } from '../../base/errors.js';
import { Nvrtc } from '../cuda/nvrtc.js';

const nvrtc = Nvrtc.at(workerData);

parentPort?.on('message', ({ source, options }: { source: string; options: string[] }) => {
  try {
    parentPort?.postMessage({ cubin: nvrtc.compile(source, options) });
  } catch (error) {
    parentPort?.postMessage({ error: messageOf(error) });
  }
});
