// A training run's settings, and defaults that suit the size of the data.

import { sizeOf } from '../../base/shape.js';
import { InputError } from '../../io/errors.js';
import type { Precision } from '../../nn/layers/layer.js';
import type { Dataset } from './data/dataset.js';
import { isPlain, type Schema, type Task } from './data/examples.js';
import { lossOfGuessing } from './objective.js';

export const MODELS = ['mlp', 'cnn'] as const;
export const PRECISIONS = ['f32', 'tf32', 'f16', 'bf16'] as const;
export const MAX_WIDTH = 1 << 16;

/** A setting that has a command-line option has the same name as that option. */
export interface Settings {
  readonly model: (typeof MODELS)[number];
  readonly precision: Precision;
  /** The width of each hidden linear layer. */
  readonly hidden: readonly number[];
  readonly epochs: number;
  /** The rows of a step, on all ranks together. */
  readonly batch: number;
  /** The first step's rate. It falls in a straight line to zero. */
  readonly lr: number;
  readonly seed: number;
  /** The column of labels. This and the next three settings are present only if the user gave them. */
  readonly label?: string;
  readonly task?: Task;
  readonly ignore?: readonly string[];
  readonly keep?: readonly string[];
  /** The factor of the L2 penalty on the weights. Not every run has one. */
  readonly penalty?: number;
  /** Added to the recent loss, by which the L2 penalty is multiplied. Only a regression has one. */
  readonly leastNoise?: number;
  /** Height, width and channels, if they were given. */
  readonly shape?: readonly number[];
}

const LARGE_ROWS = 10_000;
/** A small set needs as many updates as a larger one, and so more epochs. */
const FEWEST_STEPS = 600;
const USUAL = {
  mlp: { epochs: 10, small: { hidden: [128], batch: 64, lr: 0.01 }, large: { hidden: [256], batch: 128, lr: 0.003 } },
  cnn: { epochs: 12, small: { hidden: [128], batch: 64, lr: 0.003 }, large: { hidden: [128], batch: 128, lr: 0.002 } },
};

/** The penalty on the weights, times the rows. It was chosen on a dozen public tables of 60 to 2,000 rows. */
const PENALTY = { classification: 2.5, regression: 25 };
/** With fewer rows the penalty grows no further, or it would leave nothing but the baseline. */
const FEWEST_PENALISED_ROWS = 350;

/**
 * A network overfits a small table, so it gets an L2 penalty. Classifiers of plain numbers, such as pixels, do well
 * with label smoothing alone.
 */
function choosePenalty(rows: number, schema: Schema): number | undefined {
  if (schema.task === 'classification' && isPlain(schema)) return undefined;
  return PENALTY[schema.task] / Math.max(rows, FEWEST_PENALISED_ROWS) / lossOfGuessing(schema);
}

/**
 * With few rows for each column, a network can fit noise down to a loss of zero. This floor keeps the penalty from
 * vanishing then.
 */
function chooseLeastNoise(rows: number, { task, shape }: Schema): number | undefined {
  return task === 'regression' ? Math.min(10 * (sizeOf(shape) / rows) ** 2, 0.3) : undefined;
}

export function chooseSettings(dataset: Dataset, given: Partial<Settings>, ranks: number): Settings {
  const rows = dataset.train.labels.length;
  if (rows < ranks) throw new InputError(`There are ${rows} rows to train on, which is too few for ${ranks} ranks.`);
  const { model = 'mlp', precision = 'f32', seed = 0, label, task, ignore, keep, shape } = given;
  const usual = USUAL[model][rows >= LARGE_ROWS ? 'large' : 'small'];
  const { hidden = usual.hidden, lr = usual.lr } = given;
  const batch = Math.min(given.batch ?? usual.batch * ranks, rows - (rows % ranks));
  const epochs = given.epochs ?? Math.max(USUAL[model].epochs, Math.ceil(FEWEST_STEPS / Math.ceil(rows / batch)));
  const penalty = choosePenalty(rows, dataset);
  // The pixels of an image share their weights, so their number says nothing about the risk of overfitting.
  const leastNoise = model === 'mlp' ? chooseLeastNoise(rows, dataset) : undefined;
  return { model, precision, hidden, epochs, batch, lr, seed, label, task, ignore, keep, shape, penalty, leastNoise };
}

/** The height, width and channels of examples that have the shape `found` in their file. */
export function imageShape(found: readonly number[], given: readonly number[] | undefined): readonly number[] {
  const size = sizeOf(found);
  if (given && sizeOf(given) !== size) {
    throw new InputError(`--shape ${given.join(',')} makes ${sizeOf(given)} values, but an example has ${size}.`);
  }
  if (given) return given;
  if (found.length === 2 || found.length === 3) return [found[0], found[1], found[2] ?? 1];
  const side = Math.sqrt(size);
  if (found.length === 1 && Number.isInteger(side)) return [side, side, 1];
  throw new InputError(
    `--model cnn takes images, and ${size} features do not make a square. Give --shape HEIGHT,WIDTH or HEIGHT,WIDTH,CHANNELS.`,
  );
}
