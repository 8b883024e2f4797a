// Chooses a CSV file's delimiter from its first rows.

import { isNumeral } from '../../../../io/numerals.js';
import { textOf } from '../spelling.js';
import { SAMPLE_ROWS, sampleRecords } from './records.js';

export interface Row {
  /** From 1, as a spreadsheet counts. */
  readonly number: number;
  readonly cells: readonly string[];
  /** How many of the cells are not empty. */
  readonly filled: number;
}

/** In order of preference: a comma beside any of the others is likelier to be a decimal mark. */
const DELIMITERS = ['\t', ';', '|', ','];
const CELLS_TO_JUDGE = 200;
/** Below this fitness, most rows have none of the usual delimiters, or different numbers of them. */
const POOR_FIT = 0.05;

function sample(head: string, delimiter: string): Row[] {
  const rows: Row[] = [];
  for (const [index, record] of sampleRecords(head, delimiter).entries()) {
    const cells = record.map(textOf);
    const filled = cells.filter(Boolean).length;
    if (filled > 0 && rows.push({ number: index + 1, cells, filled }) === SAMPLE_ROWS) break;
  }
  return rows;
}

/** The rows that have the commonest number of cells, among those that fill two or more. */
export function typicalRows(rows: readonly Row[]): Row[] {
  const counts = new Map<number, number>();
  for (const { cells, filled } of rows) if (filled > 1) counts.set(cells.length, (counts.get(cells.length) ?? 0) + 1);
  const commonest = [...counts].sort((a, b) => b[1] - a[1] || b[0] - a[0])[0]?.[0];
  return rows.filter(({ cells, filled }) => cells.length === commonest && filled > 1);
}

/** The right delimiter cuts most rows into equally many cells, and leaves few with a delimiter or a quote inside. */
function fitness(rows: readonly Row[]): number {
  const isClean = (cell: string): boolean => !/[\t;|,]|^"|"$/.test(cell) || isNumeral(cell);
  const score = ({ cells }: Row): number => {
    const some = cells.slice(0, CELLS_TO_JUDGE);
    return 0.1 + some.filter(isClean).length / some.length;
  };
  return typicalRows(rows).reduce((sum, row) => sum + score(row), 0) / Math.max(rows.length, 1);
}

/** `head` is the start of the file, in whole lines. Gives its first rows that are not empty, as the delimiter cuts them. */
export function chooseDelimiter(head: string): { delimiter: string; rows: Row[] } {
  const declared = /^"?sep=(.)/i.exec(head)?.[1];
  const plain = declared !== undefined && DELIMITERS.includes(declared) ? [declared] : DELIMITERS;
  // A quote opens a cell only straight after the delimiter, so in `a, "b, c"` the space must be part of that.
  const padded = plain.filter((one) => head.includes(`${one} "`)).map((one) => `${one} `);
  let best: { delimiter: string; rows: Row[]; fitness: number } | undefined;
  for (const delimiter of [...plain, ...padded, ' ']) {
    // Spaces also pad cells and group digits, so they are a last resort.
    if (!head.includes(delimiter) || (delimiter === ' ' && best && best.fitness > POOR_FIT)) continue;
    const rows = sample(head, delimiter);
    const candidate = { delimiter, rows, fitness: fitness(rows) };
    if (candidate.fitness > (best?.fitness ?? 0)) best = candidate;
  }
  return best ?? { delimiter: ',', rows: sample(head, ',') };
}
