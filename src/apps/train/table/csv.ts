// Reads a CSV file into examples, to train on or for a trained model. Its errors start with the file's name.

import { InputError, printable } from '../../../io/errors.js';
import type { Examples, Schema } from '../data/examples.js';
import { type ApplyOptions, applyTable } from './apply.js';
import { readTableBytes } from './file/records.js';
import { learnTable, type TableOptions } from './learn.js';

async function readWith(path: string, read: (bytes: Buffer) => Promise<Examples>): Promise<Examples> {
  try {
    return await read(await readTableBytes(path));
  } catch (error) {
    // Those with a cause come from the system, and name the file already.
    if (!(error instanceof InputError) || error.cause) throw error;
    throw new InputError(`${printable(path)}: ${error.message}`);
  }
}

export function readCsv(path: string, options: TableOptions): Promise<Examples> {
  return readWith(path, (bytes) => learnTable(bytes, options));
}

/** Reads the columns that a trained model needs, with or without labels. */
export function readCsvFor(path: string, schema: Schema, options: ApplyOptions): Promise<Examples> {
  return readWith(path, (bytes) => applyTable(bytes, schema, options));
}
