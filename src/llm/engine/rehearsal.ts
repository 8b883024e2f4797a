// Compiles the kernels that crowds of every size will need, so that no step has to wait for a compiler. It runs empty steps on a
// stream and a cache of its own, which hold up no generation.

import type { Network } from '../models/network.js';
import { bucketOf, planStep } from './plan.js';
import { Runner } from './runner.js';
import type { Chunk } from './scheduler.js';
import type { Sizing } from './sizing.js';

/** Attention's kernels depend on how long the rows are, and on the size of a prompt's chunk. */
const [SHORT, LONG] = [512, 4096];
const CHUNKS = [16, 128, 512];

type Shape = readonly [rows: number, length: number, prompt: number];

/** The likeliest come first. */
function shapesOf({ slots }: Sizing): Shape[] {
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

/** Resolves when all is compiled, or soon after `isWanted` turns false. */
export async function rehearse(network: Network, sizing: Sizing, isWanted: () => boolean): Promise<void> {
  const { pageTokens } = sizing;
  const runner = new Runner(network, sizing, 1);
  try {
    for (const [rows, length, prompt] of shapesOf(sizing)) {
      if (!isWanted()) return;
      const sequence = { tokens: [], slot: 0, length };
      const pages = Array(Math.ceil(length / pageTokens)).fill({ index: 0 });
      const chunkOf = (count: number) => ({ sequence, pages, start: length - count, count }) as unknown as Chunk;
      const chunks = [...Array(rows).fill(chunkOf(1)), ...(prompt > 0 ? [chunkOf(prompt)] : [])];
      const plan = planStep(chunks, pageTokens, network.config.vocabulary, true);
      const { ids, positions, lengths } = plan.layout;
      for (const [{ start, length }, value] of [
        [ids, 0],
        [positions, -1],
        [lengths, 0],
      ] as const)
        plan.data.fill(value, start, start + length);
      await (await runner.send(plan)).sampled;
    }
  } finally {
    runner.free();
  }
}
