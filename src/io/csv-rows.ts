// Collects a CSV file's rows as numbers and labels, naming the row and column of any bad cell.

import { type Column, type Layout, textOf } from './csv-layout.js';
import { LineScanner } from './csv-scan.js';
import { InputError, quote } from './errors.js';
import { type Examples, MAX_VALUES } from './examples.js';
import { LabelColumn } from './labels.js';
import { type Mark, readNumeral, readPlain } from './numerals.js';

/** Rows go in blocks of about this many values, so that growing never copies them. */
const BLOCK_VALUES = 1 << 16;
const MAX_ROWS = 2 ** 25;
const MARK_NAMES: Readonly<Record<Mark, string>> = { '.': 'point', ',': 'comma' };

function describe({ index, name }: Column): string {
  return name === `column ${index + 1}` ? name : `column ${index + 1} (${quote(name)})`;
}

function place(row: number, column: Column): string {
  return `row ${row}, ${describe(column)}`;
}

export class CsvRows {
  readonly #layout: Layout;
  readonly #labels: LabelColumn;
  readonly #classes: readonly string[] | undefined;
  readonly #blocks: Float64Array[] = [];
  readonly #blockRows: number;
  readonly #width: number;
  readonly #taken: ReadonlySet<number>;
  /** Positions short of the width that belong to no column, and so must stay empty. */
  readonly #gaps: number[];
  readonly #scanner: LineScanner | undefined;
  #count = 0;
  #mark: Mark | undefined;
  #markEvidence = '';
  /** Cells such as 1,234, met before the decimal mark was known: position, then the value under a comma. */
  #undecided: number[] = [];
  readonly #firstUndecided: Partial<Record<Mark, string>> = {};

  /** `classes` are a trained model's. Without them, the labels decide what the classes are. */
  constructor(layout: Layout, classes?: readonly string[]) {
    const { features, label, ignored } = layout;
    const read = label ? [...features, label] : features;
    this.#classes = classes;
    this.#layout = layout;
    this.#labels = new LabelColumn(label ? describe(label) : 'the label', 'Name the column of classes with --label.');
    this.#blockRows = Math.ceil(BLOCK_VALUES / features.length);
    this.#width = read.reduce((last, column) => Math.max(last, column.index), 0) + 1;
    this.#taken = new Set([...read, ...ignored].map((column) => column.index));
    this.#gaps = Array.from({ length: this.#width }, (_, index) => index).filter((index) => !this.#taken.has(index));
    if (layout.delimiter !== ' ' && this.#gaps.length === 0) this.#scanner = new LineScanner(layout, this.#width);
  }

  /** A short cut for most lines. If it gives false, the line's cells are still to go to `add`. */
  addLine(text: string, start: number, end: number, row: number): boolean {
    const { features, label, header } = this.#layout;
    const first = (this.#count % this.#blockRows) * features.length;
    // Starting a block, and reporting a limit, are left to `add`.
    if (first === 0 || this.#count === MAX_ROWS || (this.#count + 1) * features.length > MAX_VALUES) return false;
    const cell = this.#scanner?.scan(text, start, end, this.#mark, this.#blocks[this.#blocks.length - 1], first);
    if (cell === undefined) return false;
    const name = textOf(cell);
    // A header that comes again may have numbers for names.
    if (label ? name === '' || name === header?.[label.index] : header && text.startsWith(header[0], start))
      return false;
    this.#labels.add(name, row);
    this.#count++;
    return true;
  }

  add(cells: readonly string[], row: number): void {
    const { features, label, firstRow } = this.#layout;
    if (row < firstRow || this.#holdsNoData(cells)) return;
    this.#checkWidth(cells, row);
    const first = this.#count * features.length;
    if (this.#count === MAX_ROWS || first + features.length > MAX_VALUES) {
      throw new InputError(`row ${row} passes the limit of ${MAX_ROWS} rows or ${MAX_VALUES} values. Use fewer rows.`);
    }
    const start = (this.#count % this.#blockRows) * features.length;
    if (start === 0) this.#blocks.push(new Float64Array(this.#blockRows * features.length));
    const block = this.#blocks[this.#blocks.length - 1];
    for (let feature = 0; feature < features.length; feature++) {
      const cell = cells[features[feature].index];
      const plain = readPlain(cell, this.#mark);
      block[start + feature] = Number.isFinite(plain)
        ? plain
        : this.#read(cell, row, features[feature], first + feature);
    }
    const text = label ? textOf(cells[label.index]) : '';
    if (text === '' && label && !this.#classes)
      throw new InputError(`${place(row, label)}: the label is empty. Fill it in or remove the row.`);
    this.#labels.add(text, row);
    this.#count++;
  }

  finish(): Examples {
    const { features, label } = this.#layout;
    if (this.#count === 0) throw new InputError('there is a header but no data. Add a row for each example.');
    this.#refuseDoubt();
    const mark = this.#mark ?? '.';
    const { classes, labels, notes } = this.#classes
      ? this.#labels.match(this.#classes, mark)
      : this.#labels.finish(mark);
    const blocks = this.#blocks;
    const blockRows = this.#blockRows;
    return {
      row(index: number): Float64Array {
        const start = (index % blockRows) * features.length;
        return blocks[Math.floor(index / blockRows)].subarray(start, start + features.length);
      },
      labels,
      classes,
      shape: [features.length],
      featureNames: features.map((column) => column.name),
      labelName: label?.name,
      labelPosition: label && features.filter((column) => column.index < label.index).length,
      notes: [...this.#layout.notes, ...notes],
    };
  }

  /** Empty rows, comments, and the header again where files were joined. */
  #holdsNoData(cells: readonly string[]): boolean {
    const { header } = this.#layout;
    return (
      cells.every((cell) => textOf(cell) === '') ||
      (cells.length < this.#width && /^#(?:\s|$)/.test(cells[0])) ||
      (header?.every((name, index) => name === textOf(cells[index])) === true && header.some((name) => /\D/.test(name)))
    );
  }

  #checkWidth(cells: readonly string[], row: number): void {
    const { features, label } = this.#layout;
    if (cells.length < this.#width) {
      const missing = features.find((column) => column.index >= cells.length) ?? label ?? features[0];
      throw new InputError(
        `${place(row, missing)}: the row, which starts ${quote(cells[0])}, ends after ${cells.length} of ` +
          `${this.#width} cells. Complete it or remove it.`,
      );
    }
    if (cells.length === this.#width && this.#gaps.length === 0) return;
    const isStray = (index: number): boolean => textOf(cells[index]) !== '' && !this.#taken.has(index);
    let extra = this.#gaps.find(isStray);
    for (let index = this.#width; index < cells.length; index++) if (isStray(index)) extra ??= index;
    if (extra === undefined) return;
    throw new InputError(
      `row ${row}, column ${extra + 1}: ${quote(cells[extra])} is outside the table's columns. Remove it, name ` +
        'its column in the header, or put quotes round any cell that contains the delimiter.',
    );
  }

  #read(cell: string, row: number, column: Column, position: number): number {
    const text = textOf(cell);
    const { '.': point, ',': comma } = readNumeral(text);
    const subject = (): string => `${place(row, column)}: ${quote(text)}`;
    if (text === '') throw new InputError(`${place(row, column)}: the cell is empty. Fill it in or remove the row.`);
    if (!Number.isFinite(point) && !Number.isFinite(comma)) {
      throw new InputError(
        `${subject()} is not a finite number. Correct the cell or remove its row or column; ` +
          'if this column holds the classes, name it with --label.',
      );
    }
    if (point === comma) return point;
    if (this.#mark === undefined) {
      if (Number.isFinite(point) && Number.isFinite(comma)) {
        this.#firstUndecided[text.includes(',') ? ',' : '.'] ??= subject();
        // Waiting for a cell that settles it takes memory, so the wait is bounded.
        if (this.#undecided.length < MAX_ROWS) {
          this.#undecided.push(position, comma);
          return point;
        }
        this.#refuseDoubt();
      }
      this.#decide(Number.isFinite(point) ? '.' : ',', `${quote(text)} in row ${row}`);
    }
    const value = this.#mark === '.' ? point : comma;
    if (Number.isFinite(value)) return value;
    throw new InputError(`${subject()} does not fit ${this.#markEvidence}. Use one decimal mark throughout.`);
  }

  #refuseDoubt(): void {
    const { delimiter } = this.#layout;
    // Semicolons come from the countries that group thousands with a point, so there a point is in doubt too.
    const doubt = this.#firstUndecided[','] ?? (delimiter === ';' ? this.#firstUndecided['.'] : undefined);
    if (this.#mark === undefined && doubt !== undefined) {
      throw new InputError(
        `${doubt} could have a decimal mark or a thousands separator, and no other cell tells which. ` +
          'Save the file without thousands separators, or if these are decimals, add a 0 to the end of this one.',
      );
    }
  }

  #decide(mark: Mark, evidence: string): void {
    this.#mark = mark;
    this.#markEvidence = `the decimal ${MARK_NAMES[mark]} implied by ${evidence}`;
    const blockValues = this.#blockRows * this.#layout.features.length;
    for (let index = 0; mark === ',' && index < this.#undecided.length; index += 2) {
      const position = this.#undecided[index];
      this.#blocks[Math.floor(position / blockValues)][position % blockValues] = this.#undecided[index + 1];
    }
    this.#undecided = [];
  }
}
