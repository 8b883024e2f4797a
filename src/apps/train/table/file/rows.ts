// Walks a table's rows of data, and settles what its numbers mean.

import { InputError, quote } from '../../../../io/errors.js';
import type { Mark } from '../../../../io/numerals.js';
import { MAX_VALUES } from '../../data/examples.js';
import { type Cells, Kind } from '../cells.js';
import { textOf } from '../spelling.js';
import { type Column, type Layout, showColumn } from './layout.js';
import { readRecords } from './records.js';

const MAX_ROWS = 2 ** 25;
/** A comment, or the fence round a table that was copied from Markdown. */
const NOT_DATA = /^(?:#(?:\s|$)|```)/;
const TOTAL = /^ ?(?:grand )?(?:totals?|sum):? ?$/i;
/** The words that all columns of a table list together, and those that one column does. */
const MOST_WORDS = { table: 1 << 21, column: 1 << 17, least: 1 << 8 };

/** Takes one column's cells. `at` counts the rows of data from 0, and `row` is the file's own. */
export interface Sink {
  add(cell: string, at: number, row: number): void;
}

export interface ColumnCells<T extends Sink = Cells> {
  readonly column: Column;
  readonly cells: T;
}

export class Rows {
  /** The most rows of data that the file can have. Memory that is reserved for more and never written costs nothing. */
  readonly capacity: number;
  /** How many different words each column may list. */
  readonly mostWords: number;
  /** What reading left out. */
  notes: readonly string[] = [];
  readonly #bytes: Buffer;
  readonly #layout: Layout;
  /** A row may stop short of the empty columns at its end. */
  readonly #width: number;

  constructor(bytes: Buffer, layout: Layout) {
    this.#bytes = bytes;
    this.#layout = layout;
    this.#width = layout.used[layout.used.length - 1].index + 1;
    let lines = 1;
    for (const end of [10, 13]) for (let at = bytes.indexOf(end); at >= 0; at = bytes.indexOf(end, at + 1)) lines++;
    const limit = Math.min(MAX_ROWS, Math.floor(MAX_VALUES / Math.max(layout.used.length - 1, 1)));
    this.capacity = Math.min(lines, Math.ceil(bytes.length / this.#width) + 1, limit);
    const share = Math.ceil(MOST_WORDS.table / layout.columns.length);
    this.mostWords = Math.max(Math.min(share, MOST_WORDS.column), MOST_WORDS.least);
  }

  /** Gives each sink its column's cells, and resolves to the number of rows of data. */
  async read(sinks: readonly ColumnCells<Sink>[]): Promise<number> {
    const { delimiter, firstRow } = this.#layout;
    const indices = sinks.map(({ column }) => column.index);
    const targets = sinks.map(({ cells }) => cells);
    let count = 0;
    const take = (cells: readonly string[], row: number): void => {
      this.#checkWidth(cells, row);
      if (count === this.capacity) {
        throw new InputError(
          `row ${row} passes the limit of ${MAX_ROWS} rows or ${MAX_VALUES} values. Use fewer rows.`,
        );
      }
      for (let i = 0; i < indices.length; i++) targets[i].add(cells[indices[i]] ?? '', count, row);
      count++;
    };
    // The first row that starts with "Total" waits, since it is data only if more data follows.
    let total: [cells: string[], row: number] | undefined;
    let totals = 0;
    await readRecords(this.#bytes, delimiter, (cells, row) => {
      if (row < firstRow || this.#holdsNoData(cells)) return;
      if (total) take(...total);
      total = count > 0 && TOTAL.test(cells[0]) && totals++ === 0 ? [cells, row] : undefined;
      if (!total) take(cells, row);
    });
    this.notes = total ? [`Left out row ${total[1]}, which holds totals.`] : [];
    if (count === 0) throw new InputError('there is a header but no data. Add a row for each example.');
    return count;
  }

  /** Empty rows, comments, and the header again where files were joined. */
  #holdsNoData(cells: readonly string[]): boolean {
    const { header } = this.#layout;
    const first = cells[0]?.trim();
    if (!first && cells.every((cell) => textOf(cell) === '')) return true;
    if (cells.length < this.#width && NOT_DATA.test(first)) return true;
    if (!header || !first.includes(header[0])) return false;
    return header.every((name, index) => name === textOf(cells[index])) && header.some((name) => /\D/.test(name));
  }

  #checkWidth(cells: readonly string[], row: number): void {
    const { columns } = this.#layout;
    if (cells.length < this.#width) {
      throw new InputError(
        `row ${row}, ${showColumn(columns[cells.length])}: the row, which starts ${quote(cells[0])}, ends after ` +
          `${cells.length} of ${this.#width} cells. Complete it or remove it.`,
      );
    }
    // With a header, a value past its last name was pushed there by a delimiter inside a cell.
    for (let index = this.#layout.header ? this.#width : columns.length; index < cells.length; index++) {
      if (textOf(cells[index]) === '') continue;
      throw new InputError(
        `row ${row}, column ${index + 1}: ${quote(cells[index])} is outside the table's columns. Remove it, name ` +
          'its column in the header, or put quotes round any cell that contains the delimiter.',
      );
    }
  }
}

/**
 * Decides whether each 1,234 or 1.234 in these columns of numbers is a decimal, by its column's other cells or else by
 * the other columns'. Gives the decimal mark of the table as a whole.
 */
export function settleNumbers(columns: readonly ColumnCells[], rows: number, delimiter: string): Mark {
  const marks = columns.map(({ column, cells }) => cells.ownMark(showColumn(column)));
  const shown = new Set(marks.filter((mark) => mark !== undefined));
  const shared = shown.size === 1 ? [...shown][0] : undefined;
  for (const [place, { column, cells }] of columns.entries()) {
    const mark = marks[place] ?? shared;
    // Semicolons come from the countries that group thousands with a point, so there a point is in doubt too.
    const pointInDoubt = delimiter.startsWith(';') || shown.size > 1;
    const doubt = cells.first[Kind.commaOrGroup] ?? (pointInDoubt ? cells.first[Kind.pointOrGroup] : undefined);
    if (mark === undefined && doubt) {
      throw new InputError(
        `row ${doubt.row}, ${showColumn(column)}: ${quote(doubt.text)} could have a decimal mark or a thousands ` +
          'separator, and no other cell tells which. Save the file without thousands separators, or if these are ' +
          'decimals, add a 0 to the end of this one.',
      );
    }
    cells.applyMark(mark ?? '.', rows);
  }
  return shared ?? '.';
}

/** `Examples.row` for features that are stored by column. */
export function rowReader(columns: readonly Float64Array[]): (index: number) => Float64Array {
  const row = new Float64Array(columns.length);
  return (index) => {
    for (let column = 0; column < columns.length; column++) row[column] = columns[column][index];
    return row;
  };
}
