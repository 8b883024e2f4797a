// Counts, across threads, those that are still loading native code. Ending one of them aborts the process.

export class Startups {
  /** Gives another thread the same count. */
  readonly memory: SharedArrayBuffer;
  readonly #count: Int32Array;

  constructor(memory = new SharedArrayBuffer(4)) {
    this.memory = memory;
    this.#count = new Int32Array(memory);
  }

  begin(): void {
    Atomics.add(this.#count, 0, 1);
  }

  end(): void {
    Atomics.sub(this.#count, 0, 1);
    Atomics.notify(this.#count, 0);
  }

  /** Says whether all ended in time. It blocks, so it is only for an exit listener. */
  wait(timeoutMs: number): boolean {
    const deadline = performance.now() + timeoutMs;
    for (let count = Atomics.load(this.#count, 0); count > 0; count = Atomics.load(this.#count, 0))
      if (Atomics.wait(this.#count, 0, count, deadline - performance.now()) === 'timed-out') return false;
    return true;
  }
}
