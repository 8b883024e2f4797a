// The layout of a thread's scratch memory during attention, on which the kernels and their callers agree.

import { GROUP_BYTES, LINE_BYTES } from '../matmul/layout.js';
import { SCRATCH_BYTES } from '../pool/board.js';

/** Each query of a block has a record. These are the offsets of its fields: four i32, and then wide floats. */
export const RECORD = {
  /** The query sees `count` of the columns in its row of scores, from `start`. */
  start: 0,
  count: 4,
  /** The addresses of the first of those in the mask, and in the scores' gradient. */
  mask: 8,
  kept: 12,
  highest: 16,
  /** The sum of exp(score - highest). */
  total: 24,
  /** What the query's row is to be multiplied by. */
  factor: 32,
  /** The dot product of the query's output with that output's gradient. */
  dot: 40,
  bytes: 48,
} as const;

/** The scratch starts with the soft cap, and then has room for each kernel's constants. */
export const FRAME = { cap: 0, constants: 16, records: 512 } as const;

/** The most queries that share one copy of a block of keys. */
const BLOCK_QUERIES = 128;
/** The most queries whose scores are held at once. A strip skips the keys that none of its queries sees. */
const STRIP_QUERIES = 32;
/** Up to this many queries in a pair, keys and values are read where they lie. Both passes take them as one strip. */
export const THIN_QUERIES = 8;
const BLOCK_KEYS = 128;
/** Keys that are read in place come from memory faster in longer runs. This is the length of a row of their scores. */
const THIN_SCORE_BYTES = 4096;
/** A transposed tile may add zeros to this many rows past a block's last key. */
const SPARE_ROWS = 3;

/**
 * The sizes of blocks, and the offsets of the matrices in scratch, all of which are widened and stored by rows. `pitch`
 * is that of the left operands: the queries, the output's gradient, and the strips.
 */
export const LAYOUT_FIELDS = [
  ...['blockQueries', 'stripQueries', 'blockKeys', 'pitch', 'transposedPitch', 'keyPitch', 'valuePitch'],
  ...['queriesAt', 'scoresAt', 'keysTransposedAt', 'valuesAt', 'sumsAt'],
  ...['gradsAt', 'slopesAt', 'bendsAt', 'valuesTransposedAt', 'keysAt', 'keySumsAt', 'valueSumsAt'],
] as const;
export type Layout = Readonly<Record<(typeof LAYOUT_FIELDS)[number], number>>;

/** An odd number of cache lines, so that rows do not compete for one set of the cache. */
const pitchOf = (bytes: number): number => (Math.ceil(bytes / LINE_BYTES) | 1) * LINE_BYTES;

/** The largest blocks that fit. `isThin` says that keys and values are read in place, for a few queries. */
export function layoutOf(
  size: number,
  valueSize: number,
  wideBytes: number,
  isGradient: boolean,
  isThin: boolean,
): Layout {
  const mostKeys = isThin && !isGradient ? THIN_SCORE_BYTES / wideBytes : BLOCK_KEYS;
  const mostQueries = isThin ? THIN_QUERIES : isGradient ? STRIP_QUERIES : BLOCK_QUERIES;
  // The kernels have this pitch written in, so heads of similar sizes share one.
  const pitch = 2 ** Math.ceil(Math.log2(Math.max(size, valueSize, mostKeys) * wideBytes)) + LINE_BYTES;
  const [keyPitch, valuePitch] = [size, valueSize].map((length) => pitchOf(length * wideBytes));
  for (let [blockQueries, blockKeys] = [mostQueries, mostKeys]; ; ) {
    const stripQueries = Math.min(STRIP_QUERIES, blockQueries);
    const transposedPitch = pitchOf(blockKeys * wideBytes + GROUP_BYTES);
    let end = FRAME.records + BLOCK_QUERIES * RECORD.bytes;
    const place = (bytes: number, isNeeded: boolean = true): number => {
      const at = end;
      if (isNeeded) end += bytes;
      return at;
    };
    const layout = {
      ...{ blockQueries, stripQueries, blockKeys, pitch, transposedPitch, keyPitch, valuePitch },
      queriesAt: place(blockQueries * pitch),
      scoresAt: place(stripQueries * pitch),
      keysTransposedAt: place(size * transposedPitch, !isThin),
      valuesAt: place(blockKeys * (isThin ? GROUP_BYTES : valuePitch), !isGradient),
      sumsAt: place(blockQueries * valuePitch, !isGradient),
      gradsAt: place(stripQueries * pitch, isGradient),
      slopesAt: place(stripQueries * pitch, isGradient),
      bendsAt: place(stripQueries * pitch, isGradient),
      valuesTransposedAt: place(valueSize * transposedPitch, isGradient && !isThin),
      keysAt: place(blockKeys * (isThin ? GROUP_BYTES : keyPitch), isGradient),
      keySumsAt: place((blockKeys + SPARE_ROWS) * keyPitch, isGradient),
      valueSumsAt: place((blockKeys + SPARE_ROWS) * valuePitch, isGradient),
    };
    if (end <= SCRATCH_BYTES) return layout;
    if (blockQueries > blockKeys) blockQueries /= 2;
    else blockKeys /= 2;
  }
}
