// Makes one profile of all the journals in a folder.

import { readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { type Header, JOURNAL_SUFFIX } from '../command/journal.js';
import { fileError, InputError, printable } from '../io/errors.js';
import { activityOf } from './activity.js';
import { JournalFile, type Recording } from './journal.js';
import type { DeviceProfile } from './model.js';
import { type OwnTimes, ownTimesOf } from './own-times.js';
import { layOut, tracksOf } from './streams.js';
import { tableOf } from './table.js';

const MOST_JOURNAL_BYTES = 2 ** 31 - 1;
/** The limit for all devices together. Devices that were opened after it was reached are left out. */
const MOST_SPANS_IN_ALL = 4_000_000;

async function openJournals(folder: string): Promise<JournalFile[]> {
  const files: JournalFile[] = [];
  let path = folder;
  try {
    for (const name of (await readdir(folder)).filter((one) => one.endsWith(JOURNAL_SUFFIX))) {
      path = join(folder, name);
      const stats = await stat(path);
      if (!stats.isFile() || stats.size > MOST_JOURNAL_BYTES)
        throw new InputError(`Cannot read ${printable(path)}: a recording is a file of under 2 GiB.`);
      files.push(new JournalFile(path, await readFile(path)));
    }
  } catch (error) {
    throw fileError('read', path, error);
  }
  return files;
}

/** As few words as tell the devices apart. */
function namesOf(headers: readonly Header[]): string[] {
  const processOf = ({ host, pid }: Header): string => `${host} ${pid}`;
  const several = new Set(headers.map(processOf)).size > 1;
  const counts = new Map<string, number>();
  return headers.map(({ info, rank, pid }) => {
    const name = several ? `${info.name}, ${rank === undefined ? `process ${pid}` : `rank ${rank}`}` : info.name;
    const count = (counts.get(name) ?? 0) + 1;
    counts.set(name, count);
    return count > 1 ? `${name} (${count})` : name;
  });
}

function notesOn({ header, spans, fullAt, incomplete }: Recording, { estimated }: OwnTimes): string[] {
  const notes: string[] = [];
  if (fullAt !== undefined) {
    notes.push(
      `Recording stopped after ${(fullAt / 1e6).toFixed(3)} s, at the limit of ${header.mostSpans.toLocaleString('en-US')} spans. ` +
        `Profile a shorter run${spans.some(({ nodes }) => nodes) ? ', or time graphs whole (--detail graphs, or FRESHET_PROFILE_DETAIL=graphs)' : ''}.`,
    );
  }
  if (incomplete > 0)
    notes.push(`In ${incomplete} launch${incomplete === 1 ? '' : 'es'} of graphs, some nodes' times were lost.`);
  const serial = spans.filter((span) => span.serial).length;
  if (serial > 0) {
    notes.push(
      `${serial} launch${serial === 1 ? '' : 'es'} of graphs with parallel branches ran one node at a time, to time each node alone. ` +
        "The graphs' own times come from their other launches.",
    );
  }
  if (estimated > 0) {
    notes.push(
      `${estimated} call${estimated === 1 ? '' : 's'} ran only beside other nodes of a graph, and got an equal share of that time. ` +
        'Launch the graph more often to have them timed alone.',
    );
  }
  return notes;
}

function analyse(name: string, recording: Recording): DeviceProfile {
  const { header, spans, memory } = recording;
  const { streams, waits } = layOut(recording);
  // The CPU device's nodes overlap only while one waits for other ranks, which takes no time from the rest.
  const ownTimes = ownTimesOf(header.info.kind === 'cpu' ? [] : spans);
  return {
    name,
    info: header.info,
    detail: header.detail,
    streams: streams.length,
    spans: spans.reduce((count, { nodes }) => count + 1 + (nodes?.length ?? 0), 0),
    tracks: tracksOf(streams),
    waits,
    memory,
    peakBytes: memory.reduce((most, { bytes }) => Math.max(most, bytes), 0),
    activity: activityOf(streams),
    ...tableOf(spans, ownTimes),
    ownUs: ownTimes.adjusted,
    notes: notesOn(recording, ownTimes),
  };
}

/** In the order in which they were opened. The profile starts when the first was. */
export async function loadDevices(folder: string): Promise<{ devices: DeviceProfile[]; notes: string[] }> {
  const journals = (await openJournals(folder)).flatMap((file) => (file.header ? [{ file, header: file.header }] : []));
  // Processes on one machine share its monotonic clock exactly, so they must share one offset from the wall clock.
  const epochs = new Map(journals.map(({ header }) => [header.host, header.epochUs]));
  const shiftOf = ({ host }: Header): number =>
    (epochs.get(host) as number) - (epochs.get(journals[0].header.host) as number);
  const openedAt = (header: Header): number => header.openedUs + shiftOf(header);
  const ordered = journals.toSorted((a, b) => openedAt(a.header) - openedAt(b.header));
  const names = namesOf(ordered.map(({ header }) => header));
  const devices: DeviceProfile[] = [];
  let spans = 0;
  for (const { file, header } of ordered) {
    if (spans >= MOST_SPANS_IN_ALL) break;
    const device = analyse(names[devices.length], file.read(openedAt(ordered[0].header) - shiftOf(header)));
    spans += device.spans;
    devices.push(device);
  }
  const left = ordered.length - devices.length;
  const limit = MOST_SPANS_IN_ALL.toLocaleString('en-US');
  return {
    devices,
    notes: left > 0 ? [`The last ${left} of the devices are left out, past ${limit} spans in all.`] : [],
  };
}
