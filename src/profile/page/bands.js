// The timeline's horizontal bands, from top to bottom, and what each says of a moment.

import { causeNames, devices, firstAfter, profile, rowAt } from './data.js';
import { showBandwidth, showBytes, showFlops, showLaunch, showMoment, showPlace, showTime } from './format.js';

export const RULER_HEIGHT = 22;
const HEIGHTS = { device: 24, commands: 22, nodes: 18, overlap: 14, memory: 52 };
const TRACK_MARGIN = 7;

/** Each has a `type`, a `device`, a `top` and a `height`, and those of spans have `spans`. */
export const bands = [];
/** For each device, the band of each track's commands. */
export const commandBands = new Map();
let bandsBottom = RULER_HEIGHT;

function addBand(type, device, label, fields) {
  bands.push({ type, device, label, top: bandsBottom, height: HEIGHTS[type], ...fields });
  bandsBottom += HEIGHTS[type];
  return bands.at(-1);
}

for (const device of devices) {
  addBand('device', device, `${device.name} · ${device.info.model}`);
  commandBands.set(device, []);
  for (const { name, commands, gaps, lanes } of device.tracks) {
    bandsBottom += TRACK_MARGIN;
    commandBands.get(device).push(addBand('commands', device, name, { spans: commands, gaps }));
    for (const [i, spans] of lanes.entries()) addBand('nodes', device, i === 0 ? 'in graphs' : '', { spans });
  }
  bandsBottom += TRACK_MARGIN;
  if (device.activity.overlapUs > 0) addBand('overlap', device, 'overlap', { overlaps: device.activity.overlaps });
  if (device.peakBytes > 0) addBand('memory', device, 'memory');
  bandsBottom += TRACK_MARGIN;
}

export const bandsHeight = bandsBottom;

/** The place of the interval at `time`, or else of one within `slack` of it, or else -1. */
function intervalAt(intervals, time, slack) {
  if (intervals === undefined) return -1;
  const next = firstAfter(intervals.end, time);
  if (intervals.start[next] <= time + slack) return next;
  return intervals.end[next - 1] >= time - slack ? next - 1 : -1;
}

function spanFacts({ device, spans }, i) {
  const [work, row] = [device.works[spans.work[i]], rowAt(device, spans, i)];
  const seconds = (spans.end[i] - spans.start[i]) / 1e6;
  const before = (us) => (us > 0 && row.kind !== 'host' ? `${showTime(us)} before it started` : '');
  const rate = (count) => (count && seconds ? count / seconds : undefined);
  return {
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

/** What is at a time and a height: a `title` and `facts`, its interval if it has one, and a span's `row` of the table. */
export function thingAt(time, y, slack) {
  const band = bands.find(({ top, height }) => y >= top && y < top + height);
  if (band === undefined) return undefined;
  const { device, spans, gaps, overlaps } = band;
  const found = (intervals, i, title, facts, row) => {
    const [start, end] = [intervals.start[i], intervals.end[i]];
    return {
      band,
      start,
      end,
      row,
      title,
      facts: { took: showTime(end - start), from: showMoment(start, 1), ...facts },
    };
  };
  const span = intervalAt(spans, time, slack);
  if (span >= 0)
    return found(spans, span, rowAt(device, spans, span).name, spanFacts(band, span), rowAt(device, spans, span));
  const gap = intervalAt(gaps, time, 0);
  if (gap >= 0) return found(gaps, gap, `Idle: ${profile.causes[causeNames[gaps.cause[gap]]]}`);
  const overlap = intervalAt(overlaps, time, slack);
  if (overlap >= 0) return found(overlaps, overlap, 'Two or more at once');
  if (band.type !== 'memory') return undefined;
  const bytes = device.memory.bytes[firstAfter(device.memory.time, time) - 1] ?? 0;
  return {
    band,
    title: `${showBytes(bytes)} in use`,
    facts: { at: showMoment(time, 1), peak: showBytes(device.peakBytes) },
  };
}

/** The call of a row whose time is nearest to the median. */
export function typicalCall(device, row) {
  let best;
  for (const band of bands.filter((one) => one.device === device && one.spans)) {
    const { start, end } = band.spans;
    for (let i = 0; i < start.length; i++) {
      if (rowAt(device, band.spans, i) !== row) continue;
      const distance = Math.abs(end[i] - start[i] - row.medianUs);
      if (!(best?.distance <= distance)) best = { band, start: start[i], end: end[i], distance };
    }
  }
  return best;
}
