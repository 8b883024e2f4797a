// Runs the mixture for so many commands, and watches memory as it goes.

import { setTimeout as sleep } from 'node:timers/promises';
import { open } from '../../dist/index.js';
import { hostMemory, inMiB, judge } from './flatness.js';
import { Mixture } from './mixture.js';

const ACTIONS_PER_ROUND = 500;
const SAMPLES = 40;
/** Samples that are closer than this would show only the warm-up. */
const LEAST_COMMANDS_PER_SAMPLE = 100_000;
/** A GPU's pool grows in steps of 32 MiB. */
const ALLOWED_GROWTH = { rssMiB: 24, heapMiB: 2, deviceUsedMiB: 1, deviceReservedMiB: 32 };
const MOST_RESERVED_MIB = 512;

/** Waits and markers are the runtime's own doing, so they do not count. */
function total({ Wait, Marker, ...rest }) {
  return Object.values(rest).reduce((sum, count) => sum + count, 0);
}

export async function soakCommands(wanted, seed, alive) {
  const gpu = await open();
  let reported = 0;
  gpu.onFault(() => reported++);
  const mixture = new Mixture(gpu, seed);
  const startedAt = performance.now();
  const samples = [];
  const stride = Math.max(LEAST_COMMANDS_PER_SAMPLE, wanted / SAMPLES);
  let done = 0;
  while (done < wanted) {
    const sampleAt = Math.min(wanted, stride * (samples.length + 1));
    // One round is enqueued while the last still runs.
    let running = mixture.enqueueHeavy();
    while (done < sampleAt) {
      const next = mixture.enqueue(ACTIONS_PER_ROUND);
      next.catch(() => {});
      const [{ commands }] = await Promise.all([gpu.counts(), running]);
      [done, running] = [total(commands), next];
      alive();
    }
    await running;
    await gpu.trim(gpu.info.memoryBytes);
    const host = await hostMemory();
    const { usedBytes, reservedBytes } = await gpu.memory();
    samples.push({ ...host, deviceUsedMiB: inMiB(usedBytes), deviceReservedMiB: inMiB(reservedBytes) });
  }
  await mixture.finish();
  const seconds = Math.round((performance.now() - startedAt) / 100) / 10;
  // The collector holds the newest arrays for a tenth of a second.
  await sleep(150);
  await hostMemory();
  const { liveBytes, usedBytes } = await gpu.trim();
  const { commands } = await gpu.counts();
  await gpu.close();

  const { tally } = mixture;
  const { failures, growth } = judge(samples, ALLOWED_GROWTH);
  const injected = tally.faults + tally.outOfMemory;
  if (reported !== injected) failures.push(`${injected} errors were injected, and onFault heard of ${reported}.`);
  const reservedMiB = Math.max(...samples.map(({ deviceReservedMiB }) => deviceReservedMiB));
  if (reservedMiB > MOST_RESERVED_MIB) failures.push(`The pool kept ${reservedMiB} MiB after a failed allocation.`);
  if (liveBytes + usedBytes > 0) failures.push(`With all freed, ${liveBytes} bytes are live and ${usedBytes} in use.`);
  const byKind = Object.fromEntries(Object.entries(commands).filter(([, count]) => count > 0));
  return { failures, device: gpu.info.model, seed, commands: total(commands), seconds, byKind, ...tally, growth };
}
