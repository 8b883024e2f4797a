// Finds runs of small launches at the front of a stream's queue, which a back end may submit as one graph.

import { Kind, Launch, type Packet, type Work } from '../../command/command.js';
import type { Backend } from '../backend.js';
import type { Blocks } from './blocks.js';
import type { Catalog } from './catalog.js';
import type { ScheduledStream } from './scheduled-stream.js';

const LAUNCHES = 64;
/** A launch with more threads than this takes longer to run than to submit, so batching it gains nothing. */
const MOST_THREADS = 1 << 18;

/** A library call is launches if it runs as its fallback. */
export function mayLaunch({ kind }: Work): boolean {
  return kind === Kind.Launch || kind === Kind.Library;
}

function isSmall({ values }: Work): boolean {
  return values[Launch.Threads] * values[Launch.Threads + 1] * values[Launch.Threads + 2] <= MOST_THREADS;
}

/**
 * Submits the run at the front of the queue, if there is one and the back end accepts it. Returns the number of
 * commands submitted.
 */
export function submitBacklog(stream: ScheduledStream, backend: Backend, blocks: Blocks, catalog: Catalog): number {
  const { queue } = stream;
  if (queue.length < LAUNCHES || stream.submitted < stream.unbatchedUntil || !mayLaunch(queue.at(0) as Packet))
    return 0;
  const launches: Packet[] = [];
  let count = 0;
  for (; launches.length < LAUNCHES && count < queue.length; count++) {
    const packet = queue.at(count) as Packet;
    const { kind } = packet;
    // An allocation can safely be made early, so it does not end the run.
    if (kind === Kind.Allocate && blocks.allocateEarly(stream, packet)) continue;
    if (!mayLaunch(packet) || !catalog.has(packet)) break;
    const fits = kind === Kind.Launch ? isSmall(packet) : backend.launchesOf?.(packet)?.every(isSmall);
    if (!fits || blocks.failureOf(packet)) break;
    launches.push(packet);
  }
  if (launches.length === LAUNCHES && backend.submitTogether(stream.native, launches)) return count;
  // A run that was cut short only by the end of the queue may be complete a moment later, so look again soon.
  stream.unbatchedUntil = stream.submitted + (launches.length < LAUNCHES && count === queue.length ? 8 : count);
  return 0;
}
