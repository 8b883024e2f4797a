// Draws the timeline. The time to draw a band depends on its pixels, and not on how many spans it has.

import { showBytes, showCount, showMoment } from '../format.js';
import type { Interval } from '../model.js';
import { type Band, bands, RULER_HEIGHT, type Thing } from './bands.js';
import { causeNames, firstAfter, type Intervals, profile, rowAt, run, selection } from './data.js';

const FONT = '12px system-ui, sans-serif';
const TICK_SPACING = 84;
const NARROWEST_LABEL = 26;
/** Arrows that are any denser hide the spans, and cannot be followed. */
const PIXELS_PER_ARROW = 10;

export interface TimelineState {
  view: Interval;
  /** The edge between the labels and the spans, in pixels. */
  left: number;
  scrollTop: number;
  showsWaits: boolean;
  hovered?: Pick<Thing, 'band' | 'interval'>;
  /** The part that a drag is choosing. */
  chosen?: Interval;
}

type Pen = CanvasRenderingContext2D;
type Surface = { pen: Pen; colour(name: string): string; width: number; height: number };
type Scene = TimelineState & Surface & { scale: number; xOf(time: number): number };

/** Sizes a canvas's pixels to the screen's, and clears it. Gives its context, and the style sheet's colours. */
function prepare(canvas: HTMLCanvasElement): Surface {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext('2d') as Pen;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  pen.textBaseline = 'middle';
  const [style, known] = [getComputedStyle(canvas), new Map()];
  const colour = (name: string): string =>
    known.get(name) ?? known.set(name, style.getPropertyValue(`--${name}`)).get(name);
  return { pen, colour, width, height };
}

/** Visits the intervals in view with their left and right edges, but only one of those that share a pixel. */
function eachVisible(
  { start, end }: Intervals,
  scene: Scene,
  visit: (i: number, from: number, to: number) => void,
): void {
  const { view, left, width, scale } = scene;
  for (let i = firstAfter(end, view.start); i < start.length && start[i] < view.end; ) {
    const from = Math.max(left, left + (start[i] - view.start) * scale);
    const to = Math.min(width, left + (end[i] - view.start) * scale);
    visit(i, from, to);
    i = to - from >= 1 ? i + 1 : firstAfter(end, view.start + (Math.floor(to) + 1 - left) / scale, i + 1);
  }
}

/** Anything thinner than a pixel fills the one that it ends in. */
function fillBetween(pen: Pen, from: number, to: number, top: number, height: number): void {
  if (to - from < 1) pen.fillRect(Math.floor(to), top, 1, height);
  else pen.fillRect(from, top, to - from > 4 ? to - from - 1 : to - from, height);
}

function fitText(pen: Pen, text: string, x: number, y: number, room: number): void {
  let shown = text.slice(0, Math.ceil(room / 3));
  const { width } = pen.measureText(shown);
  if (width > room || shown.length < text.length) {
    const kept = Math.floor((shown.length * (room - 10)) / width);
    shown = kept < 2 ? '' : `${shown.slice(0, kept)}…`;
  }
  pen.fillText(shown, x, y, room);
}

function paintSpans(scene: Scene, { device, spans, top, height }: Band): void {
  if (spans === undefined) return;
  const { pen, colour } = scene;
  eachVisible(spans, scene, (i, from, to) => {
    const row = rowAt(device, spans, i);
    const dimmed = selection.row && selection.row !== row;
    pen.globalAlpha = dimmed ? 0.35 : 1;
    pen.fillStyle = colour(row.kind);
    fillBetween(pen, from, to, top, height - 1);
    pen.globalAlpha = 1;
    if (to - from < NARROWEST_LABEL) return;
    pen.fillStyle = colour(dimmed ? 'ink' : 'on-span');
    fitText(pen, row.name, from + 4, top + height / 2, to - from - 8);
  });
}

function paintGaps(scene: Scene, { gaps, top, height }: Band): void {
  if (gaps === undefined) return;
  const { pen, colour } = scene;
  eachVisible(gaps, scene, (i, from, to) => {
    const cause = causeNames[gaps.cause[i]];
    pen.fillStyle = colour(`idle-${cause}`);
    fillBetween(pen, from, to, top + height - 5, 4);
    if (to - from < 4 * NARROWEST_LABEL) return;
    pen.fillStyle = colour('quiet');
    fitText(pen, profile.causes[cause], from + 4, top + height / 2 - 2, to - from - 8);
  });
}

/** Each pixel shows the most that was in use during it, so that no peak is lost. */
function paintMemory({ pen, colour, view, left, width, scale }: Scene, { device, top, height }: Band): void {
  const { time, bytes } = device.memory;
  const bottom = top + height;
  let next = firstAfter(time, view.start);
  pen.beginPath();
  for (let x = left; x < width; x++) {
    let most = bytes[next - 1] ?? 0;
    for (const until = view.start + (x + 1 - left) / scale; time[next] < until; next++)
      most = Math.max(most, bytes[next]);
    const y = bottom - ((height - 6) * most) / device.peakBytes;
    pen.lineTo(x, y);
    pen.lineTo(x + 1, y);
  }
  pen.strokeStyle = pen.fillStyle = colour('used');
  pen.stroke();
  pen.lineTo(width, bottom);
  pen.lineTo(left, bottom);
  pen.globalAlpha = 0.16;
  pen.fill();
  pen.globalAlpha = 1;
}

function paintArrow(pen: Pen, x0: number, y0: number, x1: number, y1: number): void {
  const bend = Math.max(10, Math.min(40, (x1 - x0) / 2));
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.bezierCurveTo(x0 + bend, y0, x1 - bend - 5, y1, x1 - 5, y1);
  pen.stroke();
  pen.beginPath();
  pen.arc(x0, y0, 2, 0, 2 * Math.PI);
  pen.moveTo(x1, y1);
  pen.lineTo(x1 - 6, y1 - 3.5);
  pen.lineTo(x1 - 6, y1 + 3.5);
  pen.fill();
}

function paintWaits({ pen, colour, view, width, xOf }: Scene, { device, top, height }: Band): void {
  const { start, end, from, to } = device.waits;
  const tracks = bands.filter((band) => band.device === device && band.type === 'commands');
  const inView = (time: number) => time >= view.start && time <= view.end;
  const middle = (track: number) => tracks[track].top + tracks[track].height / 2;
  // Far ends are pulled in, since a canvas's coordinates have only 24 bits.
  const near = (time: number) => Math.max(-width, Math.min(2 * width, xOf(time)));
  const shown: number[] = [];
  for (let i = 0; i < start.length; i++) if (inView(start[i]) || inView(end[i])) shown.push(i);
  if (shown.length > width / PIXELS_PER_ARROW) {
    const text = `zoom in for ${showCount(shown.length)} waits`;
    const x = width - pen.measureText(text).width - 8;
    pen.fillStyle = colour('band');
    pen.fillRect(x - 8, top, width, height);
    pen.fillStyle = colour('quiet');
    pen.fillText(text, x, top + height / 2);
    return;
  }
  pen.strokeStyle = pen.fillStyle = colour('ink');
  pen.globalAlpha = 0.7;
  for (const i of shown) paintArrow(pen, near(start[i]), middle(from[i]), near(end[i]), middle(to[i]));
  pen.globalAlpha = 1;
}

function ticksOf({ view, scale }: Scene): { step: number; times: number[] } {
  const power = 10 ** Math.floor(Math.log10(TICK_SPACING / scale));
  const step = power * ([1, 2, 5].find((times) => times * power * scale >= TICK_SPACING) ?? 10);
  const first = Math.ceil(Math.max(0, view.start) / step);
  return { step, times: Array.from({ length: Math.floor(view.end / step) - first + 1 }, (_, i) => (first + i) * step) };
}

function paintLabel({ pen, colour, left, width }: Scene, { type, device, label, top, height }: Band): void {
  if (type === 'device') {
    pen.fillStyle = colour('band');
    pen.fillRect(0, top, width, height);
  }
  const room = (type === 'device' ? width : left) - 12;
  pen.font = type === 'device' ? `600 ${FONT}` : FONT;
  pen.fillStyle = colour(type === 'device' || type === 'commands' ? 'ink' : 'quiet');
  fitText(pen, label, 8, top + (type === 'memory' ? 18 : height / 2), room);
  if (type === 'memory') fitText(pen, showBytes(device.peakBytes), 8, top + 34, room);
  pen.font = FONT;
}

export function paintTimeline(canvas: HTMLCanvasElement, state: TimelineState): void {
  const { view, left, scrollTop, hovered, chosen } = state;
  const surface = prepare(canvas);
  const { pen, colour, width, height } = surface;
  const scale = (width - left) / (view.end - view.start);
  const xOf = (time: number) => left + (time - view.start) * scale;
  const scene = { ...state, ...surface, scale, xOf };
  const visible = bands.filter((band) => band.top + band.height > scrollTop && band.top < scrollTop + height);
  const { step, times } = ticksOf(scene);

  pen.fillStyle = colour('band');
  for (const time of times) pen.fillRect(Math.round(xOf(time)), 0, 1, height);
  pen.save();
  pen.translate(0, -scrollTop);
  for (const band of visible) paintLabel(scene, band);
  pen.beginPath();
  pen.rect(left, scrollTop, width - left, height);
  pen.clip();
  for (const band of visible) {
    paintGaps(scene, band);
    paintSpans(scene, band);
    if (band.type === 'memory') paintMemory(scene, band);
    pen.fillStyle = colour('overlap');
    if (band.overlaps) eachVisible(band.overlaps, scene, (_, from, to) => fillBetween(pen, from, to, band.top + 3, 8));
  }
  if (state.showsWaits) for (const band of bands) if (band.type === 'device') paintWaits(scene, band);
  if (hovered?.interval) {
    const [from, to] = [Math.max(0, xOf(hovered.interval.start)), Math.min(width + 2, xOf(hovered.interval.end))];
    pen.strokeStyle = colour('ink');
    pen.strokeRect(from, hovered.band.top, Math.max(1, to - from), hovered.band.height - 1);
  }
  pen.restore();

  pen.fillStyle = colour('panel');
  pen.fillRect(0, 0, width, RULER_HEIGHT);
  for (const time of times) {
    pen.fillStyle = colour('rule');
    pen.fillRect(Math.round(xOf(time)), 5, 1, RULER_HEIGHT - 5);
    pen.fillStyle = colour('quiet');
    pen.fillText(showMoment(time, step, view.end), xOf(time) + 5, RULER_HEIGHT / 2 + 1);
  }
  if (chosen === undefined) return;
  pen.fillStyle = colour('accent');
  pen.globalAlpha = 0.2;
  pen.fillRect(xOf(chosen.start), 0, (chosen.end - chosen.start) * scale, height);
}

let overviewShares = new Float64Array(0);

/** How much of each pixel's time the devices worked, counting each stream. */
function busyShares(pixels: number): Float64Array {
  if (overviewShares.length === pixels) return overviewShares;
  overviewShares = new Float64Array(pixels);
  const scale = pixels / (run.end - run.start);
  for (const { type, device, spans } of bands) {
    if (type !== 'commands' || spans === undefined) continue;
    for (let i = 0; i < spans.start.length; i++) {
      if (rowAt(device, spans, i).kind === 'host') continue;
      const [from, to] = [(spans.start[i] - run.start) * scale, (spans.end[i] - run.start) * scale];
      for (let x = Math.floor(from); x < to; x++) overviewShares[x] += Math.min(to, x + 1) - Math.max(from, x);
    }
  }
  return overviewShares;
}

/** The whole run in a strip, with the part in view marked. */
export function paintOverview(canvas: HTMLCanvasElement, { view, left, chosen }: TimelineState): void {
  const { pen, colour, width, height } = prepare(canvas);
  const pixels = Math.max(1, width - left);
  const shares = busyShares(pixels);
  const most = shares.reduce((a, b) => Math.max(a, b), 1);
  pen.fillStyle = colour('quiet');
  pen.fillText('whole run', 8, height / 2);
  pen.fillStyle = colour('idle-program');
  for (const [x, share] of shares.entries())
    if (share > 0) pen.fillRect(left + x, height, 1, -1 - ((height - 5) * share) / most);
  const { start, end } = chosen ?? view;
  const [from, to] = [start, end].map((time) => left + (pixels * (time - run.start)) / (run.end - run.start));
  if (to - from >= pixels - 0.5) return;
  pen.strokeStyle = pen.fillStyle = colour('accent');
  pen.strokeRect(from, 0.5, Math.max(1, to - from), height - 1);
  pen.globalAlpha = 0.18;
  pen.fillRect(from, 0, to - from, height);
}
