// How `train` and `predict` word a model's score and the baseline beside it.

import type { Baseline } from '../apps/train/objective.js';
import type { Score } from '../apps/train/predict.js';
import { quote } from '../io/errors.js';
import { grouped, percent } from './output.js';

/** Four significant digits, but all the whole ones of a price. */
export function quantity(value: number): string {
  const size = Math.abs(value);
  return size >= 1e4 && size < 1e15 ? grouped(value) : String(Number(value.toPrecision(4)));
}

function describeBaseline(baseline: Baseline): string {
  return 'class' in baseline
    ? `${percent(baseline.accuracy)}, for always giving the commonest class, ${quote(baseline.class)}`
    : `RMSE ${quantity(baseline.rmse)} and MAE ${quantity(baseline.mae)}, for always giving the mean, ${quantity(baseline.mean)}`;
}

/** Two lines. The first starts with "accuracy" or "error", in lower case. */
export function describeScore({ labelled, measures, baseline }: Score): string {
  const score =
    'accuracy' in measures
      ? `accuracy: ${percent(measures.accuracy)} (${grouped(measures.accuracy * labelled)} of ${grouped(labelled)})`
      : `error: RMSE ${quantity(measures.rmse)} and MAE ${quantity(measures.mae)}, in the label's units, over ${grouped(labelled)} rows`;
  return `${score}.\nBaseline: ${describeBaseline(baseline)}.`;
}
