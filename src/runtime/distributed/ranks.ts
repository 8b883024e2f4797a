// The JavaScript thread's end of the rank thread.

import { once } from 'node:events';
import type { Worker } from 'node:worker_threads';
import { endJob } from '../../backend/exit.js';
import { DeviceFault, DeviceUnavailable, messageOf } from '../../base/errors.js';
import { startThread } from '../../base/system/thread.js';
import { type Cards, NOTE_BYTES, type RankData } from '../../command/collective.js';

export const USUAL_TIMEOUT_MS = 30_000;
/**
 * The shortest timeout for starting and ending a job. Both are slow on a large or busy machine, whatever the heartbeat
 * timeout is.
 */
const LEAST_MEETING_MS = 60_000;

/** A note's first byte. */
enum NoteKind {
  Step,
  Agree,
  Vote,
  Close,
}

export class Ranks {
  readonly cards: Promise<Cards>;
  readonly #data: RankData;
  readonly #worker: Worker;
  /** The tail of the chain of requests, since the thread takes one at a time. It never rejects. */
  #turn: Promise<unknown>;

  constructor(data: RankData) {
    this.#data = data;
    const entry = new URL('../../backend/group/rank-thread.js', import.meta.url);
    this.#worker = startThread(entry, { workerData: data });
    this.cards = this.meet('start', this.#answer<Cards>()).then(
      (cards) => {
        this.#worker.on('error', (error) => endJob(data.rank, messageOf(error)));
        return cards;
      },
      (error) => {
        throw new DeviceUnavailable(`Cannot start rank ${data.rank}: ${messageOf(error)}.`);
      },
    );
    this.#turn = this.cards.catch(() => {});
  }

  /**
   * All-gathers a string, truncated to `NOTE_BYTES`. It is for the steps of starting and ending, which all ranks take
   * in the same order.
   */
  async swap(text: string): Promise<string[]> {
    const notes = await this.#inTurn(() => this.#exchange(NoteKind.Step, text));
    return notes.map((note) => note.text);
  }

  /**
   * Gathers every rank's vote. Votes are matched by the order of the calls, however late `own` resolves. Rejects if a
   * rank is closing.
   */
  vote(own: Promise<string>): Promise<string[]> {
    return this.#inTurn(async () => {
      // First check that every rank is here, since `own` may wait for a collective that a closing rank will never
      // issue.
      const absent = (await this.#exchange(NoteKind.Agree)).findIndex(({ kind }) => kind !== NoteKind.Agree);
      if (absent >= 0) throw new DeviceFault(`Rank ${absent} closed its group without coming to this call of agree.`);
      return (await this.#exchange(NoteKind.Vote, await own)).map(({ text }) => text);
    });
  }

  /** Resolves when every rank is closing. Until then, it makes each vote that the other ranks start fail. */
  leave(): Promise<void> {
    return this.#inTurn(async () => {
      while ((await this.#exchange(NoteKind.Close)).some(({ kind }) => kind !== NoteKind.Close));
    });
  }

  /**
   * Puts a timeout on a wait that heartbeats do not cover: one for a rank that has not started, or that is alive but
   * never arrives.
   */
  meet<T>(what: string, meeting: Promise<T>): Promise<T> {
    return this.limit(meeting, (time) => `not every rank came to ${what} within ${time}.`);
  }

  /** Ends the job if the wait is too long. */
  limit<T>(wait: Promise<T>, why: (time: string) => string): Promise<T> {
    const limitMs = Math.max(this.#data.timeoutMs, LEAST_MEETING_MS);
    const timer = setTimeout(() => endJob(this.#data.rank, why(`${limitMs / 1000} s`)), limitMs);
    return wait.finally(() => clearTimeout(timer));
  }

  async end(): Promise<void> {
    await this.swap('');
    this.#worker.postMessage(null);
    await this.#answer();
    await this.#worker.terminate();
  }

  #inTurn<T>(exchanges: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(exchanges);
    this.#turn = result.catch(() => {});
    return result;
  }

  async #exchange(kind: NoteKind, text = ''): Promise<{ kind: NoteKind; text: string }[]> {
    const note = new Uint8Array(NOTE_BYTES);
    note[0] = kind;
    new TextEncoder().encodeInto(text, note.subarray(1));
    this.#worker.postMessage(note);
    const all = Buffer.from(await this.#answer<Uint8Array>());
    return Array.from({ length: this.#data.size }, (_, rank) => ({
      kind: all[rank * NOTE_BYTES],
      text: all.toString('utf8', rank * NOTE_BYTES + 1, (rank + 1) * NOTE_BYTES).replace(/\0+$/, ''),
    }));
  }

  /** The thread keeps the process alive only while it owes an answer. */
  async #answer<T>(): Promise<T> {
    this.#worker.ref();
    const [answer] = await once(this.#worker, 'message').finally(() => this.#worker.unref());
    return answer;
  }
}
