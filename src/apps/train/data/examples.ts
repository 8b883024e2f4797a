// Labelled examples as a file gives them, before they are split or standardised.

/** Features become one array on the device, of 2 GiB at most. */
export const MAX_VALUES = 2 ** 29;
export const MAX_COLUMNS = 500_000;

export const TASKS = ['classification', 'regression'] as const;
export type Task = (typeof TASKS)[number];

export const FEATURE_KINDS = ['number', 'date', 'category'] as const;
export type DateOrder = 'dayFirst' | 'monthFirst';

/** A column of a table that a model reads, and what training learnt about its cells. */
export interface Feature {
  readonly name: string;
  /** Its place among the columns of the training file, from 0. */
  readonly position: number;
  readonly kind: (typeof FEATURE_KINDS)[number];
  /** Some training rows have no value here, so the model has an input that says when a row has none. */
  readonly flagged?: boolean;
  /** Each has an input. The feature's value is a place in this list, or the list's length for any other text. */
  readonly categories?: readonly string[];
  /** What the numbers were written with, such as `%` or `kg`. */
  readonly unit?: string;
  /** How the training file's dates such as 01/02/2024 were read. */
  readonly dateOrder?: DateOrder;
  /** Words that marked a missing value among the column's numbers. */
  readonly gapWords?: readonly string[];
}

export interface Table {
  readonly features: readonly Feature[];
  readonly label: { readonly name: string; readonly position: number };
  /** How many columns the training file had, with the label and those that were left out. */
  readonly columns: number;
}

/** A table whose features are all numbers, with the label's column at `labelPosition` among them. */
export function numericTable(names: readonly string[], label: string, labelPosition: number): Table {
  const features = names.map((name, i): Feature => ({ name, position: i < labelPosition ? i : i + 1, kind: 'number' }));
  return { features, label: { name: label, position: labelPosition }, columns: names.length + 1 };
}

/** What a trained model knows of its data, and so expects of more. */
export interface Schema {
  /** The shape of one example: `[features]` in a table, `[height, width]` for an image. */
  readonly shape: readonly number[];
  readonly task: Task;
  /** Empty for regression. */
  readonly classes: readonly string[];
  /** Only a model of a table has this. */
  readonly table?: Table;
}

/** Whether it is a number with no gaps, and so a network's input as it stands. */
export function isPlainFeature({ kind, flagged }: Feature): boolean {
  return kind === 'number' && !flagged;
}

export function isPlain({ table }: Pick<Schema, 'table'>): boolean {
  return table?.features.every(isPlainFeature) ?? true;
}

export interface Examples extends Schema {
  /** The features of one row at the file's own precision, with NaN for a missing one. The next call may overwrite it. */
  row(index: number): ArrayLike<number>;
  /** Each row's measurement, or its position in `classes`, which may be `UNKNOWN`. NaN if it has no label. */
  readonly labels: Float64Array;
  /** If the data comes with a test set, how many of the last rows are that set. */
  readonly testRows?: number;
  /** What the reader assumed or left out, for the user to see. */
  readonly notes: readonly string[];
}

/** A label that is none of the model's classes. */
export const UNKNOWN = -1;
