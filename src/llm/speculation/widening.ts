// Adds drafts to a step that the scheduler has chosen, and keeps the account of which tokens a draft model has seen.

import type { Page } from '../engine/pages.js';
import type { Chunk, Limits, Step } from '../engine/scheduler.js';
import type { Sequence } from '../engine/sequence.js';
import { type Governor, MOST_ROWS } from './governor.js';

const isDecoding = ({ count, samples, start }: Chunk): boolean => count === 1 && samples && start > 0;

/** The most drafts that a row could have, given the pages. A grammar's mask is known for only one token, so it allows none. */
function roomOf(
  { sequence, start, mask }: Chunk,
  { recomputeAfter = Infinity, draftContext = Infinity }: Limits,
): number {
  if (mask || !sequence.maySpeculate) return 0;
  const beforeRecompute = start < recomputeAfter ? recomputeAfter - 1 - start : Infinity;
  return Math.min(sequence.lastPosition - (sequence.sent - 1), draftContext - start, beforeRecompute);
}

/** Notes which of a sequence's pages the draft model has, for those who share them. Its first `sure` tokens are final. */
export function markDrafted({ pages, drafted }: Sequence, sure: number, pageTokens: number): void {
  for (let i = 0; (i + 1) * pageTokens <= Math.min(drafted, sure); i++) pages[i].isDrafted = true;
}

/** Gives the draft model what it lacks of these rows, as far as a step's tokens go. Returns whether that is all. */
function catchUp(chunks: readonly Chunk[], step: Step, { stepTokens, pageTokens }: Limits): boolean {
  let room = stepTokens;
  for (const { sequence, pages, start: newest } of chunks) {
    let start = sequence.drafted;
    while (pages[Math.floor(start / pageTokens)]?.isDrafted) start += pageTokens - (start % pageTokens);
    // Its first pass in the step itself takes the token before the newest too.
    const missing = newest - start;
    if (missing <= 1) continue;
    if (room === 0) return false;
    const count = Math.min(missing, room);
    step.catchUp.push({ sequence, pages, start, count, samples: false, mask: undefined });
    sequence.drafted = Math.min(start + count, sequence.sent - 1);
    markDrafted(sequence, sequence.drafted, pageTokens);
    if (count < missing) return false;
    room -= count;
  }
  return true;
}

/** `takePage` gives only a page that is to spare, since drafts are not worth a preemption. */
function addDrafts(step: Step, limits: Limits, governor: Governor, takePage: () => Page | undefined): void {
  const { chunks } = step;
  if (chunks.length > MOST_ROWS || !chunks.every(isDecoding)) return;
  const able = chunks.filter((chunk) => roomOf(chunk, limits) > 0);
  if (able.length === 0) return;
  const wanted = governor.choose(chunks.length, able.length / chunks.length);
  step.width = wanted > 1 && (limits.draftContext === undefined || catchUp(able, step, limits)) ? wanted : 1;
  for (const chunk of able) {
    const { sequence, start } = chunk;
    const drafts = Math.min(step.width - 1, roomOf(chunk, limits));
    const lacksPage = (): boolean =>
      sequence.pages.length * limits.pageTokens <= Math.min(start + drafts, sequence.lastPosition);
    while (lacksPage()) {
      const page = takePage();
      if (page === undefined) break;
      sequence.pages.push(page);
    }
    chunk.drafts = lacksPage() ? sequence.pages.length * limits.pageTokens - 1 - start : drafts;
    sequence.surplus += chunk.drafts;
  }
}

export function widenStep(step: Step, limits: Limits, governor: Governor, takePage: () => Page | undefined): void {
  addDrafts(step, limits, governor, takePage);
  for (const { sequence, drafts } of step.chunks)
    sequence.drafted = drafts ? Infinity : Math.min(sequence.drafted, Math.max(0, sequence.sent - 2));
}
