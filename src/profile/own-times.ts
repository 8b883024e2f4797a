// Works out what each span costs by itself. On a GPU, the span of a node that overlaps others includes the time for which
// they had the device, so the device runs some launches of such a graph one node at a time.

import type { CommandSpan, Span, WorkInfo } from './model.js';
import { byStart, groupBy } from './streams.js';

export interface OwnTimes {
  /** The spans whose own time is not their length. */
  readonly adjusted: ReadonlyMap<Span, number>;
  /** How many of them are estimates, since their work was never timed alone. */
  readonly estimated: number;
}

export const lengthOf = ({ start, end }: Span): number => end - start;

/** For each node that overlaps another, its time when each moment is divided equally among the nodes that span it. */
function sharesOf(nodes: readonly Span[]): Map<Span, number> {
  const shares = new Map<Span, number>();
  const sorted = nodes.filter(lengthOf).sort(byStart);
  if (sorted.every((node, i) => i === 0 || sorted[i - 1].end <= node.start)) return shares;
  const events = sorted
    .flatMap((node) => [
      { node, time: node.start, step: 1 },
      { node, time: node.end, step: -1 },
    ])
    .sort((a, b) => a.time - b.time || a.step - b.step);
  const atStart = new Map<Span, { share: number; crowded: number }>();
  // `share` is what a node would have had by now if it had run from the start, and `crowded` the time with several.
  let [now, running, share, crowded] = [0, 0, 0, 0];
  for (const { node, time, step } of events) {
    if (running > 0) share += (time - now) / running;
    if (running > 1) crowded += time - now;
    [now, running] = [time, running + step];
    const before = atStart.get(node);
    if (before === undefined) atStart.set(node, { share, crowded });
    else if (crowded > before.crowded) shares.set(node, share - before.share);
  }
  return shares;
}

/** The lower median, since the odd call out is more often slow than quick. */
function typicalTimes(spans: readonly Span[]): Map<WorkInfo, number> {
  const times = new Map<WorkInfo, number>();
  for (const [work, group] of groupBy(spans, (span) => span.work))
    times.set(work, group.map(lengthOf).sort((a, b) => a - b)[(group.length - 1) >> 1]);
  return times;
}

/**
 * A node that overlapped others gets the usual time of its work when alone. A launch that ran one node at a time gets
 * the usual time of its graph's other launches.
 */
export function ownTimesOf(commands: readonly CommandSpan[]): OwnTimes {
  const adjusted = new Map<Span, number>();
  for (const { nodes = [] } of commands) for (const [node, share] of sharesOf(nodes)) adjusted.set(node, share);
  for (const command of commands) if (command.serial) adjusted.set(command, lengthOf(command));
  if (adjusted.size === 0) return { adjusted, estimated: 0 };
  const spans = commands.flatMap((command): Span[] => [command, ...(command.nodes ?? [])]);
  const typical = typicalTimes(spans.filter((span) => !adjusted.has(span)));
  let estimated = 0;
  for (const span of adjusted.keys()) {
    const time = typical.get(span.work);
    if (time !== undefined) adjusted.set(span, time);
    else if (span.work.kind !== 'graph') estimated++;
  }
  return { adjusted, estimated };
}
