// A compiler thread's entry: it answers each job with the code or the compiler's log.

import { parentPort, workerData } from 'node:worker_threads';
import { messageOf } from '../../base/errors.js';
import { Startups } from '../../base/startups.js';
import { VENDORS } from '../vendors.js';
import { Rtc } from './rtc.js';

const { kind, path, startups }: { kind: keyof typeof VENDORS; path: string; startups: SharedArrayBuffer } = workerData;
const rtc = Rtc.at(VENDORS[kind].rtc, path);
new Startups(startups).end();

parentPort?.on('message', ({ source, options }: { source: string; options: string[] }) => {
  try {
    parentPort?.postMessage({ binary: rtc.compile(source, options) });
  } catch (error) {
    parentPort?.postMessage({ error: messageOf(error) });
  }
});
