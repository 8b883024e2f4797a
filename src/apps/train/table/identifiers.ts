// Recognises identifier columns, which name a row but do not describe it. In a sorted file they leak the label.

import { type Cells, Kind } from './cells.js';
import { type Column, isDefaultName, type Layout } from './file/layout.js';

const FEWEST_ROWS = 10;
/** Fewer rows than this may well be sorted by a measurement that has no ties. */
const FEWEST_SORTED_ROWS = 50;
const MOST_ROWS = 1 << 16;
/** Whole numbers differ by design if chance would have made this many pairs of them equal. */
const EXPECTED_REPEATS = 10;
/** Up to this many different words are categories, however few rows each has. */
const FEW_WORDS = 20;
const ID_NAME = /(?:^|[^a-z])(?:id|uuid|guid)$|^id[^a-z]|^(?:index|idx|key|row|row.?(?:no|num|number)|no\.?|nr\.?|#)$/i;
const CAMEL_CASE_ID = /[a-z](?:Id|ID)$/;
/** By itself, "number" may be a measurement, as in "Reynolds number". */
const THINGS = 'user|customer|client|patient|subject|student|employee|member|account|order|invoice|ticket|transaction';
const NUMBERED_THING = new RegExp(
  `(?:${THINGS}|record|sample|case|serial)[ _.-]?(?:id|no|nr|num|number|code)\\.?$`,
  'i',
);

/** pandas and R write row numbers under no name, and pandas reads that back as "Unnamed: 0". */
export function holdsRowNames({ header, used }: Layout, column: Column, { counts }: Cells): boolean {
  const unnamed = column === used[0] && isDefaultName(column.name) && header?.includes(column.name) === false;
  return (unnamed || /^Unnamed: 0(?:\.\d+)?$/.test(column.name)) && counts[Kind.whole] > counts[Kind.word];
}

/** Why a column of numbers or dates is an identifier, if it is one. */
export function whyValuesIdentify({ name }: Column, cells: Cells, rows: number): string | undefined {
  const all = cells.values.subarray(0, Math.min(rows, MOST_ROWS));
  const isDate = cells.counts[Kind.date] > 0;
  const values = all.filter((_, at) => cells.kinds[at] <= Kind.date);
  const { length } = values;
  if (length < FEWEST_ROWS || !(isDate || values.every(Number.isInteger))) return undefined;
  const step = values[1] - values[0];
  const isSorted = values.every((value, at) => at === 0 || (value - values[at - 1]) * step > 0);
  if (isDate) return isSorted ? 'its dates only order the rows' : undefined;
  if (step !== 0 && values.every((value, at) => value === values[0] + at * step)) return 'it counts the rows';

  const isNamed = [ID_NAME, CAMEL_CASE_ID, NUMBERED_THING].some((pattern) => pattern.test(name));
  const seen = new Set<number>();
  const mostRepeats = length * (isNamed ? 0.5 : 0.02);
  if (values.some((value, at) => at + 1 - seen.add(value).size > mostRepeats)) return undefined;
  const range = values.reduce((a, b) => Math.max(a, b)) - values.reduce((a, b) => Math.min(a, b));
  const isByDesign = length ** 2 / (2 * range) >= EXPECTED_REPEATS * (length - seen.size + 1);
  return isNamed || isByDesign || (isSorted && length >= FEWEST_SORTED_ROWS)
    ? 'it looks like an identifier'
    : undefined;
}

export function whyWordsIdentify({ words, counts }: Cells): string | undefined {
  const filled = counts[Kind.word];
  // Cells past the bound on listed words count as all different.
  const distinct = words.length + filled - words.reduce((sum, { count }) => sum + count, 0);
  if (distinct <= FEW_WORDS || 2 * distinct <= filled) return undefined;
  return 'the text there hardly repeats, as with identifiers, names and free text';
}
