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
  /** Tokens that steps in flight will choose. */
  unread = 0;
  /** The tokens whose keys and values are in its pages, or will be once the steps in flight have run. */
  sent = 0;
  /** Of those, the ones that a finished step has shown to be sound. Only they may enter the prefix cache. */
  verified = 0;
  pages: Page[] = [];
  /** How many of its first pages are in the prefix tree. */
  published = 0;
  /** Where the device keeps its newest token, or -1 unless it is running. */
  slot = -1;
  /** How many of the prompt's tokens the prefix cache had. Undefined until it first runs. */
  cachedTokens: number | undefined;
  /** With a grammar: a bit for each token that may come next, or 'awaited' until that is known. */
  mask: Uint32Array | 'awaited' | undefined;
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

  /** Whether a step may take it now. */
  get ready(): boolean {
    return this.length < this.mostTokens && this.mask !== 'awaited' && !this.reader.paused;
  }
}
