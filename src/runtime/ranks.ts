// This process's place in a job that mpirun started, and the JavaScript thread's end of the rank thread.

import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { exitNow } from '../backend/exit.js';
import { DeviceUnavailable, messageOf } from '../base/errors.js';
import { type Cards, NOTE_BYTES, type RankData } from '../command/collective.js';

export const USUAL_TIMEOUT_MS = 30_000;
/** Starting and ending are slow on a large or busy machine, whatever time is set for heartbeats. */
const LEAST_MEETING_MS = 60_000;

export interface Place {
  readonly rank: number;
  readonly size: number;
  /** Among the ranks on this machine. */
  readonly localRank: number;
}

export function placeInJob(): Place {
  const [rank, size, localRank] = ['RANK', 'SIZE', 'LOCAL_RANK'].map((name) =>
    Number(process.env[`OMPI_COMM_WORLD_${name}`] ?? 0),
  );
  return { rank, size: size || 1, localRank };
}

export class Ranks {
  readonly cards: Promise<Cards>;
  readonly #data: RankData;
  readonly #worker: Worker;
  /** The thread takes one request at a time. This never rejects. */
  #turn: Promise<unknown>;

  constructor(data: RankData) {
    this.#data = data;
    const entry = new URL('../backend/group/rank-thread.js', import.meta.url);
    this.#worker = new Worker(entry, { workerData: data, execArgv: [] });
    this.cards = this.meet('start', this.#answer<Cards>()).then(
      (cards) => {
        this.#worker.on('error', (error) => this.#endJob(messageOf(error)));
        return cards;
      },
      (error) => {
        throw new DeviceUnavailable(`Cannot start rank ${data.rank}: ${messageOf(error)}.`);
      },
    );
    this.#turn = this.cards.catch(() => {});
  }

  /** Every rank's text, each cut to a note's size. Calls are matched in their order, whenever `text` resolves. */
  swap(text: string | Promise<string>): Promise<string[]> {
    const swapped = this.#turn.then(async () => {
      const note = new Uint8Array(NOTE_BYTES);
      new TextEncoder().encodeInto(await text, note);
      this.#worker.postMessage(note);
      const all = Buffer.from(await this.#answer<Uint8Array>());
      return Array.from({ length: this.#data.size }, (_, rank) =>
        all.toString('utf8', rank * NOTE_BYTES, (rank + 1) * NOTE_BYTES).replace(/\0+$/, ''),
      );
    });
    this.#turn = swapped.catch(() => {});
    return swapped;
  }

  /** Bounds a wait that heartbeats cannot: one for a rank that has not started, or that lives and never comes. */
  meet<T>(what: string, meeting: Promise<T>): Promise<T> {
    const limitMs = Math.max(this.#data.timeoutMs, LEAST_MEETING_MS);
    const timer = setTimeout(() => this.#endJob(`not every rank came to ${what} within ${limitMs / 1000} s.`), limitMs);
    return meeting.finally(() => clearTimeout(timer));
  }

  async end(): Promise<void> {
    await this.swap('');
    this.#worker.postMessage(null);
    await this.#answer();
    await this.#worker.terminate();
  }

  /** The thread keeps the process alive only while it owes an answer. */
  async #answer<T>(): Promise<T> {
    this.#worker.ref();
    const [answer] = await once(this.#worker, 'message').finally(() => this.#worker.unref());
    return answer;
  }

  #endJob(why: string): never {
    return exitNow(`freshet: rank ${this.#data.rank} is ending the job: ${why}`);
  }
}
