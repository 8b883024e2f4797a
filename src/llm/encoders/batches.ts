// Gathers the rows of concurrent calls into batches of similar lengths. Calls take turns to choose the length.

import type { Row } from './rows.js';

export interface BatchLimits {
  /** The most tokens in a batch of several rows, padding included. */
  readonly tokens: number;
  /** Padding that is cheaper than running another batch. A quarter of the real tokens is allowed on top. */
  readonly freePadding: number;
  readonly inFlight: number;
}

interface Call {
  /** The rows that no batch has taken, by their index. */
  readonly waiting: Map<number, Row>;
  readonly results: Float32Array[];
  unfinished: number;
  settle(error?: unknown): void;
}

interface Member {
  readonly call: Call;
  readonly index: number;
  readonly row: Row;
}

/** Choosing among more rows than this would hold the event loop. */
const MOST_CANDIDATES = 2048;

export class Batches {
  readonly #limits: BatchLimits;
  readonly #compute: (rows: readonly Row[]) => Promise<Float32Array[]>;
  /** The calls that have not settled, with the one whose turn is next first. */
  readonly #calls = new Set<Call>();
  #loops = 0;
  #runningRows = 0;

  constructor(limits: BatchLimits, compute: (rows: readonly Row[]) => Promise<Float32Array[]>) {
    this.#limits = limits;
    this.#compute = compute;
  }

  get counts(): { running: number; waiting: number } {
    return {
      running: this.#runningRows,
      waiting: [...this.#calls].reduce((sum, { waiting }) => sum + waiting.size, 0),
    };
  }

  /** The result of each row, of which there is at least one. An abort drops the rows that have not started. */
  run(rows: readonly Row[], signal?: AbortSignal): Promise<Float32Array[]> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = (): void => call.settle(signal?.reason);
      const call: Call = {
        waiting: new Map(rows.entries()),
        results: new Array(rows.length),
        unfinished: rows.length,
        settle: (error) => {
          signal?.removeEventListener('abort', abort);
          this.#calls.delete(call);
          if (error === undefined) resolve(call.results);
          else reject(error);
        },
      };
      signal?.addEventListener('abort', abort);
      this.#calls.add(call);
      if (this.#loops < this.#limits.inFlight) void this.#work();
    });
  }

  /** Rejects every call. */
  end(reason: Error): void {
    for (const call of this.#calls) call.settle(reason);
  }

  async #work(): Promise<void> {
    this.#loops++;
    // A second loop keeps the device busy while the first reads its results.
    if (this.#loops < this.#limits.inFlight) void this.#work();
    for (;;) {
      // Calls that are made in the same turn of the event loop share a batch.
      await new Promise(setImmediate);
      const members = this.#take();
      if (members.length === 0) break;
      this.#runningRows += members.length;
      try {
        const results = await this.#compute(members.map(({ row }) => row));
        for (const [at, { call, index }] of members.entries()) {
          call.results[index] = results[at];
          if (--call.unfinished === 0) call.settle();
        }
      } catch (error) {
        for (const { call } of members) call.settle(error);
      }
      this.#runningRows -= members.length;
    }
    this.#loops--;
  }

  /** The next row of the call whose turn it is, with the rows nearest to it in length. */
  #take(): Member[] {
    const candidates: Member[] = [];
    for (const call of this.#calls) {
      if (candidates.length >= MOST_CANDIDATES) break;
      for (const [index, row] of call.waiting) candidates.push({ call, index, row });
    }
    if (candidates.length === 0) return [];
    const [{ call: leader, row: first }] = candidates;
    const distance = ({ row }: Member): number => Math.abs(row.tokens.length - first.tokens.length);
    const members: Member[] = [];
    let [longest, real] = [0, 0];
    for (const member of candidates.sort((a, b) => distance(a) - distance(b))) {
      const { length } = member.row.tokens;
      const padded = Math.max(longest, length) * (members.length + 1);
      const most = Math.min(this.#limits.tokens, 1.25 * (real + length) + this.#limits.freePadding);
      if (members.length > 0 && padded > most) break;
      [longest, real] = [Math.max(longest, length), real + length];
      members.push(member);
      member.call.waiting.delete(member.index);
    }
    this.#calls.delete(leader);
    this.#calls.add(leader);
    return members;
  }
}
