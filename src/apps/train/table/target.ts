// The column of labels of a table to train on: classes, or a measurement.

import { InputError } from '../../../io/errors.js';
import type { Mark } from '../../../io/numerals.js';
import type { Task } from '../data/examples.js';
import { type Classes, LabelColumn, MAX_CLASSES } from '../data/labels.js';
import { Cells, Kind } from './cells.js';
import { type Column, showColumn, showName } from './file/layout.js';
import type { Sink } from './file/rows.js';
import { notAValue, otherValue, strayWords } from './kinds.js';
import { textOf } from './spelling.js';

/** Up to this many values with fractions are codes or ratings, and so classes. */
const FEW_FRACTIONS = 20;
/** Past this many whole numbers, the label may be a measurement. */
const MANY_WHOLE = 30;
/** With fewer rows than this for each of many values, classes could not be learnt. */
const FEWEST_ROWS_A_CLASS = 5;

/** The labels of a regression, with NaN where a row has none. */
export function measurements(column: Column, cells: Cells, rows: number): Float64Array {
  const stray = strayWords(cells)[0] ?? otherValue(cells, 'number');
  if (stray) throw notAValue(column, stray, 'number', 'Regression needs one there. Correct the cell or empty it.');
  return cells.values.subarray(0, rows).map((value, at) => (cells.kinds[at] === Kind.word ? Number.NaN : value));
}

/** Collects the labels both as text and as numbers, since only all of them together show which they are. */
export class Target implements Sink {
  readonly numbers: Cells;
  readonly #column: Column;
  readonly #texts: LabelColumn;

  constructor(column: Column, capacity: number) {
    this.#column = column;
    this.numbers = new Cells(capacity, { mostWords: MAX_CLASSES });
    this.#texts = new LabelColumn(showColumn(column), 'Name the column to predict with --label.');
  }

  add(cell: string, at: number, row: number): void {
    this.numbers.add(cell, at, row);
    if (!this.#texts.isFull) this.#texts.add(textOf(cell), row);
  }

  /** The task, with a note wherever the other one is plausible too. */
  chooseTask(rows: number): { task: Task; note?: string } {
    const { numbers, values, kinds } = this.numbers;
    const words = strayWords(this.numbers).reduce((sum, { count }) => sum + count, 0);
    // A few words among measurements are mistakes, which regression reports by their row.
    if (numbers <= 20 * words) return { task: 'classification' };
    const seen = new Set<number>();
    for (let at = 0; at < rows && seen.size <= MAX_CLASSES; at++) if (kinds[at] < Kind.date) seen.add(values[at]);
    const { size } = seen;
    const name = showName(this.#column.name);
    const hardlyRepeats = numbers < 1.5 * size;
    const asClasses = `${name} has ${size} different numbers, taken as classes. If it is a measurement, add --task regression.`;
    if (![...seen].every(Number.isInteger)) {
      return size > FEW_FRACTIONS || hardlyRepeats
        ? { task: 'regression' }
        : { task: 'classification', note: asClasses };
    }
    const tooRare = size > MANY_WHOLE ? numbers < FEWEST_ROWS_A_CLASS * size : hardlyRepeats && size > MANY_WHOLE / 3;
    if (!tooRare && size <= MAX_CLASSES)
      return { task: 'classification', note: size > MANY_WHOLE ? asClasses : undefined };
    const note =
      `${name} has too many different whole numbers for classes, so it is taken as a measurement, for regression. ` +
      'If they are classes, add --task classification.';
    return { task: 'regression', note };
  }

  finish(task: Task, rows: number, mark: Mark, isForced: boolean): Classes {
    if (task === 'classification') return this.#texts.finish(mark, isForced);
    const labels = measurements(this.#column, this.numbers, rows);
    const first = labels.find((value) => !Number.isNaN(value));
    if (labels.some((value) => value !== first && !Number.isNaN(value))) return { classes: [], labels, notes: [] };
    throw new InputError(
      `${showColumn(this.#column)} never varies, so there is nothing to learn. Name the column to predict with --label.`,
    );
  }
}
