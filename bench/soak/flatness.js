// Samples the host's memory, and judges whether a series of samples has stopped growing.

import { setTimeout as sleep } from 'node:timers/promises';
import { collectGarbage } from '../../dist/base/system/gc.js';
import { median } from '../median.js';

const WARM_UP = 0.25;
const FEWEST_SAMPLES = 12;

export const inMiB = (bytes) => Math.round((100 * bytes) / 2 ** 20) / 100;

/** What the process holds once its garbage has gone. */
export async function hostMemory() {
  collectGarbage();
  // Finalizers run in a later turn, and let go of more.
  await sleep(5);
  collectGarbage();
  const { rss, heapUsed } = process.memoryUsage();
  return { rssMiB: inMiB(rss), heapMiB: inMiB(heapUsed) };
}

/**
 * After the warm-up, compares the medians of the first and last thirds of each series that `allowed` names. Too short a
 * run is not judged, and says so.
 */
export function judge(samples, allowed) {
  if (samples.length < FEWEST_SAMPLES) return { failures: [], growth: 'too short a run to judge' };
  const steady = samples.slice(Math.ceil(WARM_UP * samples.length));
  const third = Math.floor(steady.length / 3);
  const failures = [];
  const growth = {};
  for (const [name, most] of Object.entries(allowed)) {
    const values = steady.map((sample) => sample[name]);
    if (values.includes(undefined)) {
      growth[name] = 'not measured here';
      continue;
    }
    const [early, late] = [values.slice(0, third), values.slice(-third)].map(median);
    growth[name] = { early, late, peak: Math.max(...values), allowed: most };
    if (late - early > most) failures.push(`${name} grew from ${early} to ${late}, in ${values.join(' ')}`);
  }
  return { failures, growth };
}
