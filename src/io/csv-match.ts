// Finds a trained model's features among the columns of another CSV file.

import { sizeOf } from '../base/shape.js';
import { type Column, chooseLabel, findTable, hasNoName, type Layout, sameName } from './csv-layout.js';
import { InputError, quoteList } from './errors.js';
import type { Schema } from './examples.js';

type Parts = Pick<Layout, 'features' | 'label'>;

function byName(columns: readonly Column[], names: readonly string[], labelName: string | undefined): Parts {
  // Columns that share a name are taken in order.
  const free = new Map<string, Column[]>();
  for (const column of columns) free.set(column.name, [...(free.get(column.name) ?? []), column]);
  const loosely = (name: string): Column | undefined =>
    [...free.values()].find(([first]) => first && sameName(first.name, name))?.shift();
  const found = names.map((name) => free.get(name)?.shift()).map((column, i) => column ?? loosely(names[i]));
  const missing = names.filter((_, i) => found[i] === undefined);
  if (missing.length > 0) {
    throw new InputError(
      `the model needs ${quoteList(missing)}, but the columns are ${quoteList(columns.map(({ name }) => name))}. ` +
        'Add or rename columns, or remove the header to match them by position.',
    );
  }
  const label = labelName === undefined ? undefined : (free.get(labelName)?.shift() ?? loosely(labelName));
  return { features: found as Column[], label: label ?? loosely('label') };
}

function byPosition(columns: readonly Column[], width: number, labelPosition: number | undefined): Parts {
  const named = columns.find(({ name }) => sameName(name, 'label'));
  const label = named ?? (columns.length === width + 1 ? columns[labelPosition ?? width] : undefined);
  const features = columns.filter((column) => column !== label);
  if (features.length === width) return { features, label };
  throw new InputError(
    `there are ${features.length} columns, but the model takes ${width} features, with or without a label.`,
  );
}

/** `head` is the start of the file, in whole lines. */
export function matchLayout(head: string, schema: Schema, wantedLabel: string | undefined): Layout {
  const { shape, featureNames, labelName, labelPosition } = schema;
  const width = sizeOf(shape);
  const { columns, data: _, ...table } = findTable(head, wantedLabel ?? labelName, width);
  const chosen = wantedLabel === undefined ? undefined : chooseLabel(columns, wantedLabel, table.header !== undefined);
  const others = columns.filter((column) => column !== chosen);
  const hasNames = table.header && featureNames?.some((name) => !/^column \d+$/.test(name));
  const parts =
    hasNames && featureNames ? byName(others, featureNames, labelName) : byPosition(others, width, labelPosition);
  const label = chosen ?? parts.label;
  const used = new Set([...parts.features, label]);
  const ignored = columns.filter((column) => !used.has(column));
  const names = ignored.filter((column) => !hasNoName(column)).map(({ name }) => name);
  if (names.length > 0) table.notes.push(`Left out ${quoteList(names)}, which the model does not use.`);
  return { ...table, features: parts.features, label, ignored };
}
