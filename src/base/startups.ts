// Counts, across threads, those that are still loading native code. Ending one of them aborts the process.

/** One thread's startup, in shared memory, so it can be sent to that thread. */
export interface Startup {
  readonly count: Int32Array;
  readonly ended: Int32Array;
}

const sharedWord = (): Int32Array => new Int32Array(new SharedArrayBuffer(4));

/** Only the first call counts, so the thread and whoever sees it die may both make one. */
export function endStartup({ count, ended }: Startup): void {
  if (Atomics.exchange(ended, 0, 1) === 1) return;
  Atomics.sub(count, 0, 1);
  Atomics.notify(count, 0);
}

export class Startups {
  readonly #count: Int32Array;

  /** Given a startup, it shares that one's count. */
  constructor(beside?: Startup) {
    this.#count = beside?.count ?? sharedWord();
  }

  /** Counts the thread that `start` makes, until that ends its startup or exits. */
  start<T extends { once(event: 'exit', listener: () => void): unknown }>(start: (startup: Startup) => T): T {
    const startup = { count: this.#count, ended: sharedWord() };
    Atomics.add(this.#count, 0, 1);
    try {
      const thread = start(startup);
      thread.once('exit', () => endStartup(startup));
      return thread;
    } catch (error) {
      endStartup(startup);
      throw error;
    }
  }

  /** Says whether all ended in time. It blocks, so it is only for an exit listener. */
  wait(timeoutMs: number): boolean {
    const deadline = performance.now() + timeoutMs;
    for (let count = Atomics.load(this.#count, 0); count > 0; count = Atomics.load(this.#count, 0))
      if (Atomics.wait(this.#count, 0, count, deadline - performance.now()) === 'timed-out') return false;
    return true;
  }
}
