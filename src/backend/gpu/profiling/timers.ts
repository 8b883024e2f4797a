// Events that note the time.

import { out, Struct } from '../../native.js';
import type { Driver } from '../driver/driver.js';

export class Timers {
  readonly #driver: Driver;
  readonly #events = new Map<number, number>();
  readonly #result = new Struct(4);

  constructor(driver: Driver) {
    this.#driver = driver;
  }

  record(id: number, stream: number): void {
    const event = out(this.#driver.eventCreate, 0);
    this.#events.set(id, event);
    this.#driver.eventRecord(event, stream);
  }

  /** Milliseconds. Both have run, so the waits only let the driver catch up with that. */
  elapsed(from: number, to: number): number {
    const events = [from, to].map((id) => this.#events.get(id) as number);
    for (const event of events) this.#driver.eventSynchronize(event);
    this.#driver.eventElapsed(this.#result.address, ...events);
    return new Float32Array(this.#result.words.buffer)[0];
  }

  forget(id: number): void {
    const event = this.#events.get(id);
    if (event !== undefined) this.#driver.eventDestroy(event);
    this.#events.delete(id);
  }

  close(): void {
    for (const id of [...this.#events.keys()]) this.forget(id);
  }
}
