// Owns an encoder's thread: queues its jobs, and keeps the process alive only while someone waits for one.

import { messageOf } from '../base/errors.js';
import { startThread } from '../base/thread.js';
import { InputError } from '../io/errors.js';
import type { Answer, Job, Results } from './encoder-thread.js';

interface Waiter {
  readonly job: Job;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

export class EncoderLink {
  readonly #worker = startThread(new URL('./encoder-thread.js', import.meta.url));
  /** In order. Jobs are sent one at a time, so that those given up meanwhile cost nothing. */
  readonly #waiters = new Set<Waiter>();
  #running: Waiter | undefined;
  #retired = false;
  #ended: Error | undefined;

  constructor() {
    const fail = (cause: unknown): void =>
      this.end(new Error(`The tokenizer's thread failed: ${messageOf(cause)}. Load the model again.`, { cause }));
    this.#worker.on('message', (answer: Answer) => this.#receive(answer));
    this.#worker.on('messageerror', fail);
    this.#worker.on('error', fail);
    this.#worker.on('exit', (code) => fail(`it ended with code ${code}`));
  }

  async ask<Kind extends Job['kind']>(kind: Kind, input: string, signal?: AbortSignal): Promise<Results[Kind]> {
    signal?.throwIfAborted();
    if (this.#ended) throw this.#ended;
    let waiter: Waiter;
    const answer = new Promise((resolve, reject) => {
      waiter = { job: { kind, input }, resolve, reject };
      this.#waiters.add(waiter);
    });
    const abort = (): void => {
      this.#waiters.delete(waiter);
      waiter.reject(signal?.reason);
      this.#advance();
    };
    signal?.addEventListener('abort', abort);
    this.#advance();
    try {
      return (await answer) as Results[Kind];
    } finally {
      signal?.removeEventListener('abort', abort);
    }
  }

  /** Ends the thread once what has been asked is answered. */
  retire(): void {
    this.#retired = true;
    this.#advance();
  }

  /** Ends the thread now. What is waiting, and all that is asked later, rejects with `reason`. */
  end(reason: Error): void {
    if (this.#ended) return;
    this.#ended = reason;
    for (const waiter of this.#waiters) waiter.reject(reason);
    this.#waiters.clear();
    void this.#worker.terminate();
  }

  #receive(answer: Answer): void {
    const waiter = this.#running as Waiter;
    this.#running = undefined;
    this.#waiters.delete(waiter);
    if ('result' in answer) waiter.resolve(answer.result);
    else if (answer.ofInput) waiter.reject(new InputError(answer.error.message, { cause: answer.error.cause }));
    else waiter.reject(answer.error);
    this.#advance();
  }

  #advance(): void {
    if (this.#ended) return;
    const [next] = this.#waiters;
    if (next === undefined) {
      this.#worker.unref();
      if (this.#retired) this.end(new Error('The tokenizer is gone.'));
      return;
    }
    this.#worker.ref();
    if (this.#running) return;
    this.#running = next;
    this.#worker.postMessage(next.job);
  }
}
