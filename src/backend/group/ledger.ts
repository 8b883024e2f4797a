// Checks that the ranks make the same calls. Each tells the others of a call as it issues it, and does not wait to hear
// back. A call is verified once every rank that takes part has told of the same one, at the same place in its order.

import { Fifo } from '../../base/fifo.js';

export interface Call {
  /** All that the ranks must agree on, as one line of a message. */
  readonly text: string;
  /** The other end of a send or a receive. Without it, all ranks take part. */
  readonly peer?: number;
}

export const AGREE: Call = { text: 'agree' };
const CLOSE: Call = { text: 'close' };

/** Carries lines between ranks, in order, and never blocks. */
export interface Post {
  /** Whether some lines have yet to leave, which `receive` helps along. */
  readonly sending: boolean;
  send(to: number, lines: readonly string[]): void;
  receive(): { readonly from: number; readonly lines: readonly string[] } | undefined;
}

interface Entry {
  readonly text: string;
  readonly number: number;
  /** The ranks that have yet to match it. */
  unmatched: number;
}

export class Ledger {
  /** Calls are numbered from 1. All up to this one have been verified. */
  verified = 0;
  /** The first difference, once one has been found. Nothing is verified after it. */
  mismatch: string | undefined;
  readonly #post: Post;
  readonly #unverified = new Fifo<Entry>();
  /** For each other rank, the calls of either side that the other has not matched. */
  readonly #pairs = new Map<number, { readonly ours: Fifo<Entry>; readonly theirs: Fifo<string> }>();
  #issued = 0;

  constructor(rank: number, size: number, post: Post) {
    this.#post = post;
    for (let other = 0; other < size; other++)
      if (other !== rank) this.#pairs.set(other, { ours: new Fifo(), theirs: new Fifo() });
  }

  /** Whether `poll` has anything to do. */
  get pending(): boolean {
    return this.verified < this.#issued || this.#post.sending;
  }

  /** Gives the number of the last of these calls. */
  issue(calls: readonly Call[]): number {
    const entries = calls.map(({ text }) => ({ text, number: ++this.#issued, unmatched: 0 }));
    for (const entry of entries) this.#unverified.push(entry);
    for (const [other, { ours }] of this.#pairs) {
      const shared = entries.filter((_, i) => (calls[i].peer ?? other) === other);
      for (const entry of shared) {
        entry.unmatched++;
        ours.push(entry);
      }
      if (shared.length > 0)
        this.#post.send(
          other,
          shared.map(({ text }) => text),
        );
    }
    for (const other of this.#pairs.keys()) this.#compare(other);
    this.poll();
    return this.#issued;
  }

  /** No call follows. A rank that makes one more finds the difference itself. */
  close(): void {
    for (const other of this.#pairs.keys()) this.#post.send(other, [CLOSE.text]);
  }

  poll(): void {
    for (let mail = this.#post.receive(); mail; mail = this.#post.receive()) {
      for (const line of mail.lines) this.#pairs.get(mail.from)?.theirs.push(line);
      this.#compare(mail.from);
    }
    while (this.mismatch === undefined && this.#unverified.at(0)?.unmatched === 0)
      this.verified = (this.#unverified.shift() as Entry).number;
  }

  #compare(other: number): void {
    const { ours, theirs } = this.#pairs.get(other) as { ours: Fifo<Entry>; theirs: Fifo<string> };
    while (ours.length > 0 && theirs.length > 0) {
      const [entry, text] = [ours.at(0) as Entry, theirs.at(0)];
      // `agree` itself rejects when a rank closes instead.
      const closed = entry.text === AGREE.text && text === CLOSE.text;
      if (entry.text !== text && !closed) {
        this.mismatch ??= `its call number ${entry.number} is ${entry.text}, where rank ${other} has ${text}`;
        return;
      }
      entry.unmatched--;
      ours.shift();
      if (!closed) theirs.shift();
    }
  }
}
