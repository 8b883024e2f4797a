// Chooses the tokens of each step: one for each sequence that is decoding, and chunks of prompts in the room that is left.
// It runs ahead of the device, and relies on steps running in order: a page or a slot can be given out again at once.

import { getOrInsert } from '../../base/containers/memoise.js';
import type { Governor } from '../speculation/governor.js';
import { markDrafted, widenStep } from '../speculation/widening.js';
import { type Page, PagePool } from './pages.js';
import type { Reader, Sequence } from './sequence.js';

export interface Limits {
  readonly pageTokens: number;
  /** The most sequences that run at once. */
  readonly slots: number;
  /** The most tokens in a step. */
  readonly stepTokens: number;
  /** The tokens of a step that also decodes, which bounds the pause between two tokens of an answer. Prompts get at least half. */
  readonly mixedTokens: number;
  /** With LongRoPE, a sequence that grows past this length needs other keys and values for all its tokens. */
  readonly recomputeAfter?: number;
  /** The context of the draft model, if there is one. */
  readonly draftContext?: number;
}

/** The tokens of one sequence in a step. */
export interface Chunk {
  readonly sequence: Sequence;
  /** The sequence's own list, which it replaces if it is preempted. */
  readonly pages: readonly Page[];
  readonly start: number;
  readonly count: number;
  /** Whether it reaches the end of the sequence, so that the step chooses a token. */
  readonly samples: boolean;
  readonly mask: Uint32Array | undefined;
  /** Set if drafts are in flight. `start` is then only a bound, and the device knows the position. */
  readonly isUnsure?: boolean;
  /** The drafted tokens that follow its single one. */
  drafts?: number;
}

export interface Step {
  readonly chunks: Chunk[];
  /** Pages to copy before it runs, in this order. */
  readonly copies: { readonly from: number; readonly to: number }[];
  /** Pages that the cache should grow by before the next step. */
  missingPages: number;
  preemptions: number;
  /** Sequences that the cache can never hold. The caller must end them. */
  readonly tooLong: Sequence[];
  /** The tokens that it checks for each row, if the governor was asked. */
  width?: number;
  /** Tokens for the draft model to compute before it runs. */
  readonly catchUp: Chunk[];
}

/** What to do when no page is empty. */
export type WhenFull = 'grow' | 'evict, then grow' | 'evict, then preempt';

/** A shorter prefix costs less to compute than its page does to copy. */
const LEAST_PREFIX = 8;
/** A step's prompt tokens are shared among up to this many prompts, so that a long one does not hold up the others. */
const MOST_SHARES = 4;
/** One page is kept spare for this many running sequences, so that admitting one seldom leads to preempting it. */
const SEQUENCES_PER_SPARE = 8;
/** A step looks past at most this many sequences that wait for another to compute their prefix. */
const MOST_DEFERRED = 32;

export class Scheduler {
  readonly pool: PagePool;
  /** In the order of admission. The newest is preempted first, so the oldest always makes progress. */
  readonly running = new Set<Sequence>();
  readonly #limits: Limits;
  readonly #slots: number[];
  /** Those that have run before are admitted ahead of new ones. */
  readonly #preempted = new Set<Sequence>();
  /** Calls take turns, so that a large batch does not hold up the calls after it. The first has waited longest for its turn. */
  readonly #queued = new Map<Reader, Set<Sequence>>();

  constructor(limits: Limits) {
    this.#limits = limits;
    this.pool = new PagePool(limits.pageTokens);
    this.#slots = Array.from({ length: limits.slots }, (_, slot) => slot);
  }

  /** In the order of admission. */
  get waiting(): Sequence[] {
    const turns: Sequence[][] = [];
    for (const rows of this.#queued.values()) {
      let turn = 0;
      for (const sequence of rows) {
        turns[turn] ??= [];
        turns[turn++].push(sequence);
      }
    }
    return [...this.#preempted].concat(...turns);
  }

  get isIdle(): boolean {
    return this.running.size + this.#preempted.size + this.#queued.size === 0;
  }

  add(sequence: Sequence): void {
    getOrInsert(this.#queued, sequence.reader, () => new Set()).add(sequence);
  }

  remove(sequence: Sequence): void {
    this.#release(sequence);
    this.#preempted.delete(sequence);
    const rows = this.#queued.get(sequence.reader);
    if (!rows?.delete(sequence)) return;
    this.#queued.delete(sequence.reader);
    if (rows.size > 0) this.#queued.set(sequence.reader, rows);
  }

  /**
   * Notes that a chunk's logits were sound, and so are the keys and values before them. Their full pages can be reused. For a chunk
   * that samples, call this before adding each of its tokens.
   */
  verify({ sequence, pages, start, count, samples }: Chunk): void {
    if (pages !== sequence.pages) return;
    const { pageTokens } = this.#limits;
    sequence.verified = samples ? sequence.tokens.length : start + count;
    while ((sequence.published + 1) * pageTokens <= sequence.verified) this.#publish(sequence, pageTokens);
  }

  /** With a governor, the step may speculate. */
  next(whenFull: WhenFull, governor?: Governor): Step {
    const step: Step = { chunks: [], copies: [], missingPages: 0, preemptions: 0, tooLong: [], catchUp: [] };
    const prefilling: Sequence[] = [];
    for (const sequence of this.running)
      if (sequence.reader.paused || (sequence.ready && sequence.root !== this.#rootOf(sequence)))
        this.#suspend(sequence);
    for (const sequence of this.running) {
      if (!sequence.ready) continue;
      if (sequence.length - sequence.sent > 1) prefilling.push(sequence);
      else if (this.#extend(sequence, step, whenFull)) this.#take(sequence, 1, step);
    }
    const admits = step.preemptions === 0 && step.missingPages === 0 && this.#slots.length > 0;
    // The host must know all of a sequence's tokens before it can compute them again.
    const waiting = admits ? this.waiting.filter(({ ready, unread }) => ready && unread === 0) : [];
    this.#prefill([...prefilling.filter(({ slot }) => slot >= 0), ...waiting], step, whenFull);
    const takePage = (): Page | undefined => (this.#available(whenFull) > 0 ? this.pool.take() : undefined);
    if (governor) widenStep(step, this.#limits, governor, takePage);
    return step;
  }

  /** Shares out the step's prompt tokens. What the later prompts leave of their shares goes to the earlier ones. */
  #prefill(contenders: readonly Sequence[], step: Step, whenFull: WhenFull): void {
    const [{ mixedTokens, stepTokens }, decoding] = [this.#limits, step.chunks.length];
    let room = decoding > 0 ? Math.max(mixedTokens - decoding, Math.ceil(mixedTokens / 2)) : stepTokens;
    let deferred = 0;
    const counts = new Map<Sequence, number>();
    for (const sequence of contenders) {
      if (room === 0) break;
      const admission = sequence.slot < 0 ? this.#admit(sequence, step, whenFull) : 'admitted';
      if (admission === 'deferred' && ++deferred < MOST_DEFERRED) continue;
      if (admission !== 'admitted') break;
      const shares = Math.max(1, Math.min(MOST_SHARES, contenders.length) - counts.size);
      const count = Math.min(sequence.length - sequence.sent, Math.ceil(room / shares));
      counts.set(sequence, count);
      room -= count;
    }
    for (const [sequence, count] of counts) {
      const extra = Math.min(room, sequence.length - sequence.sent - count);
      this.#take(sequence, count + extra, step);
      room -= extra;
    }
  }

  /** Whether a running sequence will put the page that follows `parent` in the prefix cache. It starts at token `start`. */
  #isComing(parent: Page, tokens: readonly number[], start: number): boolean {
    const { pageTokens } = this.#limits;
    if (start + pageTokens >= tokens.length) return false;
    const wanted = tokens.slice(start, start + pageTokens);
    for (const { pages, published, root, tokens: own } of this.running)
      if ((pages[published - 1] ?? root) === parent && wanted.every((token, i) => token === own[start + i]))
        return true;
    return false;
  }

  #rootOf({ length, surplus }: Sequence): Page {
    return this.pool.roots[length + surplus > (this.#limits.recomputeAfter ?? Infinity) ? 1 : 0];
  }

  #available(whenFull: WhenFull): number {
    return this.pool.empty + (whenFull === 'grow' ? 0 : this.pool.reusable);
  }

  /** Makes sure that a running sequence has a page for one more token. */
  #extend(sequence: Sequence, step: Step, whenFull: WhenFull): boolean {
    if (sequence.furthest < sequence.pages.length * this.#limits.pageTokens) return true;
    while (this.#available(whenFull) === 0) {
      if (whenFull !== 'evict, then preempt') {
        step.missingPages++;
        return false;
      }
      const newest = [...this.running].pop() as Sequence;
      this.#suspend(newest);
      step.preemptions++;
      if (newest === sequence) return false;
    }
    sequence.pages.push(this.pool.take());
    return true;
  }

  /** Gives a sequence a slot and pages for all its tokens, starting with what the prefix cache has of them. */
  #admit(sequence: Sequence, step: Step, whenFull: WhenFull): 'admitted' | 'deferred' | 'no room' {
    if (this.#slots.length === 0) return 'no room';
    const { pool } = this;
    const { pageTokens } = this.#limits;
    const { tokens } = sequence;
    const root = this.#rootOf(sequence);
    const pages: Page[] = [];
    // The last token is always computed, since its logits are needed.
    const nextMatch = () => pool.match(pages.at(-1) ?? root, tokens, pages.length * pageTokens, tokens.length - 1);
    let match = nextMatch();
    for (; match?.count === pageTokens; match = nextMatch()) {
      pool.hold(match.page);
      pages.push(match.page);
    }
    const [shared, needed] = [pages.length, Math.ceil(tokens.length / pageTokens)];
    if (this.#isComing(pages.at(-1) ?? root, tokens, shared * pageTokens)) {
      pool.release(pages);
      return 'deferred';
    }
    const spare = Math.ceil(this.running.size / SEQUENCES_PER_SPARE);
    const missing = needed - shared + spare - this.#available(whenFull);
    if (missing > 0) {
      pool.release(pages);
      if (whenFull !== 'evict, then preempt') step.missingPages += missing;
      else if (needed > pool.size) step.tooLong.push(sequence);
      return 'no room';
    }
    while (pages.length < needed) pages.push(pool.take());
    let cached = shared * pageTokens;
    if (match && cached + match.count >= LEAST_PREFIX) {
      // If the matching page was just evicted, it still has its contents until this step runs.
      const [from, to] = [match.page.index, pages[shared].index];
      if (from !== to) step.copies.push({ from, to });
      cached += match.count;
    }
    this.remove(sequence);
    this.running.add(sequence);
    sequence.slot = this.#slots.pop() as number;
    sequence.root = root;
    sequence.pages = pages;
    sequence.published = shared;
    sequence.sent = cached;
    sequence.verified = cached;
    sequence.drafted = pages.findIndex(({ isDrafted }) => !isDrafted) * pageTokens;
    sequence.cachedTokens ??= cached;
    return 'admitted';
  }

  #take(sequence: Sequence, count: number, step: Step): void {
    const samples = sequence.sent + count === sequence.length;
    const mask = samples ? (sequence.mask as Uint32Array | undefined) : undefined;
    step.chunks.push({
      sequence,
      pages: sequence.pages,
      start: sequence.furthest,
      count,
      samples,
      mask,
      isUnsure: sequence.surplus > 0,
    });
    sequence.sent += count;
    if (samples) sequence.unread++;
    if (mask) sequence.mask = 'awaited';
  }

  /** Its pages stay in the prefix cache, so it computes again only what has been evicted by the time it resumes. */
  #suspend(sequence: Sequence): void {
    this.#release(sequence);
    this.#preempted.add(sequence);
  }

  #release(sequence: Sequence): void {
    if (!this.running.delete(sequence)) return;
    const rest = sequence.verified - sequence.published * this.#limits.pageTokens;
    if (rest > 0) this.#publish(sequence, rest);
    markDrafted(sequence, sequence.verified - 2, this.#limits.pageTokens);
    this.pool.release(sequence.pages);
    this.#slots.push(sequence.slot);
    sequence.pages = [];
    sequence.slot = -1;
  }

  #publish(sequence: Sequence, count: number): void {
    const { pages, tokens } = sequence;
    const at = sequence.published++;
    const start = at * this.#limits.pageTokens;
    const own = pages[at];
    pages[at] = this.pool.publish(pages[at - 1] ?? (sequence.root as Page), own, tokens.slice(start, start + count));
    if (pages[at] !== own && !pages[at].isDrafted) sequence.drafted = Math.min(sequence.drafted, start);
  }
}
