// Checks that the ranks make the same collective calls. Each rank tells the others about a call as it issues it,
// without waiting for a reply. Each then matches all the ranks' calls: a call is verified once it is the next call of
// every rank that takes part. This finds mismatched calls, and also cycles of sends and receives that wait for each
// other.

import { Fifo } from '../../base/containers/fifo.js';

export interface Call {
  /** Everything that the ranks must agree on, as one line of text. */
  readonly text: string;
  /** The other end of a send or a receive. Without it, all ranks take part. */
  readonly peer?: number;
}

export const AGREE: Call = { text: 'agree' };
const CLOSE: Call = { text: 'close' };

/** Carries lines between ranks, in order, and never blocks. */
export interface Transport {
  /** Whether some lines have not been sent yet. Calling `receive` makes progress on them. */
  readonly sending: boolean;
  send(to: number, lines: readonly string[]): void;
  receive(): { readonly from: number; readonly lines: readonly string[] } | undefined;
}

const lineOf = ({ peer, text }: Call): string => `${peer ?? ''}:${text}`;

function callOf(line: string): Call {
  const colon = line.indexOf(':');
  return { text: line.slice(colon + 1), peer: colon > 0 ? Number(line.slice(0, colon)) : undefined };
}

export class Ledger {
  /** The first difference, once one has been found. Nothing is verified after it. */
  mismatch: string | undefined;
  readonly #rank: number;
  readonly #transport: Transport;
  /** For each rank, the calls that have not been verified, and the number of those that have. */
  readonly #ranks: readonly { readonly calls: Fifo<Call>; verified: number }[];
  /** The other ranks that have not closed. */
  readonly #listeners: Set<number>;

  constructor(rank: number, size: number, transport: Transport) {
    this.#rank = rank;
    this.#transport = transport;
    this.#ranks = Array.from({ length: size }, () => ({ calls: new Fifo(), verified: 0 }));
    this.#listeners = new Set([...this.#ranks.keys()].filter((other) => other !== rank));
  }

  /** This rank's calls are numbered from 1. All up to this one have been verified. */
  get verified(): number {
    return this.#ranks[this.#rank].verified;
  }

  /** Whether `poll` has anything to do. */
  get pending(): boolean {
    return this.#next(this.#rank) !== undefined || this.#transport.sending;
  }

  /** Gives the number of the last of these calls. */
  issue(calls: readonly Call[]): number {
    const own = this.#ranks[this.#rank];
    for (const call of calls) own.calls.push(call);
    this.#tell(calls);
    this.#receive();
    this.#verify();
    return own.verified + own.calls.length;
  }

  /**
   * Tells the other ranks that this one will make no more calls. A rank that makes another detects the mismatch itself.
   */
  close(): void {
    this.#tell([CLOSE]);
  }

  poll(): void {
    if (this.#receive()) this.#verify();
  }

  #tell(calls: readonly Call[]): void {
    const lines = calls.map(lineOf);
    for (const other of this.#listeners) this.#transport.send(other, lines);
  }

  /** Whether anything came. */
  #receive(): boolean {
    let came = false;
    for (let message = this.#transport.receive(); message; message = this.#transport.receive()) {
      came = true;
      for (const call of message.lines.map(callOf)) {
        this.#ranks[message.from].calls.push(call);
        if (call.text === CLOSE.text) this.#listeners.delete(message.from);
      }
    }
    return came;
  }

  #next(rank: number): Call | undefined {
    return this.#ranks[rank].calls.at(0);
  }

  #verify(): void {
    const all = [...this.#ranks.keys()];
    for (let moved = true; moved && this.mismatch === undefined; ) {
      moved = false;
      for (const rank of all) {
        const peer = this.#next(rank)?.peer;
        if (peer !== undefined) moved = this.#match([rank, peer]) || moved;
      }
      moved = this.#match(all) || moved;
    }
    this.mismatch ??= this.#ring();
  }

  /**
   * Verifies the next call of these ranks, unless some have not announced theirs yet or are sending to or receiving
   * from another rank.
   */
  #match(ranks: readonly number[]): boolean {
    const here = ranks.filter((rank) => {
      const call = this.#next(rank);
      return call && (call.peer === undefined || (ranks.length === 2 && ranks.includes(call.peer)));
    });
    const open = here.filter((rank) => this.#next(rank)?.text !== CLOSE.text);
    if (open.length === 0 || this.mismatch !== undefined) return false;
    const first = open.includes(this.#rank) ? this.#rank : open[0];
    const { text } = this.#next(first) as Call;
    // `agree` itself rejects when a rank closes instead.
    const other = (text === AGREE.text ? open : here).find((rank) => this.#next(rank)?.text !== text);
    if (other !== undefined) {
      const whose = first === this.#rank ? 'its' : `rank ${first}'s`;
      const number = this.#ranks[first].verified + 1;
      this.mismatch = `${whose} call number ${number} is ${text}, where rank ${other} has ${this.#next(other)?.text}`;
    }
    if (other !== undefined || here.length < ranks.length) return false;
    for (const rank of open) {
      this.#ranks[rank].calls.shift();
      this.#ranks[rank].verified++;
    }
    return true;
  }

  /** Describes the ring of sends and receives that this rank is stuck in, if there is one. */
  #ring(): string | undefined {
    const path = new Set<number>();
    let rank: number | undefined = this.#rank;
    for (; rank !== undefined && !path.has(rank); rank = this.#next(rank)?.peer) path.add(rank);
    if (rank !== this.#rank) return undefined;
    const calls = [...path].map((one) => `rank ${one} has ${this.#next(one)?.text}`).join(', ');
    return `they wait for each other in a ring, so one must receive before it sends: ${calls}`;
  }
}
