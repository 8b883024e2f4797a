// What the command prints of a profile: a few lines for a terminal, or data for a program.

import { basename } from 'node:path';
import { showBandwidth, showBytes, showCount, showFlops, showTime } from './format.js';
import { CAUSES, type Cause, type DeviceProfile, PROFILE_VERSION, type Profile, type TableRow } from './model.js';
import type { Outputs } from './write.js';

const ROWS_SHOWN = 10;
const GRAPHS_SHOWN = 3;
const CAUSES_SHOWN = 3;
const NUMBER_COLUMNS = 6;
const LONGEST_NAME = 60;

const counted = (count: number, noun: string): string => `${showCount(count)} ${noun}${count === 1 ? '' : 's'}`;

const kernelsOf = ({ rows }: DeviceProfile): TableRow[] =>
  rows.filter(({ kind }) => kind !== 'graph' && kind !== 'host');
const graphsOf = ({ rows }: DeviceProfile): TableRow[] => rows.filter(({ kind }) => kind === 'graph');

function tableLines(title: string, rows: readonly TableRow[], most: number): string[][] {
  if (rows.length === 0) return [];
  const cells = (row: TableRow): string[] => [
    showTime(row.totalUs),
    showCount(row.calls),
    showTime(row.medianUs),
    showBytes(row.bytes),
    showBandwidth(row.bytesPerSecond),
    showFlops(row.operationsPerSecond),
    (row.name.length > LONGEST_NAME ? `${row.name.slice(0, LONGEST_NAME - 1)}…` : row.name) +
      (row.file ? ` (${basename(row.file)}:${row.line})` : ''),
  ];
  return [
    [],
    ['total', 'calls', 'median', 'moved', 'bandwidth', 'arithmetic', title],
    ...rows.slice(0, most).map(cells),
    ...(rows.length > most ? [[...Array<string>(NUMBER_COLUMNS).fill(''), `and ${rows.length - most} more`]] : []),
  ];
}

function deviceLines(device: DeviceProfile): string[] {
  const { name, info, activity, notes } = device;
  if (device.spans === 0) return ['', `${name} (${info.model}) ran nothing.`, ...notes];
  const whole = activity.end - activity.start;
  const causes = (Object.entries(activity.idleUs) as [Cause, number][]).sort((a, b) => b[1] - a[1]);
  const idle = causes.slice(0, CAUSES_SHOWN).map(([cause, us]) => `${showTime(us)} ${CAUSES[cause]}`);
  const table = [
    ...tableLines('graph', graphsOf(device), GRAPHS_SHOWN),
    ...tableLines('kernel or copy', kernelsOf(device), ROWS_SHOWN),
  ];
  const widths = Array.from({ length: NUMBER_COLUMNS }, (_, i) =>
    Math.max(...table.map((cells) => cells[i]?.length ?? 0)),
  );
  return [
    '',
    `${name} (${info.model}): busy for ${showTime(activity.busyUs)} of ${showTime(whole)} (${Math.round((100 * activity.busyUs) / (whole || 1))}%), ` +
      `on ${counted(device.streams, 'stream')}, with at most ${showBytes(device.peakBytes)} of memory.`,
    ...(idle.length > 0 ? [`Idle: ${idle.join('; ')}.`] : []),
    ...notes,
    ...table.map((cells) => cells.map((cell, i) => `  ${cell.padStart(widths[i] ?? 0)}`).join('')),
  ];
}

/** The lines contain users' text unescaped. */
export function summaryLines({ notes, devices }: Profile, { report, trace }: Outputs): string[] {
  return [
    ...devices.flatMap(deviceLines),
    '',
    ...notes,
    `The report is ${report}, and the trace for Perfetto is ${trace}.`,
  ];
}

export function summaryData({ notes, devices }: Profile, outputs: Outputs): object {
  return {
    version: PROFILE_VERSION,
    ...(devices.length > 0 ? outputs : { report: null, trace: null }),
    notes,
    devices: devices.map((device) => {
      const { name, info, detail, streams, spans, peakBytes, ceilings = null, notes } = device;
      const { start, end, busyUs, overlapUs, idleUs } = device.activity;
      const times = { durationUs: end - start, busyUs, overlapUs, idleUs };
      const tables = { kernels: kernelsOf(device), graphs: graphsOf(device) };
      return { name, model: info.model, detail, streams, spans, ...times, peakBytes, ceilings, notes, ...tables };
    }),
  };
}
