// Checks that a run is resumed with the options and the data that it began with.

import { existsSync } from 'node:fs';
import { InputError, printable } from '../../io/errors.js';
import type { Settings } from './settings.js';
import { loadWeights, type Weights } from './weights.js';

const show = (value: unknown): string => printable(String(value)) || '0';

/** Throws if an option that is given differs from what the run at `path` used. Both batches are those of all ranks. */
export function refuseChanged(path: string, used: { readonly batch: number }, given: object, ranks: number): void {
  if (used.batch % ranks !== 0) {
    throw new InputError(
      `${printable(path)} was trained with batches of ${used.batch} rows, which ${ranks} ranks cannot share equally.`,
    );
  }
  for (const [name, value] of Object.entries(given)) {
    const saved: unknown = used[name as 'batch'];
    if (value === undefined || show(value) === show(saved)) continue;
    const [before, now] = [saved, value].map((one) => show(name === 'batch' ? Number(one) / ranks : one));
    const was = saved === undefined || saved === false ? `no --${name}` : `--${name} ${before}`;
    throw new InputError(
      `${printable(path)} was trained with ${was}${value === true ? '' : `, not ${now}`}. ` +
        `Leave out --${name} to go on with that run, or --resume to start a new one.`,
    );
  }
}

export async function loadToResume(path: string, given: Partial<Settings>, ranks: number): Promise<Weights> {
  if (!existsSync(path)) {
    throw new InputError(
      `There is no ${printable(path)} to resume. Name the checkpoint with --out, or leave out --resume.`,
    );
  }
  const weights = await loadWeights(path);
  const { settings, steps, schema } = weights;
  const used = {
    ...settings,
    label: settings.label ?? schema.table?.label.name,
    task: schema.task,
    shape: schema.shape,
  };
  // A batch of more than all the rows was cut down to them.
  const wasCut = steps === settings.epochs && Number(given.batch) > settings.batch;
  refuseChanged(path, used, wasCut ? { ...given, batch: undefined } : given, ranks);
  return weights;
}

export function checkSameData(
  path: string,
  { fingerprint: saved }: Pick<Weights, 'fingerprint'>,
  fingerprint: string,
): void {
  if (saved === fingerprint) return;
  throw new InputError(
    `${printable(path)} was trained on other data. Give the same rows in the same order, or leave out --resume to start a new run.`,
  );
}
