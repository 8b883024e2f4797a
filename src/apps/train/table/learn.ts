// Reads a CSV file to train on: chooses its label and its features, and learns how their cells become numbers.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { InputError, quote } from '../../../io/errors.js';
import { type Examples, type Feature, isPlainFeature, type Task } from '../data/examples.js';
import { Cells, Kind } from './cells.js';
import { encode, learnCategories } from './features.js';
import {
  type Column,
  columnsNamed,
  findColumn,
  findColumns,
  findLayout,
  type Layout,
  showColumn,
} from './file/layout.js';
import { headOf } from './file/records.js';
import { type ColumnCells, Rows, rowReader, settleNumbers } from './file/rows.js';
import { holdsRowNames, whyValuesIdentify, whyWordsIdentify } from './identifiers.js';
import { judgeKind, type Verdict } from './kinds.js';
import { leakTest } from './leaks.js';
import { describeFeatures, describeLeaks, LeftOut } from './notes.js';
import { looseName } from './spelling.js';
import { Target } from './target.js';

export interface TableOptions {
  /** A column's name, or its number from 1. By default the column named label, in any case, else the last. */
  readonly label?: string;
  readonly task?: Task;
  /** Columns to leave out, and columns to use although they look like identifiers. */
  readonly ignore?: readonly string[];
  readonly keep?: readonly string[];
  /** The features are pixels, so only numbers are used, and gaps are not flagged. */
  readonly asPixels?: boolean;
  /** Chooses the rows to learn from, in file order. */
  trainingRows(labels: Float64Array): Int32Array;
}

type Candidate = ColumnCells & Verdict;

interface Columns {
  readonly layout: Layout;
  /** The rows of data. */
  readonly count: number;
  readonly label: Column;
  readonly target: Target;
  readonly candidates: readonly Candidate[];
  /** Each column's place among those that are not empty throughout. */
  readonly positions: ReadonlyMap<Column, number>;
  readonly leftOut: LeftOut;
  readonly notes: readonly string[];
}

/** The categories of one column, and of all together, that get an input of the model. */
const MOST_CATEGORIES = { column: 1000, table: 20_000, least: 10 };

function chooseLabel(layout: Layout, wanted: string | undefined, ignored: ReadonlySet<Column>): Column {
  const left = layout.used.filter((column) => !ignored.has(column));
  const name = wanted ?? columnsNamed(left, 'label')[0]?.name;
  const label = name === undefined ? left.at(-1) : findColumn(layout, name, '--label');
  if (label && !ignored.has(label)) return label;
  throw new InputError(
    `--ignore leaves out ${label ? `the label, ${quote(label.name)}` : 'every column'}. Ignore fewer.`,
  );
}

/** Reads again, as text, the columns of categories in which some cells were taken for numbers or dates. */
async function withExactText(rows: Rows, candidates: readonly Candidate[]): Promise<Candidate[]> {
  const isMixed = ({ kind, cells }: Candidate): boolean =>
    kind === 'category' && cells.numbers + cells.counts[Kind.date] > 0;
  const options = { asText: true, mostWords: rows.mostWords };
  const exact = candidates.map((one) => (isMixed(one) ? { ...one, cells: new Cells(rows.capacity, options) } : one));
  const again = exact.filter((one, i) => one !== candidates[i]);
  if (again.length > 0) await rows.read(again);
  return exact;
}

/** Leaves out identifiers. If one is all that there is, the user must mean to learn from it, as from the years of a series. */
function withoutIdentifiers(
  candidates: Candidate[],
  kept: ReadonlySet<Column>,
  count: number,
  leftOut: LeftOut,
): Candidate[] {
  return candidates.filter(({ column, cells, kind }) => {
    if (kept.has(column) || (candidates.length === 1 && kind !== 'category')) return true;
    const reason = kind === 'category' ? whyWordsIdentify(cells) : whyValuesIdentify(column, cells, count);
    if (reason) leftOut.add(column, kind === 'category' ? reason : `${reason}. To use it, add --keep`);
    return reason === undefined;
  });
}

/** Encodes the cells. Undefined for a column of categories in which the training rows are all alike. */
function learnFeature(
  { column, cells, kind, gapWords }: Candidate,
  count: number,
  training: Int32Array,
  mostCategories: number,
): Omit<Feature, 'position'> | undefined {
  const feature = {
    name: column.name,
    kind,
    categories: kind === 'category' ? learnCategories(cells, training, mostCategories) : undefined,
    unit: kind === 'number' ? cells.unit : undefined,
    dateOrder: kind === 'date' ? cells.settleDates(showColumn(column), undefined) : undefined,
    gapWords,
  };
  encode(column, cells, feature, count);
  const { values, counts } = cells;
  // Numbers that never vary stay, since they may be the edge of an image.
  if (kind === 'category' && training.every((at) => Object.is(values[at], values[training[0]]))) return undefined;
  const flagged = counts[Kind.missing] + counts[Kind.word] > 0 && training.some((at) => Number.isNaN(values[at]));
  return flagged ? { ...feature, flagged } : feature;
}

/** Plain numbers may be pixels, whose order matters. Any other table gives the same model however its columns are ordered. */
function inModelOrder(features: readonly Feature[], hasHeader: boolean): readonly Feature[] {
  if (!hasHeader || features.every(isPlainFeature)) return features;
  const keyed = features.map((feature) => ({ feature, key: looseName(feature.name) }));
  return keyed.sort((a, b) => Number(a.key > b.key) - Number(a.key < b.key)).map(({ feature }) => feature);
}

/** Reads the whole file, and judges its columns by all their cells. Nothing that the model sees is learnt here. */
async function readColumns(bytes: Buffer, options: TableOptions): Promise<Columns> {
  const layout = findLayout(headOf(bytes), { label: options.label });
  const ignored = findColumns(layout, options.ignore ?? [], '--ignore');
  const kept = findColumns(layout, options.keep ?? [], '--keep');
  const label = chooseLabel(layout, options.label, ignored);
  const rows = new Rows(bytes, layout);
  const target = new Target(label, rows.capacity);
  const others = layout.columns
    .filter((column) => column !== label && !ignored.has(column))
    .map((column) => ({ column, cells: new Cells(rows.capacity, { mostWords: rows.mostWords }) }));
  const count = await rows.read([...others, { column: label, cells: target }]);

  const leftOut = new LeftOut();
  const inFile = new Set([...layout.used, label]);
  const judged: Candidate[] = [];
  for (const { column, cells } of others) {
    const isEmpty = cells.counts[Kind.missing] === count;
    if (isEmpty && !inFile.has(column)) continue;
    inFile.add(column);
    if (isEmpty) leftOut.add(column, 'there are no values there');
    else if (holdsRowNames(layout, column, cells) && !kept.has(column))
      leftOut.add(column, 'it has no name, and holds row numbers');
    else {
      const verdict = judgeKind(column, cells, count);
      if (options.asPixels && verdict.kind !== 'number') leftOut.add(column, 'pixels are numbers');
      else judged.push({ column, cells, ...verdict });
    }
  }
  const candidates = withoutIdentifiers(await withExactText(rows, judged), kept, count, leftOut);
  const positions = new Map(
    layout.columns.filter((column) => inFile.has(column)).map((column, place) => [column, place]),
  );
  const notes = [...layout.notes, ...rows.notes, ...judged.flatMap(({ note }) => note ?? [])];
  return { layout, count, label, target, candidates, positions, leftOut, notes };
}

export async function learnTable(bytes: Buffer, options: TableOptions): Promise<Examples> {
  const { layout, count, label, target, candidates, positions, leftOut, notes } = await readColumns(bytes, options);
  const { task, note } = options.task ? { task: options.task, note: undefined } : target.chooseTask(count);
  const numeric = candidates.filter(({ kind }) => kind === 'number');
  const measured = task === 'regression' ? [{ column: label, cells: target.numbers }] : [];
  const mark = settleNumbers([...numeric, ...measured], count, layout.delimiter);
  const { classes, labels, notes: labelNotes } = target.finish(task, count, mark, options.task !== undefined);

  const training = options.trainingRows(labels);
  const share = Math.floor(MOST_CATEGORIES.table / (candidates.length - numeric.length));
  const mostCategories = Math.max(Math.min(share, MOST_CATEGORIES.column), MOST_CATEGORIES.least);
  const leaksLabel = leakTest(labels, training, task);
  const values = new Map<Feature, Float64Array>();
  const leaks: Feature[] = [];
  for (const candidate of candidates) {
    const { column, cells } = candidate;
    const learnt = learnFeature(candidate, count, training, mostCategories);
    if (!learnt) {
      leftOut.add(column, 'the training rows have no categories there that both repeat and differ');
      continue;
    }
    const feature = {
      ...learnt,
      position: positions.get(column) ?? 0,
      ...(options.asPixels && { flagged: undefined }),
    };
    values.set(feature, cells.values);
    if (!options.asPixels && leaksLabel(cells.values)) leaks.push(feature);
    await nextTurn();
  }
  if (values.size === 0) {
    const advice = ['Add columns of features.', ...leftOut.notes].join(' ');
    throw new InputError(`there is no column to learn from but the label, ${quote(label.name)}. ${advice}`);
  }

  const inFileOrder = [...values.keys()];
  const features = inModelOrder(inFileOrder, layout.header !== undefined);
  const columnNotes = [...leftOut.notes, ...describeFeatures(inFileOrder), ...describeLeaks(leaks)];
  return {
    row: rowReader(features.map((feature) => values.get(feature) as Float64Array)),
    labels,
    shape: [features.length],
    task,
    classes,
    table: { features, label: { name: label.name, position: positions.get(label) ?? 0 }, columns: positions.size },
    notes: [...notes, ...columnNotes, ...(note ? [note] : []), ...labelNotes],
  };
}
