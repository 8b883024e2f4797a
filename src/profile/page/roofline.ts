// The roofline: each kernel's FLOP/s against its arithmetic intensity, under the device's measured ceilings.

import {
  showBandwidth,
  showBytes,
  showCount,
  showFlops,
  showLaunch,
  showOperations,
  showShare,
  showTime,
} from '../format.js';
import type { Ceilings, TableRow } from '../model.js';
import type { DeviceData } from '../report.js';
import { onSelect, select, selection } from './data.js';
import { byId, element, hideTooltip, shape, showTooltip } from './dom.js';

const MOST_DOTS = 400;
/**
 * Kernels with less than this share of the largest one's time are left out. They would stretch the axes, and are not
 * worth tuning.
 */
const LEAST_SHARE = 0.005;
const NAMED_DOTS = 8;
const PLOT_MARGIN = { left: 92, right: 16, top: 18, bottom: 44 };
/** The approximate size of a letter in a label. */
const LETTER = { width: 6.8, height: 14 };

type Axis = { least: number; most: number; ticks: number[]; at(value: number): number };
type Placer = (text: string, places: { x: number; y: number; anchor: string }[]) => SVGElement[];

/** A precision with no ceiling of its own uses that of f32, which is what the device computes it in. */
const peakOf = ({ operationsPerSecond }: Ceilings, precision = 'f32'): number =>
  operationsPerSecond[precision] ?? operationsPerSecond.f32;
const intensityOf = ({ operations = 0, bytes = 0 }: TableRow): number => operations / bytes;
const rateOf = (row: TableRow): number => row.operationsPerSecond ?? 0;
const paintOf = (precision?: string): string => `var(--${precision}, var(--quiet))`;

/** How near a row is to whichever ceiling limits it. Copies to and from the host are limited by their link instead. */
export function shareOfRoof({ ceilings }: DeviceData, row: TableRow): number | undefined {
  if (!ceilings || !row.bytesPerSecond || row.kind === 'collective') return undefined;
  if (row.kind === 'copy' && row.name !== 'copy on device') return undefined;
  const arithmetic = rateOf(row) / peakOf(ceilings, row.precision);
  return Math.max(row.bytesPerSecond / ceilings.bytesPerSecond, arithmetic);
}

/** A logarithmic axis over whole powers of ten that include all the values. */
function logAxis(values: number[], from: number, to: number): Axis {
  const low = Math.floor(Math.log10(Math.min(...values) / 1.3));
  const high = Math.ceil(Math.log10(Math.max(...values) * 1.3));
  return {
    least: 10 ** low,
    most: 10 ** high,
    ticks: Array.from({ length: high - low + 1 }, (_, i) => Number(`1e${low + i}`)),
    at: (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low),
  };
}

function axisShapes(x: Axis, y: Axis, height: number): SVGElement[] {
  const [left, right, top, bottom] = [x.at(x.least), x.at(x.most), y.at(y.most), y.at(y.least)];
  return [
    ...x.ticks.flatMap((tick, i) => [
      shape('path', { class: 'grid', d: `M${x.at(tick)},${top}V${bottom}` }),
      shape(
        'text',
        { x: x.at(tick), y: bottom + 17, 'text-anchor': i === x.ticks.length - 1 ? 'end' : 'middle' },
        `${tick}`,
      ),
    ]),
    ...y.ticks.flatMap((tick) => [
      shape('path', { class: 'grid', d: `M${left},${y.at(tick)}H${right}` }),
      shape('text', { x: left - 8, y: y.at(tick) + 4, 'text-anchor': 'end' }, showFlops(tick).replace(/\.0+ /, ' ')),
    ]),
    shape('text', { x: (left + right) / 2, y: height - 8, 'text-anchor': 'middle' }, 'operations for each byte moved'),
  ];
}

/** Gives a label the first of its places that is inside the plot and clear of those before it, or leaves it out. */
function labelPlacer(left: number, right: number): Placer {
  const taken: { y: number; from: number; to: number }[] = [];
  return (text, places) => {
    const width = text.length * LETTER.width;
    for (const { x, y, anchor } of places) {
      const from = anchor === 'end' ? x - width : x;
      const clashes = taken.some(
        (box) => Math.abs(box.y - y) < LETTER.height && from < box.to && box.from < from + width,
      );
      if (clashes || from < left || from + width > right) continue;
      taken.push({ y, from, to: from + width });
      return [shape('text', { class: 'name', x, y, 'text-anchor': anchor }, text)];
    }
    return [];
  };
}

function roofShapes({ bytesPerSecond, operationsPerSecond }: Ceilings, x: Axis, y: Axis, place: Placer): SVGElement[] {
  const peaks = Object.entries(operationsPerSecond).sort((a, b) => b[1] - a[1]);
  const onSlope = (rate: number) => ({ x: x.at(rate / bytesPerSecond), y: y.at(rate) });
  const [foot, top] = [onSlope(Math.max(y.least, x.least * bytesPerSecond)), onSlope(peaks[0][1])];
  const degrees = (180 / Math.PI) * Math.atan2(top.y - foot.y, top.x - foot.x);
  const transform = `translate(${foot.x},${foot.y}) rotate(${degrees})`;
  const right = x.at(x.most);
  return [
    shape('path', { class: 'roof', stroke: 'var(--quiet)', d: `M${foot.x},${foot.y}L${top.x},${top.y}` }),
    shape('text', { class: 'name', x: 24, y: -7, transform }, `copy ${showBandwidth(bytesPerSecond)}`),
    ...peaks.flatMap(([precision, rate]) => {
      const ridge = onSlope(rate);
      const places = [0, 130, 260].flatMap((back) =>
        [-5, 14].map((down) => ({ x: right - 4 - back, y: ridge.y + down, anchor: 'end' })),
      );
      const labels = place(`${precision} ${showFlops(rate)}`, places);
      for (const label of labels) label.style.fill = paintOf(precision);
      return [
        shape('path', { class: 'roof', stroke: paintOf(precision), d: `M${ridge.x},${ridge.y}H${right}` }),
        ...labels,
      ];
    }),
  ];
}

function dotShape(device: DeviceData, row: TableRow, circle: { cx: number; cy: number; r: number }): SVGElement {
  const dot = shape('circle', {
    ...circle,
    fill: paintOf(row.precision),
    class: row === selection.row ? 'marked' : '',
  });
  const about = row.estimated ? '≈ ' : '';
  const facts = {
    time: `${showCount(row.calls)} × ${showTime(row.medianUs)}`,
    blocks: showLaunch(row),
    computed: `${about}${showOperations(row.operations)}, at ${showFlops(row.operationsPerSecond)} in ${row.precision}`,
    moved: `${showBytes(row.bytes)}, at ${showBandwidth(row.bytesPerSecond)}`,
    'of its roof': showShare(shareOfRoof(device, row)),
  };
  dot.addEventListener('pointermove', (event) => showTooltip(event, row.name, facts));
  dot.addEventListener('pointerleave', hideTooltip);
  dot.addEventListener('click', () => select(device, row === selection.row ? undefined : row));
  return dot;
}

function drawRoofline(): void {
  const { device } = selection;
  const { ceilings, name, info } = device;
  const panel = byId('roofline');
  const hasNodes = device.tracks.some(({ lanes }) => lanes.length > 0);
  const rows = device.rows
    .filter((row) => row.operationsPerSecond && row.bytes && !(hasNodes && row.kind === 'graph'))
    .filter((row, i, all) => i < MOST_DOTS && row.totalUs >= LEAST_SHARE * all[0].totalUs);
  byId('roofline-device').textContent = `${name} · ${info.model}`;
  if (rows.length === 0 && !ceilings) {
    panel.replaceChildren(element('p', { className: 'quiet' }, 'There is nothing to plot.'));
    return;
  }
  const width = panel.clientWidth;
  const height = Math.max(340, Math.min(500, 0.45 * width));
  const peaks = Object.values(ceilings?.operationsPerSecond ?? {});
  const ridges = ceilings
    ? peaks.flatMap((peak) => [0.1 * peak, 3 * peak]).map((rate) => rate / ceilings.bytesPerSecond)
    : [];
  // The room on the right is for the ceilings' labels.
  const intensities = rows.flatMap((row) => [intensityOf(row), 3 * intensityOf(row)]);
  const x = logAxis([...intensities, ...ridges], PLOT_MARGIN.left, width - PLOT_MARGIN.right);
  const rates = [...rows.map(rateOf), ...peaks, ...peaks.map((peak) => peak / 10)];
  const y = logAxis(rates, height - PLOT_MARGIN.bottom, PLOT_MARGIN.top);
  const place = labelPlacer(PLOT_MARGIN.left, width);
  const dots = rows.map((row) => ({
    cx: x.at(intensityOf(row)),
    cy: y.at(rateOf(row)),
    r: Math.max(3.5, 14 * Math.sqrt(row.totalUs / rows[0].totalUs)),
  }));
  const nameOf = (row: TableRow, i: number) => {
    const { cx, cy, r } = dots[i];
    const places = [4, -10, 18].flatMap((down) => [
      { x: cx + r + 4, y: cy + down, anchor: 'start' },
      { x: cx - r - 4, y: cy + down, anchor: 'end' },
    ]);
    return i < NAMED_DOTS ? place(row.name.length > 36 ? `${row.name.slice(0, 35)}…` : row.name, places) : [];
  };
  panel.replaceChildren(
    shape(
      'svg',
      { width, height, role: 'img', 'aria-label': 'Roofline. The table has the same figures.' },
      ...axisShapes(x, y, height),
      ...(ceilings ? roofShapes(ceilings, x, y, place) : []),
      ...rows.map((row, i) => dotShape(device, row, dots[i])),
      ...rows.flatMap(nameOf),
    ),
  );
}

export function startRoofline(): void {
  onSelect(drawRoofline);
  addEventListener('resize', drawRoofline);
  drawRoofline();
}
