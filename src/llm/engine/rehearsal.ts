// Runs empty steps for crowds of every size, so that their kernels are compiled and their graphs built before a generation needs them.

import type { Config } from '../models/config.js';
import type { Section } from '../sampling/words.js';
import { bucketOf, planStep } from './plan.js';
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

/** It stops soon after `isWanted` turns false. */
export async function rehearse(
  runner: Runner,
  limits: Limits,
  { vocabulary, cacheDType }: Config,
  isWanted: () => boolean,
): Promise<void> {
  const { pageTokens } = limits;
  for (const [rows, length, prompt] of shapesOf(limits)) {
    if (!isWanted()) return;
    const sequence = { tokens: [], slot: 0, length };
    const pages = Array(Math.ceil(length / pageTokens)).fill({ index: 0 });
    const chunkOf = (count: number): Chunk => ({ sequence, pages, start: length - count, count }) as unknown as Chunk;
    const chunks = [...Array(rows).fill(chunkOf(1)), ...(prompt > 0 ? [chunkOf(prompt)] : [])];
    const plan = planStep(chunks, pageTokens, vocabulary, true, cacheDType !== undefined);
    const set = ({ start, length }: Section, value: number): unknown => plan.data.fill(value, start, start + length);
    set(plan.layout.ids, 0);
    set(plan.layout.positions, -1);
    set(plan.layout.lengths, 0);
    await (await runner.send(plan)).sampled;
  }
}
