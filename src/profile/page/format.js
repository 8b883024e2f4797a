// Numbers with units, to three figures. What is not known is the empty string.

export function withUnit(value, units, step = 1000) {
  if (value === undefined) return '';
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log(1.001 * value) / Math.log(step))));
  const shown = value / step ** power;
  const whole = shown >= 99.95 || (power === 0 && Number.isInteger(shown));
  return `${shown.toFixed(whole ? 0 : shown >= 9.995 ? 1 : 2)} ${units[power]}`;
}

const prefixed = (unit) => ['', 'k', 'M', 'G', 'T', 'P'].map((prefix) => prefix + unit);

export const showTime = (us) => withUnit(us, ['µs', 'ms', 's']);
export const showBytes = (bytes) => withUnit(bytes, ['B', 'KiB', 'MiB', 'GiB', 'TiB'], 1024);
export const showBandwidth = (rate) => withUnit(rate, prefixed('B/s'));
export const showFlops = (rate) => withUnit(rate, prefixed('FLOP/s'));
export const showOperations = (count) => withUnit(count, prefixed('FLOP'));
export const showCount = (count) => count?.toLocaleString('en-US') ?? '';
export const showShare = (share) => (share === undefined ? '' : `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`);

/** A moment, with the digits that tell it from one `resolution` later. */
export function showMoment(us, resolution, largest = us) {
  const [unit, size] = largest >= 1e6 ? ['s', 1e6] : largest >= 1e3 ? ['ms', 1e3] : ['µs', 1];
  return `${(us / size).toFixed(Math.max(0, Math.ceil(Math.log10(size / resolution) - 1e-9)))} ${unit}`;
}

const showSizes = (sizes) =>
  sizes
    .slice(
      0,
      1 +
        Math.max(
          0,
          sizes.findLastIndex((size) => size > 1),
        ),
    )
    .join('×');
export const showLaunch = ({ blocks, block }) => (blocks ? `${showSizes(blocks)} (${showSizes(block)} each)` : '');
export const showPlace = ({ file, line }) => (file ? `${file.split(/[\\/]/).at(-1)}:${line}` : '');
