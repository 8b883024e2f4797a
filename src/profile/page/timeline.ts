// The timeline's view, and the pointer and keys that move it.

import { showMoment, showTime } from '../format.js';
import type { Interval, TableRow } from '../model.js';
import type { DeviceData } from '../report.js';
import { bandsHeight, type Thing, thingAt, typicalCall } from './bands.js';
import { causeNames, devices, onSelect, profile, run, select, selection } from './data.js';
import { byId, element, hideTooltip, showTooltip, swatch } from './dom.js';
import { paintOverview, paintTimeline, type TimelineState } from './paint.js';

const SHORTEST_VIEW_US = 0.5;
/** A pointer that moves less than this has clicked. */
const CLICK_PIXELS = 4;

const timelineCanvas = byId<HTMLCanvasElement>('timeline');
const overviewCanvas = byId<HTMLCanvasElement>('overview');
const scroller = byId('scroller');
const timelineState: TimelineState = { view: { ...run }, left: 0, scrollTop: 0, showsWaits: true };
let paintPending = false;

function paintNow(): void {
  const { start, end } = timelineState.view;
  paintPending = false;
  timelineState.scrollTop = scroller.scrollTop;
  paintTimeline(timelineCanvas, timelineState);
  paintOverview(overviewCanvas, timelineState);
  byId('window').textContent = `${showTime(end - start)} from ${showMoment(start, (end - start) / 100)}`;
}

function repaint(): void {
  if (!paintPending) requestAnimationFrame(paintNow);
  paintPending = true;
}

const viewLength = () => timelineState.view.end - timelineState.view.start;
const clampLength = (length: number) => Math.min(run.end - run.start, Math.max(SHORTEST_VIEW_US, length));
const usPerPixel = () => viewLength() / (timelineCanvas.clientWidth - timelineState.left);

function setView(start: number, wanted: number): void {
  const length = clampLength(wanted);
  const from = Math.max(run.start, Math.min(start, run.end - length));
  timelineState.view = { start: from, end: from + length };
  timelineState.hovered = undefined;
  hideTooltip();
  repaint();
}

/** `anchor` is the time that stays where it is. */
function zoom(factor: number, anchor = timelineState.view.start + viewLength() / 2): void {
  const length = clampLength(viewLength() / factor);
  setView(anchor - ((anchor - timelineState.view.start) * length) / viewLength(), length);
}

const pan = (us: number) => setView(timelineState.view.start + us, viewLength());
const showAll = () => setView(run.start, run.end - run.start);

function frame({ start, end }: Interval, times: number): void {
  const length = clampLength(times * (end - start));
  setView((start + end - length) / 2, length);
}

/** The time under the pointer, on a canvas that shows `range`. */
function timeUnder({ clientX }: { clientX: number }, canvas: HTMLElement, range: Interval): number {
  const { left } = timelineState;
  const share = (clientX - canvas.getBoundingClientRect().left - left) / (canvas.clientWidth - left);
  return range.start + share * (range.end - range.start);
}

function thingUnder(event: MouseEvent): Thing | undefined {
  const time = timeUnder(event, timelineCanvas, timelineState.view);
  const y = event.clientY - timelineCanvas.getBoundingClientRect().top + scroller.scrollTop;
  return time < timelineState.view.start ? undefined : thingAt(time, y, 2 * usPerPixel());
}

function hover(event?: MouseEvent): void {
  const thing = event && thingUnder(event);
  timelineState.hovered = thing;
  if (event && thing) showTooltip(event, thing.title, thing.facts);
  else hideTooltip();
  repaint();
}

/** A drag pans, or chooses a part where `chooses` says so. Two fingers pinch. */
function followPointers(
  canvas: HTMLElement,
  rangeOf: () => Interval,
  chooses: (event: MouseEvent) => boolean,
  click: (event: MouseEvent) => void,
): void {
  const pointers = new Map<number, number>();
  let drag: { x: number; time: number; choosing: boolean; moved: boolean };
  const timeOf = (event: { clientX: number }) => timeUnder(event, canvas, rangeOf());
  canvas.addEventListener('pointerdown', (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event.clientX);
    drag = { x: event.clientX, time: timeOf(event), choosing: chooses(event), moved: pointers.size > 1 };
  });
  canvas.addEventListener('pointermove', (event) => {
    const before = pointers.get(event.pointerId);
    if (before === undefined) return;
    pointers.set(event.pointerId, event.clientX);
    drag.moved ||= Math.abs(event.clientX - drag.x) >= CLICK_PIXELS;
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (other !== undefined) {
      const apart = (x: number) => Math.max(CLICK_PIXELS, Math.abs(x - other));
      zoom(apart(event.clientX) / apart(before), timeOf({ clientX: other }));
    } else if (drag.moved && drag.choosing) {
      timelineState.chosen = { start: Math.min(drag.time, timeOf(event)), end: Math.max(drag.time, timeOf(event)) };
      showTooltip(event, showTime(timelineState.chosen.end - timelineState.chosen.start), {});
      repaint();
    } else if (drag.moved) {
      pan((before - event.clientX) * usPerPixel());
    }
  });
  const release = (event: PointerEvent) => {
    if (!pointers.delete(event.pointerId)) return;
    if (event.type === 'pointerup' && timelineState.chosen) frame(timelineState.chosen, 1);
    else if (event.type === 'pointerup' && !drag.moved) click(event);
    timelineState.chosen = undefined;
    repaint();
  };
  canvas.addEventListener('pointerup', release);
  canvas.addEventListener('pointercancel', release);
}

function onWheel(event: WheelEvent): void {
  const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  const across = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
  if (event.ctrlKey || event.metaKey) {
    const steps = Math.max(-50, Math.min(50, event.deltaY * pixels));
    zoom(Math.exp(-steps / 90), timeUnder(event, timelineCanvas, timelineState.view));
  } else if (event.shiftKey || Math.abs(across) > Math.abs(event.deltaY)) {
    pan(across * pixels * usPerPixel());
  } else {
    return;
  }
  event.preventDefault();
}

function listenToKeys(): void {
  let pointer: PointerEvent | undefined;
  timelineCanvas.addEventListener('pointermove', (event) => {
    pointer = event;
    if (event.buttons === 0) hover(event);
  });
  timelineCanvas.addEventListener('pointerleave', () => {
    pointer = undefined;
    hover(undefined);
  });
  const zoomBy = (factor: number) => () =>
    zoom(factor, pointer && timeUnder(pointer, timelineCanvas, timelineState.view));
  const panBy = (share: number) => () => pan(share * viewLength());
  const actions = new Map([
    ...['w', '+', '='].map((key) => [key, zoomBy(1.5)] as const),
    ...['s', '-'].map((key) => [key, zoomBy(1 / 1.5)] as const),
    ['a', panBy(-0.15)],
    ['d', panBy(0.15)],
    ['0', showAll],
    ['escape', () => select(selection.device, undefined)],
  ]);
  document.addEventListener('keydown', (event) => {
    const isTyping = (event.target as Element).matches('[type="search"], select');
    if (event.ctrlKey || event.metaKey || event.altKey || isTyping) return;
    actions.get(event.key.toLowerCase())?.();
  });
}

function fillLegend(): void {
  const kinds = new Set(devices.flatMap(({ rows }) => rows.map(({ kind }) => kind)));
  const used = new Set(devices.flatMap(({ tracks }) => tracks.flatMap(({ gaps }) => [...new Set(gaps.cause)])));
  const causes = causeNames.filter((_, i) => used.has(i));
  byId('legend').append(
    ...[...kinds].sort().map((kind) => element('span', {}, swatch(kind), kind)),
    element('span', { className: 'quiet' }, causes.length > 0 ? 'Idle:' : ''),
    ...causes.map((cause) => element('span', {}, swatch(`idle-${cause}`, 'swatch thin'), profile.causes[cause])),
  );
}

/** The canvas is no taller than the window, and stays put while the bands scroll through it. */
function fitCanvas(): void {
  const height = Math.min(bandsHeight, Math.floor(0.75 * innerHeight));
  timelineCanvas.style.height = `${height}px`;
  byId('extent').style.height = `${bandsHeight - height}px`;
  overviewCanvas.style.width = `${timelineCanvas.clientWidth}px`;
  timelineState.left = timelineCanvas.clientWidth < 600 ? 76 : 116;
  paintNow();
}

export function goToTypicalCall(device: DeviceData, row: TableRow): void {
  const call = typicalCall(device, row);
  if (call === undefined) return;
  frame(call.interval, 12);
  timelineState.hovered = call;
  scroller.scrollTop = call.band.top - scroller.clientHeight / 2;
  scroller.scrollIntoView({ block: 'nearest' });
}

export function startTimeline(): void {
  followPointers(
    timelineCanvas,
    () => timelineState.view,
    (event) => event.shiftKey,
    (event) => {
      const thing = thingUnder(event);
      select(thing?.band.device ?? selection.device, thing?.row);
      hover(event);
    },
  );
  followPointers(
    overviewCanvas,
    () => run,
    () => true,
    (event) => setView(timeUnder(event, overviewCanvas, run) - viewLength() / 2, viewLength()),
  );
  timelineCanvas.addEventListener('dblclick', (event) => {
    const thing = thingUnder(event);
    if (thing?.interval) frame(thing.interval, 1.5);
  });
  timelineCanvas.addEventListener('wheel', onWheel, { passive: false });
  listenToKeys();
  byId('zoom-in').addEventListener('click', () => zoom(2));
  byId('zoom-out').addEventListener('click', () => zoom(1 / 2));
  byId('zoom-all').addEventListener('click', showAll);
  byId('show-waits').addEventListener('change', ({ target }) => {
    timelineState.showsWaits = (target as HTMLInputElement).checked;
    repaint();
  });
  scroller.addEventListener('scroll', repaint);
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', repaint);
  addEventListener('resize', fitCanvas);
  onSelect(repaint);
  fillLegend();
  fitCanvas();
}
