// Events that note the time.

import { Struct } from '../../native.js';
import type { Driver } from '../driver/driver.js';
import { createEvent } from '../streams.js';

export class Timers {
  readonly #driver: Driver;
  readonly #events = new Map<number, number>();
  readonly #result = new Struct(4);

  constructor(driver: Driver) {
    this.#driver = driver;
  }

  record(id: number, stream: number): void {
    const event = createEvent(this.#driver, 0);
    this.#driver.eventRecord(event, stream);
    this.#events.set(id, event);
  }

  /** Milliseconds. Both have run, so the waits only let the driver catch up with that. */
  elapsed(from: number, to: number): number {
    const events = [from, to].flatMap((id) => this.#events.get(id) ?? []);
    if (events.length < 2) throw new Error('one of the events could not be recorded');
    for (const event of events) this.#driver.eventSynchronize(event);
    this.#driver.eventElapsed(this.#result.address, ...events);
    return new Float32Array(this.#result.words.buffer)[0];
  }

  forget(id: number): void {
    this.#driver.resources.destroy(this.#events.get(id) ?? 0);
    this.#events.delete(id);
  }
}
