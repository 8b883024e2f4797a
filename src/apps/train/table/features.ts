// Learns a column's categories and gaps from the training rows, and turns its cells into a feature's values.

import { quoteList } from '../../../io/errors.js';
import type { Feature } from '../data/examples.js';
import { type CellOptions, type Cells, Kind, UNLISTED } from './cells.js';
import { type Column, showColumn, showName } from './file/layout.js';
import { notAValue, otherValue, strayWords } from './kinds.js';
import { looseSpelling } from './spelling.js';

/** A model would memorise the label of a category that has only one row. */
const FEWEST_ROWS_A_CATEGORY = 2;

/** How to collect the cells of a trained model's feature. */
export function cellOptions({ kind, categories, unit = '' }: Feature): CellOptions {
  return kind === 'category' ? { asText: true, words: categories } : { unit };
}

/** The commonest words of the training rows, `most` at most, in the order that those rows first have them. */
export function learnCategories({ values, words }: Cells, training: Int32Array, most: number): string[] {
  const counts = new Int32Array(words.length);
  const seen: number[] = [];
  for (const at of training) if (values[at] >= 0 && counts[values[at]]++ === 0) seen.push(values[at]);
  // Categories are ordered by the first row with any of their spellings, so that one typing slip does not move a
  // category.
  const order = new Map<string, number>();
  const ranks = new Map<number, number>();
  for (const place of seen) {
    const loose = looseSpelling(words[place].text);
    if (!order.has(loose)) order.set(loose, order.size);
    ranks.set(place, order.get(loose) ?? 0);
  }
  return seen
    .filter((place) => counts[place] >= FEWEST_ROWS_A_CATEGORY)
    .sort((a, b) => counts[b] - counts[a])
    .slice(0, most)
    .sort((a, b) => (ranks.get(a) ?? 0) - (ranks.get(b) ?? 0))
    .map((place) => words[place].text);
}

/** Gives the words that are none of the categories. */
function encodeCategories({ values, words }: Cells, categories: readonly string[], rows: number): string[] {
  const exact = new Map(categories.map((text, code) => [text, code]));
  const loose = new Map(categories.map((text, code) => [looseSpelling(text), code] as const).reverse());
  const other = categories.length;
  const codes = words.map(({ text }) => exact.get(text) ?? loose.get(looseSpelling(text)) ?? other);
  for (let at = 0; at < rows; at++) {
    if (!Number.isNaN(values[at])) values[at] = values[at] === UNLISTED ? other : codes[values[at]];
  }
  return words.filter((_, place) => codes[place] === other).map(({ text }) => text);
}

/** Leaves in `cells.values` what `Examples.row` gives for this feature. Gives a note if some categories are new to it. */
export function encode(
  column: Column,
  cells: Cells,
  feature: Omit<Feature, 'position'>,
  rows: number,
): string | undefined {
  const { kind, categories = [], gapWords = [], unit, name } = feature;
  if (kind === 'category') {
    const others = encodeCategories(cells, categories, rows);
    if (others.length === 0) return undefined;
    return `${showName(name)} has categories that were rare or absent in training, and count as "other": ${quoteList(others)}.`;
  }
  const stray = strayWords(cells).find(({ text }) => !gapWords.includes(text)) ?? otherValue(cells, kind);
  if (stray) {
    const expected = `The model was trained on ${kind}s ${unit ? `in ${unit} ` : ''}here.`;
    throw notAValue(column, stray, kind, `${expected} Correct the cell or empty it.`);
  }
  if (kind === 'date') cells.settleDates(showColumn(column), feature.dateOrder);
  for (let at = 0; cells.counts[Kind.word] > 0 && at < rows; at++) {
    if (cells.kinds[at] === Kind.word) cells.values[at] = Number.NaN;
  }
  return undefined;
}
