// Reads a CSV file as a trained model's own table was read.

import { quoteList } from '../../../io/errors.js';
import type { Examples, Schema, Table } from '../data/examples.js';
import { type Classes, LabelColumn } from '../data/labels.js';
import { Cells, Kind } from './cells.js';
import { cellOptions, encode } from './features.js';
import { findColumn, findLayout, isDefaultName, type Layout, showColumn } from './file/layout.js';
import { headOf } from './file/records.js';
import { Rows, rowReader, type Sink, settleNumbers } from './file/rows.js';
import { hasNames, type Match, matchByName, matchByPosition, pairByName, tableOf } from './match.js';
import { textOf } from './spelling.js';
import { measurements } from './target.js';

export interface ApplyOptions {
  /** The column of labels, by name or by number from 1. By default it is found as the features are. */
  readonly label?: string;
  /** This should be the training file itself, where even a column with no name keeps its number. */
  readonly isTrainingFile?: boolean;
}

function match(layout: Layout, schema: Schema, table: Table, { label, isTrainingFile }: ApplyOptions): Match {
  const chosen = label === undefined ? undefined : findColumn(layout, label, '--label');
  const names = [...table.features, table.label].map(({ name }) => name);
  const isSame = isTrainingFile && !pairByName(layout.columns, names).includes(undefined);
  return isSame || (layout.header && hasNames(table))
    ? matchByName(layout, table, chosen)
    : matchByPosition(layout, table, schema.classes, chosen);
}

export async function applyTable(bytes: Buffer, schema: Schema, options: ApplyOptions): Promise<Examples> {
  const table = tableOf(schema);
  const layout = findLayout(headOf(bytes), {
    label: options.label ?? table.label.name,
    features: table.features.map(({ name }) => name),
    headerless: !hasNames(table),
  });
  const { features, label } = match(layout, schema, table, options);
  const rows = new Rows(bytes, layout);
  const columns = table.features.map((feature, i) => ({
    column: features[i],
    cells: new Cells(rows.capacity, { ...cellOptions(feature), mostWords: rows.mostWords }),
  }));
  const measured =
    label && schema.task === 'regression' ? { column: label, cells: new Cells(rows.capacity) } : undefined;
  const texts = new LabelColumn(label ? showColumn(label) : '', 'Name the column of classes with --label.');
  const textSink: Sink = { add: (cell, _, row) => texts.add(textOf(cell), row) };
  const labelSinks = label ? [measured ?? { column: label, cells: textSink }] : [];
  const count = await rows.read([...columns, ...labelSinks]);

  const numeric = columns.filter((_, i) => table.features[i].kind === 'number');
  const mark = settleNumbers(measured ? [...numeric, measured] : numeric, count, layout.delimiter);
  const used = new Set([...features, label]);
  const unused = layout.used
    .filter((column) => !used.has(column) && !isDefaultName(column.name))
    .map(({ name }) => name);
  const unflagged = columns.filter(({ cells }, i) => cells.counts[Kind.missing] > 0 && !table.features[i].flagged);
  const notes = [...layout.notes, ...rows.notes];
  if (unused.length > 0) notes.push(`Left out ${quoteList(unused)}, which the model does not use.`);
  if (unflagged.length > 0) {
    notes.push(
      `Filled in missing cells in ${quoteList(unflagged.map(({ column }) => column.name))}, which had none in training.`,
    );
  }
  for (const [i, { column, cells }] of columns.entries()) {
    const note = encode(column, cells, table.features[i], count);
    if (note) notes.push(note);
  }
  const readLabels = (): Pick<Classes, 'labels' | 'notes'> => {
    if (measured) return { labels: measurements(measured.column, measured.cells, count), notes: [] };
    return label ? texts.match(schema.classes, mark) : { labels: new Float64Array(count).fill(Number.NaN), notes: [] };
  };
  const { labels, notes: labelNotes } = readLabels();
  return {
    ...schema,
    row: rowReader(columns.map(({ cells }) => cells.values)),
    labels,
    notes: [...notes, ...labelNotes],
  };
}
