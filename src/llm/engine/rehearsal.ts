// Runs empty steps for crowds of every size, so that their kernels are compiled and their graphs built before a generation needs them.

import type { Config } from '../models/config.js';
import type { Section } from '../sampling/words.js';
import { MOST_ROWS, WIDEST, WIDTHS } from '../speculation/governor.js';
import { planWideStep } from '../speculation/plan.js';
import { bucketOf, type Plan, planStep } from './plan.js';
import type { Runner } from './runner.js';
import type { Chunk, Limits } from './scheduler.js';

/** Attention's kernels depend on how long the rows are, and on the size of a prompt's chunk. */
const [SHORT, LONG] = [512, 4096];
const CHUNKS = [16, 128, 512];

type Shape = readonly [rows: number, length: number, prompt: number];

/** The likeliest come first. */
function shapesOf({ slots }: Limits): Shape[] {
  const buckets = [...new Set(Array.from({ length: slots }, (_, i) => bucketOf(i + 1)))];
  const some = buckets.filter((rows) => Number.isInteger(Math.log2(rows)) && rows <= 64);
  return [
    ...buckets.flatMap((rows, i): Shape[] => [
      [rows, SHORT, 0],
      ...(some.includes(rows) ? [[rows, SHORT, CHUNKS[i % CHUNKS.length]] as const] : []),
    ]),
    ...CHUNKS.map((prompt): Shape => [0, LONG, prompt]),
    ...some.map((rows): Shape => [rows, LONG, 0]),
  ];
}

/** Each width for each crowd that may speculate, and the widest for a long row. */
const WIDE_SHAPES = [
  ...WIDTHS.slice(1)
    .toReversed()
    .flatMap((width) => Array.from({ length: Math.log2(MOST_ROWS) + 1 }, (_, i) => [2 ** i, SHORT, width] as const)),
  [1, LONG, WIDEST] as const,
];

function fill(data: Int32Array, { start, length }: Section, value: number): void {
  data.fill(value, start, start + length);
}

/** It stops soon after `isWanted` turns false. */
export async function rehearse(
  runner: Runner,
  limits: Limits,
  { vocabulary, cacheDType }: Config,
  isWanted: () => boolean,
  speculates: boolean,
): Promise<void> {
  const { pageTokens } = limits;
  const narrow = cacheDType !== undefined;
  const chunkOf = (length: number, count: number): Chunk => {
    const sequence = { tokens: [], slot: 0, length, lastPosition: length };
    const pages = Array(Math.ceil(length / pageTokens)).fill({ index: 0 });
    return { sequence, pages, start: length - count, count } as unknown as Chunk;
  };
  const emptyPlan = (chunks: readonly Chunk[], narrow: boolean): Plan => {
    const plan = planStep(chunks, pageTokens, vocabulary, true, narrow);
    fill(plan.data, plan.layout.ids, 0);
    fill(plan.data, plan.layout.positions, -1);
    fill(plan.data, plan.layout.lengths, 0);
    return plan;
  };
  for (const [rows, length, prompt] of shapesOf(limits)) {
    if (!isWanted()) return;
    const chunks = [...Array(rows).fill(chunkOf(length, 1)), ...(prompt > 0 ? [chunkOf(length, prompt)] : [])];
    if (rows <= 1 && prompt > 0 && limits.draftContext !== undefined) await runner.catchUp(emptyPlan(chunks, false));
    await (await runner.send(emptyPlan(chunks, narrow))).sampled;
  }
  for (const [rows, length, width] of speculates ? WIDE_SHAPES : []) {
    if (!isWanted()) return;
    const plan = planWideStep(Array(rows).fill(chunkOf(length, 1)), width, pageTokens, vocabulary, true, narrow);
    fill(plan.data, plan.layout.records, 0);
    // All these rows have one slot, which only the first may write.
    await (await runner.speculate({ ...plan, chunks: plan.chunks.slice(0, 1) })).sampled;
  }
}
