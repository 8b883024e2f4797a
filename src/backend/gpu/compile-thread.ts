// A compiler thread's entry: it answers each job with the code or the compiler's log.

import { parentPort, workerData } from 'node:worker_threads';
import { messageOf } from '../../base/errors.js';
import { endStartup, type Startup } from '../../base/startups.js';
import { VENDORS } from '../vendors.js';
import { Rtc } from './rtc.js';

const { kind, path, startup }: { kind: keyof typeof VENDORS; path: string; startup: Startup } = workerData;
const rtc = Rtc.at(VENDORS[kind].rtc, path);
endStartup(startup);

parentPort?.on('message', ({ source, options }: { source: string; options: string[] }) => {
  try {
    parentPort?.postMessage({ binary: rtc.compile(source, options) });
  } catch (error) {
    parentPort?.postMessage({ error: messageOf(error) });
  }
});
