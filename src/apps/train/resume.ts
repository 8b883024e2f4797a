// Checks that a run is resumed with the options and the data that it began with.

import { existsSync } from 'node:fs';
import { InputError, printable } from '../../io/errors.js';
import type { Settings } from './settings.js';
import { loadWeights, type Weights } from './weights.js';

const show = (value: unknown): string => printable(String(value)) || '0';

export async function loadToResume(path: string, given: Partial<Settings>, ranks: number): Promise<Weights> {
  if (!existsSync(path)) {
    throw new InputError(
      `There is no ${printable(path)} to resume. Name the checkpoint with --out, or leave out --resume.`,
    );
  }
  const weights = await loadWeights(path);
  const { settings, steps, schema } = weights;
  if (settings.batch % ranks !== 0) {
    throw new InputError(
      `${printable(path)} was trained with batches of ${settings.batch} rows, which ${ranks} ranks cannot share equally.`,
    );
  }
  const used = {
    ...settings,
    label: settings.label ?? schema.table?.label.name,
    task: schema.task,
    shape: schema.shape,
  };
  for (const [name, value] of Object.entries(given)) {
    const saved = used[name as keyof Settings];
    // A batch of more than all the rows was cut down to them.
    const wasCut = name === 'batch' && steps === settings.epochs && Number(value) > settings.batch;
    if (value === undefined || show(value) === show(saved) || wasCut) continue;
    const [before, now] = [saved, value].map((one) => show(name === 'batch' ? Number(one) / ranks : one));
    throw new InputError(
      `${printable(path)} was trained with ${saved === undefined ? `no --${name}` : `--${name} ${before}`}, not ${now}. ` +
        `Leave out --${name} to go on with that run, or --resume to start a new one.`,
    );
  }
  return weights;
}

export function checkSameData(path: string, weights: Weights, fingerprint: string): void {
  if (weights.fingerprint === fingerprint) return;
  throw new InputError(
    `${printable(path)} was trained on other data. Give the same rows in the same order, or leave out --resume to start a new run.`,
  );
}
