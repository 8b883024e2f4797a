// The program's side of one grammar thread. The thread keeps the process alive only while an answer is awaited.

import type { Worker } from 'node:worker_threads';
import { Fifo } from '../../base/containers/fifo.js';
import { messageOf } from '../../base/errors.js';
import { startThread } from '../../base/system/thread.js';
import type { Answer, Job, Setup } from './thread.js';

export class Connection {
  /** Why the thread ended, once it has. */
  failure: Error | undefined;
  readonly #worker: Worker;
  readonly #timeoutMs: number;
  readonly #onEnd: () => void;
  readonly #waiters = new Fifo<{ resolve(answer: Answer): void; reject(error: Error): void }>();
  #timer: NodeJS.Timeout | undefined;

  /** A thread that takes longer than `timeoutMs` over one job is ended. */
  constructor(setup: Setup, timeoutMs: number, onEnd: () => void) {
    this.#timeoutMs = timeoutMs;
    this.#onEnd = onEnd;
    this.#worker = startThread(new URL('./thread.js', import.meta.url), { workerData: setup });
    const fail = (cause: unknown): void =>
      this.end(
        new RangeError(`The grammar library failed on this schema: ${messageOf(cause)}. Simplify it.`, { cause }),
      );
    this.#worker.on('message', (answer: Answer) => {
      this.#waiters.shift()?.resolve(answer);
      this.#watch();
    });
    this.#worker.on('messageerror', fail).on('error', fail);
    this.#worker.on('exit', (code) => fail(`its thread ended with code ${code}`));
  }

  async ask(job: Job): Promise<Uint32Array | undefined> {
    if (this.failure) throw this.failure;
    const { mask, refusal } = await new Promise<Answer>((resolve, reject) => {
      this.tell(job);
      this.#waiters.push({ resolve, reject });
      if (this.#waiters.length === 1) this.#watch();
    });
    if (refusal !== undefined) throw new RangeError(refusal);
    return mask;
  }

  tell(job: Job): void {
    this.#worker.postMessage(job);
  }

  end(reason: Error): void {
    if (this.failure) return;
    this.failure = reason;
    while (this.#waiters.length > 0) this.#waiters.shift()?.reject(reason);
    this.#watch();
    void this.#worker.terminate();
    this.#onEnd();
  }

  #watch(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#waiters.length === 0) return void this.#worker.unref();
    this.#worker.ref();
    const expire = (): void => {
      if (this.#timer !== timer) return;
      const advice = 'Simplify its patterns and unions, or lower its counts';
      this.end(new RangeError(`The schema took longer than the limit of ${this.#timeoutMs / 1000} s. ${advice}.`));
    };
    // If the program held the event loop, the answer may be waiting. It is read before `expire` runs.
    const timer = setTimeout(() => setImmediate(expire), this.#timeoutMs);
    this.#timer = timer;
  }
}
