// Works out a CSV file's delimiter, header and columns from its first rows.

import { parse } from 'csv-parse/sync';
import { parserOptions } from './csv-records.js';
import { InputError, quote, quoteList } from './errors.js';
import { isNumeral } from './numerals.js';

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
  readonly features: readonly Column[];
  /** Only data for a trained model may lack one. */
  readonly label: Column | undefined;
  /** Columns that are part of the table but not of the data. */
  readonly ignored: readonly Column[];
  readonly notes: readonly string[];
}

/** A table before its columns are given their parts. */
export interface Table extends Pick<Layout, 'delimiter' | 'firstRow' | 'header'> {
  readonly columns: readonly Column[];
  /** The first rows of data. */
  readonly data: readonly Row[];
  readonly notes: string[];
}

interface Row {
  readonly number: number;
  readonly cells: readonly string[];
  readonly filled: number;
}

export const SAMPLE_ROWS = 100;
const FEWEST_ROWS_TO_JUDGE = 5;

/** In order of preference: a comma beside any of the others is likelier to be a decimal mark. */
const DELIMITERS = ['\t', ';', '|', ','];

/** Spaces align columns, so a run of them is one delimiter. */
export function cellsOf(record: string[], delimiter: string): string[] {
  return delimiter === ' ' ? record.filter((cell) => cell !== '') : record;
}

/** A cell's text. The parser leaves the quotes on a cell that has padding outside them. */
export function textOf(cell: string | undefined): string {
  // Most labels are one plain character, and trimming and normalising each would dominate a narrow table.
  if (cell?.length === 1 && cell > ' ' && cell <= '~') return cell;
  const text = (cell ?? '').trim();
  const quoted = text.length > 1 && text.startsWith('"') && text.endsWith('"') && text !== cell;
  return (quoted ? text.slice(1, -1).replaceAll('""', '"').trim() : text).normalize();
}

function sample(head: string, delimiter: string): Row[] {
  const records: string[][] = parse(head, {
    ...parserOptions(delimiter),
    // The head may end inside quotes. Real faults are reported when the whole file is read.
    skip_records_with_error: true,
  });
  const rows: Row[] = [];
  for (const [index, record] of records.entries()) {
    const cells = cellsOf(record, delimiter).map(textOf);
    const filled = cells.filter(Boolean).length;
    if (filled > 0 && rows.push({ number: index + 1, cells, filled }) === SAMPLE_ROWS) break;
  }
  return rows;
}

/** The rows that fill the commonest number of cells, if that is two or more. */
function typical(rows: readonly Row[]): Row[] {
  const counts = new Map<number, number>();
  for (const { filled } of rows) if (filled > 1) counts.set(filled, (counts.get(filled) ?? 0) + 1);
  const commonest = [...counts].sort((a, b) => b[1] - a[1] || b[0] - a[0])[0]?.[0];
  return rows.filter((row) => row.filled === commonest);
}

/** The right delimiter cuts most rows into equally many cells, most of them numbers. */
function fitness(rows: readonly Row[]): number {
  const score = (row: Row): number => 0.1 + row.cells.filter(isNumeral).length / row.filled;
  return typical(rows).reduce((sum, row) => sum + score(row), 0) / Math.max(rows.length, 1);
}

function chooseDelimiter(head: string): string {
  const declared = /^"?sep=(.)/i.exec(head)?.[1];
  if (declared !== undefined && DELIMITERS.includes(declared)) return declared;
  let best = { delimiter: ',', fitness: 0 };
  for (const delimiter of [...DELIMITERS, ' ']) {
    // Spaces also pad cells and group digits, so they are a last resort.
    if (!head.includes(delimiter) || (delimiter === ' ' && best.fitness > 0.05)) continue;
    const candidate = { delimiter, fitness: fitness(sample(head, delimiter)) };
    if (candidate.fitness > best.fitness) best = candidate;
  }
  return best.delimiter;
}

function columnsWhere(rows: readonly Row[], holds: (cell: string) => boolean): number[] {
  const width = Math.max(...rows.map((row) => row.cells.length));
  return Array.from({ length: width }, (_, index) => index).filter(
    (index) => 2 * rows.filter((row) => holds(row.cells[index] ?? '')).length >= rows.length,
  );
}

/** A number, perhaps with a currency or a unit. Such a column is meant as a feature, and is never left out. */
function isQuantity(cell: string): boolean {
  return isNumeral(cell) || isNumeral(cell.replace(/\p{Sc}|[\p{L}%°/²³]{1,5}$/gu, ''));
}

export function sameName(a: string, b: string): boolean {
  return a.toLowerCase() === b.toLowerCase();
}

/** The header if there is one, and the first row of the table, which is the header or else data. */
function findStart(rows: readonly Row[], labelName: string): { header: Row | undefined; first: Row } {
  const body = typical(rows);
  const numeric = columnsWhere(body.slice(body.length >> 1), isNumeral);
  const numbersIn = (row: Row): number => numeric.filter((index) => isNumeral(row.cells[index] ?? '')).length;
  const namesLabel = (row: Row): boolean =>
    !isNumeral(labelName) && row.cells.some((cell) => sameName(cell, labelName));
  const wide = rows.filter((row) => row.filled > 1 && 2 * row.filled >= body[0].filled);
  const isData = (row: Row): boolean => 2 * numbersIn(row) >= numeric.length;
  const start = wide.findIndex((row) => isData(row) && row.filled >= body[0].filled);
  const above = wide.slice(0, start);
  const fullest = above
    .filter((row) => !isData(row))
    .sort((a, b) => numbersIn(a) - numbersIn(b) || b.filled - a.filled || b.number - a.number);
  const named = above.findLast(namesLabel) ?? fullest[0] ?? [wide[start]].find(namesLabel);
  if (named) return { header: named, first: named };

  // Names can be numbers: years, wavelengths, or pandas' 0, 1, 2.
  const first = wide[0];
  const last = first.cells.findLastIndex(Boolean);
  const counts = first.filled > 3 && first.cells.filter(Boolean).every((cell, index) => cell === String(index));
  const textAboveNumbers = numeric.includes(last) && !isNumeral(first.cells[last]);
  if (numeric.length === 0 || counts || textAboveNumbers) return { header: first, first };
  // A short row of numbers above is damaged data rather than a title, and a short header is still the header.
  const higher = rows.filter((row) => row.number < first.number && row.filled > 1);
  const header = higher.find(namesLabel);
  return { header, first: header ?? higher.find((row) => row.cells.filter(Boolean).every(isNumeral)) ?? first };
}

export function chooseLabel(columns: readonly Column[], wanted: string | undefined, hasHeader: boolean): Column {
  const name = textOf(wanted ?? 'label');
  const exact = columns.filter((column) => column.name === name);
  const matches = exact.length > 0 ? exact : columns.filter((column) => sameName(column.name, name));
  if (matches.length > 1) {
    const numbers = matches.map((column) => column.index + 1).join(' and ');
    throw new InputError(`columns ${numbers} are each named ${quote(name)}. Rename one, or give --label a number.`);
  }
  if (matches.length === 1) return matches[0];
  if (wanted === undefined) return columns[columns.length - 1];
  const numbered = columns.find((column) => String(column.index + 1) === name);
  if (numbered) return numbered;
  const known = hasHeader ? `The columns are ${quoteList(columns.map((column) => column.name))}` : 'There is no header';
  const range = `${columns[0].index + 1} to ${columns[columns.length - 1].index + 1}`;
  throw new InputError(`there is no column ${quote(name)}. ${known}; --label also takes a number from ${range}.`);
}

function singleColumn(delimiter: string, rows: readonly Row[]): Table {
  const start = rows.findIndex((row) => isNumeral(row.cells[0]));
  const header = start < 0 ? rows[0] : rows[start - 1];
  const columns = [{ index: 0, name: header?.cells[0] || 'column 1' }];
  return { delimiter, firstRow: (header?.number ?? 0) + 1, header: header?.cells, columns, data: [], notes: [] };
}

/** `head` is the start of the file, in whole lines. */
export function findTable(head: string, wantedLabel: string | undefined, fewestColumns: number): Table {
  if (head.trim() === '') throw new InputError('the file is empty. It needs a row for each example.');
  const delimiter = chooseDelimiter(head);
  const rows = sample(head, delimiter);
  if (typical(rows).length === 0) {
    if (fewestColumns === 1) return singleColumn(delimiter, rows);
    throw new InputError(
      `found only one column, starting ${quote(head.trim().split('\n', 1)[0])}. A row needs features and a label, ` +
        'separated by commas, semicolons, tabs, bars or spaces, with any quotes closed.',
    );
  }
  const { header, first } = findStart(rows, textOf(wantedLabel ?? 'label'));
  const notes: string[] = [];
  const titles = rows.filter((row) => row.number < first.number).length;
  if (titles > 0) notes.push(`Skipped the text above the table, which starts at row ${first.number}.`);
  if (!header) notes.push('Found no header, so the first row is data.');

  // NumPy writes its header as a comment.
  const names = header?.cells.map((cell, index) => (index === 0 ? cell.replace(/^#\s+/, '') : cell));
  if (delimiter === ' ' && names?.[0] === '#') names.shift();
  const used = new Set(columnsWhere(typical(rows), Boolean));
  const indices = names ? [...names.keys()].filter((index) => names[index] || used.has(index)) : [...used];
  const columns = indices.map((index) => ({ index, name: names?.[index] || `column ${index + 1}` }));
  const firstRow = header ? header.number + 1 : first.number;
  const data = rows.filter((row) => row.number >= firstRow);
  return { delimiter, firstRow, header: header?.cells, columns, data, notes };
}

export function hasNoName({ index, name }: Column): boolean {
  return name === `column ${index + 1}`;
}

/** The layout of a table to train on. */
export function findLayout(head: string, wantedLabel: string | undefined): Layout {
  const { delimiter, firstRow, header, columns: all, data, notes } = findTable(head, wantedLabel, 2);
  const label = chooseLabel(all, wantedLabel, header !== undefined);

  // Row numbers, as pandas and R write them, would give away the classes of a sorted file.
  const unnamed =
    header !== undefined && ((hasNoName(all[0]) && !header.includes(all[0].name)) || all[0].name === 'Unnamed: 0');
  const ignored = unnamed && all[0] !== label ? [all[0]] : [];
  if (ignored.length > 0) notes.push(`Left out column ${all[0].index + 1}, which has no name, as row numbers.`);
  const others = all.filter((column) => column !== label && !ignored.includes(column));
  if (others.length === 0) {
    throw new InputError(`there is no column but the label, ${quote(label.name)}. Add columns of features.`);
  }
  // Where the label is only a guess, a column of text may be the real one, and must not go unnoticed.
  const sure = (wantedLabel !== undefined || sameName(label.name, 'label')) && data.length >= FEWEST_ROWS_TO_JUDGE;
  const text = new Set(others.filter(({ index }) => !data.some((row) => isQuantity(row.cells[index] ?? ''))));
  if (!sure || text.size === others.length) text.clear();
  if (text.size > 0) {
    const list = quoteList([...text].map((column) => column.name));
    notes.push(`Left out ${list}: features must be numbers, and the first ${data.length} rows have none there.`);
  }
  const features = others.filter((column) => !text.has(column));
  return { delimiter, firstRow, header, features, label, ignored: [...ignored, ...text], notes };
}
