// Loads a CSV file or an IDX folder as standardised training and test sets.

import { createHash } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { InputError, printable, rethrowReading } from '../../../io/errors.js';
import { readCsv, readCsvFor } from '../table/csv.js';
import type { TableOptions } from '../table/learn.js';
import type { Examples, Schema } from './examples.js';
import { readIdxFolder } from './idx.js';
import { permutation, range } from './shuffle.js';
import { byChannel, measure, type Standardisation, standardise } from './standardise.js';

export interface Split {
  /** Row-major, a row for each label. */
  readonly features: Float32Array;
  /** Positions in `classes`, or standardised measurements. */
  readonly labels: Int32Array | Float32Array;
}

export interface Dataset extends Schema, Pick<Examples, 'notes'> {
  readonly train: Split;
  readonly test: Split;
  /** Measured on the training set alone, so that nothing of the test set leaks into the model. */
  readonly standardisation: Standardisation;
  /** The same for the label of a regression. */
  readonly target?: Standardisation;
}

export interface DatasetOptions extends Pick<TableOptions, 'label' | 'task' | 'ignore' | 'keep'> {
  /** Chooses the held-out fifth, where the data has no test set of its own. */
  readonly seed: number;
  /** Takes examples as images: gives their height, width and channels from their shape in the file. */
  readonly asImage?: (shape: readonly number[]) => readonly number[];
  /** That of a run to resume. Its table is read as it was then, whatever would be chosen now. */
  readonly schema?: Schema;
}

interface RowSplit {
  readonly train: Int32Array;
  readonly test: Int32Array;
}

/** Shares out the rows that have a label. Both parts are in file order, so that memory is read front to back. */
function splitRows(labels: Float64Array, seed: number, testRows?: number): RowSplit {
  const labelled = range(labels.length).filter((row) => !Number.isNaN(labels[row]));
  const { length } = labelled;
  if (length < 2) throw new InputError('Training needs two rows or more that have a label.');
  const order = testRows === undefined ? permutation(length, seed) : range(length);
  const trainCount = length - (testRows ?? Math.max(1, Math.round(length / 5)));
  const held = new Uint8Array(length);
  for (let position = trainCount; position < length; position++) held[order[position]] = 1;
  const next = [0, trainCount];
  for (let place = 0; place < length; place++) order[next[held[place]]++] = labelled[place];
  return { train: order.subarray(0, trainCount), test: order.subarray(trainCount) };
}

async function readExamples(path: string, options: DatasetOptions): Promise<[Examples, RowSplit]> {
  const { label, task, ignore, keep, seed, asImage, schema } = options;
  const entry = await stat(path).catch(rethrowReading(path));
  let split: RowSplit | undefined;
  let examples: Examples;
  if (entry.isDirectory()) {
    const [option] = Object.entries({ label, ignore, keep }).find(([, value]) => value !== undefined) ?? [];
    if (option) {
      throw new InputError(
        `--${option} names a column of a CSV file, but ${printable(path)} is a folder. Leave it out.`,
      );
    }
    examples = await readIdxFolder(path, schema?.task ?? task);
  } else if (schema) {
    examples = await readCsvFor(path, schema, { label, isTrainingFile: true });
  } else {
    const trainingRows = (labels: Float64Array): Int32Array => {
      split = splitRows(labels, seed);
      return split.train;
    };
    examples = await readCsv(path, { label, task, ignore, keep, asPixels: asImage !== undefined, trainingRows });
  }
  return [examples, split ?? splitRows(examples.labels, seed, examples.testRows)];
}

export async function loadDataset(path: string, options: DatasetOptions): Promise<Dataset> {
  const [examples, rows] = await readExamples(path, options);
  const { labels, task, classes, table } = examples;
  const { asImage } = options;
  const shape = asImage?.(examples.shape) ?? examples.shape;
  const byFeature = await measure(examples, rows.train);
  const standardisation = asImage ? byChannel(byFeature, shape[2]) : byFeature;
  const measurements = { row: (index: number): number[] => [labels[index]] };
  const target = task === 'regression' ? await measure(measurements, rows.train) : undefined;
  if (target?.scale[0] === 0)
    throw new InputError('The label is the same in every training row, so there is nothing to learn.');
  const take = async (some: Int32Array): Promise<Split> => ({
    features: await standardise(examples, some, standardisation),
    labels: target ? await standardise(measurements, some, target) : some.map((row) => labels[row]),
  });
  const [train, test] = [await take(rows.train), await take(rows.test)];

  const notes = [...examples.notes];
  const unlabelled = labels.length - rows.train.length - rows.test.length;
  if (unlabelled > 0)
    notes.push(`Left out ${unlabelled === 1 ? '1 row that has' : `${unlabelled} rows that have`} no label.`);
  if (standardisation.scale.every((scale) => scale === 0) && !table?.features.some(({ flagged }) => flagged)) {
    notes.push('No feature varies among the training rows, so the model can only guess.');
  }
  return { train, test, standardisation, target, shape, task, classes, table, notes };
}

const HASH_VALUES_A_TURN = 1 << 20;

/** The same for the same values, however the file was named, packed or punctuated. */
export async function fingerprint({ train, test, standardisation, target, classes }: Dataset): Promise<string> {
  const hash = createHash('sha256').update(JSON.stringify(classes));
  for (const values of [
    standardisation.mean,
    standardisation.scale,
    train.features,
    train.labels,
    test.features,
    test.labels,
    ...(target ? [target.mean, target.scale] : []),
  ]) {
    for (let at = 0; at < values.length; at += HASH_VALUES_A_TURN) {
      hash.update(values.subarray(at, at + HASH_VALUES_A_TURN));
      await nextTurn();
    }
  }
  return hash.digest('hex');
}
