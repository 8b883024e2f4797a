// The kernel table, which sorts by any column.

import {
  showBandwidth,
  showBytes,
  showCount,
  showFlops,
  showLaunch,
  showPlace,
  showShare,
  showTime,
} from '../format.js';
import type { TableRow } from '../model.js';
import { devices, onSelect, select, selection } from './data.js';
import { byId, element, swatch } from './dom.js';
import { shareOfRoof } from './roofline.js';
import { goToTypicalCall } from './timeline.js';

const ROWS_AT_A_TIME = 200;

interface Column {
  readonly title: string;
  readonly about?: string;
  /** What it sorts by. The first column sorts by name. */
  value(row: TableRow): number | undefined;
  /** Gives a cell, or its text. */
  show(value: number | undefined, row: TableRow): HTMLElement | string;
}

const table = byId<HTMLTableElement>('table');
const chooser = byId<HTMLSelectElement>('device');

const product = (sizes: readonly number[] = []): number => sizes.reduce((a, b) => a * b, 1);
const busyShare = (row: TableRow): number | undefined =>
  row.kind === 'host' ? undefined : row.totalUs / selection.device.activity.busyUs;

function nameCell(_: unknown, row: TableRow): HTMLElement {
  const place = element('span', { className: 'quiet' }, ` ${showPlace(row)}`);
  const title = row.file ? `${row.name}\n${row.file}:${row.line}` : row.name;
  return element('td', { title }, swatch(row.kind), element('bdi', {}, row.name), place);
}

function shareCell(share?: number): HTMLElement {
  const cell = element('td', { className: 'share' }, showShare(share));
  cell.style.setProperty('--share', `${100 * (share ?? 0)}%`);
  return cell;
}

/** A column in which no row has a value is left out. */
const COLUMNS: Column[] = [
  { title: 'Name', value: () => 0, show: nameCell },
  { title: 'Total', value: (row) => row.totalUs, show: showTime },
  { title: 'Of busy', about: "Its share of the device's busy time", value: busyShare, show: shareCell },
  { title: 'Calls', value: (row) => row.calls, show: showCount },
  { title: 'Median', value: (row) => row.medianUs, show: showTime },
  { title: 'Mean', value: (row) => row.meanUs, show: showTime },
  { title: 'Longest', value: (row) => row.maxUs, show: showTime },
  { title: 'Moved', about: 'Read and written by one call', value: (row) => row.bytes, show: showBytes },
  { title: 'Bandwidth', value: (row) => row.bytesPerSecond, show: showBandwidth },
  {
    title: 'Arithmetic',
    value: (row) => row.operationsPerSecond,
    show: (rate, row) => (rate ? `${row.estimated ? '≈ ' : ''}${showFlops(rate)}` : ''),
  },
  {
    title: 'Of roof',
    about: 'How near it is to the measured ceiling of bandwidth or of arithmetic, whichever is nearer',
    value: (row) => shareOfRoof(selection.device, row),
    show: showShare,
  },
  {
    title: 'Blocks',
    about: 'Blocks, and threads in each',
    value: (row) => row.blocks && product(row.blocks) * product(row.block),
    show: (threads, row) => (threads && row.sizesVary ? 'various' : showLaunch(row)),
  },
  {
    title: 'Occupancy',
    about: "The share of a multiprocessor's threads that its registers and shared memory allow",
    value: (row) => row.occupancy,
    show: showShare,
  },
  { title: 'Registers', about: 'For each thread', value: (row) => row.registers, show: showCount },
  {
    title: 'Spills',
    about: 'For each thread: spilled registers, and local arrays that did not fit in registers',
    value: (row) => row.spilledBytes,
    show: (bytes) => element('td', { className: bytes ? 'warning' : '' }, showBytes(bytes)),
  },
  { title: 'Shared', about: 'For each block', value: (row) => row.sharedBytes || undefined, show: showBytes },
];

const tableState = { column: COLUMNS[1], descending: true, limit: ROWS_AT_A_TIME, device: selection.device };
/** The row of the data that each line of the table shows. */
const rowOfLine = new WeakMap<Element, TableRow>();

/** Rows with no value come last, either way. */
function compareRows(one: TableRow, other: TableRow): number {
  const [a, b] = [one, other].map(tableState.column.value);
  if (a === undefined || b === undefined) return Number(a === undefined) - Number(b === undefined);
  return (
    (tableState.descending ? -1 : 1) * (tableState.column === COLUMNS[0] ? one.name.localeCompare(other.name) : a - b)
  );
}

function headingOf(column: Column): HTMLElement {
  const sorts = column === tableState.column;
  const onclick = () => {
    tableState.descending = sorts ? !tableState.descending : column !== COLUMNS[0];
    tableState.column = column;
    drawTable();
    table.querySelector<HTMLElement>('[aria-sort] button')?.focus({ preventScroll: true });
  };
  const ariaSort = sorts ? (tableState.descending ? 'descending' : 'ascending') : null;
  const button = element('button', { type: 'button', title: column.about ?? '', onclick }, column.title);
  return element('th', { scope: 'col', ariaSort }, button);
}

function lineOf(row: TableRow, columns: Column[]): HTMLElement {
  const onclick = () => {
    select(selection.device, row === selection.row ? undefined : row);
    if (selection.row) goToTypicalCall(selection.device, row);
  };
  const onkeydown = ({ key }: KeyboardEvent) => void (key === 'Enter' && onclick());
  const cells = columns.map(({ value, show }) => show(value(row), row));
  const line = element(
    'tr',
    { tabIndex: 0, onclick, onkeydown },
    ...cells.map((cell) => (typeof cell === 'string' ? element('td', {}, cell) : cell)),
  );
  rowOfLine.set(line, row);
  return line;
}

function markLines(): void {
  for (const line of table.tBodies[0].rows) line.classList.toggle('marked', rowOfLine.get(line) === selection.row);
}

function drawTable(): void {
  const { device } = selection;
  const wanted = byId<HTMLInputElement>('filter').value.toLowerCase();
  const rows = device.rows.filter((row) => `${row.name} ${row.kind} ${showPlace(row)}`.toLowerCase().includes(wanted));
  const columns = COLUMNS.filter(({ value }, i) => i === 0 || device.rows.some((row) => value(row) !== undefined));
  const lines = rows
    .sort(compareRows)
    .slice(0, tableState.limit)
    .map((row) => lineOf(row, columns));
  table.replaceChildren(
    element('thead', {}, element('tr', {}, ...columns.map(headingOf))),
    element('tbody', {}, ...lines),
  );
  Object.assign(byId('more'), {
    hidden: rows.length === lines.length,
    textContent: `Show more of ${showCount(rows.length)}`,
  });
  chooser.selectedIndex = devices.indexOf(device);
  tableState.device = device;
  markLines();
}

export function startTable(): void {
  chooser.append(...devices.map(({ name }) => element('option', {}, name)));
  chooser.hidden = devices.length === 1;
  chooser.addEventListener('change', () => select(devices[chooser.selectedIndex], undefined));
  byId('filter').addEventListener('input', drawTable);
  byId('more').addEventListener('click', () => {
    tableState.limit += ROWS_AT_A_TIME;
    drawTable();
  });
  onSelect(() => (selection.device === tableState.device ? markLines() : drawTable()));
  drawTable();
}
