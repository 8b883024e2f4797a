// Each row's sampling settings, as a record of 32-bit words that the kernels read.

import type { Thread } from '../../index.js';
import type { Numbers } from '../kernels/epilogues.js';

/** Where each field is in a row's record, and the record's length. Those up to `FREQUENCY` are floats. */
export const FIELDS = {
  ...{ TEMPERATURE: 0, TOP_P: 1, MIN_P: 2, REPETITION: 3, PRESENCE: 4, FREQUENCY: 5 },
  /** 0 keeps every token. */
  TOP_K: 6,
  ...{ SEED_LOW: 7, SEED_HIGH: 8, ROW: 9 },
  /** The tokens so far, with the prompt. */
  LENGTH: 10,
  PROMPT_LENGTH: 11,
  /** Where the chosen token is kept for the next step, or -1 if it is not wanted. */
  SLOT: 12,
  /** Where the row's pages start in the page table, or -1 if it has no penalty. */
  TABLE: 13,
  /** Where its grammar's mask starts among the masks, or -1. */
  MASK: 14,
  RECORD: 16,
} as const;

export function floatAt(t: Thread, words: Numbers, index: number): number {
  return t.bitcast(words[index], 'f32');
}
