// Finds a trained model's features and label among the columns of another table.

import { sizeOf } from '../../../base/shape.js';
import { InputError, quoteList } from '../../../io/errors.js';
import { numericTable, type Schema, type Table } from '../data/examples.js';
import { type Column, columnsNamed, isDefaultName, type Layout, listColumns } from './file/layout.js';
import { looseName, looseSpelling } from './spelling.js';

export interface Match {
  /** One for each of the model's features. */
  readonly features: readonly Column[];
  readonly label: Column | undefined;
}

/** A model of an IDX folder takes a table too, with its label last. */
export function tableOf({ table, shape }: Schema): Table {
  if (table) return table;
  const names = Array.from({ length: sizeOf(shape) }, (_, index) => `column ${index + 1}`);
  return numericTable(names, 'label', names.length);
}

export function hasNames({ features }: Table): boolean {
  return features.some(({ name }) => !isDefaultName(name));
}

/** For each name, a column with just that name or else with another spelling of it. Columns that share a name go in order. */
export function pairByName<T extends { readonly name: string }>(
  columns: readonly T[],
  names: readonly string[],
): (T | undefined)[] {
  const taken = new Set<T | undefined>();
  const pair = (keyOf: (name: string) => string, earlier: readonly (T | undefined)[]): (T | undefined)[] => {
    const free = new Map<string, T[]>();
    for (const column of columns) {
      const key = keyOf(column.name);
      if (!taken.has(column)) free.set(key, [...(free.get(key) ?? []), column]);
    }
    const found = names.map((name, i) => earlier[i] ?? free.get(keyOf(name))?.shift());
    for (const column of found) taken.add(column);
    return found;
  };
  const exact = pair((name) => name, []);
  return exact.includes(undefined) ? pair(looseName, exact) : exact;
}

export function matchByName(layout: Layout, table: Table, chosen: Column | undefined): Match {
  const others = layout.columns.filter((column) => column !== chosen);
  const names = table.features.map(({ name }) => name);
  const found = pairByName(others, [...names, table.label.name, 'label']);
  const missing = names.filter((_, i) => found[i] === undefined);
  if (missing.length === 0)
    return { features: found.slice(0, -2) as Column[], label: chosen ?? found.at(-2) ?? found.at(-1) };
  throw new InputError(
    `the model needs ${quoteList(missing)}, but the columns are ${listColumns(layout.used)}. ` +
      'Add or rename columns, or remove the header to match them by position.',
  );
}

/** The table has the training file's columns, or only those that the model uses; either with the label or without. */
export function matchByPosition(
  layout: Layout,
  table: Table,
  classes: readonly string[],
  chosen: Column | undefined,
): Match {
  const { features, label } = table;
  const usedPositions = [...features, label].map(({ position }) => position).sort((a, b) => a - b);
  const allPositions = Array.from({ length: table.columns }, (_, position) => position);
  const given = chosen ?? columnsNamed(layout.used, 'label')[0];
  const known = new Set(classes.map(looseSpelling));
  const holdsClasses = ({ index }: Column): boolean =>
    layout.sample.every(({ cells }) => known.has(looseSpelling(cells[index] ?? '')));

  for (const all of [layout.columns, layout.used]) {
    const columns = all.filter((column) => column !== given);
    const matches = [allPositions, usedPositions]
      .flatMap((positions) => [
        ...(given ? [] : [positions]),
        positions.filter((position) => position !== label.position),
      ])
      .filter((positions) => positions.length === columns.length)
      .map((positions): Match => {
        const at = new Map(positions.map((position, i) => [position, columns[i]]));
        return {
          features: features.map(({ position }) => at.get(position) as Column),
          label: given ?? at.get(label.position),
        };
      });
    // Where training left out one column, a table that lacks that one is as wide as a table that lacks the label.
    const match = matches.find((one) => one.label && holdsClasses(one.label)) ?? matches[0];
    if (match) return match;
  }
  const whole =
    table.columns > usedPositions.length ? `, or all ${table.columns - 1} columns of its training file` : '';
  throw new InputError(
    `there are ${layout.used.length} columns, but the model takes ${features.length} features${whole}, with or without a label.`,
  );
}
