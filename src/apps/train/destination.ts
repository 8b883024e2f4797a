// Where a run saves. Weights that an earlier run left are replaced only by a run that has finished well.

import { existsSync, statSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { extname } from 'node:path';
import { InputError, printable } from '../../io/errors.js';
import type { FileKind } from '../../io/outputs.js';
import { lossOfGuessing } from './objective.js';
import { saveWeights, type Weights } from './weights.js';

/** A last epoch whose loss is this many times that of a blind guess has blown up, although it is finite. */
const DIVERGED_FROM_GUESSES = 10;

export const WEIGHTS_FILE: FileKind = {
  name: 'weights from freshet train',
  matches: (head) => head[8] === 0x7b && /"format"\s*:\s*"freshet-classifier"/.test(head.toString('latin1')),
};

/** `digits.safetensors` gives `digits.unfinished.safetensors`. */
export function unfinishedPath(path: string): string {
  const extension = extname(path);
  return `${path.slice(0, path.length - extension.length)}.unfinished${extension}`;
}

export class Destination {
  /** Where the run is kept until it has finished, and so what `--resume` reads. */
  readonly progress: string;
  readonly #out: string;

  constructor(out: string, resumes: boolean) {
    const beside = unfinishedPath(out);
    const holdsOtherRun = !resumes && Boolean(statSync(out, { throwIfNoEntry: false })?.size);
    this.progress = holdsOtherRun || existsSync(beside) ? beside : out;
    this.#out = out;
  }

  async save(weights: Weights): Promise<void> {
    const { progress } = this;
    if (progress === this.#out || weights.step < weights.steps) return saveWeights(progress, weights);
    const blewUp = this.#blewUp(weights);
    await saveWeights(blewUp ? progress : this.#out, weights);
    if (blewUp) throw blewUp;
    await rm(progress, { force: true });
  }

  #blewUp({ history, schema, settings }: Weights): InputError | undefined {
    const { loss } = history[history.length - 1];
    if (loss <= DIVERGED_FROM_GUESSES * lossOfGuessing(schema) || !existsSync(this.#out)) return undefined;
    return new InputError(
      `Training diverged: the last epoch's loss is ${loss.toPrecision(3)}. ${printable(this.#out)} is as it was, and ` +
        `this run's weights are in ${printable(this.progress)}. Try an --lr below ${settings.lr}.`,
    );
  }
}
