// Loads the data that a trained model is applied to: CSV, IDX or .npy, with or without labels.

import { stat } from 'node:fs/promises';
import type { HostArray } from '../../../base/dtype.js';
import { showShape, sizeOf } from '../../../base/shape.js';
import { readBytes } from '../../../io/bytes.js';
import { InputError, printable, rethrowReading } from '../../../io/errors.js';
import { readNpy } from '../../../io/npy.js';
import { isNpy } from '../../../io/npy-header.js';
import { readCsvFor } from '../table/csv.js';
import { type Examples, isPlain, type Schema } from './examples.js';
import { type IdxArray, readIdx, readIdxTestSet } from './idx.js';
import { LabelColumn } from './labels.js';

export interface InputOptions {
  /** A CSV file's column of labels. */
  readonly label?: string;
  /** An IDX or .npy file of labels, for data in one of those formats. */
  readonly labels?: string;
}

type Values = Pick<IdxArray, 'shape'> & { readonly values: HostArray };

async function formatOf(path: string): Promise<'folder' | 'npy' | 'idx' | 'csv'> {
  const entry = await stat(path).catch(rethrowReading(path));
  if (entry.isDirectory()) return 'folder';
  // A pipe cannot be looked at and then read again.
  if (!entry.isFile()) return 'csv';
  if (/\.np[yz]$/i.test(path)) return 'npy';
  for await (const head of readBytes(path)) {
    return isNpy(head) ? 'npy' : /^00000[89b-e]0[1-4]/.test(head.toString('hex', 0, 4)) ? 'idx' : 'csv';
  }
  return 'csv';
}

async function readArray(path: string): Promise<Values> {
  if ((await formatOf(path)) !== 'npy') return readIdx(path);
  const { shape, data } = await readNpy(path);
  return { shape, values: data };
}

function countExamples(path: string, shape: readonly number[], wanted: readonly number[]): number {
  const squeezed = (axes: readonly number[]): number[] => axes.filter((size) => size !== 1);
  // Flat rows fit any shape. Other axes must agree, or channels that come first would pass unnoticed.
  const fits = (axes: readonly number[]): boolean =>
    sizeOf(axes) === sizeOf(wanted) &&
    (squeezed(axes).length < 2 || wanted.length < 2 || squeezed(axes).join() === squeezed(wanted).join());
  if (shape[0] > 0 && fits(shape.slice(1))) return shape[0];
  if (fits(shape)) return 1;
  throw new InputError(
    `${printable(path)} has shape ${showShape(shape)}, but the model takes [N, ${wanted.join(', ')}], for N from 1.`,
  );
}

function examplesOf(path: string, { shape, values }: Values, labels: HostArray | undefined, schema: Schema): Examples {
  const rows = countExamples(path, shape, schema.shape);
  const width = values.length / rows;
  const numbers =
    values instanceof BigInt64Array || values instanceof BigUint64Array
      ? Float64Array.from(values as ArrayLike<bigint>, Number)
      : values;
  const bad = numbers.findIndex((value) => !Number.isFinite(value));
  if (bad >= 0) {
    throw new InputError(
      `${printable(path)} has ${numbers[bad]} in item ${Math.floor(bad / width) + 1}. Every value must be finite.`,
    );
  }
  const row = (index: number): ArrayLike<number> => numbers.subarray(index * width, (index + 1) * width);
  if (!labels) return { ...schema, row, labels: new Float64Array(rows).fill(Number.NaN), notes: [] };
  if (labels.length !== rows) {
    throw new InputError(
      `${printable(path)} has ${rows} examples, but there are ${labels.length} labels. Give one for each.`,
    );
  }
  if (schema.task === 'regression') {
    return { ...schema, row, labels: Float64Array.from(labels as ArrayLike<number>, Number), notes: [] };
  }
  const column = new LabelColumn('the label', 'Check the file of labels.');
  for (let item = 0; item < rows; item++) column.add(String(labels[item]), item + 1);
  return { ...schema, row, ...column.match(schema.classes, '.') };
}

export async function loadInputs(path: string, schema: Schema, { label, labels }: InputOptions): Promise<Examples> {
  const format = await formatOf(path);
  if (format === 'csv' && labels === undefined) return readCsvFor(path, schema, { label });
  if (format === 'csv')
    throw new InputError('--labels is for IDX and .npy data. In a CSV file, name a column with --label.');
  if (label !== undefined)
    throw new InputError('--label names a column of a CSV file. Name a file of labels with --labels.');
  if (!isPlain(schema)) {
    throw new InputError('The model was trained on a table with text, dates or gaps, so it takes a CSV file.');
  }
  const given = labels === undefined ? undefined : (await readArray(labels)).values;
  if (format !== 'folder') return examplesOf(path, await readArray(path), given, schema);
  const set = await readIdxTestSet(path);
  const examples = examplesOf(path, set.images, given ?? set.labels, schema);
  return { ...examples, notes: [`Read the folder's ${set.part} images.`, ...examples.notes] };
}
