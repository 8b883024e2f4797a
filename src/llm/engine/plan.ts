// Lays a step out as arrays of integers, which reach the device in one upload.

import { getOrInsert } from '../../base/containers/memoise.js';
import { planSampling, type SamplingPlan } from '../sampling/sampler.js';
import { type Section, Words } from '../sampling/words.js';
import type { Chunk } from './scheduler.js';

/** Chunks of several tokens attend as tiles of up to this many queries, so that one call serves chunks of any lengths. */
const TILE_QUERIES = 128;
/** On a GPU, page tables have at least this many columns, and then four times as many at each step up. */
const LEAST_COLUMNS = 8;
/** With this many single tokens, attention does not depend on the columns, so one graph serves the two narrowest tables. */
const CROWD = 32;

/**
 * The tokens of a step are in one flat list. Chunks of a single token come first. Each of those, and then each tile of the
 * other chunks, is a row of attention, with a length and a page table.
 */
export interface Layout {
  /** With padding, like `singles`. */
  readonly tokens: number;
  readonly singles: number;
  readonly tiles: number;
  readonly tileQueries: number;
  readonly columns: number;
  /** For each token: its id, or -1 minus the slot where the device has it. This section is the first. */
  readonly ids: Section;
  /** For each token: its position, or -1 for padding; and the page that gets its key and value. */
  readonly positions: Section;
  readonly pages: Section;
  /** For each token, the length of its sequence. */
  readonly totals: Section;
  /** For each row of attention. */
  readonly lengths: Section;
  readonly table: Section;
  /** For each tile, the position of its first query. */
  readonly offsets: Section;
  /** The token for each query of each tile, and the query for each token that is not single. Absent if those are the same. */
  readonly moves?: { readonly gather: Section; readonly scatter: Section };
  /** Each chunk's last token. Absent if every token is a chunk. */
  readonly lasts?: Section;
  /** For an fp8 cache: the pages that rows of attention from `firstRow` on read, and a table like `table` of places in that list. */
  readonly widened?: { readonly firstRow: number; readonly pages: Section; readonly table: Section };
  /** The words that the sections above take. */
  readonly words: number;
}

export interface Plan {
  readonly data: Int32Array;
  readonly layout: Layout;
  readonly sampling: SamplingPlan;
  /** For each token whose position only the device knows: its index, its slot, and its sequence's last position. */
  readonly unsure?: Section;
  /** In the order of the step's logits. */
  readonly chunks: readonly Chunk[];
}

const powerOfTwoFrom = (count: number): number => 2 ** Math.ceil(Math.log2(count));

/** Each count of tokens needs kernels, library plans and a graph of its own, so a GPU gets few different ones. */
export function bucketOf(count: number): number {
  if (count <= 16) return powerOfTwoFrom(count);
  const unit = Math.max(16, Math.min(128, powerOfTwoFrom(count) / 8));
  return Math.ceil(count / unit) * unit;
}

export const columnBucketOf = (count: number): number =>
  LEAST_COLUMNS * 4 ** Math.max(0, Math.ceil(Math.log2(count / LEAST_COLUMNS) / 2));

export function widenedOf(table: Int32Array, firstRow: number, columns: number, words: Words): Layout['widened'] {
  const places = new Map<number, number>();
  const own = table.map((page, at) => (at < firstRow * columns ? 0 : getOrInsert(places, page, () => places.size)));
  return { firstRow, pages: words.add(Int32Array.from(places.keys())), table: words.add(own) };
}

/**
 * `padded` rounds the step's sizes up to buckets. If the cache is `narrow`, only a GPU's single tokens attend to it in place, and the
 * pages that others read are widened first.
 */
export function planStep(
  given: readonly Chunk[],
  pageTokens: number,
  vocabulary: number,
  padded: boolean,
  narrow = false,
): Plan {
  const [short, long] = [given.filter(({ count }) => count === 1), given.filter(({ count }) => count > 1)];
  // Attention deals its rows out in turn, which gives its blocks even shares if the longest come first.
  const chunks = [...short.sort((a, b) => b.start - a.start), ...long];
  const pad = padded ? bucketOf : (count: number) => count;
  const tokens = pad(chunks.reduce((sum, { count }) => sum + count, 0));
  const singles = long.length > 0 ? short.length : tokens;
  const isMoved = long.length > 0 && chunks.length > 1;
  const longest = Math.max(1, ...long.map(({ count }) => count));
  const tileQueries = isMoved ? Math.min(TILE_QUERIES, pad(longest)) : tokens;
  const tiles = long.reduce((sum, { count }) => sum + Math.ceil(count / tileQueries), 0);
  const used = Math.max(...chunks.map(({ start, count }) => Math.ceil((start + count) / pageTokens)));
  const columns = padded
    ? columnBucketOf(singles < CROWD || tiles > 0 ? used : Math.max(used, 4 * LEAST_COLUMNS))
    : used;

  const [ids, pages, totals, scatter] = [0, 1, 2, 3].map(() => new Int32Array(tokens));
  const positions = new Int32Array(tokens).fill(-1);
  const lengths = new Int32Array(singles + tiles);
  const table = new Int32Array((singles + tiles) * columns);
  const [offsets, gather] = [new Int32Array(tiles), new Int32Array(tiles * tileQueries)];
  const lasts = new Int32Array(pad(chunks.length));
  const tableRows: number[] = [];
  let [token, row] = [0, 0];
  for (const [index, { sequence, pages: own, start, count, samples }] of chunks.entries()) {
    totals.fill(samples ? start + count : sequence.length, token, token + count);
    for (let i = 0; i < count; i++) {
      const position = start + i;
      ids[token + i] = sequence.tokens[position] ?? -1 - sequence.slot;
      positions[token + i] = position;
      pages[token + i] = own[Math.floor(position / pageTokens)].index;
      scatter[token + i] = count === 1 ? 0 : (row - singles) * tileQueries + i;
    }
    for (let first = 0; first < count; first += tileQueries, row++) {
      lengths[row] = start + Math.min(count, first + tileQueries);
      for (let i = 0; i * pageTokens < lengths[row]; i++) table[row * columns + i] = own[i].index;
      if (count === 1) continue;
      offsets[row - singles] = start + first;
      for (let i = 0; i < tileQueries; i++)
        gather[(row - singles) * tileQueries + i] = token + Math.min(first + i, count - 1);
    }
    token += count;
    lasts[index] = token - 1;
    tableRows.push(row - 1);
  }

  const words = new Words();
  const layout: Layout = {
    ...{ tokens, singles, tiles, tileQueries, columns },
    ...{ ids: words.add(ids), positions: words.add(positions), pages: words.add(pages), totals: words.add(totals) },
    ...{ lengths: words.add(lengths), table: words.add(table), offsets: words.add(offsets) },
    ...(isMoved && { moves: { gather: words.add(gather), scatter: words.add(scatter) } }),
    ...(long.length > 0 && { lasts: words.add(lasts) }),
    ...(narrow && (tiles > 0 || !padded) && { widened: widenedOf(table, padded ? singles : 0, columns, words) }),
    words: words.length,
  };
  const draws = chunks.map(({ sequence, start, count, samples, mask }, index) => {
    const { sampling, row, slot, promptLength } = sequence;
    const tableStart = tableRows[index] * columns;
    return samples ? { sampling, row, slot, promptLength, length: start + count, tableStart, mask } : undefined;
  });
  const sampling = planSampling(draws, vocabulary, words);
  const entries = chunks.flatMap(({ isUnsure, sequence }, i) =>
    isUnsure ? [i, sequence.slot, sequence.lastPosition] : [],
  );
  const unsure = entries.length > 0 ? words.add(Int32Array.from(entries)) : undefined;
  return { data: words.join(), layout, sampling, unsure, chunks };
}
