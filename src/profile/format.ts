// Numbers with units, to three figures. What is not known is the empty string.

import type { WorkInfo } from './model.js';

type Figure = number | undefined;

function withUnit(value: Figure, units: readonly string[], step = 1000): string {
  if (value === undefined) return '';
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log(1.001 * value) / Math.log(step))));
  const shown = value / step ** power;
  const whole = shown >= 99.95 || (power === 0 && Number.isInteger(shown));
  return `${shown.toFixed(whole ? 0 : shown >= 9.995 ? 1 : 2)} ${units[power]}`;
}

const prefixed = (unit: string): string[] => ['', 'k', 'M', 'G', 'T', 'P'].map((prefix) => prefix + unit);

export const showTime = (us: Figure): string => withUnit(us, ['µs', 'ms', 's']);
export const showBytes = (bytes: Figure): string => withUnit(bytes, ['B', 'KiB', 'MiB', 'GiB', 'TiB'], 1024);
export const showBandwidth = (rate: Figure): string => withUnit(rate, prefixed('B/s'));
export const showFlops = (rate: Figure): string => withUnit(rate, prefixed('FLOP/s'));
export const showOperations = (count: Figure): string => withUnit(count, prefixed('FLOP'));
export const showCount = (count: Figure): string => count?.toLocaleString('en-US') ?? '';
export const showShare = (share: Figure): string =>
  share === undefined ? '' : `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;

/** A moment, with the digits that tell it from one `resolution` later. */
export function showMoment(us: number, resolution: number, largest = us): string {
  const [unit, size] = largest >= 1e6 ? ['s', 1e6] : largest >= 1e3 ? ['ms', 1e3] : ['µs', 1];
  return `${(us / size).toFixed(Math.max(0, Math.ceil(Math.log10(size / resolution) - 1e-9)))} ${unit}`;
}

function showSizes(sizes: readonly number[] = []): string {
  const last = sizes.findLastIndex((size) => size > 1);
  return sizes.slice(0, 1 + Math.max(0, last)).join('×');
}

export const showLaunch = ({ blocks, block }: Pick<WorkInfo, 'blocks' | 'block'>): string =>
  blocks ? `${showSizes(blocks)} (${showSizes(block)} each)` : '';
export const showPlace = ({ file, line }: WorkInfo): string => (file ? `${file.split(/[\\/]/).at(-1)}:${line}` : '');
