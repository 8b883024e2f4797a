// Applies a file from `freshet train` inside a program.

import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { type Device, open } from '../../index.js';
import type { Schema } from './data/examples.js';
import { TrainedModel } from './predict.js';
import { tableOf } from './table/match.js';
import { readObjects } from './table/objects.js';
import { loadWeights } from './weights.js';

export interface Prediction {
  /** The likeliest class, as text; for a regression, a number in the label's own units. */
  readonly value: string | number;
  /** The probability given to that class. A regression has none. */
  readonly confidence?: number;
}

export class Predictor {
  readonly task: 'classification' | 'regression';
  /** The names of the columns that a row needs, in the training file's order. */
  readonly columns: readonly string[];
  /** Empty for a regression. */
  readonly classes: readonly string[];
  readonly #schema: Schema;
  readonly #model: TrainedModel;
  readonly #ownDevice: Device | undefined;
  readonly #running = new Set<Promise<unknown>>();
  #closed: Promise<void> | undefined;

  /** @internal */
  constructor(schema: Schema, model: TrainedModel, ownDevice: Device | undefined) {
    this.task = schema.task;
    this.columns = tableOf(schema)
      .features.toSorted((a, b) => a.position - b.position)
      .map(({ name }) => name);
    this.classes = [...schema.classes];
    this.#schema = schema;
    this.#model = model;
    this.#ownDevice = ownDevice;
  }

  /**
   * Each row is an object keyed by the names of the columns, or an array of values in the order of `columns`. Rejects
   * with `InputError` if a value does not suit its column.
   */
  async predict(rows: readonly object[]): Promise<Prediction[]> {
    if (this.#closed) throw new Error('This predictor has been closed.');
    if (!Array.isArray(rows))
      throw new TypeError(`predict takes an array of rows, not ${describe(rows)}. Give one row as [row].`);
    const bad = rows.findIndex((row) => typeof row !== 'object' || row === null);
    if (bad >= 0)
      throw new TypeError(`Each row is an object or an array, but row ${bad + 1} is ${describe(rows[bad])}.`);
    if (rows.length === 0) return [];
    const answering = this.#model.answer(readObjects(rows, this.#schema));
    this.#running.add(answering);
    const { values, confidences } = await answering.finally(() => this.#running.delete(answering));
    return Array.from(values, (value, row) =>
      confidences ? { value: this.#schema.classes[value], confidence: confidences[row] } : { value },
    );
  }

  /** Waits for the predictions under way, frees the weights, and closes the device unless it was given. */
  close(): Promise<void> {
    this.#closed ??= Promise.allSettled(this.#running).then(() => {
      this.#model.free();
      return this.#ownDevice?.close();
    });
    return this.#closed;
  }
}

/** Loads a file from `freshet train`. With no `device`, it opens the best one here. */
export async function loadPredictor(path: string, options: { readonly device?: Device } = {}): Promise<Predictor> {
  if (typeof path !== 'string') throw new TypeError(`loadPredictor takes a path, not ${describe(path)}.`);
  checkOptions(options, ['device'], 'loadPredictor');
  if (options.device !== undefined && typeof options.device?.tensor !== 'function') {
    throw new TypeError(`loadPredictor's device is one that open() gave, not ${describe(options.device)}.`);
  }
  const weights = await loadWeights(path);
  const device = options.device ?? (await open());
  const ownDevice = options.device ? undefined : device;
  try {
    return new Predictor(weights.schema, await TrainedModel.load(device, path, weights), ownDevice);
  } catch (error) {
    await ownDevice?.close().catch(() => {});
    throw error;
  }
}
