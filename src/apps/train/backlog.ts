// The reads and saves that a training loop has started and not waited for. They finish in order, and the first failure stops the rest.

export class Backlog {
  readonly #saveEveryMs: number;
  /** These never reject: the first error goes to `#failure`. */
  #readings: Promise<void> = Promise.resolve();
  #saving: Promise<void> | undefined;
  readonly #ahead: Promise<void>[] = [];
  #savedMs: number | undefined;
  #failure: unknown;

  /** `saveEveryMs` is the least time between saves. */
  constructor(saveEveryMs: number) {
    this.#saveEveryMs = saveEveryMs;
  }

  get hasFailed(): boolean {
    return this.#failure !== undefined;
  }

  /** The time counts from the first reading. A slow disk skips saves rather than hold up training, unless each was asked for. */
  get isSaveDue(): boolean {
    const sinceMs = performance.now() - (this.#savedMs ?? Infinity);
    return this.#saveEveryMs === 0 || (!this.#saving && sinceMs >= this.#saveEveryMs);
  }

  /** A read is a snapshot at its call, so the loop runs on while the device catches up with it. */
  read<T>(values: Promise<T>, report: (values: T) => void): void {
    this.#savedMs ??= performance.now();
    this.#readings = Promise.all([values, this.#readings])
      .then(([found]) => (this.hasFailed ? undefined : report(found)))
      .catch((error: unknown) => this.#fail(error));
    this.#ahead.push(this.#readings);
  }

  /** Writes what was `taken` once the readings before it have been reported. It resolves when the save before it has ended. */
  async save<T>(taken: Promise<T>, write: (taken: T) => Promise<void>): Promise<void> {
    const earlier = this.#saving;
    const saving = Promise.allSettled([taken, this.#readings, earlier])
      .then(async () => {
        const values = await taken;
        if (!this.hasFailed) await write(values);
      })
      .catch((error: unknown) => this.#fail(error))
      .finally(() => {
        if (this.#saving === saving) this.#saving = undefined;
      });
    this.#saving = saving;
    this.#savedMs = performance.now();
    await earlier;
  }

  /** Waits until at most this many readings are unfinished. */
  async keepWithin(readings: number): Promise<void> {
    while (this.#ahead.length > readings) await this.#ahead.shift();
  }

  /** Waits for the loop, and then for all that it started. Even after an error, a good save that is under way should land. */
  async finish(loop: Promise<void>): Promise<void> {
    await loop.finally(() => Promise.all([this.#readings, this.#saving]));
    if (this.hasFailed) throw this.#failure;
  }

  #fail(error: unknown): void {
    this.#failure ??= error;
  }
}
