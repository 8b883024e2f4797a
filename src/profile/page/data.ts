// The profile data embedded in the page, and the selection that all its views share.

import type { CAUSES, Cause, Interval, Profile, TableRow } from '../model.js';
import type { DeviceData } from '../report.js';
import { byId } from './dom.js';

export type Track = DeviceData['tracks'][number];
export type Intervals = DeviceData['activity']['overlaps'];
/** A graph's nodes have fewer columns than commands do. */
export type Spans = Track['lanes'][number] & Partial<Track['commands']>;

const COLUMN_TYPES = { Float64Array, Float32Array, Uint32Array, Uint8Array };

function decodeColumn(_key: string, value?: { column: keyof typeof COLUMN_TYPES; base64?: string }): unknown {
  if (value?.base64 === undefined) return value;
  const text = atob(value.base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new COLUMN_TYPES[value.column](bytes.buffer);
}

function takeData<T>(script: Element): T {
  script.remove();
  return JSON.parse(script.textContent, decodeColumn);
}

export const profile = takeData<Omit<Profile, 'devices'> & { causes: typeof CAUSES }>(byId('profile'));
export const devices = [...document.querySelectorAll('script.device')].map(takeData<DeviceData>);
export const causeNames = Object.keys(profile.causes) as Cause[];

const activeDevices = devices.filter(({ spans }) => spans > 0);
/** From the first command's arrival to the last one's end. */
export const run: Interval = {
  start: activeDevices.length > 0 ? Math.min(...activeDevices.map(({ activity }) => activity.start)) : 0,
  end: Math.max(1, ...activeDevices.map(({ activity }) => activity.end)),
};

/** The device that the table and the roofline show, and the row of its table whose calls are marked. */
export const selection: { device: DeviceData; row?: TableRow } = { device: activeDevices[0] ?? devices[0] };
const selectionListeners: (() => void)[] = [];

export function onSelect(listener: () => void): void {
  selectionListeners.push(listener);
}

export function select(device: DeviceData, row: TableRow | undefined): void {
  Object.assign(selection, { device, row });
  for (const listener of selectionListeners) listener();
}

export const rowAt = (device: DeviceData, spans: Spans, i: number): TableRow =>
  device.rows[device.works[spans.work[i]].row];

/** The index of the first value above `time` in a sorted column, from `low` on. */
export function firstAfter(times: Float64Array, time: number, low = 0): number {
  let high = times.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (times[middle] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}
