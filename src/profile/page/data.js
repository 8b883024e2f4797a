// The profile that the page carries, and what all its views have marked.

const COLUMN_TYPES = { Float64Array, Float32Array, Uint32Array, Uint8Array };

function decodeColumn(_key, value) {
  if (value?.base64 === undefined) return value;
  const text = atob(value.base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new COLUMN_TYPES[value.column](bytes.buffer);
}

function takeData(script) {
  script.remove();
  return JSON.parse(script.textContent, decodeColumn);
}

export const profile = takeData(document.getElementById('profile'));
export const devices = [...document.querySelectorAll('script.device')].map(takeData);
export const causeNames = Object.keys(profile.causes);

const activeDevices = devices.filter(({ spans }) => spans > 0);
/** From the first command's arrival to the last one's end. */
export const run = {
  start: activeDevices.length > 0 ? Math.min(...activeDevices.map(({ activity }) => activity.start)) : 0,
  end: Math.max(1, ...activeDevices.map(({ activity }) => activity.end)),
};

/** The device that the table and the roofline show, and the row of its table whose calls are marked. */
export const selection = { device: activeDevices[0] ?? devices[0], row: undefined };
const selectionListeners = [];

export function onSelect(listener) {
  selectionListeners.push(listener);
}

export function select(device, row) {
  Object.assign(selection, { device, row });
  for (const listener of selectionListeners) listener();
}

export const rowAt = (device, spans, i) => device.rows[device.works[spans.work[i]].row];

/** The place of the first value above `time` in a sorted column, from `low` on. */
export function firstAfter(times, time, low = 0) {
  let high = times.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (times[middle] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}
