// The JavaScript thread's end of the device thread: starts it, sends to it, and listens without blocking.

import { MessageChannel, type Worker } from 'node:worker_threads';
import { DeviceLost, messageOf } from '../base/errors.js';
import { startThread } from '../base/system/thread.js';
import { Receiver, ringMemory, Sender } from '../command/channel.js';
import type { Query, Report, Request, Settings, ThreadData } from '../command/protocol.js';

/** A wake-up through the event loop costs about 10 µs, so a result that may be near is polled for this long. */
const POLL_MS = 0.2;
/**
 * A sleep adds up to 0.1 ms to a wait. So if a GPU had finished all its work this soon after the last wait began, as it does when a program
 * awaits each small inference, the next wait is polled for this long.
 */
const ROUND_TRIP_MS = 2;
const POLLS_PER_TURN = 200;

export interface Listener {
  /** Whether there are unfinished commands. The process stays alive exactly while there are. */
  readonly busy: boolean;
  progress(stream: number, position: number): void;
  report(report: Report): void;
  lost(error: DeviceLost): void;
}

export class Link {
  readonly requests: Sender<Request>;
  listener: Listener | undefined;
  lost: DeviceLost | undefined;
  /** Whether it keeps the process alive. */
  holding = true;
  /** Not for the CPU device, which needs the cores for its work. */
  pollsRoundTrips = false;
  readonly #worker: Worker;
  readonly #started = new Int32Array(new SharedArrayBuffer(4));
  readonly #reports: Receiver<Report>;
  readonly #queries = new Map<number, { resolve(value: unknown): void; reject(error: Error): void }>();
  #nextQuery = 0;
  #answers = Promise.resolve();
  /** The thread has been asked to close, and so ends by itself. */
  #closed = false;
  #stopping = false;
  #scheduled = false;
  #asleep = false;
  #polling = false;
  #hurried = false;
  #pollUntil = 0;
  /** When the first wait began since the device was last idle. */
  #waitedFrom: number | undefined;
  #roundTripMs = 0;

  constructor(settings: Settings) {
    const { port1, port2 } = new MessageChannel();
    const data = { settings, port: port2, requests: ringMemory(1 << 17), reports: ringMemory(1 << 13) };
    this.requests = new Sender(data.requests, port1);
    // The adversarial schedule gets each turn's commands at once, so that its choices repeat from run to run.
    this.requests.batching = settings.adversary !== undefined;
    this.#reports = new Receiver(data.reports, port1);
    const workerData: ThreadData = { ...data, started: this.#started };
    this.#worker = startThread(new URL('../backend/thread/main.js', import.meta.url), {
      workerData,
      transferList: [port2],
    });
    this.#worker.on('error', (error) => this.#lose(`the device thread failed: ${messageOf(error)}`));
    this.#worker.on('exit', () => {
      this.poll();
      // An unexpected exit loses the device even if it is idle, since later work would wait for ever.
      const expected = this.#closed || this.#stopping;
      if (!expected || this.busy) this.#lose('the device thread ended');
    });
  }

  /** Whether the thread owes an answer, or has commands to finish. */
  get busy(): boolean {
    return this.#queries.size > 0 || Boolean(this.listener?.busy);
  }

  /** Says whether the thread had loaded its native code in time. It blocks, so it is only for an exit listener. */
  waitForStart(timeoutMs: number): boolean {
    return Atomics.wait(this.#started, 0, 0, timeoutMs) !== 'timed-out';
  }

  ask<T>(query: Query): Promise<T> {
    if (this.lost) return Promise.reject(this.lost);
    this.#closed ||= query.ask === 'close';
    const answer = new Promise<T>((resolve, reject) => {
      const id = this.#nextQuery++;
      this.#queries.set(id, { resolve: resolve as (value: unknown) => void, reject });
      this.post({ type: 'query', id, query });
      this.watch();
    });
    this.#answers = Promise.allSettled([this.#answers, answer]).then(() => {});
    return answer;
  }

  /** Resolves when all that has been asked so far has been answered. */
  answered(): Promise<void> {
    return this.#answers;
  }

  /** Sends a request that something may be waiting for. */
  post(request: Request): void {
    this.requests.post(request);
    if (this.requests.batching) this.#schedule();
  }

  /** Keeps the process alive and the reports read, for as long as anything is unfinished. */
  watch(): void {
    if (this.lost || this.#stopping) return;
    if (!this.holding) this.#worker.ref();
    this.holding = true;
    if (!this.#asleep || this.requests.batching) this.#schedule();
  }

  /** Lets the process end although commands are unfinished, until the next `watch`. */
  rest(): void {
    if (this.#queries.size > 0 || this.#stopping) return;
    this.#worker.unref();
    this.holding = false;
  }

  /** Called when someone waits for a result, so that reports are polled eagerly for a while. */
  hurry(): void {
    this.#hurried = true;
    this.#schedule();
  }

  /** Handles all that has been reported. Says whether there was anything. */
  poll(): boolean {
    if (this.#polling || !this.#reports.pending) return false;
    this.#polling = true;
    try {
      while (this.#reports.pending && !this.lost) {
        const item = this.#reports.take();
        if (item instanceof Float64Array) this.listener?.progress(item[0], item[1]);
        else this.#handle(item);
      }
    } finally {
      this.#polling = false;
    }
    if (this.#waitedFrom !== undefined && !this.busy) {
      this.#roundTripMs = performance.now() - this.#waitedFrom < ROUND_TRIP_MS ? ROUND_TRIP_MS : 0;
      this.#waitedFrom = undefined;
    }
    return true;
  }

  /** Stops waiting for a device that is stuck. */
  abandon(): void {
    this.#stopping = true;
    this.#worker.unref();
  }

  async stop(): Promise<void> {
    // The process must live to see the thread end, so nothing may let go of it from here on.
    this.#stopping = true;
    this.#worker.ref();
    this.#reports.interrupt();
    await this.#worker.terminate();
  }

  #handle(report: Report): void {
    if (report.type === 'lost') {
      this.#lose(report.message);
    } else if (report.type === 'reply') {
      const query = this.#queries.get(report.id);
      this.#queries.delete(report.id);
      if (report.error === undefined) query?.resolve(report.value);
      else query?.reject(new Error(report.error));
    } else {
      this.listener?.report(report);
    }
  }

  #lose(message: string): void {
    if (this.lost) return;
    this.lost = new DeviceLost(message);
    for (const { reject } of this.#queries.values()) reject(this.lost);
    this.#queries.clear();
    this.listener?.lost(this.lost);
    if (!this.#stopping) this.#worker.unref();
  }

  #schedule(): void {
    if (!this.#scheduled) setImmediate(this.#scheduledTurn);
    this.#scheduled = true;
  }

  readonly #scheduledTurn = (): void => {
    this.#scheduled = false;
    this.#turn();
  };

  #turn(): void {
    if (this.#stopping) return;
    if (this.requests.batching) this.requests.flush();
    const now = performance.now();
    if (this.#hurried) {
      if (this.pollsRoundTrips && this.busy) this.#waitedFrom ??= now;
      this.#pollUntil = Math.max(now + POLL_MS, (this.#waitedFrom ?? 0) + this.#roundTripMs);
    }
    this.#hurried = false;
    const eager = now < this.#pollUntil;
    for (let i = 0; !this.poll() && eager && i < POLLS_PER_TURN; i++);
    if (this.lost || !this.busy) {
      this.#worker.unref();
      this.holding = false;
    } else if (eager) {
      this.#schedule();
    } else if (!this.#asleep) {
      this.#asleep = true;
      this.#reports.arrival().then(() => {
        this.#asleep = false;
        // Going on through the event loop lets timers run between bursts of reports.
        this.poll();
        this.#schedule();
      });
    }
  }
}
