// What differs between classification and regression: the loss, the measures, and the baseline that they are read against.

import { stack, type Tensor } from '../../index.js';
import type { Dataset } from './data/dataset.js';
import type { Schema, Task } from './data/examples.js';

/** The loss and the measures of the training rows are means over the epoch's steps; the rest are taken at its end. */
export interface ClassificationEpoch {
  readonly loss: number;
  readonly trainAccuracy: number;
  readonly testAccuracy: number;
}

/** The loss is the mean squared error of the standardised label, and the other errors are in the label's own units. */
export interface RegressionEpoch {
  readonly loss: number;
  readonly trainRmse: number;
  readonly testRmse: number;
  readonly testMae: number;
}

export type Epoch = ClassificationEpoch | RegressionEpoch;

export const MEASURES: Readonly<Record<Task, readonly string[]>> = {
  classification: ['loss', 'trainAccuracy', 'testAccuracy'],
  regression: ['loss', 'trainRmse', 'testRmse', 'testMae'],
};

/** What a model that ignores the features would score: the commonest class, or the mean. */
export type Baseline =
  | { readonly class: string; readonly accuracy: number }
  | { readonly mean: number; readonly rmse: number; readonly mae: number };

export interface Objective {
  readonly weightDecay: number;
  /** The plain loss, which is reported, and the one that is minimised. */
  losses(outputs: Tensor, labels: Tensor): [plain: Tensor, minimised: Tensor];
  /** Sums over the rows: of right answers, or of squared and of absolute errors. */
  scores(outputs: Tensor, labels: Tensor): Tensor;
  /** From the mean loss, the mean of the first score on the training rows, and the mean scores on the held-out rows. */
  epoch(loss: number, train: number, test: readonly number[]): Epoch;
}

/** The share of each target that is spread over all classes. Small sets are otherwise learnt by heart. */
const LABEL_SMOOTHING = 0.1;

const CLASSIFICATION: Objective = {
  weightDecay: 0.1,
  losses(logits, labels) {
    const loss = logits.crossEntropy(labels);
    return [loss, loss.mul(1 - LABEL_SMOOTHING).sub(logits.logSoftmax().mean().mul(LABEL_SMOOTHING))];
  },
  scores: (logits, labels) => logits.argmax(1).eq(labels).cast('f32').sum().reshape([1]),
  epoch: (loss, trainAccuracy, [testAccuracy = 0]) => ({ loss, trainAccuracy, testAccuracy }),
};

function regression(deviation: number): Objective {
  const errors = (outputs: Tensor, labels: Tensor): Tensor => outputs.cast('f32').reshape(labels.shape).sub(labels);
  return {
    // Decay would pull every answer towards the mean, even where the labels are exact.
    weightDecay: 0,
    losses(outputs, labels) {
      const loss = errors(outputs, labels).square().mean();
      return [loss, loss];
    },
    scores(outputs, labels) {
      const error = errors(outputs, labels);
      return stack([error.square().sum(), error.abs().sum()]);
    },
    epoch: (loss, train, [squares = 0, distances = 0]) => ({
      loss,
      trainRmse: Math.sqrt(train) * deviation,
      testRmse: Math.sqrt(squares) * deviation,
      testMae: distances * deviation,
    }),
  };
}

export function objectiveFor({ target }: Dataset): Objective {
  return target ? regression(1 / target.scale[0]) : CLASSIFICATION;
}

/** The loss of a model that has learnt nothing. */
export function lossOfGuessing({ task, classes }: Schema): number {
  return task === 'regression' ? 1 : Math.log(classes.length);
}

type Labels = Int32Array | Float32Array | Float64Array;

/** The root mean square and the mean size of the errors. */
export function errorsOf(labels: Labels, guess: (row: number) => number): { rmse: number; mae: number } {
  let [norm, distances] = [0, 0];
  for (let row = 0; row < labels.length; row++) {
    const error = guess(row) - labels[row];
    // hypot keeps the squares in range.
    norm = Math.hypot(norm, error);
    distances += Math.abs(error);
  }
  return { rmse: norm / Math.sqrt(labels.length), mae: distances / labels.length };
}

/** The score on `test` of always giving the commonest class of `train`. */
export function classBaseline(classes: readonly string[], train: Labels, test: Labels): Baseline {
  const counts = new Int32Array(classes.length);
  for (const label of train) if (label >= 0) counts[label]++;
  const commonest = counts.indexOf(Math.max(...counts));
  return { class: classes[commonest], accuracy: test.filter((label) => label === commonest).length / test.length };
}

export function baselineOf({ classes, train, test, target }: Dataset): Baseline {
  if (!target) return classBaseline(classes, train.labels, test.labels);
  const { rmse, mae } = errorsOf(test.labels, () => 0);
  return { mean: target.mean[0], rmse: rmse / target.scale[0], mae: mae / target.scale[0] };
}
