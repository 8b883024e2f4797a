// Writes a profile in Chrome's trace event format, which Perfetto opens.

import {
  CAUSES,
  type CommandSpan,
  type DeviceProfile,
  type Interval,
  PROFILE_VERSION,
  type Profile,
  type WorkInfo,
} from './model.js';

/** Shorter gaps would double the file, and say little. */
const SHORTEST_GAP_US = 5;

/** Viewers count in nanoseconds. Rounding both ends there keeps neighbours from overlapping. */
const nanoseconds = (us: number): number => Math.round(1000 * us);
const stamp = (ns: number): string => (ns / 1000).toFixed(3);
const extent = ({ start, end }: Interval): string =>
  `"ts":${stamp(nanoseconds(start))},"dur":${stamp(nanoseconds(end) - nanoseconds(start))}`;

/** All of a span's event but its place and time, without the braces that end it. */
function headOf({ kind, name, definition: _, blocks, block, ...rest }: WorkInfo): string {
  const args = { kind, blocks: blocks?.join('x'), block: block?.join('x'), ...rest };
  return JSON.stringify({ ph: 'X', cat: kind, name, args }).slice(0, -2);
}

function* eventsOf({ name, info, tracks, waits, memory }: DeviceProfile, pid: number): Generator<string> {
  const heads = new Map<WorkInfo, string>();
  const head = (work: WorkInfo): string => heads.get(work) ?? (heads.set(work, headOf(work)).get(work) as string);
  const meta = (what: string, tid: number | undefined, args: object): string =>
    JSON.stringify({ ph: 'M', name: what, pid, tid, args });
  const threadOf = new Map<number, number>();
  // Perfetto needs thread ids to be unique across processes, and takes a thread whose id equals its process's for the
  // main thread.
  let threads = 100_000 * pid;
  function* thread(title: string): Generator<string, number> {
    yield meta('thread_name', ++threads, { name: title });
    yield meta('thread_sort_index', threads, { sort_index: threads });
    return threads;
  }

  yield meta('process_name', undefined, { name: `${name}: ${info.model}` });
  for (const track of tracks) {
    const own = yield* thread(track.name);
    for (const command of track.commands) {
      const { work, stream, arrived, submitted, serial } = command;
      const times = `"stream":${stream},"arrivedUs":${arrived.toFixed(3)},"submittedUs":${submitted.toFixed(3)}`;
      threadOf.set(stream, own);
      yield `${head(work)},${times}${serial ? ',"serial":true' : ''}},"pid":${pid},"tid":${own},${extent(command)}}`;
    }
    // The slices of one thread must nest, so only the first row of nodes can share a thread with its graphs.
    for (const [i, row] of track.nodeRows.entries()) {
      const tid = i === 0 ? own : yield* thread(`${track.name}, row ${i + 1}`);
      for (const node of row) yield `${head(node.work)}},"pid":${pid},"tid":${tid},${extent(node)}}`;
    }
    const tid = yield* thread(`${track.name}, idle`);
    for (const gap of track.gaps) {
      if (gap.end - gap.start < SHORTEST_GAP_US) continue;
      yield `{"ph":"X","cat":"idle","name":"${CAUSES[gap.cause]}","pid":${pid},"tid":${tid},${extent(gap)}}`;
    }
  }

  // Perfetto attaches each end of an arrow to the slice around it, so each end is placed a nanosecond inside its span.
  const end = (phase: string, id: number, span: CommandSpan, ns: number): string => {
    const ts = stamp(Math.max(nanoseconds(span.start), Math.min(ns, nanoseconds(span.end) - 1)));
    return `{${phase},"cat":"wait","name":"wait","id":${id},"pid":${pid},"tid":${threadOf.get(span.stream)},"ts":${ts}}`;
  };
  for (const [i, { from, to }] of waits.entries()) {
    const id = 10_000_000 * pid + i;
    // Clock error must not make an arrow point back in time, or Perfetto would drop it.
    yield end('"ph":"s"', id, from, Math.min(nanoseconds(from.end) - 1, nanoseconds(to.start)));
    yield end('"ph":"f","bp":"e"', id, to, nanoseconds(to.start) + 1);
  }
  for (const { time, bytes } of memory)
    yield `{"ph":"C","name":"memory","pid":${pid},"ts":${stamp(nanoseconds(time))},"args":{"bytes":${bytes}}}`;
}

/** The file's text, in pieces. */
export function* traceOf({ title, notes, devices }: Profile): Generator<string> {
  const allNotes = [...notes, ...devices.flatMap((device) => device.notes.map((note) => `${device.name}: ${note}`))];
  const otherData = { format: 'freshet-profile', version: PROFILE_VERSION, title, notes: allNotes };
  yield `{"displayTimeUnit":"ns","otherData":${JSON.stringify(otherData)},"traceEvents":[`;
  let separator = '\n';
  for (const [i, device] of devices.entries()) {
    for (const event of eventsOf(device, i + 1)) {
      yield separator + event;
      separator = ',\n';
    }
  }
  yield '\n]}\n';
}
