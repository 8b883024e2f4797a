// One row of a generation, as the scheduler sees it.

import type { Logprobs } from '../sampling/logprobs.js';
import type { Sampling } from '../sampling/sampler.js';
import type { Page } from './pages.js';

/** Who a sequence's results go to. */
export interface Reader {
  /** While true, its sequences give up their pages and wait. */
  readonly paused: boolean;
  /** The token is already the last of `sequence.tokens`. */
  receive(sequence: Sequence, token: number, logprobs: Logprobs | undefined): void;
  fail(error: unknown): void;
}

export class Sequence {
  readonly reader: Reader;
  /** Its place in the caller's batch, on which its random numbers depend. */
  readonly row: number;
  readonly sampling: Sampling;
  /** The prompt, and then the output that the host has read. */
  readonly tokens: number[];
  readonly promptLength: number;
  /** The most tokens that it may have, with its prompt. */
  readonly mostTokens: number;
  /** Steps in flight that will choose a token. */
  unread = 0;
  /** The drafts that those steps check. Each that is accepted adds one to `length` and to `sent`. */
  surplus = 0;
  /** The tokens whose keys and values are in its pages, or will be once the steps in flight have run. */
  sent = 0;
  /** Of those, the ones that a finished step has shown to be sound. Only they may enter the prefix cache. */
  verified = 0;
  pages: Page[] = [];
  /** The root of the prefix tree that its pages belong to. */
  root: Page | undefined;
  /** How many of its first pages are in the prefix tree. */
  published = 0;
  /** Where the device keeps its newest token, or -1 unless it is running. */
  slot = -1;
  /** How many of the prompt's tokens the prefix cache had. Undefined until it first runs. */
  cachedTokens: number | undefined;
  /** With a grammar: a bit for each token that may come next, or 'awaited' until that is known. */
  mask: Uint32Array | 'awaited' | undefined;
  /** How many of its first tokens a draft model has seen, or Infinity while that model follows each step. */
  drafted = 0;
  /** False once a step with drafts has given it NaN, which only a plain step can blame on its own tokens. */
  maySpeculate = true;
  ended = false;

  constructor(reader: Reader, row: number, prompt: readonly number[], maxTokens: number, sampling: Sampling) {
    this.reader = reader;
    this.row = row;
    this.sampling = sampling;
    this.tokens = prompt.slice();
    this.promptLength = prompt.length;
    this.mostTokens = prompt.length + maxTokens;
  }

  get length(): number {
    return this.tokens.length + this.unread;
  }

  /** The position whose logits give the last token that it may have. */
  get lastPosition(): number {
    return this.mostTokens - 2;
  }

  /** Where its next step starts if every draft in flight is accepted. */
  get furthest(): number {
    return Math.min(this.sent + this.surplus, this.lastPosition);
  }

  /** Notes that a step which checked `drafts` has been read, and gave `count` tokens. They are yet to be added. */
  settle(drafts: number, count: number): void {
    this.unread--;
    this.surplus -= drafts;
    this.sent += count - 1;
    if (count === 0) this.maySpeculate = false;
  }

  /** Whether a step may take it now. */
  get ready(): boolean {
    return this.length < this.mostTokens && this.mask !== 'awaited' && !this.reader.paused;
  }
}
