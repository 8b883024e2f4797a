// Lays a device's spans out by stream: its waits, its idle gaps with their causes, and rows for the nodes of graphs.

import { Stall } from '../command/journal.js';
import type { RecordedStall, RecordedWait, Recording } from './journal.js';
import type { Cause, CommandSpan, Gap, Interval, Span, Track, Wait } from './model.js';

/** Past this many streams, as with one for each request, those that were in use at different times share a track. */
const MOST_OWN_TRACKS = 16;
/** A gap shorter than this is not split by cause, and is attributed entirely to its main cause. */
const SPLIT_FROM_US = 20;
const STALLS: Readonly<Record<Stall, Cause>> = {
  [Stall.Compiler]: 'compiler',
  [Stall.Memory]: 'memory',
  [Stall.Stream]: 'stream',
  [Stall.Host]: 'callback',
};

export interface StreamLayout extends Interval {
  readonly id: number;
  readonly commands: readonly CommandSpan[];
  readonly gaps: readonly Gap[];
}

export const byStart = (a: Interval, b: Interval): number => a.start - b.start;

/** Binary search for the first item that passes `test`. Every later item must pass it too. */
export function firstWhere<T>(items: readonly T[], test: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (test(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.get(key)?.push(item) === undefined) groups.set(key, [item]);
  }
  return groups;
}

/** Puts each item into the first row whose last item has ended by its start. */
function pack<T extends Interval>(items: readonly T[], rows: T[][] = []): T[][] {
  for (const item of items.toSorted(byStart)) {
    const row = rows.find((one) => one[one.length - 1].end <= item.start);
    if (row) row.push(item);
    else rows.push([item]);
  }
  return rows;
}

/**
 * Corrects for the error between the device's clock and the host's. Times are clamped so that a stream's commands do
 * not overlap, and a graph's nodes lie within the graph.
 */
function straighten(commands: CommandSpan[]): void {
  commands.sort((a, b) => a.position - b.position || a.start - b.start);
  let free = 0;
  for (const command of commands) {
    command.start = Math.max(command.start, free);
    command.end = free = Math.max(command.end, command.start);
    for (const node of command.nodes ?? []) {
      node.start = Math.min(Math.max(node.start, command.start), command.end);
      node.end = Math.min(Math.max(node.end, node.start), command.end);
    }
  }
}

/** Turns each wait into an arrow from the last span that was waited for to the first span that had to wait. */
function resolveWaits(waits: readonly RecordedWait[], streams: ReadonlyMap<number, readonly CommandSpan[]>): Wait[] {
  return waits.flatMap(({ stream, position, source, until }) => {
    const [earlier, later] = [streams.get(source) ?? [], streams.get(stream) ?? []];
    const from = earlier[firstWhere(earlier, (span) => span.position > until) - 1];
    const to = later[firstWhere(later, (span) => span.position > position)];
    return from && to ? [{ from, to }] : [];
  });
}

/**
 * Splits the idle time from `start` until a command ran by its causes. `awaited` is when the last thing that it waited
 * for ended.
 */
function explain(start: number, next: CommandSpan, stalls: readonly RecordedStall[], awaited: number): Gap[] {
  const reasons: Gap[] = [];
  for (let i = firstWhere(stalls, ({ end }) => end > start); stalls[i]?.start < next.start; i++)
    reasons.push({ start: stalls[i].start, end: stalls[i].end, cause: STALLS[stalls[i].cause] });
  // The reasons are in order of priority: the first one that covers a moment is its cause.
  reasons.push(
    { start, end: next.arrived, cause: 'program' },
    { start, end: awaited, cause: 'stream' },
    { start, end: next.submitted, cause: 'submission' },
    { start, end: next.start, cause: 'device' },
  );
  const gaps: Gap[] = [];
  for (let at = start; at < next.start; ) {
    const first = reasons.findIndex((reason) => reason.start <= at && at < reason.end);
    let end = Math.min(reasons[first].end, next.start);
    for (let i = 0; i < first; i++) if (reasons[i].start > at) end = Math.min(end, reasons[i].start);
    const [last, { cause }] = [gaps.at(-1), reasons[first]];
    if (last?.cause === cause) last.end = end;
    else gaps.push({ start: at, end, cause });
    at = end;
  }
  if (next.start - start >= SPLIT_FROM_US) return gaps;
  const { cause } = gaps.reduce((a, b) => (b.end - b.start > a.end - a.start ? b : a));
  return [{ start, end: next.start, cause }];
}

export function layOut(recording: Recording): { streams: StreamLayout[]; waits: Wait[] } {
  const byStream = groupBy(recording.spans, ({ stream }) => stream);
  for (const commands of byStream.values()) straighten(commands);
  const waits = resolveWaits(recording.waits, byStream);
  const awaited = new Map<CommandSpan, number>();
  for (const { from, to } of waits) awaited.set(to, Math.max(from.end, awaited.get(to) ?? 0));
  const stallsOf = groupBy(recording.stalls, ({ stream }) => stream);
  const streams = [...byStream].map(([id, commands]): StreamLayout => {
    const stalls = stallsOf.get(id) ?? [];
    const start = Math.min(commands[0].arrived, commands[0].start, stalls[0]?.start ?? Number.POSITIVE_INFINITY);
    const gaps: Gap[] = [];
    let end = start;
    for (const command of commands) {
      if (command.start > end) gaps.push(...explain(end, command, stalls, awaited.get(command) ?? 0));
      end = command.end;
    }
    return { id, start, end, commands, gaps };
  });
  return { streams: streams.sort((a, b) => a.id - b.id), waits };
}

export function tracksOf(streams: readonly StreamLayout[]): Track[] {
  const own = streams.filter(({ id }) => id === 0 || streams.length <= MOST_OWN_TRACKS);
  return [...own.map((stream) => [stream]), ...pack(streams.slice(own.length))].map((group) => {
    const { id } = group[0];
    const commands = group.flatMap((stream) => stream.commands);
    const nodeRows: Span[][] = [];
    for (const { nodes } of commands) if (nodes) pack(nodes, nodeRows);
    const name = id === 0 ? 'main' : `stream ${id}${group.length > 1 ? ` +${group.length - 1}` : ''}`;
    return { name, commands, nodeRows, gaps: group.flatMap((stream) => stream.gaps) };
  });
}
