// The file that a classifier is saved as, for use and for resuming; docs/training.md describes it.

import { isObject } from '../../base/json.js';
import { isCounts, sizeOf } from '../../base/shape.js';
import { InputError, printable, quote } from '../../io/errors.js';
import type { Schema } from '../../io/examples.js';
import { readSafetensors, type StoredTensor, writeSafetensors } from '../../io/safetensors.js';
import type { Standardisation } from '../../io/standardise.js';
import { checkVersion } from '../checkpoint.js';
import type { Stored } from '../state.js';
import { MAX_WIDTH, MODELS, PRECISIONS, type Settings } from './settings.js';

export interface Epoch {
  /** Means over the epoch's steps. */
  readonly loss: number;
  readonly trainAccuracy: number;
  /** At its end. */
  readonly testAccuracy: number;
}

export interface Weights {
  readonly schema: Schema;
  readonly standardisation: Standardisation;
  readonly fingerprint: string;
  readonly settings: Settings;
  /** How many steps have been taken, of how many. */
  readonly step: number;
  readonly steps: number;
  readonly history: readonly Epoch[];
  /** All that training keeps on the device. */
  readonly tensors: Stored;
}

const FORMAT = 'freshet-classifier';
/** Goes up when a name changes its meaning. Adding tensors or metadata does not change it. */
const FORMAT_VERSION = 1;

export function saveWeights(path: string, weights: Weights): Promise<void> {
  const { schema, standardisation, settings, history } = weights;
  const column = (data: Float64Array): StoredTensor => ({ dtype: 'f64', shape: [data.length], data });
  const series = (key: keyof Epoch): [string, StoredTensor] => [
    `history.${key}`,
    column(Float64Array.from(history, (epoch) => epoch[key])),
  ];
  return writeSafetensors(path, {
    tensors: new Map([
      ['input.mean', column(standardisation.mean)],
      ['input.scale', column(standardisation.scale)],
      ...(['loss', 'trainAccuracy', 'testAccuracy'] as const).map(series),
      ...weights.tensors,
    ]),
    metadata: {
      format: FORMAT,
      formatVersion: String(FORMAT_VERSION),
      model: settings.model,
      inputShape: JSON.stringify(schema.shape),
      classes: JSON.stringify(schema.classes),
      ...(schema.featureNames && { features: JSON.stringify(schema.featureNames) }),
      ...(schema.labelName && { label: schema.labelName, labelPosition: String(schema.labelPosition) }),
      settings: JSON.stringify(settings),
      data: weights.fingerprint,
      step: String(weights.step),
      steps: String(weights.steps),
    },
  });
}

const isCount = (value: unknown): value is number => isCounts([value]);
const isSizes = (value: unknown): value is number[] => isCounts(value) && !value.includes(0);
const isTexts = (value: unknown): value is string[] =>
  Array.isArray(value) && value.every((item) => typeof item === 'string');

function isSettings(value: unknown): value is Settings {
  if (!isObject(value)) return false;
  const { model, precision, hidden, epochs, batch, lr, seed, label = '', shape = [1, 1, 1] } = value;
  return (
    MODELS.some((one) => one === model) &&
    PRECISIONS.some((one) => one === precision) &&
    isSizes(hidden) &&
    hidden.every((width) => width <= MAX_WIDTH) &&
    isSizes([epochs, batch]) &&
    typeof lr === 'number' &&
    lr > 0 &&
    isCount(seed) &&
    typeof label === 'string' &&
    isSizes(shape) &&
    shape.length === 3
  );
}

function parsed(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

export async function loadWeights(path: string): Promise<Weights> {
  const { tensors, metadata } = await readSafetensors(path);
  if (metadata.format !== FORMAT)
    throw new InputError(`${printable(path)} was not written by freshet train. Name a file that was.`);
  checkVersion(path, metadata.formatVersion, FORMAT_VERSION);
  const damaged = (name: string): InputError =>
    new InputError(
      `${printable(path)} is damaged: ${quote(name)} is missing or invalid. Copy it again, or train again.`,
    );
  const field = <T>(name: string, isValid: (value: unknown) => value is T, fits = (_: T): boolean => true): T => {
    const value = parsed(metadata[name]);
    if (isValid(value) && fits(value)) return value;
    throw damaged(name);
  };
  const column = (name: string, length?: number): Float64Array => {
    const data = tensors.get(name)?.data;
    if (data instanceof Float64Array && data.length === (length ?? data.length)) return data;
    throw damaged(name);
  };
  for (const [name, { dtype, data }] of tensors) {
    if ((dtype === 'f32' || dtype === 'f64') && !data.every(Number.isFinite)) throw damaged(name);
  }
  const settings = field('settings', isSettings);
  const shape = field('inputShape', isSizes, ({ length }) => settings.model !== 'cnn' || length === 3);
  const width = sizeOf(shape);
  const steps = field('steps', isCount, (count) => count > 0 && count % settings.epochs === 0);
  const step = field('step', isCount, (count) => count <= steps);
  const epochs = Math.floor(step / (steps / settings.epochs));
  const [loss, train, test] = ['loss', 'trainAccuracy', 'testAccuracy'].map((key) => column(`history.${key}`, epochs));
  return {
    schema: {
      shape,
      classes: field('classes', isTexts, ({ length }) => length > 1),
      featureNames: 'features' in metadata ? field('features', isTexts, ({ length }) => length === width) : undefined,
      labelName: metadata.label,
      labelPosition: 'labelPosition' in metadata ? field('labelPosition', isCount, (at) => at <= width) : undefined,
    },
    standardisation: { mean: column('input.mean', width), scale: column('input.scale', width) },
    fingerprint: metadata.data,
    settings,
    step,
    steps,
    history: Array.from(loss, (loss, i) => ({ loss, trainAccuracy: train[i], testAccuracy: test[i] })),
    tensors,
  };
}
