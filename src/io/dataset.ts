// Loads a CSV file or an IDX folder as standardised training and test sets.

import { createHash } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { readCsv } from './csv.js';
import { fileError, InputError, printable } from './errors.js';
import type { Examples, Schema } from './examples.js';
import { readIdxFolder } from './idx.js';
import { permutation, range } from './shuffle.js';
import { byChannel, measure, type Standardisation, standardise } from './standardise.js';

export interface Split {
  /** Row-major, a row for each label. */
  readonly features: Float32Array;
  readonly labels: Int32Array;
}

export interface Dataset extends Schema, Pick<Examples, 'notes'> {
  readonly train: Split;
  readonly test: Split;
  /** Measured on the training set alone, so that nothing of the test set leaks into the model. */
  readonly standardisation: Standardisation;
}

export interface DatasetOptions {
  readonly label?: string;
  /** Chooses the held-out fifth, where the data has no test set of its own. */
  readonly seed: number;
  /** Takes examples as images: gives their height, width and channels from their shape in the file. */
  readonly asImage?: (shape: readonly number[]) => readonly number[];
}

async function readExamples(path: string, label: string | undefined): Promise<Examples> {
  const entry = await stat(path).catch((error: unknown) => {
    throw fileError('read', path, error);
  });
  if (!entry.isDirectory()) return readCsv(path, { label });
  if (label === undefined) return readIdxFolder(path);
  throw new InputError(`--label names a column of a CSV file, but ${printable(path)} is a folder. Leave it out.`);
}

export async function loadDataset(path: string, { label, seed, asImage }: DatasetOptions): Promise<Dataset> {
  const examples = await readExamples(path, label);
  const { labels, testRows, featureNames, labelName, labelPosition, classes } = examples;
  const shape = asImage?.(examples.shape) ?? examples.shape;
  await nextTurn();
  const order = testRows === undefined ? permutation(labels.length, seed) : range(labels.length);
  const trainCount = labels.length - (testRows ?? Math.max(1, Math.round(labels.length / 5)));
  // In file order, memory is read front to back. Training shuffles for itself.
  const held = new Uint8Array(labels.length);
  await nextTurn();
  for (let position = trainCount; position < order.length; position++) held[order[position]] = 1;
  const next = [0, trainCount];
  for (let row = 0; row < held.length; row++) order[next[held[row]]++] = row;

  const byFeature = await measure(examples, order.subarray(0, trainCount));
  const standardisation = asImage ? byChannel(byFeature, shape[2]) : byFeature;
  const take = async (rows: Int32Array): Promise<Split> => {
    const taken = new Int32Array(rows.length);
    for (let position = 0; position < rows.length; position++) taken[position] = labels[rows[position]];
    return { features: await standardise(examples, rows, standardisation), labels: taken };
  };
  const train = await take(order.subarray(0, trainCount));
  const test = await take(order.subarray(trainCount));
  const notes = [...examples.notes];
  if (standardisation.scale.every((scale) => scale === 0)) {
    notes.push('No feature varies among the training rows, so the model can only guess.');
  }
  return { train, test, standardisation, shape, featureNames, labelName, labelPosition, classes, notes };
}

const HASH_VALUES_A_TURN = 1 << 20;

/** The same for the same values, however the file was named, packed or punctuated. */
export async function fingerprint({ train, test, standardisation, classes }: Dataset): Promise<string> {
  const hash = createHash('sha256').update(JSON.stringify(classes));
  for (const values of [
    standardisation.mean,
    standardisation.scale,
    train.features,
    train.labels,
    test.features,
    test.labels,
  ]) {
    for (let at = 0; at < values.length; at += HASH_VALUES_A_TURN) {
      hash.update(values.subarray(at, at + HASH_VALUES_A_TURN));
      await nextTurn();
    }
  }
  return hash.digest('hex');
}
