// The timeline's horizontal bands, from top to bottom, and what each says of a moment.

import { showBandwidth, showBytes, showFlops, showLaunch, showMoment, showPlace, showTime } from '../format.js';
import type { Interval, TableRow } from '../model.js';
import type { DeviceData } from '../report.js';
import { causeNames, devices, firstAfter, type Intervals, profile, rowAt, type Spans, type Track } from './data.js';
import type { Facts } from './dom.js';

export const RULER_HEIGHT = 22;
const HEIGHTS = { device: 24, commands: 22, nodes: 18, overlap: 14, memory: 52 };
const TRACK_MARGIN = 7;

export interface Band {
  readonly type: keyof typeof HEIGHTS;
  readonly device: DeviceData;
  readonly label: string;
  readonly top: number;
  readonly height: number;
  readonly spans?: Spans;
  readonly gaps?: Track['gaps'];
  readonly overlaps?: Intervals;
}

/** Something that the pointer can hover over. For a span, `row` is its row in the kernel table. */
export type Thing = { band: Band; interval?: Interval; row?: TableRow; title: string; facts: Facts };

export const bands: Band[] = [];
let bandsBottom = RULER_HEIGHT;

function addBand(type: Band['type'], device: DeviceData, label: string, fields?: Partial<Band>): void {
  bands.push({ type, device, label, top: bandsBottom, height: HEIGHTS[type], ...fields });
  bandsBottom += HEIGHTS[type];
}

for (const device of devices) {
  addBand('device', device, `${device.name} · ${device.info.model}`);
  for (const { name, commands, gaps, lanes } of device.tracks) {
    bandsBottom += TRACK_MARGIN;
    addBand('commands', device, name, { spans: commands, gaps });
    for (const [i, spans] of lanes.entries()) addBand('nodes', device, i === 0 ? 'in graphs' : '', { spans });
  }
  bandsBottom += TRACK_MARGIN;
  if (device.activity.overlapUs > 0) addBand('overlap', device, 'overlap', { overlaps: device.activity.overlaps });
  if (device.peakBytes > 0) addBand('memory', device, 'memory');
  bandsBottom += TRACK_MARGIN;
}

export const bandsHeight = bandsBottom;

/** The index of the interval at `time`, or else of one within `slack` of it, or else -1. */
function intervalAt(intervals: Intervals | undefined, time: number, slack: number): number {
  if (intervals === undefined) return -1;
  const next = firstAfter(intervals.end, time);
  if (intervals.start[next] <= time + slack) return next;
  return intervals.end[next - 1] >= time - slack ? next - 1 : -1;
}

function spanFacts(device: DeviceData, spans: Spans, i: number): Facts {
  const [work, row] = [device.works[spans.work[i]], rowAt(device, spans, i)];
  const own = spans.own?.[i];
  const seconds = (own || spans.end[i] - spans.start[i]) / 1e6;
  const before = (us = 0) => (us > 0 && row.kind !== 'host' ? `${showTime(us)} before it started` : '');
  const rate = (count?: number) => (count && seconds ? count / seconds : undefined);
  return {
    [row.kind === 'graph' ? 'with its branches in parallel' : 'by itself']: own && showTime(own),
    stream: spans.stream && `${spans.stream[i] || 'main'}`,
    arrived: before(spans.sinceArrival?.[i]),
    submitted: before(spans.sinceSubmission?.[i]),
    blocks: showLaunch(work),
    moved: rate(work.bytes) && `${showBytes(work.bytes)}, at ${showBandwidth(rate(work.bytes))}`,
    arithmetic:
      rate(work.operations) && `${row.estimated ? '≈ ' : ''}${showFlops(rate(work.operations))} in ${row.precision}`,
    source: showPlace(row),
  };
}

/** What is at a time and a height. */
export function thingAt(time: number, y: number, slack: number): Thing | undefined {
  const band = bands.find(({ top, height }) => y >= top && y < top + height);
  if (band === undefined) return undefined;
  const { device, spans, gaps, overlaps } = band;
  const found = (intervals: Intervals, i: number, title: string, more?: Facts, row?: TableRow): Thing => {
    const [start, end] = [intervals.start[i], intervals.end[i]];
    const facts = { took: showTime(end - start), from: showMoment(start, 1), ...more };
    return { band, interval: { start, end }, row, title, facts };
  };
  const span = intervalAt(spans, time, slack);
  if (spans && span >= 0) {
    const row = rowAt(device, spans, span);
    return found(spans, span, row.name, spanFacts(device, spans, span), row);
  }
  const gap = intervalAt(gaps, time, 0);
  if (gaps && gap >= 0) return found(gaps, gap, `Idle: ${profile.causes[causeNames[gaps.cause[gap]]]}`);
  const overlap = intervalAt(overlaps, time, slack);
  if (overlaps && overlap >= 0) return found(overlaps, overlap, 'Two or more at once');
  if (band.type !== 'memory') return undefined;
  const bytes = device.memory.bytes[firstAfter(device.memory.time, time) - 1] ?? 0;
  const facts = { at: showMoment(time, 1), peak: showBytes(device.peakBytes) };
  return { band, title: `${showBytes(bytes)} in use`, facts };
}

/** The call of a row whose time is nearest to the median. */
export function typicalCall(device: DeviceData, row: TableRow): { band: Band; interval: Interval } | undefined {
  let best: { band: Band; interval: Interval; distance: number } | undefined;
  for (const band of bands) {
    if (band.device !== device || band.spans === undefined) continue;
    const { start, end } = band.spans;
    for (let i = 0; i < start.length; i++) {
      if (rowAt(device, band.spans, i) !== row) continue;
      const distance = Math.abs(end[i] - start[i] - row.medianUs);
      if (!best || distance < best.distance) best = { band, interval: { start: start[i], end: end[i] }, distance };
    }
  }
  return best;
}
