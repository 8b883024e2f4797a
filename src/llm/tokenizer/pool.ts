// Threads that share a queue of a tokenizer's jobs. They keep the process alive only while someone waits for one.

import type { Worker } from 'node:worker_threads';
import { messageOf } from '../../base/errors.js';
import { startThread } from '../../base/system/thread.js';
import { InputError } from '../../io/errors.js';
import type { Recipe } from './read.js';
import type { Answer, Job, Results } from './thread.js';

export interface PoolLimits {
  readonly threads: number;
  /** How long an aborted job may go on before its thread is ended. A new thread has to parse the vocabulary again. */
  readonly graceMs: number;
  /** How long a thread is kept with nothing to do. By default, always. */
  readonly idleMs?: number;
}

interface Waiter {
  readonly job: Job;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

interface Thread {
  readonly worker: Worker;
  running?: Waiter;
  /** Ends the thread, unless it has an answer or a new job first. */
  timer?: NodeJS.Timeout;
}

export class Pool {
  /** What new threads start with. */
  recipe: Recipe | undefined;
  readonly #limits: PoolLimits;
  readonly #threads = new Set<Thread>();
  /** Jobs in order of arrival. A thread gets one at a time, so a job that is aborted while it waits costs nothing. */
  readonly #queue = new Set<Waiter>();
  #unanswered = 0;
  #retired = false;
  #ended: Error | undefined;

  constructor(limits: PoolLimits, recipe?: Recipe) {
    this.#limits = limits;
    this.recipe = recipe;
  }

  async ask<Kind extends Job['kind']>(kind: Kind, input: string, signal?: AbortSignal): Promise<Results[Kind]> {
    signal?.throwIfAborted();
    if (this.#ended) throw this.#ended;
    let waiter: Waiter;
    const answer = new Promise((resolve, reject) => {
      waiter = { job: { kind, input }, resolve, reject };
      this.#queue.add(waiter);
    });
    const abort = (): void => {
      this.#queue.delete(waiter);
      waiter.reject(signal?.reason);
      for (const thread of this.#threads) if (thread.running === waiter) this.#endAfter(thread, this.#limits.graceMs);
    };
    signal?.addEventListener('abort', abort);
    this.#unanswered++;
    try {
      this.#advance();
      return (await answer) as Results[Kind];
    } finally {
      signal?.removeEventListener('abort', abort);
      this.#unanswered--;
      if (this.#retired) this.retire();
      this.#advance();
    }
  }

  /** Ends the threads once what has been asked is answered. */
  retire(): void {
    this.#retired = true;
    if (this.#unanswered === 0) this.end(new Error('The tokenizer is gone.'));
  }

  /** Ends the threads now. What is waiting, and all that is asked later, rejects with `reason`. */
  end(reason: Error): void {
    this.#ended ??= reason;
    for (const waiter of this.#queue) waiter.reject(reason);
    this.#queue.clear();
    for (const thread of this.#threads) this.#drop(thread, reason);
  }

  #start(): Thread | undefined {
    if (this.#threads.size >= this.#limits.threads) return undefined;
    const worker = startThread(new URL('./thread.js', import.meta.url), { workerData: this.recipe });
    const thread = { worker };
    const fail = (cause: unknown): void =>
      this.#drop(thread, new Error(`The tokenizer's thread failed: ${messageOf(cause)}.`, { cause }));
    worker.on('message', (answer: Answer) => this.#receive(thread, answer));
    worker.on('messageerror', fail).on('error', fail);
    worker.on('exit', (code) => fail(`it ended with code ${code}`));
    this.#threads.add(thread);
    return thread;
  }

  /** Ends a thread. Only the job that it was running is rejected, and queued jobs go to a new thread. */
  #drop(thread: Thread, reason?: Error): void {
    if (!this.#threads.delete(thread)) return;
    clearTimeout(thread.timer);
    thread.running?.reject(reason);
    thread.running = undefined;
    void thread.worker.terminate();
    this.#advance();
  }

  #endAfter(thread: Thread, delayMs: number | undefined): void {
    clearTimeout(thread.timer);
    if (delayMs !== undefined) thread.timer = setTimeout(() => this.#drop(thread), delayMs).unref();
  }

  #receive(thread: Thread, answer: Answer): void {
    const waiter = thread.running;
    if (waiter === undefined) return;
    thread.running = undefined;
    this.#endAfter(thread, this.#limits.idleMs);
    if ('result' in answer) waiter.resolve(answer.result);
    else {
      const { error, ofInput } = answer;
      waiter.reject(ofInput ? new InputError(error.message, { cause: error.cause }) : error);
      // A failure in WebAssembly leaves its memory in no known state.
      if (waiter.job.kind !== 'render') this.#drop(thread);
    }
    this.#advance();
  }

  #advance(): void {
    for (const waiter of this.#queue) {
      const thread = [...this.#threads].find(({ running }) => !running) ?? this.#start();
      if (thread === undefined) break;
      this.#queue.delete(waiter);
      clearTimeout(thread.timer);
      thread.running = waiter;
      thread.worker.postMessage(waiter.job);
    }
    for (const { worker } of this.#threads) worker[this.#unanswered > 0 ? 'ref' : 'unref']();
  }
}
