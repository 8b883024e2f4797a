// The file that a trained model is saved as, for use and for resuming; docs/training.md describes it.

import { isObject, tryJson } from '../../base/json.js';
import { isCounts, sizeOf } from '../../base/shape.js';
import { InputError, printable, quote } from '../../io/errors.js';
import { readSafetensors, type StoredTensor, writeSafetensors } from '../../io/safetensors.js';
import { checkVersion } from '../../nn/checkpoints/checkpoint.js';
import type { Stored } from '../../nn/checkpoints/state.js';
import {
  FEATURE_KINDS,
  type Feature,
  MAX_COLUMNS,
  numericTable,
  type Schema,
  TASKS,
  type Table,
} from './data/examples.js';
import type { Standardisation } from './data/standardise.js';
import { type Epoch, MEASURES } from './objective.js';
import { MAX_WIDTH, MODELS, PRECISIONS, type Settings } from './settings.js';

export interface Weights {
  readonly schema: Schema;
  readonly standardisation: Standardisation;
  /** Of a regression's label. */
  readonly target?: Standardisation;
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
const FORMAT_VERSION = 2;

export function saveWeights(path: string, weights: Weights): Promise<void> {
  const { schema, standardisation, target, settings, history } = weights;
  const { table } = schema;
  const column = (data: Float64Array): StoredTensor => ({ dtype: 'f64', shape: [data.length], data });
  const series = (key: string): [string, StoredTensor] => [
    `history.${key}`,
    column(Float64Array.from(history, (epoch) => epoch[key as keyof Epoch])),
  ];
  const scaling = (name: string, by: Standardisation | undefined): [string, StoredTensor][] =>
    by ? (['mean', 'scale'] as const).map((key) => [`${name}.${key}`, column(by[key])]) : [];
  return writeSafetensors(path, {
    tensors: new Map([
      ...scaling('input', standardisation),
      ...scaling('target', target),
      ...MEASURES[schema.task].map(series),
      ...weights.tensors,
    ]),
    metadata: {
      format: FORMAT,
      formatVersion: String(FORMAT_VERSION),
      model: settings.model,
      task: schema.task,
      inputShape: JSON.stringify(schema.shape),
      classes: JSON.stringify(schema.classes),
      ...(table && {
        table: JSON.stringify(table),
        features: JSON.stringify(table.features.map(({ name }) => name)),
        label: table.label.name,
        labelPosition: String(table.features.filter(({ position }) => position < table.label.position).length),
      }),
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
    [value.penalty, value.leastNoise].every((factor) => factor === undefined || typeof factor === 'number') &&
    isSizes(shape) &&
    shape.length === 3
  );
}

function isFeature(value: unknown): value is Feature {
  if (!isObject(value)) return false;
  const { name, position, kind, flagged = false, categories, unit = '', gapWords = [], dateOrder = 'dayFirst' } = value;
  return (
    isTexts([name, unit]) &&
    isCount(position) &&
    FEATURE_KINDS.some((one) => one === kind) &&
    typeof flagged === 'boolean' &&
    (kind === 'category' ? isTexts(categories) : categories === undefined) &&
    (dateOrder === 'dayFirst' || dateOrder === 'monthFirst') &&
    isTexts(gapWords)
  );
}

function isTable(value: unknown): value is Table {
  if (!isObject(value)) return false;
  const { features, label, columns } = value;
  if (!Array.isArray(features) || !features.every(isFeature) || !isObject(label) || !isCount(columns)) return false;
  const positions = [...features, label].map(({ position }) => position);
  return (
    typeof label.name === 'string' &&
    columns <= MAX_COLUMNS &&
    positions.every((position) => isCount(position) && position < columns) &&
    new Set(positions).size === positions.length
  );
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
    const value = tryJson(metadata[name]);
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
  const task = metadata.formatVersion === '1' ? 'classification' : TASKS.find((one) => one === metadata.task);
  if (task === undefined) throw damaged('task');
  const readTable = (): Table | undefined => {
    if (!('features' in metadata)) return undefined;
    if (metadata.formatVersion !== '1') return field('table', isTable, ({ features }) => features.length === width);
    // Format 1 had only columns of numbers, and did not record the columns that it left out.
    const names = field('features', isTexts, ({ length }) => length === width);
    const labelPosition = field('labelPosition', isCount, (at) => at <= width);
    return numericTable(names, metadata.label ?? 'label', labelPosition);
  };
  const scaling = (name: string, length: number): Standardisation => ({
    mean: column(`${name}.mean`, length),
    scale: column(`${name}.scale`, length),
  });
  const series = MEASURES[task].map((key) => [key, column(`history.${key}`, epochs)] as const);
  const epochAt = (i: number): unknown => Object.fromEntries(series.map(([key, values]) => [key, values[i]]));
  const classes = field('classes', isTexts, ({ length }) => (task === 'regression' ? length === 0 : length > 1));
  return {
    schema: { shape, task, classes, table: readTable() },
    standardisation: scaling('input', width),
    target: task === 'regression' ? scaling('target', 1) : undefined,
    fingerprint: metadata.data,
    settings,
    step,
    steps,
    history: Array.from({ length: epochs }, (_, i) => epochAt(i) as Epoch),
    tensors,
  };
}
