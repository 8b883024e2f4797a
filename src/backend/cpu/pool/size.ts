// How many threads the CPU device computes on, the device thread among them.

import { availableParallelism } from 'node:os';
import { describe } from '../../../base/errors.js';

/** Memory is saturated by about this many, and each costs the start of a JavaScript engine. */
const MOST_BY_DEFAULT = 8;
const MOST = 64;

/** `setting` is the value of FRESHET_THREADS. */
export function threadCount(setting: string | undefined): number {
  if (setting === undefined || setting === '') return Math.min(availableParallelism(), MOST_BY_DEFAULT);
  const count = /^\s*\d+\s*$/.test(setting) ? Number(setting) : 0;
  if (count >= 1 && count <= MOST) return count;
  throw new RangeError(`FRESHET_THREADS must be a whole number from 1 to ${MOST}, not ${describe(setting)}.`);
}
