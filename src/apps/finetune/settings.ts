// The settings of a fine-tuning run, their defaults, and the rows that they make of the data.

import { InputError, printable } from '../../io/errors.js';
import type { LoadOptions, Model } from '../../llm/index.js';
import type { Document } from './documents.js';
import { holdOut, Rows } from './packing.js';

/** Each but the model is named as its option is. */
export interface Settings {
  /** A folder's absolute path, or a name on the Hub. */
  readonly model: string;
  readonly full: boolean;
  /** Those of a new adapter. */
  readonly rank?: number;
  readonly alpha?: number;
  readonly quantize?: LoadOptions['quantize'];
  /** That of the matmuls. */
  readonly dtype: Model['dtype'];
  readonly steps: number;
  /** The rows in a step, over all ranks. */
  readonly batch: number;
  /** The most tokens in a row. */
  readonly length: number;
  readonly lr: number;
  readonly seed: number;
  readonly 'held-out': number;
}

export const USUAL = {
  rank: 16,
  length: 1024,
  heldOut: 0.05,
  lr: { lora: 2e-4, full: 2e-5 },
  batch: { cpu: 1, gpu: 8 },
};
/** Little data is passed over up to this often, to reach so many steps. */
const SHORT_RUN = { passes: 3, steps: 100, leastSteps: 20 };

export interface Data {
  readonly train: Rows;
  readonly heldOut: Rows;
  /** How many documents were longer than a row. */
  readonly cut: number;
}

export interface Plan {
  readonly settings: Settings;
  readonly data: Data;
  /** The rows in a step over all ranks, which is less than the batch if the data is. */
  readonly rows: number;
}

export function planRun(
  path: string,
  examples: readonly (readonly Document[])[],
  given: Partial<Settings> & Pick<Settings, 'model' | 'full' | 'dtype'>,
  { config }: Model,
  { ranks, onCpu }: { ranks: number; onCpu: boolean },
): Plan {
  const { length = Math.min(USUAL.length, config.context), seed = 0, 'held-out': share = USUAL.heldOut } = given;
  const { batch = ranks * USUAL.batch[onCpu ? 'cpu' : 'gpu'], lr = USUAL.lr[given.full ? 'full' : 'lora'] } = given;
  const most = Math.min(length, config.context);
  for (const { tokens, targets } of examples.flat()) {
    const unknown = [tokens, targets].map((ids) => ids.find((id) => id >= config.vocabulary)).find(Boolean);
    if (unknown === undefined) continue;
    throw new InputError(
      `The tokenizer gives ${printable(path)} the token ${unknown}, but the model has only ${config.vocabulary}. They do not belong together.`,
    );
  }
  const split = holdOut(examples, share, seed);
  const [train, heldOut] = [new Rows(split.train, most, ranks), new Rows(split.heldOut, most)];
  if (train.count === 0) throw new InputError(`${printable(path)} has too few tokens to learn from.`);
  const rows = Math.min(batch, ranks * Math.max(1, Math.floor(train.count / ranks)));
  const pass = Math.ceil(train.count / rows);
  const { steps = Math.max(pass, Math.min(SHORT_RUN.passes * pass, SHORT_RUN.steps), SHORT_RUN.leastSteps) } = given;
  const cut = examples.flat().filter(({ tokens }) => tokens.length > most).length;
  return {
    settings: { ...given, steps, batch, length, lr, seed, 'held-out': share },
    data: { train, heldOut, cut },
    rows,
  };
}
