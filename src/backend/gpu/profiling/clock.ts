// Timing events, converted to the host's clock.

import { Struct } from '../../native.js';
import { nowUs } from '../../stopwatch.js';
import { CU } from '../driver/abi.js';
import type { Driver } from '../driver/driver.js';
import { createEvent } from '../streams.js';

/**
 * An anchor is an event whose host time is known. It is renewed this often, since the driver gives elapsed times as f32
 * milliseconds, which are exact only for short spans, and since the two clocks drift apart.
 */
const ANCHOR_EVERY_US = 20_000;
/**
 * The most that the clocks drift, as a fraction of elapsed time. An anchor that is further off was delayed, and is
 * clamped.
 */
const MOST_DRIFT = 1e-4;
const FIRST_SAMPLES = 31;

interface Anchor {
  readonly event: number;
  readonly atUs: number;
}

/** An event recorded on an idle stream is taken to have happened when the recording call returned. */
export class Clock {
  readonly #driver: Driver;
  readonly #idleStream: number;
  readonly #spare: number[] = [];
  readonly #result = new Struct(4);
  readonly #milliseconds = new Float32Array(this.#result.words.buffer);
  #anchor: Anchor;
  #next: Anchor | undefined;

  constructor(driver: Driver, idleStream: number) {
    this.#driver = driver;
    this.#idleStream = idleStream;
    const first = this.#drop();
    driver.eventSynchronize(first.event);
    this.#anchor = first;
    // Either side can be late for one sample, so the first anchor is set by the median.
    const errorsUs = Array.from({ length: FIRST_SAMPLES }, () => {
      const { event, atUs } = this.#drop();
      return atUs - this.readUs(event);
    });
    this.#anchor = { ...first, atUs: first.atUs + errorsUs.sort((a, b) => a - b)[FIRST_SAMPLES >> 1] };
  }

  record(stream: number): number {
    const event = this.#spare.pop() ?? createEvent(this.#driver, 0);
    this.#driver.eventRecord(event, stream);
    return event;
  }

  /** The time of an event, which is then not to be used again. Undefined until it has run. */
  pollUs(event: number): number | undefined {
    this.#adopt();
    const sinceUs = this.#sinceAnchorUs(event);
    if (sinceUs === undefined) return undefined;
    this.#spare.push(event);
    return this.#anchor.atUs + sinceUs;
  }

  /** The same, for one that has run or is about to. */
  readUs(event: number): number {
    const atUs = this.pollUs(event);
    if (atUs !== undefined) return atUs;
    this.#driver.eventSynchronize(event);
    return this.pollUs(event) as number;
  }

  /** Keeps the anchor recent, without waiting. */
  keepUp(hostUs: number): void {
    this.#adopt();
    if (hostUs - this.#anchor.atUs > ANCHOR_EVERY_US) this.#next ??= this.#drop();
  }

  /** Moves to the next anchor, if there is one and it has run. */
  #adopt(): void {
    const sinceUs = this.#next && this.#sinceAnchorUs(this.#next.event);
    if (sinceUs === undefined) return;
    const { event, atUs } = this.#next as Anchor;
    const [expectedUs, slackUs] = [this.#anchor.atUs + sinceUs, MOST_DRIFT * sinceUs];
    this.#spare.push(this.#anchor.event);
    this.#anchor = { event, atUs: Math.min(expectedUs + slackUs, Math.max(expectedUs - slackUs, atUs)) };
    this.#next = undefined;
  }

  #drop(): Anchor {
    return { event: this.record(this.#idleStream), atUs: nowUs() };
  }

  #sinceAnchorUs(event: number): number | undefined {
    const status = this.#driver.status.eventElapsed(this.#result.address, this.#anchor.event, event);
    if (status === CU.ERROR_NOT_READY) return undefined;
    this.#driver.check('eventElapsed', status);
    return 1000 * this.#milliseconds[0];
  }
}
