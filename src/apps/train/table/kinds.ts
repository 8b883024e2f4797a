// Decides what a column is from all of its cells: numbers, dates or categories.

import { InputError, quote, quoteList } from '../../../io/errors.js';
import type { Feature } from '../data/examples.js';
import { type Cells, Kind, type Sighting, type Word } from './cells.js';
import { type Column, showColumn, showName } from './file/layout.js';
import { isMissingNumber } from './spelling.js';

/** More different words than this, among numbers, are codes rather than marks for a missing number. */
const MOST_GAP_WORDS = 5;
/** So few different numbers, beside a word, are levels, as in 0, 1, 2, 3+. */
const MOST_LEVELS = 12;
/** Words in a smaller share of the cells than this are mistakes, however many they are. Whole numbers may be codes. */
const MISTAKES = { amongWhole: 0.01, amongOthers: 0.25 };

export interface Verdict extends Pick<Feature, 'kind' | 'gapWords'> {
  readonly note?: string;
}

/** How many different numbers and dates there are, counting no further than `most`. */
function countDistinct({ values, kinds }: Cells, rows: number, most: number): number {
  const seen = new Set<number>();
  for (let at = 0; at < rows && seen.size < most; at++) if (kinds[at] <= Kind.date) seen.add(values[at]);
  return seen.size;
}

export function notAValue(column: Column, { row, text }: Sighting, kind: string, advice: string): InputError {
  const what = kind === 'date' ? 'a date' : 'a finite number';
  return new InputError(`row ${row}, ${showColumn(column)}: ${quote(text)} is not ${what}. ${advice}`);
}

/** The words in a column of numbers that are not a usual way to say that a number is missing. */
export function strayWords({ words }: Cells): Word[] {
  return words.filter(({ text, count }) => count > 0 && !isMissingNumber(text));
}

/** The first number in a column of dates, or the first date in a column of numbers. */
export function otherValue({ first }: Cells, kind: Feature['kind']): Sighting | undefined {
  return kind === 'date' ? first.slice(0, Kind.date).find(Boolean) : first[Kind.date];
}

/** Refuses a column of numbers with a mistake in it, which would otherwise pass for categories. */
export function judgeKind(column: Column, cells: Cells, rows: number): Verdict {
  const [numbers, dates] = [cells.numbers, cells.counts[Kind.date]];
  const values = Math.max(numbers, dates);
  if (values === 0) return { kind: 'category' };
  const kind = dates > numbers ? 'date' : 'number';
  const odd = otherValue(cells, kind);
  const words = [...strayWords(cells), ...(odd ? [{ ...odd, count: Math.min(numbers, dates) }] : [])];
  if (words.length === 0) return { kind };

  const wordCells = words.reduce((sum, { count }) => sum + count, 0);
  const isFew = words.length <= MOST_GAP_WORDS;
  const lone = words.filter(({ count }) => count === 1);
  const share = 2 * cells.counts[Kind.whole] > values ? MISTAKES.amongWhole : MISTAKES.amongOthers;
  if (isFew ? lone.length === words.length && wordCells <= values : lone.length > 0 && wordCells < share * values) {
    throw notAValue(column, lone[0], kind, 'Correct the cell or empty it, or leave the column out with --ignore.');
  }
  const name = showName(column.name);
  const texts = words.map(({ text }) => text);
  const list = quoteList(texts, MOST_GAP_WORDS);
  if (isFew && !odd && countDistinct(cells, rows, MOST_LEVELS + 1) > MOST_LEVELS) {
    const note = `Took ${list} among the ${kind}s of ${name} as missing, first in row ${words[0].row}.`;
    return { kind, gapWords: texts, note };
  }
  const note = `Took ${name} as text, since among its ${kind}s it has ${list}, first in row ${words[0].row}.`;
  return { kind: 'category', note: values > wordCells ? note : undefined };
}
