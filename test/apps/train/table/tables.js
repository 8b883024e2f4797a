// Reads tables for tests, and shows what was read in plain values.

import { readCsv } from '../../../../dist/apps/train/table/csv.js';
import { fileOf } from '../../../io/scratch.js';

const labelledRows = (labels) => Int32Array.from([...labels.keys()].filter((row) => !Number.isNaN(labels[row])));

/** Learns from every row that has a label, unless `options` has `trainingRows`. */
export const read = (content, options) => readCsv(fileOf(content), { trainingRows: labelledRows, ...options });

/** CSV text of a header and `count` rows, whose cells `rowAt` gives. */
export function csvOf(header, count, rowAt) {
  return `${[...(header ? [header] : []), ...Array.from({ length: count }, (_, row) => rowAt(row))].join('\n')}\n`;
}

export const featuresOf = ({ table }) => table.features.toSorted((a, b) => a.position - b.position);
export const namesOf = (examples) => featuresOf(examples).map(({ name }) => name);

/** Each row's features in the file's order, then its label. A gap is null, and a category that has no input is "other". */
export function rowsOf(examples) {
  const { table, task, classes, labels } = examples;
  const slots = featuresOf(examples).map((feature) => table.features.indexOf(feature));
  const show = (value, names) => (Number.isNaN(value) ? null : names ? (names[value] ?? 'other') : value);
  return Array.from(labels, (label, row) => [
    ...slots.map((slot) => show(examples.row(row)[slot], table.features[slot].categories)),
    show(label, task === 'classification' ? classes : undefined),
  ]);
}
