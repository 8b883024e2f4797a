// Finds where a table starts among a file's first rows, and whether it has a header.

import { isNumeral } from '../../../../io/numerals.js';
import { isMissingNumber, isValue, looseName } from '../spelling.js';
import { type Row, typicalRows } from './delimiter.js';

/** What is known of the table before it is read. */
export interface Hints {
  /** Names that only a header would have. */
  readonly label?: string;
  readonly features?: readonly string[];
  /** It is for a model whose own table had no header, so a row is taken for one only on strong evidence. */
  readonly headerless?: boolean;
}

/** A column with this many rows for each different cell holds categories. */
const ROWS_A_CATEGORY = 4;
const COLUMNS_TO_JUDGE = 1000;
const LONGEST_UNIT = 10;

/** What the first rows say about each column, and so about whether a row belongs with them. */
class Evidence {
  /** The columns of numbers and dates. */
  readonly values: number[] = [];
  /** The columns of words that repeat. */
  readonly categories: number[] = [];
  readonly #body: readonly Row[];

  constructor(body: readonly Row[]) {
    this.#body = body;
    const lower = body.slice(body.length >> 1);
    const width = body[0].cells.length;
    for (let index = 0; index < width; index++) {
      if (index >= COLUMNS_TO_JUDGE && index < width - 1) continue;
      const cells = lower.map((row) => row.cells[index]).filter((cell) => !isMissingNumber(cell));
      if (cells.length === 0) continue;
      if (2 * cells.filter(isValue).length > cells.length) this.values.push(index);
      else if (new Set(cells).size * ROWS_A_CATEGORY <= cells.length) this.categories.push(index);
    }
  }

  /** Whether another row has the same cell in this column. */
  recurs(row: Row, index: number): boolean {
    return this.#body.some((other) => other !== row && other.cells[index] === row.cells[index]);
  }

  isWordAmongValues(row: Row, index: number): boolean {
    const cell = row.cells[index] ?? '';
    return this.values.includes(index) && !isMissingNumber(cell) && !isValue(cell) && !this.recurs(row, index);
  }

  valuesIn(row: Row): number {
    return this.values.filter((index) => isValue(row.cells[index] ?? '')).length;
  }

  isData(row: Row): boolean {
    const words = this.values.filter((index) => this.isWordAmongValues(row, index)).length;
    if (this.values.length > 0) return this.valuesIn(row) >= words;
    const recurring = this.categories.filter((index) => this.recurs(row, index)).length;
    return recurring > 0 && 2 * recurring >= this.categories.length;
  }
}

/** Names can be numbers: years, wavelengths, or pandas' 0, 1, 2. */
function hasNumbersForNames(row: Row, evidence: Evidence, { headerless }: Hints): boolean {
  const { cells } = row;
  const filled = [...cells.keys()].filter((index) => cells[index] !== '');
  const numbered = filled.filter((index) => isNumeral(cells[index]));
  const counts = numbered.length > 1 && numbered.every((index, place) => cells[index] === String(place));
  if (counts && numbered.length > 3 && numbered.length === filled.length) return true;
  if (evidence.isWordAmongValues(row, filled[filled.length - 1])) return true;
  if (headerless) return false;
  const isNew = (index: number): boolean => !isMissingNumber(cells[index] ?? '') && !evidence.recurs(row, index);
  if (counts && filled.some(isNew) && filled.every((index) => isNumeral(cells[index]) || isNew(index))) return true;
  // A headerless row has a rare category now and then, but then its numbers are not also in order and all new.
  const ascends = numbered.every(
    (index, place) => place === 0 || Number(cells[index]) > Number(cells[numbered[place - 1]]),
  );
  const { categories } = evidence;
  const hasNames = categories.length > 0 ? categories.every(isNew) : evidence.isWordAmongValues(row, filled[0]);
  return hasNames && ascends && numbered.every(isNew);
}

/** Whether the row under a header gives units: a short word or a dash above numbers, and nothing but brackets above text. */
export function holdsUnits(row: Row, below: readonly Row[]): boolean {
  const isUnit = (cell: string, index: number): boolean =>
    /^(?:|-|\(.*\)|\[.*\])$/.test(cell) ||
    (cell.length <= LONGEST_UNIT && !isMissingNumber(cell) && !isValue(cell) && holdsValues(index));
  const holdsValues = (index: number): boolean =>
    below.every(({ cells }) => isValue(cells[index] ?? '') || isMissingNumber(cells[index] ?? ''));
  return (
    row.filled > 1 &&
    below.length > 1 &&
    row.cells.every(isUnit) &&
    row.cells.some((cell, index) => cell && holdsValues(index))
  );
}

/** pandas and R leave the cell above their row numbers empty. That marks a header, whatever the other names look like. */
function headsRowNumbers([row, ...below]: readonly Row[], hasKnownNames: (row: Row) => boolean): boolean {
  if (row.cells[0] !== '' || row.filled !== row.cells.length - 1) return false;
  if (below.length === 0 || below[0].cells.length !== row.cells.length) return false;
  const countsFrom = (start: number): boolean => below.every(({ cells }, at) => cells[0] === String(start + at));
  return hasKnownNames(row) || (below.length > 1 && (countsFrom(0) || countsFrom(1)));
}

/** The header if there is one, and the first row of the table, which is the header or else data. */
export function findStart(rows: readonly Row[], hints: Hints): { header: Row | undefined; first: Row } {
  const body = typicalRows(rows);
  const evidence = new Evidence(body);
  const known = (names: readonly string[]): Set<string> =>
    new Set(names.filter((name) => !isNumeral(name)).map(looseName));
  const [label, features] = [known([hints.label ?? 'label']), known(hints.features ?? [])];
  const hasKnownNames = (row: Row): boolean => {
    const names = row.cells.map(looseName);
    return (
      names.some((name) => label.has(name)) || 2 * names.filter((name) => features.has(name)).length > features.size
    );
  };

  if (!hints.headerless && headsRowNumbers(rows, hasKnownNames)) return { header: rows[0], first: rows[0] };

  const usual = body.map((row) => row.filled).sort((a, b) => a - b)[body.length >> 1];
  const wide = rows.filter((row) => row.filled > 1 && 2 * row.filled >= usual);
  const start = wide.findIndex((row) => row.filled >= usual && evidence.isData(row));
  if (start < 0) {
    // Nothing but words that never repeat, or no data at all.
    const first = wide.find(hasKnownNames) ?? wide.find((row) => row.filled >= usual) ?? wide[0];
    return { header: hints.headerless && !hasKnownNames(first) ? undefined : first, first };
  }
  const above = wide.slice(0, start);
  const [fullest] = above
    .filter((row) => !evidence.isData(row))
    .sort((a, b) => evidence.valuesIn(a) - evidence.valuesIn(b) || b.filled - a.filled || b.number - a.number);
  const named = above.findLast(hasKnownNames) ?? fullest ?? [wide[start]].find(hasKnownNames);
  if (named) return { header: named, first: named };
  if (hasNumbersForNames(wide[0], evidence, hints)) return { header: wide[0], first: wide[0] };

  // A sparse or short row of values above is data rather than a title, and a short header is still the header.
  const higher = rows.filter((row) => row.number < wide[0].number && row.filled > 1);
  const header = higher.find(hasKnownNames);
  const isData = (row: Row): boolean =>
    row.cells.filter(Boolean).every(isNumeral) ||
    (body.includes(row) && evidence.valuesIn(row) > 0 && evidence.isData(row));
  return { header, first: header ?? higher.find(isData) ?? wide[0] };
}
