// Reads rows that a program gives as objects, as a trained model's own table was read.

import { describe } from '../../../base/errors.js';
import { InputError, quote, quoteList } from '../../../io/errors.js';
import type { Examples, Feature, Schema } from '../data/examples.js';
import { Cells, Kind } from './cells.js';
import { DAY_MS } from './dates.js';
import { cellOptions, encode } from './features.js';
import { rowReader, settleNumbers } from './file/rows.js';
import { pairByName, tableOf } from './match.js';

function addCell(cells: Cells, { name, kind }: Feature, value: unknown, at: number): void {
  const row = at + 1;
  if (value instanceof Date && kind === 'date') cells.addValue(value.getTime() / DAY_MS, Kind.date, at, row);
  else if (Number.isFinite(value) && kind === 'number') cells.addValue(value as number, Kind.whole, at, row);
  else if (value === null || value === undefined) cells.add('', at, row);
  else if (['string', 'number', 'boolean', 'bigint'].includes(typeof value)) cells.add(String(value), at, row);
  else throw new InputError(`row ${row}, ${quote(name)}: the model takes a ${kind} here, not ${describe(value)}.`);
}

/** Each row is an object keyed by the columns' names, or an array of the features in the training file's order. */
export function readObjects(rows: readonly object[], schema: Schema): Examples {
  const { features } = tableOf(schema);
  const names = features.map(({ name }) => name);
  const inFileOrder = features.toSorted((a, b) => a.position - b.position);
  const places = new Map(inFileOrder.map((feature, place) => [feature, place]));
  const columns = features.map((feature) => {
    const column = { index: feature.position, name: feature.name };
    return { column, cells: new Cells(rows.length, cellOptions(feature)) };
  });
  const absent = new Set(names);
  for (const [at, row] of rows.entries()) {
    let values: unknown[];
    if (Array.isArray(row) || ArrayBuffer.isView(row)) {
      const list = row as ArrayLike<unknown>;
      if (list.length !== features.length) {
        throw new InputError(`row ${at + 1} has ${list.length} values, but the model takes ${features.length}.`);
      }
      values = features.map((feature) => list[places.get(feature) ?? 0]);
      absent.clear();
    } else {
      const fields = pairByName(
        Object.entries(row).map(([name, value]) => ({ name, value })),
        names,
      );
      for (const [i, field] of fields.entries()) if (field) absent.delete(names[i]);
      values = fields.map((field) => field?.value);
    }
    for (const [i, feature] of features.entries()) addCell(columns[i].cells, feature, values[i], at);
  }
  // A key that no row has is likelier to be misspelt than missing.
  if (absent.size > 0) {
    throw new InputError(`The model needs ${quoteList([...absent])}, which no row has. Give null for a missing value.`);
  }
  settleNumbers(
    columns.filter((_, i) => features[i].kind === 'number'),
    rows.length,
    ',',
  );
  for (const [i, { column, cells }] of columns.entries()) encode(column, cells, features[i], rows.length);
  const labels = new Float64Array(rows.length).fill(Number.NaN);
  return { ...schema, row: rowReader(columns.map(({ cells }) => cells.values)), labels, notes: [] };
}
