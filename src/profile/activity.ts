// How a device spent its time as a whole: busy, idle for each cause, and running several things at once.

import type { Activity, Cause, Gap, Interval } from './model.js';
import { byStart, firstWhere, type StreamLayout } from './streams.js';

function overlapsOf(spans: readonly Interval[]): Interval[] {
  const overlaps: Interval[] = [];
  let reach = 0;
  for (const { start, end } of spans.toSorted(byStart)) {
    const [last, shared] = [overlaps.at(-1), Math.min(end, reach)];
    if (last && start <= last.end) last.end = Math.max(last.end, shared);
    else if (start < shared) overlaps.push({ start, end: shared });
    reach = Math.max(reach, end);
  }
  return overlaps;
}

/** A stream's gaps, and the times for which the host held it. */
function pausesOf({ commands, gaps }: StreamLayout): Gap[] {
  const holds = commands.filter(({ work }) => work.kind === 'host');
  return [...gaps, ...holds.map(({ start, end }): Gap => ({ start, end, cause: 'callback' }))].sort(
    (a, b) => a.start - b.start || a.end - b.end,
  );
}

/** While the whole device is idle, the cause is that of the stream which is next to run. */
export function activityOf(streams: readonly StreamLayout[]): Activity {
  const pauses = new Map(streams.map((stream) => [stream.id, pausesOf(stream)]));
  const commands = streams
    .flatMap((stream) => stream.commands.filter(({ work }) => work.kind !== 'host'))
    .sort(byStart);
  const start = streams.reduce((first, stream) => Math.min(first, stream.start), streams[0]?.start ?? 0);
  const last = streams.reduce((a, b) => (b.end > a.end ? b : a), streams[0]);
  const idleUs: Activity['idleUs'] = {};
  const add = (cause: Cause, time: number): void => {
    if (time > 1e-6) idleUs[cause] = (idleUs[cause] ?? 0) + time;
  };
  const blame = (stream: number, from: number, to: number): void => {
    const own = pauses.get(stream) as Gap[];
    let explained = 0;
    for (let i = firstWhere(own, ({ end }) => end > from); own[i]?.start < to; i++) {
      const time = Math.min(own[i].end, to) - Math.max(own[i].start, from);
      add(own[i].cause, time);
      explained += time;
    }
    // The rest came before the stream's first command.
    add('program', to - from - explained);
  };
  let [reach, busyUs] = [start, 0];
  for (const command of commands) {
    if (command.start > reach) blame(command.stream, reach, command.start);
    busyUs += Math.max(0, command.end - Math.max(reach, command.start));
    reach = Math.max(reach, command.end);
  }
  if (last?.end > reach) blame(last.id, reach, last.end);
  const overlaps = overlapsOf(commands.flatMap((command) => command.nodes ?? [command]));
  const overlapUs = overlaps.reduce((total, one) => total + one.end - one.start, 0);
  return { start, end: last?.end ?? 0, busyUs, idleUs, overlaps, overlapUs };
}
