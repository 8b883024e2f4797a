// Works out a CSV file's columns from its first rows, and finds the ones that options name.

import { InputError, quote, quoteList } from '../../../../io/errors.js';
import { isNumeral } from '../../../../io/numerals.js';
import { isValue, looseName, textOf } from '../spelling.js';
import { chooseDelimiter, type Row, typicalRows } from './delimiter.js';
import { findStart, type Hints, holdsUnits } from './header.js';

export interface Column {
  /** The position in a row, from 0. */
  readonly index: number;
  readonly name: string;
}

export interface Layout {
  readonly delimiter: string;
  /** The first row that may hold data, from 1, as a spreadsheet counts. */
  readonly firstRow: number;
  readonly header: readonly string[] | undefined;
  /** Every column, with a name or without. */
  readonly columns: readonly Column[];
  /** Those that have a name, or a value in the first rows. */
  readonly used: readonly Column[];
  /** The first rows of data. */
  readonly sample: readonly Row[];
  readonly notes: readonly string[];
}

const defaultName = (index: number): string => `column ${index + 1}`;

export function isDefaultName(name: string): boolean {
  return /^column \d+$/.test(name);
}

/** How a note names a column. */
export function showName(name: string): string {
  return isDefaultName(name) ? name : quote(name);
}

/** How an error names a column, so that it can be found in a spreadsheet. */
export function showColumn({ index, name }: Column): string {
  return name === defaultName(index) ? name : `${defaultName(index)} (${quote(name)})`;
}

export function listColumns(columns: readonly Column[]): string {
  const names = columns.map(({ name }) => name);
  return quoteList(names, 20);
}

/** The columns with just this name, or else those with another spelling of it. */
export function columnsNamed(columns: readonly Column[], name: string): Column[] {
  const exact = columns.filter((column) => column.name === name);
  const loose = looseName(name);
  return exact.length > 0 ? exact : columns.filter((column) => looseName(column.name) === loose);
}

/** The column that an option such as `--label` names, by name or by number from 1. */
export function findColumn({ columns, used, header }: Layout, wanted: string, option: string): Column {
  const name = textOf(wanted);
  const matches = columnsNamed(columns, name);
  if (matches.length > 1) {
    const numbers = matches.map((column) => column.index + 1).join(' and ');
    throw new InputError(`columns ${numbers} are each named ${quote(name)}. Rename one, or give ${option} a number.`);
  }
  const found = matches[0] ?? columns.find((column) => String(column.index + 1) === name);
  if (found) return found;
  const known = header ? `The columns are ${listColumns(used)}` : 'There is no header';
  throw new InputError(
    `there is no column ${quote(name)}. ${known}; ${option} also takes a number from 1 to ${columns.length}.`,
  );
}

/** Each item is a column, or several with commas between them. */
export function findColumns(layout: Layout, items: readonly string[], option: string): Set<Column> {
  const isWhole = (item: string): boolean => columnsNamed(layout.columns, textOf(item)).length > 0;
  const names = items.flatMap((item) => (isWhole(item) ? [item] : item.split(',')));
  return new Set(names.map((name) => findColumn(layout, name, option)));
}

function singleColumn(delimiter: string, rows: readonly Row[], { features = [], headerless }: Hints): Layout {
  const named = rows.find((row) => looseName(row.cells[0]) === looseName(features[0] ?? ''));
  const start = rows.findIndex((row) => isValue(row.cells[0]));
  const header = named ?? (start >= 0 ? rows[start - 1] : headerless ? undefined : rows[0]);
  const columns = [{ index: 0, name: header?.cells[0] || defaultName(0) }];
  const firstRow = (header?.number ?? 0) + 1;
  return { delimiter, firstRow, header: header?.cells, columns, used: columns, sample: [], notes: [] };
}

/** R's write.table gives its row names no cell in the header. Measurements in the first column are no row names. */
function lacksFirstName(names: readonly string[], body: readonly Row[]): boolean {
  const last = names.findLastIndex(Boolean);
  return (
    body[0]?.cells.length === names.length + 1 &&
    body.some(({ cells }) => cells[last + 1] !== '') &&
    (body.every(({ cells }) => !isNumeral(cells[0])) ||
      (body.every(({ cells }) => /^\d+$/.test(cells[0])) &&
        new Set(body.map(({ cells }) => cells[0])).size === body.length))
  );
}

function namesOf(header: Row, body: readonly Row[], delimiter: string): string[] {
  // NumPy writes its header as a comment.
  const names = header.cells.with(0, header.cells[0].replace(/^#\s+/, ''));
  if (delimiter === ' ' && names[0] === '#') names.shift();
  return lacksFirstName(names, body) ? ['', ...names] : names;
}

/** `head` is the start of the file, in whole lines. */
export function findLayout(head: string, hints: Hints): Layout {
  if (head.trim() === '') throw new InputError('the file is empty. It needs a row for each example.');
  const { delimiter, rows } = chooseDelimiter(head);
  const typical = typicalRows(rows);
  if (hints.features?.length === 1 && 2 * typical.length < rows.length) {
    return singleColumn(delimiter === ' ' ? ',' : delimiter, rows, hints);
  }
  if (typical.length === 0) {
    throw new InputError(
      `found only one column, starting ${quote(head.trim().split('\n', 1)[0])}. A row needs features and a label, ` +
        'separated by commas, semicolons, tabs, bars or spaces, with any quotes closed.',
    );
  }
  const { header, first } = findStart(rows, hints);
  const notes: string[] = [];
  if (rows[0] !== first) notes.push(`Skipped the text above the table, which starts at row ${first.number}.`);
  if (!header) notes.push('Found no header, so the first row is data.');
  else if (header.cells.filter(Boolean).every(isNumeral))
    notes.push(`Took the numbers in row ${first.number} as a header.`);

  const [next, ...below] = header ? rows.filter((row) => row.number > header.number) : [];
  const units = next && holdsUnits(next, below) ? next : undefined;
  if (units) notes.push(`Skipped row ${units.number}, under the header, as units.`);
  const firstRow = header ? (units ?? header).number + 1 : first.number;
  const sample = rows.filter((row) => row.number >= firstRow);
  const body = typical.filter((row) => row.number >= firstRow);
  const names = header ? namesOf(header, body, delimiter) : [];
  // Where rows of two lengths are equally common, the header says which is right.
  const isAgreed = !header || body.length > 1 || sample.length === 1;
  const length = Math.max(names.length, isAgreed ? (body[0]?.cells.length ?? 0) : 0);
  const columns = Array.from({ length }, (_, index) => ({ index, name: names[index] || defaultName(index) }));
  const used = columns.filter(({ index }) => names[index] || body.some(({ cells }) => cells[index]));
  return { delimiter, firstRow, header: header?.cells, columns, used, sample, notes };
}
