// Finds a feature that gives the label away, such as "alive" beside "survived".

import type { Task } from '../data/examples.js';
import { permutation } from '../data/shuffle.js';

const FEWEST_ROWS = 30;
/** A small sample clears most columns cheaply, and a large one judges the rest. */
const SAMPLES = [
  { rows: 128, mostError: 0.5 },
  { rows: 8192, mostError: 0.02 },
];
/** A copy of a measurement must be closer than this, since honest features often explain 98% of one. */
const REGRESSION_SHARE = 0.1;

/**
 * Sorts the rows by the feature, and guesses each row's label from the row before. Gives the error as a share of that
 * with the rows in random order, which is the order of `rows`.
 */
function neighbourError(values: Float64Array, labels: Float64Array, rows: readonly number[], task: Task): number {
  const error = (order: readonly number[]): number =>
    order.reduce((sum, row, place) => {
      const gap = labels[row] - labels[order[Math.max(place - 1, 0)]];
      return sum + (task === 'regression' ? gap * gap : Number(gap !== 0));
    }, 0);
  const key = (row: number): number => (Number.isNaN(values[row]) ? Number.MAX_VALUE : values[row]);
  const sorted = error(rows.toSorted((a, b) => key(a) - key(b)));
  if (task === 'regression') return sorted / error(rows);
  // Even a copy of the label is wrong once at the start of each class.
  const starts = new Set(rows.map((row) => labels[row])).size - 1;
  return 4 * starts > rows.length ? Number.NaN : (sorted - starts) / (error(rows) - starts);
}

/** Gives a test of whether one feature's values tell the labels of the training rows. */
export function leakTest(labels: Float64Array, training: Int32Array, task: Task): (values: Float64Array) => boolean {
  const order = permutation(training.length, 0);
  const samples = SAMPLES.map(({ rows }) => Array.from(order.subarray(0, rows), (place) => training[place]));
  return (values) =>
    training.length >= FEWEST_ROWS &&
    !(neighbourError(values, labels, samples[0], task) > SAMPLES[0].mostError) &&
    neighbourError(values, labels, samples[1], task) <=
      SAMPLES[1].mostError * (task === 'regression' ? REGRESSION_SHARE : 1);
}
