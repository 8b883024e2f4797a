// Lays out a step that speculates. The host knows only bounds on its rows' positions, so the device does the rest.

import { bucketOf, columnBucketOf, type Layout, widenedOf } from '../engine/plan.js';
import type { Chunk } from '../engine/scheduler.js';
import { type Draw, planSampling, type SamplingPlan } from '../sampling/sampler.js';
import { type Section, Words } from '../sampling/words.js';
import { OWN } from './kernels.js';

export interface WideLayout {
  /** With padding. */
  readonly rows: number;
  readonly width: number;
  readonly columns: number;
  /** This section is the first. */
  readonly records: Section;
  readonly table: Section;
  readonly widened?: Layout['widened'];
  /** The words that the sections above take. */
  readonly words: number;
}

export interface WidePlan {
  readonly data: Int32Array;
  readonly layout: WideLayout;
  /** It has `width` rows of logits for each row. */
  readonly sampling: SamplingPlan;
  readonly chunks: readonly Chunk[];
}

/** Each chunk is a single token and its drafts. `padded` and `narrow` are as for `planStep`. */
export function planWideStep(
  chunks: readonly Chunk[],
  width: number,
  pageTokens: number,
  vocabulary: number,
  padded: boolean,
  narrow: boolean,
): WidePlan {
  const rows = padded ? bucketOf(chunks.length) : chunks.length;
  const pagesOf = ({ start, drafts = 0, sequence }: Chunk): number =>
    Math.floor(Math.min(start + drafts, sequence.lastPosition) / pageTokens) + 1;
  const used = Math.max(...chunks.map(pagesOf));
  const columns = padded ? columnBucketOf(used) : used;
  const records = new Int32Array(rows * OWN.OWN_RECORD);
  const table = new Int32Array(rows * columns);
  const draws: (Draw | undefined)[] = Array(rows * width).fill(undefined);
  for (const [index, chunk] of chunks.entries()) {
    const { sequence, pages, start, drafts = 0, isUnsure, mask } = chunk;
    const { sampling, row, slot, promptLength } = sequence;
    const at = index * OWN.OWN_RECORD;
    records[at + OWN.OWN_SLOT] = slot;
    records[at + OWN.START] = isUnsure ? -1 : start;
    records[at + OWN.TOKEN] = sequence.tokens[start] ?? -1;
    records[at + OWN.COUNT] = 1 + drafts;
    records[at + OWN.LAST] = sequence.lastPosition;
    const tableStart = index * columns;
    for (let i = 0, count = pagesOf(chunk); i < count; i++) table[tableStart + i] = pages[i].index;
    for (let i = 0; i <= drafts && chunk.samples; i++)
      draws[index * width + i] = { sampling, row, slot: -1, promptLength, length: start + i + 1, tableStart, mask };
  }
  const words = new Words();
  const layout: WideLayout = {
    ...{ rows, width, columns, records: words.add(records), table: words.add(table) },
    ...(narrow && !padded && { widened: widenedOf(table, 0, columns, words) }),
    words: words.length,
  };
  const sampling = planSampling(draws, vocabulary, words);
  return { data: words.join(), layout, sampling, chunks };
}
